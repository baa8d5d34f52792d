//! The flavor assigner: the flavors and pod counts that one workload would get, and whom it would have to preempt.

mod placement_preemption;
mod rating;
mod scan;
pub(crate) mod stages;

use self::placement_preemption::{find_victims_and_nodes, prefer_permanent_reason};
pub use self::scan::{Cursor, FlavorScope, assign_quota};
use crate::capacity::{PlacementRequest, TargetCluster};
use crate::config::Queue;
use crate::ledger::Ledger;
use crate::preemption::{Preemptor, Victim};
use crate::quota::{FlavorResource, Usage};
use crate::{PendingReason, Placement, PodSetAssignment, Shape};

/// The flavor assignment of a whole workload.
#[derive(Default)]
pub struct FlavorAssignment {
    pub mode: Mode,
    pub pod_sets: Vec<PodSetAssignment>,
    pub usage: Usage,
    /// How far up the cohort tree the quota has to come from. 0 is the queue's own quota.
    pub borrowing_level: u32,
    pub cursor: Cursor,
    /// The flavor-resources in which the workload does not fit now.
    contested: Vec<FlavorResource>,
    /// Exactly one flavor-resource is contested, and no preemption can free enough of it.
    lacks_victims: bool,
    pub victims: Vec<Victim>,
    /// The worker on which the victims free capacity.
    pub target: Option<TargetCluster>,
    /// The workload's nodes once its victims have stopped. A workload that waits with no victims gets the nodes that it
    /// would have if all our workloads left.
    pub nodes: Placement,
    /// The nodes and victims were chosen as if the terminating pods had stopped.
    pub assumes_terminated: bool,
}

#[derive(Default)]
pub enum Mode {
    #[default]
    Fit,
    /// The queue is entitled to the quota, but other workloads use it. There may or may not be victims.
    Preempt(PendingReason),
    NoFit(PendingReason),
}

impl FlavorAssignment {
    /// Returns the same assignment with no victims, rejected for a reason.
    pub fn rejected(self, reason: PendingReason) -> Self {
        Self { mode: Mode::NoFit(reason), victims: Vec::new(), target: None, ..self }
    }

    pub fn request<'a>(&'a self, queue: &'a Queue, shape: &'a Shape) -> PlacementRequest<'a> {
        PlacementRequest::new(queue, shape, &self.pod_sets).at(self.target.as_ref())
    }

    /// Returns whether the workload has to wait for victims or terminating pods.
    pub fn needs_pods_stopped(&self) -> bool {
        !self.victims.is_empty() || self.assumes_terminated
    }

    /// Returns why the workload cannot be admitted with this assignment, even by preempting.
    pub fn rejection(&self) -> Option<&PendingReason> {
        match &self.mode {
            Mode::Preempt(reason) | Mode::NoFit(reason) if self.victims.is_empty() => Some(reason),
            _ => None,
        }
    }

    pub fn is_admissible(&self) -> bool {
        self.rejection().is_none()
    }

    pub fn fits(&self) -> bool {
        matches!(self.mode, Mode::Fit)
    }
}

/// Assigns flavors and finds victims. A workload preempts at full size before partial admission reduces it.
pub fn assign(preemptor: &Preemptor, scope: FlavorScope, ledger: &mut Ledger) -> FlavorAssignment {
    let mut assign_reduced = |reduction| {
        let mut assignment = assign_quota(preemptor, scope, reduction, ledger);
        match &mut assignment.mode {
            Mode::NoFit(reason) => prefer_permanent_reason(preemptor, reason, ledger),
            _ => find_victims_and_nodes(preemptor, &mut assignment, ledger),
        }
        assignment
    };
    let least = preemptor.least_reduction;
    let mut best = assign_reduced(least);
    if best.is_admissible() {
        return best;
    }
    // Partial admission: bisect for the fewest pods to drop, down to each pod set's `minCount`. A smaller size is not
    // always easier to admit, so the result depends on which sizes are tried. Hence `least` stays the lower bound.
    let max_reduction = preemptor.shape.max_reduction().min(preemptor.queue.max_reduction());
    let (mut low, mut high, mut smallest_rejected) = (least, max_reduction.saturating_add(1), None);
    while low < high {
        let reduction = low.midpoint(high);
        match (reduction > least).then(|| assign_reduced(reduction)) {
            Some(smaller) if smaller.is_admissible() => (high, best) = (reduction, smaller),
            smaller => (low, smallest_rejected) = (reduction + 1, smaller),
        }
    }
    // If no size is admissible, report what the smallest size lacks.
    if let Some(smallest) = smallest_rejected.as_ref().and_then(FlavorAssignment::rejection)
        && !best.is_admissible()
        && let Mode::Preempt(reason) | Mode::NoFit(reason) = &mut best.mode
    {
        reason.clone_from(smallest);
    }
    best
}
