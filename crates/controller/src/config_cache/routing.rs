//! Which fleet a queue or a Workload belongs to, and on what terms.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use roadstead_api::kueue::condition::FINISHED;
use roadstead_api::kueue::{ClusterQueueSpec, WorkloadStatus};
use roadstead_api::policy::OnWorkerLost;
use roadstead_engine::{LocalQueueId, Reservation, Runs};
use roadstead_model::cluster::{Key, Kind, ObjectRef};
use roadstead_model::fleet::FleetSettings;
use roadstead_model::queues::local_queue_id;

use super::ConfigCache;
use crate::workloads::Workload;
use crate::workloads::deadlines::after;

/// What the webhook has to know as a job is created. It cannot wait for the event loop, so it is given this copy.
#[derive(Default)]
pub struct QueueRoutes {
    /// Where the jobs of each LocalQueue run, if every object that decides this exists.
    pub local_queues: HashMap<Key, Runs>,
    /// A job that is created before this is known still gets the default class, but not its label.
    pub has_default_priority: bool,
}

impl ConfigCache {
    pub fn routes(&self, has_default_priority: bool) -> QueueRoutes {
        let known = self.local_queues.keys().filter_map(|key| Some((key.clone(), self.runs(key)?)));
        QueueRoutes { local_queues: known.collect(), has_default_priority }
    }

    /// Where a LocalQueue's jobs run, if all that decides it exists.
    pub fn runs(&self, local_queue: &Key) -> Option<Runs> {
        let checks =
            self.cluster_queues.get(&*self.local_queues.get(local_queue)?.spec.cluster_queue)?.spec.checks();
        let to_fleet = checks.iter().map(|rule| Some(self.checks.get(&*rule.name)?.spec.is_multikueue()));
        Some(if to_fleet.collect::<Option<Vec<_>>>()?.contains(&true) { Runs::OnWorkers } else { Runs::Here })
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

    /// The LocalQueue that the jobs of one here enter on a worker.
    pub fn remote_queue(&self, local_queue: &Key, cluster: &str) -> Key {
        let settings =
            self.fleet_behind(local_queue).and_then(|fleet| self.fleets.cluster_settings(fleet, cluster));
        let there = settings.and_then(|it| it.queue_for(local_queue.name()));
        there.map_or_else(|| local_queue.clone(), |name| local_queue.sibling(name))
    }

    /// Each LocalQueue whose entrance there has another name, with that.
    pub fn aliases_on(&self, cluster: &str) -> BTreeMap<LocalQueueId, LocalQueueId> {
        let settings = self.fleets.policies.values().flat_map(|policy| &policy.spec.clusters);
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

    /// Those of the fleet that placed it, or else of the queue in which it holds quota or waits.
    pub fn settings_for(&self, workload @ Workload { status, .. }: &Workload) -> FleetSettings {
        if let Some(cluster) = status.reservation().and(status.placed_on()) {
            // With its fleet gone, there is no telling whether it may be run twice.
            let unknown = || FleetSettings { on_lost: OnWorkerLost::Wait, ..self.fleets.settings("") };
            return self.placed_by(status, cluster).map_or_else(unknown, |fleet| self.fleets.settings(fleet));
        }
        self.fleets.settings(self.fleet_for(workload).unwrap_or_default())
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
        fleets.min_by_key(|fleet| !self.fleets.has_worker(fleet, cluster))
    }

    /// The worker that is offered a preemptor before it has quota. One with other checks has to pass those
    /// first.
    pub fn early_offer<'h>(&self, held: &'h Reservation) -> Option<&'h str> {
        let has_no_other_check =
            self.cluster_queues.get(&*held.queue).is_some_and(|queue| queue.spec.checks().len() == 1);
        held.place.cluster.as_deref().filter(|_| has_no_other_check)
    }

    /// The objects that have to be looked at when a fleet, or what leads to one, is edited.
    pub(crate) fn fleet_objects(&self) -> impl Iterator<Item = ObjectRef> {
        let workers = self.fleets.configs.values().flat_map(|fleet| &fleet.spec.clusters);
        let policies = self.fleets.policies.keys().map(|key| key.of(Kind::FLEET_POLICY));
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
