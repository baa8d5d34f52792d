//! What a job is told when it cannot have a Workload, or start under one.

use std::collections::HashMap;

use roadstead_api::keys;
use roadstead_model::cluster::{Lane, ObjectRef, Writer};
use roadstead_model::messages::{Reason, excerpt};

use super::Job;
use crate::workloads::Workload;

/// What each job is complaining of. It is told once for each reason.
#[derive(Default)]
pub struct Warnings(HashMap<ObjectRef, Reason>);

impl Warnings {
    pub fn tell(&mut self, job: &Job, complaint: Option<Reason>, writer: &mut Writer) {
        let Some(words) = complaint else { return self.forget(&job.object()) };
        if self.of(job).is_none_or(|earlier| earlier.reason != words.reason) {
            writer.record_event_in(Lane::Status, job.event(words.reason, &words.message).warning());
        }
        self.0.insert(job.object(), words);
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

pub fn cannot_be_queued(problem: impl ToString) -> Reason {
    Reason::new(
        "InvalidJob",
        format!("It stays held until this is put right: {}.", excerpt(&problem.to_string())),
    )
}

/// A manager's copy outlives its offer for a moment, and that is no news.
pub fn no_such_workload(job: &Job) -> Option<Reason> {
    let message = format!("Workload {:?} does not exist. Waiting for it to be created.", job.workload.name());
    job.meta.label(keys::ORIGIN).is_none().then(|| Reason::new("PrebuiltWorkloadNotFound", message))
}

pub fn workload_taken(job: &Job) -> Reason {
    let name = job.workload.name();
    Reason::new(
        "WorkloadNameConflict",
        format!("Workload {name:?} is not this job's: delete one of the two."),
    )
}

pub fn not_in_workload() -> Reason {
    let message = "Its group runs with no quota for this pod. A group that was scaled down gets its earlier quota \
                   back once that is free. For more, or for another queue, delete its pods, or scale it to 0.";
    Reason::new("NotInWorkload", message)
}

pub fn gated_by_others(pod: &Job, workload: &Workload) -> Option<Reason> {
    let cluster = workload.status.placed_on().filter(|_| pod.has_other_gates)?;
    let message =
        format!("It is sent to worker cluster {cluster:?} once its other scheduling gates are lifted.");
    Some(Reason::new("SchedulingGated", message))
}

pub fn lingering(job: &Job) -> Option<Reason> {
    let message =
        format!("It has ended, and holds its quota until its pods go, at {:.0}.", job.lingers_until?);
    Some(Reason::new("QuotaHeld", message))
}
