//! Workers, and dispatch to them.
//!
//! The engine names a cluster as it reserves quota. The Workload is offered there; when the worker admits it,
//! the cluster is recorded at home; and only then is the job copied. Everything is worked out from what is
//! stored on the two sides, so a restart at any step carries on from that step.

mod attempt;
mod copies;
mod kubeconfig;
mod roster;
mod status;
mod worker;

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::config::Configuration;
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::attempt::{Attempt, Feedback, Sighting};
use self::copies::{Copies, Identity};
use self::roster::Roster;
use self::worker::Dialer;
pub use self::worker::WorkerSignal;
use crate::admission::{Admission, Verdict, Workload, job_kind};
use crate::cluster::{
    Agenda, Change, Failure, Health, Key, Kind, News, Note, ObjectRef, Source, Write, WriteCounter,
};
use crate::jobs::{Job, Jobs, KindRef, Remote};

pub struct Fleet {
    identity: Identity,
    lost_timeout: SignedDuration,
    roster: Roster,
    /// For each home Workload that is on offer or placed.
    attempts: HashMap<Key, Attempt>,
}

/// The home cluster, as dispatch reads it.
#[derive(Clone, Copy)]
pub struct Home<'a> {
    pub admission: &'a Admission,
    pub jobs: &'a Jobs,
}

impl Fleet {
    /// `home` identifies this cluster to its workers.
    pub fn new(
        config: &Configuration,
        home: String,
        signals: mpsc::Sender<WorkerSignal>,
        counter: WriteCounter,
    ) -> Self {
        let identity = Identity { origin: config.multi_kueue.origin().into(), home };
        let dialer = Dialer::new(identity.clone(), signals, counter);
        Self {
            identity,
            lost_timeout: config.multi_kueue.worker_lost_timeout(),
            roster: Roster::new(config.namespace(), dialer),
            attempts: HashMap::new(),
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
        if kind.description().managed_by.is_some() || kind.kind() == Kind::POD {
            self.roster.follow(kind, agenda);
        }
    }

    /// Takes in a signal from a worker's link.
    pub fn receive(&mut self, signal: WorkerSignal, jobs: &Jobs, agenda: &mut Agenda) {
        let cluster = signal.cluster.clone();
        let Some(worker) = self.roster.workers.get_mut(&cluster) else { return };
        match worker.receive(signal) {
            Some(News::Changed(kind, change)) => worker.observe(kind, change, agenda),
            Some(News::Health(_) | News::Access) => agenda.touch(cluster.of(Kind::WORKER)),
            Some(News::Failed(failure)) if !worker.has(&failure.object) => {
                self.creation_failed(&cluster, failure, jobs, agenda)
            }
            Some(News::Failed(Failure { object, error, .. })) => {
                tracing::warn!(%cluster, %object, %error, "a write to a worker failed")
            }
            None => {}
        }
    }

    fn creation_failed(&mut self, cluster: &Key, failure: Failure, jobs: &Jobs, agenda: &mut Agenda) {
        tracing::warn!(
            %cluster,
            object = %failure.object,
            error = %failure.error,
            "a worker did not take a copy"
        );
        let workload = home_workload_of(&failure.object, jobs);
        if let Some(attempt) = self.attempts.get_mut(workload).filter(|attempt| attempt.cluster == *cluster) {
            attempt.creation_failed(&failure);
            agenda.touch(workload.of(Kind::WORKLOAD));
        }
    }

    /// Touches what the workers' writers have finished with.
    pub fn release(&mut self, jobs: &Jobs, agenda: &mut Agenda) {
        for worker in self.roster.workers.values_mut() {
            agenda.extend(
                worker.release().iter().map(|object| home_workload_of(object, jobs).of(Kind::WORKLOAD)),
            );
        }
    }

    /// Connects to a touched worker, or disconnects from it, and touches all that depends on it.
    pub fn review_worker(
        &mut self,
        cluster: &Key,
        admission: &mut Admission,
        now: Timestamp,
        agenda: &mut Agenda,
    ) {
        if self.roster.review(cluster, now, agenda) {
            admission.cluster_connected(cluster, self.roster.live(cluster).is_some());
            admission.cluster_lacks(
                cluster,
                self.roster.unserved(cluster).into_iter().map(|(kind, _)| kind).collect(),
            );
            agenda.extend(admission.declared().checks.keys().map(|check| check.of(Kind::ADMISSION_CHECK)));
            let there = self.attempts.iter().filter(|(_, attempt)| attempt.cluster == *cluster);
            agenda.extend(there.map(|(workload, _)| workload.of(Kind::WORKLOAD)));
        }
    }

    /// Judges a touched Workload's attempt, and has its copies looked at. Returns any news for its job.
    pub fn review_workload(
        &mut self,
        key: &Key,
        admission: &mut Admission,
        jobs: &Jobs,
        now: Timestamp,
        agenda: &mut Agenda,
    ) -> Option<Note> {
        let feedback = self.judge(key, Home { admission, jobs }, now, agenda);
        let destination = self.attempts.get(key).map(|attempt| &attempt.cluster);
        for (cluster, worker) in &mut self.roster.workers {
            worker.touch_copies_of(key, jobs, destination == Some(cluster));
        }
        let cluster = destination?;
        match feedback? {
            Feedback::Accepted => admission.cluster_accepted(cluster, key, now),
            Feedback::Refused { refusal, alone } => {
                tracing::info!(
                    workload = %key,
                    %cluster,
                    reason = &*refusal.reason,
                    "moving on from a worker"
                );
                admission.cluster_refused(cluster, key, refusal, alone, now);
            }
            Feedback::OutOfReach => {
                let (name, timeout) = (cluster.name(), self.lost_timeout);
                let message = format!(
                    "Worker cluster {name:?} is out of reach, so the status here is stale. If that lasts for \
                     {timeout:#}, the job is run elsewhere."
                );
                return Some(
                    jobs.owners(admission.workload(key)?)
                        .next()?
                        .note("WorkerUnreachable", &message)
                        .warning(),
                );
            }
        }
        None
    }

    fn judge(&mut self, key: &Key, home: Home, now: Timestamp, agenda: &mut Agenda) -> Option<Feedback> {
        let old = self.attempts.remove(key);
        let workload = home.admission.workload(key)?;
        let fresh = Attempt::of(workload)?;
        let mut attempt = old.filter(|old| old.is_same_as(&fresh)).unwrap_or(fresh);
        let sighting = self.sight(&attempt.cluster, workload, home);
        let feedback = attempt.judge(workload, &sighting, self.lost_timeout, now);
        if let Some(at) = attempt.wake_at(now) {
            agenda.touch_at(key.of(Kind::WORKLOAD), at);
        }
        self.attempts.insert(key.clone(), attempt);
        feedback
    }

    fn sight<'a>(&'a self, cluster: &Key, workload: &'a Workload, home: Home<'a>) -> Sighting<'a> {
        let Some(worker) = self.roster.live(cluster) else {
            let connecting = self
                .roster
                .workers
                .get(cluster)
                .is_some_and(|worker| worker.health() == Some(&Health::Connecting));
            return Sighting::Unreachable { connecting };
        };
        let copies = Copies { identity: &self.identity, cluster, worker, home };
        let kind = job_kind(workload);
        let unserved =
            self.roster.unserved(cluster).into_iter().find(|(each, _)| Some(each) == kind.as_ref());
        // Copies that cannot be listed may be running still, unless their CRD has gone.
        if unserved.is_some_and(|(_, undefined)| !undefined || workload.status.placed_on().is_none()) {
            return Sighting::Unreachable { connecting: false };
        }
        Sighting::Live {
            checked: copies::passed_other_checks(workload, home.admission.declared()),
            offer: copies.current_offer(workload),
            delivery: copies.delivery(workload),
            remains: copies.remain(workload),
        }
    }

    pub fn verdict(&self, workload: &Workload) -> Option<Verdict> {
        self.attempts.get(&workload.meta.key)?.verdict.clone()
    }

    /// What is known of a home job's copy.
    pub fn remote<'a>(&'a self, job: &Job, home: Home<'a>) -> Remote<'a> {
        let workload = home.admission.workload(&job.workload).filter(|workload| job.owns(workload));
        let Some((workload, attempt)) = workload.zip(self.attempts.get(&job.workload)) else {
            return Remote::Nothing;
        };
        let copy = self.roster.live(&attempt.cluster).and_then(|worker| {
            Copies { identity: &self.identity, cluster: &attempt.cluster, worker, home }
                .current_copy(job, workload)
        });
        match copy {
            _ if attempt.verdict == Some(Verdict::Vacated) => Remote::Nothing,
            // Deleting its pods may make it fail, which is our doing and not its result.
            Some(copy) if !copy.meta.deleting => Remote::Copy(copy),
            _ => Remote::Unknown,
        }
    }

    /// The next write to a MultiKueueCluster, or to a check that sends workloads to workers.
    pub fn status_write(&self, object: &ObjectRef, admission: &Admission, now: Timestamp) -> Option<Write> {
        match object.kind {
            Kind::WORKER => status::worker(&self.roster, &object.key, now),
            Kind::ADMISSION_CHECK => status::check(&self.roster, admission.declared(), &object.key, now),
            _ => None,
        }
    }

    /// Sends each live worker the writes that are due. Each has its own writer, so a slow one delays no
    /// other.
    pub fn flush(&mut self, home: Home) {
        for (cluster, worker) in &mut self.roster.workers {
            worker.flush(|worker, object| {
                let verdict = self
                    .attempts
                    .get(home_workload_of(object, home.jobs))
                    .and_then(|attempt| attempt.verdict.as_ref());
                Copies { identity: &self.identity, cluster, worker, home }.next_write(object, verdict)
            });
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.roster.workers.values().filter_map(worker::Worker::wake_at).min()
    }
}

/// The home Workload on whose behalf an object is created on a worker.
fn home_workload_of<'a>(remote: &'a ObjectRef, jobs: &'a Jobs) -> &'a Key {
    jobs.get(remote).map_or(&remote.key, |job| &job.workload)
}
