//! The settings of a join. The flags add to the settings of an earlier join of the same two clusters, which are read
//! back from the objects that it created.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Error, Result, bail, ensure};
use http::Uri;
use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule, Role};
use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_api::kueue::{ActiveStatus, MultiKueueClusterSpec};
use roadstead_api::meta::ACTIVE;
use roadstead_api::quantity::ResourceList;
use roadstead_client::optional;
use roadstead_model::cluster::{Key, Kind, Object, ObjectRef, Stored};
use roadstead_model::fleet::{self, MAX_NAMESPACES};
use roadstead_runtime::server::tunnel::ADDRESS_KEY;

use super::admission_policy::allows_only;
use super::credentials::stored_kubeconfig;
use super::desired::{items, spec_of};
use super::fleet::worker_policy;
use super::{Cluster, Options, join_id, manager_label, worker_label};

const DEFAULT_FLEET: &str = "fleet";
const DEFAULT_TOKEN_LIFETIME: Duration = Duration::from_hours(24);

pub struct Settings {
    /// The manager's name for the worker.
    pub name: String,
    pub fleet: String,
    pub namespaces: BTreeSet<String>,
    /// The controller's namespace, in both clusters.
    pub system_namespace: String,
    /// `None` if each job is sent to the LocalQueue of the same name as on the manager.
    pub remote_queue: Option<RemoteQueue>,
    /// The namespaces whose Secrets may be copied to the worker with their jobs.
    pub secret_namespaces: BTreeSet<String>,
    pub hide_capacity: bool,
    pub rename_copies: bool,
    pub trust_tokens: bool,
    /// Zero for a token that never expires.
    pub token_lifetime: Duration,
    /// The manager's address that the worker calls, if the manager cannot call the worker.
    pub tunnel: Option<String>,
    /// The address of the worker's API server, if the manager is not to use the one in the worker's context.
    pub server: Option<Uri>,
    /// The proxy through which the manager calls the worker. The context's proxy is only for the administrator.
    pub proxy_url: Option<Uri>,
    /// Whether to delete the objects of an earlier join that these settings do not need.
    pub prune: bool,
}

/// The worker's LocalQueue that all of the manager's jobs are sent to.
pub enum RemoteQueue {
    Existing(String),
    /// `join` creates the queue, with this quota. An empty list means all that the worker's nodes have.
    New(ResourceList),
}

impl Options {
    fn remote_queue(&self) -> Option<RemoteQueue> {
        let new = || RemoteQueue::New(self.quota.iter().cloned().collect());
        let is_new = self.queues || !self.quota.is_empty();
        self.local_queue.clone().map(RemoteQueue::Existing).or(is_new.then(new))
    }
}

impl Settings {
    /// Takes each setting from `given`, or else from an earlier join, or else from the defaults.
    /// With `prune`, an earlier join does not count.
    pub async fn resolve(name: String, given: Options, manager: &Cluster, worker: &Cluster) -> Result<Self> {
        let label = manager_label(&join_id(manager, worker, &name));
        let cluster = manager.get(&Key::global(&name).of(Kind::MULTIKUEUE_CLUSTER)).await?;
        ensure!(
            cluster.as_ref().is_none_or(|cluster| cluster.meta.label(keys::JOINED) == Some(&label)),
            "{manager} has another worker named {name:?}: choose a --name, or delete that MultiKueueCluster"
        );
        let (earlier, mut secret_namespaces) = if given.prune {
            Default::default()
        } else {
            read_earlier(&name, cluster, manager, worker).await?
        };
        let remote_queue = given.remote_queue().or(earlier.remote_queue());
        let mut namespaces: BTreeSet<_> = given.namespace.iter().cloned().chain(earlier.namespace).collect();
        if namespaces.is_empty() {
            namespaces.insert(manager.client.default_namespace().into());
        }
        let is_given = |name: &&String| given.namespace.is_empty() || given.namespace.contains(name);
        if given.secrets {
            secret_namespaces.extend(namespaces.iter().filter(is_given).cloned());
        }
        let settings = Self {
            name,
            fleet: given.fleet.or(earlier.fleet).unwrap_or_else(|| DEFAULT_FLEET.into()),
            system_namespace: (given.controller_namespace.or(earlier.controller_namespace))
                .unwrap_or_else(|| Configuration::default().namespace().into()),
            remote_queue,
            hide_capacity: given.hide_room || earlier.hide_room,
            rename_copies: given.rename_copies,
            trust_tokens: given.trust_tokens || earlier.trust_tokens && given.token_lifetime.is_none(),
            token_lifetime: given.token_lifetime.or(earlier.token_lifetime).unwrap_or(DEFAULT_TOKEN_LIFETIME),
            tunnel: given.tunnel.or(earlier.tunnel),
            server: given.server.or(earlier.server),
            proxy_url: given.proxy_url.or(earlier.proxy_url).flatten(),
            prune: given.prune,
            namespaces,
            secret_namespaces,
        };
        settings.validate(manager.id == worker.id).map(|()| settings)
    }

    fn validate(&self, is_own_worker: bool) -> Result<()> {
        let is_system = |name: &&String| **name == self.system_namespace || name.starts_with("kube-");
        if let Some(name) = self.namespaces.iter().find(is_system) {
            bail!("a pod in namespace {name:?} could read the cluster's own Secrets: choose another with -n");
        } else if self.namespaces.len() > MAX_NAMESPACES {
            bail!("a worker can have {MAX_NAMESPACES} namespaces at most");
        } else if is_own_worker && self.tunnel.is_some() {
            bail!("a cluster needs no tunnel to itself: leave out --tunnel");
        } else if is_own_worker && self.remote_queue.is_none() {
            bail!("as its own worker, a cluster needs a second queue: add --queues or --local-queue");
        }
        Ok(())
    }
}

/// Returns the options that would set up the existing objects, and the namespaces whose Secrets may be copied.
/// Most of this is read from the worker, since the manager's objects may have been deleted or lost.
async fn read_earlier(
    name: &str,
    cluster: Option<Object>,
    manager: &Cluster,
    worker: &Cluster,
) -> Result<(Options, BTreeSet<String>)> {
    let id = join_id(manager, worker, name);
    let fleet = fleet_of(manager, name).await?;
    let created = worker.labelled(&worker_label(&id), &[]).await?;
    let of_kind = |kind| created.iter().filter(move |object| object.kind == kind);
    let has = |kind| of_kind(kind).next().is_some();
    let remote_queue = match &fleet {
        Some(fleet) => remote_queue(&worker_policy(manager, fleet, name).await?, worker, &id).await?,
        None => has(Kind::CLUSTER_QUEUE).then(|| id.clone()),
    };
    let mut options = Options {
        queues: remote_queue.as_ref() == Some(&id),
        local_queue: remote_queue.filter(|queue| *queue != id),
        fleet,
        hide_room: hides_capacity(worker, &id).await?,
        trust_tokens: has(Kind::CLUSTER_ROLE) && !has(Kind::SERVICE_ACCOUNT),
        controller_namespace: of_kind(Kind::SERVICE_ACCOUNT)
            .find_map(|it| it.key.namespace().map(String::from)),
        ..Options::default()
    };
    let mut secret_namespaces = BTreeSet::new();
    for object in of_kind(Kind::ROLE).filter(|role| role.key.name() == id) {
        let namespace = object.key.namespace().unwrap_or_default();
        let role = optional(worker.client.api_in::<Role>(namespace).get(&id).await);
        let role = role.map_err(worker.cannot(format_args!("read {object}")))?;
        if role.is_some_and(|role| covers(role.rules, Kind::SECRET)) {
            secret_namespaces.insert(namespace.into());
        }
        options.namespace.push(namespace.into());
    }
    for secret in of_kind(Kind::SECRET) {
        options.tunnel = options.tunnel.or(worker.secret_value(&secret.key, ADDRESS_KEY).await?);
    }
    if let Some(cluster) = cluster {
        add_connection(&mut options, cluster, manager).await?;
    }
    Ok((options, secret_namespaces))
}

/// Adds the options that only the MultiKueueCluster and its Secret show.
async fn add_connection(options: &mut Options, cluster: Object, manager: &Cluster) -> Result<()> {
    let Stored::<MultiKueueClusterSpec, ActiveStatus> { meta, spec, status } =
        cluster.into_stored().map_err(Error::msg)?;
    options.namespace.extend(fleet::namespaces(&meta).map_err(Error::msg)?);
    options.trust_tokens = meta.annotation_is_true(keys::OWN_TOKENS);
    options.token_lifetime = fleet::token_lifetime(&meta).unwrap_or_default();
    options.tunnel.take_if(|_| meta.annotation(keys::TUNNEL).is_none());
    let created = manager.labelled(meta.label(keys::JOINED).unwrap_or_default(), &[]).await?;
    let location = spec.cluster_source.kube_config.map(|source| source.location);
    let is_kubeconfig =
        |it: &&ObjectRef| it.kind == Kind::SECRET && Some(it.key.name()) == location.as_deref();
    if let Some(ObjectRef { key: secret, .. }) = created.iter().find(is_kubeconfig) {
        options.controller_namespace = secret.namespace().map(String::from);
        let kubeconfig = stored_kubeconfig(manager, secret).await?;
        let address = |field: &str| kubeconfig["clusters"][0]["cluster"][field].as_str()?.parse().ok();
        // If the stored address does not work, the context's address is used.
        options.server = address("server").filter(|_| status.conditions.is_true(ACTIVE));
        options.proxy_url = address("proxy-url").map(Some);
    }
    Ok(())
}

/// Returns whether any of a role's rules names a kind.
fn covers(rules: Option<Vec<PolicyRule>>, kind: Kind) -> bool {
    let mut resources = rules.into_iter().flatten().flat_map(|rule| rule.resources.unwrap_or_default());
    resources.any(|resource| resource == kind.plural)
}

/// Returns the fleet that lists a worker. If several do, the default fleet is preferred.
async fn fleet_of(manager: &Cluster, worker: &str) -> Result<Option<String>> {
    let name_if_listed = |config: Object| {
        items(&spec_of(&config)["clusters"]).contains(&worker.into()).then(|| config.meta.key.to_string())
    };
    let fleets = manager.list(Kind::MULTIKUEUE_CONFIG, "", name_if_listed).await?;
    Ok(fleets.into_iter().min_by_key(|name| name != DEFAULT_FLEET))
}

async fn hides_capacity(worker: &Cluster, id: &str) -> Result<bool> {
    let role = optional(worker.client.api::<ClusterRole>().get(id).await);
    let role = role.map_err(worker.cannot(format!("read {}", Key::global(id).of(Kind::CLUSTER_ROLE))))?;
    Ok(role.is_some_and(|role| !covers(role.rules, Kind::NODE)))
}

/// Reads the remote queue from the worker's `entry` in the FleetPolicy. If the worker's admission policy does not
/// enforce that queue, then an administrator wrote the entry, and the queue is no setting of the join.
async fn remote_queue(entry: &serde_json::Value, worker: &Cluster, id: &str) -> Result<Option<String>> {
    let policy = worker.get_json(&Key::global(id).of(Kind::VALIDATING_POLICY)).await?.unwrap_or_default();
    let queue = entry["localQueues"]["*"].as_str();
    Ok(queue.filter(|queue| *queue == id || allows_only(&policy, queue)).map(String::from))
}
