//! Workers, and dispatch to them.
//!
//! The engine names a cluster as it reserves quota. The Workload is offered there; when the worker admits it,
//! the cluster is recorded at home; and only then is the job copied. Everything is worked out from what is
//! stored on the two sides, so a restart at any step carries on from that step.
//!
//! This takes in signals and the time, and gives out orders.

mod adoption;
mod attempt;
mod compose;
mod copies;
mod dependencies;
mod dispatch;
mod dry_runs;
pub mod identity;
mod migration;
mod offer_updates;
mod placed;
mod prefilter;
mod quota;
pub mod rbac;
mod registry;
mod replicas;
mod report;
mod route;
mod status;
mod strays;
pub mod tasks;
mod worker;
mod worker_sync;

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use indexmap::IndexMap;
use jiff::Timestamp;
use roadstead_api::config::Configuration;
use roadstead_model::cluster::{
    Change, Failure, Key, Kind, Notification, Now, ObjectRef, Source, WorkQueue, Write,
};
use roadstead_model::messages::excerpt;

use self::adoption::Search;
use self::attempt::{Attempt, WritePolicy};
use self::copies::Copies;
use self::identity::Identity;
pub use self::identity::lease_name;
use self::migration::Migrations;
use self::prefilter::Prefilter;
pub use self::registry::REQUESTS_FAIL;
use self::registry::WorkerRegistry;
use self::replicas::Ranks;
pub use self::report::WorkerReport;
pub use self::route::{Credentials, Route, TokenSource};
pub use self::status::{CORDONED, DRAINED, LOST, STRAY_JOBS, TAKES_JOBS, stray_advice};
use self::strays::DeletedWorkloads;
use self::tasks::{PrefilterRequest, PrefilterResult};
#[cfg(test)]
pub use self::worker::UNBOUND_POD;
pub use self::worker::{Described, described};
use self::worker::{Rejections, View, Worker};
use self::worker_sync::WorkerSummary;
use crate::io::{Command, Task, WorkerConnection, WorkerEvent};
use crate::jobs::{Job, Jobs, KindRef};
use crate::workloads::Scheduler;

pub struct MultiKueue {
    registry: WorkerRegistry,
    /// How each worker stood at its latest review.
    summaries: HashMap<Key, WorkerSummary>,
    /// For each home Workload that is on offer or placed.
    attempts: IndexMap<Key, Vec<Attempt>>,
    /// For each one that has not been placed, and may be on a worker all the same.
    searches: IndexMap<Key, Search>,
    deleted: DeletedWorkloads,
    /// When this process noticed that the home cluster's store had gone back in time.
    restored_at: Option<Timestamp>,
    /// What the log has said of the fleets' settings.
    advice: BTreeSet<String>,
    migrations: Migrations,
    prefilter: Prefilter,
    ranks: Ranks,
    tasks: Vec<Task>,
}

/// The home cluster, as dispatch reads it.
#[derive(Clone, Copy)]
pub struct ManagerView<'a> {
    pub scheduler: &'a Scheduler,
    pub jobs: &'a Jobs,
}

impl MultiKueue {
    /// `home` identifies this cluster to its workers.
    pub fn new(config: &Configuration, home: String) -> Self {
        let identity = Identity { origin: config.multi_kueue.origin().into(), home };
        Self {
            registry: WorkerRegistry::new(config.namespace(), identity),
            summaries: HashMap::new(),
            attempts: IndexMap::new(),
            searches: IndexMap::new(),
            deleted: DeletedWorkloads::default(),
            restored_at: None,
            advice: BTreeSet::new(),
            migrations: Migrations::default(),
            prefilter: Prefilter::default(),
            ranks: Ranks::default(),
            tasks: Vec::new(),
        }
    }

    /// Forgets everything, and notes that the home cluster has been restored.
    pub fn after_restore(self, config: &Configuration, now: Now) -> Self {
        Self { restored_at: Some(now.time), ..Self::new(config, self.registry.identity.home) }
    }

    pub fn sources(config: &Configuration) -> [Source; 2] {
        [
            Source::all(Kind::MULTIKUEUE_CLUSTER),
            Source { namespace: Some(config.namespace().into()), ..Source::all(Kind::SECRET) },
        ]
    }

    /// Takes in a change to one of its `sources`.
    pub fn observe(&mut self, kind: Kind, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        self.registry.observe(kind, change, work_queue)
    }

    /// Watches the workers for copies of a kind of job, if it can have any.
    pub fn follow(&mut self, kind: &KindRef, work_queue: &mut WorkQueue) {
        if kind.can_run_on_workers() {
            self.registry.follow(kind, work_queue);
        }
    }

    /// Connects to every worker, and says whether each first try is over.
    pub fn connect(&mut self, now: Now) -> bool {
        let clusters: Vec<_> = self.registry.clusters.keys().cloned().collect();
        clusters.iter().for_each(|cluster| self.registry.connect(cluster, now));
        !self.registry.workers.values().any(Worker::is_connecting)
    }

    pub fn receive(
        &mut self,
        WorkerConnection { cluster, id }: WorkerConnection,
        event: WorkerEvent,
        home: ManagerView,
        now: Now,
        work_queue: &mut WorkQueue,
    ) {
        let Some(worker) = self.registry.workers.get_mut(&cluster).filter(|it| it.dial.number == id) else {
            return;
        };
        match event {
            WorkerEvent::CredentialsOutdated => worker.dial.route = None,
            WorkerEvent::Unusable(words) => worker.dial.unusable = Some(words),
            WorkerEvent::Io(signal) => match worker.receive(signal, now) {
                Some(Notification::Health(_) | Notification::Access) => {}
                Some(Notification::Rewound) => worker.dial.route = None,
                Some(Notification::DryRunPassed(object)) => {
                    worker.rejections.passed(&object, home_workload_of(&object, home.jobs));
                }
                Some(Notification::Failed(failure)) => {
                    self.write_failed(&cluster, &failure, home, now);
                    work_queue.enqueue(home_workload_of(&failure.object, home.jobs).of(Kind::WORKLOAD));
                }
                Some(Notification::Changed(kind, change)) => {
                    let object = change.key().of(kind);
                    match worker.observe(kind, change, now, work_queue) {
                        Ok(true) => {}
                        Ok(false) => return,
                        Err(error) => {
                            tracing::warn!(%cluster, %object, error, "cannot read an object on a worker")
                        }
                    }
                }
                None => return,
            },
        }
        work_queue.enqueue(cluster.of(Kind::MULTIKUEUE_CLUSTER));
    }

    pub fn prefiltered(
        &mut self,
        request: PrefilterRequest,
        result: PrefilterResult,
        now: Now,
        work_queue: &mut WorkQueue,
    ) {
        self.prefilter.hear(request, result, now, work_queue);
    }

    fn write_failed(
        &mut self,
        cluster: &Key,
        failure @ Failure { object, error, .. }: &Failure,
        home: ManagerView,
        now: Now,
    ) {
        tracing::warn!(%cluster, %object, %error, "a write to a worker failed");
        let workers = self.registry.workers.len();
        let Some(worker) = self.registry.workers.get_mut(cluster) else { return };
        if object.kind == Kind::MANAGER_LEASE {
            worker.lease.refusal =
                error.code().filter(|code| *code != 409).map(|_| excerpt(&error.to_string()));
        } else if let Some(workload) = home.scheduler.workload(home_workload_of(object, home.jobs)) {
            let attempts = self.attempts.get_mut(&workload.meta.key).into_iter().flatten();
            let is_copy_in_doubt = failure.in_doubt && object.kind != Kind::WORKLOAD;
            attempts.filter(|it| it.cluster == *cluster).for_each(|it| it.is_in_doubt |= is_copy_in_doubt);
            if !worker.last_view().has(object) && worker.is_live() && !worker.may_be_own(failure, now) {
                worker.rejections.failed(failure, workload, workers, now.steady);
            }
        } else if error.is_denial() || failure.is_final() {
            worker.others.probe_refused(object);
        }
    }

    /// Touches what the workers' writers have finished with, and the workers that are due for a review.
    pub fn release(&mut self, jobs: &Jobs, now: Now, work_queue: &mut WorkQueue) {
        for (cluster, worker) in &mut self.registry.workers {
            work_queue.extend(
                worker
                    .liveness
                    .review_at
                    .take_if(|at| *at <= now.steady)
                    .map(|_| cluster.of(Kind::MULTIKUEUE_CLUSTER)),
            );
            let released =
                worker.release(now).into_iter().filter(|object| object.kind != Kind::MANAGER_LEASE);
            work_queue.extend(released.map(|object| home_workload_of(&object, jobs).of(Kind::WORKLOAD)));
        }
    }

    /// The next write at home to what describes a fleet, or follows from one.
    pub fn config_write(
        &self,
        ObjectRef { kind, key }: &ObjectRef,
        home @ ManagerView { scheduler, .. }: ManagerView,
        now: Now,
    ) -> Option<Write> {
        let jobs_there = || self.job_counts(home).get(key).copied().unwrap_or_default();
        match *kind {
            Kind::MULTIKUEUE_CLUSTER => {
                status::worker(&self.registry, key, jobs_there, self.strays(key, now).count(), now)
            }
            Kind::ADMISSION_CHECK => status::check(&self.registry, scheduler.cache(), key, now),
            Kind::FLEET_POLICY => {
                status::policy(&self.registry, &self.prefilter, scheduler.cache(), key, now)
            }
            Kind::CLUSTER_QUEUE => quota::next_write(&self.registry, scheduler.cache(), key, now),
            _ => None,
        }
    }

    /// The next write to a job at home that has to do with where it runs.
    pub fn job_write(&self, job: &Job, home: ManagerView) -> Option<Write> {
        self.ranks.next_write(job, home)
    }

    /// Gives each live worker's writer the writes that are due. Without `home`, those are only its lease's.
    pub fn flush(&mut self, home: Option<ManagerView>, now: Now) {
        let Self { registry: WorkerRegistry { identity, clusters, workers, .. }, attempts, deleted, .. } =
            self;
        for (cluster, worker) in workers {
            let (identity, attempts, deleted, cluster_meta) =
                (&*identity, &*attempts, &*deleted, clusters.get(cluster).map(|it| &it.meta));
            let for_copies = home.map(|home| {
                move |worker: View, rejections: &Rejections, object: &ObjectRef| {
                    let copies = Copies { identity, cluster, cluster_meta, deleted, worker, home };
                    let workload =
                        worker.copy(object).map_or(home_workload_of(object, home.jobs), |it| &it.workload);
                    let attempt =
                        attempts.get(workload).into_iter().flatten().find(|it| it.cluster == *cluster);
                    let dry_run =
                        || rejections.is_due(object, workload, now.steady).then(|| copies.dry_run(object))?;
                    copies
                        .next_write(object, attempt.map_or(WritePolicy::Any, Attempt::write_policy), now.time)
                        .or_else(dry_run)
                }
            });
            worker.flush(now, for_copies);
        }
    }

    pub fn take_commands(&mut self, scheduler: &Scheduler, now: Now) -> Vec<Command> {
        self.start_due_prefilters(scheduler, now);
        self.registry.take_commands().into_iter().chain(self.tasks.drain(..).map(Command::Run)).collect()
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.registry
            .workers
            .values()
            .flat_map(|it| [it.connection.writer.wake_at(), it.liveness.review_at, it.rejections.wake_at()])
            .flatten()
            .chain(self.prefilter.cache.wake_at())
            .min()
    }
}

/// The home Workload on whose behalf an object is created on a worker.
fn home_workload_of<'a>(remote: &'a ObjectRef, jobs: &'a Jobs) -> &'a Key {
    jobs.get(remote).map_or(&remote.key, |job| &job.workload)
}
