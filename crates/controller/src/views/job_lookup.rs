//! Finds the job that a user has named, or suggests what the user may have meant.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use roadstead_api::visibility::JobName;
use roadstead_model::cluster::Key;
use roadstead_model::messages::excerpt;
use roadstead_model::spelling::suggestion;

use super::jobs::ViewedJob;
use super::{StateView, ViewScope};
use crate::jobs::{Job, PARENTS};

/// A job as a user names it: by its own name or its Workload's, and perhaps by its kind.
pub struct JobQuery {
    pub key: Key,
    pub kind: Option<String>,
}

pub enum LookupError {
    Missing(String),
    Ambiguous(String),
}

impl<'a> StateView<'a> {
    /// Finds a job by its own name, or else by its Workload's. Among jobs of one kind, the newest is chosen.
    pub(super) fn find(&self, JobQuery { key, kind }: &JobQuery) -> Result<ViewedJob<'a>, LookupError> {
        let is_of_kind = |name: &str| kind.as_deref().is_none_or(|written| names_kind(name, written));
        let view = |job: &'a Job| {
            let workload = self.scheduler.workload(&job.workload).filter(|workload| job.owns(workload));
            workload.map_or(ViewedJob::Unqueued(job), ViewedJob::Queued)
        };
        let scope = ViewScope::Namespace(key.namespace().unwrap_or_default().into());
        let mut found: Vec<_> =
            self.state.jobs.with_name(key).filter(|job| is_of_kind(job.kind.kind().name)).map(view).collect();
        if found.is_empty() && is_of_kind("Workload") {
            found.extend(self.scheduler.workload(key).map(ViewedJob::Queued));
        }
        if found.is_empty() {
            found.extend(self.jobs_in(&scope).filter(|job| {
                let JobName { kind, name } = job.job_name();
                name == key.name() && is_of_kind(&kind)
            }));
        }
        found.sort_by_key(|job| Reverse(job.meta().created));
        let kinds: BTreeSet<_> = found.iter().map(|job| job.job_name().kind.to_lowercase()).collect();
        if kinds.len() > 1 {
            let choices = Vec::from_iter(kinds.iter().map(|kind| format!("{kind}/{}", key.name())));
            let message = format!("several jobs have that name: write {}", choices.join(" or "));
            return Err(LookupError::Ambiguous(message));
        }
        found
            .first()
            .copied()
            .ok_or_else(|| LookupError::Missing(self.no_such_job(key, kind.as_deref(), &scope)))
    }

    fn no_such_job(&self, key: &Key, kind: Option<&str>, scope: &ViewScope) -> String {
        let jobs: Vec<_> = self.jobs_in(scope).map(ViewedJob::job_name).collect();
        let is_parent =
            kind.is_some_and(|written| PARENTS.iter().any(|(parent, _)| names_kind(parent.name, written)));
        let child = jobs.iter().find(|job| is_parent && job.name.contains(&format!("{}-", key.name())));
        let advice = match jobs.iter().find(|job| job.name == key.name()) {
            Some(job) => Some(format!("did you mean {job}?")),
            None if let Some(job) = child => Some(format!("only its pods are queued, so try {job}")),
            None => suggestion(key.name(), jobs.iter().map(|job| job.name.as_str())),
        };
        let advice =
            advice.unwrap_or_else(|| "the namespace has no jobs, so choose another with --namespace".into());
        let (kind, namespace) = (excerpt(kind.unwrap_or("job")), key.namespace().unwrap_or_default());
        format!("there is no queued {kind} {:?} in namespace {namespace:?}: {advice}", key.name())
    }
}

/// True if `written` names the kind as kubectl would accept it: in any case, as a plural, or with its group.
fn names_kind(kind: &str, written: &str) -> bool {
    let written = written.split('.').next().unwrap_or_default();
    let singular = written.strip_suffix('s').unwrap_or(written);
    written.eq_ignore_ascii_case(kind) || singular.eq_ignore_ascii_case(kind)
}
