//! The objects that administrators write, as the API server has them: queues, cohorts, flavors, checks and fleets.

mod fleets;
mod manager_leases;
mod observe;
mod routing;

use std::collections::BTreeSet;

use indexmap::IndexSet;
use jiff::Timestamp;
use roadstead_api::config::Configuration;
use roadstead_api::kueue::{
    ActiveStatus, Admission, AdmissionCheckSpec, ClusterQueueSpec, ClusterQueueStatus, CohortSpec,
    CohortStatus, LocalQueueSpec, LocalQueueStatus, ProvisioningRequestConfigSpec, ResourceFlavorSpec,
    TopologySpec,
};
use roadstead_api::policy::QueuePolicySpec;
use roadstead_model::cluster::{Key, Kind, ObjectRef, Store};
use roadstead_model::effective_requests::EffectiveRequests;

pub use self::fleets::Fleets;
pub use self::manager_leases::{LEASE_LAPSED, ManagerLeases};
pub use self::routing::QueueRoutes;
use crate::workloads::Workload;
use crate::workloads::deadlines::Deadlines;

pub struct ConfigCache {
    pub flavors: Store<ResourceFlavorSpec>,
    pub topologies: Store<TopologySpec>,
    pub cohorts: Store<CohortSpec, CohortStatus>,
    pub cluster_queues: Store<ClusterQueueSpec, ClusterQueueStatus>,
    pub queue_policies: Store<QueuePolicySpec, ActiveStatus>,
    pub local_queues: Store<LocalQueueSpec, LocalQueueStatus>,
    pub checks: Store<AdmissionCheckSpec, ActiveStatus>,
    pub provisioning_configs: Store<ProvisioningRequestConfigSpec>,
    pub fleets: Fleets,
    pub manager_leases: ManagerLeases,
    pub effective_requests: EffectiveRequests,
    pub deadlines: Deadlines,
    /// When this cluster was last restored from a backup, if an administrator has said so.
    pub restored_at: Option<Timestamp>,
    /// Each LocalQueue, after the name of its ClusterQueue.
    feeds: BTreeSet<(String, Key)>,
}

impl ConfigCache {
    pub const KINDS: [Kind; 14] = [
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
    ];

    pub fn new(config: &Configuration) -> Self {
        Self {
            flavors: Store::new(),
            topologies: Store::new(),
            cohorts: Store::new(),
            cluster_queues: Store::new(),
            queue_policies: Store::new(),
            local_queues: Store::new(),
            checks: Store::new(),
            provisioning_configs: Store::new(),
            fleets: Fleets::new(config),
            manager_leases: ManagerLeases::default(),
            effective_requests: EffectiveRequests::new(config),
            deadlines: Deadlines::new(config),
            restored_at: None,
            feeds: BTreeSet::new(),
        }
    }

    /// The LocalQueues that name a ClusterQueue.
    pub fn local_queues_of<'a>(&'a self, queue: &'a str) -> impl Iterator<Item = &'a Key> {
        let from_it = self.feeds.range((queue.to_owned(), Key::global(""))..);
        from_it.take_while(move |(fed, _)| fed == queue).map(|(_, key)| key)
    }

    /// The ClusterQueue in which a Workload has or last had quota, or else the one that its LocalQueue names.
    pub fn queue_of<'a>(&'a self, Workload { meta, spec, status }: &'a Workload) -> Option<&'a str> {
        let given = status.reservation().or(status.admission.as_ref().filter(|_| status.is_finished()));
        let named = || Some(&self.local_queues.get(&meta.key.sibling(&spec.queue_name))?.spec.cluster_queue);
        given.map(|admission| &admission.cluster_queue).or_else(named).map(String::as_str)
    }

    /// The cohorts above a ClusterQueue, from its own up. A cycle is cut.
    pub fn cohorts_above(&self, queue: &str) -> IndexSet<&str> {
        let (mut above, mut next) =
            (IndexSet::new(), self.cluster_queues.get(queue).and_then(|it| it.spec.cohort_name.as_deref()));
        while let Some(cohort) = next.filter(|cohort| above.insert(*cohort)) {
            next = self.cohorts.get(cohort).and_then(|it| it.spec.parent_name.as_deref());
        }
        above
    }

    /// The checks that a workload with this admission has to pass.
    pub fn checks_for(&self, admission: &Admission) -> Vec<&str> {
        let given = |flavor: &String| {
            admission
                .pod_set_assignments
                .iter()
                .flat_map(|each| each.flavors.values())
                .any(|each| each == flavor)
        };
        let rules =
            self.cluster_queues.get(&*admission.cluster_queue).map_or(&[][..], |queue| queue.spec.checks());
        let applying = rules.iter().filter(|rule| {
            rule.on_flavors.is_empty() || rule.on_flavors.iter().any(given) || self.is_fleet_check(&rule.name)
        });
        applying.map(|rule| rule.name.as_str()).collect()
    }

    /// The objects whose status or finalizer depends on other declarations.
    pub fn objects_with_status(&self) -> impl Iterator<Item = ObjectRef> {
        let flavors = self.flavors.keys().map(|key| key.of(Kind::FLAVOR));
        let checks = self.checks.keys().map(|key| key.of(Kind::ADMISSION_CHECK));
        let policies = self.queue_policies.keys().map(|key| key.of(Kind::QUEUE_POLICY));
        flavors
            .chain(self.topologies.keys().map(|key| key.of(Kind::TOPOLOGY)))
            .chain(checks)
            .chain(policies)
            .chain(self.fleet_objects())
            .chain(self.local_queues.keys().map(|key| key.of(Kind::LOCAL_QUEUE)))
    }

    pub fn topology_of(&self, flavor: &str) -> Option<&str> {
        self.flavors.get(flavor)?.spec.topology_name.as_deref()
    }
}
