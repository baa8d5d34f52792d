//! The parts of a Workload's status that say where it runs: its workers, and its topology assignments.

use jiff::SignedDuration;
use roadstead_api::kueue::condition::{ADMITTED, WORKER_UNREACHABLE};
use roadstead_api::kueue::{
    self, Admission, AvoidedCluster, CheckState, CheckStatus, DelayedTopology, Setback, UnhealthyNode,
};
use roadstead_engine::Placement;
use roadstead_model::fleet::FleetSettings;
use roadstead_model::messages::list;
use roadstead_model::topology;

use super::{Eviction, StatusBuilder};
use crate::workloads::deadlines::after;
use crate::workloads::{Adoption, CopyReport, TopologyReport};

/// How long a job stays away from a worker that could not schedule its pods.
const AVOID_FOR: SignedDuration = SignedDuration::from_hours(1);
const MAX_AVOIDED_CLUSTERS: usize = 20;
pub const RUNS_ON_WORKER: &str = "The job runs on its worker cluster already.";
pub const NODE_FAILURES: &str = "NodeFailures";

impl StatusBuilder<'_> {
    /// Begins a new attempt. Once this is stored, what is left of earlier attempts is removed from the workers.
    pub fn begin_attempt(&mut self, cluster: Option<&str>, settings: &FleetSettings) {
        self.status.nominated_cluster_names = cluster.into_iter().map(String::from).collect();
        self.status.cluster_name = None;
        let placement = self.status.placement.get_or_insert_default();
        placement.cluster = None;
        placement.attempt = placement.attempt.saturating_add(1);
        placement.lease_seconds = settings.lease_seconds();
        placement.adopted = None;
        placement.avoid.retain(|avoided| self.now < avoided.until.into());
    }

    /// Lists the offers in the message of the MultiKueue admission check, while that check is pending.
    pub fn describe_offers(&mut self, multikueue_check: &str, clusters: &[String]) {
        let quoted = clusters.iter().map(|cluster| format!("{cluster:?}"));
        let message = match clusters {
            [] => "Waiting for the dispatcher to nominate worker clusters that could take the job.".into(),
            [cluster] => format!("On offer to worker cluster {cluster:?}."),
            _ => format!("On offer to worker clusters {}.", list(quoted, ", ")),
        };
        let is_pending = |check: &&CheckStatus| check.state == CheckState::Pending;
        if self.status.admission_checks.iter().filter(is_pending).any(|check| check.name == multikueue_check)
        {
            self.set_check(multikueue_check, CheckState::Pending, &message);
        }
    }

    /// Sets `status.clusterName`, and `status.placement.cluster`, which outlasts an eviction. Only once the worker is
    /// stored there may the job be copied to it: see `Copies::workload_placed_here`.
    pub fn place(&mut self, multikueue_check: &str, cluster: &str) {
        let message = format!("Placed on worker cluster {cluster:?}.");
        self.set_check(multikueue_check, CheckState::Ready, &message);
        self.record_with_job(self.event("MultiKueue", &message));
        self.status.nominated_cluster_names.clear();
        self.status.placement.get_or_insert_default().cluster = Some(cluster.into());
        self.status.cluster_name = Some(cluster.into());
    }

    /// Places a replacement on the worker that runs its job. The worker is asked for the added pods only afterwards.
    pub fn inherit_placement(&mut self, multikueue_check: &str, placement: &kueue::Placement) {
        self.set_check(multikueue_check, CheckState::Ready, RUNS_ON_WORKER);
        self.status.nominated_cluster_names.clear();
        self.status.cluster_name.clone_from(&placement.cluster);
        self.status.placement = Some(placement.clone());
    }

    /// Records a copy that runs already, or has run. All admission checks are marked ready.
    pub fn adopt(&mut self, adoption: &Adoption, checks: &[&str], admission: Admission) {
        let Adoption { cluster, copy, lease_seconds, .. } = adoption;
        if self.status.reservation().is_none() {
            self.reserve(admission);
        }
        let message = format!(
            "Adopted the job's copy on worker cluster {cluster:?}, of which this cluster had no record."
        );
        self.sync_checks(checks);
        checks.iter().for_each(|check| self.set_check(check, CheckState::Ready, &message));
        self.record_with_job(self.event("Adopted", &message));
        self.status.nominated_cluster_names.clear();
        self.status.cluster_name = Some(cluster.to_string());
        let placement = self.status.placement.get_or_insert_default();
        placement.cluster = Some(cluster.to_string());
        placement.attempt = placement.attempt.max(copy.attempt).saturating_add(1);
        (placement.lease_seconds, placement.adopted) = (*lease_seconds, Some(copy.clone().into()));
        self.admit_if_ready(None);
    }

    /// Sets or removes `WorkerUnreachable`.
    pub fn set_reachability(&mut self, copy: &CopyReport) {
        let stored =
            self.status.conditions.get_if_true(WORKER_UNREACHABLE).map(|stored| stored.message.clone());
        let cluster = self.status.reservation().and(self.status.placed_on()).map(String::from);
        match (copy, cluster) {
            (CopyReport::Unreachable(Some(message)), Some(_)) if stored.as_ref() != Some(message) => {
                self.set(WORKER_UNREACHABLE, true, WORKER_UNREACHABLE, message);
                self.record_with_job(self.event(WORKER_UNREACHABLE, message).warning());
            }
            (CopyReport::Unreachable(_), Some(_)) => {}
            (_, cluster) => {
                self.status.conditions.retain(|type_| type_ != WORKER_UNREACHABLE);
                if let Some(cluster) = cluster.filter(|_| stored.is_some() && *copy == CopyReport::Present) {
                    let message = format!("Worker cluster {cluster:?} is reachable again.");
                    self.record_with_job(self.event("WorkerReachable", &message));
                }
            }
        }
    }

    /// Evicts a job that cannot continue on its worker. If its pods were unschedulable, the job avoids that worker.
    pub fn evict_from_worker(&mut self, setback: Setback, message: &str) {
        let (cause, cluster) = (format!("{setback:?}"), self.status.placed_on().map(String::from));
        self.evict(Eviction::new("AdmissionCheck", message).due_to(&cause));
        self.events.extend(self.event(&cause, message).warning().for_owners_of(&self.workload.meta));
        let placement = self.status.placement.get_or_insert_default();
        placement.setback = Some(setback);
        if let Some(name) = cluster.filter(|_| setback == Setback::Unschedulable) {
            placement.avoid.retain(|avoided| avoided.name != name);
            placement.avoid.insert(0, AvoidedCluster { name, until: after(self.now, AVOID_FOR).into() });
            placement.avoid.truncate(MAX_AVOIDED_CLUSTERS);
        }
    }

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
                // A pod set that has shrunk to nothing has no assignment.
                let has_pods = assignment.domains().next().is_some();
                pod_set.topology_assignment = has_pods.then_some(assignment);
            }
            pod_set.delayed_topology_request =
                pod_set.delayed_topology_request.and(Some(DelayedTopology::Ready));
        }
        self.status.unhealthy_nodes.clear();
        if let Some(cause) = cause {
            self.record_with_job(self.event("NodeReplaced", cause));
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
