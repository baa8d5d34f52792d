//! Turns the conditions of a ProvisioningRequest into the state of its admission check.

use std::collections::BTreeMap;

use roadstead_api::kueue::{CheckState, PodSetUpdate};
use roadstead_model::cluster::Stored;
use roadstead_model::messages::excerpt;
use serde::Deserialize;
use serde_json::Value;

use super::request::WorkloadCheck;
use crate::workloads::CheckUpdate;

/// The pod annotations by which the autoscaler gives pods the nodes that it has provisioned for a request.
const REQUEST_ANNOTATION: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
const CLASS_ANNOTATION: &str = "autoscaling.x-k8s.io/provisioning-class-name";

/// A ProvisioningRequest, or one of its PodTemplates. A PodTemplate has an empty spec and status.
pub type StoredObject = Stored<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    pub provisioning_class_name: String,
    pub parameters: BTreeMap<String, String>,
    pod_sets: Vec<Value>,
}

impl Spec {
    pub fn templates(&self) -> impl Iterator<Item = &str> {
        self.pod_sets.iter().filter_map(|pod_set| pod_set["podTemplateRef"]["name"].as_str())
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    conditions: Vec<Condition>,
    provisioning_class_details: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: String,
}

impl WorkloadCheck<'_> {
    pub fn answer(&self, state: CheckState, message: String) -> CheckUpdate {
        let check = self.check.name.clone();
        CheckUpdate { check, state, message, requeue_after_seconds: None, pod_set_updates: Vec::new() }
    }

    /// Returns `None` if the check keeps its state. `BookingExpired` is ignored once the Workload is admitted.
    pub fn answer_for(&self, request: &StoredObject) -> Option<CheckUpdate> {
        let (name, conditions) = (request.meta.key.name(), &request.status.conditions);
        let condition = |type_: &str| conditions.iter().find(|condition| condition.r#type == type_);
        let is_true = |type_| condition(type_).is_some_and(|condition| condition.status == "True");
        let message = |summary: &str, type_| match condition(type_).map_or("", |it| &it.message) {
            "" => format!("ProvisioningRequest {name:?} {summary}"),
            detail => format!("ProvisioningRequest {name:?} {summary}: {}", excerpt(detail)),
        };
        if is_true("Failed") {
            Some(self.retry_or_reject(message("has failed", "Failed")))
        } else if is_true("CapacityRevoked") {
            Some(self.answer(CheckState::Rejected, message("has lost its nodes", "CapacityRevoked")))
        } else if is_true("BookingExpired") && !self.workload.status.is_admitted() {
            Some(self.retry_or_reject(message("has lost its booking", "BookingExpired")))
        } else if self.check.state == CheckState::Ready {
            None
        } else if is_true("Provisioned") {
            let ready = self.answer(CheckState::Ready, message("has its nodes", "Provisioned"));
            Some(CheckUpdate { pod_set_updates: self.pod_set_updates(request), ..ready })
        } else {
            Some(self.answer(CheckState::Pending, message("waits for the autoscaler", "Provisioned")))
        }
    }

    fn retry_or_reject(&self, message: String) -> CheckUpdate {
        let backoff = self.config.retry_strategy.pause_after(self.attempt());
        let state = if backoff.is_some() { CheckState::Retry } else { CheckState::Rejected };
        CheckUpdate { requeue_after_seconds: backoff, ..self.answer(state, message) }
    }

    fn pod_set_updates(&self, StoredObject { meta, spec, status }: &StoredObject) -> Vec<PodSetUpdate> {
        let selectors = self.config.pod_set_updates.iter().flat_map(|updates| &updates.node_selector);
        let labels = selectors.filter_map(|label| {
            let value = status.provisioning_class_details.get(&label.value_from_provisioning_class_detail)?;
            Some((label.key.clone(), value.clone()))
        });
        let annotations =
            [(REQUEST_ANNOTATION, meta.key.name()), (CLASS_ANNOTATION, &spec.provisioning_class_name)];
        let update = PodSetUpdate {
            annotations: annotations.map(|(key, value)| (key.into(), value.into())).into(),
            node_selector: labels.collect(),
            ..PodSetUpdate::default()
        };
        let names = self.merged_pod_sets().into_iter().flat_map(|merged| merged.names);
        names.map(|name| PodSetUpdate { name: name.into(), ..update.clone() }).collect()
    }
}
