//! The workloads that hold quota, and their totals. These outlive any layout, and any queue.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use crate::guests::Crowds;
use crate::room::Place;
use crate::slots::Usage;
use crate::workload::{Assignment, LocalQueueId, Tenure};
use crate::{Amount, Instant, Name};

#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub workload: Name,
    pub queue: Name,
    pub local_queue: LocalQueueId,
    pub footprint: Arc<Footprint>,
    pub tenure: Tenure,
    /// It exists only in the future that a run is working out, so preempting it stops nothing.
    pub promised: bool,
}

/// What a workload takes up: quota, and room somewhere.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    pub usage: Usage,
    pub place: Place,
    pub pod_sets: Vec<Assignment>,
}

/// Lower is preempted first: by priority, then whoever has held its quota for less time.
pub type Seniority = (i32, Reverse<Instant>, Name);

impl Holder {
    pub fn seniority(&self) -> Seniority {
        (self.tenure.priority, Reverse(self.tenure.reserved_at), self.workload.clone())
    }

    fn end(&self) -> Option<(Instant, Name)> {
        Some((self.tenure.ends_by()?, self.workload.clone()))
    }

    pub fn is_admitted(&self) -> bool {
        self.tenure.admitted_at.is_some()
    }
}

#[derive(Default)]
pub struct Tally {
    pub reserving: usize,
    pub admitted: usize,
    pub reserved_usage: Usage,
    pub admitted_usage: Usage,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.reserving += other.reserving;
        self.admitted += other.admitted;
        other.reserved_usage.iter().for_each(|(slot, amount)| self.reserved_usage.add(slot, amount));
        other.admitted_usage.iter().for_each(|(slot, amount)| self.admitted_usage.add(slot, amount));
    }
}

/// The holders of each queue, in some order.
type Index<K> = HashMap<Name, BTreeMap<K, Arc<Holder>>>;

#[derive(Default)]
pub struct Holders {
    by_name: HashMap<Name, Arc<Holder>>,
    by_seniority: Index<Seniority>,
    /// How many have each.
    priorities: BTreeMap<i32, usize>,
    /// Those that have a time limit, by when it is up.
    by_end: Index<(Instant, Name)>,
    leaving: BTreeMap<Name, Arc<Holder>>,
    /// No guest counts, since an owner never waits for one to start.
    starting: usize,
    pub crowds: Crowds,
    pub by_queue: HashMap<Name, Tally>,
    pub by_local_queue: HashMap<LocalQueueId, Tally>,
}

impl Holders {
    pub fn get(&self, workload: &str) -> Option<&Arc<Holder>> {
        self.by_name.get(workload)
    }

    /// In no particular order.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Holder>> {
        self.by_name.values()
    }

    /// From the least senior up.
    pub fn of(&self, queue: &str) -> impl Iterator<Item = &Arc<Holder>> + use<'_> {
        self.by_seniority.get(queue).into_iter().flat_map(BTreeMap::values)
    }

    /// The lowest priority of any.
    pub fn weakest(&self) -> Option<i32> {
        self.priorities.keys().next().copied()
    }

    /// The same in one queue.
    pub fn weakest_in(&self, queue: &str) -> Option<i32> {
        self.by_seniority.get(queue)?.first_key_value().map(|((priority, ..), _)| *priority)
    }

    /// Those that have a time limit, from the first to reach it.
    pub fn limited(&self, queue: &str) -> impl Iterator<Item = &Arc<Holder>> + use<'_> {
        self.by_end.get(queue).into_iter().flat_map(BTreeMap::values)
    }

    pub fn leaving(&self) -> impl Iterator<Item = &Arc<Holder>> {
        self.leaving.values()
    }

    pub fn any_starting(&self) -> bool {
        self.starting > 0
    }

    /// Hears which queues are opportunistic.
    pub fn set_guests(&mut self, queues: impl Iterator<Item = Name>) {
        let mut crowds = Crowds::of(queues);
        if !crowds.queues().eq(self.crowds.queues()) {
            self.by_name.values().for_each(|holder| crowds.count(holder, 1));
            self.starting = self.all().filter(|it| it.tenure.starting && !crowds.has(it)).count();
            self.crowds = crowds;
        }
    }

    /// Adds a workload that is not here yet.
    pub fn insert(&mut self, holder: Arc<Holder>) {
        self.count(&holder, 1);
        self.by_seniority.entry(holder.queue.clone()).or_default().insert(holder.seniority(), holder.clone());
        if let Some(end) = holder.end() {
            self.by_end.entry(holder.queue.clone()).or_default().insert(end, holder.clone());
        }
        if holder.tenure.leaving {
            self.leaving.insert(holder.workload.clone(), holder.clone());
        }
        self.by_name.insert(holder.workload.clone(), holder);
    }

    pub fn remove(&mut self, workload: &str) -> Option<Arc<Holder>> {
        let holder = self.by_name.remove(workload)?;
        self.count(&holder, -1);
        self.leaving.remove(workload);
        unlist(&mut self.by_seniority, &holder.queue, &holder.seniority());
        if let Some(end) = holder.end() {
            unlist(&mut self.by_end, &holder.queue, &end);
        }
        Some(holder)
    }

    fn count(&mut self, holder: &Holder, sign: i8) {
        count_under(&mut self.by_queue, &holder.queue, holder, sign);
        count_under(&mut self.by_local_queue, &holder.local_queue, holder, sign);
        self.crowds.count(holder, sign.into());
        let priority = holder.tenure.priority;
        match self.priorities.get(&priority).unwrap_or(&0).saturating_add_signed(sign.into()) {
            0 => self.priorities.remove(&priority),
            count => self.priorities.insert(priority, count),
        };
        if holder.tenure.starting && !self.crowds.has(holder) {
            self.starting = self.starting.saturating_add_signed(sign.into());
        }
    }
}

fn unlist<K: Ord>(index: &mut Index<K>, queue: &str, key: &K) {
    if let Some(others) = index.get_mut(queue) {
        others.remove(key);
        if others.is_empty() {
            index.remove(queue);
        }
    }
}

fn count_under<K: Clone + Eq + Hash>(tallies: &mut HashMap<K, Tally>, key: &K, holder: &Holder, sign: i8) {
    let tally = tallies.entry(key.clone()).or_default();
    let add = |count: &mut usize, usage: &mut Usage| {
        *count = count.saturating_add_signed(sign.into());
        holder.footprint.usage.iter().for_each(|(slot, amount)| usage.add(slot, Amount::from(sign) * amount));
    };
    add(&mut tally.reserving, &mut tally.reserved_usage);
    if holder.is_admitted() {
        add(&mut tally.admitted, &mut tally.admitted_usage);
    }
    if tally.reserving == 0 {
        tallies.remove(key);
    }
}
