//! Builds the ProvisioningRequest and the PodTemplates for one admission check of one Workload.

use std::collections::BTreeMap;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use roadstead_api::keys;
use roadstead_api::kueue::{CheckStatus, PodSet, PodSetMergePolicy, ProvisioningRequestConfigSpec};
use roadstead_model::cluster::{Kind, ObjectRef, Owner};
use roadstead_model::resources::pod_request;
use serde_json::{Value, json};

use crate::config_cache::ConfigCache;
use crate::jobs::admitted_template;
use crate::workloads::Workload;

const MAX_NAME_LENGTH: usize = 253;

/// One provisioning check of one Workload, with the check's config.
pub struct WorkloadCheck<'a> {
    pub workload: &'a Workload,
    pub check: &'a CheckStatus,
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
    /// Returns the number of this attempt, from 1.
    pub fn attempt(&self) -> i32 {
        self.check.retry_count.unwrap_or(0).saturating_add(1)
    }

    pub fn request(&self) -> ObjectRef {
        let key = &self.workload.meta.key;
        let name = truncate_name(format!("{}-{}-{}", key.name(), self.check.name, self.attempt()));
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
