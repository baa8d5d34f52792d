//! The reconcilers together. This file hands each change to the reconcilers that it concerns, and gathers their reports
//! on a Workload. `pass` runs them in order and asks them for writes, and `invalidation` rebuilds derived state.

mod invalidation;
mod latencies;
mod pass;

use std::collections::BTreeSet;

use jiff::Timestamp;
use roadstead_api::config::Configuration;
use roadstead_model::cluster::{
    Access, Change, Invalidation, Key, Kind, Now, ObjectRef, Source, WorkQueue, WriteFailure, Writer,
};
use roadstead_model::devices::Devices;
use roadstead_model::messages::Reason;

use crate::config_cache::ConfigCache;
use crate::coverage::{Coverage, NewPod, Uncovered};
use crate::io::Command;
use crate::jobs::{Job, Jobs};
use crate::metrics::Metrics;
use crate::multikueue::MultiKueue;
use crate::pilots::Pilots;
use crate::provisioning::Provisioning;
use crate::queues::Queues;
use crate::site_policies::{Budgets, NewJob, QueuedJobs};
use crate::topology::Topology;
use crate::usage::UsageMeter;
use crate::workloads::slices::{chain_name, is_slice};
use crate::workloads::terms::past_usage;
use crate::workloads::{CopyReport, JobReport, Reports, Scheduler, Workload};

pub struct Reconcilers<'a> {
    pub config: &'a Configuration,
    pub work_queue: WorkQueue,
    pub jobs: Jobs,
    pub coverage: Coverage,
    pub multikueue: MultiKueue,
    pub provisioning: Provisioning,
    pub topology: Topology,
    pub pilots: Pilots,
    pub scheduler: Scheduler,
    pub queues: Queues,
    pub usage: UsageMeter,
    pub budgets: Budgets,
    queued_jobs: QueuedJobs,
    /// The protected namespaces that the webhooks were last told of.
    protected_namespaces: BTreeSet<String>,
    pub metrics: Metrics,
    commands: Vec<Command>,
}

pub type Invalidations = BTreeSet<Invalidation>;

/// A read-only view of the home cluster's Workloads, queues and jobs.
#[derive(Clone, Copy)]
pub struct ManagerView<'a> {
    pub scheduler: &'a Scheduler,
    pub jobs: &'a Jobs,
}

/// What the reconcilers after `jobs` read, and the work queue in which they enqueue what else is affected.
pub struct Context<'a> {
    pub home: ManagerView<'a>,
    pub now: Now,
    pub work_queue: &'a mut WorkQueue,
}

impl<'a> Reconcilers<'a> {
    pub fn new(config: &'a Configuration, multikueue: MultiKueue, metrics: Metrics) -> Self {
        let mut work_queue = WorkQueue::default();
        work_queue.invalidate(Invalidation::JobKinds);
        let (jobs, scheduler) = (Jobs::new(config), Scheduler::new(config));
        let (coverage, provisioning, topology, pilots, queues, usage, commands) = Default::default();
        let (budgets, queued_jobs, protected_namespaces) = Default::default();
        Self {
            config,
            work_queue,
            jobs,
            coverage,
            multikueue,
            provisioning,
            topology,
            pilots,
            scheduler,
            queues,
            usage,
            budgets,
            queued_jobs,
            protected_namespaces,
            metrics,
            commands,
        }
    }

    /// Returns what is always watched. The other watches come and go in `sync_watches`.
    pub fn sources(config: &Configuration) -> impl Iterator<Item = Source> {
        let kinds = ConfigCache::KINDS.into_iter().chain([
            Kind::WORKLOAD,
            Kind::USAGE_RECORD,
            Kind::USER_USAGE_RECORD,
        ]);
        let sources = kinds.map(Source::all).chain(Devices::sources()).chain(Jobs::sources(config));
        sources
            .chain(MultiKueue::sources(config))
            .chain([Coverage::source(config), Source::all(Kind::PILOT_POOL)])
    }

    pub fn home(&self) -> ManagerView<'_> {
        ManagerView { scheduler: &self.scheduler, jobs: &self.jobs }
    }

    /// Stores a change that a watch has reported, and enqueues the objects that it affects.
    pub fn observe(&mut self, kind: Kind, change: Change, now: Timestamp) {
        let object = change.key().of(kind);
        let unfinished = self.unfinished_latency_step(&object).filter(|_| self.scheduler.has_started());
        let counted_before = self.waiting_job_of(&object);
        let work_queue = &mut self.work_queue;
        if let Change::Deleted(_) = change {
            self.jobs.remember(&object, &self.scheduler, now, work_queue);
        }
        let result = match kind {
            Kind::MULTIKUEUE_CLUSTER | Kind::SECRET | Kind::CLUSTER_PROFILE => {
                self.multikueue.registry.observe(kind, change, work_queue)
            }
            Kind::PILOT_POOL => self.pilots.observe(change, now, work_queue),
            _ if Coverage::watches(kind) => self.coverage.observe(kind, change, work_queue),
            _ if Topology::KINDS.contains(&kind) => self.topology.observe(kind, change, work_queue),
            _ if Provisioning::KINDS.contains(&kind) => self.provisioning.observe(kind, change, work_queue),
            _ if Devices::KINDS.contains(&kind) => self.scheduler.observe_config(kind, change, work_queue),
            _ if self.jobs.watches(kind) => self.jobs.observe(kind, change, work_queue),
            _ => {
                work_queue.enqueue(object.clone());
                if matches!(change, Change::Deleted(_)) {
                    work_queue.cancel_timer(object.clone());
                }
                match kind {
                    Kind::WORKLOAD => self.observe_workload(change, now),
                    Kind::USAGE_RECORD | Kind::USER_USAGE_RECORD => self.usage.observe(change),
                    _ => self.scheduler.observe_config(kind, change, work_queue),
                }
            }
        };
        for key in counted_before.into_iter().chain(self.waiting_job_of(&object)) {
            self.queued_jobs.refresh(&key, ManagerView { scheduler: &self.scheduler, jobs: &self.jobs });
        }
        if let Some(step) = unfinished {
            self.record_latency(step, &object, now);
        }
        if kind == Kind::JOB {
            self.pilots.job_changed(&object.key, &self.jobs, &mut self.work_queue);
        }
        if let Err(error) = result {
            tracing::warn!(%object, error, "cannot read an object; going on with its last readable version, if any");
        }
    }

    /// Returns the Workload by which a job or a Workload is counted, if waiting jobs are counted at all.
    fn waiting_job_of(&self, object: &ObjectRef) -> Option<Key> {
        self.queued_jobs.is_counting().then_some(())?;
        if object.kind == Kind::WORKLOAD {
            Some(object.key.clone())
        } else {
            Some(self.jobs.get(object)?.workload.clone())
        }
    }

    /// Shows the old and the new version to each reconciler that compares them, and then stores the new one.
    fn observe_workload(&mut self, change: Change, now: Timestamp) -> Result<(), String> {
        let (key, scheduler) = (change.key().clone(), &self.scheduler);
        let parsed: Option<Workload> = change.into_object().map(|object| object.into_stored()).transpose()?;
        // Most of the memory of a parsed Workload is spare capacity in its lists, which a clone does not have.
        let (old, new) = (scheduler.workload(&key), parsed.as_ref().cloned());
        self.usage.observe_workload(old, new.as_ref(), now);
        old.inspect(|old| self.jobs.observe_workload(old, new.as_ref(), now, &mut self.work_queue));
        match (old, &new) {
            (Some(old), None) => self.multikueue.workload_deleted(old),
            (Some(old), Some(new)) if scheduler.has_started() && old.meta.uid == new.meta.uid => {
                self.metrics.record_update(old, new, scheduler, now);
            }
            _ => {}
        }
        if let Some(new) = &new {
            self.queues.estimates.observe_workload(old, new);
        }
        // The other slices of its chain may have other roles now.
        self.work_queue.extend(old.filter(|old| is_slice(old)).map(|old| chain_name(old).of(Kind::WORKLOAD)));
        self.scheduler.observe_workload(key, new);
        Ok(())
    }

    /// Records whether a kind can be listed. Workers are watched for the kinds of job that this cluster has.
    pub fn set_access(&mut self, kind: Kind, access: &Access) {
        self.jobs.set_access(kind, access, &self.scheduler, &mut self.work_queue);
        let is_served = !access.as_ref().is_err_and(|error| error.is_denial());
        if let Some(kind) = self.jobs.catalog.watched(kind).filter(|_| is_served) {
            self.multikueue.watch_job_kind(kind, &mut self.work_queue);
        }
    }

    pub fn write_failed(&mut self, failure: &WriteFailure, writer: &mut Writer, now: Timestamp) {
        let WriteFailure { object, error, failures, .. } = failure;
        tracing::warn!(%object, %error, failures, "a write failed");
        self.pilots.write_failed(failure, now, &mut self.work_queue);
        self.provisioning.write_failed(failure, &mut self.work_queue);
        if object.kind == Kind::WORKLOAD {
            self.scheduler.write_failed(failure, now);
        } else {
            self.jobs.write_failed(failure, &self.scheduler);
        }
        // The job's owner is the one who can act on a refusal. A refused dry run is explained on the job's Workload.
        if failure.is_persistent() && !failure.in_doubt && !failure.is_dry_run {
            let of_workload = self.jobs.referring_to(&object.key).filter(|_| object.kind == Kind::WORKLOAD);
            for job in of_workload.take(1).chain(self.jobs.get(object)) {
                let message = format!("Cannot write {object}: {error}");
                writer.record_event(job.event("WriteRefused", &message).warning());
            }
            self.topology.refusal_event(failure).into_iter().for_each(|event| writer.record_event(event));
        }
    }

    /// Answers the webhook, which asks whether a pod that is being created may start.
    pub fn admit_pod(&mut self, pod: NewPod, writer: &Writer, now: Now) -> Result<(), Uncovered> {
        let workload = self.scheduler.covering(&pod.request.workload);
        let job =
            workload.map_or(JobReport::None, |it| self.jobs.report(it, &self.scheduler, writer, now.time));
        let home = ManagerView { scheduler: &self.scheduler, jobs: &self.jobs };
        self.coverage.admit(pod, &job, writer, &mut Context { home, now, work_queue: &mut self.work_queue })
    }

    /// Answers the webhook, which asks whether one more job may wait.
    pub fn admit_job(&mut self, job: NewJob, now: Timestamp) -> Result<(), String> {
        self.queued_jobs.admit(job, ManagerView { scheduler: &self.scheduler, jobs: &self.jobs }, now)
    }

    /// False if the object is gone, and has left nothing behind that a pass would have to clean up.
    pub fn has_work_for(&self, object @ ObjectRef { kind, key }: &ObjectRef) -> bool {
        if *kind != Kind::WORKLOAD {
            return self.jobs.catalog.watched(*kind).is_none() || self.jobs.get(object).is_some();
        }
        self.scheduler.covering(key).is_some()
            || self.jobs.referring_to(key).next().is_some()
            || self.coverage.has_pods_of(key)
            || self.topology.has_pods_of(key)
            || self.provisioning.has_objects_of(key)
    }

    /// Takes up where an earlier leader left off. Everything has to be loaded by now.
    pub fn start(&mut self, now: Timestamp) {
        self.scheduler.start();
        let Self { scheduler, jobs, usage, .. } = self;
        // A job that ended or was deleted while no controller ran has used nothing since.
        let end_of = |workload: &Workload| {
            let of_job = jobs
                .referring_to(&workload.meta.key)
                .next()
                .filter(|job| !job.shares_workload())
                .and_then(Job::ended_at);
            of_job.into_iter().chain(workload.meta.deleted_at()).fold(now, Timestamp::min)
        };
        usage.start(scheduler.workloads().map(|workload| (workload, end_of(workload))), now);
        let charged = scheduler.workloads().filter(|_| !scheduler.cache().budgets.is_empty());
        let mut events =
            Vec::from_iter(charged.filter_map(|workload| past_usage(workload, end_of(workload))));
        events.extend(usage.recent_user_usage(scheduler.cache(), now));
        scheduler.apply(events);
    }

    pub fn take_commands(&mut self, now: Now) -> Vec<Command> {
        let of_workers = self.multikueue.take_commands(&self.scheduler, now);
        of_workers.into_iter().chain(self.pilots.take_commands()).chain(self.commands.drain(..)).collect()
    }

    /// Returns when the next pass is due, even if nothing changes.
    pub fn wake_at(&self, now: Now) -> Option<std::time::Instant> {
        let timers = [
            self.work_queue.wake_at(),
            self.scheduler.wake_at(),
            self.queues.wake_at(),
            self.usage.wake_at(),
            self.budgets.wake_at(),
        ];
        timers.into_iter().flatten().map(|at| now.steady_at(at)).chain(self.multikueue.wake_at()).min()
    }

    /// Describes a Workload's job as it is in this cluster.
    fn job_report(&self, key: &Key, writer: &Writer, now: Timestamp) -> JobReport {
        let workload = self.scheduler.workload(key);
        workload.map_or(JobReport::None, |workload| self.jobs.report(workload, &self.scheduler, writer, now))
    }

    pub fn reports(&self, workload: &Workload, writer: &Writer, now: Timestamp) -> Reports {
        let job = self.jobs.report(workload, &self.scheduler, writer, now);
        let job = self.multikueue.with_prefilter_results(&workload.meta.key, job, self.home());
        self.reports_with(workload, job, now)
    }

    fn reports_with(&self, workload: &Workload, job: JobReport, now: Timestamp) -> Reports {
        let (key, multikueue, home) = (&workload.meta.key, &self.multikueue, self.home());
        let (unseen, copy) =
            (self.jobs.unlisted_reason(workload), multikueue.copy_report(workload, &job, home));
        let on_worker = multikueue.pod_report(workload, home, now);
        let oversized_claim = self.coverage.oversized_claim(workload, home, now);
        let unqueued = || oversized_claim.clone().map(|message| Reason::new("Misconfigured", message));
        Reports {
            pods: on_worker.unwrap_or_else(|| self.coverage.report(workload, &job, &self.scheduler)),
            job,
            slice: self.scheduler.chain(key).role_of(workload),
            is_stale: unseen.is_some() || matches!(copy, CopyReport::Unreachable(_)),
            blocker: unseen.or_else(|| multikueue.blocker(workload)).or_else(unqueued),
            oversized_claim,
            copy,
            attempt: multikueue.attempt_state(workload),
            remote_usage: multikueue.remote_usage(workload, home),
            topology: self.topology.report(workload),
            checks: self.provisioning.check_updates(key),
        }
    }

    /// Returns why a Workload waits for quota, if it does.
    pub fn pending_reason(&self, workload: &Workload, writer: &Writer, now: Timestamp) -> Option<Reason> {
        let reports = self.reports(workload, writer, now);
        self.scheduler.reconciler(&workload.meta.key, &reports, now)?.pending_reason()
    }
}
