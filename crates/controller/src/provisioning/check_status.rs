//! What the state of a ProvisioningRequest means for its check.

use std::collections::BTreeMap;

use roadstead_api::kueue::{CheckState, PodSetUpdate};
use roadstead_model::cluster::Stored;
use roadstead_model::messages::excerpt;
use serde::Deserialize;
use serde_json::Value;

use super::request::Order;
use crate::workloads::CheckAnswer;

/// Annotations on pods, by which the autoscaler gives them the nodes that it has made.
const REQUEST: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
const CLASS: &str = "autoscaling.x-k8s.io/provisioning-class-name";

/// A PodTemplate has neither part.
pub type Made = Stored<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    pub provisioning_class_name: String,
    pub parameters: BTreeMap<String, String>,
    pod_sets: Vec<Value>,
}

impl Spec {
    pub fn templates(&self) -> impl Iterator<Item = &str> {
        self.pod_sets.iter().filter_map(|it| it["podTemplateRef"]["name"].as_str())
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

impl Order<'_> {
    pub fn say(&self, state: CheckState, message: String) -> CheckAnswer {
        let check = self.check.name.clone();
        CheckAnswer { check, state, message, requeue_after_seconds: None, pod_set_updates: Vec::new() }
    }

    /// `None` if the last answer stands. A booking is of no more use to a job that has started.
    pub fn answer(&self, request: &Made) -> Option<CheckAnswer> {
        let said = |type_: &str| request.status.conditions.iter().find(|it| it.r#type == type_);
        let holding = |type_| said(type_).filter(|it| it.status == "True");
        let told = |what: &str, said: Option<&Condition>| {
            let detail =
                said.filter(|it| !it.message.is_empty()).map(|it| format!(": {}", excerpt(&it.message)));
            format!("ProvisioningRequest {:?} {what}{}", request.meta.key.name(), detail.unwrap_or_default())
        };
        let expired = holding("BookingExpired").filter(|_| !self.workload.status.is_admitted());
        Some(match (holding("Failed"), holding("CapacityRevoked"), expired, holding("Provisioned")) {
            (failed @ Some(_), ..) => self.try_again(told("has failed", failed)),
            (_, revoked @ Some(_), ..) => self.say(CheckState::Rejected, told("has lost its nodes", revoked)),
            (_, _, Some(_), _) => self.try_again(told("has lost its booking", expired)),
            _ if self.check.state == CheckState::Ready => return None,
            (.., done @ Some(_)) => CheckAnswer {
                pod_set_updates: self.updates(request),
                ..self.say(CheckState::Ready, told("has its nodes", done))
            },
            _ => self.say(CheckState::Pending, told("waits for the autoscaler", said("Provisioned"))),
        })
    }

    fn try_again(&self, message: String) -> CheckAnswer {
        let pause = self.config.retry_strategy.pause_after(self.attempt());
        let state = if pause.is_some() { CheckState::Retry } else { CheckState::Rejected };
        CheckAnswer { requeue_after_seconds: pause, ..self.say(state, message) }
    }

    fn updates(&self, Made { meta, spec, status }: &Made) -> Vec<PodSetUpdate> {
        let labels = self.config.pod_set_updates.iter().flat_map(|it| &it.node_selector).filter_map(|it| {
            let value = status.provisioning_class_details.get(&it.value_from_provisioning_class_detail)?;
            Some((it.key.clone(), value.clone()))
        });
        let marks = [(REQUEST, meta.key.name()), (CLASS, &spec.provisioning_class_name)];
        let update = PodSetUpdate {
            annotations: marks.map(|(key, value)| (key.into(), value.into())).into(),
            node_selector: labels.collect(),
            ..PodSetUpdate::default()
        };
        let names = self.batches().into_iter().flat_map(|batch| batch.names);
        names.map(|name| PodSetUpdate { name: name.into(), ..update.clone() }).collect()
    }
}
