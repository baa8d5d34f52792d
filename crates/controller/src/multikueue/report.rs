//! Read-only reports: on the workers, for the views and the statuses, and on the offer and the copies of a placed
//! Workload, for the other reconcilers.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::PODS_READY;
use roadstead_api::policy::OnWorkerLost;
use roadstead_api::visibility::WorkerSnapshot;
use roadstead_engine::CapacityAmounts;
use roadstead_model::cluster::{Key, Kind, Meta, Now, ObjectRef, Writer};
use roadstead_model::fleet::Cordon;
use roadstead_model::messages::Reason;
use roadstead_model::workload::WorkloadRequest;

use super::adoption::Search;
use super::attempt::{Attempt, Limits};
use super::identity::was_created_for;
use super::worker::{Worker, suffixed_name, usage_to_api};
use super::{MultiKueue, status};
use crate::jobs::{Job, RemoteJob};
use crate::reconcilers::ManagerView;
use crate::workloads::slices::is_superseded;
use crate::workloads::{
    AttemptState, CopyReport, Ending, JobReport, PodReport, PodSetQuota, Workload, has_just_started,
};

/// The state of one worker.
pub struct WorkerReport<'a> {
    /// The MultiKueueCluster's metadata, or only its name if it has been deleted while jobs are placed on the worker.
    pub meta: Cow<'a, Meta>,
    pub connected: bool,
    pub cordoned: bool,
    pub takes_jobs: bool,
    pub health: Reason,
    pub placed: usize,
    pub offered: usize,
    pub unreachable: usize,
    pub writer: Option<&'a Writer>,
}

#[derive(Clone, Copy, Default)]
pub struct JobCounts {
    pub offered: usize,
    pub placed: usize,
    /// How many of the placed jobs cannot be seen.
    pub unreachable: usize,
}

impl MultiKueue {
    pub fn worker_reports(&self, home: ManagerView, now: Now) -> impl Iterator<Item = WorkerReport<'_>> {
        let counts = self.job_counts(home);
        let clusters = BTreeSet::from_iter(self.registry.clusters.keys().chain(counts.keys().copied()));
        clusters.into_iter().map(move |cluster| {
            let jobs = counts.get(cluster).copied().unwrap_or_default();
            let meta = self.registry.clusters.get(cluster).map(|stored| Cow::Borrowed(&stored.meta));
            WorkerReport {
                meta: meta.unwrap_or_else(|| Cow::Owned(Meta::named(cluster.name()))),
                connected: matches!(self.registry.reachability(cluster), Some(Ok(_))),
                cordoned: self.registry.cordon(cluster).is_some(),
                takes_jobs: self.registry.problem(cluster, now).is_none(),
                health: self.health(cluster, jobs, now),
                placed: jobs.placed,
                offered: jobs.offered,
                unreachable: jobs.unreachable,
                writer: self.registry.workers.get(cluster).map(|worker| &worker.connection.writer),
            }
        })
    }

    pub(super) fn job_counts(&self, home: ManagerView) -> BTreeMap<&Key, JobCounts> {
        let mut counts = BTreeMap::<_, JobCounts>::new();
        for (key, attempts) in &self.attempts {
            let placed_on = home.scheduler.workload(key).and_then(|workload| workload.status.placed_on());
            for attempt in attempts {
                let counts = counts.entry(&attempt.cluster).or_default();
                *(if placed_on.is_some() { &mut counts.placed } else { &mut counts.offered }) += 1;
                counts.unreachable += usize::from(attempt.is_reported_unreachable);
            }
        }
        counts
    }

    /// Returns the most serious thing that is wrong with a worker, or `Ready`.
    fn health(&self, cluster: &Key, jobs: JobCounts, now: Now) -> Reason {
        let registry = &self.registry;
        match (registry.reachability(cluster), registry.cordon(cluster), registry.fencing(cluster, now)) {
            (_, Some(Cordon::Lost), _) => status::cordon_reason(Cordon::Lost, cluster, || jobs),
            (None, ..) => Reason::new("Connecting", "The manager is connecting to the worker."),
            (Some(Err(reason)), ..) => reason,
            (_, Some(cordon), _) => status::cordon_reason(cordon, cluster, || jobs),
            _ if let Some(problem) = registry.problem(cluster, now) => problem.reason,
            (.., Some(Err(reason))) => Reason { reason: "CannotFence", ..reason },
            (Some(Ok(connected)), ..) => Reason { reason: "Ready", ..connected },
        }
    }

    pub fn is_unreachable(&self, cluster: &Key) -> bool {
        matches!(self.registry.reachability(cluster), Some(Err(_)))
    }

    /// True if the worker on which a Workload was placed still has its offer or a copy, or is unreachable.
    pub fn may_be_on_worker(&self, workload: &Workload, home: ManagerView) -> bool {
        let Some(cluster) = workload.status.placed_on().map(Key::global) else { return false };
        let Some(worker) = self.registry.live(&cluster) else {
            return self.registry.workers.contains_key(&cluster);
        };
        let (copies, key) = (self.copies(&cluster, worker, home), &workload.meta.key);
        worker.copies_under(key).any(|copy| copies.is_of_placement(&copy.meta, workload))
            || worker.offer(key).is_some_and(|offer| copies.is_of_placement(&offer.meta, workload))
    }

    /// Returns the name that a job has on a worker.
    pub fn name_on(&self, cluster: &Key, object: ObjectRef) -> Key {
        match self.registry.workers.get(cluster) {
            Some(worker) => worker.last_view().remote_name(object),
            None => object.key,
        }
    }

    /// Returns the name by which a Workload's pods refer to it, even if its offer has been withdrawn.
    pub fn offer_name(&self, Workload { meta, status, .. }: &Workload) -> Key {
        let worker = status.placed_on().and_then(|cluster| self.registry.workers.get(cluster));
        let Some(worker) = worker.map(Worker::last_view) else { return meta.key.clone() };
        let original = status.adopted().map_or(meta.key.clone(), |copy| meta.key.sibling(&copy.workload));
        let renamed = worker.copies_under(&meta.key).find_map(|Job { meta: copy, .. }| {
            copy.annotation(keys::HOME_NAME)?;
            let (home, cluster) = copy.annotation(keys::HOME_CLUSTER).zip(copy.annotation(keys::WORKER))?;
            Some(suffixed_name(home, cluster, &original))
        });
        renamed.unwrap_or_else(|| worker.remote_name(original.of(Kind::WORKLOAD)))
    }

    /// Returns what `plan --live` needs to know about each worker.
    pub fn snapshots(&self, home: ManagerView, now: Now) -> BTreeMap<String, WorkerSnapshot> {
        let snapshots = self.registry.workers.iter().filter_map(|(cluster, worker)| {
            let spec = home.scheduler.engine().worker(cluster.name())?;
            let (_, external) = home.scheduler.engine().worker_usage(cluster.name());
            let ours = self.attempts.iter().filter_map(|(key, attempts)| {
                attempts.iter().find(|attempt| attempt.cluster == *cluster)?;
                let usage = self.remote_usage(home.scheduler.workload(key)?, home)?;
                Some((key.to_string(), usage_to_api(&usage)))
            });
            let snapshot = WorkerSnapshot {
                connected: spec.connected,
                unfenced: matches!(self.registry.fencing(cluster, now), Some(Err(_))),
                unserved: spec.unsupported_kinds.iter().map(ToString::to_string).collect(),
                objects: worker.cache.manifests(|kind| worker.connection.has_synced(kind)),
                ours: ours.collect(),
                others: usage_to_api(&external),
            };
            Some((cluster.to_string(), snapshot))
        });
        snapshots.collect()
    }

    /// Says whether a Workload has a copy that could still have pods, or a result to deliver.
    pub fn copy_report(&self, workload: &Workload, job: &JobReport, home: ManagerView) -> CopyReport {
        let Workload { meta, status, .. } = workload;
        let is_current = home.scheduler.is_current(&meta.key) && !is_superseded(workload);
        let Some(cluster) = status.placed_on().filter(|_| is_current).map(Key::global) else {
            return match self.searches.get(&meta.key) {
                Some(Search::Found(adoption)) => CopyReport::Adoptable(adoption.clone().into()),
                _ => CopyReport::None,
            };
        };
        // Deleting both a job and its worker's MultiKueueCluster gives the copy up.
        let is_unwanted = meta.deleting || status.is_finished() || *job == JobReport::Deleted;
        if is_unwanted && !self.registry.clusters.contains_key(&cluster) {
            return CopyReport::None;
        }
        match (self.only_attempt(&meta.key), self.registry.live(&cluster)) {
            (Some(attempt), _) if attempt.state == Some(AttemptState::CopyRemoved) => CopyReport::None,
            (Some(attempt), _) if attempt.is_unreachable => CopyReport::Unreachable(
                attempt.is_reported_unreachable.then(|| unreachable_message(attempt, workload, home)),
            ),
            (Some(_), _) => CopyReport::Present,
            (None, Some(worker)) => {
                let copies = self.copies(&cluster, worker, home);
                let offer = worker.offer(&meta.key).filter(|offer| !offer.meta.deleting);
                let is_there = offer.is_some_and(|offer| copies.is_of_placement(&offer.meta, workload));
                let is_awaited = is_there && meta.has_finalizer(keys::IN_USE);
                if is_awaited { CopyReport::Present } else { CopyReport::None }
            }
            (None, None) if self.registry.cordon(&cluster) == Some(Cordon::Lost) => CopyReport::None,
            (None, None) => CopyReport::Unreachable(None),
        }
    }

    /// Describes the pods of a placed Workload, as its offer reports them. Returns `None` for any other Workload.
    /// A pod set is oversized only in resources on which the ClusterQueue at home sets a limit.
    pub fn pod_report(&self, workload: &Workload, home: ManagerView, now: Timestamp) -> Option<PodReport> {
        let offer = self.placed_offer(workload, home)?;
        let observed = WorkloadRequest::of(offer).observed.into_iter().flat_map(|pods| &pods.pod_sets);
        let oversized = BTreeMap::from_iter(observed.filter_map(|(pod_set, request)| {
            let quota = PodSetQuota::of(workload, pod_set, home.scheduler.cache())?;
            let limited = quota.with_quota(request);
            (!quota.covers(&limited)).then(|| (pod_set.clone(), limited))
        }));
        Some(PodReport {
            oversized_are_running: !oversized.is_empty() && !has_just_started(workload, now),
            oversized,
            offered: self.offered_counts(workload).unwrap_or_default(),
            are_ready: offer.status.conditions.is_true(PODS_READY) || self.is_copy_ready(workload, home),
            ..PodReport::default()
        })
    }

    /// True if the job's only copy is ready, which the job at home may not show yet.
    fn is_copy_ready(&self, workload: &Workload, home: ManagerView) -> bool {
        let job = home.jobs.owners(workload).next().filter(|_| workload.meta.controller.is_some());
        let Some(RemoteJob::Copy(copy)) = job.map(|job| self.remote_copy(job, home)) else { return false };
        copy.ended.is_some() || copy.ready && !copy.is_suspended()
    }

    fn only_attempt(&self, workload: &Key) -> Option<&Attempt> {
        self.attempts.get(workload).filter(|attempts| attempts.len() == 1)?.first()
    }

    /// Returns the offer of a placed Workload, as it was last seen.
    pub fn placed_offer<'a>(&'a self, workload: &Workload, home: ManagerView<'a>) -> Option<&'a Workload> {
        workload.status.placed_on()?;
        let cluster = &self.only_attempt(&workload.meta.key)?.cluster;
        self.copies(cluster, self.registry.workers.get(cluster)?.last_view(), home).current_offer(workload)
    }

    /// Returns the quota that a Workload's worker has reserved for its offer.
    pub fn remote_usage(&self, workload: &Workload, home: ManagerView) -> Option<CapacityAmounts> {
        let cluster = &self.only_attempt(&workload.meta.key)?.cluster;
        let worker = self.registry.workers.get(cluster)?.last_view();
        self.copies(cluster, worker, home).current_offer(workload)?;
        worker.usage_of(&workload.meta.key).cloned()
    }

    /// Returns what is known about the copy of a home job.
    pub fn remote_copy<'a>(&'a self, job: &Job, home: ManagerView<'a>) -> RemoteJob<'a> {
        let Some(workload) = home.scheduler.workload(&job.workload).filter(|workload| job.owns(workload))
        else {
            return RemoteJob::NoCopy;
        };
        let attempt = self.attempts.get(&job.workload).and_then(|attempts| attempts.first());
        let Some(Attempt { cluster, state, .. }) = workload.status.reservation().and(attempt) else {
            return self.late_result(job, workload, home).map_or(RemoteJob::NoCopy, RemoteJob::Copy);
        };
        let copies = self.registry.live(cluster).map(|worker| self.copies(cluster, worker, home));
        match copies.and_then(|copies| copies.current_copy(job, workload)) {
            _ if *state == Some(AttemptState::CopyRemoved) => RemoteJob::NoCopy,
            // Deleting a copy's pods may make the copy fail, which is not the job's result.
            Some(copy) if !copy.meta.deleting => RemoteJob::Copy(copy),
            _ => RemoteJob::Unknown,
        }
    }

    /// Returns the result of a job whose kind another controller queues. The job's status at home does not show it.
    pub(super) fn external_result(&self, workload: &Workload, home: ManagerView) -> Option<Ending> {
        let job = home.jobs.owners(workload).next().filter(|job| job.kind.is_external())?;
        if let RemoteJob::Copy(copy) = self.remote_copy(job, home) { copy.ended.clone() } else { None }
    }

    /// Returns the ended copy of a job that has not ended. A restore may leave a Workload finished, and its job not.
    fn late_result<'a>(&'a self, job: &Job, workload: &Workload, home: ManagerView<'a>) -> Option<&'a Job> {
        let cluster = Key::global(workload.status.placed_on().filter(|_| job.ended.is_none())?);
        let copies = self.copies(&cluster, self.registry.live(&cluster)?, home);
        let copy = copies.worker.copy(&job.object()).filter(|copy| copy.ended.is_some())?;
        (copies.is_of_placement(&copy.meta, workload) && was_created_for(&copy.meta, job)).then_some(copy)
    }
}

fn unreachable_message(attempt: &Attempt, workload: &Workload, home: ManagerView) -> String {
    let (settings, cluster) = (home.scheduler.cache().fleet_settings_for(workload), attempt.cluster.name());
    let limits = Limits::new(workload, &settings, home.jobs.may_run_twice(workload));
    let give_up = format!(
        "If the worker is gone for good, an administrator can run `roadstead cordon {cluster} --lost`"
    );
    let outlook = match (limits.lost_after, settings.on_lost) {
        (Some(after), _) if limits.fenced => {
            format!("If that lasts, the worker stops the job, which is run elsewhere after {after:#}")
        }
        (Some(after), _) => format!("If that lasts for {after:#}, the job is run elsewhere"),
        (None, OnWorkerLost::Fence) => {
            format!("The job keeps its place, since it was placed before its fleet was fenced. {give_up}")
        }
        (None, _) => format!("The job may be running still, so it keeps its place. {give_up}"),
    };
    format!("Worker cluster {cluster:?} is unreachable, so the status here is stale. {outlook}.")
}
