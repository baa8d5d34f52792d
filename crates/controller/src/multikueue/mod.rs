//! The manager's side of MultiKueue: the connections to worker clusters, and the dispatch of jobs to them.
//!
//! The *home* cluster is the manager's own, where users submit. A job reaches a worker in these steps:
//!
//! 1. **Offer.** The engine names a worker as it reserves quota, and the manager creates a Workload there: the *offer*.
//!    Kueue's dispatchers name several workers, whose offers compete.
//! 2. **Accept.** The worker admits the offer. The manager then sends the job's `dependencies`, such as ConfigMaps.
//! 3. **Place.** The worker's name is stored at home, in the Workload's `status.clusterName` and `status.placement`.
//! 4. **Copy.** Only then is the job created on the worker: the *copy*. So a job starts in one cluster only.
//! 5. **Withdraw.** When the job ends or is evicted, or the worker fails it, the copy is deleted and then the offer.
//!    An evicted job keeps its quota until both are gone. A finished copy stays for a while, for its logs.
//!
//! One run through the steps is an *attempt*. Offers and copies are annotated with the home Workload's UID and the
//! attempt's number, so a leftover is never taken for current. Every step is derived from what the two clusters store,
//! so a manager that restarts carries on from the same step.
//!
//! | Question | Module |
//! |---|---|
//! | Which workers could run this job? | `prefilter`, `dry_runs` |
//! | What should be created or deleted on a worker? | `copies`, `compose` |
//! | How does an elastic job change size on its worker? | `resize` |
//! | Has the worker accepted, refused or lost the job? | `attempt`, fed by `dispatch` |
//! | May the job run elsewhere while its worker is unreachable? | `attempt::Limits`, and `worker::lease` for fencing |
//! | What becomes of a job on a worker that home has no record of? | `strays`, `adoption` |
//! | What is known about a worker? | `registry`, `worker`. `worker_sync` passes it to the engine |

mod adoption;
mod attempt;
mod cluster_profiles;
mod compose;
mod copies;
mod dependencies;
mod dispatch;
mod dry_runs;
pub mod identity;
mod migration;
mod prefilter;
mod quota;
pub mod rbac;
mod registry;
mod replicas;
mod report;
mod resize;
mod status;
mod strays;
pub mod tasks;
mod worker;
mod worker_io;
mod worker_sync;

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use indexmap::IndexMap;
use jiff::Timestamp;
use roadstead_api::config::Configuration;
use roadstead_model::cluster::{Key, Kind, Now, Source, WorkQueue};

use self::adoption::Search;
use self::attempt::Attempt;
use self::cluster_profiles::ClusterProfiles;
use self::identity::Identity;
pub use self::identity::lease_name;
use self::migration::Migrations;
use self::prefilter::Prefilter;
use self::registry::WorkerRegistry;
pub use self::registry::{Credentials, REQUESTS_FAIL, Route, TokenSource};
use self::replicas::DeletionCosts;
pub use self::report::WorkerReport;
pub use self::status::{CORDONED, DRAINED, LOST, STRAY_JOBS, TAKES_JOBS, stray_advice};
use self::strays::DeletedWorkloads;
#[cfg(test)]
pub use self::worker::UNBOUND_POD;
use self::worker::Worker;
pub use self::worker::{ParsedSnapshot, parse_snapshot};
use self::worker_sync::WorkerSummary;
use crate::io::{Command, Task};
use crate::jobs::KindRef;
use crate::workloads::Scheduler;

#[derive(Default)]
pub struct MultiKueue {
    pub(crate) registry: WorkerRegistry,
    /// The state of each worker at its latest sync.
    summaries: HashMap<Key, WorkerSummary>,
    /// The attempts of each home Workload that is offered or placed.
    attempts: IndexMap<Key, Vec<Attempt>>,
    /// The Workloads that are not placed, and may have a copy on a worker all the same.
    searches: IndexMap<Key, Search>,
    deleted: DeletedWorkloads,
    /// When this process noticed that the home cluster had been restored from a backup.
    restored_at: Option<Timestamp>,
    /// The warnings about fleets' settings that have been logged.
    logged_warnings: BTreeSet<String>,
    migrations: Migrations,
    prefilter: Prefilter,
    pub(crate) deletion_costs: DeletionCosts,
    tasks: Vec<Task>,
}

impl MultiKueue {
    /// Starts with no workers. `home` identifies this cluster to its workers.
    pub fn new(config: &Configuration, home: String) -> Self {
        let identity = Identity { origin: config.multi_kueue.origin().into(), home };
        Self { registry: WorkerRegistry::new(config, identity), ..Self::default() }
    }

    /// Forgets everything, and records that the home cluster has been restored.
    pub fn after_restore(self, config: &Configuration, now: Now) -> Self {
        Self { restored_at: Some(now.time), ..Self::new(config, self.registry.identity.home) }
    }

    pub fn sources(config: &Configuration) -> impl Iterator<Item = Source> + use<> {
        let secrets = Source { namespace: Some(config.namespace().into()), ..Source::all(Kind::SECRET) };
        [Source::all(Kind::MULTIKUEUE_CLUSTER), secrets].into_iter().chain(ClusterProfiles::source(config))
    }

    /// Watches the workers for copies of a kind of job, if that kind can run on workers.
    pub fn watch_job_kind(&mut self, kind: &KindRef, work_queue: &mut WorkQueue) {
        if kind.can_run_on_workers() {
            self.registry.watch_kind(kind, work_queue);
        }
    }

    /// Connects to every worker. Returns true once every first connection has succeeded or failed.
    pub fn connect_to_workers(&mut self, now: Now) -> bool {
        for cluster in Vec::from_iter(self.registry.clusters.keys().cloned()) {
            self.registry.sync_connection(&cluster, now);
        }
        !self.registry.workers.values().any(Worker::is_connecting)
    }

    pub fn take_commands(&mut self, scheduler: &Scheduler, now: Now) -> Vec<Command> {
        self.start_due_prefilters(scheduler, now);
        self.registry.take_commands().into_iter().chain(self.tasks.drain(..).map(Command::Run)).collect()
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.registry.workers.values().filter_map(Worker::wake_at).chain(self.prefilter.cache.wake_at()).min()
    }
}
