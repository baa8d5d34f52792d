//! The set of workers: each MultiKueueCluster, its Secret or ClusterProfile, the route that both give, and the
//! connection made from that route.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_api::kueue::{
    ActiveStatus, ClusterSource, KubeConfigSource, LocationType, MultiKueueClusterSpec,
};
use roadstead_model::cluster::{Change, Health, Key, Kind, Meta, Now, Store, WorkQueue};
use roadstead_model::fleet::Cordon;
use roadstead_model::messages::{Reason, excerpt};
use roadstead_model::{fleet, text};
use serde::Deserialize;

use super::cluster_profiles::ClusterProfiles;
use super::identity::Identity;
use super::worker::{Endpoint, View, Worker, replace_kind};
use crate::conditions::ConditionState;
use crate::io::{Command, WorkerConnection};
use crate::jobs::KindRef;

pub const REQUESTS_FAIL: &str = "RequestsFail";

#[derive(Default)]
pub struct WorkerRegistry {
    pub identity: Identity,
    pub clusters: Store<MultiKueueClusterSpec, ActiveStatus>,
    pub workers: BTreeMap<Key, Worker>,
    namespace: String,
    /// Each Secret's `kubeconfig` in base64, if it has one. Other keys are not kept.
    secrets: HashMap<Key, Option<String>>,
    profiles: ClusterProfiles,
    /// The kinds of job that workers are watched for. None is ever removed, since copies may outlast their jobs.
    kinds: BTreeMap<Kind, KindRef>,
    last_connection_id: u64,
    commands: Vec<Command>,
}

/// Why a connected worker takes no jobs, or none from one namespace.
pub struct Problem {
    pub reason: Reason,
    pub affects_all_jobs: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Secret {
    data: SecretData,
}

#[derive(Default, Deserialize)]
struct SecretData {
    kubeconfig: Option<String>,
}

impl WorkerRegistry {
    pub fn new(config: &Configuration, identity: Identity) -> Self {
        Self {
            identity,
            namespace: config.namespace().into(),
            profiles: ClusterProfiles::new(config),
            ..Self::default()
        }
    }

    /// Stores a change to a MultiKueueCluster, a Secret or a ClusterProfile at home.
    pub fn observe(&mut self, kind: Kind, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        let key = change.key().clone();
        if kind == Kind::MULTIKUEUE_CLUSTER {
            match change.into_object() {
                Some(object) => self.clusters.insert(key.clone(), object.into_stored()?),
                None => self.clusters.remove(&key),
            };
            work_queue.enqueue(key.of(kind));
            return Ok(());
        }
        work_queue.extend(self.clusters.keys().map(|cluster| cluster.of(Kind::MULTIKUEUE_CLUSTER)));
        if kind == Kind::CLUSTER_PROFILE {
            return self.profiles.observe(change);
        }
        match change.into_object() {
            Some(object) => self.secrets.insert(key, object.read::<Secret>()?.data.kubeconfig),
            None => self.secrets.remove(&key),
        };
        Ok(())
    }

    pub fn watch_kind(&mut self, kind: &KindRef, work_queue: &mut WorkQueue) {
        if replace_kind(&mut self.kinds, kind).is_none_or(|known| !Arc::ptr_eq(&known, kind)) {
            self.workers.values_mut().for_each(|worker| worker.watch_kind(kind));
            work_queue.extend(self.workers.keys().map(|cluster| cluster.of(Kind::MULTIKUEUE_CLUSTER)));
        }
    }

    /// Opens, replaces or closes the connection to a worker, so that it matches the MultiKueueCluster.
    pub fn sync_connection(&mut self, cluster: &Key, now: Now) {
        let route = self.clusters.get(cluster).map(|stored| self.route(&stored.meta, &stored.spec));
        if route.is_some() && self.workers.get(cluster).is_some_and(|worker| worker.endpoint.route == route) {
            return;
        }
        let previous = self.workers.remove(cluster);
        self.commands.extend(previous.is_some().then(|| Command::Disconnect(cluster.clone())));
        let Some(route) = route else { return };
        let mut worker = self.connect(cluster, route, now);
        if let Some(previous) = previous {
            worker.unschedulable = previous.unschedulable.for_next_connection();
            worker.never_seen_since = previous.never_seen_since;
        }
        self.workers.insert(cluster.clone(), worker);
    }

    fn connect(&mut self, cluster: &Key, route: Result<Route, Reason>, now: Now) -> Worker {
        self.last_connection_id += 1;
        let connection = WorkerConnection { cluster: cluster.clone(), id: self.last_connection_id };
        let unusable = route.as_ref().err().cloned();
        self.commands.extend(route.clone().ok().map(|route| Command::Connect(connection, route)));
        let endpoint = Endpoint { connection_id: self.last_connection_id, route: Some(route), unusable };
        let mut worker = Worker::new(cluster.clone(), endpoint, self.identity.clone(), now);
        self.kinds.values().for_each(|kind| worker.watch_kind(kind));
        worker
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        let of_workers = self.workers.iter_mut().filter_map(|(cluster, worker)| {
            let commands = worker.connection.take_commands();
            (!commands.is_empty()).then(|| Command::Worker(cluster.clone(), commands))
        });
        self.commands.drain(..).chain(of_workers).collect()
    }

    fn route(&self, meta: &Meta, spec: &MultiKueueClusterSpec) -> Result<Route, Reason> {
        let ClusterSource { kube_config, cluster_profile_ref } = &spec.cluster_source;
        let (credentials, tokens) = match kube_config {
            Some(source) => (self.credentials(source)?, self.token_source(meta, source)?),
            None => {
                let name = cluster_profile_ref.as_ref().map_or("", |profile| &profile.name);
                (self.profiles.credentials(name)?, TokenSource::Kubeconfig)
            }
        };
        Ok(Route {
            credentials,
            namespaces: fleet::namespaces(meta).map_err(|problem| Reason::new("BadNamespaces", problem))?,
            tokens,
            tunnel: meta.annotation(keys::TUNNEL).map(String::from),
        })
    }

    fn token_source(&self, meta: &Meta, source: &KubeConfigSource) -> Result<TokenSource, Reason> {
        let lifetime = fleet::token_lifetime(meta).map_err(|error| Reason::new("BadTokenLifetime", error))?;
        Ok(match lifetime {
            _ if meta.annotation_is_true(keys::OWN_TOKENS) => TokenSource::Home,
            Some(lifetime) if !lifetime.is_zero() && source.location_type == LocationType::Secret => {
                TokenSource::Worker { secret: Key::new(&self.namespace, &source.location), lifetime }
            }
            _ => TokenSource::Kubeconfig,
        })
    }

    fn credentials(&self, source: &KubeConfigSource) -> Result<Credentials, Reason> {
        let (location, namespace) = (&source.location, &self.namespace);
        if source.location_type == LocationType::Path {
            return Ok(Credentials::File(location.clone()));
        }
        let bad = |problem| {
            Reason::new("BadKubeConfig", format!("Secret {location:?} in namespace {namespace:?} {problem}."))
        };
        let secret = self.secrets.get(&Key::new(namespace, location)).ok_or_else(|| bad("does not exist"))?;
        let encoded = secret.as_ref().ok_or_else(|| bad("has no key named \"kubeconfig\""))?;
        let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        text::decode(&bytes).map(Credentials::Text).map_err(|_| bad("has a kubeconfig that is not text"))
    }

    /// Returns the offers and copies on a worker, if the worker is live.
    pub fn live(&self, cluster: &Key) -> Option<View<'_>> {
        self.workers.get(cluster)?.view()
    }

    pub fn cordon(&self, cluster: &Key) -> Option<Cordon> {
        fleet::cordon(&self.clusters.get(cluster)?.meta)
    }

    pub fn reachability(&self, cluster: &Key) -> Option<ConditionState> {
        let Some(worker) = self.workers.get(cluster) else {
            let not_found = || Err(Reason::new("NotFound", "The worker has no MultiKueueCluster."));
            return (!self.clusters.contains_key(cluster)).then(not_found);
        };
        match worker.connection.health() {
            Health::Down(problem) => {
                let message = format!("The manager {}. It keeps trying.", excerpt(problem));
                Some(Err(Reason::new("ClientConnectionFailed", message)))
            }
            _ if worker.is_synced() => Some(Ok(Reason::new("Active", "The worker is connected."))),
            _ => worker.endpoint.unusable.clone().map(Err),
        }
    }

    pub fn problem(&self, cluster: &Key, now: Now) -> Option<Problem> {
        let worker = self.workers.get(cluster).filter(|worker| worker.is_synced())?;
        let Some(outage) = worker.rejections.outages().next() else {
            worker.liveness.last_resort_until(now)?;
            let message = "The worker has left an offer unanswered, so its controller may be down.";
            return Some(Problem { reason: Reason::new("NotAnswering", message), affects_all_jobs: true });
        };
        let subject = match &outage.namespace {
            Some(namespace) => format!("In namespace {namespace:?} the worker"),
            None => "The worker".into(),
        };
        let reason =
            Reason::new(REQUESTS_FAIL, format!("{subject} {}. The manager keeps trying.", outage.reason));
        Some(Problem { reason, affects_all_jobs: outage.namespace.is_none() })
    }

    /// Returns whether a worker can fence. The result is `None` too if no fleet and no job asks the worker to fence.
    pub fn fencing(&self, cluster: &Key, now: Now) -> Option<ConditionState> {
        let worker =
            self.workers.get(cluster).filter(|worker| worker.lease.is_wanted() && worker.is_live())?;
        if worker.connection.can_list(Kind::MANAGER_LEASE) {
            return worker.lease.state(now);
        }
        let message = "The manager cannot list ManagerLeases there: the worker does not run Roadstead, or \
                       does not grant that permission.";
        Some(Err(Reason::new("NoLeases", message)))
    }
}

/// Where a worker's kubeconfig is.
#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    Text(String),
    File(String),
    /// The text of a kubeconfig that was built for a ClusterProfile. Its program comes from the Configuration.
    Profile(String),
}

/// The source of the tokens with which the manager authenticates to a worker.
#[derive(Clone, PartialEq, Eq)]
pub enum TokenSource {
    Kubeconfig,
    /// The manager's own API server issues the tokens.
    Home,
    /// The worker issues each token in exchange for the previous one, starting with the kubeconfig's.
    Worker {
        /// The kubeconfig's Secret, which also stores the latest token.
        secret: Key,
        lifetime: Duration,
    },
}

#[derive(Clone, PartialEq, Eq)]
pub struct Route {
    pub credentials: Credentials,
    /// The only namespaces that are used on the worker. Empty means all.
    pub namespaces: Vec<String>,
    pub tokens: TokenSource,
    /// The name of the tunnel that the worker opens, if the manager cannot connect to it directly.
    pub tunnel: Option<String>,
}
