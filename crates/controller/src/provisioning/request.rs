//! What one check asks the autoscaler for, on behalf of one Workload.

use std::collections::BTreeMap;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use roadstead_api::keys;
use roadstead_api::kueue::{CheckStatus, PodSet, PodSetMergePolicy, ProvisioningRequestConfigSpec};
use roadstead_model::cluster::{Kind, ObjectRef, Owner};
use roadstead_model::resources::pod_request;
use serde_json::{Value, json};

use crate::config_cache::ConfigCache;
use crate::jobs::as_admitted;
use crate::workloads::Workload;

const LONGEST_NAME: usize = 253;

pub struct Order<'a> {
    pub workload: &'a Workload,
    pub check: &'a CheckStatus,
    pub config: &'a ProvisioningRequestConfigSpec,
    pub cache: &'a ConfigCache,
}

/// Pod sets that are asked for as one, with the template of the first.
pub struct Batch<'a> {
    pub first: &'a PodSet,
    pub names: Vec<&'a str>,
    count: i32,
}

/// Cut as Kueue cuts it, so that each finds the other's requests.
fn limited(name: String) -> String {
    if name.len() <= LONGEST_NAME {
        return name;
    }
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, name.as_bytes());
    let hex: String = hash.as_ref().iter().take(3).map(|byte| format!("{byte:02x}")).collect();
    format!("{}-{}", &name[..name.floor_char_boundary(LONGEST_NAME - 6)], &hex[..5])
}

/// It tells what was made for this reservation from what is left of an earlier one, under the same name.
pub fn evictions(Workload { status, .. }: &Workload) -> String {
    let counts = status.scheduling_stats.iter().flat_map(|it| &it.evictions).map(|it| i64::from(it.count));
    counts.sum::<i64>().to_string()
}

impl<'a> Order<'a> {
    /// From 1.
    pub fn attempt(&self) -> i32 {
        self.check.retry_count.unwrap_or(0).saturating_add(1)
    }

    pub fn request(&self) -> ObjectRef {
        let key = &self.workload.meta.key;
        let name = limited(format!("{}-{}-{}", key.name(), self.check.name, self.attempt()));
        key.sibling(&name).of(Kind::PROVISIONING_REQUEST)
    }

    pub fn template(&self, batch: &Batch) -> ObjectRef {
        let request = self.request().key;
        request
            .sibling(&limited(format!("ppt-{}-{}", request.name(), batch.first.name)))
            .of(Kind::POD_TEMPLATE)
    }

    pub fn batches(&self) -> Vec<Batch<'a>> {
        let (Workload { spec, status, .. }, mut batches) = (self.workload, Vec::<Batch>::new());
        for pod_set in spec.pod_sets.iter().filter(|it| self.is_managed(it)) {
            let given = status.assignments().iter().find(|it| it.name == pod_set.name);
            let count = given.and_then(|it| it.count).unwrap_or(pod_set.count);
            match batches.iter_mut().find(|batch| self.may_merge(batch.first, pod_set)) {
                _ if count <= 0 => {}
                Some(batch) => {
                    batch.names.push(&pod_set.name);
                    batch.count = batch.count.saturating_add(count);
                }
                None => batches.push(Batch { first: pod_set, names: vec![&pod_set.name], count }),
            }
        }
        batches
    }

    fn is_managed(&self, pod_set: &PodSet) -> bool {
        let managed = &self.config.managed_resources;
        let uses_any = |pod| pod_request(&pod).keys().any(|resource| managed.contains(resource));
        managed.is_empty() || pod_set.template.spec().is_ok_and(uses_any)
    }

    /// Pod sets with different flavors need different nodes, however alike they were written.
    fn may_merge(&self, one: &PodSet, other: &PodSet) -> bool {
        let Some(policy) = self.config.pod_set_merge_policy else { return false };
        let essence = |pod_set: &PodSet| {
            let (template, request) =
                (self.pod_template(pod_set).ok()?, pod_request(&pod_set.template.spec().ok()?));
            let placing =
                ["nodeSelector", "tolerations", "affinity", "resourceClaims"].map(|it| &template["spec"][it]);
            Some(if policy == PodSetMergePolicy::IdenticalPodTemplates {
                template
            } else {
                json!([request, placing])
            })
        };
        essence(one).is_some_and(|it| Some(it) == essence(other))
    }

    pub fn parameters(&self) -> BTreeMap<String, String> {
        let own = self.workload.meta.annotations.iter().filter_map(|(key, value)| {
            Some((key.strip_prefix(keys::PROVISIONING_PARAMETER)?.to_owned(), value.clone()))
        });
        self.config.parameters.clone().into_iter().chain(own).collect()
    }

    pub fn request_manifest(&self, batches: &[Batch]) -> Value {
        let entry =
            |it: &Batch| json!({"count": it.count, "podTemplateRef": {"name": self.template(it).key.name()}});
        let spec = json!({
            "provisioningClassName": self.config.provisioning_class_name,
            "parameters": self.parameters(),
            "podSets": Value::from_iter(batches.iter().map(entry)),
        });
        json!({"metadata": self.metadata(), "spec": spec})
    }

    pub fn template_manifest(&self, batch: &Batch) -> Result<Value, String> {
        Ok(json!({"metadata": self.metadata(), "template": self.pod_template(batch.first)?}))
    }

    /// The API server takes a pod's limits for the requests that it lacks, but not a template's.
    fn pod_template(&self, pod_set: &PodSet) -> Result<Value, String> {
        let mut template = as_admitted(pod_set, self.workload, self.cache)?;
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
    fn a_long_name_is_cut_and_stays_apart_from_others() {
        let [one, other] = ["1", "2"].map(|attempt| limited("a".repeat(260) + attempt));
        assert_eq!((one.len(), &one[245..248]), (253, "aa-"));
        assert_ne!(one, other);
    }
}
