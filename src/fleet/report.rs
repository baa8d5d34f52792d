//! Questions about the workers. None of them changes anything.

use std::collections::BTreeMap;

use roadstead_api::visibility::WorkerSnapshot;

use super::worker::uses;
use super::{Fleet, Home, status};
use crate::admission::Workload;
use crate::cluster::{Key, Meta, Now, ObjectRef, Writer};
use crate::model::words::Words;

/// How one worker stands.
pub struct WorkerReport<'a> {
    pub meta: &'a Meta,
    pub connected: bool,
    pub cordoned: bool,
    pub health: Words,
    pub placed: usize,
    pub offered: usize,
    pub writer: Option<&'a Writer>,
}

impl Fleet {
    pub fn reports(&self, home: Home, now: Now) -> impl Iterator<Item = WorkerReport<'_>> {
        let mut counts = BTreeMap::<&Key, [usize; 2]>::new();
        for (workload, attempts) in &self.attempts {
            let is_placed =
                home.admission.workload(workload).is_some_and(|it| it.status.placed_on().is_some());
            attempts
                .iter()
                .for_each(|it| counts.entry(&it.cluster).or_default()[usize::from(is_placed)] += 1);
        }
        self.roster.clusters.iter().map(move |(cluster, stored)| {
            let [offered, placed] = counts.get(cluster).copied().unwrap_or_default();
            WorkerReport {
                meta: &stored.meta,
                connected: matches!(self.roster.state(cluster), Some(Ok(_))),
                cordoned: self.roster.cordon(cluster).is_some(),
                health: self.health(cluster, offered + placed, now),
                placed,
                offered,
                writer: self.roster.workers.get(cluster).map(|worker| &worker.link.writer),
            }
        })
    }

    /// The worst that can be said of it.
    fn health(&self, cluster: &Key, jobs: usize, now: Now) -> Words {
        match (self.roster.state(cluster), self.roster.cordon(cluster), self.roster.fencing(cluster, now)) {
            (None, ..) => Words::new("Connecting", "The manager is connecting to it."),
            (Some(Err(fault)), ..) => fault,
            (_, Some(cordon), _) => status::cordoned(cordon, || jobs),
            (.., Some(Err(fault))) => Words { reason: "CannotFence", ..fault },
            (Some(Ok(connected)), ..) => Words { reason: "Ready", ..connected },
        }
    }

    /// Whether the worker on which it was placed still has its offer, which a copy never outlasts. One that is
    /// out of touch may.
    pub fn may_be_on_its_worker(&self, workload: &Workload, home: Home) -> bool {
        let Some(cluster) = workload.status.placed_on().map(Key::global) else { return false };
        let Some(worker) = self.roster.live(&cluster) else {
            return self.roster.workers.contains_key(&cluster);
        };
        let offer = worker.offer(&workload.meta.key);
        offer.is_some_and(|offer| self.copies(&cluster, worker, home).ran(&offer.meta, workload))
    }

    /// The name that a job or a Workload has on a worker.
    pub fn name_on(&self, cluster: &Key, object: ObjectRef) -> Key {
        match self.roster.workers.get(cluster) {
            Some(worker) => worker.last_view().stored_as(object),
            None => object.key,
        }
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
