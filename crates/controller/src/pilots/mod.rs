//! PilotPools: keeps HTCondor pilots in a queue, as ordinary Jobs.
//!
//! Nothing here talks to HTCondor, or reads a token.

mod claims;
mod demand;
mod environment;
mod inspection;
mod manifests;
mod phase;
mod pool;
mod probe;
mod record;
mod size;
mod status;
mod supply;

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use jiff::Timestamp;
use roadstead_api::pilots::PilotPoolStatus;
use roadstead_model::cluster::{Change, Failure, Key, Kind, Lane, ObjectRef, Source, WorkQueue, Write};
use roadstead_model::messages::excerpt;

pub use self::inspection::{Inspection, InspectionKind};
pub use self::manifests::Maker;
use self::pool::{PilotPool, Pool, Review};
use self::size::Size;
use crate::config_cache::ConfigCache;
use crate::io::{Command, Task};
use crate::jobs::{Job, Jobs};
use crate::multikueue::{ManagerView, MultiKueue};

#[derive(Default)]
pub struct Pilots {
    pools: BTreeMap<Key, Pool>,
    /// For each Job that is a pool's, or is about to be.
    pool_of: HashMap<Key, Key>,
    readings: Vec<Inspection>,
}

impl Pilots {
    pub fn source() -> Source {
        Source::all(Kind::PILOT_POOL)
    }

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
            // The garbage collector removes the Jobs of one that has gone.
            (_, new) => {
                self.pool_of.retain(|_, pool| *pool != key);
                self.pools.remove(&key);
                self.pools.extend(new.map(|new| (key, Pool::new(new, now))));
            }
        }
        Ok(())
    }

    /// Hears that a Job has been made, changed or deleted.
    pub fn job_changed(&mut self, key: &Key, jobs: &Jobs, work_queue: &mut WorkQueue) {
        let Some(name) = self.pool_of.get(key) else { return };
        work_queue.enqueue(name.of(Kind::PILOT_POOL));
        if let Some(pool) = self.pools.get_mut(name).filter(|_| jobs.get(&key.of(Kind::JOB)).is_none()) {
            pool.members.remove(key);
            pool.planned.remove(key);
            self.pool_of.remove(key);
        }
    }

    /// Any of them may depend on a queue that has been edited.
    pub fn refresh(&self, work_queue: &mut WorkQueue) {
        work_queue.extend(self.pools.keys().map(|pool| pool.of(Kind::PILOT_POOL)));
    }

    /// Looks at the pools that were touched, or whose Jobs were, and touches what is to be written.
    pub fn review(
        &mut self,
        touched: &mut IndexSet<ObjectRef>,
        (home, fleet): (ManagerView, &MultiKueue),
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) {
        if self.pools.is_empty() {
            return;
        }
        let jobs = touched.iter().filter(|it| it.kind == Kind::JOB).filter_map(|it| home.jobs.get(it));
        let mut due: IndexSet<_> = jobs.filter_map(|job| self.enlist(job)).collect();
        due.extend(touched.iter().filter(|it| it.kind == Kind::PILOT_POOL).map(|it| it.key.clone()));
        for key in due {
            let Some(pool) = self.pools.get_mut(&key) else { continue };
            let mut review = Review { home, fleet, now, alarms: Vec::new(), readings: Vec::new() };
            self.pool_of.retain(|job, of| *of != key || pool.members.contains_key(job));
            pool.review(&mut review);
            review
                .alarms
                .into_iter()
                .filter(|at| now < *at)
                .for_each(|at| work_queue.requeue_at(key.of(Kind::PILOT_POOL), at));
            self.readings.extend(review.readings);
            self.pool_of.extend(pool.planned.keys().map(|job| (job.clone(), key.clone())));
            touched.extend(pool.planned.keys().chain(&pool.unwanted).map(|job| job.of(Kind::JOB)));
            touched.insert(key.of(Kind::PILOT_POOL));
        }
    }

    /// Returns its pool, if it has one.
    fn enlist(&mut self, job: &Job) -> Option<Key> {
        let (key, owner) =
            (&job.meta.key, job.meta.controller.as_ref().filter(|it| it.is_a(Kind::PILOT_POOL))?);
        let pool =
            self.pools.get_mut(&key.sibling(&owner.name)).filter(|it| it.stored.meta.uid == owner.uid)?;
        let size = || Size::of_pod(job.first_template(), pool.stored.spec.gpu_resource());
        pool.members.entry(key.clone()).or_insert_with(size);
        pool.planned.remove(key);
        self.pool_of.insert(key.clone(), pool.stored.meta.key.clone());
        Some(pool.stored.meta.key.clone())
    }

    /// The next write to a pool, or the one that makes or deletes one of its Jobs.
    pub fn next_write(
        &self,
        ObjectRef { kind, key }: &ObjectRef,
        home: ManagerView,
        now: Timestamp,
    ) -> Option<Write> {
        if *kind == Kind::PILOT_POOL {
            return self.pools.get(key)?.status_write(home.scheduler.cache(), now);
        }
        let pool = self.pools.get(self.pool_of.get(key).filter(|_| *kind == Kind::JOB)?)?;
        match home.jobs.get(&key.of(Kind::JOB)) {
            Some(job) => pool.unwanted.contains(key).then(|| Write::delete(Lane::Lifecycle, &job.meta)),
            None => {
                let (size, maker) = pool.planned.get(key).zip(pool.maker())?;
                // They wait anyway, so they are made only when no owner's job is waiting to be written.
                Some(Write::create(
                    Lane::Cleanup,
                    size.map_or_else(|| maker.probe(), |size| maker.pilot(key.name(), size)),
                ))
            }
        }
    }

    pub fn write_failed(
        &mut self,
        failure @ Failure { object, error, .. }: &Failure,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) -> Option<()> {
        let is_final = failure.is_final();
        let pool = self
            .pools
            .get_mut(self.pool_of.get(&object.key).filter(|_| is_final && object.kind == Kind::JOB)?)?;
        let problem = excerpt(&error.to_string());
        match pool.planned.remove(&object.key)? {
            Some(_) => pool.record.failed(now, format!("A pilot was refused: {problem}."), now),
            None => pool.lookout.hear(
                object.key.clone(),
                Err(format!("its probe was refused: {problem}")),
                &pool.stored.spec,
                now,
            ),
        }
        work_queue.enqueue(pool.stored.meta.key.of(Kind::PILOT_POOL));
        Some(())
    }

    pub fn take_commands(&mut self) -> impl Iterator<Item = Command> {
        self.readings.drain(..).map(|inspection| Command::Run(Task::InspectPilot(inspection)))
    }

    pub fn inspected(
        &mut self,
        reading: Inspection,
        text: Result<String, String>,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) {
        let Inspection { pool: key, job, subject, .. } = reading;
        let Some(pool) = self.pools.get_mut(&key) else { return };
        match (subject, text) {
            (InspectionKind::Probe { has_succeeded }, log) if pool.lookout.reading.as_ref() == Some(&job) => {
                let log = log.map_err(|problem| format!("the probe's log cannot be read: {problem}"));
                pool.lookout.hear(
                    job,
                    log.and_then(|it| probe::parse(&it, has_succeeded)),
                    &pool.stored.spec,
                    now,
                );
            }
            (InspectionKind::FailedPilot, Ok(log)) => pool.hear_of_failed(&log),
            (InspectionKind::StuckPilot, Ok(cause)) => pool.hear_of_stuck(&job, cause),
            (InspectionKind::StuckPilot, Err(problem)) => {
                pool.hear_of_stuck(&job, format!("its pod cannot be read: {problem}"));
            }
            _ => {}
        }
        work_queue.enqueue(key.of(Kind::PILOT_POOL));
    }

    pub fn statuses(
        &self,
        cache: &ConfigCache,
        now: Timestamp,
    ) -> impl Iterator<Item = (&Key, PilotPoolStatus)> {
        self.pools.iter().map(move |(key, pool)| (key, pool.status(cache, now)))
    }
}

#[cfg(test)]
mod tests;
