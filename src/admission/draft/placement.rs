//! Where in a fleet a Workload is offered and placed.

use jiff::SignedDuration;
use roadstead_api::kueue::{AvoidedCluster, CheckState, CheckStatus, Setback};

use super::{Draft, Eviction};
use crate::admission::deadlines::after;
use crate::model::fleet::Terms;
use crate::model::words::list;

/// How long a job stays away from a worker that could not schedule its pods.
const AVOIDANCE: SignedDuration = SignedDuration::from_hours(1);
const MOST_AVOIDED: usize = 20;

impl Draft<'_> {
    /// Whatever is left of earlier attempts is from now on removed from the workers.
    pub fn begin_attempt(&mut self, cluster: Option<&str>, terms: &Terms) {
        self.status.nominated_cluster_names = cluster.into_iter().map(String::from).collect();
        self.status.cluster_name = None;
        let placement = self.status.placement.get_or_insert_default();
        placement.cluster = None;
        placement.attempt = placement.attempt.saturating_add(1);
        placement.lease_seconds = terms.lease_seconds();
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
