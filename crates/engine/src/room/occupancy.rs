//! What is taken of one worker's quota.
//!
//! Every choice of a worker reads this for each of them. So all that is known of a berth stands together, and is
//! reached through its queue and its flavor, whose names are then compared only once.

use std::collections::BTreeMap;

use crate::fleet::{Berth, Berths};
use crate::{Amount, Name};

/// By resource.
pub type InFlavor = BTreeMap<Name, Taken>;
/// By flavor.
pub type InQueue = BTreeMap<Name, InFlavor>;

/// It has no entry for a berth of which nothing is taken.
#[derive(Clone, Default)]
pub struct Occupancy(BTreeMap<Name, InQueue>);

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Taken {
    /// Counted from our own records, so it is never behind our decisions.
    pub ours: Amount,
    pub others: Amount,
    /// What is kept from the workload that is being judged. The worker takes this for free, and would give it to
    /// an offer that it could otherwise only borrow for.
    pub aside: Option<Amount>,
}

impl Taken {
    pub fn total(&self) -> Amount {
        self.ours + self.others + self.aside.unwrap_or(0)
    }
}

impl Occupancy {
    pub fn in_queue(&self, name: &str) -> Option<&InQueue> {
        self.0.get(name)
    }

    pub fn change(&mut self, Berth { pool, flavor, resource }: &Berth, change: impl FnOnce(&mut Taken)) {
        let in_queue = self.0.entry(pool.clone()).or_default();
        let in_flavor = in_queue.entry(flavor.clone()).or_default();
        let taken = in_flavor.entry(resource.clone()).or_default();
        change(taken);
        if *taken == Taken::default() {
            in_flavor.remove(resource);
        }
        if in_flavor.is_empty() {
            in_queue.remove(flavor);
        }
        if in_queue.is_empty() {
            self.0.remove(pool);
        }
    }

    pub fn ours(&self) -> Berths {
        self.berths(|taken| taken.ours)
    }

    pub fn others(&self) -> Berths {
        self.berths(|taken| taken.others)
    }

    fn berths(&self, part: fn(&Taken) -> Amount) -> Berths {
        let mut berths = Berths::new();
        for (pool, in_queue) in &self.0 {
            for (flavor, in_flavor) in in_queue {
                for (resource, taken) in in_flavor.iter().filter(|(_, taken)| part(taken) != 0) {
                    let [pool, flavor, resource] = [pool, flavor, resource].map(Name::clone);
                    berths.insert(Berth { pool, flavor, resource }, part(taken));
                }
            }
        }
        berths
    }
}
