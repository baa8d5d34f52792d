//! What is used of one worker's quota.
//!
//! Every choice of a worker reads the usage of every worker. All the figures of one key are therefore stored together,
//! in maps nested by queue and flavor, so that those names are compared only once.

use std::collections::BTreeMap;

use crate::{Amount, CapacityAmounts, CapacityKey, Name};

/// The usage of one ClusterQueue, by flavor and then by resource.
pub type QueueUsage = BTreeMap<Name, BTreeMap<Name, Used>>;

/// Has no entry for a key of which nothing is used.
#[derive(Clone, Default)]
pub struct WorkerUsage(BTreeMap<Name, QueueUsage>);

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Used {
    /// Counted from our own records, and so never behind our decisions.
    pub ours: Amount,
    pub external: Amount,
    /// What is set aside. The worker sees this as free, and would give it to an offer that we expect to borrow.
    pub headroom: Option<Amount>,
}

impl Used {
    pub fn total(&self) -> Amount {
        self.ours + self.external + self.headroom.unwrap_or(0)
    }
}

impl WorkerUsage {
    pub fn in_queue(&self, name: &str) -> Option<&QueueUsage> {
        self.0.get(name)
    }

    pub fn change(&mut self, key: &CapacityKey, change: impl FnOnce(&mut Used)) {
        let CapacityKey { pool, flavor, resource } = key;
        let in_queue = self.0.entry(pool.clone()).or_default();
        let in_flavor = in_queue.entry(flavor.clone()).or_default();
        let used = in_flavor.entry(resource.clone()).or_default();
        change(used);
        if *used == Used::default() {
            in_flavor.remove(resource);
            in_queue.retain(|_, in_flavor| !in_flavor.is_empty());
        }
        if in_queue.is_empty() {
            self.0.remove(pool);
        }
    }

    pub fn ours(&self) -> CapacityAmounts {
        self.amounts(|used| used.ours)
    }

    pub fn external(&self) -> CapacityAmounts {
        self.amounts(|used| used.external)
    }

    fn amounts(&self, part: fn(&Used) -> Amount) -> CapacityAmounts {
        let mut amounts = CapacityAmounts::new();
        for (pool, in_queue) in &self.0 {
            for (flavor, in_flavor) in in_queue {
                let entries = in_flavor.iter().filter(|(_, used)| part(used) != 0);
                amounts
                    .extend(entries.map(|(name, used)| (CapacityKey::new(pool, flavor, name), part(used))));
            }
        }
        amounts
    }
}
