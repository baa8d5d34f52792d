//! The worker clusters. Each has one queue, which takes whatever its capacity holds.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use roadstead_api::quantity::Quantity;
use roadstead_api::{keys, kueue};
use roadstead_controller::config_cache::ConfigCache;
use roadstead_engine::{
    Amount, ClusterSpec, FlavorQuota, Insight, Name, QueueSpec, Quota, ResourceGroup, WorkerQueues,
};
use roadstead_model::cluster::{Key, Kind};
use roadstead_model::documents::Origin;
use roadstead_model::queues::{labels, local_queue_id};
use roadstead_model::resources::amount;
use roadstead_model::spelling::advice;
use serde_json::json;

use crate::manifests::{Manifests, Problems};
use crate::simulator::NAMESPACE;
use crate::simulator::scenario::{Draft, Worker};

/// The name of the check and the fleet that a scenario with workers has, as the sandbox does.
const FLEET: &str = "fleet";
/// That of each worker's queue, and of its flavor.
const OWN: &str = "capacity";
/// It stands for a resource that no worker lists.
const PLENTY: Amount = 1 << 80;

/// One of them, at one moment.
pub struct Standing {
    pub name: Name,
    pub is_up: bool,
    /// Of each resource that any worker lists.
    pub capacity: Vec<(Name, Amount)>,
}

pub struct Workers {
    by_name: IndexMap<String, Worker>,
    down: BTreeSet<String>,
}

impl Workers {
    pub fn new(draft: &Draft) -> Self {
        let by_name = draft.workers.iter().map(|(_, worker)| (worker.name.clone(), worker.clone())).collect();
        Self { by_name, down: BTreeSet::new() }
    }

    pub fn imply_fleet(&self, manifests: &mut Manifests, origin: &Origin) {
        let parameters =
            json!({"apiGroup": kueue::GROUP, "kind": Kind::MULTIKUEUE_CONFIG.name, "name": FLEET});
        let specs = [
            (Kind::MULTIKUEUE_CONFIG, json!({"clusters": Vec::from_iter(self.by_name.keys())})),
            (Kind::ADMISSION_CHECK, json!({"controllerName": keys::MULTIKUEUE, "parameters": parameters})),
        ];
        for (kind, spec) in specs.into_iter().filter(|_| !self.by_name.is_empty()) {
            if !manifests.objects.contains_key(&Key::global(FLEET).of(kind)) {
                let manifest = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": FLEET}, "spec": spec});
                manifests.amend(&manifest, &origin.inside("spec.workers"), NAMESPACE);
            }
        }
    }

    fn no_such_worker(&self, name: &str) -> Option<String> {
        let advice = || {
            advice(name, self.by_name.keys().map(String::as_str))
                .unwrap_or_else(|| "list it in spec.workers".into())
        };
        (!self.by_name.contains_key(name)).then(|| format!("there is no worker {name:?}: {}", advice()))
    }

    pub fn resize(&mut self, name: &str, resource: &str, to: Quantity) -> Result<(), (&'static str, String)> {
        let is_listed = self.listed().contains(resource);
        match (self.no_such_worker(name), self.by_name.get_mut(name)) {
            (_, Some(worker)) if is_listed => {
                worker.capacity.insert(resource.into(), to);
                Ok(())
            }
            (Some(problem), _) => Err(("worker", problem)),
            _ => Err(("resource", "no worker lists that resource in its capacity".into())),
        }
    }

    pub fn follow_outages(&mut self, draft: &Draft, now: i64) {
        let outages = draft.events.iter().filter_map(|(_, event)| Some((event.at.0, event.outage.as_ref()?)));
        let present = outages
            .filter(|(at, outage)| *at <= now && outage.length.is_none_or(|length| now < at + length.0));
        self.down = present.map(|(_, outage)| outage.worker.clone()).collect();
    }

    /// Whether the workers, the events and the queues' fleets agree.
    pub fn check_use(&self, cache: &ConfigCache, draft: &Draft, origin: &Origin, problems: &mut Problems) {
        let fleets: BTreeSet<_> =
            cache.cluster_queues.values().filter_map(|it| cache.fleet_name(&it.spec)).collect();
        if fleets.is_empty() && !self.by_name.is_empty() {
            let problem = format!(
                "no ClusterQueue sends jobs to them: give each admissionChecksStrategy: {{admissionChecks: [{{name: {FLEET}}}]}}"
            );
            problems.errors.push(origin.about("spec.workers", problem));
        }
        for fleet in fleets {
            let members = cache.fleets.configs.get(fleet).into_iter().flat_map(|it| &it.spec.clusters);
            for name in members.filter(|name| !self.by_name.contains_key(*name)) {
                let problem = format!(
                    "MultiKueueConfig {fleet:?} has worker {name:?}: list it here, with its capacity"
                );
                problems.errors.push(origin.about("spec.workers", problem));
            }
            if cache.fleets.settings(fleet).dispatch.workers_compete() {
                let problem = format!(
                    "fleet {fleet:?} is simulated with the dispatcher Best, since workers do not bid here"
                );
                problems.warnings.push(origin.about("spec.workers", problem));
            }
        }
        for (path, event) in draft.events.iter() {
            let problem = event.outage.as_ref().and_then(|outage| self.no_such_worker(&outage.worker));
            problems.errors.extend(problem.map(|it| origin.about(&format!("{path}.outage.worker"), it)));
        }
    }

    fn listed(&self) -> BTreeSet<&str> {
        self.by_name.values().flat_map(|worker| worker.capacity.keys()).map(String::as_str).collect()
    }

    pub fn standings(&self) -> Vec<Standing> {
        let listed = self.listed();
        let standing = |worker: &Worker| {
            let of = |resource: &&str| {
                (Name::from(*resource), worker.capacity.get(*resource).map_or(0, |it| amount(resource, *it)))
            };
            let Worker { name, .. } = worker;
            Standing {
                name: name.as_str().into(),
                is_up: !self.down.contains(name),
                capacity: listed.iter().map(of).collect(),
            }
        };
        self.by_name.values().map(standing).collect()
    }

    /// Adds what the scenario says to what its MultiKueueCluster does, if it has one.
    pub fn describe(&self, worker: &Standing, mut listed: ClusterSpec, cache: &ConfigCache) -> ClusterSpec {
        let groups = cache.cluster_queues.values().flat_map(|queue| &queue.spec.resource_groups);
        let covered = groups.flat_map(|group| &group.covered_resources);
        let mut capacity: BTreeMap<_, _> =
            covered.map(|resource| (Name::from(resource.as_str()), PLENTY)).collect();
        capacity.extend(worker.capacity.iter().cloned());

        let (resources, quotas) =
            capacity.into_iter().map(|(name, nominal)| (name, Quota { nominal, ..Quota::default() })).unzip();
        let group = ResourceGroup { resources, flavors: vec![FlavorQuota { flavor: OWN.into(), quotas }] };
        let seen = WorkerQueues {
            aliases: Default::default(),
            routes: cache.local_queues.keys().map(|key| (local_queue_id(key), Some(OWN.into()))).collect(),
            queues: [(OWN.into(), QueueSpec { groups: vec![group], ..QueueSpec::default() })].into(),
            ..WorkerQueues::default()
        };
        listed.labels.extend(self.by_name.get(&*worker.name).into_iter().flat_map(|it| labels(&it.labels)));
        ClusterSpec { connected: worker.is_up, insight: Insight::Seen(seen), ..listed }
    }
}
