//! Resizing, as a translation between slices and plain workloads. Scheduling, preemption, backfill and placement see
//! only the plain workloads, so a resize is decided and undone as any admission or preemption is.
//!
//! - A pending replacement becomes a workload of only the added pods. Its reservation is reported at the whole size.
//! - A replacement that has quota is charged the difference from the slice that it replaces.
//! - Each pod above a pod set's minimum becomes a workload of its own, a *surplus pod*, which is preempted before any
//!   whole workload. The preemptions of a slice's surplus pods are reported as one preemption that shrinks the slice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Engine;
use crate::topology::leaf_name;
use crate::workloads::{Part, SurplusPod};
use crate::{
    Amount, DomainAssignment, Growth, HOSTNAME, Name, Outcome, PODS, PendingWorkload, Placement, PodSet,
    PodSetAssignment, Preemption, QuotaReservation, ReservationState, ReservedWorkload, ResourceAssignment,
    ShrinkablePodSet, Submission, TopologyAssignment, TopologyMode, WorkloadSlice,
};

/// The most pods that can be taken from one pod set at a time. This bounds the cost of describing a slice.
const MAX_SURPLUS_PODS: u32 = 1024;

#[derive(Default)]
pub struct Slices {
    by_name: HashMap<Name, WorkloadSlice>,
    /// The replacements of each slice.
    replacements: HashMap<Name, BTreeSet<Name>>,
    /// The surplus pods of each current slice.
    surplus: HashMap<Name, BTreeSet<Name>>,
}

impl Slices {
    fn put(&mut self, name: &Name, slice: Option<WorkloadSlice>) {
        if let Some(old) = self.by_name.remove(name).as_ref().and_then(replaced) {
            let mut all = self.replacements.remove(old).unwrap_or_default();
            all.remove(name);
            self.replacements.extend((!all.is_empty()).then(|| (old.clone(), all)));
        }
        if let Some(old) = slice.as_ref().and_then(replaced) {
            self.replacements.entry(old.clone()).or_default().insert(name.clone());
        }
        self.by_name.extend(slice.map(|slice| (name.clone(), slice)));
    }

    fn current(&self, name: &str) -> Option<(&ReservedWorkload, &[ShrinkablePodSet])> {
        let WorkloadSlice::Current { whole, shrinkable } = self.by_name.get(name)? else { return None };
        Some((whole, shrinkable))
    }

    /// Returns the names of a workload's surplus pods.
    pub fn surplus_of(&self, name: &str) -> impl Iterator<Item = &Name> + use<'_> {
        self.surplus.get(name).into_iter().flatten()
    }
}

fn replaced(slice: &WorkloadSlice) -> Option<&Name> {
    match slice {
        WorkloadSlice::Current { .. } => None,
        WorkloadSlice::Pending { replaces, .. } | WorkloadSlice::Reserved { replaces, .. } => Some(replaces),
    }
}

impl Engine {
    /// Stores a slice, or notes that a workload is no slice, and counts again what depends on it.
    pub(super) fn set_slice(&mut self, name: &Name, slice: Option<WorkloadSlice>) {
        if slice.is_none() && !self.slices.by_name.contains_key(name) {
            return;
        }
        self.slices.put(name, slice);
        self.count_slice(name);
        for replacement in self.slices.replacements.get(name).cloned().unwrap_or_default() {
            self.count_slice(&replacement);
        }
    }

    fn count_slice(&mut self, name: &Name) {
        let mut surplus = BTreeSet::new();
        match self.slices.by_name.get(name).cloned() {
            None => {}
            Some(WorkloadSlice::Current { mut whole, shrinkable }) => {
                for pod_set in &shrinkable {
                    for (pod, reserved) in take_surplus(name, &mut whole, pod_set) {
                        surplus.insert(pod.name());
                        self.set_reserved(pod.name(), reserved, Part::Surplus(pod.into()));
                    }
                }
                self.set_reserved(name.clone(), whole, Part::Whole);
            }
            Some(WorkloadSlice::Pending { whole, replaces }) => match self.increment(&whole, &replaces) {
                Some(increment) => self.set_pending(name.clone(), increment),
                None => self.forget_workload(name),
            },
            Some(WorkloadSlice::Reserved { mut whole, replaces }) => {
                if let Some((old, shrinkable)) = self.slices.current(&replaces) {
                    subtract(&mut whole, old);
                    whole.state.evicted |= is_preempted(old, shrinkable);
                }
                self.set_reserved(name.clone(), whole, Part::Growth);
            }
        }
        let earlier = self.slices.surplus.remove(name).unwrap_or_default();
        earlier.difference(&surplus).for_each(|pod| self.forget_workload(pod));
        self.slices.surplus.extend((!surplus.is_empty()).then(|| (name.clone(), surplus)));
    }

    /// Returns the pods that a replacement adds.
    fn increment(&self, whole: &PendingWorkload, replaces: &Name) -> Option<PendingWorkload> {
        let (old, shrinkable) = self.slices.current(replaces)?;
        if is_preempted(old, shrinkable) {
            return None;
        }
        let mut increment = whole.clone();
        increment.time_limit = whole.time_limit.or(old.state.time_limit);
        increment.shape.terms.reservation.clone_from(&old.terms.reservation);
        increment.submission = Submission { user: old.terms.user.clone(), ..Submission::default() };
        increment.shape.pod_sets.iter_mut().for_each(|pod_set| keep_added_pods(pod_set, replaces, old));
        Some(increment)
    }

    /// Restates a decision in terms of whole slices.
    pub(super) fn report_whole_slices(&mut self, outcome: &mut Outcome) {
        if self.slices.by_name.is_empty() {
            return;
        }
        for reservation in &mut outcome.reservations {
            self.report_whole_reservation(reservation);
        }
        let evicted = HashSet::from_iter(outcome.preemptions.iter().map(|it| it.victim.clone()));
        let mut shrinks = BTreeMap::<_, Preemption>::new();
        outcome.preemptions.retain(|preemption| {
            let Some(pod) = self.surplus_pod(&preemption.victim) else { return true };
            if !evicted.contains(&pod.workload) {
                let new = || Preemption { victim: pod.workload.clone(), ..preemption.clone() };
                let shrink =
                    shrinks.entry((pod.workload.clone(), preemption.preemptor.clone())).or_insert_with(new);
                let count = shrink.shrinks_to.entry(pod.pod_set.clone()).or_insert(pod.rank);
                *count = pod.rank.min(*count);
            }
            false
        });
        outcome.preemptions.extend(shrinks.into_values());
    }

    fn surplus_pod(&self, name: &str) -> Option<&SurplusPod> {
        let pod = self.workloads.reserved.get(name)?.surplus_pod();
        // A forecast has the surplus pods without their slices, and treats them as plain workloads.
        pod.filter(|pod| self.slices.by_name.contains_key(&pod.workload))
    }

    /// Adds the current slice to the reservation of the pods that its replacement adds.
    fn report_whole_reservation(&mut self, reservation: &mut QuotaReservation) {
        let name = reservation.workload.clone();
        let Some(whole) = self.whole_reservation(reservation) else { return };
        *reservation = whole;
        let (Some(replaces), Some(counted)) =
            (self.slices.by_name.get(&name).and_then(replaced).cloned(), self.workloads.reserved.get(&name))
        else {
            return;
        };
        let QuotaReservation { queue, pod_sets, placement, terms, .. } = reservation.clone();
        let (local_queue, state) = (counted.local_queue.clone(), counted.state);
        let whole = ReservedWorkload { queue, local_queue, pod_sets, placement, state, terms };
        self.slices.put(&name, Some(WorkloadSlice::Reserved { whole, replaces }));
    }

    /// Returns the reservation that a pending replacement would store, given the one for the pods that it adds.
    pub fn whole_reservation(&self, added: &QuotaReservation) -> Option<QuotaReservation> {
        let WorkloadSlice::Pending { whole, replaces } = self.slices.by_name.get(&added.workload)? else {
            return None;
        };
        let (old, _) = self.slices.current(replaces)?;
        let increments = self.increment(whole, replaces)?.shape.pod_sets;
        let pod_sets = added.pod_sets.iter().zip(&increments).zip(&whole.shape.pod_sets);
        let pod_sets = pod_sets.map(|((added, increment), whole)| join(added, increment, whole.count, old));
        let placement = join_placements(&old.placement, &added.placement);
        Some(QuotaReservation { pod_sets: pod_sets.collect(), placement, ..added.clone() })
    }
}

/// Returns whether a slice is being evicted or shrunk. Its job then gives up any growth.
fn is_preempted(slice: &ReservedWorkload, shrinkable: &[ShrinkablePodSet]) -> bool {
    slice.state.evicted || shrinkable.iter().any(|pod_set| pod_set.shrinks_to.is_some())
}

fn assignment<'a>(workload: &'a ReservedWorkload, pod_set: &str) -> Option<&'a PodSetAssignment> {
    workload.pod_sets.iter().find(|assigned| *assigned.name == *pod_set)
}

fn resource<'a>(assigned: Option<&'a PodSetAssignment>, name: &str) -> Option<&'a ResourceAssignment> {
    assigned?.resources.iter().find(|used| *used.resource == *name)
}

fn per_pod(used: &ResourceAssignment, count: u32) -> Amount {
    (used.amount - used.shared).checked_div(count.into()).unwrap_or(0)
}

/// Reduces a replacement's pod set to the pods that it adds, and ties those to the current slice.
fn keep_added_pods(pod_set: &mut PodSet, of: &Name, old: &ReservedWorkload) {
    let assigned = assignment(old, &pod_set.name);
    let resources = assigned.map_or(&[][..], |assigned| &assigned.resources);
    let running = assigned.map_or(0, |assigned| assigned.count);
    (pod_set.count, pod_set.min_count) = (pod_set.count.saturating_sub(running), None);
    if running > 0 {
        // New pods are charged what the running pods are, which may be more than their template asks for.
        let charged = resources.iter().filter(|used| *used.resource != *PODS);
        let request = charged.map(|used| (used.resource.clone(), per_pod(used, running))).collect();
        let asked = std::mem::replace(&mut pod_set.request, request);
        pod_set.node_request.get_or_insert(asked);
    }
    if let Some(devices) = pod_set.devices.as_mut().map(Arc::make_mut) {
        for (name, amount) in &mut devices.shared {
            *amount = (*amount - resource(assigned, name).map_or(0, |used| used.shared)).max(0);
        }
        if running > 0 && !std::mem::take(&mut devices.shared_on_node).is_empty() {
            let request = Arc::make_mut(pod_set.topology_request.get_or_insert_default());
            request.mode = TopologyMode::Required(HOSTNAME.into());
        }
    }
    let topology = old.placement.topology_assignments.iter().filter(|it| it.pod_set == pod_set.name);
    let leaves =
        topology.flat_map(|it| it.domains.iter().map(|domain| leaf_name(&domain.values, &it.levels)));

    pod_set.growth = Some(
        Growth {
            of: of.clone(),
            queue: old.queue.clone(),
            is_opportunistic: old.terms.is_opportunistic,
            cluster: old.placement.cluster.clone(),
            resources: resources.into(),
            leaves: leaves.collect(),
        }
        .into(),
    );
}

/// Returns a pod set's assignment for `count` pods, in the flavors that were assigned to the `added` pods.
fn join(
    added: &PodSetAssignment,
    increment: &PodSet,
    count: u32,
    old: &ReservedWorkload,
) -> PodSetAssignment {
    let whole = |used: &ResourceAssignment| {
        let shared = resource(assignment(old, &added.name), &used.resource).map_or(0, |old| old.shared);
        let amount = increment.total(&used.resource, count).unwrap_or(0) + shared;
        ResourceAssignment { amount, shared: used.shared + shared, ..used.clone() }
    };
    PodSetAssignment {
        name: added.name.clone(),
        count,
        resources: added.resources.iter().map(whole).collect(),
    }
}

/// Returns a placement in which the added pods have the ranks after the old ones.
fn join_placements(old: &Placement, added: &Placement) -> Placement {
    let mut whole = old.clone();
    added.amounts.iter().for_each(|(key, amount)| *whole.amounts.entry(key.clone()).or_default() += amount);
    for new in &added.topology_assignments {
        match whole.topology_assignments.iter_mut().find(|old| old.pod_set == new.pod_set) {
            Some(old) => old.domains.extend_from_slice(&new.domains),
            None => whole.topology_assignments.push(new.clone()),
        }
    }
    whole.topology_assignments.sort_by(|a, b| a.pod_set.cmp(&b.pod_set));
    whole
}

/// Takes what is counted for `other` off a workload. The topology assignments stay whole, and only their amounts fall.
fn subtract(whole: &mut ReservedWorkload, other: &ReservedWorkload) {
    if whole.queue != other.queue {
        return;
    }
    for pod_set in &mut whole.pod_sets {
        let counted = assignment(other, &pod_set.name);
        pod_set.count = pod_set.count.saturating_sub(counted.map_or(0, |counted| counted.count));
        for used in &mut pod_set.resources {
            if let Some(counted) = resource(counted, &used.resource).filter(|it| it.flavor == used.flavor) {
                used.amount = (used.amount - counted.amount).max(0);
                used.shared = (used.shared - counted.shared).max(0);
            }
        }
    }
    whole.placement.subtract(&other.placement);
}

/// Takes the pods above a pod set's minimum off a slice, and returns each as a workload.
fn take_surplus(
    name: &Name,
    whole: &mut ReservedWorkload,
    ShrinkablePodSet { pod_set, min, shrinks_to }: &ShrinkablePodSet,
) -> Vec<(SurplusPod, ReservedWorkload)> {
    let Some(assigned) = assignment(whole, &pod_set.name) else { return Vec::new() };
    let one_pod = |used: &ResourceAssignment| ResourceAssignment {
        amount: per_pod(used, assigned.count),
        shared: 0,
        ..used.clone()
    };
    let resources = assigned.resources.iter().map(one_pod).collect();
    let pod_sets = vec![PodSetAssignment { name: assigned.name.clone(), count: 1, resources }];
    let ranks = (*min).max(assigned.count.saturating_sub(MAX_SURPLUS_PODS))..assigned.count;
    let topology = whole.placement.topology_assignments.iter().find(|it| it.pod_set == pod_set.name);
    let mut placements =
        topology.map(|it| placement_of_each_pod(it, pod_set, ranks.start)).into_iter().flatten();
    let on_worker = share_of_worker(&whole.placement, &pod_sets[0]);
    let pods = Vec::from_iter(ranks.map(|rank| {
        let evicted = whole.state.evicted || shrinks_to.is_some_and(|count| count <= rank);
        let reserved = ReservedWorkload {
            queue: whole.queue.clone(),
            local_queue: whole.local_queue.clone(),
            pod_sets: pod_sets.clone(),
            placement: placements.next().unwrap_or_else(|| on_worker.clone()),
            state: ReservationState { starting: false, evicted, ..whole.state },
            terms: whole.terms.clone(),
        };
        (SurplusPod { workload: name.clone(), pod_set: pod_set.name.clone(), rank }, reserved)
    }));
    drop(placements);
    pods.iter().for_each(|(_, pod)| subtract(whole, pod));
    pods
}

/// Returns what one pod uses on its job's worker. A resource that the job has in several flavors there is left out,
/// since it is not known which of them the pod would free.
fn share_of_worker(job: &Placement, pod: &PodSetAssignment) -> Placement {
    let share = |used: &ResourceAssignment| {
        let mut keys = job.amounts.iter().filter(|(key, _)| key.resource == used.resource);
        let (key, _) = keys.next().filter(|_| keys.next().is_none() && used.amount > 0)?;
        Some((key.clone(), used.amount))
    };
    let amounts = job.cluster.iter().flat_map(|_| pod.resources.iter().filter_map(share)).collect();
    Placement { cluster: job.cluster.clone(), amounts, ..Placement::default() }
}

/// Returns the place of each pod from `first_rank` on. Devices that the pods share stay with the rest of the pod set.
fn placement_of_each_pod(
    assigned: &TopologyAssignment,
    pod_set: &PodSet,
    first_rank: u32,
) -> impl Iterator<Item = Placement> {
    let mut pod_set = pod_set.clone();
    pod_set.devices.iter_mut().for_each(|devices| Arc::make_mut(devices).shared_on_node.clear());
    let by_rank =
        assigned.domains.iter().flat_map(|domain| std::iter::repeat_n(domain, domain.count as usize));
    by_rank.skip(first_rank as usize).map(move |DomainAssignment { values, .. }| {
        let TopologyAssignment { pod_set: name, flavor, levels, .. } = assigned;
        let domains = vec![DomainAssignment { values: values.clone(), count: 1 }];
        let one = TopologyAssignment {
            pod_set: name.clone(),
            flavor: flavor.clone(),
            levels: levels.clone(),
            domains,
        };
        Placement::on_nodes([(one, &pod_set)])
    })
}
