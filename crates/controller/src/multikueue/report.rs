//! Read-only queries about the workers, for the visibility API, the metrics and the statuses.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::keys;
use roadstead_api::visibility::WorkerSnapshot;
use roadstead_model::cluster::{Key, Kind, Meta, Now, ObjectRef, Writer};
use roadstead_model::fleet::Cordon;
use roadstead_model::messages::Reason;

use super::worker::{Worker, suffixed_name, usage_to_api};
use super::{ManagerView, MultiKueue, status};
use crate::jobs::Job;
use crate::workloads::Workload;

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
}
