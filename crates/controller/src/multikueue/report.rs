//! Questions about the workers. None of them changes anything.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::keys;
use roadstead_api::visibility::WorkerSnapshot;
use roadstead_model::cluster::{Key, Kind, Meta, Now, ObjectRef, Writer};
use roadstead_model::fleet::Cordon;
use roadstead_model::messages::Reason;

use super::worker::{suffixed, uses};
use super::{ManagerView, MultiKueue, status};
use crate::workloads::Workload;

/// How one worker stands.
pub struct WorkerReport<'a> {
    /// It has only a name if jobs are placed on a worker whose MultiKueueCluster has been deleted.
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
    /// How many of those that are placed cannot be seen.
    pub unreachable: usize,
}

impl MultiKueue {
    pub fn reports(&self, home: ManagerView, now: Now) -> impl Iterator<Item = WorkerReport<'_>> {
        let counts = self.job_counts(home);
        let clusters = BTreeSet::from_iter(self.registry.clusters.keys().chain(counts.keys().copied()));
        clusters.into_iter().map(move |cluster| {
            let jobs @ JobCounts { offered, placed, unreachable } =
                counts.get(cluster).copied().unwrap_or_default();
            let stored = self.registry.clusters.get(cluster).map(|it| Cow::Borrowed(&it.meta));
            WorkerReport {
                meta: stored.unwrap_or_else(|| Cow::Owned(Meta::named(cluster.name()))),
                connected: matches!(self.registry.state(cluster), Some(Ok(_))),
                cordoned: self.registry.cordon(cluster).is_some(),
                takes_jobs: self.registry.trouble(cluster, now).is_none(),
                health: self.health(cluster, jobs, now),
                placed,
                offered,
                unreachable,
                writer: self.registry.workers.get(cluster).map(|worker| &worker.connection.writer),
            }
        })
    }

    pub(super) fn job_counts(&self, home: ManagerView) -> BTreeMap<&Key, JobCounts> {
        let mut counts = BTreeMap::<_, JobCounts>::new();
        for (workload, attempts) in &self.attempts {
            let is_placed =
                home.scheduler.workload(workload).is_some_and(|it| it.status.placed_on().is_some());
            for attempt in attempts {
                let counts = counts.entry(&attempt.cluster).or_default();
                *(if is_placed { &mut counts.placed } else { &mut counts.offered }) += 1;
                counts.unreachable += usize::from(attempt.has_lost_touch());
            }
        }
        counts
    }

    /// The worst that can be said of it.
    fn health(&self, cluster: &Key, jobs: JobCounts, now: Now) -> Reason {
        let trouble = self.registry.trouble(cluster, now);
        match (
            self.registry.state(cluster),
            self.registry.cordon(cluster),
            self.registry.fencing(cluster, now),
        ) {
            (_, Some(Cordon::Lost), _) => status::cordoned(Cordon::Lost, cluster, || jobs),
            (None, ..) => Reason::new("Connecting", "The manager is connecting to it."),
            (Some(Err(fault)), ..) => fault,
            (_, Some(cordon), _) => status::cordoned(cordon, cluster, || jobs),
            _ if let Some((words, _)) = trouble => words,
            (.., Some(Err(fault))) => Reason { reason: "CannotFence", ..fault },
            (Some(Ok(connected)), ..) => Reason { reason: "Ready", ..connected },
        }
    }

    pub fn is_cut_off(&self, cluster: &Key) -> bool {
        matches!(self.registry.state(cluster), Some(Err(_)))
    }

    /// Whether the worker on which it was placed still has its offer or a copy. One that is out of touch may.
    pub fn may_be_on_its_worker(&self, workload: &Workload, home: ManagerView) -> bool {
        let Some(cluster) = workload.status.placed_on().map(Key::global) else { return false };
        let Some(worker) = self.registry.live(&cluster) else {
            return self.registry.workers.contains_key(&cluster);
        };
        let (copies, key) = (self.copies(&cluster, worker, home), &workload.meta.key);
        let mut there =
            worker.copies_under(key).map(|copy| &copy.meta).chain(worker.offer(key).map(|it| &it.meta));
        there.any(|it| copies.ran(it, workload))
    }

    /// The name that a job has on a worker.
    pub fn name_on(&self, cluster: &Key, object: ObjectRef) -> Key {
        match self.registry.workers.get(cluster) {
            Some(worker) => worker.last_view().stored_as(object),
            None => object.key,
        }
    }

    /// The name that a Workload's pods know it by, though its offer may have been withdrawn.
    pub fn offer_name(&self, Workload { meta, status, .. }: &Workload) -> Key {
        let worker = status.placed_on().and_then(|cluster| self.registry.workers.get(cluster));
        let Some(worker) = worker.map(|it| it.last_view()) else { return meta.key.clone() };
        let made_for = status.adopted().map_or_else(|| meta.key.clone(), |it| meta.key.sibling(&it.workload));
        let renamed = worker.copies_under(&meta.key).find_map(|copy| {
            let [home, cluster, name] =
                [keys::HOME_CLUSTER, keys::WORKER, keys::HOME_NAME].map(|it| copy.meta.annotation(it));
            name.and(Some(suffixed(home?, cluster?, &made_for)))
        });
        renamed.unwrap_or_else(|| worker.stored_as(made_for.of(Kind::WORKLOAD)))
    }

    pub fn snapshots(&self, home: ManagerView, now: Now) -> BTreeMap<String, WorkerSnapshot> {
        let each = self.registry.workers.iter().filter_map(|(cluster, worker)| {
            let spec = home.scheduler.engine().worker(cluster.name())?;
            let (_, others) = home.scheduler.engine().use_of_worker(cluster.name());
            let here = self.attempts.iter().filter(|(_, all)| all.iter().any(|it| it.cluster == *cluster));
            let berths = |(key, _): (&Key, _)| {
                Some((key.to_string(), uses(&self.remote_usage(home.scheduler.workload(key)?, home)?)))
            };
            let snapshot = WorkerSnapshot {
                connected: spec.connected,
                unfenced: matches!(self.registry.fencing(cluster, now), Some(Err(_))),
                unserved: spec.unserved.iter().map(ToString::to_string).collect(),
                objects: worker.cache.manifests(|kind| worker.connection.knows(kind)),
                ours: here.filter_map(berths).collect(),
                others: uses(&others),
            };
            Some((cluster.to_string(), snapshot))
        });
        each.collect()
    }
}
