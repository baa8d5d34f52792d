//! Creates or adopts the Workload of a single job, and updates or replaces it when the job changes.

use roadstead_api::keys;
use roadstead_api::kueue::condition::FINISHED;
use roadstead_model::cluster::{Lane, Write};
use serde_json::{Value, json};

use super::JobReconciler;
use crate::jobs::equivalence;
use crate::jobs::workload::{admission_gates_patch, update, update_admission_gates};
use crate::workloads::{OWNER_NOT_FOUND, Workload};

impl JobReconciler<'_> {
    pub(super) fn sync_workload(&self) -> Option<Write> {
        let job = self.job;
        match self.workload {
            _ if job.meta.deleting || job.kind.is_external() => None,
            None if job.is_prebuilt() || job.ended.is_some() => None,
            None => self.create(),
            Some(workload) if workload.meta.deleting => None,
            Some(workload) if job.is_prebuilt() => self.adopt(workload),
            Some(workload) if job.owns(workload) && job.ended.is_none() => self.update_or_delete(workload),
            Some(_) => None,
        }
    }

    /// Returns the metadata that makes the job a Workload's owner.
    fn ownership(&self) -> Value {
        let (meta, kind) = (&self.job.meta, self.job.kind.kind());
        let owner = json!({
            "apiVersion": kind.api_version, "kind": kind.name, "name": meta.key.name(), "uid": meta.uid,
            "controller": true, "blockOwnerDeletion": true,
        });
        json!({"labels": {keys::JOB_UID: meta.uid}, "ownerReferences": [owner]})
    }

    /// Creates the Workload once the job is stopped. Only then are the templates as the user wrote them.
    fn create(&self) -> Option<Write> {
        let spec = self.job.is_stopped().then(|| self.jobs.workload_spec(self.job))?.ok()?;
        let mut metadata = self.ownership();
        json_patch::merge(&mut metadata, &admission_gates_patch(self.job.gated_by()));
        self.jobs.create_workload(self.job, &[], &spec, &metadata)
    }

    fn adopt(&self, workload: &Workload) -> Option<Write> {
        (is_unowned(workload) && self.job.is_of_same_attempt(workload))
            .then(|| Write::merge(Lane::Lifecycle, &workload.meta, json!({"metadata": self.ownership()})))
    }

    /// Updates an outdated Workload. An immutable Workload is deleted instead, and then created again.
    fn update_or_delete(&self, workload @ Workload { meta, spec, status }: &Workload) -> Option<Write> {
        let job = self.job;
        let is_immutable = status.reservation().is_some() || status.is_finished();
        let is_outdated = !job.is_inherited()
            && (spec.queue_name != job.queue_name() || self.job_was_edited(workload, is_immutable));
        // The job was thought to be deleted, and is back.
        let was_orphaned =
            status.conditions.get_if_true(FINISHED).is_some_and(|end| end.reason == OWNER_NOT_FOUND);
        if was_orphaned || is_outdated && (is_immutable || job.pod_set_error.is_some()) {
            let message = format!("Deleted Workload {}, which no longer matches.", meta.key.name());
            Some(Write::delete(Lane::Lifecycle, meta).with_events([job.event("DeletedWorkload", &message)]))
        } else if is_outdated && job.is_stopped() {
            let spec = json!({
                "queueName": job.queue_name(),
                "podSets": job.pod_sets,
                "maximumExecutionTimeSeconds": job.time_limit(),
            });
            Some(update(job, workload, json!({"spec": spec})))
        } else {
            let gates = update_admission_gates(workload, job.gated_by());
            gates.or_else(|| self.jobs.update_priority_class(job, workload))
        }
    }

    /// True if the job differs from its Workload. Until the job starts, the user may also edit where its pods go. For
    /// an immutable Workload, only edits that affect admission count, since operators also rewrite their jobs.
    fn job_was_edited(&self, workload: &Workload, is_immutable: bool) -> bool {
        let (job, spec) = (self.job, &workload.spec);
        if !job.is_stopped() {
            return !job.matches(workload, &self.cache.effective_requests);
        }
        let same_pods = *job.pod_sets == *spec.pod_sets
            || is_immutable && equivalence::are_scheduled_alike(&job.pod_sets, &spec.pod_sets);
        !same_pods || job.time_limit() != spec.maximum_execution_time_seconds
    }
}

pub(super) fn is_unowned(Workload { meta, .. }: &Workload) -> bool {
    meta.controller.is_none() && !meta.annotation_is_true(keys::IS_GROUP)
}
