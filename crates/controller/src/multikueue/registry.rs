//! The MultiKueueClusters, their credentials, and a link to each.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::keys;
use roadstead_api::kueue::{ActiveStatus, KubeConfigSource, LocationType, MultiKueueClusterSpec};
use roadstead_engine::Outage;
use roadstead_model::cluster::{Change, Health, Key, Kind, Meta, Now, Store, WorkQueue};
use roadstead_model::fleet::Cordon;
use roadstead_model::messages::{Reason, excerpt};
use roadstead_model::{fleet, text};
use serde::Deserialize;

use super::identity::Identity;
use super::route::{Credentials, Route, TokenSource};
use super::worker::{Dial, View, Worker, replace_kind};
use crate::io::{Command, WorkerConnection};
use crate::jobs::KindRef;

pub const REQUESTS_FAIL: &str = "RequestsFail";

pub struct WorkerRegistry {
    pub identity: Identity,
    pub clusters: Store<MultiKueueClusterSpec, ActiveStatus>,
    pub workers: BTreeMap<Key, Worker>,
    namespace: String,
    /// Each Secret's `kubeconfig`, in base64, if it has one. Its other keys are none of our business.
    secrets: HashMap<Key, Option<String>>,
    /// A kind is never taken out, since its copies have to be collected after its jobs have gone.
    kinds: BTreeMap<Kind, KindRef>,
    links_made: u64,
    commands: Vec<Command>,
}

/// Whether something holds of a worker, and why or why not. It is `None` while that is being found out.
pub type State = Option<Result<Reason, Reason>>;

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
    pub fn new(namespace: &str, identity: Identity) -> Self {
        Self {
            identity,
            clusters: Store::new(),
            workers: BTreeMap::new(),
            namespace: namespace.into(),
            secrets: HashMap::new(),
            kinds: BTreeMap::new(),
            links_made: 0,
            commands: Vec::new(),
        }
    }

    pub fn observe(&mut self, kind: Kind, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        let key = change.key().clone();
        match (kind, change.into_object()) {
            (Kind::MULTIKUEUE_CLUSTER, Some(object)) => {
                drop(self.clusters.insert(key.clone(), object.into_stored()?))
            }
            (Kind::MULTIKUEUE_CLUSTER, None) => drop(self.clusters.remove(&key)),
            (_, Some(object)) => {
                drop(self.secrets.insert(key.clone(), object.read::<Secret>()?.data.kubeconfig))
            }
            (_, None) => drop(self.secrets.remove(&key)),
        }
        match kind {
            Kind::MULTIKUEUE_CLUSTER => work_queue.enqueue(key.of(kind)),
            _ => work_queue.extend(self.clusters.keys().map(|cluster| cluster.of(Kind::MULTIKUEUE_CLUSTER))),
        }
        Ok(())
    }

    pub fn follow(&mut self, kind: &KindRef, work_queue: &mut WorkQueue) {
        if replace_kind(&mut self.kinds, kind).is_none_or(|known| !Arc::ptr_eq(&known, kind)) {
            self.workers.values_mut().for_each(|worker| worker.watch_kind(kind));
            work_queue.extend(self.workers.keys().map(|cluster| cluster.of(Kind::MULTIKUEUE_CLUSTER)));
        }
    }

    /// Makes a worker's link match its route.
    pub fn connect(&mut self, cluster: &Key, now: Now) {
        let route = self.clusters.get(cluster).map(|stored| self.route(&stored.meta, &stored.spec));
        if route.is_some() && self.workers.get(cluster).is_some_and(|it| it.dial.route == route) {
            return;
        }
        let earlier = self.workers.remove(cluster);
        self.commands.extend(earlier.is_some().then(|| Command::Disconnect(cluster.clone())));
        if let Some(route) = route {
            let mut worker = self.dial(cluster, route, now);
            if let Some(earlier) = earlier {
                (worker.stuck, worker.unseen_since) = (earlier.stuck.bequest(), earlier.unseen_since);
            }
            self.workers.insert(cluster.clone(), worker);
        }
    }

    fn dial(&mut self, cluster: &Key, route: Result<Route, Reason>, now: Now) -> Worker {
        self.links_made += 1;
        let (number, unusable) = (self.links_made, route.as_ref().err().cloned());
        if let Ok(route) = route.clone() {
            self.commands
                .push(Command::Connect(WorkerConnection { cluster: cluster.clone(), id: number }, route));
        }
        let dial = Dial { number, route: Some(route), unusable };
        let mut worker = Worker::new(cluster.clone(), dial, self.identity.clone(), now);
        self.kinds.values().for_each(|kind| worker.watch_kind(kind));
        worker
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        let of_links =
            self.workers.iter_mut().map(|(cluster, worker)| (cluster, worker.connection.take_commands()));
        let of_links = of_links.filter(|(_, commands)| !commands.is_empty());
        self.commands
            .drain(..)
            .chain(of_links.map(|(cluster, it)| Command::Worker(cluster.clone(), it)))
            .collect()
    }

    fn route(&self, meta: &Meta, spec: &MultiKueueClusterSpec) -> Result<Route, Reason> {
        Ok(Route {
            credentials: self.credentials(spec.cluster_source.kube_config.as_ref())?,
            namespaces: fleet::namespaces(meta).map_err(|problem| Reason::new("BadNamespaces", problem))?,
            tokens: self.token_source(meta, spec.cluster_source.kube_config.as_ref())?,
            tunnel: meta.annotation(keys::TUNNEL).map(String::from),
        })
    }

    fn token_source(&self, meta: &Meta, source: Option<&KubeConfigSource>) -> Result<TokenSource, Reason> {
        let lifetime =
            fleet::token_lifetime(meta).map_err(|problem| Reason::new("BadTokenLifetime", problem))?;
        let secret = source.filter(|it| it.location_type == LocationType::Secret);
        Ok(match secret.zip(lifetime.filter(|it| !it.is_zero())) {
            _ if meta.annotation_is_true(keys::OWN_TOKENS) => TokenSource::Home,
            Some((source, lifetime)) => {
                TokenSource::Worker { secret: Key::new(&self.namespace, &source.location), lifetime }
            }
            None => TokenSource::Kubeconfig,
        })
    }

    fn credentials(&self, source: Option<&KubeConfigSource>) -> Result<Credentials, Reason> {
        let unsupported = || {
            Reason::new(
                "BadClusterProfile",
                "ClusterProfiles are not supported: set spec.clusterSource.kubeConfig.",
            )
        };
        let KubeConfigSource { location, location_type } = source.ok_or_else(unsupported)?;
        if *location_type == LocationType::Path {
            return Ok(Credentials::File(location.clone()));
        }
        let bad = |problem| {
            Reason::new(
                "BadKubeConfig",
                format!("Secret {location:?} in namespace {:?} {problem}.", self.namespace),
            )
        };
        let secret =
            self.secrets.get(&Key::new(&self.namespace, location)).ok_or_else(|| bad("does not exist"))?;
        let encoded = secret.as_ref().ok_or_else(|| bad("has no key named \"kubeconfig\""))?;
        let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        text::decode(&bytes).map(Credentials::Text).map_err(|_| bad("has a kubeconfig that is not text"))
    }

    pub fn live(&self, cluster: &Key) -> Option<View<'_>> {
        self.workers.get(cluster)?.view()
    }

    pub fn cordon(&self, cluster: &Key) -> Option<Cordon> {
        fleet::cordon(&self.clusters.get(cluster)?.meta)
    }

    /// Whether it can be reached.
    pub fn state(&self, cluster: &Key) -> State {
        let Some(worker) = self.workers.get(cluster) else {
            return (!self.clusters.contains_key(cluster))
                .then(|| Err(Reason::new("NotFound", "It has no MultiKueueCluster.")));
        };
        match worker.connection.health() {
            Health::Down(problem) => {
                let message = format!("The manager {}. It keeps trying.", excerpt(problem));
                Some(Err(Reason::new("ClientConnectionFailed", message)))
            }
            _ if worker.is_synced() => Some(Ok(Reason::new("Active", "It is connected."))),
            _ => worker.dial.unusable.clone().map(Err),
        }
    }

    /// Why a worker that is connected takes no jobs, or not those of some namespace, and whether that goes for all.
    pub fn trouble(&self, cluster: &Key, now: Now) -> Option<(Reason, bool)> {
        let worker = self.workers.get(cluster).filter(|worker| worker.is_synced())?;
        let words = |Outage { namespace, reason, .. }| {
            let within =
                namespace.as_ref().map(|it| format!("In namespace {it:?} it")).unwrap_or("It".into());
            (
                Reason::new(REQUESTS_FAIL, format!("{within} {reason}. The manager keeps trying.")),
                namespace.is_none(),
            )
        };
        let silence = || {
            (
                Reason::new(
                    "NotAnswering",
                    "It has left an offer unanswered, so its controller may be down.",
                ),
                true,
            )
        };
        worker
            .rejections
            .outages()
            .next()
            .map(words)
            .or_else(|| worker.liveness.distrusted_until(now).map(|_| silence()))
    }

    /// Whether it fences. It is `None` too if it is not asked to.
    pub fn fencing(&self, cluster: &Key, now: Now) -> State {
        let worker =
            self.workers.get(cluster).filter(|worker| worker.lease.is_wanted() && worker.is_live())?;
        if worker.connection.lists(Kind::MANAGER_LEASE) {
            return worker.lease.state(now);
        }
        let message = "The manager cannot list ManagerLeases there: the worker does not run Roadstead, or \
                       does not grant that.";
        Some(Err(Reason::new("NoLeases", message)))
    }
}
