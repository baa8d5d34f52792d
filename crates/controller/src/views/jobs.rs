//! A job as the views show it, whether or not it has a Workload yet, and the search for the job that a user has named.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::keys;
use roadstead_api::quantity::ResourceList;
use roadstead_api::visibility::{
    BackfillReservation, Cause, HeldBy, JobName, JobState, ObjectName, POD_GROUP, QueuedJob,
};
use roadstead_model::cluster::{Key, Meta};
use roadstead_model::messages::{Reason, excerpt};
use roadstead_model::resources::{quantity, sum};
use roadstead_model::spelling::suggestion;
use roadstead_model::workload::{WorkloadRequest, priority, timestamp};

use super::{StateView, ViewScope, cause, name_of, queued_kind};
use crate::jobs::{Job, PARENTS, names_kind};
use crate::workloads::deadlines::deactivated_by_controller;
use crate::workloads::slices::{is_slice, is_superseded};
use crate::workloads::stored::current_or_final_admission;
use crate::workloads::{Workload, job_name, stored};

#[derive(Clone, Copy)]
pub(super) enum ViewedJob<'a> {
    Queued(&'a Workload),
    /// The job cannot have a Workload yet. One pod stands for a pod group.
    Unqueued(&'a Job),
}

impl<'a> ViewedJob<'a> {
    /// Returns the key of the job's Workload, which may not exist yet.
    pub fn key(self) -> &'a Key {
        match self {
            Self::Queued(workload) => &workload.meta.key,
            Self::Unqueued(job) => &job.workload,
        }
    }

    pub fn meta(self) -> &'a Meta {
        match self {
            Self::Queued(workload) => &workload.meta,
            Self::Unqueued(job) => &job.meta,
        }
    }

    pub fn user(self) -> Option<&'a str> {
        self.meta().annotation(keys::USER)
    }

    pub fn state(self) -> JobState {
        self.workload().map_or(JobState::Waiting, stored::state_of)
    }

    pub fn workload(self) -> Option<&'a Workload> {
        if let Self::Queued(workload) = self { Some(workload) } else { None }
    }

    pub fn local_queue(self) -> &'a str {
        match self {
            Self::Queued(workload) => &workload.spec.queue_name,
            Self::Unqueued(job) => job.queue_name(),
        }
    }

    pub fn job_name(self) -> JobName {
        let (kind, name) = match self {
            Self::Queued(workload) => return job_name(workload),
            Self::Unqueued(pod) if pod.shares_workload() => (POD_GROUP, pod.workload.name()),
            Self::Unqueued(job) => (job.kind.kind().name, job.meta.key.name()),
        };
        JobName { kind: kind.into(), name: name.into() }
    }
}

fn held_by(Workload { meta, spec, status }: &Workload) -> Option<HeldBy> {
    let by = if meta.annotation_is_true(keys::HOLD) {
        HeldBy::Owner
    } else if deactivated_by_controller(status).is_some() {
        HeldBy::Controller
    } else {
        HeldBy::Administrator
    };
    (!spec.active && !status.is_finished()).then_some(by)
}

impl<'a> StateView<'a> {
    /// Returns the job's own object if that is known, or one pod of a group.
    pub(super) fn job(&self, viewed: ViewedJob<'a>) -> Option<&'a Job> {
        match viewed {
            ViewedJob::Queued(workload) => self.state.jobs.owners(workload).next(),
            ViewedJob::Unqueued(job) => Some(job),
        }
    }

    pub(super) fn jobs_in(&self, scope: &ViewScope) -> impl Iterator<Item = ViewedJob<'a>> {
        let is_unqueued =
            |job: &&Job| job.ended.is_none() && self.scheduler.workload(&job.workload).is_none();
        let unqueued = self.state.jobs.with_warnings().filter(is_unqueued);
        let unqueued = BTreeMap::from_iter(unqueued.map(|job| (&job.workload, ViewedJob::Unqueued(job))));
        let queued = self.scheduler.workloads().filter(|workload| !is_superseded(workload));
        let all = queued.map(ViewedJob::Queued).chain(unqueued.into_values());
        all.filter(|viewed| scope.covers(viewed.key()))
    }

    pub(super) fn cluster_queue(&self, viewed: ViewedJob<'a>) -> Option<&'a str> {
        if let ViewedJob::Queued(workload) = viewed {
            return self.cache.cluster_queue_of(workload);
        }
        Some(&self.cache.local_queues.get(&viewed.key().sibling(viewed.local_queue()))?.spec.cluster_queue)
    }

    /// Returns the ClusterQueue in which a Workload is pending, if that queue exists.
    pub(super) fn pending_queue(&self, workload: &Key) -> Option<&'a str> {
        let queue = &**self.engine.queue_of(&workload.0)?;
        self.cache.cluster_queues.contains_key(queue).then_some(queue)
    }

    pub(super) fn row(&self, viewed: ViewedJob<'a>, position: Option<usize>) -> QueuedJob {
        let (Cause { reason, message }, workload) = (self.cause(viewed), viewed.workload());
        // A job that has grown is older than its slice.
        let of_job = workload.filter(|it| is_slice(it)).and_then(|it| self.state.jobs.owners(it).next());
        let meta = of_job.map_or(viewed.meta(), |job| &job.meta);
        // A forecast lets a job's running pods end, which never makes room for the job's own growth.
        let is_growth = |it: &Workload| !self.scheduler.chain(&it.meta.key).role_of(it).is_current();
        QueuedJob {
            metadata: ObjectName { name: viewed.key().name().into(), ..name_of(meta) },
            job: viewed.job_name(),
            resource: self.job(viewed).map(|job| queued_kind(job.kind.kind())),
            user: viewed.user().map(String::from),
            held_by: workload.and_then(held_by),
            local_queue: viewed.local_queue().into(),
            cluster_queue: self.cluster_queue(viewed).map(String::from),
            priority: workload.map_or(0, priority),
            state: viewed.state(),
            position,
            cluster: workload.and_then(|workload| workload.status.placed_on()).map(String::from),
            requests: workload.map(|workload| self.requests(workload)).unwrap_or_default(),
            reason,
            message,
            estimate: workload
                .filter(|it| !is_growth(it))
                .and_then(|workload| self.state.queues.estimate(workload, self.engine)),
            backfill_reservation: self.engine.backfill_reservation_of(&viewed.key().0).map(|backfill| {
                BackfillReservation {
                    cluster: backfill.cluster().map(ToString::to_string),
                    starts_by: backfill.starts_by.map(|at| timestamp(at).into()),
                }
            }),
            workload_version: workload.map(|workload| workload.meta.version.to_string()),
        }
    }

    /// Returns why a job is in its state. For a pending job this asks the engine, since the stored reason may lag.
    pub(super) fn cause(&self, viewed: ViewedJob) -> Cause {
        let warning = |job| self.state.jobs.warning(job).cloned().map(cause);
        let known = match viewed {
            ViewedJob::Unqueued(job) => warning(job),
            ViewedJob::Queued(workload) if viewed.state() <= JobState::Held => {
                let reason = self.state.pending_reason(workload, self.writer, self.now.time);
                let live = reason.map(|reason| stored::with_last_eviction(cause(reason), &workload.status));
                self.state.jobs.owners(workload).next().and_then(warning).or(live)
            }
            ViewedJob::Queued(workload) => {
                stored::cause_of(workload).map(|it| self.with_growth(it, workload))
            }
        };
        known
            .unwrap_or_else(|| cause(Reason::new("PendingEvaluation", "The job has not been evaluated yet.")))
    }

    /// Adds why a running job has not grown yet, if it waits to.
    fn with_growth(&self, mut cause: Cause, workload: &Workload) -> Cause {
        let replacement = self.scheduler.chain(&workload.meta.key).replacement();
        let reason = replacement.and_then(|it| self.state.pending_reason(it, self.writer, self.now.time));
        cause.message.extend(reason.map(|reason| format!(" {}", reason.message)));
        cause
    }

    fn requests(&self, workload: &Workload) -> ResourceList {
        let by_pod_set: Vec<_> = if let Some(admission) = current_or_final_admission(&workload.status) {
            let request = WorkloadRequest::of(workload);
            // The stored usage of a slice is for the size at which it was admitted.
            let usage = |stored| {
                let resources = request.assignment(stored).resources.into_iter();
                resources
                    .map(|used| (used.resource.to_string(), quantity(&used.resource, used.amount)))
                    .collect()
            };
            let all = admission.pod_set_assignments.iter();
            all.map(|it| {
                if is_slice(workload) && !workload.status.is_finished() {
                    usage(it)
                } else {
                    it.resource_usage.clone()
                }
            })
            .collect()
        } else {
            let totals = WorkloadRequest::of(workload).totals(&self.cache.effective_requests);
            totals.into_iter().map(|pod_set| pod_set.resources).collect()
        };
        by_pod_set.into_iter().fold(ResourceList::new(), |total, pod_set| sum(total, &pod_set.into()))
    }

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
        let missing = || LookupError::Missing(self.no_such_job(key, kind.as_deref(), &scope));
        found.first().copied().ok_or_else(missing)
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

/// A job as a user names it: by its own name or its Workload's, and perhaps by its kind.
pub struct JobQuery {
    pub key: Key,
    pub kind: Option<String>,
}

pub enum LookupError {
    Missing(String),
    Ambiguous(String),
}
