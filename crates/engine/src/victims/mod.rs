//! Whom a workload has to preempt in order to fit.
//!
//! Candidates are removed one by one until it fits, and then those that turn out not to be needed are given
//! back. The order of removal is the only thing in which `classic` and `fair` differ.

mod classic;
mod contender;
mod exposure;
mod fair;
mod pool;

use std::sync::Arc;

pub use self::contender::{Contender, Field};
pub use self::exposure::Exposure;
pub use self::pool::Pool;
use crate::Name;
use crate::event::Grounds;
use crate::holders::Holder;
use crate::ledger::Ledger;
use crate::quota::NodeId;
use crate::room::{Demand, Room};
use crate::slots::{Slot, Usage};

#[derive(Clone)]
pub struct Victim {
    pub holder: Arc<Holder>,
    /// Its queue.
    pub node: NodeId,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The preemptor is entitled to it.
    Chosen(Grounds),
    /// It was chosen in an earlier run.
    Told,
    /// It is leaving anyway, and spares one that the preemptor is entitled to.
    StandIn,
}

pub fn lift_all<'v>(victims: impl IntoIterator<Item = &'v Victim>, ledger: &mut Ledger) {
    for victim in victims {
        ledger.lift(victim.node, &victim.holder.footprint);
    }
}

/// Spares each of the lifted victims that is not needed, from the last to the first.
pub fn give_back(
    mut victims: Vec<Victim>,
    ledger: &mut Ledger,
    fits: impl Fn(&Ledger) -> bool,
) -> Vec<Victim> {
    victims.reverse();
    victims.retain(|victim| {
        let without = ledger.mark();
        ledger.take(victim.node, &victim.holder.footprint);
        let needed = !fits(ledger);
        if needed {
            ledger.rewind(without);
        }
        needed
    });
    victims.reverse();
    victims
}

/// Every search leaves the ledger as it found it, and finds no victims if it cannot find enough.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    contender: &'a Contender<'a>,
    usage: &'a Usage,
    contested: &'a [Slot],
    /// `None` if room does not matter.
    demand: Option<Demand<'a>>,
    /// Only those at the site of the demand may be stopped.
    confined: bool,
    /// The stand-ins have been lifted, and so are no candidates.
    leavers_gone: bool,
    /// The usage has to fit without any borrowing.
    within_nominal: bool,
}

impl<'a> Search<'a> {
    pub fn new(
        contender: &'a Contender,
        usage: &'a Usage,
        contested: &'a [Slot],
        demand: Option<Demand<'a>>,
    ) -> Self {
        Self {
            contender,
            usage,
            contested,
            demand,
            confined: false,
            leavers_gone: false,
            within_nominal: false,
        }
    }

    pub fn confined(self, confined: bool) -> Self {
        Self { confined, ..self }
    }

    pub fn victims(&self, ledger: &mut Ledger) -> Vec<Victim> {
        if !self.contender.may_preempt() {
            return Vec::new();
        }
        let found = ledger.trying(|ledger| match &self.contender.field.settings.fair_sharing {
            Some(strategies) => fair::victims(self, strategies, ledger),
            None => classic::victims(self, ledger),
        });
        found.unwrap_or_default()
    }

    /// A workload that is entitled to victims takes those that are leaving anyway first, whatever their
    /// priority. One that is not gets no hold on their quota, and contends for it when it is free.
    pub fn victims_leavers_first(&self, ledger: &mut Ledger) -> Vec<Victim> {
        let entitled_to = self.victims(ledger);
        let leavers = if entitled_to.is_empty() { Vec::new() } else { self.leavers() };
        if leavers.is_empty() {
            return entitled_to;
        }
        ledger.trying(|ledger| {
            lift_all(&leavers, ledger);
            let mut others = Vec::new();
            if !self.fits(ledger) {
                others = Self { leavers_gone: true, ..*self }.victims(ledger);
                lift_all(&others, ledger);
            }
            if self.fits(ledger) { [self.give_back(leavers, ledger), others].concat() } else { entitled_to }
        })
    }

    fn leavers(&self) -> Vec<Victim> {
        let field = self.contender.field;
        let leaving =
            field.holders.leaving().filter(|holder| !holder.tenure.overdue && self.is_in_the_way(holder));
        let stand_in = |holder: &Arc<Holder>| {
            Some(Victim {
                holder: holder.clone(),
                node: field.tree.member(&holder.queue)?.node,
                role: Role::StandIn,
            })
        };
        leaving.filter_map(stand_in).collect()
    }

    fn is_in_the_way(&self, holder: &Holder) -> bool {
        self.contested.iter().any(|slot| holder.footprint.usage.has(*slot))
            && !self.contender.field.gone.contains(&holder.workload)
            && !(self.leavers_gone && holder.tenure.leaving && !holder.tenure.overdue)
            && holder.footprint.place.cluster.as_ref().is_none_or(|cluster| self.reaches(cluster, holder))
    }

    /// One on a worker that is out of reach could not be told to stop.
    fn reaches(&self, cluster: &Name, holder: &Holder) -> bool {
        let site =
            self.demand.and_then(|demand| demand.site).filter(|_| self.confined && !holder.tenure.leaving);
        self.contender.field.connected.contains(cluster) && site.is_none_or(|site| site.cluster == *cluster)
    }

    fn is_over(&self, node: NodeId, ledger: &Ledger) -> bool {
        self.contested.iter().any(|slot| ledger.quota().account(node, *slot).is_over())
    }

    fn fits(&self, ledger: &Ledger) -> bool {
        let (quota, node) = (ledger.quota(), self.contender.queue.node);
        let owned = || self.usage.iter().all(|(slot, amount)| quota.account(node, slot).holds(amount));
        quota.fits(node, self.usage)
            && (!self.within_nominal || owned())
            && self.demand.is_none_or(|demand| ledger.room().has_place(demand))
    }

    /// Lifts one more victim, and says whether that is enough.
    fn remove(&self, victim: Victim, victims: &mut Vec<Victim>, ledger: &mut Ledger) -> bool {
        ledger.lift(victim.node, &victim.holder.footprint);
        victims.push(victim);
        self.fits(ledger)
    }

    fn give_back(&self, victims: Vec<Victim>, ledger: &mut Ledger) -> Vec<Victim> {
        give_back(victims, ledger, |ledger| self.fits(ledger))
    }
}
