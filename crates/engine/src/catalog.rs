//! The declared objects, by name, and what follows from their references to each other.

use std::collections::BTreeMap;

use crate::Name;
use crate::fleet::FleetSpec;
use crate::labels::Labels;
use crate::spec::{CheckRule, CheckSpec, CohortSpec, FlavorSpec, LocalQueueSpec, QueueSpec};
use crate::why::{Inactive, Why};
use crate::workload::LocalQueueId;

#[derive(Clone, Default)]
pub struct Catalog {
    pub flavors: BTreeMap<Name, FlavorSpec>,
    pub topologies: BTreeMap<Name, Vec<Name>>,
    pub cohorts: BTreeMap<Name, CohortSpec>,
    pub queues: BTreeMap<Name, QueueSpec>,
    pub local_queues: BTreeMap<LocalQueueId, LocalQueueSpec>,
    pub namespaces: BTreeMap<Name, Labels>,
    pub checks: BTreeMap<Name, CheckSpec>,
}

/// Stores or removes an object, and says whether that changed anything.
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

impl Catalog {
    /// The ClusterQueue in whose line a LocalQueue's workloads stand.
    pub fn route(&self, local_queue: &LocalQueueId) -> Result<Name, Why> {
        match self.local_queues.get(local_queue) {
            None => Err(Why::NoLocalQueue),
            Some(spec) if spec.stopped => Err(Why::LocalQueueStopped),
            Some(spec) => Ok(spec.cluster_queue.clone()),
        }
    }

    pub fn queues_where(&self, test: impl Fn(&QueueSpec) -> bool) -> impl Iterator<Item = Name> {
        self.queues.iter().filter(move |(_, spec)| test(spec)).map(|(name, _)| name.clone())
    }

    pub fn parent(&self, cohort: &Name) -> Option<&Name> {
        self.cohorts.get(cohort)?.parent.as_ref()
    }

    /// The queue's checks that send workloads to worker clusters, with those clusters.
    pub fn fleets<'a>(&'a self, queue: &'a QueueSpec) -> impl Iterator<Item = (&'a Name, &'a FleetSpec)> {
        queue
            .checks
            .iter()
            .filter_map(|rule| Some((&rule.check, self.checks.get(&rule.check)?.fleet.as_ref()?)))
    }

    /// What is wrong with the flavors and checks that a queue names, if anything.
    pub fn broken_reference(&self, queue: &QueueSpec) -> Option<Inactive> {
        fn any<'a>(
            names: impl Iterator<Item = &'a Name>,
            fault: fn(Vec<Name>) -> Inactive,
        ) -> Option<Inactive> {
            Some(names.cloned().collect::<Vec<_>>()).filter(|names| !names.is_empty()).map(fault)
        }
        let checks = || queue.checks.iter().map(|rule| &rule.check);
        let topologies = queue.flavors().filter_map(|name| self.flavors.get(name)?.topology.as_ref());
        let inactive = checks().filter(|name| self.checks.get(*name).is_some_and(|check| !check.active));
        any(queue.flavors().filter(|name| !self.flavors.contains_key(*name)), Inactive::FlavorsNotFound)
            .or_else(|| {
                any(
                    topologies.filter(|name| !self.topologies.contains_key(*name)),
                    Inactive::TopologiesNotFound,
                )
            })
            .or_else(|| {
                any(checks().filter(|name| !self.checks.contains_key(*name)), Inactive::ChecksNotFound)
            })
            .or_else(|| any(inactive, Inactive::ChecksInactive))
            .or_else(|| self.ambiguous_fleet(queue))
    }

    fn ambiguous_fleet(&self, queue: &QueueSpec) -> Option<Inactive> {
        let fleets: Vec<Name> = self.fleets(queue).map(|(check, _)| check.clone()).collect();
        if fleets.len() > 1 {
            return Some(Inactive::SeveralFleets(fleets));
        }
        let fleet = fleets.first()?;
        let is_partial = queue.checks.iter().any(|rule| rule.check == *fleet && rule.only.is_some());
        let provisioning =
            || Some(Inactive::FleetWithProvisioning(self.provisioning(queue).next()?.check.clone()));
        is_partial.then(|| Inactive::FleetOnSomeFlavors(fleet.clone())).or_else(provisioning)
    }

    /// The queue's checks that have nodes made.
    pub fn provisioning<'a>(&self, queue: &'a QueueSpec) -> impl Iterator<Item = &'a CheckRule> {
        queue.checks.iter().filter(|rule| self.checks.get(&rule.check).is_some_and(|it| it.provisions))
    }
}
