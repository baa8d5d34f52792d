//! Changes to the topology assignments of a Workload that has its quota.

use roadstead_api::kueue::condition::ADMITTED;
use roadstead_api::kueue::{DelayedTopology, UnhealthyNode};
use roadstead_engine::Placement;
use roadstead_model::topology;

use super::StatusBuilder;
use crate::workloads::TopologyReport;

pub const NODE_FAILURES: &str = "NodeFailures";

impl StatusBuilder<'_> {
    pub fn update_topology(&mut self, report: Option<&TopologyReport>) {
        match report {
            Some(TopologyReport::Assigned(placement, cause)) => {
                self.set_topology_assignments(placement, cause.as_deref())
            }
            Some(TopologyReport::Unhealthy(nodes)) => {
                self.status.unhealthy_nodes =
                    nodes.iter().map(|node| UnhealthyNode { name: node.to_string() }).collect();
            }
            _ => {}
        }
    }

    fn set_topology_assignments(&mut self, placement: &Placement, cause: Option<&str>) {
        for pod_set in
            self.status.admission.iter_mut().flat_map(|admission| &mut admission.pod_set_assignments)
        {
            if let Some(assignment) = topology::assignment(placement, &pod_set.name) {
                pod_set.topology_assignment = Some(assignment);
            }
            pod_set.delayed_topology_request =
                pod_set.delayed_topology_request.and(Some(DelayedTopology::Ready));
        }
        self.status.unhealthy_nodes.clear();
        if let Some(cause) = cause {
            self.record_on_both(self.event("NodeReplaced", cause));
        }
    }

    /// Returns true if admission has to wait for a delayed topology assignment, and then says so in `Admitted`.
    pub(super) fn wait_for_topology(&mut self, report: Option<&TopologyReport>) -> bool {
        let waits = self.status.assignments().iter().any(|pod_set| pod_set.awaits_topology());
        if waits {
            let message = match report {
                Some(TopologyReport::WaitingForNodes(message)) => message,
                _ => "Waiting for the nodes that were provisioned for the job.",
            };
            self.set(ADMITTED, false, "PendingDelayedTopologyRequests", message);
        }
        waits
    }
}
