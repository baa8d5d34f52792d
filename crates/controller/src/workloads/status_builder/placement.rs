//! Where in a fleet a Workload is offered and placed.

use jiff::SignedDuration;
use roadstead_api::kueue::condition::WORKER_UNREACHABLE;
use roadstead_api::kueue::{Admission, AvoidedCluster, CheckState, CheckStatus, Setback};
use roadstead_model::fleet::FleetSettings;
use roadstead_model::messages::list;

use super::{Eviction, StatusBuilder};
use crate::workloads::deadlines::after;
use crate::workloads::{Adoption, CopyReport};

/// How long a job stays away from a worker that could not schedule its pods.
const AVOIDANCE: SignedDuration = SignedDuration::from_hours(1);
const MOST_AVOIDED: usize = 20;

impl StatusBuilder<'_> {
    /// Whatever is left of earlier attempts is from now on removed from the workers.
    pub fn begin_attempt(&mut self, cluster: Option<&str>, terms: &FleetSettings) {
        self.status.nominated_cluster_names = cluster.into_iter().map(String::from).collect();
        self.status.cluster_name = None;
        let placement = self.status.placement.get_or_insert_default();
        placement.cluster = None;
        placement.attempt = placement.attempt.saturating_add(1);
        (placement.lease_seconds, placement.adopted) = (terms.lease_seconds(), None);
        placement.avoid.retain(|avoided| self.now < avoided.until.into());
    }

    /// Says on the fleet's check where it is on offer.
    pub fn announce_offers(&mut self, fleet_check: &str, clusters: &[String]) {
        let message = match clusters {
            [] => "Waiting for its dispatcher to nominate worker clusters that could take it.".into(),
            [cluster] => format!("On offer to worker cluster {cluster:?}."),
            all => {
                format!("On offer to worker clusters {}.", list(all.iter().map(|it| format!("{it:?}")), ", "))
            }
        };
        let is_pending = |check: &&CheckStatus| check.state == CheckState::Pending;
        if self.status.admission_checks.iter().filter(is_pending).any(|check| check.name == fleet_check) {
            self.answer_check(fleet_check, CheckState::Pending, &message);
        }
    }

    /// Records the cluster that admitted the offer. Only after this is stored may the job be copied there.
    pub fn place(&mut self, fleet_check: &str, cluster: &str) {
        let message = format!("Placed on worker cluster {cluster:?}.");
        self.answer_check(fleet_check, CheckState::Ready, &message);
        self.tell_both(self.note("MultiKueue", &message));
        self.status.nominated_cluster_names.clear();
        self.status.placement.get_or_insert_default().cluster = Some(cluster.into());
        self.status.cluster_name = Some(cluster.into());
    }

    /// Records a copy that runs already, or has run. No admission check is waited for.
    pub fn adopt(&mut self, adoption: &Adoption, checks: &[&str], admission: Admission) {
        let Adoption { cluster, copy, lease_seconds, .. } = adoption;
        if self.status.reservation().is_none() {
            self.reserve(admission);
        }
        let message =
            format!("Adopted its copy on worker cluster {cluster:?}, of which this cluster had no record.");
        self.follow_checks(checks);
        checks.iter().for_each(|check| self.answer_check(check, CheckState::Ready, &message));
        self.tell_both(self.note("Adopted", &message));
        self.status.nominated_cluster_names.clear();
        self.status.cluster_name = Some(cluster.to_string());
        let placement = self.status.placement.get_or_insert_default();
        placement.cluster = Some(cluster.to_string());
        placement.attempt = placement.attempt.max(copy.attempt).saturating_add(1);
        (placement.lease_seconds, placement.adopted) = (*lease_seconds, Some(copy.clone().into()));
        self.admit_if_checked(None);
    }

    /// Says whether its worker is out of reach.
    pub fn follow_reach(&mut self, copy: &CopyReport) {
        let said = self.status.conditions.holding(WORKER_UNREACHABLE).map(|it| it.message.clone());
        let cluster = self.status.reservation().and(self.status.placed_on()).map(String::from);
        match (copy, cluster) {
            (CopyReport::OutOfReach(Some(message)), Some(_)) if said.as_ref() != Some(message) => {
                self.set(WORKER_UNREACHABLE, true, WORKER_UNREACHABLE, message);
                self.tell_both(self.note(WORKER_UNREACHABLE, message).warning());
            }
            (CopyReport::OutOfReach(_), Some(_)) => {}
            (_, cluster) => {
                self.status.conditions.retain(|type_| type_ != WORKER_UNREACHABLE);
                if let Some(cluster) = cluster.filter(|_| said.is_some() && *copy == CopyReport::Present) {
                    let message = format!("Worker cluster {cluster:?} is in reach again.");
                    self.tell_both(self.note("WorkerReachable", &message));
                }
            }
        }
    }

    /// Takes a job back from its worker.
    pub fn recall(&mut self, setback: Setback, message: &str) {
        let (cause, cluster) = (format!("{setback:?}"), self.status.placed_on().map(String::from));
        self.evict(Eviction { reason: "AdmissionCheck", cause: cause.clone(), message: message.into() });
        self.notes.extend(self.note(&cause, message).warning().for_owners_of(&self.workload.meta));
        let placement = self.status.placement.get_or_insert_default();
        placement.setback = Some(setback);
        if let Some(name) = cluster.filter(|_| setback == Setback::Unschedulable) {
            placement.avoid.retain(|avoided| avoided.name != name);
            placement.avoid.insert(0, AvoidedCluster { name, until: after(self.now, AVOIDANCE).into() });
            placement.avoid.truncate(MOST_AVOIDED);
        }
    }
}
