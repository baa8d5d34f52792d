//! A Deployment's pods over several workers.
//!
//! The engine spreads new pods. Which ones go when there are too many is for the ReplicaSet's controller to
//! say, so each is given the deletion cost that has it undo the spread in reverse.

use std::collections::HashMap;

use indexmap::IndexSet;
use roadstead_engine::{Name, Portion, Spread};
use roadstead_model::cluster::{Key, Kind, Lane, WorkQueue, Write};
use roadstead_model::queues::{labels, selects};
use serde_json::json;

use super::ManagerView;
use crate::jobs::Job;
use crate::workloads::Workload;

pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// That of the first rule for its pod, if that is a Deployment's.
pub fn spread(workload: &Workload, home: ManagerView) -> Option<Spread> {
    workload.meta.controller.as_ref().filter(|owner| owner.is_a(Kind::POD))?;
    let cache = home.scheduler.cache();
    let rules = &cache.fleets.policy(cache.fleet_for(workload)?)?.replicas;
    let pod = &home.jobs.owners(workload).next()?.meta;
    let set = pod.controller.as_ref().filter(|owner| owner.is_a(Kind::REPLICA_SET))?;
    let rule = rules.iter().find(|rule| selects(rule.pod_selector.as_ref(), &labels(&pod.labels)))?;
    let each = rule.clusters.iter();
    let portions =
        each.map(|it| (it.name.as_str().into(), Portion { weight: it.weight, min: it.min, max: it.max }));
    // Counted with the old pods of a rollout, the new would be spread around those, and stay skewed.
    Some(Spread { family: pod.key.sibling(&set.name).0, portions: portions.collect() })
}

/// A family, and a worker.
type Row = (Name, Name);

/// The Workloads of each family on each worker, in an order in which one's leaving moves only one other.
#[derive(Default)]
pub struct Ranks {
    rows: HashMap<Row, IndexSet<Key>>,
    row_of: HashMap<Key, Row>,
}

impl Ranks {
    pub fn review(
        &mut self,
        key: &Key,
        spread: Option<&Spread>,
        home: ManagerView,
        work_queue: &mut WorkQueue,
    ) {
        let holding = home.scheduler.workload(key).filter(|it| it.status.reservation().is_some());
        let cluster = holding.and_then(|workload| workload.status.placed_on());
        let row = spread.zip(cluster).map(|(spread, cluster)| (spread.family.clone(), cluster.into()));
        if self.row_of.get(key) == row.as_ref() {
            return;
        }
        work_queue.extend(self.remove(key).map(|moved| moved.of(Kind::WORKLOAD)));
        if let Some(row) = row {
            self.rows.entry(row.clone()).or_default().insert(key.clone());
            self.row_of.insert(key.clone(), row);
        }
    }

    /// Returns the one that takes its rank.
    fn remove(&mut self, key: &Key) -> Option<Key> {
        let row = self.row_of.remove(key)?;
        let members = self.rows.get_mut(&row)?;
        let (rank, _) = members.swap_remove_full(key)?;
        let moved = members.get_index(rank).cloned();
        if members.is_empty() {
            self.rows.remove(&row);
        }
        moved
    }

    pub fn next_write(&self, pod: &Job, home: ManagerView) -> Option<Write> {
        let row @ (_, cluster) = self.row_of.get(&pod.workload).filter(|_| !pod.meta.deleting)?;
        let rank = self.rows.get(row)?.get_index_of(&pod.workload)?.try_into().ok()?;
        let portion = spread(home.scheduler.workload(&pod.workload)?, home)?.portion(cluster);
        let is_excess = portion.max.is_some_and(|max| rank >= max);
        let cost = i32::try_from(-portion.lateness(rank)).unwrap_or(i32::MAX);
        let cost = if is_excess { i32::MIN + 1 } else { cost }.to_string();
        let patch = || json!({"metadata": {"annotations": {DELETION_COST: cost}}});
        (pod.meta.annotation(DELETION_COST).unwrap_or("0") != cost)
            .then(|| Write::merge(Lane::Cleanup, &pod.meta, patch()))
    }
}
