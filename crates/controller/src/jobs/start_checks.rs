//! Whether the API server lets a job be started. A policy or a webhook may refuse that write, or fail on it.
//!
//! A job whose start keeps failing gives its quota back, and stays out of the queue. Its start is then tried by dry
//! runs, which hold no quota, until one passes. A preemptor has to pass a dry run before its victims are told to stop.
//! Nothing is stored, so a restart tries each job once more.

use std::collections::HashMap;

use roadstead_model::cluster::{ApiError, ObjectRef};
use roadstead_model::messages::{Reason, excerpt};

use super::Job;
use crate::workloads::Workload;

#[derive(Default)]
pub struct StartChecks(HashMap<ObjectRef, Check>);

struct Check {
    /// It holds until the job's spec changes.
    generation: i64,
    refusal: Option<Refusal>,
}

pub struct Refusal {
    problem: String,
    /// The Workload as it was admitted then, so that a dry run sends what was refused.
    pub admitted: Option<Box<Workload>>,
}

impl Refusal {
    pub fn words(&self) -> Reason {
        let message = format!(
            "It cannot be started: {}. It holds no quota, and queues again once a start would be allowed.",
            self.problem
        );
        Reason::new("Misconfigured", message)
    }
}

impl StartChecks {
    pub fn passed(&mut self, job: &Job) {
        self.0.insert(job.object(), Check { generation: job.meta.generation, refusal: None });
    }

    pub fn failed(&mut self, job: &Job, error: &ApiError, workload: Option<&Workload>) {
        let earlier = self.0.remove(&job.object()).and_then(|it| it.refusal?.admitted);
        let admitted = workload.filter(|it| it.status.is_admitted()).map(|it| it.clone().into()).or(earlier);
        let refusal = Refusal { problem: excerpt(&error.to_string()), admitted };
        self.0.insert(job.object(), Check { generation: job.meta.generation, refusal: Some(refusal) });
    }

    fn of(&self, job: &Job) -> Option<&Check> {
        self.0
            .get(&job.object())
            .filter(|check| check.generation == job.meta.generation && job.is_suspended())
    }

    pub fn has_passed(&self, job: &Job) -> bool {
        self.of(job).is_some_and(|check| check.refusal.is_none())
    }

    pub fn refusal(&self, job: &Job) -> Option<&Refusal> {
        self.of(job)?.refusal.as_ref()
    }

    pub fn forget(&mut self, job: &ObjectRef) {
        self.0.remove(job);
    }
}
