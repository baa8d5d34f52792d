//! Reconciles PilotPools. A PilotPool keeps HTCondor pilots in a queue, as ordinary Jobs.
//!
//! The controller never talks to HTCondor or reads a token. A *probe* Job runs HTCondor's own tools instead, and the
//! controller reads its log. Start with `pool`, which reconciles one PilotPool.

mod environment;
mod history;
mod manifests;
mod phase;
mod pool;
mod probe;
mod size;
mod status;

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use jiff::Timestamp;
use roadstead_api::pilots::PilotPoolStatus;
use roadstead_model::cluster::{Change, Key, Kind, Lane, ObjectRef, WorkQueue, Write, WriteFailure};
use roadstead_model::messages::excerpt;

pub use self::manifests::PilotJobBuilder;
use self::pool::{PilotPool, Pool};
use self::size::Size;
use crate::config_cache::ConfigCache;
use crate::io::{Command, Task};
use crate::jobs::{Job, Jobs};
use crate::multikueue::MultiKueue;
use crate::reconcilers::{Context, ManagerView};

#[derive(Default)]
pub struct Pilots {
    pools: BTreeMap<Key, Pool>,
    /// The PilotPool of each pilot or probe that exists or is planned.
    pool_of: HashMap<Key, Key>,
    inspections: Vec<Inspection>,
}

impl Pilots {
    pub fn observe(
        &mut self,
        change: Change,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) -> Result<(), String> {
        let key = change.key().clone();
        let new: Option<PilotPool> = change.into_object().map(|object| object.into_stored()).transpose()?;
        work_queue.enqueue(key.of(Kind::PILOT_POOL));
        match (self.pools.get_mut(&key), new) {
            (Some(pool), Some(new)) if pool.stored.meta.uid == new.meta.uid => pool.stored = new,
            // The garbage collector removes the Jobs of a deleted PilotPool.
            (_, new) => {
                self.pool_of.retain(|_, pool| *pool != key);
                self.pools.remove(&key);
                self.pools.extend(new.map(|new| (key, Pool::new(new, now))));
            }
        }
        Ok(())
    }

    /// Enqueues the PilotPool of a Job that was created, changed or deleted.
    pub fn job_changed(&mut self, key: &Key, jobs: &Jobs, work_queue: &mut WorkQueue) {
        let Some(name) = self.pool_of.get(key) else { return };
        work_queue.enqueue(name.of(Kind::PILOT_POOL));
        if let Some(pool) = self.pools.get_mut(name).filter(|_| jobs.get(&key.of(Kind::JOB)).is_none()) {
            pool.members.remove(key);
            pool.planned.remove(key);
            self.pool_of.remove(key);
        }
    }

    /// Enqueues every PilotPool, since any may depend on a queue that was edited.
    pub fn enqueue_all(&self, work_queue: &mut WorkQueue) {
        work_queue.extend(self.pools.keys().map(|pool| pool.of(Kind::PILOT_POOL)));
    }

    /// Reconciles the PilotPools that are in the batch, or whose Jobs are. Adds the objects to write to the batch.
    pub fn reconcile(&mut self, batch: &mut IndexSet<ObjectRef>, fleet: &MultiKueue, context: &mut Context) {
        let (home, now, work_queue) = (context.home, context.now.time, &mut context.work_queue);
        if self.pools.is_empty() {
            return;
        }
        let of_kind = |kind| batch.iter().filter(move |object| object.kind == kind);
        let jobs = of_kind(Kind::JOB).filter_map(|job| home.jobs.get(job));
        let mut due: IndexSet<_> = jobs.filter_map(|job| self.adopt(job)).collect();
        due.extend(of_kind(Kind::PILOT_POOL).map(|pool| pool.key.clone()));
        for key in due {
            let Some(pool) = self.pools.get_mut(&key) else { continue };
            let mut pool_context =
                pool::Context { home, fleet, now, requeue_times: Vec::new(), inspections: Vec::new() };
            self.pool_of.retain(|job, owner| *owner != key || pool.members.contains_key(job));
            pool.reconcile(&mut pool_context);
            for at in pool_context.requeue_times.into_iter().filter(|at| now < *at) {
                work_queue.requeue_at(key.of(Kind::PILOT_POOL), at);
            }
            self.inspections.extend(pool_context.inspections);
            self.pool_of.extend(pool.planned.keys().map(|job| (job.clone(), key.clone())));
            batch.extend(pool.planned.keys().chain(&pool.to_delete).map(|job| job.of(Kind::JOB)));
            batch.insert(key.of(Kind::PILOT_POOL));
        }
    }

    /// Records a Job as a member of the PilotPool that owns it, if any, and returns that PilotPool's key.
    fn adopt(&mut self, job: &Job) -> Option<Key> {
        let key = &job.meta.key;
        let owner = job.meta.controller.as_ref().filter(|owner| owner.is_a(Kind::PILOT_POOL))?;
        let pool =
            self.pools.get_mut(&key.sibling(&owner.name)).filter(|it| it.stored.meta.uid == owner.uid)?;
        let size = || Size::of_pod(job.first_template(), pool.stored.spec.gpu_resource());
        pool.members.entry(key.clone()).or_insert_with(size);
        pool.planned.remove(key);
        self.pool_of.insert(key.clone(), pool.stored.meta.key.clone());
        Some(pool.stored.meta.key.clone())
    }

    /// Returns the next write to a PilotPool's status, or the creation or deletion of one of its Jobs.
    pub fn next_write(&self, object: &ObjectRef, home: ManagerView, now: Timestamp) -> Option<Write> {
        let ObjectRef { kind, key } = object;
        if *kind == Kind::PILOT_POOL {
            return self.pools.get(key)?.status_write(home.scheduler.cache(), now);
        }
        let pool = self.pools.get(self.pool_of.get(key).filter(|_| *kind == Kind::JOB)?)?;
        match home.jobs.get(object) {
            Some(job) => pool.to_delete.contains(key).then(|| Write::delete(Lane::Lifecycle, &job.meta)),
            None => {
                let (size, builder) = pool.planned.get(key).zip(pool.builder())?;
                let manifest = size.map_or_else(|| builder.probe(), |size| builder.pilot(key.name(), size));
                // These Jobs would wait in their queue anyway, so writes for users' jobs go first.
                Some(Write::create(Lane::Cleanup, manifest))
            }
        }
    }

    /// Counts a Job that the API server refused to create as a failed pilot or a failed probe.
    pub fn write_failed(&mut self, failure: &WriteFailure, now: Timestamp, work_queue: &mut WorkQueue) {
        let WriteFailure { object, error, .. } = failure;
        let key = self.pool_of.get(&object.key).filter(|_| failure.is_final() && object.kind == Kind::JOB);
        let Some(pool) = key.and_then(|key| self.pools.get_mut(key)) else { return };
        let Some(size) = pool.planned.remove(&object.key) else { return };
        let problem = excerpt(&error.to_string());
        if size.is_some() {
            pool.history.record_failure(now, format!("A pilot was refused: {problem}."), now);
        } else {
            let result = Err(format!("its probe was refused: {problem}"));
            pool.probes.record(object.key.clone(), result, &pool.stored.spec, now);
        }
        work_queue.enqueue(pool.stored.meta.key.of(Kind::PILOT_POOL));
    }

    pub fn take_commands(&mut self) -> impl Iterator<Item = Command> {
        self.inspections.drain(..).map(|inspection| Command::Run(Task::InspectPilot(inspection)))
    }

    pub fn inspected(&mut self, inspection: Inspection, text: Result<String, String>, context: &mut Context) {
        let Inspection { pool: key, job, subject, .. } = inspection;
        let Some(pool) = self.pools.get_mut(&key) else { return };
        match (subject, text) {
            (InspectionKind::Probe { has_succeeded }, log) if pool.probes.reading.as_ref() == Some(&job) => {
                let log = log.map_err(|problem| format!("the probe's log cannot be read: {problem}"));
                let result = log.and_then(|log| probe::parse(&log, has_succeeded));
                pool.probes.record(job, result, &pool.stored.spec, context.now.time);
            }
            (InspectionKind::FailedPilot, Ok(log)) => pool.explain_failure(&log),
            (InspectionKind::StuckPilot, Ok(cause)) => pool.explain_stuck(&job, cause),
            (InspectionKind::StuckPilot, Err(problem)) => {
                pool.explain_stuck(&job, format!("its pod cannot be read: {problem}"));
            }
            _ => {}
        }
        context.work_queue.enqueue(key.of(Kind::PILOT_POOL));
    }

    pub fn statuses(
        &self,
        cache: &ConfigCache,
        now: Timestamp,
    ) -> impl Iterator<Item = (&Key, PilotPoolStatus)> {
        self.pools.iter().map(move |(key, pool)| (key, pool.status(cache, now)))
    }
}

/// A request for the runtime to read about a pilot or a probe: its log, or why its pod does not start.
pub struct Inspection {
    pub pool: Key,
    pub job: Key,
    /// The worker cluster that runs the Job, if any, and the Job's name there.
    pub location: (Option<Key>, Key),
    pub subject: InspectionKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum InspectionKind {
    /// The log of a probe that has ended.
    Probe { has_succeeded: bool },
    /// The log of a pilot that has failed.
    FailedPilot,
    /// Why the pod of a pilot that has quota does not run.
    StuckPilot,
}

#[cfg(test)]
mod tests;
