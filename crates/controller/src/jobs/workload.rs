//! The name, spec and metadata of a Workload. Single jobs and pod groups both use these.

use std::collections::BTreeMap;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use roadstead_api::keys;
use roadstead_api::kueue::WorkloadSpec;
use roadstead_model::cluster::{Key, Kind, Lane, Meta, Write};
use roadstead_model::messages::Reason;
use serde_json::{Value, json};

use super::priority::{class_value_patch, workload_priority_class};
use super::{Job, Jobs, hold, pod_sets, warnings};
use crate::workloads::Workload;

/// Returns the name that Kueue gives a job's Workload, so that either controller finds the other's Workloads.
/// The `version` tells the slices of an elastic job apart.
pub(super) fn workload_name(kind: Kind, job: &Meta, version: Option<&str>) -> String {
    let identity =
        Vec::from_iter([kind.name, kind.group(), job.key.name(), &job.uid].into_iter().chain(version))
            .join("\n");
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, identity.as_bytes());
    let hex: String = hash.as_ref().iter().take(3).map(|byte| format!("{byte:02x}")).collect();
    let stem = format!("{}-{}", kind.name.to_lowercase(), job.key.name());
    format!("{}-{}", &stem[..stem.floor_char_boundary(247)], &hex[..5])
}

impl Jobs {
    /// Returns the spec for a job's Workload, or why the job cannot be queued yet.
    pub fn workload_spec(&self, job: &Job) -> Result<WorkloadSpec, Reason> {
        pod_sets::validate(job).map_err(warnings::invalid_job)?;
        let (priority_class_ref, priority) = self.priorities.of(job)?;
        Ok(WorkloadSpec {
            pod_sets: job.pod_sets.to_vec(),
            queue_name: job.queue_name().into(),
            priority_class_ref,
            priority: Some(priority),
            active: true,
            maximum_execution_time_seconds: job.time_limit(),
            preemption_gates: Vec::new(),
        })
    }

    /// Creates a Workload. `ownership` is the metadata that names the owners and the admission gates. A group's
    /// Workload takes from `others` the labels and annotations that its first pod, `job`, lacks.
    pub(super) fn create_workload(
        &self,
        key: &Key,
        job: &Job,
        others: &[&Job],
        spec: &WorkloadSpec,
        ownership: &Value,
    ) -> Option<Write> {
        // A job whose kind cannot be listed may be deleted already. Its Workload would be garbage-collected at once.
        if !self.catalog.has_listed(job.kind.kind()) {
            return None;
        }
        let copied = |keys: &[String], read: for<'m> fn(&'m Meta, &str) -> Option<&'m str>| {
            let value = |key: &str| [&job].into_iter().chain(others).find_map(|job| read(&job.meta, key));
            json!(BTreeMap::from_iter(keys.iter().filter_map(|key| Some((key, value(key)?)))))
        };
        let mut metadata = json!({
            "labels": copied(&self.labels_to_copy, Meta::label),
            "annotations": copied(&self.annotations_to_copy, Meta::annotation),
            "finalizers": [keys::IN_USE],
        });
        json_patch::merge(&mut metadata, ownership);
        for (key, value) in &job.meta.annotations {
            if key.starts_with(keys::PROVISIONING_PARAMETER) {
                json_patch::merge(&mut metadata, &json!({"annotations": {key: value}}));
            }
        }
        if job.may_run_twice() {
            json_patch::merge(&mut metadata, &json!({"annotations": {keys::ON_WORKER_LOST: keys::RERUN}}));
        }
        if let Some(value) = workload_priority_class(spec).and(spec.priority) {
            json_patch::merge(&mut metadata, &class_value_patch(value));
        }
        let event = job.event("CreatedWorkload", &format!("Created Workload {}.", key.name()));
        json_patch::merge(
            &mut metadata,
            &json!({"annotations": {keys::USER: job.meta.annotation(keys::USER)}}),
        );
        let mut manifest = json!({"metadata": metadata, "spec": spec});
        json_patch::merge(&mut manifest, &hold::initial_state(&job.meta));
        Some(Write::create(Lane::Intake, manifest).with_events([event]))
    }

    /// Gives a Workload the priority class that its job now names.
    pub(super) fn update_priority_class(&self, job: &Job, workload: &Workload) -> Option<Write> {
        let is_due = job.has_new_priority_class(workload) && !workload.status.is_finished();
        let (class, priority) = is_due.then(|| self.priorities.of(job))?.ok()?;
        let spec = json!({"priorityClassRef": class, "priority": priority});
        Some(update(job, workload, json!({"metadata": class_value_patch(priority), "spec": spec})))
    }
}

/// Returns the metadata that makes a job the owner of a Workload.
pub(super) fn ownership(job: &Job) -> Value {
    let (meta, kind) = (&job.meta, job.kind.kind());
    let owner = json!({
        "apiVersion": kind.api_version, "kind": kind.name, "name": meta.key.name(), "uid": meta.uid,
        "controller": true, "blockOwnerDeletion": true,
    });
    json!({"labels": {keys::JOB_UID: meta.uid}, "ownerReferences": [owner]})
}

pub(super) fn update(job: &Job, Workload { meta, .. }: &Workload, patch: Value) -> Write {
    let event = job.event("UpdatedWorkload", &format!("Updated Workload {} to match.", meta.key.name()));
    Write::merge(Lane::Intake, meta, patch).with_events([event])
}

/// Returns the metadata that gives a Workload these admission gates, or none.
pub(super) fn admission_gates_patch(gates: Option<&str>) -> Value {
    json!({"annotations": {keys::ADMISSION_GATED_BY: gates}})
}

/// Gives a pending Workload the admission gates that its job has now.
pub(super) fn update_admission_gates(workload: &Workload, gates: Option<&str>) -> Option<Write> {
    let Workload { meta, status, .. } = workload;
    let stored = meta.annotation(keys::ADMISSION_GATED_BY).filter(|value| !value.is_empty());
    let is_due = stored != gates && status.reservation().is_none() && !status.is_finished();
    is_due.then(|| Write::merge(Lane::Intake, meta, json!({"metadata": admission_gates_patch(gates)})))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_workload_is_named_as_kueue_names_it() {
        let meta = json!({"namespace": "team", "name": "train", "uid": "1234"});
        assert_eq!(workload_name(Kind::JOB, &serde_json::from_value(meta).unwrap(), None), "job-train-199b9");
    }
}
