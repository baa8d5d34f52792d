//! Tracks whether the API server allows the write that starts a job. A policy or a webhook may refuse it or fail.
//!
//! A job whose start keeps failing releases its quota, and stays out of the queue. The start is then repeated as a dry
//! run, which needs no quota, until one passes. A preemptor has to pass a dry run before its victims are evicted. If
//! the job's CRD lacks a field that a start sets, the job waits until the job or the CRD changes.
//! Nothing is stored, so after a restart each job is tried once more.

use std::collections::HashMap;

use roadstead_model::cluster::{Key, ObjectRef, WorkQueue, WriteFailure};
use roadstead_model::messages::{Reason, excerpt};

use super::Job;
use crate::workloads::Workload;

/// Each entry has the `metadata.generation` of its job, and applies until the job's spec changes.
#[derive(Default)]
pub struct StartChecks {
    /// The result of each job's last check. `None` means that a dry run has passed.
    results: HashMap<ObjectRef, (i64, Option<Refusal>)>,
    /// The fields that each job's CRD lacks, as the API server names them.
    unknown_fields: HashMap<ObjectRef, (i64, String)>,
}

pub struct Refusal {
    problem: String,
    /// The Workload as it was admitted then, so that a dry run sends the write that was refused.
    pub admitted: Option<Box<Workload>>,
}

impl StartChecks {
    pub fn dry_run_passed(&mut self, job: &Job) {
        self.results.insert(job.object(), (job.meta.generation, None));
    }

    pub fn write_failed(&mut self, job: &Job, failure: &WriteFailure, workload: Option<&Workload>) {
        let was_start = failure.commits_quota || failure.is_dry_run;
        if let Some(fields) = failure.error.unknown_fields() {
            self.unknown_fields.insert(job.object(), (job.meta.generation, excerpt(fields)));
        } else if was_start && failure.is_persistent() && !failure.in_doubt {
            let earlier = self.results.remove(&job.object()).and_then(|(_, refusal)| refusal?.admitted);
            let admitted = workload.filter(|it| it.status.is_admitted()).cloned().map(Box::new).or(earlier);
            let refusal = Refusal { problem: excerpt(&failure.error.to_string()), admitted };
            self.results.insert(job.object(), (job.meta.generation, Some(refusal)));
        }
    }

    /// Forgets what no longer applies to a job that has started or is deleted.
    pub fn observe_job(&mut self, object: &ObjectRef, job: Option<&Job>) {
        if job.is_none() {
            self.unknown_fields.remove(object);
        }
        if job.is_none_or(|job| !job.is_suspended()) {
            self.results.remove(object);
        }
    }

    /// Enqueues the jobs that have waited for this CRD to change.
    pub fn retry_jobs_of_crd(&mut self, crd: &Key, work_queue: &mut WorkQueue) {
        let retried = self.unknown_fields.extract_if(|job, _| job.kind.crd_key().as_ref() == Some(crd));
        work_queue.extend(retried.map(|(job, _)| job));
    }

    pub fn has_passed(&self, job: &Job) -> bool {
        job.is_suspended() && current(&self.results, job).is_some_and(Option::is_none)
    }

    pub fn refusal(&self, job: &Job) -> Option<&Refusal> {
        current(&self.results, job)?.as_ref().filter(|_| job.is_suspended())
    }

    /// Returns why the API server would refuse to start a job, if that is known.
    pub fn blocker(&self, job: &Job) -> Option<Reason> {
        let message = if let Some(fields) = current(&self.unknown_fields, job)
            && let Some(crd) = job.kind.kind().crd_key()
        {
            format!(
                "The job cannot be started, since the CRD {crd} would drop what ties its pods to their admission \
                 ({fields}). Ask an administrator to upgrade that CRD and its operator."
            )
        } else {
            format!(
                "The job cannot be started: {}. It has no quota, and queues again once a start would be allowed.",
                self.refusal(job)?.problem
            )
        };
        Some(Reason::new("Misconfigured", message))
    }
}

/// Returns the entry for a job, unless the job's spec has changed since.
fn current<'a, T>(entries: &'a HashMap<ObjectRef, (i64, T)>, job: &Job) -> Option<&'a T> {
    let (generation, entry) = entries.get(&job.object())?;
    (*generation == job.meta.generation).then_some(entry)
}
