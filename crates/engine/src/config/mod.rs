//! The engine's configuration: the declared objects by name, and the hierarchy that is compiled from them.

mod hierarchy;
mod queue;

use std::collections::{BTreeMap, BTreeSet};

pub use self::hierarchy::{GroupId, Hierarchy};
pub use self::queue::{Flavor, FlavorGroup, Queue, cluster_queue_of, counterpart_of};
use crate::advance::AdvanceReservations;
use crate::quota::Interner;
use crate::{
    AdmissionFairSharing, AdvanceReservationSpec, CheckRule, CheckSpec, CohortSpec, FlavorSpec, FleetSpec,
    InactiveReason, Labels, LocalQueueId, LocalQueueSpec, Name, PendingReason, QueueSpec, Settings, Weight,
};

/// Everything that a scheduling pass reads and does not change.
#[derive(Default)]
pub struct Config {
    pub settings: Settings,
    pub specs: Specs,
    /// Lags behind `specs` until the next decision or topology assignment.
    pub hierarchy: Hierarchy,
    /// Lags behind `specs` until the next decision.
    pub advance: AdvanceReservations,
    pub interner: Interner,
}

#[derive(Clone, Default)]
pub struct Specs {
    pub flavors: BTreeMap<Name, FlavorSpec>,
    pub topologies: BTreeMap<Name, Vec<Name>>,
    pub cohorts: BTreeMap<Name, CohortSpec>,
    pub queues: BTreeMap<Name, QueueSpec>,
    pub local_queues: BTreeMap<LocalQueueId, LocalQueueSpec>,
    pub namespaces: BTreeMap<Name, Labels>,
    pub checks: BTreeMap<Name, CheckSpec>,
    pub advance_reservations: BTreeMap<Name, AdvanceReservationSpec>,
    pub default_classes: Vec<Name>,
    /// Each ClusterQueue has an opportunistic counterpart. This is set once a budget or a workload needs one.
    pub has_counterparts: bool,
}

/// Stores or removes an object, and returns whether that changed anything.
pub fn put<K: Ord + Clone, V: PartialEq>(objects: &mut BTreeMap<K, V>, key: &K, new: Option<V>) -> bool {
    if objects.get(key) == new.as_ref() {
        return false;
    }
    match new {
        Some(value) => objects.insert(key.clone(), value),
        None => objects.remove(key),
    };
    true
}

impl Config {
    pub fn queue(&self, name: &str) -> Option<&Queue> {
        self.hierarchy.queue(name)
    }

    /// Returns the settings and the weight of a LocalQueue, if it is under admission fair sharing.
    pub fn afs_settings(&self, id: &LocalQueueId) -> Option<(&AdmissionFairSharing, Weight)> {
        let (afs, spec) = (self.settings.admission_fair_sharing.as_ref()?, self.specs.local_queues.get(id)?);
        self.specs.queues.get(&spec.cluster_queue)?.admission_fair_sharing.then_some((afs, spec.weight))
    }
}

impl Specs {
    /// Returns the ClusterQueue in which a LocalQueue's workloads wait.
    pub fn route(&self, local_queue: &LocalQueueId) -> Result<Name, PendingReason> {
        match self.local_queues.get(local_queue) {
            None => Err(PendingReason::NoLocalQueue),
            Some(spec) if spec.stopped => Err(PendingReason::LocalQueueStopped),
            Some(spec) => Ok(spec.cluster_queue.clone()),
        }
    }

    /// Returns the cohorts above a ClusterQueue, from its parent up. A cycle is followed only once.
    pub fn cohorts_of(&self, queue: &str) -> impl Iterator<Item = &Name> {
        let (first, mut seen) =
            (self.queues.get(queue).and_then(|queue| queue.cohort.as_ref()), BTreeSet::new());
        let cohorts = std::iter::successors(first, |cohort| self.cohorts.get(*cohort)?.parent.as_ref());
        cohorts.take_while(move |cohort| seen.insert(*cohort))
    }

    /// Returns the queue's checks that dispatch workloads to worker clusters, each with its fleet.
    pub fn fleets<'a>(
        &'a self,
        queue: &'a QueueSpec,
    ) -> impl Iterator<Item = (&'a CheckRule, &'a FleetSpec)> {
        queue.checks.iter().filter_map(|rule| Some((rule, self.checks.get(&rule.check)?.fleet.as_ref()?)))
    }

    fn provisioning_checks<'a>(&self, queue: &'a QueueSpec) -> impl Iterator<Item = &'a CheckRule> {
        queue.checks.iter().filter(|rule| self.checks.get(&rule.check).is_some_and(|check| check.provisions))
    }

    /// Returns what is wrong with the flavors and checks that a queue names, if anything.
    fn broken_reference(&self, queue: &QueueSpec) -> Option<InactiveReason> {
        fn any<'a>(names: impl Iterator<Item = &'a Name>) -> Option<Vec<Name>> {
            Some(names.cloned().collect::<Vec<_>>()).filter(|names| !names.is_empty())
        }
        let checks = || queue.checks.iter().map(|rule| &rule.check);
        let topologies = queue.flavors().filter_map(|name| self.flavors.get(name)?.topology.as_ref());
        let missing_flavors = any(queue.flavors().filter(|name| !self.flavors.contains_key(*name)));
        let missing_topologies = any(topologies.filter(|name| !self.topologies.contains_key(*name)));
        let missing_checks = any(checks().filter(|name| !self.checks.contains_key(*name)));
        let inactive_checks =
            any(checks().filter(|name| self.checks.get(*name).is_some_and(|check| !check.active)));
        (missing_flavors.map(InactiveReason::FlavorsNotFound))
            .or(missing_topologies.map(InactiveReason::TopologiesNotFound))
            .or(missing_checks.map(InactiveReason::ChecksNotFound))
            .or(inactive_checks.map(InactiveReason::ChecksInactive))
            .or_else(|| self.fleet_conflict(queue))
    }

    fn fleet_conflict(&self, queue: &QueueSpec) -> Option<InactiveReason> {
        Some(match &self.fleets(queue).map(|(rule, _)| rule).collect::<Vec<_>>()[..] {
            [] => return None,
            [rule] if rule.on_flavors.is_some() => InactiveReason::FleetOnSomeFlavors(rule.check.clone()),
            [_] => {
                InactiveReason::FleetWithProvisioning(self.provisioning_checks(queue).next()?.check.clone())
            }
            rules => InactiveReason::SeveralFleets(rules.iter().map(|rule| rule.check.clone()).collect()),
        })
    }
}
