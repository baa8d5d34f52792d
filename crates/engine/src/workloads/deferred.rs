//! Deferred admissions: quota and capacity that a workload has won, and gets once evicted workloads have stopped.
//!
//! This is how a preemptor keeps what its victims free. kube-scheduler does the same with a nominated node.

use indexmap::IndexMap;

use super::ReservedWorkloads;
use crate::config::{Config, GroupId};
use crate::preemption::Role;
use crate::quota::Usage;
use crate::set_aside::{AppliesTo, SetAside};
use crate::{Instant, Name, Placement, QuotaReservation};

#[derive(Default)]
pub struct DeferredAdmission {
    /// `None` for an admission that was restored from its victims after a restart, until its next pass.
    pub reservation: Option<QuotaReservation>,
    /// The victims that still had their quota in the latest pass.
    pub victims: Vec<Name>,
    /// Workloads that were evicted for other reasons, and that the preemptor waits for instead of further victims.
    pub substitutes: Vec<Name>,
    /// The workload has had victims or has waited for terminating pods. Otherwise it relies on another's victims.
    pub needs_pods_stopped: bool,
    /// When the workload would have reached its time limit, had it started in the latest pass.
    pub ends_by: Option<Instant>,
}

impl DeferredAdmission {
    pub fn cluster(&self) -> Option<&Name> {
        self.reservation.as_ref()?.placement.cluster.as_ref()
    }

    pub fn roles(&self) -> impl Iterator<Item = (&Name, Role)> {
        let victims = self.victims.iter().map(|name| (name, Role::PreemptedEarlier));
        victims.chain(self.substitutes.iter().map(|name| (name, Role::Substitute)))
    }

    pub fn awaited(&self) -> impl Iterator<Item = &Name> {
        self.victims.iter().chain(&self.substitutes)
    }
}

#[derive(Default)]
pub struct DeferredAdmissions {
    /// The admissions of one scheduling group are in the order in which they were made.
    pub by_workload: IndexMap<Name, DeferredAdmission>,
}

impl DeferredAdmissions {
    pub fn get(&self, workload: &str) -> Option<&DeferredAdmission> {
        self.by_workload.get(workload)
    }

    pub fn awaited(&self) -> impl Iterator<Item = &Name> {
        self.by_workload.values().flat_map(DeferredAdmission::awaited)
    }

    pub fn reservations(&self) -> impl Iterator<Item = &QuotaReservation> {
        self.by_workload.values().filter_map(|admission| admission.reservation.as_ref())
    }

    /// Returns the workers on which regular workloads wait for capacity.
    pub fn awaited_workers(&self, config: &Config) -> impl Iterator<Item = &Name> {
        let is_regular = |queue: &str| config.queue(queue).is_some_and(|queue| !queue.spec.opportunistic);
        let waiting =
            self.reservations().filter(move |given| !given.placement.trial && is_regular(&given.queue));
        waiting.filter_map(|given| given.placement.cluster.as_ref())
    }

    /// Records a preemption by an earlier engine, unless this engine has already worked out the preemptor's admission.
    pub fn restore(&mut self, victim: Name, preemptor: Name) {
        let admission = self.by_workload.entry(preemptor).or_default();
        // The order of victims decides which fill back, and must not depend on the order of events.
        if let (None, Err(index)) = (&admission.reservation, admission.victims.binary_search(&victim)) {
            admission.victims.insert(index, victim);
            admission.needs_pods_stopped = true;
        }
    }

    /// Returns the capacity that each admission keeps from other passes: the part that awaited workloads will not free.
    /// Opportunistic victims are not subtracted, because the other passes do not count their usage.
    pub fn capacity_set_asides(&self, reserved: &ReservedWorkloads, config: &Config) -> Vec<SetAside> {
        let set_aside = |admission: &DeferredAdmission| {
            let QuotaReservation { queue, placement, .. } = admission.reservation.as_ref()?;
            let queue = config.queue(queue).filter(|_| placement.is_specific())?;
            let awaited = admission.awaited().filter_map(|name| reserved.get(name));
            let regular = awaited.filter(|victim| !reserved.is_opportunistic(victim));
            let freed = regular.map(|victim| (-1, &victim.footprint.placement));
            let applies_to = if queue.spec.opportunistic { AppliesTo::Opportunistic } else { AppliesTo::All };
            Some(SetAside::usage(queue, Usage::default(), placement.net(freed), applies_to))
        };
        self.by_workload.values().filter_map(set_aside).collect()
    }

    /// Returns the quota that the admissions of one scheduling group keep from its opportunistic workloads.
    pub fn quota_set_asides(&self, group: GroupId, config: &Config) -> impl Iterator<Item = SetAside> {
        self.reservations().filter_map(move |QuotaReservation { queue, pod_sets, .. }| {
            let queue = config.queue(queue).filter(|queue| queue.group == group)?;
            let usage = config.interner.usage(pod_sets);
            Some(SetAside::usage(queue, usage, Placement::default(), AppliesTo::Opportunistic))
        })
    }
}
