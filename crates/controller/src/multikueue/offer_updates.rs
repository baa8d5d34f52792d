//! Patches an offer on its worker: to stop its job, to pass on a new scale or priority, or to answer a liveness probe.

use roadstead_api::keys;
use roadstead_api::kueue::{PriorityClassRef, WorkloadSpec};
use roadstead_model::cluster::{Kind, Lane, Write};
use serde_json::{Value, json};

use super::attempt::WritePolicy;
use super::copies::Copies;
use crate::workloads::{PodSetQuota, Workload};

impl Copies<'_, '_> {
    pub(super) fn update_offer(&self, offer: &Workload, policy: WritePolicy) -> Option<Write> {
        let home = self.home.scheduler.workload(&offer.meta.key);
        let patch = match home.filter(|home| self.is_current(&offer.meta, home)) {
            _ if offer.meta.deleting => return None,
            Some(_) if policy == WritePolicy::SavingProgress => {
                offer.spec.active.then(|| json!({"spec": {"active": false}}))
            }
            Some(home) => self.replicas_patch(offer, home).or_else(|| priority_patch(offer, home)),
            None => None,
        };
        let patch = patch.or_else(|| self.probe_answer(offer))?;
        Some(Write::merge(Lane::Lifecycle, &offer.meta, patch))
    }

    /// Passes on a StatefulSet's scale. A worker has only the pods, and cannot tell a scale-down from a restart.
    fn replicas_patch(&self, offer: &Workload, home: &Workload) -> Option<Value> {
        let [pod_set] = &home.spec.pod_sets[..] else { return None };
        if !home.meta.annotation_is_true(keys::GROUP_SERVING) {
            return None;
        }
        let replicas = PodSetQuota::of(home, &pod_set.name, self.home.scheduler.cache())?.pods.to_string();
        let offered = || offer.spec.pod_sets.first().map(|pod_set| pod_set.count.to_string());
        let sent = offer.meta.annotation(keys::REPLICAS).map(String::from).or_else(offered)?;
        (sent != replicas).then(|| json!({"metadata": {"annotations": {keys::REPLICAS: replicas}}}))
    }

    /// Removes another manager's probe annotation, which shows that this manager is alive.
    fn probe_answer(&self, Workload { meta, .. }: &Workload) -> Option<Value> {
        let is_probed = meta.annotation(keys::LIVENESS_PROBE).is_some() && self.identity.owns(meta);
        is_probed.then(|| json!({"metadata": {"annotations": {keys::LIVENESS_PROBE: null}}}))
    }
}

/// Returns the WorkloadPriorityClass. A class of any other kind cannot be changed while the offer has quota.
fn priority_class(spec: &WorkloadSpec) -> Option<&PriorityClassRef> {
    spec.priority_class_ref.as_ref().filter(|class| class.kind == Kind::WORKLOAD_PRIORITY.name)
}

/// Returns the value of the annotation `keys::HOME_PRIORITY`.
pub(super) fn priority_text(spec: &WorkloadSpec) -> String {
    format!("{}={}", priority_class(spec).map_or("", |class| &class.name), spec.priority.unwrap_or_default())
}

/// Passes on each change of priority once, so that a worker that sets another priority has the last word.
fn priority_patch(offer: &Workload, home: &Workload) -> Option<Value> {
    let (sent, wanted) = (offer.meta.annotation(keys::HOME_PRIORITY), priority_text(&home.spec));
    if sent.map_or_else(|| priority_text(&offer.spec), String::from) == wanted || offer.status.is_finished() {
        return None;
    }
    let mut spec = json!({"priority": home.spec.priority.unwrap_or_default()});
    if let Some(class) = priority_class(&offer.spec).and(priority_class(&home.spec)) {
        spec["priorityClassRef"] = json!(class);
    }
    Some(json!({"metadata": {"annotations": {keys::HOME_PRIORITY: wanted}}, "spec": spec}))
}
