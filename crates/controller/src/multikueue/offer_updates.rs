//! The changes that are made to an offer while it is on its worker.

use roadstead_api::keys;
use roadstead_api::kueue::{PriorityClassRef, WorkloadSpec};
use roadstead_model::cluster::{Kind, Lane, Write};
use serde_json::{Value, json};

use super::attempt::WritePolicy;
use super::copies::Copies;
use crate::workloads::{Allowance, Workload};

impl Copies<'_, '_> {
    pub(super) fn update_offer(&self, offer: &Workload, write_policy: WritePolicy) -> Option<Write> {
        let home =
            self.home.scheduler.workload(&offer.meta.key).filter(|it| self.is_current(&offer.meta, it));
        let patch = match home {
            _ if offer.meta.deleting => None,
            Some(_) if write_policy == WritePolicy::SavingProgress => {
                offer.spec.active.then(|| json!({"spec": {"active": false}}))
            }
            Some(home) => self.scaling(offer, home).or_else(|| priority(offer, home)),
            None => None,
        };
        let patch = patch.or_else(|| self.answer_probe(offer))?;
        Some(Write::merge(Lane::Lifecycle, &offer.meta, patch))
    }

    /// A worker has only the pods of a StatefulSet, and cannot tell one that was scaled down from one that restarts.
    fn scaling(&self, offer: &Workload, home: &Workload) -> Option<Value> {
        let [pod_set] = &home.spec.pod_sets[..] else { return None };
        let allowance = home
            .meta
            .annotation_is_true(keys::GROUP_SERVING)
            .then(|| Allowance::of(home, &pod_set.name, self.home.scheduler.cache()));
        let replicas = allowance??.pods.to_string();
        let offered = || offer.spec.pod_sets.first().map(|it| it.count.to_string());
        let told = offer.meta.annotation(keys::REPLICAS).map(String::from).or_else(offered)?;
        (told != replicas).then(|| json!({"metadata": {"annotations": {keys::REPLICAS: replicas}}}))
    }

    /// Shows another manager that this one is alive.
    fn answer_probe(&self, Workload { meta, .. }: &Workload) -> Option<Value> {
        let is_due =
            meta.annotation(keys::LIVENESS_PROBE).is_some() && self.identity.made(meta) && !meta.deleting;
        is_due.then(|| json!({"metadata": {"annotations": {keys::LIVENESS_PROBE: null}}}))
    }
}

/// A class of any other kind cannot be changed while the offer holds quota.
fn class(spec: &WorkloadSpec) -> Option<&PriorityClassRef> {
    spec.priority_class_ref.as_ref().filter(|it| it.kind == Kind::WORKLOAD_PRIORITY.name)
}

/// The value of `keys::HOME_PRIORITY`.
pub(super) fn priority_text(spec: &WorkloadSpec) -> String {
    format!("{}={}", class(spec).map_or("", |it| &it.name), spec.priority.unwrap_or_default())
}

/// Each change at home is sent once, so that a worker that sets another priority has the last word.
fn priority(offer: &Workload, home: &Workload) -> Option<Value> {
    let sent =
        offer.meta.annotation(keys::HOME_PRIORITY).map_or_else(|| priority_text(&offer.spec), String::from);
    (sent != priority_text(&home.spec) && !offer.status.is_finished()).then_some(())?;
    let mut spec = json!({"priority": home.spec.priority.unwrap_or_default()});
    if let Some(class) = class(&offer.spec).and(class(&home.spec)) {
        spec["priorityClassRef"] = json!(class);
    }
    Some(json!({"metadata": {"annotations": {keys::HOME_PRIORITY: priority_text(&home.spec)}}, "spec": spec}))
}
