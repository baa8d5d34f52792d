//! Changes to the topology assignments of a Workload that has its quota.

use roadstead_api::kueue::condition::ADMITTED;
use roadstead_api::kueue::{DelayedTopology, UnhealthyNode};
use roadstead_engine::Place;
use roadstead_model::topology;

use super::StatusBuilder;
use crate::workloads::TopologyReport;

pub const NODE_FAILURES: &str = "NodeFailures";

impl StatusBuilder<'_> {
    pub fn follow_seats(&mut self, report: Option<&TopologyReport>) {
        match report {
            Some(TopologyReport::Found(place, cause)) => self.move_seats(place, cause.as_deref()),
            Some(TopologyReport::Unhealthy(nodes)) => {
                self.status.unhealthy_nodes =
                    nodes.iter().map(|it| UnhealthyNode { name: it.to_string() }).collect();
            }
            _ => {}
        }
    }

    fn move_seats(&mut self, place: &Place, cause: Option<&str>) {
        for given in self.status.admission.iter_mut().flat_map(|it| &mut it.pod_set_assignments) {
            if let Some(assignment) = topology::assignment(place, &given.name) {
                given.topology_assignment = Some(assignment);
            }
            given.delayed_topology_request = given.delayed_topology_request.and(Some(DelayedTopology::Ready));
        }
        self.status.unhealthy_nodes.clear();
        if let Some(cause) = cause {
            self.tell_both(self.note("NodeReplaced", cause));
        }
    }

    /// Says whether it has to wait.
    pub(super) fn await_seats(&mut self, report: Option<&TopologyReport>) -> bool {
        let waits = self.status.assignments().iter().any(|given| given.awaits_topology());
        if waits {
            let message = match report {
                Some(TopologyReport::Awaited(message)) => message,
                _ => "Waiting for the nodes that were made for it.",
            };
            self.set(ADMITTED, false, "PendingDelayedTopologyRequests", message);
        }
        waits
    }
}
