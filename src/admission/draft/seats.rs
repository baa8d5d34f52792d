//! Changes to the topology assignments of a Workload that has its quota.

use roadstead_api::kueue::DelayedTopology;
use roadstead_api::kueue::condition::ADMITTED;

use super::Draft;
use crate::admission::SeatReport;
use crate::model::topology;

pub const NODE_FAILURES: &str = "NodeFailures";

impl Draft<'_> {
    pub fn follow_seats(&mut self, report: Option<&SeatReport>) {
        let Some(SeatReport::Found(place, cause)) = report else { return };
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
    pub(super) fn await_seats(&mut self, report: Option<&SeatReport>) -> bool {
        let waits = self.status.assignments().iter().any(|given| given.awaits_topology());
        if waits {
            let message = match report {
                Some(SeatReport::Awaited(message)) => message,
                _ => "Waiting for the nodes that were made for it.",
            };
            self.set(ADMITTED, false, "PendingDelayedTopologyRequests", message);
        }
        waits
    }
}
