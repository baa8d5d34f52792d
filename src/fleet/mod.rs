//! Workers, and dispatch to them.
//!
//! The engine names a cluster as it reserves quota. The Workload is offered there; when the worker admits it,
//! the cluster is recorded at home; and only then is the job copied. Everything is worked out from what is
//! stored on the two sides, so a restart at any step carries on from that step.
//!
//! Only `wires` has any I/O. The rest takes in signals and the time, and gives out orders.

mod attempt;
mod cargo;
mod compose;
mod copies;
mod dispatch;
mod errands;
mod identity;
mod migration;
mod muster;
mod orders;
mod quota;
mod replicas;
mod report;
pub mod rights;
mod roster;
mod status;
mod vetting;
mod wires;
mod worker;

use std::collections::HashMap;
use std::time::Instant;

use indexmap::IndexMap;
use roadstead_api::config::Configuration;

use self::attempt::Attempt;
use self::copies::Copies;
pub use self::errands::{Errand, Tidings};
use self::identity::Identity;
pub use self::identity::lease_name;
use self::migration::Migrations;
use self::muster::Muster;
pub use self::orders::{Credentials, Route, WorkerNews, WorkerOrder, WorkerSignal};
use self::replicas::Ranks;
pub use self::report::WorkerReport;
use self::roster::Roster;
pub use self::status::{CORDONED, DRAINED};
use self::vetting::Vetting;
pub use self::wires::{Allowed, Means, Runners, Switchboard, Wires, audience};
#[cfg(test)]
pub use self::worker::UNBOUND_POD;
use self::worker::Worker;
pub use self::worker::{Described, described};
use crate::admission::Admission;
use crate::cluster::{Agenda, Change, Failure, Key, Kind, News, Now, ObjectRef, Source, Write};
use crate::jobs::{Job, Jobs, KindRef, kinds};
use crate::model::words::excerpt;

pub struct Fleet {
    roster: Roster,
    /// How each worker stood at its latest review.
    musters: HashMap<Key, Muster>,
    /// For each home Workload that is on offer or placed.
    attempts: IndexMap<Key, Vec<Attempt>>,
    migrations: Migrations,
    vetting: Vetting,
    ranks: Ranks,
    errands: Vec<Errand>,
}

/// The home cluster, as dispatch reads it.
#[derive(Clone, Copy)]
pub struct Home<'a> {
    pub admission: &'a Admission,
    pub jobs: &'a Jobs,
}

impl Fleet {
    /// `home` identifies this cluster to its workers.
    pub fn new(config: &Configuration, home: String) -> Self {
        let identity = Identity { origin: config.multi_kueue.origin().into(), home };
        Self {
            roster: Roster::new(config.namespace(), identity),
            musters: HashMap::new(),
            attempts: IndexMap::new(),
            migrations: Migrations::default(),
            vetting: Vetting::default(),
            ranks: Ranks::default(),
            errands: Vec::new(),
        }
    }

    pub fn sources(config: &Configuration) -> [Source; 2] {
        [
            Source::all(Kind::WORKER),
            Source { namespace: Some(config.namespace().into()), ..Source::all(Kind::SECRET) },
        ]
    }

    /// Takes in a change to one of its `sources`.
    pub fn observe(&mut self, kind: Kind, change: Change, agenda: &mut Agenda) -> Result<(), String> {
        self.roster.observe(kind, change, agenda)
    }

    /// Watches the workers for copies of a kind of job, if it can have any.
    pub fn follow(&mut self, kind: &KindRef, agenda: &mut Agenda) {
        if kinds::can_travel(kind) {
            self.roster.follow(kind, agenda);
        }
    }

    /// Connects to every worker, and says whether each first try is over.
    pub fn connect(&mut self, now: Now) -> bool {
        let clusters: Vec<_> = self.roster.clusters.keys().cloned().collect();
        clusters.iter().for_each(|cluster| self.roster.connect(cluster, now));
        !self.roster.workers.values().any(Worker::is_connecting)
    }

    pub fn receive(
        &mut self,
        WorkerSignal { cluster, link, news }: WorkerSignal,
        jobs: &Jobs,
        now: Now,
        agenda: &mut Agenda,
    ) {
        let Some(worker) = self.roster.workers.get_mut(&cluster).filter(|it| it.dial.number == link) else {
            return;
        };
        match news {
            WorkerNews::Outdated => worker.dial.route = None,
            WorkerNews::Unusable(words) => worker.dial.unusable = Some(words),
            WorkerNews::Signal(signal) => match worker.receive(signal, now) {
                Some(News::Health(_) | News::Access) => {}
                Some(News::Failed(failure)) => self.write_failed(&cluster, &failure, jobs, agenda),
                Some(News::Changed(kind, change)) => {
                    let object = change.key().of(kind);
                    match worker.observe(kind, change, now, agenda) {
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
        agenda.touch(cluster.of(Kind::WORKER));
    }

    pub fn hear(&mut self, tidings: Tidings, now: Now, agenda: &mut Agenda) {
        match tidings {
            Tidings::Vetted(query, answer) => self.vetting.hear(query, answer, now, agenda),
            Tidings::Delivered(consignment, outcome) => self.delivered(consignment, outcome, now, agenda),
        }
    }

    fn write_failed(
        &mut self,
        cluster: &Key,
        failure @ Failure { object, error, .. }: &Failure,
        jobs: &Jobs,
        agenda: &mut Agenda,
    ) {
        tracing::warn!(%cluster, %object, %error, "a write to a worker failed");
        let Some(worker) = self.roster.workers.get_mut(cluster) else { return };
        if object.kind == Kind::MANAGER_LEASE {
            worker.lease.refusal =
                error.code().filter(|code| *code != 409).map(|_| excerpt(&error.to_string()));
        } else if !worker.last_view().has(object) {
            let workload = home_workload_of(object, jobs);
            let attempts = self.attempts.get_mut(workload).into_iter().flatten();
            attempts.filter(|it| it.cluster == *cluster).for_each(|attempt| attempt.creation_failed(failure));
            agenda.touch(workload.of(Kind::WORKLOAD));
        }
    }

    /// Touches what the workers' writers have finished with, and the workers that are due for a review.
    pub fn release(&mut self, jobs: &Jobs, now: Now, agenda: &mut Agenda) {
        for (cluster, worker) in &mut self.roster.workers {
            agenda.extend(
                worker.pulse.review_at.take_if(|at| *at <= now.steady).map(|_| cluster.of(Kind::WORKER)),
            );
            let released =
                worker.release(now).into_iter().filter(|object| object.kind != Kind::MANAGER_LEASE);
            agenda.extend(released.map(|object| home_workload_of(&object, jobs).of(Kind::WORKLOAD)));
        }
    }

    /// The next write at home to what describes a fleet, or follows from one.
    pub fn declaration_write(
        &self,
        ObjectRef { kind, key }: &ObjectRef,
        admission: &Admission,
        now: Now,
    ) -> Option<Write> {
        let jobs_there =
            || self.attempts.values().flatten().filter(|attempt| attempt.cluster == *key).count();
        match *kind {
            Kind::WORKER => status::worker(&self.roster, key, jobs_there, now),
            Kind::ADMISSION_CHECK => status::check(&self.roster, admission.declared(), key, now),
            Kind::FLEET_POLICY => status::policy(&self.roster, &self.vetting, admission.declared(), key, now),
            Kind::CLUSTER_QUEUE => quota::next_write(&self.roster, admission.declared(), key, now),
            _ => None,
        }
    }

    /// The next write to a job at home that has to do with where it runs.
    pub fn job_write(&self, job: &Job, home: Home) -> Option<Write> {
        self.ranks.next_write(job, home)
    }

    /// Gives each live worker's writer the writes that are due.
    pub fn flush(&mut self, home: Home, now: Now) {
        let Roster { identity, workers, .. } = &mut self.roster;
        for (cluster, worker) in workers {
            worker.flush(now, |worker, object| {
                let mut attempts =
                    self.attempts.get(home_workload_of(object, home.jobs)).into_iter().flatten();
                let is_halted = attempts.any(|attempt| attempt.cluster == *cluster && attempt.is_halted());
                Copies { identity, cluster, worker, home }.next_write(object, is_halted, now.time)
            });
        }
    }

    pub fn take_orders(&mut self) -> Vec<WorkerOrder> {
        self.roster.take_orders()
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.roster
            .workers
            .values()
            .flat_map(|it| [it.link.writer.wake_at(), it.pulse.review_at])
            .flatten()
            .chain(self.vetting.cases.wake_at())
            .min()
    }
}

/// The home Workload on whose behalf an object is created on a worker.
fn home_workload_of<'a>(remote: &'a ObjectRef, jobs: &'a Jobs) -> &'a Key {
    jobs.get(remote).map_or(&remote.key, |job| &job.workload)
}
