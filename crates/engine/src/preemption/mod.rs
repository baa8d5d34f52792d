//! Preemption: finds the victims that a workload has to evict in order to fit.
//!
//! Candidates are removed one by one until the workload fits. The victims that turn out not to be needed are then
//! reprieved. Classical preemption and fair sharing differ only in the order of removal.

mod candidates;
mod classical;
mod fair_sharing;
mod opportunistic;
mod precheck;
mod preemptor;
mod rounds;

use std::sync::Arc;

pub use self::opportunistic::Displacer;
pub use self::precheck::PreemptionPrecheck;
pub use self::preemptor::{NOBODY, Preemptor};
pub use self::rounds::Rounds;
use crate::capacity::PlacementRequest;
use crate::ledger::Ledger;
use crate::quota::{FlavorResource, Forest, Usage, VertexId};
use crate::workloads::WorkloadInfo;
use crate::{Name, PreemptionReason};

#[derive(Clone)]
pub struct Victim {
    pub workload: Arc<WorkloadInfo>,
    pub queue: VertexId,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The preemptor is entitled to evict the victim.
    Chosen(PreemptionReason),
    PreemptedEarlier,
    /// The victim is evicted already, and takes the place of a victim that the preemptor is entitled to.
    Substitute,
}

impl Victim {
    pub fn new(workload: &Arc<WorkloadInfo>, queue: VertexId, role: Role) -> Self {
        Self { workload: workload.clone(), queue, role }
    }
}

pub fn remove_all<'v>(victims: impl IntoIterator<Item = &'v Victim>, ledger: &mut Ledger) {
    victims.into_iter().for_each(|victim| ledger.remove(victim.queue, &victim.workload.footprint));
}

/// Puts back each removed victim that is not needed, from the last to the first, and returns the other victims.
fn reprieve(mut victims: Vec<Victim>, ledger: &mut Ledger, fits: impl Fn(&Ledger) -> bool) -> Vec<Victim> {
    victims.reverse();
    victims.retain(|victim| {
        let without_victim = ledger.mark();
        ledger.add(victim.queue, &victim.workload.footprint);
        let is_needed = !fits(ledger);
        if is_needed {
            ledger.rewind(without_victim);
        }
        is_needed
    });
    victims.reverse();
    victims
}

/// A search leaves the ledger as it found it, and returns no victims if it cannot find enough.
#[derive(Clone, Copy)]
pub struct VictimSearch<'a> {
    preemptor: &'a Preemptor<'a>,
    usage: &'a Usage,
    contested: &'a [FlavorResource],
    /// `None` if only quota matters.
    request: Option<PlacementRequest<'a>>,
    /// Only workloads on the request's target may be stopped.
    only_on_target: bool,
    /// The substitutes have been removed from the ledger, and so are no candidates.
    skips_evicted: bool,
    /// The usage has to fit without any borrowing.
    within_nominal: bool,
}

impl<'a> VictimSearch<'a> {
    pub fn new(preemptor: &'a Preemptor, usage: &'a Usage, contested: &'a [FlavorResource]) -> Self {
        let (request, only_on_target, skips_evicted, within_nominal) = Default::default();
        Self { preemptor, usage, contested, request, only_on_target, skips_evicted, within_nominal }
    }

    pub fn with_placement(self, request: PlacementRequest<'a>, only_on_target: bool) -> Self {
        Self { request: Some(request), only_on_target, ..self }
    }

    pub fn victims(&self, ledger: &mut Ledger) -> Vec<Victim> {
        if !self.preemptor.may_preempt() {
            return Vec::new();
        }
        let found = ledger.trying(|ledger| match &self.preemptor.context.config.settings.fair_sharing {
            Some(strategies) => fair_sharing::victims(self, strategies, ledger),
            None => classical::victims(self, ledger),
        });
        found.unwrap_or_default()
    }

    /// Finds victims, and replaces them as far as possible with workloads that are evicted already, of any priority.
    /// A workload that is entitled to no victims gets no substitutes, and competes for their quota once it is free.
    pub fn victims_preferring_evicted(&self, ledger: &mut Ledger) -> Vec<Victim> {
        let entitled_to = self.victims(ledger);
        let substitutes = if entitled_to.is_empty() { Vec::new() } else { self.substitutes() };
        if substitutes.is_empty() {
            return entitled_to;
        }
        ledger.trying(|ledger| {
            remove_all(&substitutes, ledger);
            let search = Self { skips_evicted: true, ..*self };
            let others = if self.fits(ledger) { Vec::new() } else { search.victims(ledger) };
            remove_all(&others, ledger);
            let found = self.fits(ledger).then(|| [self.reprieve(substitutes, ledger), others].concat());
            found.unwrap_or(entitled_to)
        })
    }

    fn substitutes(&self) -> Vec<Victim> {
        let Preemptor { context, workloads, .. } = self.preemptor;
        let evicted = workloads.reserved.evicted().filter(|it| !it.state.overdue && self.is_in_the_way(it));
        let substitute = |workload, queue: &Name| {
            Some(Victim::new(workload, context.queue(queue)?.vertex, Role::Substitute))
        };
        evicted.filter_map(|workload| substitute(workload, &workload.queue)).collect()
    }

    /// Returns whether a workload uses a contested flavor-resource, and can be stopped where it runs.
    fn is_in_the_way(&self, WorkloadInfo { name, footprint, state, .. }: &WorkloadInfo) -> bool {
        let target =
            self.request.and_then(|request| request.target).filter(|_| self.only_on_target && !state.evicted);
        self.contested.iter().any(|fr| footprint.usage.has(*fr))
            && !self.preemptor.ignored.contains(name)
            && !(self.skips_evicted && state.evicted && !state.overdue)
            && self.preemptor.context.reachable.includes(&footprint.placement)
            && footprint
                .placement
                .cluster
                .iter()
                .all(|name| target.is_none_or(|target| target.cluster == *name))
    }

    fn borrows_contested(&self, vertex: VertexId, quota: &Forest) -> bool {
        self.contested.iter().any(|fr| quota.account(vertex, *fr).is_borrowing())
    }

    fn fits(&self, ledger: &Ledger) -> bool {
        let (quota, queue) = (ledger.quota(), self.preemptor.queue);
        let is_owned =
            || self.usage.iter().all(|(fr, amount)| quota.account(queue.vertex, fr).covers(amount));
        quota.fits(queue.vertex, self.usage)
            && (!self.within_nominal || is_owned())
            && self.request.is_none_or(|request| ledger.provider(queue).fits(request))
    }

    /// Removes one more victim, and returns whether the workload now fits.
    fn remove(&self, victim: Victim, victims: &mut Vec<Victim>, ledger: &mut Ledger) -> bool {
        remove_all([&victim], ledger);
        victims.push(victim);
        self.fits(ledger)
    }

    fn reprieve(&self, victims: Vec<Victim>, ledger: &mut Ledger) -> Vec<Victim> {
        reprieve(victims, ledger, |ledger| self.fits(ledger))
    }
}
