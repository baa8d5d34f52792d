//! The workloads that have quota, with indexes and totals. A workload stays here when its queue is edited or deleted.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use super::opportunistic::OpportunisticSums;
use crate::preemption::{EvictionOrder, eviction_order};
use crate::quota::Usage;
use crate::workload::pod_count;
use crate::{
    AdmissionTerms, Amount, Instant, LocalQueueId, Name, Placement, PodSetAssignment, ReservationState,
    UserId, bounded,
};

/// A workload that has quota.
#[derive(Clone, Debug, PartialEq)]
pub struct ReservedInfo {
    pub name: Name,
    pub queue: Name,
    pub local_queue: LocalQueueId,
    pub footprint: Arc<Footprint>,
    pub state: ReservationState,
    pub terms: AdmissionTerms,
    /// The workload exists only in the projection of a scheduling pass, so preempting it stops nothing.
    pub is_tentative: bool,
    pub part: Part,
}

/// What is lost if a workload is preempted.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Whole,
    /// The pods that a replacement adds, none of which runs yet.
    Growth,
    Surplus(Arc<SurplusPod>),
}

/// A pod of an elastic workload that can be preempted by itself.
#[derive(Debug, PartialEq)]
pub struct SurplusPod {
    pub workload: Name,
    pub pod_set: Name,
    /// How many pods of the pod set come before this one.
    pub rank: u32,
}

impl SurplusPod {
    /// Returns a name that no workload has, and by which the highest rank is preempted first.
    pub fn name(&self) -> Name {
        format!("{}#{}#{:010}", self.workload, self.pod_set, u32::MAX - self.rank).into()
    }
}

/// The quota and the physical capacity that a workload uses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    pub usage: Usage,
    pub placement: Placement,
    pub pod_sets: Vec<PodSetAssignment>,
}

impl Footprint {
    /// Adds another footprint to this sum of footprints in one cluster, or subtracts it if `sign` is -1.
    pub fn accumulate(&mut self, other: &Self, sign: Amount) {
        self.placement.cluster.clone_from(&other.placement.cluster);
        self.usage.count(&other.usage, sign);
        for (key, amount) in &other.placement.amounts {
            let total = self.placement.amounts.entry(key.clone()).or_default();
            *total += sign * bounded(*amount);
            if *total == 0 {
                self.placement.amounts.remove(key);
            }
        }
        let pods = Amount::from(pod_count(&self.pod_sets)) + sign * Amount::from(pod_count(&other.pod_sets));
        let count = pods.try_into().unwrap_or(0);
        self.pod_sets = vec![PodSetAssignment { name: Name::default(), count, resources: Vec::new() }];
    }
}

impl ReservedInfo {
    /// Returns whether the workload's time limit, if it has one, lets it run beyond this time.
    pub fn outlasts(&self, time: Instant) -> bool {
        self.state.ends_by().is_none_or(|end| time < end)
    }

    pub fn user(&self) -> Option<UserId> {
        Some(UserId { queue: self.queue.clone(), name: self.terms.user.clone()? })
    }

    pub fn is_admitted(&self) -> bool {
        self.state.admitted_at.is_some()
    }

    /// Returns the name of the workload, or of the workload to which this surplus pod belongs.
    pub fn workload(&self) -> &Name {
        self.surplus_pod().map_or(&self.name, |pod| &pod.workload)
    }

    pub fn surplus_pod(&self) -> Option<&SurplusPod> {
        if let Part::Surplus(pod) = &self.part { Some(pod) } else { None }
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.part, Part::Whole)
    }
}

#[derive(Default)]
pub struct Totals {
    /// The workloads and their surplus pods.
    entries: usize,
    pub reserving: usize,
    pub admitted: usize,
    pub reserved_usage: Usage,
    pub admitted_usage: Usage,
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.reserving += other.reserving;
        self.admitted += other.admitted;
        self.reserved_usage.count(&other.reserved_usage, 1);
        self.admitted_usage.count(&other.admitted_usage, 1);
    }
}

/// Sums of footprints, by queue and cluster.
type Sums = BTreeMap<(Name, Option<Name>), Arc<Footprint>>;

/// The workloads of each queue, sorted by a key.
type Index<K> = HashMap<Name, BTreeMap<K, Arc<ReservedInfo>>>;

#[derive(Default)]
pub struct ReservedWorkloads {
    by_name: HashMap<Name, Arc<ReservedInfo>>,
    by_eviction_order: Index<EvictionOrder>,
    /// The workloads that have a time limit, by when they reach it.
    by_end: Index<(Instant, Name)>,
    /// What time limits will have freed by each of the times at which advance reservations start.
    ending_by: BTreeMap<Instant, Sums>,
    /// The workloads of each advance reservation.
    members: Index<Name>,
    evicted: BTreeMap<Name, Arc<ReservedInfo>>,
    priority_counts: BTreeMap<i32, usize>,
    /// How many regular workloads are starting. Admission is never blocked for an opportunistic workload.
    starting: usize,
    opportunistic: OpportunisticSums,
    queue_totals: HashMap<Name, Totals>,
    local_queue_totals: HashMap<LocalQueueId, Totals>,
    user_totals: HashMap<UserId, Totals>,
}

impl ReservedWorkloads {
    pub fn get(&self, workload: &str) -> Option<&Arc<ReservedInfo>> {
        self.by_name.get(workload)
    }

    /// Returns all the workloads, in no particular order.
    pub fn all(&self) -> impl Iterator<Item = &Arc<ReservedInfo>> {
        self.by_name.values()
    }

    /// Returns a queue's workloads in eviction order.
    pub fn in_queue(&self, queue: &str) -> impl Iterator<Item = &Arc<ReservedInfo>> + use<'_> {
        self.by_eviction_order.get(queue).into_iter().flat_map(BTreeMap::values)
    }

    /// Returns a queue's workloads that have a time limit, from the first to reach it.
    pub fn by_end(&self, queue: &str) -> impl Iterator<Item = &Arc<ReservedInfo>> + use<'_> {
        self.by_end.get(queue).into_iter().flat_map(BTreeMap::values)
    }

    pub fn members_of(&self, reservation: &str) -> impl Iterator<Item = &Arc<ReservedInfo>> + use<'_> {
        self.members.get(reservation).into_iter().flat_map(BTreeMap::values)
    }

    /// Returns what each queue frees in each cluster by one of the times that `sum_endings_by` was given.
    pub fn ending_by(&self, time: Instant) -> impl Iterator<Item = (&Name, &Arc<Footprint>)> {
        self.ending_by.get(&time).into_iter().flatten().map(|((queue, _), sum)| (queue, sum))
    }

    pub fn sum_endings_by(&mut self, times: &[Instant]) {
        if !self.ending_by.keys().eq(times) {
            self.ending_by = times.iter().map(|time| (*time, Sums::new())).collect();
            self.by_name.values().for_each(|workload| count_ending(&mut self.ending_by, workload, 1));
        }
    }

    pub fn user_totals(&self, user: &UserId) -> Option<&Totals> {
        self.user_totals.get(user)
    }

    pub fn evicted(&self) -> impl Iterator<Item = &Arc<ReservedInfo>> {
        self.evicted.values()
    }

    pub fn lowest_priority(&self) -> Option<i32> {
        self.priority_counts.keys().next().copied()
    }

    pub fn lowest_priority_in(&self, queue: &str) -> Option<i32> {
        let all = self.by_eviction_order.get(queue)?;
        let (&(is_whole, first, ..), _) = all.first_key_value()?;
        let first_whole =
            || all.range((true, i32::MIN, Reverse(Instant(i64::MAX)), Name::default())..).next();
        Some(if is_whole {
            first
        } else {
            first_whole().map_or(first, |((_, whole, ..), _)| first.min(*whole))
        })
    }

    pub fn any_starting(&self) -> bool {
        self.starting > 0
    }

    pub fn queue_totals(&self, queue: &str) -> Option<&Totals> {
        self.queue_totals.get(queue)
    }

    pub fn local_queue_totals(&self, id: &LocalQueueId) -> Option<&Totals> {
        self.local_queue_totals.get(id)
    }

    pub fn opportunistic(&self) -> &OpportunisticSums {
        &self.opportunistic
    }

    pub fn is_opportunistic(&self, workload: &ReservedInfo) -> bool {
        self.opportunistic.has_queue(&workload.queue)
    }

    pub fn set_opportunistic_queues(&mut self, queues: impl Iterator<Item = Name>) {
        let sums = OpportunisticSums::new(queues);
        if !sums.queues().eq(self.opportunistic.queues()) {
            self.opportunistic = sums;
            self.by_name.values().for_each(|workload| self.opportunistic.count(workload, 1));
            self.starting = self.all().filter(|it| it.state.starting && !self.is_opportunistic(it)).count();
        }
    }

    /// Adds a workload, which must not be present yet.
    pub fn insert(&mut self, workload: Arc<ReservedInfo>) {
        self.count(&workload, 1);
        let ReservedInfo { name, queue, state, .. } = &*workload;
        let order = eviction_order(&workload);
        self.by_eviction_order.entry(queue.clone()).or_default().insert(order, workload.clone());
        if let Some(end) = state.ends_by() {
            self.by_end.entry(queue.clone()).or_default().insert((end, name.clone()), workload.clone());
        }
        if let Some(reservation) = &workload.terms.reservation {
            self.members.entry(reservation.clone()).or_default().insert(name.clone(), workload.clone());
        }
        self.evicted.extend(state.evicted.then(|| (name.clone(), workload.clone())));
        self.by_name.insert(name.clone(), workload);
    }

    pub fn remove(&mut self, name: &str) -> Option<Arc<ReservedInfo>> {
        let workload = self.by_name.remove(name)?;
        self.count(&workload, -1);
        self.evicted.remove(name);
        workload.terms.reservation.iter().for_each(|it| unindex(&mut self.members, it, &workload.name));
        unindex(&mut self.by_eviction_order, &workload.queue, &eviction_order(&workload));
        if let Some(end) = workload.state.ends_by() {
            unindex(&mut self.by_end, &workload.queue, &(end, workload.name.clone()));
        }
        Some(workload)
    }

    fn count(&mut self, workload: &ReservedInfo, sign: i8) {
        count_in(&mut self.queue_totals, &workload.queue, workload, sign);
        count_in(&mut self.local_queue_totals, &workload.local_queue, workload, sign);
        workload.user().iter().for_each(|user| count_in(&mut self.user_totals, user, workload, sign));
        count_ending(&mut self.ending_by, workload, sign.into());
        self.opportunistic.count(workload, sign.into());
        let priority = workload.state.priority;
        match self.priority_counts.get(&priority).unwrap_or(&0).saturating_add_signed(sign.into()) {
            0 => self.priority_counts.remove(&priority),
            count => self.priority_counts.insert(priority, count),
        };
        if workload.state.starting && !self.is_opportunistic(workload) {
            self.starting = self.starting.saturating_add_signed(sign.into());
        }
    }
}

fn count_ending(ending_by: &mut BTreeMap<Instant, Sums>, workload: &ReservedInfo, sign: Amount) {
    let ReservedInfo { queue, footprint, state, .. } = workload;
    let Some(end) = state.ends_by() else { return };
    for (_, sums) in ending_by.range_mut(end..) {
        let sum = sums.entry((queue.clone(), footprint.placement.cluster.clone())).or_default();
        Arc::make_mut(sum).accumulate(footprint, sign);
    }
}

fn unindex<K: Ord>(index: &mut Index<K>, queue: &str, key: &K) {
    let Some(workloads) = index.get_mut(queue) else { return };
    workloads.remove(key);
    if workloads.is_empty() {
        index.remove(queue);
    }
}

fn count_in<K: Clone + Eq + Hash>(all: &mut HashMap<K, Totals>, key: &K, workload: &ReservedInfo, sign: i8) {
    let totals = all.entry(key.clone()).or_default();
    let workloads = if workload.surplus_pod().is_some() { 0 } else { sign.into() };
    totals.entries = totals.entries.saturating_add_signed(sign.into());
    totals.reserving = totals.reserving.saturating_add_signed(workloads);
    totals.reserved_usage.count(&workload.footprint.usage, sign.into());
    if workload.is_admitted() {
        totals.admitted = totals.admitted.saturating_add_signed(workloads);
        totals.admitted_usage.count(&workload.footprint.usage, sign.into());
    }
    if totals.entries == 0 {
        all.remove(key);
    }
}
