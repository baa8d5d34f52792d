//! Choosing victims together with a place, so that those who leave make room where the preemptor will run.

use super::{Mode, Proposal};
use crate::Name;
use crate::ledger::Ledger;
use crate::room::{Demand, Place, Room, Site};
use crate::slots::{Slot, Usage};
use crate::victims::{Contender, Search, Victim, lift_all};
use crate::why::{Misfit, Restraint, Why};

/// Completes a proposal whose flavors are chosen, with any victims that its quota or its room takes.
pub fn clear_the_way(contender: &Contender, proposal: &mut Proposal, ledger: &mut Ledger) {
    let pod_sets = std::mem::take(&mut proposal.pod_sets);
    let demand = Demand::new(contender.queue, contender.shape, &pod_sets);
    if contender.queue.uses_nodes && contender.may_preempt() && ledger.room().counts_terminating() {
        clear_after_termination(contender, demand, proposal, ledger);
    } else {
        clear(contender, demand, proposal, ledger);
    }
    proposal.pod_sets = pod_sets;
}

/// Nobody is evicted for room that terminating pods are about to free. That room is held for the workload
/// instead, unless the workload has other flavors left to try, or a closed preemption gate.
fn clear_after_termination(
    contender: &Contender,
    demand: Demand,
    proposal: &mut Proposal,
    ledger: &mut Ledger,
) {
    let has_quota = matches!(proposal.mode, Mode::Fit);
    if has_quota && ledger.room().has_place(demand) {
        return clear(contender, demand, proposal, ledger);
    }
    ledger.after_termination(true, |ledger| clear(contender, demand, proposal, ledger));
    proposal.assumes_terminated = true;
    let may_hold = proposal.cursor.is_empty() && !contender.shape.preemption_gated;
    if matches!(proposal.mode, Mode::Fit)
        && !may_hold
        && let Err(no_room) = ledger.room().find(demand)
    {
        proposal.mode = Mode::NoFit(no_room);
    }
}

fn clear(contender: &Contender, demand: Demand, proposal: &mut Proposal, ledger: &mut Ledger) {
    let (asked, has_quota) = (proposal.usage.without_zeros(), matches!(proposal.mode, Mode::Fit));
    let clearing = Clearing { contender, demand, asked: &asked, short: &proposal.contested };
    // Most that are judged have no way to get quota, and it is then all one which worker is best.
    let is_shut_out =
        |ledger: &mut Ledger| proposal.lacks_victims || clearing.victims_for_quota(ledger).is_empty();
    if !has_quota
        && contender.queue.fleet.is_some()
        && is_shut_out(ledger)
        && ledger.room().could_hold(demand)
    {
        return note_restraint(proposal, contender.restraint());
    }
    let found = match ledger.room().find(demand) {
        Ok(place) if has_quota && !ledger.room().is_long_shot(demand.shape, &place) => {
            return proposal.seats = if place.cluster.is_none() { place } else { Place::default() };
        }
        other => other,
    };
    let outcome = match (!has_quota || contender.may_preempt()).then(|| ledger.room().sites(demand)) {
        Some(None) if found.is_ok() || ledger.room().could_hold(demand) => {
            Outcome::of(None, clearing.victims(None, false, ledger))
        }
        Some(Some(sites)) if found.is_ok() || !sites.is_empty() => clearing.at_best_site(&sites, ledger),
        _ => Outcome::NoPlace,
    };
    let is_about_room = has_quota || matches!(outcome, Outcome::NoPlace);
    let scattered = matches!(outcome, Outcome::Scattered).then_some(Restraint::OneCluster);
    if let Outcome::Cleared(site, victims) = outcome {
        (proposal.site, proposal.victims) = (site, victims);
    }
    let seats = seats(demand, &proposal.victims, ledger);
    let is_entitled = seats.is_some() || !proposal.victims.is_empty();
    proposal.seats = seats.unwrap_or_default();
    match found {
        _ if is_entitled && !has_quota => {}
        _ if is_entitled => proposal.mode = Mode::Preempt(found.err().unwrap_or(Why::NoWorker(Vec::new()))),
        Err(no_room) if is_about_room => proposal.mode = Mode::NoFit(no_room),
        // It waits for quota, or else takes its long shot.
        _ => {}
    }
    note_restraint(proposal, contender.restraint().or(scattered));
}

fn seats(demand: Demand, victims: &[Victim], ledger: &mut Ledger) -> Option<Place> {
    demand.queue.uses_nodes.then_some(())?;
    if victims.is_empty() {
        return ledger.room().if_emptied(demand);
    }
    ledger.trying(|ledger| {
        lift_all(victims, ledger);
        ledger.room().find(demand).ok()
    })
}

fn note_restraint(proposal: &mut Proposal, found: Option<Restraint>) {
    if let Mode::Preempt(Why::NoFlavor { restraint, .. }) = &mut proposal.mode {
        *restraint = found;
    }
}

/// Quota that is in use will be freed, so that is not the reason to give if no worker will ever do.
pub fn prefer_lasting(contender: &Contender, why: &mut Why, ledger: &Ledger) {
    let Why::NoFlavor { flavors, .. } = why else { return };
    if !flavors.iter().any(|(_, misfit)| matches!(misfit, Misfit::Short { .. })) {
        return;
    }
    let demand = Demand::new(contender.queue, contender.shape, &[]);
    if !ledger.room().could_hold(demand)
        && let Err(Why::NoWorker(faults)) = ledger.room().find(demand)
        && !faults.iter().any(|(_, fault)| fault.is_passing())
    {
        *why = Why::NoWorker(faults);
    }
}

enum Outcome {
    Cleared(Option<Site>, Vec<Victim>),
    NoVictims,
    /// There are enough, but not on one worker.
    Scattered,
    /// No place would do, whoever left.
    NoPlace,
}

impl Outcome {
    fn of(site: Option<Site>, victims: Vec<Victim>) -> Self {
        if victims.is_empty() { Self::NoVictims } else { Self::Cleared(site, victims) }
    }
}

struct Clearing<'a> {
    contender: &'a Contender<'a>,
    demand: Demand<'a>,
    asked: &'a Usage,
    /// The slots in which its quota is in use.
    short: &'a [Slot],
}

impl Clearing<'_> {
    fn at_best_site(&self, sites: &[Site], ledger: &mut Ledger) -> Outcome {
        if let Some((site, victims)) = self.cheapest(sites, true, ledger) {
            return Outcome::Cleared(Some(site.clone()), victims);
        }
        let is_allowed = self.contender.queue.fleet.as_ref().is_some_and(|fleet| fleet.victims_anywhere);
        match (!self.short.is_empty()).then(|| self.cheapest(sites, false, ledger)).flatten() {
            Some((site, victims)) if is_allowed => Outcome::Cleared(Some(site.clone()), victims),
            Some(_) => Outcome::Scattered,
            None => Outcome::NoVictims,
        }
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

    /// Wherever they run, and whatever room they make.
    fn victims_for_quota(&self, ledger: &mut Ledger) -> Vec<Victim> {
        Search::new(self.contender, self.asked, self.short, None).victims(ledger)
    }

    fn victims(&self, site: Option<&Site>, confined: bool, ledger: &mut Ledger) -> Vec<Victim> {
        let demand = self.demand.at(site);
        let contested = self.contested(ledger.room().scarce(demand));
        let search = Search::new(self.contender, self.asked, &contested, Some(demand));
        search.confined(confined).victims_leavers_first(ledger)
    }

    /// Room is contested as if it were quota: in the slots of the resources that the site is short of.
    fn contested(&self, scarce: Vec<Name>) -> Vec<Slot> {
        let is_scarce = |resource| scarce.contains(resource);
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
