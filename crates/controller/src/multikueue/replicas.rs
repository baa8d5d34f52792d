//! Spreads a Deployment's pods over several workers.
//!
//! The engine places new pods. The ReplicaSet controller chooses which pods to delete in a scale-down. So each pod is
//! given a deletion cost that makes that controller remove pods in the reverse of the order in which they were spread.

use std::collections::HashMap;

use indexmap::IndexSet;
use roadstead_engine::{Name, ReplicaShare, Spread};
use roadstead_model::cluster::{Key, Kind, Lane, Write};
use roadstead_model::queues::{labels, selects};
use serde_json::json;

use crate::jobs::Job;
use crate::reconcilers::ManagerView;
use crate::workloads::Workload;

pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Returns the spread of the first FleetPolicy rule that selects a Workload's pod, if the pod is a Deployment's.
pub fn spread(workload: &Workload, home: ManagerView) -> Option<Spread> {
    workload.meta.controller.as_ref().filter(|owner| owner.is_a(Kind::POD))?;
    let cache = home.scheduler.cache();
    let rules = &cache.fleets.policy(cache.fleet_of_workload(workload)?)?.replicas;
    let pod = &home.jobs.owners(workload).next()?.meta;
    let replica_set = pod.controller.as_ref().filter(|owner| owner.is_a(Kind::REPLICA_SET))?;
    let rule = rules.iter().find(|rule| selects(rule.pod_selector.as_ref(), &labels(&pod.labels)))?;
    let shares = rule.clusters.iter().map(|share| {
        (share.name.as_str().into(), ReplicaShare { weight: share.weight, min: share.min, max: share.max })
    });
    // The group is the ReplicaSet. Counted with the old pods of a rollout, the new pods would stay skewed.
    Some(Spread { group: pod.key.sibling(&replica_set.name).0, shares: shares.collect() })
}

/// A spread group, and a worker.
type GroupOnWorker = (Name, Name);

/// Numbers the pods of each spread group on each worker. A pod's deletion cost follows from its index.
#[derive(Default)]
pub struct DeletionCosts {
    /// The last Workload takes the index of a Workload that is removed, so only one other pod's cost changes.
    workloads: HashMap<GroupOnWorker, IndexSet<Key>>,
    group_of: HashMap<Key, GroupOnWorker>,
}

impl DeletionCosts {
    /// Updates the group and the worker that a Workload counts in. Returns another Workload whose index has changed.
    pub fn update(&mut self, key: &Key, spread: Option<&Spread>, home: ManagerView) -> Option<Key> {
        let status = home.scheduler.workload(key).map(|workload| &workload.status);
        let cluster = status.and_then(|status| status.reservation().and(status.placed_on()));
        let group = spread.zip(cluster).map(|(spread, cluster)| (spread.group.clone(), cluster.into()));
        if self.group_of.get(key) == group.as_ref() {
            return None;
        }
        let moved = self.remove(key);
        if let Some(group) = group {
            self.workloads.entry(group.clone()).or_default().insert(key.clone());
            self.group_of.insert(key.clone(), group);
        }
        moved
    }

    /// Removes a Workload, and returns the Workload that takes its index.
    fn remove(&mut self, key: &Key) -> Option<Key> {
        let group = self.group_of.remove(key)?;
        let members = self.workloads.get_mut(&group)?;
        let (index, _) = members.swap_remove_full(key)?;
        let moved = members.get_index(index).cloned();
        if members.is_empty() {
            self.workloads.remove(&group);
        }
        moved
    }

    pub fn next_write(&self, pod: &Job, home: ManagerView) -> Option<Write> {
        let group @ (_, cluster) = self.group_of.get(&pod.workload).filter(|_| !pod.meta.deleting)?;
        let index = self.workloads.get(group)?.get_index_of(&pod.workload)?.try_into().ok()?;
        let share = spread(home.scheduler.workload(&pod.workload)?, home)?.share(cluster);
        let is_excess = share.max.is_some_and(|max| index >= max);
        let cost = i32::try_from(-share.fill_order(index)).unwrap_or(i32::MAX);
        let cost = if is_excess { i32::MIN + 1 } else { cost }.to_string();
        let patch = || json!({"metadata": {"annotations": {DELETION_COST: cost}}});
        (pod.meta.annotation(DELETION_COST).unwrap_or("0") != cost)
            .then(|| Write::merge(Lane::Cleanup, &pod.meta, patch()))
    }
}
