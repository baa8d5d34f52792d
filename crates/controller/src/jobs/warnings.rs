//! Warnings for jobs that cannot have a Workload or cannot start, for a cause other than quota.

use std::collections::HashMap;

use roadstead_model::cluster::{Lane, ObjectRef, Writer};
use roadstead_model::messages::{Reason, excerpt};

use super::{Job, is_from_manager};
use crate::workloads::Workload;

#[derive(Default)]
pub struct Warnings(HashMap<ObjectRef, Reason>);

impl Warnings {
    /// Sets or clears a job's warning. Records an event if the warning has a new reason.
    pub fn set(&mut self, job: &Job, warning: Option<Reason>, writer: &mut Writer) {
        let Some(warning) = warning else { return self.forget(&job.object()) };
        if self.of(job).is_none_or(|earlier| earlier.reason != warning.reason) {
            writer.record_event_in(Lane::Status, job.event(warning.reason, &warning.message).warning());
        }
        self.0.insert(job.object(), warning);
    }

    pub fn of(&self, job: &Job) -> Option<&Reason> {
        self.0.get(&job.object())
    }

    pub fn forget(&mut self, job: &ObjectRef) {
        self.0.remove(job);
    }

    pub fn jobs(&self) -> impl Iterator<Item = ObjectRef> {
        self.0.keys().cloned()
    }
}

pub fn invalid_job(problem: impl ToString) -> Reason {
    let problem = excerpt(&problem.to_string());
    Reason::new("InvalidJob", format!("The job cannot be queued until this is fixed: {problem}."))
}

/// Returns no warning for a manager's copy, which normally outlives its offer for a moment.
pub fn prebuilt_workload_not_found(job: &Job) -> Option<Reason> {
    let message = format!("Workload {:?} does not exist. Waiting for it to be created.", job.workload.name());
    (!is_from_manager(&job.meta)).then(|| Reason::new("PrebuiltWorkloadNotFound", message))
}

pub fn workload_name_conflict(job: &Job) -> Reason {
    let name = job.workload.name();
    let message = format!("Workload {name:?} does not belong to this job: delete the Workload or the job.");
    Reason::new("WorkloadNameConflict", message)
}

pub fn not_in_workload() -> Reason {
    let message = "The pod's group has no quota for this pod. A pod that a StatefulSet has added starts once quota is \
                   free. For a larger pod or another queue, delete all the group's pods.";
    Reason::new("NotInWorkload", message)
}

pub fn scheduling_gated(pod: &Job, workload: &Workload) -> Option<Reason> {
    let cluster = workload.status.placed_on().filter(|_| pod.has_other_gates)?;
    let message =
        format!("The pod is sent to worker cluster {cluster:?} once its other scheduling gates are lifted.");
    Some(Reason::new("SchedulingGated", message))
}

pub fn keeps_pods(job: &Job) -> Option<Reason> {
    let time = job.keeps_pods_until?;
    let message = format!("The job has ended, and keeps its quota until its pods are deleted at {time:.0}.");
    Some(Reason::new("QuotaHeld", message))
}
