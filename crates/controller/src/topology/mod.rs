//! Topology-aware scheduling (TAS) in this cluster, while a Topology exists. The engine chooses topology assignments.
//! This module tells the engine of nodes and their non-TAS usage, ungates pods, and has unhealthy nodes replaced.

mod node_usage;
mod ungater;
mod workload_pods;

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use roadstead_engine::{Event, Name};
use roadstead_model::cluster::{
    Change, Connection, Invalidation, Key, Kind, KubeEvent, NodeChange, Source, WorkQueue, Write,
    WriteFailure,
};

use roadstead_model::devices::Devices;

pub use self::node_usage::NodeUsage;
use self::ungater::Pod;
use self::workload_pods::{TasPods, expected_pod_count, has_delayed_topology};
use crate::config_cache::ConfigCache;
use crate::workloads::slices::chain_name;
use crate::workloads::{AssignmentSolver, Scheduler, TopologyReport, Workload, after};

/// How often a Workload with quota looks for nodes again. No event tells it that other Workloads have freed capacity.
const RETRY_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

#[derive(Default)]
pub struct Topology {
    sync_state: SyncState,
    node_usage: NodeUsage,
    workloads: HashMap<Key, TasPods>,
    /// The Workload of each TAS pod.
    workload_of: HashMap<Key, Key>,
    /// The Workloads to reconcile again when a node changes.
    node_dependents: BTreeSet<Key>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum SyncState {
    #[default]
    Unwatched,
    /// Until both nodes and pods are listed, nodes would wrongly seem free or unhealthy.
    Listing,
    /// The engine has the nodes, and builds its domains from them in its next scheduling pass.
    SentToEngine,
    Synced,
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
        match (self.sync_state, cache.topologies.is_empty()) {
            (SyncState::Unwatched, false) => {
                for source in Self::sources() {
                    connection.watch(Source { optional: true, ..source });
                }
                self.sync_state = SyncState::Listing;
            }
            (SyncState::Unwatched, true) => {}
            (_, true) => {
                Self::KINDS.into_iter().for_each(|kind| connection.stop_watching(kind));
                let unsent = work_queue.take_invalidations(|change| matches!(change, Invalidation::Node(..)));
                return std::mem::take(self).node_usage.retractions(&unsent);
            }
            (SyncState::Listing, _) if Self::KINDS.iter().all(|kind| connection.has_synced(*kind)) => {
                work_queue.take_invalidations(|change| matches!(change, Invalidation::Node(..)));
                work_queue.extend(self.workloads.keys().map(|workload| workload.of(Kind::WORKLOAD)));
                self.sync_state = SyncState::SentToEngine;
                return self.node_usage.events(cache.devices());
            }
            _ => {}
        }
        Vec::new()
    }

    /// Returns the events that tell the engine of a change to a node, once the nodes have been listed.
    pub fn node_events(&self, change: NodeChange, node: &Name, devices: &Devices) -> Vec<Event> {
        // A change to one pod may move its devices between the two kinds of usage.
        let changes = match change != NodeChange::Spec && devices.has_devices_on(node) {
            true => vec![NodeChange::Usage, NodeChange::TerminatingPods],
            false => vec![change],
        };
        let changes = changes.into_iter().filter(|_| self.is_listed());
        changes.map(|change| self.node_usage.event(change, node, devices)).collect()
    }

    /// Returns the events that have the engine count the devices of all nodes again.
    pub fn device_events(&self, devices: &Devices) -> Vec<Event> {
        if self.is_listed() { self.node_usage.events(devices) } else { Vec::new() }
    }

    fn is_listed(&self) -> bool {
        matches!(self.sync_state, SyncState::SentToEngine | SyncState::Synced)
    }

    /// Records that the engine has decided, and so knows the domains of the nodes that were sent to it.
    pub fn mark_synced(&mut self, work_queue: &mut WorkQueue) {
        if self.sync_state == SyncState::SentToEngine {
            self.sync_state = SyncState::Synced;
            self.enqueue_node_dependents(work_queue);
        }
    }

    pub fn enqueue_node_dependents(&self, work_queue: &mut WorkQueue) {
        work_queue.extend(self.node_dependents.iter().map(|workload| workload.of(Kind::WORKLOAD)));
    }

    pub fn observe(&mut self, kind: Kind, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        if kind == Kind::NODE {
            return self.node_usage.observe_node(change, work_queue);
        }
        let (key, object) = (change.key().clone(), change.into_object());
        self.node_usage.observe_pod(&key, object.as_ref(), work_queue)?;
        let new = object.as_ref().map(Pod::read).transpose()?.flatten();
        let old_workload = self.workload_of.remove(&key);
        let old =
            old_workload.as_ref().and_then(|workload| self.workloads.get_mut(workload)?.pods.remove(&key));
        if let Some(workload) = old_workload {
            if self.workloads.get(&workload).is_some_and(|it| it.pods.is_empty() && it.report.is_none()) {
                self.workloads.remove(&workload);
                self.node_dependents.remove(&workload);
            }
            work_queue.enqueue(workload.of(Kind::WORKLOAD));
        }
        if let Some((workload, mut pod)) = new {
            // A gated pod keeps the domain that was chosen for it.
            let old = old.filter(|old| old.meta.uid == pod.meta.uid && pod.is_gated());
            pod.action = old.and_then(|old| old.action);
            work_queue.enqueue(workload.of(Kind::WORKLOAD));
            self.workload_of.insert(key.clone(), workload.clone());
            self.workloads.entry(workload).or_default().pods.insert(key, pod);
        }
        Ok(())
    }

    /// Counts the pods of a Workload that no topology assignment covers as usage of their nodes.
    pub fn count_unassigned_pods(&mut self, key: &Key, scheduler: &Scheduler, work_queue: &mut WorkQueue) {
        if self.is_listed()
            && let Some(pods) = self.workloads.get(key)
        {
            pods.count_unassigned(scheduler.covering(key), &mut self.node_usage, work_queue);
        }
    }

    /// Reconciles the topology assignments and pods of a Workload. Returns whether its report has changed.
    /// `key` is the name under which the Workload's pods are known.
    pub fn reconcile(
        &mut self,
        key: &Key,
        solver: &mut AssignmentSolver,
        work_queue: &mut WorkQueue,
    ) -> bool {
        let now = solver.now;
        let status = solver.workload().map(|workload| &workload.status);
        let is_tas =
            status.is_some_and(|status| has_delayed_topology(status) || expected_pod_count(status) > 0);
        let Some(mut state) = self.workloads.remove(key).or_else(|| is_tas.then(TasPods::default)) else {
            return false;
        };
        if state.reported_on.replace(solver.key.clone()).is_some_and(|earlier| earlier != *solver.key) {
            state.report = None;
        }
        let old_report = state.report.clone();
        if self.sync_state == SyncState::Synced {
            state.reconcile(solver);
        }

        let to_write = state.pods.iter().filter(|(_, pod)| pod.action.is_some());
        work_queue.extend(to_write.map(|(pod, _)| pod.of(Kind::POD_ON_NODE)));
        if matches!(state.report, Some(TopologyReport::WaitingForNodes(_) | TopologyReport::Unhealthy(_))) {
            work_queue.requeue_at(key.of(Kind::WORKLOAD), after(now, RETRY_INTERVAL));
        }
        let status = solver.workload().map(|workload| &workload.status);
        if status.is_some_and(|status| has_delayed_topology(status) || state.depends_on_nodes(status)) {
            self.node_dependents.insert(key.clone());
        } else {
            self.node_dependents.remove(key);
        }
        let has_changed = state.report != old_report;
        if is_tas || state.report.is_some() || !state.pods.is_empty() {
            self.workloads.insert(key.clone(), state);
        }
        has_changed
    }

    pub fn has_pods_of(&self, workload: &Key) -> bool {
        self.workloads.contains_key(workload)
    }

    pub fn report(&self, workload: &Workload) -> Option<TopologyReport> {
        let state = self.workloads.get(&chain_name(workload))?;
        state.report.clone().filter(|_| state.reported_on.as_ref() == Some(&workload.meta.key))
    }

    pub fn pod_write(&self, pod: &Key, now: Timestamp) -> Option<Write> {
        self.pod(pod)?.next_write(now)
    }

    /// Returns a pod's Workload, and whether the pod has the topology gate.
    pub fn gate(&self, pod: &Key) -> Option<(&Key, bool)> {
        Some((self.workload_of.get(pod)?, self.pod(pod)?.is_gated()))
    }

    /// Returns the event that tells a pod's owner of a refused write to the pod.
    pub fn refusal_event(&self, WriteFailure { object, error, .. }: &WriteFailure) -> Option<KubeEvent> {
        let pod = self.pod(&object.key).filter(|_| object.kind == Kind::POD_ON_NODE)?;
        let message = format!("Cannot send the pod to its topology domain: {error}");
        Some(pod.event("WriteRefused", &message).warning())
    }

    fn pod(&self, key: &Key) -> Option<&Pod> {
        self.workloads.get(self.workload_of.get(key)?)?.pods.get(key)
    }
}
