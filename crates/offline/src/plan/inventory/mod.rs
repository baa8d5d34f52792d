//! Loads manifests into the state that the controller would have, once the API server, the webhooks and the other
//! controllers had handled them.

mod pairing;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use roadstead_api::kueue::ActiveStatus;
use roadstead_api::meta::{ACTIVE, Condition};
use roadstead_controller::config_cache::ConfigCache;
use roadstead_controller::jobs::{Job, Jobs, KindRef, exempt_namespaces};
use roadstead_controller::topology::NodeUsage;
use roadstead_controller::workloads::{Reports, Workload, WorkloadRecord};
use roadstead_engine::{CheckSpec, ClusterSpec, Event, WorkerQuotaView};
use roadstead_model::cluster::{Change, Key, Kind, Meta, Object, ObjectRef, Stored, WorkQueue};
use roadstead_model::documents::Origin;
use roadstead_model::fleet;
use roadstead_model::messages::no_such_queue;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::to_raw_value;

use super::{Explained, Workers};
use crate::manifests::{Manifest, Manifests, Problems, is_generic_job};

/// The label that the API server gives every namespace.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// The PriorityClasses that every cluster has.
const BUILT_IN_CLASSES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

/// The kinds whose Workloads are created only in a cluster, so that a plan needs those Workloads listed.
const PLANNED_FROM_WORKLOADS: [&str; 6] =
    ["CronJob", "Deployment", "LeaderWorkerSet", "Pod", "StatefulSet", "TrainJob"];

pub struct Inventory {
    pub cache: ConfigCache,
    /// The Workloads that are not finished.
    pub workloads: BTreeMap<Key, Entry>,
    /// The jobs that cannot get a Workload, by the name that the Workload would have.
    pub unqueued: BTreeMap<Key, Explained>,
}

pub struct Entry {
    pub record: WorkloadRecord,
    pub reports: Reports,
    /// Orders the objects without a creation time, which all count as created now. It is 0 for the others.
    pub position: i64,
}

/// Reads the objects one by one. Jobs and Workloads are set aside, and paired at the end.
struct Loader {
    inventory: Inventory,
    jobs: Jobs,
    node_usage: NodeUsage,
    problems: Problems,
    /// The Workloads and jobs that are listed, each with its `Entry::position`.
    listed_workloads: Vec<(i64, Workload)>,
    listed_jobs: Vec<(i64, Job, Origin)>,
    namespaces: BTreeSet<Key>,
    /// The workers that have a MultiKueueCluster among the manifests.
    workers: BTreeMap<Key, ClusterSpec>,
    /// What a live manager knows of its workers.
    live_workers: Workers,
    policies: BTreeMap<ObjectRef, Origin>,
    now: Timestamp,
}

impl Inventory {
    /// Loads the manifests, and calls `emit` with the engine's events for everything but the workloads.
    pub fn load(
        manifests: Manifests,
        live_workers: Workers,
        now: Timestamp,
        mut emit: impl FnMut(Event),
    ) -> (Self, Problems) {
        let Manifests { config, objects, problems, .. } = manifests;
        let cache = ConfigCache::new(&config);
        let mut loader = Loader {
            inventory: Self { cache, workloads: BTreeMap::new(), unqueued: BTreeMap::new() },
            jobs: Jobs::new(&config),
            node_usage: NodeUsage::default(),
            problems,
            listed_workloads: Vec::new(),
            listed_jobs: Vec::new(),
            namespaces: BTreeSet::new(),
            workers: BTreeMap::new(),
            live_workers,
            policies: BTreeMap::new(),
            now,
        };
        for (name, value) in BUILT_IN_CLASSES {
            let class =
                to_raw_value(&json!({"metadata": {"name": name}, "value": value})).and_then(Object::new);
            let problem =
                class.ok().and_then(|class| loader.observe_for_jobs(Kind::POD_PRIORITY, class).err());
            loader.problems.errors.extend(problem);
        }
        let is_exempt =
            |key: &Key| key.namespace().is_some_and(|name| exempt_namespaces(&config).contains(&name));
        // JobKinds go first, because a job may be listed before its JobKind.
        let mut numbered: Vec<_> = objects.into_iter().zip(1..).collect();
        numbered.sort_by_key(|((object, _), _)| object.kind != Kind::JOB_KIND);
        for ((object, manifest), position) in numbered {
            let origin = manifest.origin.clone();
            if is_job(object.kind) && is_exempt(&object.key) {
                loader.skip(&origin, "jobs in this namespace are never queued");
                continue;
            }
            match loader.add(object.kind, manifest, position) {
                Ok(events) => events.into_iter().map(|event| loader.assume_active(event)).for_each(&mut emit),
                Err(problem) => loader.problems.errors.push(origin.message("", problem)),
            }
        }
        for (name, worker) in &loader.live_workers {
            let devices = &mut loader.inventory.cache.effective_requests.devices;
            devices.set_worker(&Key::global(name), worker.devices.clone());
        }
        loader
            .node_usage
            .events(loader.inventory.cache.devices())
            .into_iter()
            .chain(loader.implied_events())
            .chain([Event::DefaultClasses(loader.jobs.priorities.default_classes())])
            .for_each(emit);
        loader.check_policies();
        loader.pair_up()
    }
}

fn is_job(kind: Kind) -> bool {
    kind == Kind::JOB || is_generic_job(kind)
}

impl Loader {
    fn add(&mut self, kind: Kind, manifest: Manifest, position: i64) -> Result<Vec<Event>, String> {
        let Manifest { mut object, origin } = manifest;
        let undated = object.meta.created == Default::default();
        let position = if undated { position } else { 0 };
        if undated {
            object.meta.created = self.now.into();
        }
        if kind == Kind::NAMESPACE {
            object.meta.labels.insert(NAMESPACE_NAME.into(), object.meta.key.to_string());
            self.namespaces.insert(object.meta.key.clone());
        }
        if [Kind::FLEET_POLICY, Kind::QUEUE_POLICY].contains(&kind) {
            self.policies.insert(object.meta.key.of(kind), origin.clone());
        }
        // A plan is made once, so nothing has to be enqueued.
        let unused = &mut WorkQueue::default();
        match kind {
            Kind::WORKLOAD => self.listed_workloads.push((position, object.into_stored()?)),
            Kind::NODE => self.node_usage.observe_node(Change::Applied(object.into()), unused)?,
            Kind::POD_ON_NODE => self.node_usage.observe_pod(&object.meta.key, Some(&object), unused)?,
            Kind::MULTIKUEUE_CLUSTER => self.workers.extend([worker(object)?]),
            _ if is_job(kind) => self.add_job(kind, object, origin, position)?,
            _ if self.jobs.watches(kind) => self.observe_for_jobs(kind, object)?,
            _ => return self.inventory.cache.observe(kind, Change::Applied(object.into()), unused),
        }
        Ok(Vec::new())
    }

    fn add_job(&mut self, kind: Kind, object: Object, origin: Origin, position: i64) -> Result<(), String> {
        let is_this_kind = |listed: &&KindRef| {
            (listed.kind().api_version, listed.kind().name) == (kind.api_version, kind.name)
        };
        let found = self.jobs.catalog.kinds().find(is_this_kind).filter(|found| found.kind() != Kind::POD);
        let uses_runtime = |found: &&KindRef| {
            object.read().is_ok_and(|whole| found.runtime(&whole, &object.meta.key).is_some())
        };
        match found.filter(|found| origin.stored || !uses_runtime(found)) {
            Some(found) => {
                let job = Job::read(found, object)?
                    .map(|job| if origin.stored { job } else { job.into_suspended() });
                self.listed_jobs.extend(job.map(|job| (position, job, origin)));
            }
            None if kind == Kind::JOB => self.skip(&origin, "the Configuration does not queue Jobs"),
            None if origin.stored || object.meta.controller.is_some() => {}
            None if PLANNED_FROM_WORKLOADS.contains(&kind.name) => {
                self.skip(&origin, "list its Workloads to plan for it")
            }
            None => self
                .skip(&origin, "neither the Configuration nor a JobKind queues this kind, in this version"),
        }
        Ok(())
    }

    /// Warns of the problems that the controller would report in the policies' conditions.
    fn check_policies(&mut self) {
        let ConfigCache { cluster_queues: queues, fleets, .. } = &self.inventory.cache;
        let labels = |name: &str| Some(self.workers.get(name)?.labels.clone());
        for (ObjectRef { kind, key }, origin) in &self.policies {
            let problem = match (fleets.policies.get(key), fleets.configs.get(key)) {
                _ if *kind == Kind::QUEUE_POLICY => {
                    (!queues.contains_key(key)).then(|| no_such_queue(key.name()))
                }
                (Some(policy), Some(fleet)) => fleet::policy_warning(&policy.spec, &fleet.spec, labels),
                _ => Some(fleet::no_such_fleet(key.name())),
            };
            self.problems.warnings.extend(problem.map(|warning| origin.message("", warning.message)));
        }
    }

    fn skip(&mut self, origin: &Origin, reason: &str) {
        self.problems.warnings.push(origin.message("", format!("skipped: {reason}")));
    }

    fn observe_for_jobs(&mut self, kind: Kind, object: Object) -> Result<(), String> {
        self.jobs.observe(kind, Change::Applied(object.into()), &mut WorkQueue::default())
    }

    /// Treats an AdmissionCheck without an `Active` condition as active.
    fn assume_active(&self, event: Event) -> Event {
        let Event::Check(name, Some(spec)) = event else { return event };
        let condition =
            self.inventory.cache.checks.get(&*name).and_then(|check| check.status.conditions.get(ACTIVE));
        Event::Check(name, Some(CheckSpec { active: condition.is_none_or(Condition::is_true), ..spec }))
    }

    /// Returns events for what need not be listed: namespaces, and workers, which are connected unless listed as not.
    fn implied_events(&self) -> impl Iterator<Item = Event> {
        let ConfigCache { local_queues, fleets, .. } = &self.inventory.cache;
        let unlisted =
            local_queues.keys().filter_map(Key::namespace).filter(|name| !self.namespaces.contains(*name));
        let namespaces = unlisted
            .map(|name| Event::Namespace(name.into(), Some([(NAMESPACE_NAME.into(), name.into())].into())));
        let members = fleets.configs.values().flat_map(|fleet| &fleet.spec.clusters);
        namespaces.chain(members.flat_map(|name| self.worker_events(name)))
    }

    fn worker_events(&self, name: &str) -> [Event; 2] {
        let unlisted = || assume_unlimited(fleet::cluster(&Meta::named(name)), true);
        let listed = self.workers.get(name).cloned().unwrap_or_else(unlisted);
        let (mut spec, mut external_usage) = (listed, Default::default());
        if let Some(live) = self.live_workers.get(name) {
            let ClusterSpec { labels, cordoned, namespaces, .. } = spec;
            spec = ClusterSpec { labels, cordoned, namespaces, ..live.spec.clone() };
            external_usage = live.external_usage.clone();
        }
        let spec = fleet::with_aliases(spec, self.inventory.cache.remote_queues_on(name));
        [Event::Cluster(name.into(), Some(spec)), Event::ExternalUsage(name.into(), external_usage)]
    }
}

fn worker(object: Object) -> Result<(Key, ClusterSpec), String> {
    let Stored::<IgnoredAny, ActiveStatus> { meta, status, .. } = object.into_stored()?;
    let spec =
        assume_unlimited(fleet::cluster(&meta), status.conditions.get(ACTIVE).is_none_or(Condition::is_true));
    Ok((meta.key, spec))
}

/// Gives a worker unlimited capacity, because its own queues and nodes are not among the manager's manifests.
fn assume_unlimited(worker: ClusterSpec, connected: bool) -> ClusterSpec {
    ClusterSpec { connected, fences: true, quota_view: WorkerQuotaView::Unlimited, ..worker }
}
