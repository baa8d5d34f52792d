//! Jobs whose start the API server has refused, because their CRD lacks a field that the start sets.
//!
//! Such a job is held until it or its CRD changes. Nothing is stored, so a restart tries each once more.

use std::collections::HashMap;

use roadstead_model::cluster::{Key, ObjectRef, WorkQueue};
use roadstead_model::messages::{Reason, excerpt};

use super::Job;

/// For each job, its generation then, and the fields in the API server's words.
#[derive(Default)]
pub struct UnknownFields(HashMap<ObjectRef, (i64, String)>);

impl UnknownFields {
    pub fn record(&mut self, job: &Job, fields: &str) {
        self.0.insert(job.object(), (job.meta.generation, excerpt(fields)));
    }

    pub fn of(&self, job: &Job) -> Option<Reason> {
        let (_, fields) =
            self.0.get(&job.object()).filter(|(generation, _)| *generation == job.meta.generation)?;
        let definition = job.kind.kind().definition()?;
        let message = format!(
            "It cannot be started, since the CRD {definition} would drop what ties its pods to their admission \
             ({fields}). Ask an administrator to upgrade that CRD and its operator."
        );
        Some(Reason::new("Misconfigured", message))
    }

    pub fn forget(&mut self, job: &ObjectRef) {
        self.0.remove(job);
    }

    /// Has the jobs of a CRD that has changed tried again.
    pub fn retry(&mut self, definition: &Key, work_queue: &mut WorkQueue) {
        let retried = self.0.extract_if(|job, _| job.kind.definition().as_ref() == Some(definition));
        work_queue.extend(retried.map(|(job, _)| job));
    }
}
