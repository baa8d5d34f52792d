//! Making a job's Workload, and keeping it in step with the job.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::kueue::WorkloadSpec;
use roadstead_api::kueue::condition::FINISHED;
use serde_json::{Value, json};

use super::lifecycle::Pair;
use super::priority::taken_up;
use super::{Job, Jobs};
use crate::admission::Workload;
use crate::cluster::{Lane, Note, Write};
use crate::model::words::Words;

impl Jobs {
    /// What a job asks for, or why it cannot be queued yet.
    pub fn workload_spec(&self, job: &Job) -> Result<WorkloadSpec, Words> {
        let (priority_class_ref, priority) = self.priorities.of(job)?;
        Ok(WorkloadSpec {
            pod_sets: job.pod_sets.clone(),
            queue_name: job.queue_name().into(),
            priority_class_ref,
            priority: Some(priority),
            active: true,
            maximum_execution_time_seconds: job.time_limit(),
            preemption_gates: Vec::new(),
        })
    }
}

impl Pair<'_> {
    pub fn workload_write(&self) -> Option<Write> {
        if self.job.meta.deleting {
            return None;
        }
        match self.named {
            None if self.job.prebuilt || self.job.ended.is_some() => None,
            None => self.create(),
            Some(workload) if workload.meta.deleting => None,
            Some(workload) if self.job.prebuilt => {
                workload.meta.controller.is_none().then(|| self.adopt(workload))
            }
            Some(workload) if self.job.owns(workload) && self.job.ended.is_none() => {
                self.keep_in_step(workload)
            }
            Some(_) => None,
        }
    }

    /// Why the job cannot have its Workload, if it cannot.
    pub fn complaint(&self) -> Option<Note> {
        let name = self.job.workload.name();
        let taken = |workload: &Workload| !self.job.prebuilt || workload.meta.controller.is_some();
        let words = match self.named {
            _ if self.job.meta.deleting || self.job.ended.is_some() => None,
            None if self.job.prebuilt => self.job.meta.label(keys::ORIGIN).is_none().then(|| {
                Words::new(
                    "PrebuiltWorkloadNotFound",
                    format!("Workload {name:?} does not exist. Waiting for it to be created."),
                )
            }),
            Some(workload) if !self.job.owns(workload) => taken(workload).then(|| {
                Words::new(
                    "WorkloadTaken",
                    format!("Workload {name:?} is not this job's: delete one of the two."),
                )
            }),
            Some(workload) if self.job.prebuilt || !self.job.is_relabelled(workload) => None,
            _ => self.jobs.priorities.of(self.job).err(),
        };
        words.map(|words| self.job.note(words.reason, &words.message).warning())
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
        let spec = self.jobs.workload_spec(self.job).ok().filter(|_| self.is_held() && !self.job.active)?;
        let copied: BTreeMap<_, _> =
            self.job.meta.labels.iter().filter(|(key, _)| self.jobs.labels_to_copy.contains(key)).collect();
        let mut metadata = json!({"labels": copied, "finalizers": [keys::IN_USE]});
        json_patch::merge(&mut metadata, &self.ownership());
        if let Some(value) = spec.priority.filter(|_| spec.priority_class_ref.is_some()) {
            json_patch::merge(&mut metadata, &taken_up(value));
        }
        let note =
            self.job.note("CreatedWorkload", &format!("Created Workload {}.", self.job.workload.name()));
        Some(Write::create(Lane::Intake, json!({"metadata": metadata, "spec": spec})).noting([note]))
    }

    fn adopt(&self, workload: &Workload) -> Write {
        Write::merge(Lane::Lifecycle, &workload.meta, json!({"metadata": self.ownership()}))
    }

    fn keep_in_step(&self, workload: &Workload) -> Option<Write> {
        let Workload { meta, spec, status } = workload;
        let moved = spec.queue_name != self.job.queue_name();
        // Until the job has been started, its owner may still edit where its pods go.
        let asked = (&spec.pod_sets, spec.maximum_execution_time_seconds);
        let edited = match self.is_held() {
            true => (&self.job.pod_sets, self.job.time_limit()) != asked,
            false => !self.job.matches(workload),
        };
        // Its queue label was taken away and put back.
        let orphaned =
            status.conditions.holding(FINISHED).is_some_and(|finished| finished.reason == "OwnerNotFound");
        if orphaned || (moved || edited) && (status.reservation().is_some() || status.is_finished()) {
            let note = self.job.note(
                "DeletedWorkload",
                &format!("Deleted Workload {}, which no longer matches.", meta.key.name()),
            );
            return Some(Write::delete(Lane::Lifecycle, meta).noting([note]));
        }
        let changes = if (moved || edited) && self.is_held() {
            json!({"spec": {
                "queueName": self.job.queue_name(),
                "podSets": self.job.pod_sets,
                "maximumExecutionTimeSeconds": self.job.time_limit(),
            }})
        } else if self.job.is_relabelled(workload) && !status.is_finished() {
            let (class, priority) = self.jobs.priorities.of(self.job).ok()?;
            json!({"metadata": taken_up(priority), "spec": {"priorityClassRef": class, "priority": priority}})
        } else {
            return None;
        };
        let note =
            self.job.note("UpdatedWorkload", &format!("Updated Workload {} to match.", meta.key.name()));
        Some(Write::merge(Lane::Intake, meta, changes).noting([note]))
    }
}
