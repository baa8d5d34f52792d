//! Builds the ProvisioningRequest and the PodTemplates for one admission check of one Workload, and turns the request's
//! conditions into the state of that check.

use std::collections::BTreeMap;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use roadstead_api::keys;
use roadstead_api::kueue::{
    CheckState, CheckStatus, PodSet, PodSetMergePolicy, PodSetUpdate, ProvisioningRequestConfigSpec,
};
use roadstead_model::cluster::{Kind, ObjectRef, Owner, Stored};
use roadstead_model::messages::excerpt;
use roadstead_model::resources::pod_request;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config_cache::ConfigCache;
use crate::jobs::admitted_template;
use crate::workloads::{CheckUpdate, Workload};

const MAX_NAME_LENGTH: usize = 253;
/// The pod annotations by which the autoscaler gives pods the nodes that it has provisioned for a request.
const REQUEST_ANNOTATION: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
const CLASS_ANNOTATION: &str = "autoscaling.x-k8s.io/provisioning-class-name";

/// One provisioning check of one Workload, with the check's config.
pub struct WorkloadCheck<'a> {
    pub workload: &'a Workload,
    pub status: &'a CheckStatus,
    pub config: &'a ProvisioningRequestConfigSpec,
    pub cache: &'a ConfigCache,
}

/// Pod sets that are one entry in the request, with the template of the first.
pub struct MergedPodSet<'a> {
    pub first: &'a PodSet,
    pub names: Vec<&'a str>,
    count: i32,
}

/// Truncates a name exactly as Kueue does, so that each controller finds the other's requests after a switch.
fn truncate_name(name: String) -> String {
    if name.len() <= MAX_NAME_LENGTH {
        return name;
    }
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, name.as_bytes());
    let hex: String = hash.as_ref().iter().take(3).map(|byte| format!("{byte:02x}")).collect();
    format!("{}-{}", &name[..name.floor_char_boundary(MAX_NAME_LENGTH - 6)], &hex[..5])
}

/// Counts a Workload's evictions. Names are reused, so this count tells an earlier reservation's objects apart.
pub fn evictions(Workload { status, .. }: &Workload) -> String {
    let counts = status.scheduling_stats.iter().flat_map(|it| &it.evictions).map(|it| i64::from(it.count));
    counts.sum::<i64>().to_string()
}

impl<'a> WorkloadCheck<'a> {
    /// Returns the number of the check's current request, from 1.
    fn request_number(&self) -> i32 {
        self.status.retry_count.unwrap_or(0).saturating_add(1)
    }

    pub fn request(&self) -> ObjectRef {
        let key = &self.workload.meta.key;
        let name = truncate_name(format!("{}-{}-{}", key.name(), self.status.name, self.request_number()));
        key.sibling(&name).of(Kind::PROVISIONING_REQUEST)
    }

    pub fn template(&self, merged: &MergedPodSet) -> ObjectRef {
        let request = self.request().key;
        let name = truncate_name(format!("ppt-{}-{}", request.name(), merged.first.name));
        request.sibling(&name).of(Kind::POD_TEMPLATE)
    }

    pub fn merged_pod_sets(&self) -> Vec<MergedPodSet<'a>> {
        let Workload { spec, status, .. } = self.workload;
        let mut entries = Vec::<MergedPodSet>::new();
        for pod_set in spec.pod_sets.iter().filter(|pod_set| self.is_managed(pod_set)) {
            let assignment = status.assignments().iter().find(|it| it.name == pod_set.name);
            let count = assignment.and_then(|it| it.count).unwrap_or(pod_set.count);
            match entries.iter_mut().find(|entry| self.may_merge(entry.first, pod_set)) {
                _ if count <= 0 => {}
                Some(entry) => {
                    entry.names.push(&pod_set.name);
                    entry.count = entry.count.saturating_add(count);
                }
                None => entries.push(MergedPodSet { first: pod_set, names: vec![&pod_set.name], count }),
            }
        }
        entries
    }

    fn is_managed(&self, pod_set: &PodSet) -> bool {
        let managed = &self.config.managed_resources;
        let uses_any = |pod| pod_request(&pod).keys().any(|resource| managed.contains(resource));
        managed.is_empty() || pod_set.template.spec().is_ok_and(uses_any)
    }

    /// Compares pod sets as admitted, because equal pod sets with different flavors need different nodes.
    fn may_merge(&self, one: &PodSet, other: &PodSet) -> bool {
        let Some(policy) = self.config.pod_set_merge_policy else { return false };
        let merge_key = |pod_set: &PodSet| {
            let template = self.pod_template(pod_set).ok()?;
            let request = pod_request(&pod_set.template.spec().ok()?);
            if policy == PodSetMergePolicy::IdenticalPodTemplates {
                return Some(template);
            }
            let fields = ["nodeSelector", "tolerations", "affinity", "resourceClaims"];
            Some(json!([request, fields.map(|field| &template["spec"][field])]))
        };
        merge_key(one).is_some_and(|key| Some(key) == merge_key(other))
    }

    pub fn parameters(&self) -> BTreeMap<String, String> {
        let from_job = self.workload.meta.annotations.iter().filter_map(|(key, value)| {
            Some((key.strip_prefix(keys::PROVISIONING_PARAMETER)?.to_owned(), value.clone()))
        });
        self.config.parameters.clone().into_iter().chain(from_job).collect()
    }

    pub fn request_manifest(&self, merged_pod_sets: &[MergedPodSet]) -> Value {
        let entry = |merged: &MergedPodSet| {
            let template = self.template(merged).key;
            json!({"count": merged.count, "podTemplateRef": {"name": template.name()}})
        };
        let spec = json!({
            "provisioningClassName": self.config.provisioning_class_name,
            "parameters": self.parameters(),
            "podSets": Value::from_iter(merged_pod_sets.iter().map(entry)),
        });
        json!({"metadata": self.metadata(), "spec": spec})
    }

    pub fn template_manifest(&self, merged: &MergedPodSet) -> Result<Value, String> {
        Ok(json!({"metadata": self.metadata(), "template": self.pod_template(merged.first)?}))
    }

    /// Fills in missing requests from the limits. The API server does that for a pod, but not for a PodTemplate.
    fn pod_template(&self, pod_set: &PodSet) -> Result<Value, String> {
        let mut template = admitted_template(pod_set, self.workload, self.cache)?;
        for list in ["/spec/containers", "/spec/initContainers"] {
            for container in template.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                let mut requests = container["resources"]["limits"].as_object().cloned().unwrap_or_default();
                requests.extend(container["resources"]["requests"].as_object().cloned().unwrap_or_default());
                json_patch::merge(container, &json!({"resources": {"requests": requests}}));
            }
        }
        Ok(template)
    }

    fn metadata(&self) -> Value {
        json!({
            "labels": {keys::MANAGED: "true"},
            "annotations": {keys::EVICTIONS: evictions(self.workload)},
            "ownerReferences": [Owner::new(Kind::WORKLOAD, &self.workload.meta)],
        })
    }

    pub fn update(&self, state: CheckState, message: String) -> CheckUpdate {
        let check = self.status.name.clone();
        CheckUpdate { check, state, message, requeue_after_seconds: None, pod_set_updates: Vec::new() }
    }

    /// Returns `None` if the check keeps its state. `BookingExpired` is ignored once the Workload is admitted.
    pub fn update_for(&self, request: &StoredObject) -> Option<CheckUpdate> {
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
            Some(self.update(CheckState::Rejected, message("has lost its nodes", "CapacityRevoked")))
        } else if is_true("BookingExpired") && !self.workload.status.is_admitted() {
            Some(self.retry_or_reject(message("has lost its booking", "BookingExpired")))
        } else if self.status.state == CheckState::Ready {
            None
        } else if is_true("Provisioned") {
            let ready = self.update(CheckState::Ready, message("has its nodes", "Provisioned"));
            Some(CheckUpdate { pod_set_updates: self.pod_set_updates(request), ..ready })
        } else {
            Some(self.update(CheckState::Pending, message("waits for the autoscaler", "Provisioned")))
        }
    }

    /// `Retry` evicts the Workload, and `deadlines::retry_at` then delays its requeue by `requeueAfterSeconds`.
    fn retry_or_reject(&self, message: String) -> CheckUpdate {
        let backoff = self.config.retry_strategy.backoff_seconds(self.request_number());
        let state = if backoff.is_some() { CheckState::Retry } else { CheckState::Rejected };
        CheckUpdate { requeue_after_seconds: backoff, ..self.update(state, message) }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_truncated_and_stay_distinct() {
        let [one, other] = ["1", "2"].map(|attempt| truncate_name("a".repeat(260) + attempt));
        assert_eq!((one.len(), &one[245..248]), (253, "aa-"));
        assert_ne!(one, other);
    }
}
