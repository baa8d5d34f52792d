//! Topology assignments for Workloads that have their quota already: delayed ones, and repairs after a node fails.

use jiff::Timestamp;
use roadstead_engine::{NodeReplacement, PendingReason, Placement, ReplacementRequest, Shape};
use roadstead_model::cluster::Key;
use roadstead_model::queues::{equality_requirements, toleration};

use super::{JobReport, Scheduler, Workload};

/// Finds topology assignments, and changes nothing that the scheduler counts. An assignment counts only once it is
/// reported in a `TopologyReport`.
pub struct AssignmentSolver<'a>(&'a mut Scheduler);

impl Scheduler {
    pub fn assignment_solver(&mut self) -> AssignmentSolver<'_> {
        AssignmentSolver(self)
    }
}

impl AssignmentSolver<'_> {
    pub fn workload(&self, key: &Key) -> Option<&Workload> {
        self.0.workload(key)
    }

    /// Finds the delayed topology assignment of a Workload that has waited for nodes to be provisioned.
    pub fn assign(&mut self, key: &Key, now: Timestamp) -> Option<Result<Placement, PendingReason>> {
        let shape = self.shape_with_pod_set_updates(key, now)?;
        Some(self.0.engine.assign_topology(&key.0, &shape))
    }

    pub fn replace_nodes(
        &mut self,
        key: &Key,
        needs: ReplacementRequest,
        now: Timestamp,
    ) -> Option<NodeReplacement> {
        let shape = self.shape_with_pod_set_updates(key, now)?;
        self.0.engine.replace_nodes(&key.0, &shape, needs)
    }

    /// Returns the Workload's shape, with the node selectors and tolerations that its admission checks add.
    fn shape_with_pod_set_updates(&self, key: &Key, now: Timestamp) -> Option<Shape> {
        let record = self.0.workloads.get(key)?;
        let mut shape = record.shape(&JobReport::None, &self.0.cache, now).ok()?;
        for update in record.stored.status.admission_checks.iter().flat_map(|check| &check.pod_set_updates) {
            for pod_set in shape.pod_sets.iter_mut().filter(|pod_set| *pod_set.name == update.name) {
                pod_set.node_selector.extend(equality_requirements(&update.node_selector));
                pod_set.tolerations.extend(update.tolerations.iter().map(toleration));
            }
        }
        Some(shape)
    }
}
