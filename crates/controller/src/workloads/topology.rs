//! Topology assignments for Workloads that have their quota already: delayed ones, and repairs after a node fails.

use jiff::Timestamp;
use roadstead_engine::{
    NodeReplacement, PendingReason, Placement, ReplacementRequest, Shape, TopologyAssignment,
};
use roadstead_model::cluster::Key;
use roadstead_model::queues::{equality_requirements, toleration};
use roadstead_model::workload::WorkloadRequest;

use super::{JobReport, Scheduler, Workload};

/// Finds one Workload's topology assignments, and changes nothing that the scheduler counts. An assignment counts only
/// once it is reported in a `TopologyReport`.
pub struct AssignmentSolver<'a> {
    scheduler: &'a mut Scheduler,
    pub key: &'a Key,
    pub now: Timestamp,
}

impl Scheduler {
    pub fn assignment_solver<'a>(&'a mut self, key: &'a Key, now: Timestamp) -> AssignmentSolver<'a> {
        AssignmentSolver { scheduler: self, key, now }
    }
}

impl AssignmentSolver<'_> {
    pub fn workload(&self) -> Option<&Workload> {
        self.scheduler.workload(self.key)
    }

    /// Finds the delayed topology assignment of a Workload that has waited for nodes to be provisioned.
    pub fn assign(&mut self) -> Option<Result<Placement, PendingReason>> {
        let shape = self.shape_with_pod_set_updates()?;
        Some(self.scheduler.engine.assign_topology(&self.key.0, &shape))
    }

    /// Returns the stored placement with each pod set's domains edited, if `edit` returns true for any.
    pub fn edited(&self, edit: impl FnMut(&mut TopologyAssignment) -> bool) -> Option<Placement> {
        let (workload, cache) = (self.workload()?, &self.scheduler.cache);
        let has_topology = |flavor: &str| cache.topology_of(flavor).is_some();
        let stored = WorkloadRequest::of(workload).topology_placement(
            &workload.status,
            &cache.effective_requests,
            has_topology,
        );
        let mut all = stored.topology_assignments;
        Vec::from_iter(all.iter_mut().map(edit)).contains(&true).then_some(())?;
        let pod_sets = self.shape_with_pod_set_updates()?.pod_sets;
        Some(Placement::on_nodes(all.iter().filter_map(|assignment| assignment.with_pod_set(&pod_sets))))
    }

    pub fn replace_nodes(&mut self, needs: ReplacementRequest) -> Option<NodeReplacement> {
        let shape = self.shape_with_pod_set_updates()?;
        self.scheduler.engine.replace_nodes(&self.key.0, &shape, needs)
    }

    /// Returns the Workload's shape, with the node selectors and tolerations that its admission checks add.
    fn shape_with_pod_set_updates(&self) -> Option<Shape> {
        let record = self.scheduler.workloads.get(self.key)?;
        let mut shape = record.shape(&JobReport::None, &self.scheduler.cache, self.now).ok()?;
        for update in record.stored.status.admission_checks.iter().flat_map(|check| &check.pod_set_updates) {
            for pod_set in shape.pod_sets.iter_mut().filter(|pod_set| *pod_set.name == update.name) {
                pod_set.node_selector.extend(equality_requirements(&update.node_selector));
                pod_set.tolerations.extend(update.tolerations.iter().map(toleration));
            }
        }
        Some(shape)
    }
}
