//! Worker clusters as physical capacity. A worker takes whole workloads, and is chosen by filter, score and select.

mod candidate;
mod dispatch;
mod offer_backoff;
mod predicted_fit;
mod worker;

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use self::candidate::Candidate;
use self::worker::Worker;
use crate::{FleetSpec, Instant, Name, Shape};

#[derive(Clone, Default)]
pub struct Workers {
    /// Sorted by name.
    by_name: IndexMap<Name, Worker, RandomState>,
    /// Stands for any worker of which nothing is known.
    unknown: Worker,
    /// The worker of each advance reservation that names one.
    pub reserved: BTreeMap<Name, Name>,
    now: Instant,
}

impl Workers {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Name, &Worker)> {
        self.by_name.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Worker> {
        self.by_name.get(name)
    }

    /// Returns a worker, and adds the worker first if it is new.
    pub fn entry(&mut self, name: &Name) -> &mut Worker {
        let known = self.by_name.get_index_of(name);
        let index = known.unwrap_or_else(|| self.by_name.insert_sorted(name.clone(), Worker::default()).0);
        &mut self.by_name[index]
    }

    pub fn count_offer(&mut self, name: &Name, shape: &Shape, trial: bool, sign: i64) {
        let now = self.now;
        self.entry(name).offers.count(shape, trial, sign, now);
    }

    /// Renews the offer limits whose pause is over, and returns their shapes.
    pub fn renew_offers(&mut self, now: Instant, is_pending: impl Fn(&Shape) -> bool) -> Vec<Shape> {
        self.now = now;
        let count = self.by_name.len();
        self.by_name.values_mut().flat_map(|worker| worker.offers.renew(count, now, &is_pending)).collect()
    }

    pub fn candidates<'a>(&'a self, fleet: &'a FleetSpec) -> impl Iterator<Item = Candidate<'a>> {
        let any_soft_taints = fleet.members.iter().any(|member| !member.soft_taints.is_empty());
        fleet.members.iter().enumerate().map(move |(position, member)| {
            let worker = self.get(&member.name).unwrap_or(&self.unknown);
            Candidate { fleet, position, member, worker, any_soft_taints, reserved: &self.reserved }
        })
    }
}
