//! Finds fleet settings that may lose work or grant too much, above all those that an earlier release's `join` wrote.

use roadstead_api::keys;
use roadstead_api::kueue::{
    AdmissionCheckSpec, ClusterQueueSpec, LocalQueueSpec, MultiKueueConfigSpec, QuotaManagement,
};
use roadstead_api::policy::{FleetPolicySpec, OnWorkerLost};
use roadstead_controller::multikueue::{STRAY_JOBS, TAKES_JOBS};
use roadstead_model::cluster::{Key, Kind, Meta, Stored};
use roadstead_model::fleet::timeout_advice;
use serde::de::IgnoredAny;

use super::{CheckResult, Doctor};
use crate::join::POD_POLICY_SUFFIX;

const RERUNS_JOBS: &str = "Its spec.onWorkerLost is Rerun, so a job may run twice when a worker is unreachable. Earlier \
                           releases filled that in by default. Unless you chose it, remove the field.";
const OPEN_TO_ALL: &str =
    "join made it open to every namespace. Set its spec.namespaceSelector to those that may use it.";
const BYPASSES_QUOTA: &str = "join made it with the quota of the whole fleet, so its users can get round the quotas of \
                              the fleet's other ClusterQueues. Delete it and its LocalQueues, or lower its quota.";
const JOIN_AGAIN: &str = "Run `roadstead join` again for the two clusters. That gives the manager a token that expires, \
                          and limits its pods to the Pod Security level baseline in any namespace that has no level.";

fn is_created_by_join(meta: &Meta) -> bool {
    meta.label(keys::JOINED).is_some()
}

impl Doctor<'_> {
    pub(super) async fn check_fleets(&mut self) -> CheckResult {
        let policies = self.list::<FleetPolicySpec>(Kind::FLEET_POLICY).await?;
        for Stored { meta, spec, .. } in self.list::<MultiKueueConfigSpec>(Kind::MULTIKUEUE_CONFIG).await? {
            let subject = meta.key.of(Kind::MULTIKUEUE_CONFIG);
            let policy =
                policies.iter().find(|policy| policy.meta.key == meta.key).map(|policy| &policy.spec);
            if let Some(advice) = timeout_advice(meta.key.name(), policy, &self.config.multi_kueue) {
                self.warn(&subject, advice);
            }
            if policy.is_some_and(|policy| policy.on_worker_lost == Some(OnWorkerLost::Rerun)) {
                self.warn(meta.key.of(Kind::FLEET_POLICY), RERUNS_JOBS);
            }
            if is_created_by_join(&meta) && spec.quota_management == Some(QuotaManagement::Automated) {
                let advice = format!(
                    "Earlier releases overwrote the quota of every ClusterQueue of this fleet, so check theirs. Then remove \
                     spec.quotaManagement, and give a queue that is to follow its workers the annotation {}: \"true\".",
                    keys::QUOTA_FROM_WORKERS
                );
                self.warn(&subject, advice);
            }
        }
        self.check_joined_queues().await
    }

    /// Checks the ClusterQueues that `join` created.
    async fn check_joined_queues(&mut self) -> CheckResult {
        let checks = self.list::<AdmissionCheckSpec>(Kind::ADMISSION_CHECK).await?;
        let fleet_of = |queue: &ClusterQueueSpec| {
            let is_used = |check: &Key| queue.checks().iter().any(|rule| rule.name == check.name());
            checks
                .iter()
                .filter(|check| is_used(&check.meta.key))
                .find_map(|check| check.spec.multikueue_config())
        };
        let queues = self.list::<ClusterQueueSpec>(Kind::CLUSTER_QUEUE).await?;
        let local_queues = self.list::<LocalQueueSpec>(Kind::LOCAL_QUEUE).await?;
        let (joined, others): (Vec<_>, Vec<_>) =
            queues.iter().partition(|queue| is_created_by_join(&queue.meta));
        for Stored { meta, spec, .. } in joined {
            let (subject, fleet) = (meta.key.of(Kind::CLUSTER_QUEUE), fleet_of(spec));
            if spec.namespace_selector == Some(Default::default()) {
                self.warn(&subject, OPEN_TO_ALL);
            }
            let shares_fleet = fleet.is_some() && others.iter().any(|other| fleet_of(&other.spec) == fleet);
            if shares_fleet && local_queues.iter().any(|local| local.spec.cluster_queue == meta.key.name()) {
                self.warn(&subject, BYPASSES_QUOTA);
            }
        }
        Ok(())
    }

    /// Checks a manager's MultiKueueClusters, and the admission policies that `join` created on a worker.
    pub(super) async fn check_joined_workers(&mut self) -> CheckResult {
        for Stored { meta, status, .. } in self.list::<IgnoredAny>(Kind::MULTIKUEUE_CLUSTER).await? {
            let subject = meta.key.of(Kind::MULTIKUEUE_CLUSTER);
            for condition in
                [STRAY_JOBS, TAKES_JOBS].into_iter().filter_map(|type_| status.conditions.get(type_))
            {
                self.warn(&subject, &condition.message);
            }
            let expires =
                meta.annotation_is_true(keys::OWN_TOKENS) || meta.annotation(keys::TOKEN_LIFETIME).is_some();
            if is_created_by_join(&meta) && !expires {
                self.warn(&subject, format!("Its token never expires. {JOIN_AGAIN}"));
            }
        }
        let policies = self.list::<IgnoredAny>(Kind::VALIDATING_POLICY).await?;
        for Stored { meta, .. } in &policies {
            let join_id = meta.label(keys::JOINED).and_then(|label| label.strip_suffix("-worker"));
            let pod_policy = format!("{}{POD_POLICY_SUFFIX}", meta.key);
            if join_id == Some(meta.key.name()) && policies.iter().all(|it| it.meta.key.name() != pod_policy)
            {
                let risk = "Its manager may run privileged pods in any of its namespaces that has no Pod Security level.";
                self.warn(meta.key.of(Kind::VALIDATING_POLICY), format!("{risk} {JOIN_AGAIN}"));
            }
        }
        Ok(())
    }
}
