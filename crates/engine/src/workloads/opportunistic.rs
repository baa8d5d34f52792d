//! The usage of opportunistic workloads, in sums. Workloads of all other queues are *regular*.
//!
//! Regular workloads are scheduled as if no opportunistic workload ran. An opportunistic workload therefore changes
//! neither which regular workloads run, nor where, nor which are preempted or get a backfill reservation. The sums make
//! it as cheap to disregard thousands of opportunistic workloads as to disregard one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Footprint, ReservedInfo};
use crate::capacity::Capacity;
use crate::config::{Config, GroupId, Queue};
use crate::set_aside::{AppliesTo, Charge, SetAside, WorkloadTraits};

use crate::{Amount, Name};

/// For each opportunistic queue, the sum of its workloads on each worker, and in this cluster.
#[derive(Default)]
pub struct OpportunisticSums(BTreeMap<Name, BTreeMap<Option<Name>, Arc<Footprint>>>);

/// What the workloads of one opportunistic queue use in one cluster.
pub struct OpportunisticUsage<'a> {
    pub queue: &'a Queue,
    sum: Arc<Footprint>,
}

impl OpportunisticSums {
    pub(super) fn new(queues: impl Iterator<Item = Name>) -> Self {
        Self(queues.map(|queue| (queue, BTreeMap::new())).collect())
    }

    pub fn queues(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    pub(super) fn has_queue(&self, queue: &str) -> bool {
        self.0.contains_key(queue)
    }

    /// Returns the usage that a group's regular or opportunistic workloads may displace. Workloads on a disconnected
    /// worker are left out, because they cannot be told to stop.
    pub fn displaceable<'a>(
        &self,
        group: GroupId,
        is_opportunistic: bool,
        config: &'a Config,
        capacity: &Capacity,
    ) -> Vec<OpportunisticUsage<'a>> {
        let has_fleet = |group| config.hierarchy.has_fleet(group);
        let competes = |queue: &&Queue| queue.group == group || has_fleet(group) && has_fleet(queue.group);
        let (traits, mut usages) =
            (WorkloadTraits { is_opportunistic, ..WorkloadTraits::default() }, Vec::new());
        for (name, sums) in &self.0 {
            let Some(queue) = config.queue(name).filter(competes) else { continue };
            usages.extend(sums.values().map(|sum| OpportunisticUsage { queue, sum: sum.clone() }));
        }
        usages.retain(|it| !it.as_set_aside().applies_to(traits) && capacity.is_reachable(&it.sum.placement));
        usages
    }

    pub(super) fn count(&mut self, ReservedInfo { queue, footprint, .. }: &ReservedInfo, sign: Amount) {
        let Some(sums) = self.0.get_mut(queue) else { return };
        let sum = Arc::make_mut(sums.entry(footprint.placement.cluster.clone()).or_default());
        sum.accumulate(footprint, sign);
    }
}

impl OpportunisticUsage<'_> {
    pub fn cluster(&self) -> &Option<Name> {
        &self.sum.placement.cluster
    }

    pub fn includes(&self, workload: &ReservedInfo) -> bool {
        workload.queue == self.queue.name && workload.footprint.placement.cluster == *self.cluster()
    }

    /// Returns the sum as a set-aside. The accounts count running workloads, so the set-aside is in force until waived.
    pub fn as_set_aside(&self) -> SetAside {
        let charge = Charge::Usage(self.queue.vertex, self.sum.clone());
        SetAside { charge, applies_to: AppliesTo::OpportunisticOrGated }
    }
}
