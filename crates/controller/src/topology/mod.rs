//! This cluster's nodes, while it has a Topology: what is free on each, and which seat each pod is sent to.

mod node_usage;
mod pod;
mod ungater;
mod workload_pods;

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use roadstead_engine::{Event, Name};
use roadstead_model::cluster::{
    Change, Connection, Failure, Invalidation, Key, Kind, KubeEvent, NodeChange, Source, WorkQueue, Write,
};

pub use self::node_usage::NodeUsage;
use self::pod::Pod;
use self::workload_pods::{WorkloadPods, awaits_seats, seat_count};
use crate::config_cache::ConfigCache;
use crate::workloads::{AssignmentSolver, TopologyReport, Workload};

/// Nothing tells a Workload that has its quota when others have left room for it.
const RETRY: SignedDuration = SignedDuration::from_secs(5);

#[derive(Default)]
pub struct Topology {
    stage: Stage,
    node_usage: NodeUsage,
    /// By Workload.
    workloads: HashMap<Key, WorkloadPods>,
    workload_of: HashMap<Key, Key>,
    /// The Workloads that are looked at again when a node changes.
    unsettled: BTreeSet<Key>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Unwatched,
    /// With half the picture, nodes would seem to be free, or to have failed.
    Listing,
    /// The engine lays them out when it next decides.
    Told,
    Known,
}

impl Topology {
    pub const KINDS: [Kind; 2] = [Kind::NODE, Kind::POD_ON_NODE];

    pub fn sources() -> [Source; 2] {
        let live = "status.phase!=Succeeded,status.phase!=Failed".into();
        [Source::all(Kind::NODE), Source { fields: live, ..Source::all(Kind::POD_ON_NODE) }]
    }

    /// Watches nodes and pods for as long as there is a Topology. Returns the engine's events for all nodes when they
    /// have been listed, and again when the last Topology is deleted.
    pub fn sync_watches(
        &mut self,
        connection: &mut Connection,
        cache: &ConfigCache,
        work_queue: &mut WorkQueue,
    ) -> Vec<Event> {
        match (self.stage, cache.topologies.is_empty()) {
            (Stage::Unwatched, false) => {
                Self::sources()
                    .into_iter()
                    .for_each(|source| connection.watch(Source { optional: true, ..source }));
                self.stage = Stage::Listing;
            }
            (Stage::Unwatched, true) => {}
            (_, true) => {
                Self::KINDS.into_iter().for_each(|kind| connection.stop_watching(kind));
                return std::mem::take(self).node_usage.retractions();
            }
            (Stage::Listing, _) if Self::KINDS.iter().all(|kind| connection.knows(*kind)) => {
                work_queue.take_invalidations(|change| matches!(change, Invalidation::Node(..)));
                work_queue.extend(self.workloads.keys().map(|workload| workload.of(Kind::WORKLOAD)));
                self.stage = Stage::Told;
                return self.node_usage.events();
            }
            _ => {}
        }
        Vec::new()
    }

    /// Returns the event that tells the engine of a change to a node, unless the nodes are still being listed.
    pub fn node_event(&self, change: NodeChange, node: &Name) -> Option<Event> {
        (self.stage != Stage::Listing).then(|| self.node_usage.event(change, node))
    }

    /// Hears that the engine has decided.
    pub fn settle(&mut self, work_queue: &mut WorkQueue) {
        if self.stage == Stage::Told {
            self.stage = Stage::Known;
            self.enqueue_unsettled(work_queue);
        }
    }

    pub fn enqueue_unsettled(&self, work_queue: &mut WorkQueue) {
        work_queue.extend(self.unsettled.iter().map(|workload| workload.of(Kind::WORKLOAD)));
    }

    pub fn observe(&mut self, kind: Kind, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        if kind == Kind::NODE {
            return self.node_usage.observe_node(change, work_queue);
        }
        let (key, object) = (change.key().clone(), change.into_object());
        self.node_usage.observe_pod(&key, object.as_ref(), work_queue)?;
        let new = object.as_ref().map(Pod::read).transpose()?.flatten();
        let before = self.workload_of.remove(&key);
        let old = before.as_ref().and_then(|workload| self.workloads.get_mut(workload)?.pods.remove(&key));
        if let Some(workload) = before {
            if self.workloads.get(&workload).is_some_and(|it| it.pods.is_empty() && it.report.is_none()) {
                self.workloads.remove(&workload);
                self.unsettled.remove(&workload);
            }
            work_queue.enqueue(workload.of(Kind::WORKLOAD));
        }
        if let Some((workload, mut pod)) = new {
            pod.due =
                old.filter(|old| old.meta.uid == pod.meta.uid && pod.is_gated()).and_then(|old| old.due);
            work_queue.enqueue(workload.of(Kind::WORKLOAD));
            self.workload_of.insert(key.clone(), workload.clone());
            self.workloads.entry(workload).or_default().pods.insert(key, pod);
        }
        Ok(())
    }

    /// Counts the pods of a Workload that no topology assignment covers as usage of their nodes.
    pub fn count_unassigned_pods(
        &mut self,
        key: &Key,
        workload: Option<&Workload>,
        work_queue: &mut WorkQueue,
    ) {
        if let Some(pods) =
            self.workloads.get(key).filter(|_| matches!(self.stage, Stage::Told | Stage::Known))
        {
            pods.count_strangers(workload, &mut self.node_usage, work_queue);
        }
    }

    /// Reconciles the topology assignments and pods of a Workload. Returns whether its report has changed.
    pub fn review(
        &mut self,
        key: &Key,
        solver: &mut AssignmentSolver,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) -> bool {
        let is_due =
            solver.workload(key).is_some_and(|it| awaits_seats(&it.status) || seat_count(&it.status) > 0);
        let Some(mut pods_of_workload) =
            self.workloads.remove(key).or_else(|| is_due.then(WorkloadPods::default))
        else {
            return false;
        };
        let before = pods_of_workload.report.clone();

        if self.stage == Stage::Known {
            pods_of_workload.review(key, solver, now);
        }
        work_queue.extend(
            pods_of_workload
                .pods
                .iter()
                .filter(|(_, pod)| pod.due.is_some())
                .map(|(it, _)| it.of(Kind::POD_ON_NODE)),
        );
        let awaits_room = matches!(
            pods_of_workload.report,
            Some(TopologyReport::Awaited(_) | TopologyReport::Unhealthy(_))
        );
        if let Some(at) = now.checked_add(RETRY).ok().filter(|_| awaits_room) {
            work_queue.requeue_at(key.of(Kind::WORKLOAD), at);
        }
        match solver
            .workload(key)
            .is_some_and(|it| awaits_seats(&it.status) || pods_of_workload.is_unsettled(&it.status))
        {
            true => self.unsettled.insert(key.clone()),
            false => self.unsettled.remove(key),
        };
        let has_changed = pods_of_workload.report != before;
        if is_due || pods_of_workload.report.is_some() || !pods_of_workload.pods.is_empty() {
            self.workloads.insert(key.clone(), pods_of_workload);
        }
        has_changed
    }

    pub fn has_pods_of(&self, workload: &Key) -> bool {
        self.workloads.contains_key(workload)
    }

    pub fn report(&self, workload: &Key) -> Option<TopologyReport> {
        self.workloads.get(workload)?.report.clone()
    }

    pub fn pod_write(&self, pod: &Key, now: Timestamp) -> Option<Write> {
        self.pod(pod)?.next_write(now)
    }

    /// A pod's Workload, and whether the pod has the topology gate.
    pub fn gate(&self, pod: &Key) -> Option<(&Key, bool)> {
        Some((self.workload_of.get(pod)?, self.pod(pod)?.is_gated()))
    }

    /// What to tell a pod's owner of a write to it that was refused.
    pub fn refusal(&self, Failure { object, error, .. }: &Failure) -> Option<KubeEvent> {
        let pod = self.pod(&object.key).filter(|_| object.kind == Kind::POD_ON_NODE)?;
        Some(pod.note("WriteRefused", &format!("Cannot send it to its topology domain: {error}")).warning())
    }

    fn pod(&self, key: &Key) -> Option<&Pod> {
        self.workloads.get(self.workload_of.get(key)?)?.pods.get(key)
    }
}
