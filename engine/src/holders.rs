//! The workloads that hold quota, and their totals. These outlive any layout, and any queue.

use std::collections::HashMap;
use std::hash::Hash;

use crate::room::Place;
use crate::slots::Usage;
use crate::workload::{Assignment, LocalQueueId};
use crate::{Amount, Name};

#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub queue: Name,
    pub local_queue: LocalQueueId,
    pub footprint: Footprint,
    pub admitted: bool,
}

/// What a workload takes up: quota, and room somewhere.
#[derive(Clone, Debug, PartialEq)]
pub struct Footprint {
    pub usage: Usage,
    pub place: Place,
    pub pod_sets: Vec<Assignment>,
}

#[derive(Default)]
pub struct Tally {
    pub reserving: usize,
    pub admitted: usize,
    pub reserved_usage: Usage,
    pub admitted_usage: Usage,
}

#[derive(Default)]
pub struct Holders {
    by_name: HashMap<Name, Holder>,
    pub by_queue: HashMap<Name, Tally>,
    pub by_local_queue: HashMap<LocalQueueId, Tally>,
}

impl Holders {
    pub fn get(&self, workload: &str) -> Option<&Holder> {
        self.by_name.get(workload)
    }

    /// Adds a workload that is not here yet.
    pub fn insert(&mut self, workload: Name, holder: Holder) {
        self.count(&holder, 1);
        self.by_name.insert(workload, holder);
    }

    pub fn remove(&mut self, workload: &str) -> Option<Holder> {
        let holder = self.by_name.remove(workload)?;
        self.count(&holder, -1);
        Some(holder)
    }

    fn count(&mut self, holder: &Holder, sign: i8) {
        count_under(&mut self.by_queue, &holder.queue, holder, sign);
        count_under(&mut self.by_local_queue, &holder.local_queue, holder, sign);
    }
}

fn count_under<K: Clone + Eq + Hash>(tallies: &mut HashMap<K, Tally>, key: &K, holder: &Holder, sign: i8) {
    let tally = tallies.entry(key.clone()).or_default();
    let add = |count: &mut usize, usage: &mut Usage| {
        *count = count.saturating_add_signed(sign.into());
        holder.footprint.usage.iter().for_each(|(slot, amount)| usage.add(slot, Amount::from(sign) * amount));
    };
    add(&mut tally.reserving, &mut tally.reserved_usage);
    if holder.admitted {
        add(&mut tally.admitted, &mut tally.admitted_usage);
    }
    if tally.reserving == 0 {
        tallies.remove(key);
    }
}
