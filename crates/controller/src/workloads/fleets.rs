//! Which fleet a queue or a Workload belongs to, and on what terms.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::kueue::condition::FINISHED;
use roadstead_api::kueue::{AdmissionCheckSpec, ClusterQueueSpec, MultiKueueConfigSpec, WorkloadStatus};
use roadstead_api::policy::{ClusterSettings, FleetPolicySpec, OnWorkerLost};
use roadstead_engine::{FleetSpec, LocalQueueId, Reservation};
use roadstead_model::cluster::{Key, Kind, ObjectRef};
use roadstead_model::fleet;
use roadstead_model::fleet::FleetSettings;
use roadstead_model::queues::local_queue_id;

use super::deadlines::after;
use super::{ConfigCache, Workload};

impl ConfigCache {
    pub fn fleet_of(&self, check: &AdmissionCheckSpec) -> Option<&MultiKueueConfigSpec> {
        self.fleets.get(check.multikueue_config()?).map(|fleet| &fleet.spec)
    }

    /// Whether the check of this name sends workloads to worker clusters.
    pub fn is_fleet_check(&self, name: &str) -> bool {
        self.checks.get(name).is_some_and(|check| check.spec.is_multikueue())
    }

    /// The name of the MultiKueueConfig to which a queue sends its workloads.
    pub fn fleet_name(&self, queue: &ClusterQueueSpec) -> Option<&str> {
        let checks = queue.checks().iter().filter_map(|rule| self.checks.get(&*rule.name));
        checks.filter(|check| check.spec.is_multikueue()).find_map(|check| check.spec.multikueue_config())
    }

    /// The fleet to which a LocalQueue leads.
    pub fn fleet_behind(&self, local_queue: &Key) -> Option<&str> {
        self.fleet_name(
            &self.cluster_queues.get(&*self.local_queues.get(local_queue)?.spec.cluster_queue)?.spec,
        )
    }

    /// The fleet of the queue in which a Workload holds quota or waits.
    pub fn fleet_for(&self, workload: &Workload) -> Option<&str> {
        self.fleet_name(&self.cluster_queues.get(self.queue_of(workload)?)?.spec)
    }

    pub fn cluster_settings(&self, fleet: &str, cluster: &str) -> Option<&ClusterSettings> {
        self.policy(fleet)?.clusters.iter().find(|each| each.name == cluster)
    }

    /// The LocalQueue that the jobs of one here enter on a worker.
    pub fn remote_queue(&self, local_queue: &Key, cluster: &str) -> Key {
        let settings = self.fleet_behind(local_queue).and_then(|fleet| self.cluster_settings(fleet, cluster));
        let there = settings.and_then(|it| it.queue_for(local_queue.name()));
        there.map_or_else(|| local_queue.clone(), |name| local_queue.sibling(name))
    }

    /// Each LocalQueue whose entrance there has another name, with that.
    pub fn aliases_on(&self, cluster: &str) -> BTreeMap<LocalQueueId, LocalQueueId> {
        let settings = self.fleet_policies.values().flat_map(|policy| &policy.spec.clusters);
        let has_any = settings.filter(|it| it.name == cluster).any(|it| !it.local_queues.is_empty());
        let each = self
            .local_queues
            .keys()
            .take_while(|_| has_any)
            .map(|key| (key, self.remote_queue(key, cluster)));
        each.filter(|(here, there)| *here != there)
            .map(|(here, there)| (local_queue_id(here), local_queue_id(&there)))
            .collect()
    }

    pub fn policy(&self, fleet: &str) -> Option<&FleetPolicySpec> {
        self.fleet_policies.get(fleet).map(|policy| &policy.spec)
    }

    pub fn settings(&self, fleet: &str) -> FleetSettings {
        FleetSettings::new(self.policy(fleet), &self.multi_kueue)
    }

    /// Those of the fleet that placed it, or else of the queue in which it holds quota or waits.
    pub fn settings_for(&self, workload @ Workload { status, .. }: &Workload) -> FleetSettings {
        if let Some(cluster) = status.reservation().and(status.placed_on()) {
            // With its fleet gone, there is no telling whether it may be run twice.
            let unknown = || FleetSettings { on_lost: OnWorkerLost::Wait, ..self.settings("") };
            return self.placed_by(status, cluster).map_or_else(unknown, |fleet| self.settings(fleet));
        }
        self.settings(self.fleet_for(workload).unwrap_or_default())
    }

    /// Until when the copy of a job that has run its course stays on its worker, for the sake of its logs.
    pub fn copy_kept_until(&self, workload @ Workload { status, .. }: &Workload) -> Option<Timestamp> {
        let end = status.conditions.holding(FINISHED).filter(|_| status.placed_on().is_some())?;
        let kept = match end.reason.as_str() {
            "Failed" => self.settings_for(workload).keep_failed,
            "Succeeded" => self.settings_for(workload).keep_succeeded,
            _ => return None,
        };
        (!kept.is_zero()).then(|| after(end.last_transition_time, kept))
    }

    /// Its queue may have other checks by now, but those that it has had stay in its status.
    fn placed_by(&self, status: &WorkloadStatus, cluster: &str) -> Option<&str> {
        let checks = status.admission_checks.iter().filter_map(|check| self.checks.get(&*check.name));
        let fleets = checks.filter(|it| it.spec.is_multikueue()).filter_map(|it| it.spec.multikueue_config());
        let has_it = |fleet: &str| {
            self.fleets.get(fleet).is_some_and(|it| it.spec.clusters.iter().any(|name| name == cluster))
        };
        fleets.min_by_key(|fleet| !has_it(fleet))
    }

    pub(crate) fn fleet_spec(&self, check: &AdmissionCheckSpec) -> Option<FleetSpec> {
        let name = check.multikueue_config()?;
        Some(fleet::fleet(self.fleet_of(check)?, self.policy(name), &self.settings(name)))
    }

    /// The worker that is offered a preemptor before it has quota. One with other checks has to pass those
    /// first.
    pub(super) fn early_offer<'h>(&self, held: &'h Reservation) -> Option<&'h str> {
        let has_no_other_check =
            self.cluster_queues.get(&*held.queue).is_some_and(|queue| queue.spec.checks().len() == 1);
        held.place.cluster.as_deref().filter(|_| has_no_other_check)
    }

    /// The objects that have to be looked at when a fleet, or what leads to one, is edited.
    pub(crate) fn fleet_objects(&self) -> impl Iterator<Item = ObjectRef> {
        let workers = self.fleets.values().flat_map(|fleet| &fleet.spec.clusters);
        let policies = self.fleet_policies.keys().map(|key| key.of(Kind::FLEET_POLICY));
        workers
            .map(|name| Key::global(name).of(Kind::MULTIKUEUE_CLUSTER))
            .chain(policies)
            .chain(self.fleet_queues())
    }

    pub fn fleet_queues(&self) -> impl Iterator<Item = ObjectRef> {
        let to_fleets =
            self.cluster_queues.iter().filter(|(_, queue)| self.fleet_name(&queue.spec).is_some());
        to_fleets.map(|(key, _)| key.of(Kind::CLUSTER_QUEUE))
    }
}
