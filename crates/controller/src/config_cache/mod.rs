//! A cache of the objects that administrators write: queues, cohorts, flavors, admission checks and fleets.

mod fleets;
mod observe;

use std::collections::BTreeSet;

use indexmap::IndexSet;
use jiff::Timestamp;
use roadstead_api::config::Configuration;
use roadstead_api::kueue::{
    ActiveStatus, Admission, AdmissionCheckSpec, ClusterQueueSpec, ClusterQueueStatus, CohortSpec,
    CohortStatus, LocalQueueSpec, LocalQueueStatus, ProvisioningRequestConfigSpec, ResourceFlavorSpec,
    TopologySpec,
};
use roadstead_api::policy::{BudgetSpec, BudgetStatus, QueuePolicySpec, ReservationSpec, ReservationStatus};
use roadstead_model::cluster::{Key, Kind, ObjectRef, Store};
use roadstead_model::devices::Devices;
use roadstead_model::effective_requests::EffectiveRequests;

pub use self::fleets::{Fleets, QueueRoutes};
use crate::fencing::ManagerLeases;
use crate::workloads::Workload;
use crate::workloads::deadlines::Deadlines;
use crate::workloads::stored::{current_or_final_admission, local_queue_key};

#[derive(Default)]
pub struct ConfigCache {
    pub flavors: Store<ResourceFlavorSpec>,
    pub topologies: Store<TopologySpec>,
    pub cohorts: Store<CohortSpec, CohortStatus>,
    pub cluster_queues: Store<ClusterQueueSpec, ClusterQueueStatus>,
    pub queue_policies: Store<QueuePolicySpec, ActiveStatus>,
    pub budgets: Store<BudgetSpec, BudgetStatus>,
    pub reservations: Store<ReservationSpec, ReservationStatus>,
    pub local_queues: Store<LocalQueueSpec, LocalQueueStatus>,
    pub checks: Store<AdmissionCheckSpec, ActiveStatus>,
    pub provisioning_configs: Store<ProvisioningRequestConfigSpec>,
    pub fleets: Fleets,
    pub manager_leases: ManagerLeases,
    pub effective_requests: EffectiveRequests,
    pub deadlines: Deadlines,
    /// When this cluster was last restored from a backup, if an administrator has said so.
    pub restored_at: Option<Timestamp>,
    /// An index of (ClusterQueue name, LocalQueue) pairs.
    local_queue_index: BTreeSet<(String, Key)>,
}

impl ConfigCache {
    pub const KINDS: [Kind; 16] = [
        Kind::NAMESPACE,
        Kind::LIMIT_RANGE,
        Kind::RUNTIME_CLASS,
        Kind::FLAVOR,
        Kind::TOPOLOGY,
        Kind::COHORT,
        Kind::CLUSTER_QUEUE,
        Kind::QUEUE_POLICY,
        Kind::LOCAL_QUEUE,
        Kind::ADMISSION_CHECK,
        Kind::PROVISIONING_CONFIG,
        Kind::MULTIKUEUE_CONFIG,
        Kind::FLEET_POLICY,
        Kind::MANAGER_LEASE,
        Kind::BUDGET,
        Kind::RESERVATION,
    ];

    pub fn new(config: &Configuration) -> Self {
        Self {
            fleets: Fleets { defaults: config.multi_kueue.clone(), ..Fleets::default() },
            effective_requests: EffectiveRequests::new(config),
            deadlines: Deadlines::new(config),
            ..Self::default()
        }
    }

    /// Returns the LocalQueues that point to a ClusterQueue.
    pub fn local_queues_of<'a>(&'a self, queue: &'a str) -> impl Iterator<Item = &'a Key> {
        let entries = self.local_queue_index.range((queue.to_owned(), Key::global(""))..);
        entries.take_while(move |(name, _)| name == queue).map(|(_, key)| key)
    }

    /// Returns the ClusterQueue in which a Workload has quota or has finished, or else the one that it is queued for.
    pub fn cluster_queue_of<'a>(&'a self, workload: &'a Workload) -> Option<&'a str> {
        match current_or_final_admission(&workload.status) {
            Some(admission) => Some(&admission.cluster_queue),
            None => Some(&self.local_queues.get(&local_queue_key(workload))?.spec.cluster_queue),
        }
    }

    /// Returns a ClusterQueue's cohort and that cohort's ancestors, nearest first. A cycle is followed only once.
    pub fn cohort_ancestors(&self, queue: &str) -> IndexSet<&str> {
        let mut ancestors = IndexSet::new();
        let mut next = self.cluster_queues.get(queue).and_then(|queue| queue.spec.cohort_name.as_deref());
        while let Some(cohort) = next.filter(|cohort| ancestors.insert(*cohort)) {
            next = self.cohorts.get(cohort).and_then(|cohort| cohort.spec.parent_name.as_deref());
        }
        ancestors
    }

    /// Returns the admission checks that a Workload with this admission has to pass.
    pub fn checks_for(&self, admission: &Admission) -> Vec<&str> {
        let Some(queue) = self.cluster_queues.get(&*admission.cluster_queue) else { return Vec::new() };
        let flavors = admission.pod_set_assignments.iter().flat_map(|pod_set| pod_set.flavors.values());
        let rules = queue.spec.checks().iter().filter(|rule| {
            rule.on_flavors.is_empty()
                || flavors.clone().any(|flavor| rule.on_flavors.contains(flavor))
                || self.is_multikueue_check(&rule.name)
        });
        rules.map(|rule| rule.name.as_str()).collect()
    }

    /// Returns the objects whose status or finalizer depends on other objects in this cache.
    pub fn objects_with_status(&self) -> impl Iterator<Item = ObjectRef> {
        (self.flavors.keys().map(|key| key.of(Kind::FLAVOR)))
            .chain(self.topologies.keys().map(|key| key.of(Kind::TOPOLOGY)))
            .chain(self.checks.keys().map(|key| key.of(Kind::ADMISSION_CHECK)))
            .chain(self.queue_policies.keys().map(|key| key.of(Kind::QUEUE_POLICY)))
            .chain(self.reservations.keys().map(|key| key.of(Kind::RESERVATION)))
            .chain(self.fleet_objects())
            .chain(self.local_queues.keys().map(|key| key.of(Kind::LOCAL_QUEUE)))
    }

    /// True if a Cohort has this name, or a ClusterQueue or a Cohort names it as its parent.
    pub fn has_cohort(&self, name: &str) -> bool {
        let of_queues = self.cluster_queues.values().map(|queue| &queue.spec.cohort_name);
        let mut parents = of_queues.chain(self.cohorts.values().map(|cohort| &cohort.spec.parent_name));
        self.cohorts.contains_key(name) || parents.any(|parent| parent.as_deref() == Some(name))
    }

    /// Returns the LocalQueues in which users may not change each other's jobs.
    pub fn protected_queues(&self) -> impl Iterator<Item = &Key> {
        let protecting = self.queue_policies.iter().filter(|(_, policy)| policy.spec.protect_jobs);
        protecting.flat_map(|(queue, _)| self.local_queues_of(queue.name()))
    }

    pub fn devices(&self) -> &Devices {
        &self.effective_requests.devices
    }

    pub fn topology_of(&self, flavor: &str) -> Option<&str> {
        self.flavors.get(flavor)?.spec.topology_name.as_deref()
    }
}
