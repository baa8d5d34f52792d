//! Fleets, which fleet a queue or a Workload belongs to, and which of the fleet's settings apply. A fleet is a
//! MultiKueueConfig, which lists its worker clusters, and the FleetPolicy of the same name.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::config::MultiKueue;
use roadstead_api::kueue::{
    ActiveStatus, AdmissionCheckSpec, ClusterQueueSpec, MultiKueueConfigSpec, WorkloadStatus,
};
use roadstead_api::policy::{ClusterSettings, FleetPolicySpec, OnWorkerLost};
use roadstead_engine::{FleetSpec, LocalQueueId, Name, QueueRules, QuotaReservation, Runs};
use roadstead_model::cluster::{Key, Kind, ObjectRef, Store};
use roadstead_model::fleet;
use roadstead_model::fleet::FleetSettings;
use roadstead_model::queues::local_queue_id;
use roadstead_model::site_policy::queue_rules;

use super::ConfigCache;
use crate::workloads::Workload;
use crate::workloads::deadlines::after;
use crate::workloads::stored::completion;

#[derive(Default)]
pub struct Fleets {
    pub configs: Store<MultiKueueConfigSpec>,
    pub policies: Store<FleetPolicySpec, ActiveStatus>,
    /// The Configuration's settings, which apply where a policy has none.
    pub defaults: MultiKueue,
}

impl Fleets {
    pub fn of_check(&self, check: &AdmissionCheckSpec) -> Option<&MultiKueueConfigSpec> {
        self.configs.get(check.multikueue_config()?).map(|fleet| &fleet.spec)
    }

    pub fn has_worker(&self, fleet: &str, cluster: &str) -> bool {
        self.configs.get(fleet).is_some_and(|fleet| fleet.spec.clusters.iter().any(|name| name == cluster))
    }

    pub fn policy(&self, fleet: &str) -> Option<&FleetPolicySpec> {
        self.policies.get(fleet).map(|policy| &policy.spec)
    }

    pub fn settings(&self, fleet: &str) -> FleetSettings {
        FleetSettings::new(self.policy(fleet), &self.defaults)
    }

    pub fn cluster_settings(&self, fleet: &str, cluster: &str) -> Option<&ClusterSettings> {
        self.policy(fleet)?.clusters.iter().find(|settings| settings.name == cluster)
    }

    /// Returns the shortest lease of the fleets that would fence a job that was placed on this worker now.
    pub fn lease_seconds(&self, cluster: &str) -> Option<i64> {
        let fleets = self.configs.keys().filter(|fleet| self.has_worker(fleet.name(), cluster));
        fleets.filter_map(|fleet| self.settings(fleet.name()).lease_seconds()).min()
    }

    pub(super) fn engine_spec(&self, check: &AdmissionCheckSpec) -> Option<FleetSpec> {
        let name = check.multikueue_config()?;
        Some(fleet::fleet(self.of_check(check)?, self.policy(name), &self.settings(name)))
    }
}

/// What the webhook needs when a job is created. The webhook cannot wait for the event loop, so it is given this copy.
#[derive(Default)]
pub struct QueueRoutes {
    /// Where the jobs of each LocalQueue run, if every object that decides this exists.
    pub local_queues: HashMap<Key, Runs>,
    /// Whether a default WorkloadPriorityClass exists. A job that is created before this is known still gets that
    /// class, but not the label.
    pub has_default_priority: bool,
    /// The classes that a job gets if it names none, which every queue allows.
    pub default_classes: Vec<Name>,
    /// The rules of each LocalQueue whose ClusterQueue has a policy.
    pub rules: HashMap<Key, Arc<QueueRules>>,
    /// The LocalQueues in which users may not change each other's jobs.
    pub protected: HashSet<Key>,
}

impl ConfigCache {
    pub fn routes(&self, has_default_priority: bool, default_classes: Vec<Name>) -> QueueRoutes {
        let known = self.local_queues.keys().filter_map(|key| Some((key.clone(), self.runs(key)?)));
        let rules = self.queue_policies.iter().flat_map(|(queue, policy)| {
            let rules = Arc::new(queue_rules(&policy.spec));
            self.local_queues_of(queue.name()).map(move |key| (key.clone(), rules.clone()))
        });
        let (rules, protected) = (rules.collect(), self.protected_queues().cloned().collect());
        QueueRoutes { local_queues: known.collect(), has_default_priority, default_classes, rules, protected }
    }

    /// Returns where a LocalQueue's jobs run, if every object that decides this exists.
    pub fn runs(&self, local_queue: &Key) -> Option<Runs> {
        let mut runs = Runs::Here;
        for rule in self.cluster_queue_spec(local_queue)?.checks() {
            if self.checks.get(&*rule.name)?.spec.is_multikueue() {
                runs = Runs::OnWorkers;
            }
        }
        Some(runs)
    }

    fn cluster_queue_spec(&self, local_queue: &Key) -> Option<&ClusterQueueSpec> {
        Some(&self.cluster_queues.get(&*self.local_queues.get(local_queue)?.spec.cluster_queue)?.spec)
    }

    /// True if the admission check of this name sends workloads to worker clusters.
    pub fn is_multikueue_check(&self, name: &str) -> bool {
        self.checks.get(name).is_some_and(|check| check.spec.is_multikueue())
    }

    /// Returns the name of the MultiKueueConfig to which a ClusterQueue sends its workloads.
    pub fn fleet_of_cluster_queue(&self, queue: &ClusterQueueSpec) -> Option<&str> {
        let checks = queue.checks().iter().filter_map(|rule| self.checks.get(&*rule.name));
        checks.filter(|check| check.spec.is_multikueue()).find_map(|check| check.spec.multikueue_config())
    }

    pub fn fleet_of_local_queue(&self, local_queue: &Key) -> Option<&str> {
        self.fleet_of_cluster_queue(self.cluster_queue_spec(local_queue)?)
    }

    /// Returns the fleet of the ClusterQueue in which a Workload has quota or is pending.
    pub fn fleet_of_workload(&self, workload: &Workload) -> Option<&str> {
        self.fleet_of_cluster_queue(&self.cluster_queues.get(self.cluster_queue_of(workload)?)?.spec)
    }

    /// Returns the LocalQueue on a worker to which the jobs of a LocalQueue in this cluster are submitted.
    pub fn remote_queue(&self, local_queue: &Key, cluster: &str) -> Key {
        let fleet = self.fleet_of_local_queue(local_queue);
        let settings = fleet.and_then(|fleet| self.fleets.cluster_settings(fleet, cluster));
        let remote_name = settings.and_then(|settings| settings.queue_for(local_queue.name()));
        remote_name.map_or_else(|| local_queue.clone(), |name| local_queue.sibling(name))
    }

    /// Maps LocalQueues in this cluster to their remote queues on a worker, where the names differ.
    pub fn remote_queues_on(&self, cluster: &str) -> BTreeMap<LocalQueueId, LocalQueueId> {
        let mut settings = self.fleets.policies.values().flat_map(|policy| &policy.spec.clusters);
        if !settings.any(|settings| settings.name == cluster && !settings.local_queues.is_empty()) {
            return BTreeMap::new();
        }
        let pairs = self.local_queues.keys().map(|local| (local, self.remote_queue(local, cluster)));
        let renamed = pairs.filter(|(local, remote)| *local != remote);
        renamed.map(|(local, remote)| (local_queue_id(local), local_queue_id(&remote))).collect()
    }

    /// Returns the settings of the fleet that placed a Workload, or else of its ClusterQueue's fleet.
    pub fn fleet_settings_for(&self, workload @ Workload { status, .. }: &Workload) -> FleetSettings {
        if let Some(cluster) = status.reservation().and(status.placed_on()) {
            // If the fleet has been deleted, nothing says that the job may run twice.
            let unknown = || FleetSettings { on_lost: OnWorkerLost::Wait, ..self.fleets.settings("") };
            return self.placed_by(status, cluster).map_or_else(unknown, |fleet| self.fleets.settings(fleet));
        }
        self.fleets.settings(self.fleet_of_workload(workload).unwrap_or_default())
    }

    /// Returns until when the copy of a completed job stays on its worker, so that its logs can be read.
    pub fn copy_kept_until(&self, workload @ Workload { status, .. }: &Workload) -> Option<Timestamp> {
        let end = completion(status).filter(|_| status.placed_on().is_some())?;
        let settings = self.fleet_settings_for(workload);
        let kept = if end.reason == "Failed" { settings.keep_failed } else { settings.keep_succeeded };
        (!kept.is_zero()).then(|| after(end.last_transition_time, kept))
    }

    /// Returns the fleet that placed a Workload. Its status keeps the checks that it had, whatever the queue has now.
    fn placed_by(&self, status: &WorkloadStatus, cluster: &str) -> Option<&str> {
        let checks = status.admission_checks.iter().filter_map(|check| self.checks.get(&*check.name));
        let specs = checks.map(|check| &check.spec).filter(|spec| spec.is_multikueue());
        let fleets = specs.filter_map(|spec| spec.multikueue_config());
        fleets.min_by_key(|fleet| !self.fleets.has_worker(fleet, cluster))
    }

    /// Returns the worker to which a preemptor is offered before it has quota. There is none if its ClusterQueue has
    /// other admission checks, since those have to pass first.
    pub fn worker_offered_before_quota<'h>(&self, deferred: &'h QuotaReservation) -> Option<&'h str> {
        let has_no_other_check =
            self.cluster_queues.get(&*deferred.queue).is_some_and(|queue| queue.spec.checks().len() == 1);
        deferred.placement.cluster.as_deref().filter(|_| has_no_other_check)
    }

    /// Returns the objects to reconcile when a fleet is edited, or a queue or check that leads to a fleet.
    pub(super) fn fleet_objects(&self) -> impl Iterator<Item = ObjectRef> {
        let names = self.fleets.configs.values().flat_map(|fleet| &fleet.spec.clusters);
        let workers = names.map(|name| Key::global(name).of(Kind::MULTIKUEUE_CLUSTER));
        let policies = self.fleets.policies.keys().map(|key| key.of(Kind::FLEET_POLICY));
        workers.chain(policies).chain(self.fleet_queues())
    }

    /// Returns the ClusterQueues that send their workloads to a fleet.
    pub fn fleet_queues(&self) -> impl Iterator<Item = ObjectRef> {
        let in_fleets =
            self.cluster_queues.values().filter(|queue| self.fleet_of_cluster_queue(&queue.spec).is_some());
        in_fleets.map(|queue| queue.meta.key.of(Kind::CLUSTER_QUEUE))
    }
}
