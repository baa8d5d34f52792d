//! The backfill reservations that a later workload could delay, and where the workload fits beside them.

use super::{PlannedStart, Planner};
use crate::capacity::PlacementRequest;
use crate::config::Queue;
use crate::flavor_assigner::FlavorAssignment;
use crate::ledger::Ledger;
use crate::preemption::{Victim, remove_all};
use crate::quota::{Usage, VertexId};
use crate::set_aside::{SetAside, WorkloadTraits};
use crate::workloads::{Footprint, Head};
use crate::{Amount, Instant, Name, Placement};

/// The reservations that would find one workload still running.
pub struct Conflicts<'p> {
    /// Each reservation, oldest first, with whether it is mandatory. The workload avoids the others only if it can.
    all: Vec<(&'p PlannedStart, bool)>,
}

impl<'p> Conflicts<'p> {
    /// Returns the conflicts of an assignment. The start of a preemptor is unknown, and so is its end.
    pub fn of(planner: &'p Planner, queue: &Queue, head: &Head, of: &FlavorAssignment, now: Instant) -> Self {
        Self::new(planner, queue, head, of.borrowing_level > 0, (!of.needs_pods_stopped()).then_some(now))
    }

    /// Returns the conflicts of a start `at` some time. Another queue's reservation is mandatory only if the
    /// workload borrows. A workload that outranks its own queue's reservation takes that reservation's turn.
    pub fn new(planner: &'p Planner, queue: &Queue, head: &Head, borrows: bool, at: Option<Instant>) -> Self {
        let own = planner.planned.iter().position(|it| it.queue == queue.vertex && head.rank <= it.rank);
        let ends_by = at.zip(head.time_limit).map(|(start, limit)| start.after(limit));
        let all = planner.planned.iter().enumerate();
        let others = all.filter(|(index, planned)| Some(*index) != own && planned.applies_to(ends_by));
        let is_mandatory = |at, of| own.is_none_or(|own| at < own) && (borrows || of == queue.vertex);
        Self { all: others.map(|(index, planned)| (planned, is_mandatory(index, planned.queue))).collect() }
    }

    fn mandatory(&self) -> impl Iterator<Item = &'p PlannedStart> {
        self.all.iter().filter(|(_, is_mandatory)| *is_mandatory).map(|(planned, _)| *planned)
    }

    /// Returns the set-asides of the mandatory reservations.
    pub fn set_asides(&self) -> impl Iterator<Item = &'p SetAside> {
        self.mandatory().map(|planned| &planned.set_aside)
    }

    /// Returns the workload of the first mandatory reservation that needs any of this usage, or else of the first.
    pub fn blocker(&self, usage: &Usage) -> Option<&'p Name> {
        let overlapping =
            self.mandatory().find(|planned| planned.footprint.usage.keys().any(|fr| usage.has(fr)));
        overlapping.or(self.mandatory().next()).map(|planned| &planned.rank.workload)
    }

    pub fn latest_start(&self) -> Option<Instant> {
        self.mandatory().filter_map(|planned| planned.starts_by).max()
    }

    /// Returns where an assignment fits once its victims have left. `other_victims` belong to other preemptors, and
    /// count as gone unless a reservation may be relying on them.
    pub fn fit(
        &self,
        request: PlacementRequest,
        assignment @ FlavorAssignment { usage, victims, nodes, .. }: &FlavorAssignment,
        other_victims: &[Victim],
        ledger: &mut Ledger,
    ) -> Option<Placement> {
        ledger.with_rollback(|ledger| {
            ledger.assume_terminated(assignment.assumes_terminated);
            if victims.is_empty() {
                remove_all(if self.mandatory().next().is_none() { other_victims } else { &[] }, ledger);
                return self.avoid_oldest(|ledger| ledger.fit(request, usage, nodes), ledger);
            }
            let placement = ledger.with_rollback(|ledger| {
                remove_all(other_victims.iter().chain(victims), ledger);
                ledger.fit(request, usage, nodes)
            })?;
            let queue = request.queue.vertex;
            let is_allowed = self.mandatory().all(|it| it.allows(queue, usage, &placement, victims, ledger));
            is_allowed.then_some(placement)
        })
    }

    /// Fits a workload beside as many reservations as possible. The youngest are the first to lose what they gathered.
    fn avoid_oldest(
        &self,
        fit: impl Fn(&Ledger) -> Option<Placement>,
        ledger: &mut Ledger,
    ) -> Option<Placement> {
        let mut avoiding = |count: usize| {
            let avoided =
                self.all.iter().enumerate().filter(|(at, (_, mandatory))| *mandatory || *at < count);
            ledger.with_set_asides(avoided.map(|(_, (planned, _))| &planned.set_aside), |ledger| fit(ledger))
        };
        let best = avoiding(self.all.len());
        if best.is_some() || self.all.iter().all(|(_, is_mandatory)| *is_mandatory) {
            return best;
        }
        let (mut best, mut possible, mut too_many) = (avoiding(0)?, 0, self.all.len());
        while possible + 1 < too_many {
            let middle = possible.midpoint(too_many);
            match avoiding(middle) {
                Some(placement) => (best, possible) = (placement, middle),
                None => too_many = middle,
            }
        }
        Some(best)
    }
}

impl PlannedStart {
    fn applies_to(&self, ends_by: Option<Instant>) -> bool {
        self.set_aside.applies_to(WorkloadTraits { ends_by, ..WorkloadTraits::default() })
    }

    /// Returns whether a preemptor takes only what is to spare, plus what its victims free that the reservation does
    /// not rely on. A reservation with no known start relies on every workload. Applying the set-aside before victims
    /// are chosen would instead evict them for the reservation.
    fn allows(
        &self,
        queue: VertexId,
        usage: &Usage,
        placement: &Placement,
        victims: &[Victim],
        ledger: &mut Ledger,
    ) -> bool {
        let ancestor = |other| ledger.quota().common_ancestor(self.queue, other);
        let is_extra = |victim: &&Victim| {
            let outlasts = self.starts_by.is_some() && self.applies_to(victim.workload.state.ends_by());
            outlasts && ancestor(victim.queue) >= ancestor(queue)
        };
        let freed: Vec<_> =
            victims.iter().filter(is_extra).map(|victim| &victim.workload.footprint).collect();

        let (reserved, is_same_tree) = (&*self.footprint, ancestor(queue).is_some());
        let usage = usage.map(|fr, amount| match is_same_tree && reserved.usage.has(fr) {
            true => amount - freed.iter().map(|footprint| footprint.usage.get(fr)).sum::<Amount>(),
            false => 0,
        });
        let mut placement = placement.net(freed.iter().map(|footprint| (-1, &footprint.placement)));
        let is_same_cluster = placement.cluster == reserved.placement.cluster;
        placement.amounts.retain(|key, _| is_same_cluster && reserved.placement.amounts.contains_key(key));
        let net = Footprint { usage, placement, pod_sets: Vec::new() };
        ledger.with_set_asides([&self.set_aside], |ledger| ledger.is_free(queue, &net))
    }
}
