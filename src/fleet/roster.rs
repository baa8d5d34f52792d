//! The MultiKueueClusters, their credentials, and a link to each.

use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::{ActiveStatus, KubeConfigSource, LocationType, MultiKueueClusterSpec};
use roadstead_engine::Name;
use serde::Deserialize;

use super::kubeconfig;
use super::worker::{Dialer, View, Worker};
use crate::cluster::{Agenda, Change, Health, Key, Kind, Store};
use crate::jobs::KindRef;
use crate::model::text;
use crate::model::words::{Words, excerpt};

/// Nothing announces a change to a file.
const FILE_POLL: SignedDuration = SignedDuration::from_secs(10);

pub struct Roster {
    pub clusters: Store<MultiKueueClusterSpec, ActiveStatus>,
    pub workers: BTreeMap<Key, Worker>,
    namespace: String,
    /// Each Secret's `kubeconfig`, in base64, if it has one. Its other keys are none of our business.
    secrets: HashMap<Key, Option<String>>,
    dialer: Dialer,
    /// Each worker's state at its latest review, and the kinds that it did not serve.
    reviewed: HashMap<Key, (State, Vec<(Name, bool)>)>,
}

/// Whether a worker can be used, and why not. It is `None` while the first connection is being made.
type State = Option<Result<Words, Words>>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Secret {
    data: SecretData,
}

#[derive(Default, Deserialize)]
struct SecretData {
    kubeconfig: Option<String>,
}

impl Roster {
    pub fn new(namespace: &str, dialer: Dialer) -> Self {
        Self {
            clusters: Store::new(),
            workers: BTreeMap::new(),
            namespace: namespace.into(),
            secrets: HashMap::new(),
            dialer,
            reviewed: HashMap::new(),
        }
    }

    pub fn observe(&mut self, kind: Kind, change: Change, agenda: &mut Agenda) -> Result<(), String> {
        let key = change.key().clone();
        match (kind, change.into_object()) {
            (Kind::WORKER, Some(object)) => drop(self.clusters.insert(key.clone(), object.into_stored()?)),
            (Kind::WORKER, None) => drop(self.clusters.remove(&key)),
            (_, Some(object)) => {
                drop(self.secrets.insert(key.clone(), object.read::<Secret>()?.data.kubeconfig))
            }
            (_, None) => drop(self.secrets.remove(&key)),
        }
        match kind {
            Kind::WORKER => agenda.touch(key.of(kind)),
            _ => agenda.extend(self.clusters.keys().map(|cluster| cluster.of(Kind::WORKER))),
        }
        Ok(())
    }

    pub fn follow(&mut self, kind: &KindRef, agenda: &mut Agenda) {
        if self.dialer.add_kind(kind) {
            self.workers.values_mut().for_each(|worker| worker.follow(kind));
            agenda.extend(self.workers.keys().map(|cluster| cluster.of(Kind::WORKER)));
        }
    }

    /// Makes a worker's link match its kubeconfig, and says whether its state has changed since last time.
    pub fn review(&mut self, cluster: &Key, now: Timestamp, agenda: &mut Agenda) -> bool {
        let Some(stored) = self.clusters.get(cluster) else {
            self.reviewed.remove(cluster);
            return self.workers.remove(cluster).is_some();
        };
        let source = stored.spec.cluster_source.kube_config.as_ref();
        if source.is_some_and(|source| source.location_type == LocationType::Path) {
            agenda.touch_at(cluster.of(Kind::WORKER), now + FILE_POLL);
        }
        let kubeconfig = self.kubeconfig(source);
        if self.workers.get(cluster).is_none_or(|worker| worker.kubeconfig != kubeconfig) {
            self.workers.insert(cluster.clone(), self.dialer.dial(cluster, kubeconfig));
        }
        let state = self.state(cluster);
        let before = self.reviewed.insert(cluster.clone(), (state.clone(), self.unserved(cluster)));
        let changed = before.as_ref() != self.reviewed.get(cluster);
        match state.clone().filter(|_| before.is_none_or(|(earlier, _)| earlier != state)) {
            Some(Ok(_)) => tracing::info!(%cluster, "connected to a worker"),
            Some(Err(words)) => {
                tracing::warn!(
                    %cluster,
                    reason = words.reason,
                    problem = words.message,
                    "cannot use a worker"
                )
            }
            None => {}
        }
        changed
    }

    fn kubeconfig(&self, source: Option<&KubeConfigSource>) -> Result<String, Words> {
        let unsupported = || {
            Words::new(
                "BadClusterProfile",
                "ClusterProfiles are not supported: set spec.clusterSource.kubeConfig.",
            )
        };
        let KubeConfigSource { location, location_type } = source.ok_or_else(unsupported)?;
        if *location_type == LocationType::Path {
            return kubeconfig::read_file(location);
        }
        let bad = |problem| {
            Words::new(
                "BadKubeConfig",
                format!("Secret {location:?} in namespace {:?} {problem}.", self.namespace),
            )
        };
        let secret =
            self.secrets.get(&Key::new(&self.namespace, location)).ok_or_else(|| bad("does not exist"))?;
        let encoded = secret.as_ref().ok_or_else(|| bad("has no key named \"kubeconfig\""))?;
        let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        text::decode(&bytes).map_err(|_| bad("has a kubeconfig that is not text"))
    }

    pub fn live(&self, cluster: &Key) -> Option<View<'_>> {
        self.workers.get(cluster)?.view()
    }

    pub fn unserved(&self, cluster: &Key) -> Vec<(Name, bool)> {
        self.workers.get(cluster).into_iter().flat_map(Worker::unserved).collect()
    }

    pub fn state(&self, cluster: &Key) -> State {
        let Some(worker) = self.workers.get(cluster) else {
            return (!self.clusters.contains_key(cluster))
                .then(|| Err(Words::new("NotFound", "It has no MultiKueueCluster.")));
        };
        match worker.link.as_ref().map(|link| link.health()) {
            Ok(Health::Connecting) => None,
            Ok(Health::Live) => Some(Ok(Words::new("Active", "It is connected."))),
            Ok(Health::Down(problem)) => {
                let problem = excerpt(problem);
                Some(Err(Words::new(
                    "ClientConnectionFailed",
                    format!("The manager {problem}. It keeps trying."),
                )))
            }
            Err(words) => Some(Err(words.clone())),
        }
    }
}
