//! The set-asides of the advance reservations, for one scheduling pass.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{AdvanceReservation, EVICTION_MARGIN_MILLIS};
use crate::config::Queue;
use crate::flavor_assigner::FlavorAssignment;
use crate::ledger::Ledger;
use crate::preemption::{Victim, remove_all};
use crate::quota::{Forest, VertexId};
use crate::scheduler::PassContext;
use crate::set_aside::{AppliesTo, Charge, SetAside, Withheld, WorkloadTraits};
use crate::workloads::{Footprint, Head, ReservedInfo, ReservedWorkloads};
use crate::{Instant, Name, NoFitReason, PendingReason, Placement, ReservedFor};

/// Valid only for the usage from which it was worked out.
#[derive(Default)]
pub struct AdvancePlan {
    active: Vec<Unused>,
    starts: Vec<Start>,
}

/// What one reservation keeps at one time, beyond what its members use.
#[derive(Clone)]
struct Unused {
    reason: ReservedFor,
    /// `None` for maintenance, which has no quota.
    vertex: Option<VertexId>,
    footprint: Arc<Footprint>,
}

/// The start of a window that has yet to come.
struct Start {
    at: Instant,
    /// What time limits will have freed by then, summed by queue and cluster.
    ending: Vec<(VertexId, Arc<Footprint>)>,
    /// All the reservations that have a window then.
    reserved: Vec<Unused>,
    quota: SetAside,
    capacity: Vec<SetAside>,
}

/// What one window, or one start, keeps from one workload.
pub struct Layer<'p> {
    pub reason: &'p ReservedFor,
    pub set_asides: Vec<SetAside>,
    reserved: &'p [Unused],
    /// Set if the layer keeps quota for a start that has yet to come.
    start: Option<&'p Start>,
}

impl Unused {
    fn as_usage(&self, placement: Placement) -> Option<SetAside> {
        let footprint = Footprint { placement, ..Footprint::clone(&self.footprint) };
        Some(SetAside { charge: Charge::Usage(self.vertex?, footprint.into()), applies_to: AppliesTo::All })
    }

    /// Returns the set-aside of the quota, which counts as usage, so that lenders can reclaim what the queue borrows.
    fn quota(&self) -> Option<SetAside> {
        self.as_usage(Placement::default())
    }

    fn closure(&self, applies_to: AppliesTo) -> Option<SetAside> {
        let capacity = Placement { cluster: Some(self.reason.maintenance.clone()?), ..Placement::default() };
        Some(SetAside::withheld(Withheld { quota: Vec::new(), capacity, closes_cluster: true }, applies_to))
    }
}

/// Returns the set-asides of these reservations' workers, less the capacity that is `ending`.
fn on_workers<'u>(
    reserved: impl Iterator<Item = &'u Unused> + Clone,
    ending: &[(VertexId, Arc<Footprint>)],
    applies_to: AppliesTo,
) -> Vec<SetAside> {
    let mut sums = BTreeMap::<&Name, Footprint>::new();
    for Unused { footprint, .. } in reserved.clone().filter(|it| !it.footprint.placement.amounts.is_empty()) {
        footprint
            .placement
            .cluster
            .iter()
            .for_each(|it| sums.entry(it).or_default().accumulate(footprint, 1));
    }
    let withheld = sums.into_values().map(|sum| {
        let capacity = sum.placement.net(ending.iter().map(|(_, freed)| (-1, &freed.placement)));
        SetAside::withheld(Withheld { quota: Vec::new(), capacity, closes_cluster: false }, applies_to)
    });
    withheld.chain(reserved.filter_map(|unused| unused.closure(applies_to))).collect()
}

impl Start {
    /// Makes the ledger show the time of the start, with the reservations in use.
    fn enter(ending: &[(VertexId, Arc<Footprint>)], reserved: &[Unused], ledger: &mut Ledger) {
        ending.iter().for_each(|(queue, footprint)| ledger.remove(*queue, footprint));
        ledger.set_aside(&Vec::from_iter(reserved.iter().filter_map(Unused::quota)));
    }
}

impl AdvancePlan {
    pub fn new(context: &PassContext, reserved: &ReservedWorkloads, ledger: &mut Ledger) -> Self {
        let PassContext { config, group, now, .. } = *context;
        let unused_at = |time: Instant, ledger: &Ledger| {
            let runs_then = |member: &ReservedInfo| time == now || member.outlasts(time);
            let unused = |reservation: &AdvanceReservation| {
                let footprint = reservation.unused(runs_then, (reserved, ledger.capacity(), config));
                let vertex = reservation.scope.map(|(vertex, _)| vertex);
                Some(Unused { reason: reservation.as_reason(time, now)?, vertex, footprint })
            };
            Vec::from_iter(config.advance.at(time).filter(|it| it.concerns(group, config)).filter_map(unused))
        };
        let mut plan = Self { active: unused_at(now, ledger), starts: Vec::new() };
        for &at in config.advance.starts() {
            let unused = unused_at(at, ledger);
            if unused.iter().any(|it| it.reason.starts_at.is_some()) {
                // A regular pass has left the opportunistic workloads out of the ledger already.
                let is_counted = |queue: &&Queue| context.is_opportunistic || !queue.spec.opportunistic;
                let ending = reserved.ending_by(at).filter_map(|(queue, footprint)| {
                    Some((config.queue(queue).filter(is_counted)?.vertex, footprint.clone()))
                });
                plan.starts.push(plan.start(at, ending.collect(), unused, ledger));
            }
        }
        plan
    }

    /// Each account has to keep free what it will use at the start, beyond what it uses now.
    fn start(
        &self,
        at: Instant,
        ending: Vec<(VertexId, Arc<Footprint>)>,
        reserved: Vec<Unused>,
        ledger: &mut Ledger,
    ) -> Start {
        let kept = || reserved.iter().filter_map(|it| Some((it.vertex?, &it.footprint.usage)));
        let used = |ledger: &mut Ledger| {
            Vec::from_iter(kept().flat_map(|(it, usage)| ledger.used_on_path(it, usage)))
        };
        let at_present =
            ledger.with_set_asides(&Vec::from_iter(self.active.iter().filter_map(Unused::quota)), used);
        let at_start = ledger.with_rollback(|ledger| {
            Start::enter(&ending, &reserved, ledger);
            used(ledger)
        });
        let (quota, applies_to) = (Withheld::increase(at_start, at_present), AppliesTo::RunningAt(Some(at)));
        let quota = SetAside::withheld(
            Withheld { quota, capacity: Placement::default(), closes_cluster: false },
            applies_to,
        );
        Start { at, capacity: on_workers(reserved.iter(), &ending, applies_to), ending, reserved, quota }
    }

    pub fn is_empty(&self) -> bool {
        self.active.is_empty() && self.starts.is_empty()
    }

    /// Returns a layer for each window that has begun, but for that of the workload's own reservation.
    pub fn active_layers(&self, head: &Head) -> Vec<Layer<'_>> {
        let others = Vec::from_iter(self.active.iter().filter(|it| !head.asks_for(&it.reason.reservation)));
        let layer = |(index, &unused): (usize, &&'_ Unused)| {
            // Of withheld amounts only the largest counts, so each layer has the sum so far.
            let mut set_asides = on_workers(others[..=index].iter().copied(), &[], AppliesTo::All);
            set_asides.extend(unused.quota());
            set_asides
        };
        let layers = others.iter().enumerate().map(layer).zip(others.iter().copied());
        Vec::from_iter(layers.map(|(set_asides, unused)| Layer {
            reason: &unused.reason,
            set_asides,
            reserved: std::slice::from_ref(unused),
            start: None,
        }))
    }

    /// Returns all that is kept from a workload that starts now, in the order of time.
    ///
    /// A workload that does not borrow ignores the quota of other queues' coming reservations, which is theirs to take
    /// from their own workloads or from borrowers. A member ignores coming reservations, and is evicted for them.
    pub fn layers(
        &self,
        queue: &Queue,
        head: &Head,
        borrows: bool,
        context: &PassContext,
        quota: &Forest,
    ) -> Vec<Layer<'_>> {
        let mut layers = self.active_layers(head);
        if layers.len() < self.active.len() {
            return layers;
        }
        // An opportunistic workload is evicted in time, however long it would run.
        let notice =
            queue.spec.opportunistic.then_some(head.shape.terms.grace_millis + EVICTION_MARGIN_MILLIS + 1);
        let ends_by = head.time_limit.into_iter().chain(notice).min().map(|millis| context.now.after(millis));
        let traits = WorkloadTraits { ends_by, ..WorkloadTraits::default() };
        for start in self.starts.iter().filter(|start| start.quota.applies_to(traits)) {
            let Some(first) = start.reserved.iter().max_by_key(|it| it.reason.starts_at) else { continue };
            let keeps_quota = borrows || start.reserved.iter().any(|it| is_above(it, queue, quota));
            let set_asides =
                start.capacity.iter().chain(keeps_quota.then_some(&start.quota)).cloned().collect();
            let reserved = &start.reserved;
            layers.push(Layer {
                reason: &first.reason,
                set_asides,
                reserved,
                start: keeps_quota.then_some(start),
            });
        }
        layers
    }

    /// Returns what a backfill reservation has to be planned beside, if its workload would run between these times.
    pub fn during(&self, head: &Head, start: Instant, end: Option<Instant>) -> Vec<SetAside> {
        let coming = self.starts.iter().flat_map(|start| &start.reserved);
        let overlapping = self.active.iter().chain(coming).filter(|Unused { reason, .. }| {
            start < reason.ends_at && reason.starts_at.zip(end).is_none_or(|(starts_at, end)| starts_at < end)
        });
        let by_name = BTreeMap::from_iter(overlapping.map(|unused| (&unused.reason.reservation, unused)));
        let others = by_name.into_iter().filter(|(name, _)| !head.asks_for(name));
        let set_aside =
            |it: &Unused| it.closure(AppliesTo::All).or_else(|| it.as_usage(it.footprint.placement.clone()));
        others.filter_map(|(_, unused)| set_aside(unused)).collect()
    }
}

/// Returns whether a reservation is of this queue, or of one of its cohorts.
fn is_above(unused: &Unused, queue: &Queue, quota: &Forest) -> bool {
    quota.path(queue.vertex).any(|vertex| Some(vertex) == unused.vertex)
}

impl Layer<'_> {
    /// Returns whether a preemptor leaves the start's quota free. A victim that would have ended by then frees nothing.
    pub fn allows_victims(&self, queue: &Queue, assignment: &FlavorAssignment, ledger: &mut Ledger) -> bool {
        let Some(Start { at, ending, reserved, .. }) = self.start else { return true };
        let outlasts = |victim: &&Victim| victim.workload.outlasts(*at);
        assignment.victims.iter().all(|victim| outlasts(&victim))
            || ledger.with_rollback(|ledger| {
                Start::enter(ending, reserved, ledger);
                remove_all(assignment.victims.iter().filter(outlasts), ledger);
                ledger.quota().fits(queue.vertex, &assignment.usage)
            })
    }

    /// Returns whether a workload that lacks quota would not fit beside this layer even with nothing else running.
    pub fn rules_out(
        &self,
        queue: &Queue,
        reason: &PendingReason,
        context: &PassContext,
        quota: &Forest,
    ) -> bool {
        let PendingReason::NoFlavor { flavors, .. } = reason else { return false };
        let interner = &context.config.interner;
        let mut contended = flavors.iter().filter(|(_, reason)| reason.is_contention()).peekable();
        contended.peek().is_some()
            && contended.all(|(flavor, reason)| {
                let NoFitReason::Insufficient { resource, needed, .. } = reason else { return false };
                let mut listed = queue.flavor_resources();
                listed
                    .find(|fr| interner.flavor(*fr) == flavor && interner.resource(*fr) == resource)
                    .is_some_and(|fr| {
                        let above = self.reserved.iter().filter(|unused| is_above(unused, queue, quota));
                        let kept = above.map(|unused| unused.footprint.usage.get(fr)).sum::<crate::Amount>();
                        kept > 0 && *needed > quota.potential_available(queue.vertex, fr) - kept
                    })
            })
    }
}
