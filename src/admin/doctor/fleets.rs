//! Fleets whose settings may lose work or give too much away, above all those that an earlier `join` made.

use roadstead_api::keys;
use roadstead_api::kueue::{
    AdmissionCheckSpec, ClusterQueueSpec, LocalQueueSpec, MultiKueueConfigSpec, QuotaManagement,
};
use roadstead_api::policy::{FleetPolicySpec, OnWorkerLost};
use roadstead_controller::multikueue::{STRAY_JOBS, TAKES_JOBS};
use roadstead_model::cluster::{Key, Kind, Meta, Stored};
use roadstead_model::fleet::timeout_advice;
use serde::de::IgnoredAny;

use super::{Checked, Doctor, Level};
use crate::join::POD_GUARD_SUFFIX;

const RERUNS: &str = "Its spec.onWorkerLost is Rerun, so a job may run twice when a worker is out of reach. Earlier \
                      releases filled that in by default. Unless you chose it, remove the field.";
const OPEN_TO_ALL: &str =
    "join made it open to every namespace. Set its spec.namespaceSelector to those that may use it.";
const WAY_ROUND: &str = "join made it with the quota of the whole fleet, so its users can get round the quotas of the \
                         fleet's other ClusterQueues. Delete it and its LocalQueues, or lower its quota.";
const JOIN_AGAIN: &str = "Run `roadstead join` again for the two clusters. That gives the manager a token that expires, and \
                          holds its pods to the Pod Security level baseline in any namespace that has no level.";

fn is_joined(meta: &Meta) -> bool {
    meta.label(keys::JOINED).is_some()
}

impl Doctor<'_> {
    pub(super) async fn check_fleets(&mut self) -> Checked {
        let policies = self.all::<FleetPolicySpec>(Kind::FLEET_POLICY).await?;
        for Stored { meta, spec, .. } in self.all::<MultiKueueConfigSpec>(Kind::MULTIKUEUE_CONFIG).await? {
            let (subject, policy) =
                (meta.key.of(Kind::MULTIKUEUE_CONFIG), policies.iter().find(|it| it.meta.key == meta.key));
            let policy = policy.map(|it| &it.spec);
            if let Some(advice) = timeout_advice(meta.key.name(), policy, &self.config.multi_kueue) {
                self.found(Level::Warning, &subject, advice);
            }
            if policy.is_some_and(|it| it.on_worker_lost == Some(OnWorkerLost::Rerun)) {
                self.found(Level::Warning, meta.key.of(Kind::FLEET_POLICY), RERUNS);
            }
            if is_joined(&meta) && spec.quota_management == Some(QuotaManagement::Automated) {
                let advice = format!(
                    "Earlier releases overwrote the quota of every ClusterQueue of this fleet, so check theirs. Then remove \
                     spec.quotaManagement, and give a queue that is to follow its workers the annotation {}: \"true\".",
                    keys::QUOTA_FROM_WORKERS
                );
                self.found(Level::Warning, &subject, advice);
            }
        }
        self.check_joined_queues().await
    }

    async fn check_joined_queues(&mut self) -> Checked {
        let checks = self.all::<AdmissionCheckSpec>(Kind::ADMISSION_CHECK).await?;
        let fleet_of = |queue: &ClusterQueueSpec| {
            let is_its = |check: &Key| queue.checks().iter().any(|rule| rule.name == check.name());
            checks.iter().filter(|it| is_its(&it.meta.key)).find_map(|it| it.spec.multikueue_config())
        };
        let (queues, local) = (
            self.all::<ClusterQueueSpec>(Kind::CLUSTER_QUEUE).await?,
            self.all::<LocalQueueSpec>(Kind::LOCAL_QUEUE).await?,
        );
        for Stored { meta, spec, .. } in queues.iter().filter(|it| is_joined(&it.meta)) {
            let subject = meta.key.of(Kind::CLUSTER_QUEUE);
            if spec.namespace_selector.as_ref().is_some_and(|it| *it == Default::default()) {
                self.found(Level::Warning, &subject, OPEN_TO_ALL);
            }
            let has_others = fleet_of(spec).is_some()
                && queues.iter().any(|it| !is_joined(&it.meta) && fleet_of(&it.spec) == fleet_of(spec));
            if has_others && local.iter().any(|it| it.spec.cluster_queue == meta.key.name()) {
                self.found(Level::Warning, &subject, WAY_ROUND);
            }
        }
        Ok(())
    }

    /// On a manager and on a worker.
    pub(super) async fn check_joined_workers(&mut self) -> Checked {
        for Stored { meta, status, .. } in self.all::<IgnoredAny>(Kind::MULTIKUEUE_CLUSTER).await? {
            let subject = meta.key.of(Kind::MULTIKUEUE_CLUSTER);
            let said = [STRAY_JOBS, TAKES_JOBS].into_iter().filter_map(|type_| status.conditions.get(type_));
            said.for_each(|it| self.found(Level::Warning, &subject, &it.message));
            if is_joined(&meta)
                && !meta.annotation_is_true(keys::OWN_TOKENS)
                && meta.annotation(keys::TOKEN_LIFETIME).is_none()
            {
                self.found(Level::Warning, &subject, format!("Its token never expires. {JOIN_AGAIN}"));
            }
        }
        let guards = self.all::<IgnoredAny>(Kind::VALIDATING_POLICY).await?;
        for Stored { meta, .. } in &guards {
            let id = meta.label(keys::JOINED).and_then(|label| label.strip_suffix("-worker"));
            let has_pod_guard =
                || guards.iter().any(|it| it.meta.key.name() == format!("{}{POD_GUARD_SUFFIX}", meta.key));
            if id == Some(meta.key.name()) && !has_pod_guard() {
                let advice = format!(
                    "Its manager may run privileged pods in any of its namespaces that has no Pod Security level. {JOIN_AGAIN}"
                );
                self.found(Level::Warning, meta.key.of(Kind::VALIDATING_POLICY), advice);
            }
        }
        Ok(())
    }
}
