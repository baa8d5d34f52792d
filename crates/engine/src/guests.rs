//! *Guests* are the workloads of opportunistic queues. All others are *owners*.
//!
//! Owners are decided on as if there were no guests, so a guest changes neither who runs, nor where, nor who
//! is preempted or has a booking. Only then are the guests that are in an owner's way told to leave.
//!
//! They are kept here in sums, so that thinking them away costs no more for thousands than for one.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::holders::{Footprint, Holder};
use crate::workload::{Assignment, pod_count};
use crate::{Amount, Name, bounded};

/// For each opportunistic queue, what its workloads take up on each worker, or else here.
#[derive(Default)]
pub struct Crowds(BTreeMap<Name, BTreeMap<Option<Name>, Arc<Footprint>>>);

impl Crowds {
    pub fn of(queues: impl Iterator<Item = Name>) -> Self {
        Self(queues.map(|queue| (queue, BTreeMap::new())).collect())
    }

    pub fn queues(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    pub fn has(&self, holder: &Holder) -> bool {
        self.0.contains_key(&holder.queue)
    }

    /// Each with its queue.
    pub fn all(&self) -> impl Iterator<Item = (&Name, &Arc<Footprint>)> {
        self.0.iter().flat_map(|(queue, crowds)| crowds.values().map(move |crowd| (queue, crowd)))
    }

    pub fn count(&mut self, Holder { queue, footprint, .. }: &Holder, sign: Amount) {
        let Some(crowds) = self.0.get_mut(queue) else { return };
        let crowd = Arc::make_mut(crowds.entry(footprint.place.cluster.clone()).or_default());
        crowd.place.cluster.clone_from(&footprint.place.cluster);
        footprint.usage.iter().for_each(|(slot, amount)| crowd.usage.add(slot, sign * amount));
        for (berth, amount) in &footprint.place.berths {
            let total = crowd.place.berths.entry(berth.clone()).or_default();
            *total += sign * bounded(*amount);
            if *total == 0 {
                crowd.place.berths.remove(berth);
            }
        }
        let pods =
            Amount::from(pod_count(&crowd.pod_sets)) + sign * Amount::from(pod_count(&footprint.pod_sets));
        let count = pods.try_into().unwrap_or(0);
        crowd.pod_sets = vec![Assignment { name: queue.clone(), count, grants: Vec::new() }];
    }
}
