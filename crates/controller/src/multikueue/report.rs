//! Questions about the workers. None of them changes anything.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::keys;
use roadstead_api::visibility::WorkerSnapshot;
use roadstead_model::cluster::{Key, Kind, Meta, Now, ObjectRef, Writer};
use roadstead_model::fleet::Cordon;
use roadstead_model::messages::Words;

use super::worker::{suffixed, uses};
use super::{Fleet, Home, status};
use crate::workloads::Workload;

/// How one worker stands.
pub struct WorkerReport<'a> {
    /// It has only a name if jobs are placed on a worker whose MultiKueueCluster has been deleted.
    pub meta: Cow<'a, Meta>,
    pub connected: bool,
    pub cordoned: bool,
    pub takes_jobs: bool,
    pub health: Words,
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

impl Fleet {
    pub fn reports(&self, home: Home, now: Now) -> impl Iterator<Item = WorkerReport<'_>> {
        let counts = self.job_counts(home);
        let clusters = BTreeSet::from_iter(self.roster.clusters.keys().chain(counts.keys().copied()));
        clusters.into_iter().map(move |cluster| {
            let jobs @ JobCounts { offered, placed, unreachable } =
                counts.get(cluster).copied().unwrap_or_default();
            let stored = self.roster.clusters.get(cluster).map(|it| Cow::Borrowed(&it.meta));
            WorkerReport {
                meta: stored.unwrap_or_else(|| Cow::Owned(Meta::named(cluster.name()))),
                connected: matches!(self.roster.state(cluster), Some(Ok(_))),
                cordoned: self.roster.cordon(cluster).is_some(),
                takes_jobs: self.roster.trouble(cluster, now).is_none(),
                health: self.health(cluster, jobs, now),
                placed,
                offered,
                unreachable,
                writer: self.roster.workers.get(cluster).map(|worker| &worker.link.writer),
            }
        })
    }

    pub(super) fn job_counts(&self, home: Home) -> BTreeMap<&Key, JobCounts> {
        let mut counts = BTreeMap::<_, JobCounts>::new();
        for (workload, attempts) in &self.attempts {
            let is_placed =
                home.admission.workload(workload).is_some_and(|it| it.status.placed_on().is_some());
            for attempt in attempts {
                let counts = counts.entry(&attempt.cluster).or_default();
                *(if is_placed { &mut counts.placed } else { &mut counts.offered }) += 1;
                counts.unreachable += usize::from(attempt.has_lost_touch());
            }
        }
        counts
    }

    /// The worst that can be said of it.
    fn health(&self, cluster: &Key, jobs: JobCounts, now: Now) -> Words {
        let trouble = self.roster.trouble(cluster, now);
        match (self.roster.state(cluster), self.roster.cordon(cluster), self.roster.fencing(cluster, now)) {
            (_, Some(Cordon::Lost), _) => status::cordoned(Cordon::Lost, cluster, || jobs),
            (None, ..) => Words::new("Connecting", "The manager is connecting to it."),
            (Some(Err(fault)), ..) => fault,
            (_, Some(cordon), _) => status::cordoned(cordon, cluster, || jobs),
            _ if let Some((words, _)) = trouble => words,
            (.., Some(Err(fault))) => Words { reason: "CannotFence", ..fault },
            (Some(Ok(connected)), ..) => Words { reason: "Ready", ..connected },
        }
    }

    pub fn is_cut_off(&self, cluster: &Key) -> bool {
        matches!(self.roster.state(cluster), Some(Err(_)))
    }

    /// Whether the worker on which it was placed still has its offer or a copy. One that is out of touch may.
    pub fn may_be_on_its_worker(&self, workload: &Workload, home: Home) -> bool {
        let Some(cluster) = workload.status.placed_on().map(Key::global) else { return false };
        let Some(worker) = self.roster.live(&cluster) else {
            return self.roster.workers.contains_key(&cluster);
        };
        let (copies, key) = (self.copies(&cluster, worker, home), &workload.meta.key);
        let mut there =
            worker.copies_under(key).map(|copy| &copy.meta).chain(worker.offer(key).map(|it| &it.meta));
        there.any(|it| copies.ran(it, workload))
    }

    /// The name that a job has on a worker.
    pub fn name_on(&self, cluster: &Key, object: ObjectRef) -> Key {
        match self.roster.workers.get(cluster) {
            Some(worker) => worker.last_view().stored_as(object),
            None => object.key,
        }
    }

    /// The name that a Workload's pods know it by, though its offer may have been withdrawn.
    pub fn offer_name(&self, Workload { meta, status, .. }: &Workload) -> Key {
        let worker = status.placed_on().and_then(|cluster| self.roster.workers.get(cluster));
        let Some(worker) = worker.map(|it| it.last_view()) else { return meta.key.clone() };
        let made_for = status.adopted().map_or_else(|| meta.key.clone(), |it| meta.key.sibling(&it.workload));
        let renamed = worker.copies_under(&meta.key).find_map(|copy| {
            let [home, cluster, name] =
                [keys::HOME_CLUSTER, keys::WORKER, keys::HOME_NAME].map(|it| copy.meta.annotation(it));
            name.and(Some(suffixed(home?, cluster?, &made_for)))
        });
        renamed.unwrap_or_else(|| worker.stored_as(made_for.of(Kind::WORKLOAD)))
    }

    pub fn snapshots(&self, home: Home, now: Now) -> BTreeMap<String, WorkerSnapshot> {
        let each = self.roster.workers.iter().filter_map(|(cluster, worker)| {
            let spec = home.admission.engine().worker(cluster.name())?;
            let (_, others) = home.admission.engine().use_of_worker(cluster.name());
            let here = self.attempts.iter().filter(|(_, all)| all.iter().any(|it| it.cluster == *cluster));
            let berths = |(key, _): (&Key, _)| {
                Some((key.to_string(), uses(&self.berths(home.admission.workload(key)?, home)?)))
            };
            let snapshot = WorkerSnapshot {
                connected: spec.connected,
                unfenced: matches!(self.roster.fencing(cluster, now), Some(Err(_))),
                unserved: spec.unserved.iter().map(ToString::to_string).collect(),
                objects: worker.survey.manifests(|kind| worker.link.knows(kind)),
                ours: here.filter_map(berths).collect(),
                others: uses(&others),
            };
            Some((cluster.to_string(), snapshot))
        });
        each.collect()
    }
}
