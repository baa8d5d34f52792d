//! Choosing victims together with a place, so that those who leave make room where the preemptor will run.

use super::{Mode, Proposal};
use crate::ledger::Ledger;
use crate::room::{Demand, Site};
use crate::slots::{Slot, Usage};
use crate::victims::{Contender, Search, Victim};
use crate::why::{Restraint, Why};

/// Completes a proposal whose flavors are chosen, with any victims that its quota or its room takes.
pub fn clear_the_way(contender: &Contender, proposal: &mut Proposal, ledger: &mut Ledger) {
    let demand = Demand { queue: contender.queue, shape: contender.shape, site: None };
    let (found, has_quota) = (ledger.room().find(demand), matches!(proposal.mode, Mode::Fit));
    if has_quota && found.as_ref().is_ok_and(|place| !ledger.room().is_long_shot(demand.shape, place)) {
        return;
    }
    let no_room = found.err();
    let asked = proposal.usage.without_zeros();
    let clearing = Clearing { contender, asked: &asked, short: &proposal.contested };
    let (sites, mut restraint) = (ledger.room().sites(demand), None);
    match &sites {
        None if no_room.is_some() => {}
        None => proposal.victims = clearing.victims(None, false, ledger),
        Some(sites) => match clearing.at_best_site(sites, ledger) {
            Ok((site, victims)) => (proposal.site, proposal.victims) = (Some(site.clone()), victims),
            Err(held_back) => restraint = held_back,
        },
    }
    match (&mut proposal.mode, no_room) {
        (Mode::Fit, why) if !proposal.victims.is_empty() => {
            proposal.mode = Mode::Preempt(why.unwrap_or(Why::NoWorker(Vec::new())))
        }
        (_, Some(why)) if has_quota || sites.is_none_or(|sites| sites.is_empty()) => {
            proposal.mode = Mode::NoFit(why)
        }
        (Mode::Preempt(Why::NoFlavor { restraint: said, .. }), _) => {
            *said = contender.restraint().or(restraint)
        }
        _ => {}
    }
}

struct Clearing<'a> {
    contender: &'a Contender<'a>,
    asked: &'a Usage,
    /// The slots in which its quota is in use.
    short: &'a [Slot],
}

impl Clearing<'_> {
    fn at_best_site<'s>(
        &self,
        sites: &'s [Site],
        ledger: &mut Ledger,
    ) -> Result<(&'s Site, Vec<Victim>), Option<Restraint>> {
        if let Some(found) = self.cheapest(sites, true, ledger) {
            return Ok(found);
        }
        let further_afield = if self.short.is_empty() { None } else { self.cheapest(sites, false, ledger) };
        let is_allowed = self.contender.queue.fleet.as_ref().is_some_and(|fleet| fleet.victims_anywhere);
        further_afield
            .ok_or(None)
            .and_then(|it| if is_allowed { Ok(it) } else { Err(Some(Restraint::OneCluster)) })
    }

    /// Nobody is evicted for the sake of room that may not come of it, so a trial serves only to get quota.
    fn cheapest<'s>(
        &self,
        sites: &'s [Site],
        confined: bool,
        ledger: &mut Ledger,
    ) -> Option<(&'s Site, Vec<Victim>)> {
        [false, true].into_iter().filter(|trial| !(*trial && self.short.is_empty())).find_map(|trial| {
            let of_kind = sites.iter().filter(|site| site.trial == trial);
            let cleared = of_kind.map(|site| (site, self.victims(Some(site), confined, ledger)));
            cleared.filter(|(_, victims)| !victims.is_empty()).min_by_key(|(_, victims)| harm(victims))
        })
    }

    fn victims(&self, site: Option<&Site>, confined: bool, ledger: &mut Ledger) -> Vec<Victim> {
        let Contender { queue, shape, .. } = *self.contender;
        let contested = self.contested(site);
        let search = Search::new(self.contender, self.asked, &contested, Some(Demand { queue, shape, site }));
        search.confined(confined).victims_leavers_first(ledger)
    }

    /// Room is contested as if it were quota: in the slots of the resources that the site is short of.
    fn contested(&self, site: Option<&Site>) -> Vec<Slot> {
        let is_scarce = |resource| site.is_some_and(|site| site.scarce.contains(resource));
        let scarce = self
            .contender
            .queue
            .slots()
            .filter(|(_, resource, slot)| is_scarce(*resource) && self.asked.has(*slot));
        match self.short.iter().copied().chain(scarce.map(|(.., slot)| slot)).collect::<Vec<_>>() {
            none if none.is_empty() => self.asked.iter().map(|(slot, _)| slot).collect(),
            contested => contested,
        }
    }
}

/// Lower is better: the highest priority among those that would have to be stopped, and then their number.
fn harm(victims: &[Victim]) -> (Option<i32>, usize) {
    let stopped = || victims.iter().map(|victim| victim.holder.tenure).filter(|tenure| !tenure.leaving);
    (stopped().map(|tenure| tenure.priority).max(), stopped().count())
}
