//! Making a job's Workload, and keeping it in step with the job.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::kueue::WorkloadSpec;
use roadstead_api::kueue::condition::FINISHED;
use roadstead_model::cluster::{Kind, Lane, Meta, Write};
use roadstead_model::messages::Reason;
use serde_json::{Value, json};

use super::priority::taken_up;
use super::reconciler::JobReconciler;
use super::warnings::{cannot_be_queued, gated_by_others, lingering, no_such_workload, workload_taken};
use super::{Job, Jobs, pod_sets};
use crate::workloads::{OWNER_GONE, Workload};

impl Jobs {
    /// What a job asks for, or why it cannot be queued yet.
    pub fn workload_spec(&self, job: &Job) -> Result<WorkloadSpec, Reason> {
        if let Some(obstacle) = pod_sets::obstacle(job) {
            return Err(cannot_be_queued(obstacle));
        }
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

    /// `ownership` is the part of its metadata that says whose it is, and which gates it has. A group's Workload
    /// takes labels from the `other_pods` too, where its first pod lacks them.
    pub(super) fn creation(
        &self,
        job: &Job,
        other_pods: &[&Job],
        spec: &WorkloadSpec,
        ownership: &Value,
    ) -> Option<Write> {
        // A job whose kind cannot be listed may have been deleted. Its Workload would be collected as fast as it is made.
        self.catalog.listed().find(|kind| *kind == job.kind.kind())?;
        let copied = |keys: &[String], read: for<'m> fn(&'m Meta, &str) -> Option<&'m str>| {
            let value = |key: &str| [&job].into_iter().chain(other_pods).find_map(|it| read(&it.meta, key));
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
        let can_change =
            spec.priority_class_ref.as_ref().is_some_and(|it| it.kind == Kind::WORKLOAD_PRIORITY.name);
        if let Some(value) = spec.priority.filter(|_| can_change) {
            json_patch::merge(&mut metadata, &taken_up(value));
        }
        let note = job.event("CreatedWorkload", &format!("Created Workload {}.", job.workload.name()));
        Some(Write::create(Lane::Intake, json!({"metadata": metadata, "spec": spec})).with_events([note]))
    }

    /// Gives a Workload the priority class that its job now names.
    pub(super) fn relabelling(&self, job: &Job, workload: &Workload) -> Option<Write> {
        let due = job.is_relabelled(workload) && !workload.status.is_finished();
        let (class, priority) = due.then(|| self.priorities.of(job))?.ok()?;
        let spec = json!({"priorityClassRef": class, "priority": priority});
        Some(update(job, workload, json!({"metadata": taken_up(priority), "spec": spec})))
    }
}

fn update(job: &Job, Workload { meta, .. }: &Workload, changes: Value) -> Write {
    let note = job.event("UpdatedWorkload", &format!("Updated Workload {} to match.", meta.key.name()));
    Write::merge(Lane::Intake, meta, changes).with_events([note])
}

/// The metadata that gives a Workload these admission gates, or none.
pub(super) fn with_gates(gates: Option<&str>) -> Value {
    json!({"annotations": {keys::ADMISSION_GATED_BY: gates}})
}

/// Gives a Workload that waits the admission gates that its job has now.
pub(super) fn follow_gates(Workload { meta, status, .. }: &Workload, gates: Option<&str>) -> Option<Write> {
    let stored = meta.annotation(keys::ADMISSION_GATED_BY).filter(|value| !value.is_empty());
    let is_due = stored != gates && status.reservation().is_none() && !status.is_finished();
    is_due.then(|| Write::merge(Lane::Intake, meta, json!({"metadata": with_gates(gates)})))
}

fn is_unowned(Workload { meta, .. }: &Workload) -> bool {
    meta.controller.is_none() && !meta.annotation_is_true(keys::IS_GROUP)
}

impl JobReconciler<'_> {
    pub fn sync_workload(&self) -> Option<Write> {
        if self.job.meta.deleting || self.job.kind.is_external() {
            return None;
        }
        match self.named {
            None if self.job.is_prebuilt() || self.job.ended.is_some() => None,
            None => self.create(),
            Some(workload) if workload.meta.deleting => None,
            Some(workload) if self.job.is_prebuilt() => {
                (is_unowned(workload) && self.job.is_meant_for(workload)).then(|| self.adopt(workload))
            }
            Some(workload) if self.job.owns(workload) && self.job.ended.is_none() => {
                self.keep_in_step(workload)
            }
            Some(_) => None,
        }
    }

    /// Why the job cannot have its Workload, if it cannot.
    pub fn complaint(&self) -> Option<Reason> {
        let job = self.job;
        match self.named {
            _ if job.meta.deleting || job.is_imported() || job.kind.is_external() => None,
            named if job.ended.is_some() => named.filter(|it| !it.status.is_finished()).and(lingering(job)),
            _ if job.flaw.is_some() => job.flaw.as_ref().map(cannot_be_queued),
            None if job.is_prebuilt() => no_such_workload(job),
            None => self.jobs.workload_spec(job).err(),
            Some(workload) if !job.owns(workload) => {
                (!job.is_prebuilt() || !is_unowned(workload)).then(|| workload_taken(job))
            }
            Some(workload) if job.is_prebuilt() || !job.is_relabelled(workload) => {
                gated_by_others(job, workload)
            }
            Some(_) => self.jobs.priorities.of(job).err(),
        }
    }

    fn ownership(&self) -> Value {
        let (meta, kind) = (&self.job.meta, self.job.kind.kind());
        let owner = json!({
            "apiVersion": kind.api_version, "kind": kind.name, "name": meta.key.name(), "uid": meta.uid,
            "controller": true, "blockOwnerDeletion": true,
        });
        json!({"labels": {keys::JOB_UID: meta.uid}, "ownerReferences": [owner]})
    }

    /// Only a held job shows its templates as its owner wrote them.
    fn create(&self) -> Option<Write> {
        let spec = self.is_at_rest().then(|| self.jobs.workload_spec(self.job))?.ok()?;
        let mut metadata = self.ownership();
        json_patch::merge(&mut metadata, &with_gates(self.job.gated_by()));
        self.jobs.creation(self.job, &[], &spec, &metadata)
    }

    fn adopt(&self, workload: &Workload) -> Write {
        Write::merge(Lane::Lifecycle, &workload.meta, json!({"metadata": self.ownership()}))
    }

    fn keep_in_step(&self, workload: &Workload) -> Option<Write> {
        let (job, Workload { meta, spec, status }) = (self.job, workload);
        let fixed = status.reservation().is_some() || status.is_finished();
        let outdated =
            !job.is_inherited() && (spec.queue_name != job.queue_name() || self.is_edited(workload, fixed));
        // It was taken for gone, and is back.
        let orphaned =
            status.conditions.holding(FINISHED).is_some_and(|finished| finished.reason == OWNER_GONE);
        if orphaned || outdated && (fixed || job.flaw.is_some()) {
            let message = format!("Deleted Workload {}, which no longer matches.", meta.key.name());
            return Some(
                Write::delete(Lane::Lifecycle, meta).with_events([job.event("DeletedWorkload", &message)]),
            );
        }
        if !(outdated && self.is_at_rest()) {
            return follow_gates(workload, job.gated_by()).or_else(|| self.jobs.relabelling(job, workload));
        }
        let spec = json!({
            "queueName": job.queue_name(),
            "podSets": job.pod_sets,
            "maximumExecutionTimeSeconds": job.time_limit(),
        });
        Some(update(job, workload, json!({"spec": spec})))
    }

    /// Until the job has been started, its owner may still edit where its pods go. Once its Workload is
    /// `fixed`, only an edit that bears on admission counts, since operators rewrite their jobs in passing.
    fn is_edited(&self, workload: &Workload, fixed: bool) -> bool {
        let (job, spec) = (self.job, &workload.spec);
        if !self.is_at_rest() {
            return !job.matches(workload, &self.cache.effective_requests);
        }
        let same_pods = *job.pod_sets == *spec.pod_sets
            || fixed && pod_sets::are_placed_alike(&job.pod_sets, &spec.pod_sets);
        !same_pods || job.time_limit() != spec.maximum_execution_time_seconds
    }
}
