//! The outcomes of jobs that were deleted lately, for dependents that have yet to be created. A restart forgets them.

use std::collections::{BTreeMap, VecDeque};

use jiff::{SignedDuration, Timestamp};
use roadstead_model::cluster::Key;

use super::Target;
use crate::workloads::after;

const REMEMBERED_FOR: SignedDuration = SignedDuration::from_hours(1);
const MAX_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub struct DeletedJobs {
    /// The jobs that had each name, from the earliest on.
    by_name: BTreeMap<Key, VecDeque<Target>>,
    /// When to forget each job, in order.
    expiries: VecDeque<(Timestamp, Key)>,
}

impl DeletedJobs {
    pub fn add(&mut self, target: Target, now: Timestamp) {
        let is_full = self.expiries.len() >= MAX_REMEMBERED;
        let expired = self.expiries.iter().take_while(|(at, _)| *at < now).count().max(is_full.into());
        for (_, key) in self.expiries.drain(..expired) {
            if self.by_name.get_mut(&key).is_some_and(|all| all.pop_front().is_some() && all.is_empty()) {
                self.by_name.remove(&key);
            }
        }
        self.expiries.push_back((after(now, REMEMBERED_FOR), target.object.key.clone()));
        self.by_name.entry(target.object.key.clone()).or_default().push_back(target.deleted(now));
    }

    /// Returns the jobs that had this name, the latest first.
    pub fn named(&self, key: &Key) -> impl Iterator<Item = &Target> + use<'_> {
        self.by_name.get(key).into_iter().flatten().rev()
    }

    pub fn all(&self) -> impl Iterator<Item = &Target> {
        self.by_name.values().flatten()
    }
}
