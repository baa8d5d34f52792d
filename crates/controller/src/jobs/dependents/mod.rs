//! Jobs that wait for other jobs. This module finds the jobs that a *dependent* names, its *targets*, and the engine
//! decides what follows from their outcomes.
//!
//! A target's outcome is read from the target itself. It is written to the dependent's Workload only when the target is
//! deleted, and a finalizer keeps the target until then. So a pipeline whose jobs are kept costs no writes to statuses.

mod deleted;
mod resolve;
mod target;

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_engine::{Dependencies, Requirement};
use roadstead_model::after;
use roadstead_model::cluster::{Key, Kind, ObjectRef, WorkQueue, Write};
use roadstead_model::queues::matches_labels;

use self::deleted::DeletedJobs;
use self::resolve::Resolver;
pub use self::target::Target;
use super::{Job, Jobs, is_from_manager};
use crate::workloads::{self, DependencyReport, Scheduler, Workload};

/// Finds Workloads, among the scheduler's or among those of a plan.
pub trait WorkloadLookup {
    fn workload(&self, key: &Key) -> Option<&Workload>;
}

impl WorkloadLookup for Scheduler {
    fn workload(&self, key: &Key) -> Option<&Workload> {
        self.workload(key)
    }
}

impl WorkloadLookup for HashMap<Key, Workload> {
    fn workload(&self, key: &Key) -> Option<&Workload> {
        self.get(key)
    }
}

#[derive(Default)]
pub struct Dependents {
    /// By the key of the dependent's Workload.
    waiting: HashMap<Key, Dependent>,
    /// The dependents that name a job, by the job's namespace and name, whether or not the job exists.
    by_name: HashMap<Key, BTreeSet<Key>>,
    /// The dependents that need each target kept.
    keeping: HashMap<ObjectRef, BTreeSet<Key>>,
    /// The dependents whose selectors may yet match new jobs.
    selecting: BTreeSet<Key>,
    deleted: DeletedJobs,
}

#[derive(Default)]
struct Dependent {
    report: Arc<DependencyReport>,
    names: BTreeSet<Key>,
    /// The targets whose outcomes would be lost with them.
    kept: BTreeSet<ObjectRef>,
    /// The jobs of each selector that is settled, by its text.
    selected: HashMap<String, Vec<ObjectRef>>,
    open_selectors: Vec<Vec<Requirement>>,
    wake_at: Option<Timestamp>,
}

impl Dependents {
    pub fn report(&self, workload: &Key) -> Option<Arc<DependencyReport>> {
        self.waiting.get(workload).map(|dependent| dependent.report.clone())
    }

    /// Enqueues the dependents of the job that has this namespace and name.
    pub fn enqueue_for(&self, job: &Key, work_queue: &mut WorkQueue) {
        work_queue.extend(self.by_name.get(job).into_iter().flatten().map(|key| key.of(Kind::WORKLOAD)));
    }

    /// Enqueues the dependents that a new version of a job concerns.
    pub(super) fn observe_job(&self, old: Option<&Job>, job: &Job, work_queue: &mut WorkQueue) {
        let state =
            |job: &Job| (job.ended.is_some(), job.meta.deleting, job.meta.created, job.workload.clone());
        if self.waiting.is_empty()
            || old.is_some_and(|old| state(old) == state(job) && old.meta.labels == job.meta.labels)
        {
            return;
        }
        self.enqueue_for(&job.meta.key, work_queue);
        if job.shares_workload() {
            self.enqueue_for(&job.workload, work_queue);
        }
        let selects = |key: &&Key| {
            let mut selectors =
                self.waiting.get(*key).into_iter().flat_map(|dependent| &dependent.open_selectors);
            key.namespace() == job.meta.key.namespace() && selectors.any(|it| matches_labels(&job.meta, it))
        };
        work_queue.extend(self.selecting.iter().filter(selects).map(|key| key.of(Kind::WORKLOAD)));
    }

    pub fn remember(&mut self, target: Target, now: Timestamp, work_queue: &mut WorkQueue) {
        self.enqueue_for(&target.object.key, work_queue);
        self.deleted.add(target, now);
    }

    /// Returns the write that adds or removes the finalizer which keeps a job for its dependents.
    pub fn finalizer_write(&self, job: &Job) -> Option<Write> {
        let is_kept = !self.keeping.is_empty() && self.keeping.contains_key(&job.object());
        let can_change = !(job.kind.is_external() || is_kept && job.meta.deleting);
        can_change.then(|| Write::finalizer(&job.meta, keys::AWAITED, is_kept))?
    }

    fn put(&mut self, key: &Key, old: Dependent, new: Option<Dependent>, work_queue: &mut WorkQueue) {
        let nothing = Dependent::default();
        let Dependent { names, kept, open_selectors, wake_at, .. } = new.as_ref().unwrap_or(&nothing);
        reindex(&mut self.by_name, key, &old.names, names);
        reindex(&mut self.keeping, key, &old.kept, kept);
        work_queue.extend(old.kept.symmetric_difference(kept).cloned());
        _ = if open_selectors.is_empty() {
            self.selecting.remove(key)
        } else {
            self.selecting.insert(key.clone())
        };
        wake_at.iter().for_each(|at| work_queue.requeue_at(key.of(Kind::WORKLOAD), *at));
        self.waiting.extend(new.map(|new| (key.clone(), new)));
    }
}

fn reindex<K: Clone + Ord + Hash>(
    index: &mut HashMap<K, BTreeSet<Key>>,
    key: &Key,
    old: &BTreeSet<K>,
    new: &BTreeSet<K>,
) {
    for dropped in old.difference(new) {
        if index.get_mut(dropped).is_some_and(|dependents| dependents.remove(key) && dependents.is_empty()) {
            index.remove(dropped);
        }
    }
    new.difference(old).for_each(|added| _ = index.entry(added.clone()).or_default().insert(key.clone()));
}

/// True until a Workload has had quota. A manager has checked the dependencies of its offers.
fn awaits_dependencies(Workload { meta, status, .. }: &Workload) -> bool {
    let were_met = status.dependencies.as_ref().is_some_and(|dependencies| dependencies.met);
    let has_run = status.reservation().is_some() || status.accumulated_past_execution_time_seconds.is_some();
    !were_met && !has_run && !status.is_finished() && !is_from_manager(meta)
}

fn is_dependent(job: &Job, workloads: &dyn WorkloadLookup) -> bool {
    after::has_any(&job.meta)
        && job.ended.is_none()
        && !job.meta.deleting
        && workloads.workload(&job.workload).is_none_or(awaits_dependencies)
}

impl Jobs {
    /// Returns what a job waits for, on the assumption that no further job is about to be created.
    pub fn settled_dependencies(&self, job: &Job, workloads: &dyn WorkloadLookup) -> Option<Dependencies> {
        let resolve = || Resolver::new(self, workloads, job, None, Timestamp::MAX).resolve();
        is_dependent(job, workloads).then(|| Dependencies::clone(&resolve().report.dependencies))
    }

    /// Finds the targets of the job that refers to this Workload, if the job has dependencies.
    pub(super) fn reconcile_dependent(
        &mut self,
        key: &Key,
        scheduler: &Scheduler,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) {
        let old = self.dependents.waiting.remove(key);
        let new = self
            .referring_to(key)
            .next()
            .filter(|job| is_dependent(job, scheduler))
            .map(|job| Resolver::new(self, scheduler, job, old.as_ref(), now).resolve());
        if old.is_some() || new.is_some() {
            self.dependents.put(key, old.unwrap_or_default(), new, work_queue);
        }
    }

    /// Enqueues the dependents of a Workload's job. `new` is `None` if the Workload has been deleted.
    pub fn observe_workload(
        &mut self,
        old: &Workload,
        new: Option<&Workload>,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) {
        let is_group = workloads::is_for_pod_group(&old.meta);
        match new {
            None if is_group => {
                self.dependents.remember(Target::of_group(&old.meta.key, Some(old), None), now, work_queue)
            }
            Some(new) if new.status.is_finished() && !old.status.is_finished() => {
                let name = new.meta.controller.as_ref().map_or(new.meta.key.name(), |job| &job.name);
                self.dependents.enqueue_for(&new.meta.key.sibling(name), work_queue);
            }
            _ => {}
        }
    }
}
