//! The simulated worker clusters. Each has one ClusterQueue, whose quota is the worker's capacity.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use roadstead_api::quantity::Quantity;
use roadstead_api::validation::FieldError;
use roadstead_api::{keys, kueue};
use roadstead_controller::config_cache::ConfigCache;
use roadstead_engine::{
    Amount, ClusterSpec, FlavorQuota, Name, QueueSpec, Quota, ResourceGroup, WorkerQueues, WorkerQuotaView,
};
use roadstead_model::cluster::{Key, Kind};
use roadstead_model::documents::Origin;
use roadstead_model::queues::{labels, local_queue_id};
use roadstead_model::resources::amount;
use roadstead_model::spelling::suggestion;
use serde_json::json;

use crate::manifests::{Manifests, Problems};
use crate::simulator::NAMESPACE;
use crate::simulator::scenario::{ResolvedVariant, Worker};

/// The name of the AdmissionCheck and the MultiKueueConfig of a scenario with workers. The sandbox uses the same.
const FLEET: &str = "fleet";
/// The name of each worker's ClusterQueue, and of its flavor.
const WORKER_QUEUE: &str = "capacity";
/// The capacity for a resource that no worker lists.
const UNLIMITED: Amount = 1 << 80;

/// One worker at one moment.
pub struct WorkerState {
    pub name: Name,
    pub is_up: bool,
    /// Has every resource that any worker lists.
    pub capacity: Vec<(Name, Amount)>,
}

pub struct Workers {
    by_name: IndexMap<String, Worker>,
    down: BTreeSet<String>,
}

impl Workers {
    pub fn new(variant: &ResolvedVariant) -> Self {
        let by_name =
            variant.workers.iter().map(|(_, worker)| (worker.name.clone(), worker.clone())).collect();
        Self { by_name, down: BTreeSet::new() }
    }

    /// Adds the fleet's MultiKueueConfig and AdmissionCheck, unless the manifests have them.
    pub fn add_fleet(&self, manifests: &mut Manifests, origin: &Origin) {
        let parameters =
            json!({"apiGroup": kueue::GROUP, "kind": Kind::MULTIKUEUE_CONFIG.name, "name": FLEET});
        let specs = [
            (Kind::MULTIKUEUE_CONFIG, json!({"clusters": Vec::from_iter(self.by_name.keys())})),
            (Kind::ADMISSION_CHECK, json!({"controllerName": keys::MULTIKUEUE, "parameters": parameters})),
        ];
        for (kind, spec) in specs.into_iter().filter(|_| !self.by_name.is_empty()) {
            if !manifests.objects.contains_key(&Key::global(FLEET).of(kind)) {
                let manifest = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": FLEET}, "spec": spec});
                manifests.apply_patch(&manifest, &origin.inside("spec.workers"), NAMESPACE);
            }
        }
    }

    fn no_such_worker(&self, name: &str) -> Option<String> {
        if self.by_name.contains_key(name) {
            return None;
        }
        let advice = suggestion(name, self.by_name.keys().map(String::as_str));
        let advice = advice.unwrap_or_else(|| "list it in spec.workers".into());
        Some(format!("there is no worker {name:?}: {advice}"))
    }

    pub fn resize(&mut self, name: &str, resource: &str, to: Quantity) -> Result<(), FieldError> {
        if let Some(problem) = self.no_such_worker(name) {
            return Err(FieldError::new("worker", problem));
        }
        if !self.resources().contains(resource) {
            return Err(FieldError::new("resource", "no worker lists that resource in its capacity"));
        }
        self.by_name[name].capacity.insert(resource.into(), to);
        Ok(())
    }

    pub fn update_outages(&mut self, variant: &ResolvedVariant, now: i64) {
        let outages =
            variant.events.iter().filter_map(|(_, event)| Some((event.at.0, event.outage.as_ref()?)));
        let ongoing = outages
            .filter(|(at, outage)| *at <= now && outage.length.is_none_or(|length| now < at + length.0));
        self.down = ongoing.map(|(_, outage)| outage.worker.clone()).collect();
    }

    /// Checks that the workers, the outages and the queues' fleets agree with each other.
    pub fn validate(
        &self,
        cache: &ConfigCache,
        variant: &ResolvedVariant,
        origin: &Origin,
        problems: &mut Problems,
    ) {
        let fleets: BTreeSet<_> =
            cache.cluster_queues.values().filter_map(|it| cache.fleet_of_cluster_queue(&it.spec)).collect();
        if fleets.is_empty() && !self.by_name.is_empty() {
            let problem = format!(
                "no ClusterQueue sends jobs to them: give each admissionChecksStrategy: {{admissionChecks: [{{name: {FLEET}}}]}}"
            );
            problems.errors.push(origin.message("spec.workers", problem));
        }
        for fleet in fleets {
            let members = cache.fleets.configs.get(fleet).into_iter().flat_map(|it| &it.spec.clusters);
            for name in members.filter(|name| !self.by_name.contains_key(*name)) {
                let problem = format!(
                    "MultiKueueConfig {fleet:?} has worker {name:?}: list it here, with its capacity"
                );
                problems.errors.push(origin.message("spec.workers", problem));
            }
            if cache.fleets.settings(fleet).dispatch.workers_compete() {
                let problem = format!(
                    "fleet {fleet:?} is simulated with the dispatcher Best, since workers do not compete here"
                );
                problems.warnings.push(origin.message("spec.workers", problem));
            }
        }
        for (path, event) in variant.events.iter() {
            let problem = event.outage.as_ref().and_then(|outage| self.no_such_worker(&outage.worker));
            let field = format!("{path}.outage.worker");
            problems.errors.extend(problem.map(|problem| origin.message(&field, problem)));
        }
    }

    fn resources(&self) -> BTreeSet<&str> {
        self.by_name.values().flat_map(|worker| worker.capacity.keys()).map(String::as_str).collect()
    }

    pub fn states(&self) -> Vec<WorkerState> {
        let resources = self.resources();
        let state = |worker: &Worker| {
            let capacity_of = |resource: &&str| {
                (Name::from(*resource), worker.capacity.get(*resource).map_or(0, |it| amount(resource, *it)))
            };
            let (name, is_up) = (worker.name.as_str().into(), !self.down.contains(&worker.name));
            WorkerState { name, is_up, capacity: resources.iter().map(capacity_of).collect() }
        };
        self.by_name.values().map(state).collect()
    }

    /// Adds a worker's capacity, labels and state to what its MultiKueueCluster says, if it has one.
    pub fn describe(
        &self,
        worker: &WorkerState,
        mut listed: ClusterSpec,
        cache: &ConfigCache,
    ) -> ClusterSpec {
        let groups = cache.cluster_queues.values().flat_map(|queue| &queue.spec.resource_groups);
        let covered = groups.flat_map(|group| &group.covered_resources);
        let mut capacity: BTreeMap<_, _> =
            covered.map(|resource| (Name::from(resource.as_str()), UNLIMITED)).collect();
        capacity.extend(worker.capacity.iter().cloned());

        let (resources, quotas) =
            capacity.into_iter().map(|(name, nominal)| (name, Quota { nominal, ..Quota::default() })).unzip();
        let group =
            ResourceGroup { resources, flavors: vec![FlavorQuota { flavor: WORKER_QUEUE.into(), quotas }] };
        let routes = cache.local_queues.keys().map(|key| (local_queue_id(key), Some(WORKER_QUEUE.into())));
        let queues = WorkerQueues {
            routes: routes.collect(),
            queues: [(WORKER_QUEUE.into(), QueueSpec { groups: vec![group], ..QueueSpec::default() })].into(),
            ..WorkerQueues::default()
        };
        listed.labels.extend(self.by_name.get(&*worker.name).into_iter().flat_map(|it| labels(&it.labels)));
        ClusterSpec { connected: worker.is_up, quota_view: WorkerQuotaView::Visible(queues), ..listed }
    }
}
