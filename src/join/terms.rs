//! What a joining is to be. The flags add to what an earlier joining of the two clusters set up, which is read from
//! the objects that it made.

use std::collections::BTreeSet;
use std::time::Duration;

use http::Uri;
use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_api::kueue::{ActiveStatus, MultiKueueClusterSpec};
use roadstead_api::meta::ACTIVE;
use roadstead_api::quantity::ResourceList;
use roadstead_model::cluster::{Key, Kind, Object, ObjectRef, Stored};
use roadstead_model::fleet;
use roadstead_model::fleet::MOST_NAMESPACES;
use roadstead_runtime::server::tunnel::ADDRESS;
use serde_json::Value;

use super::credentials::{entry, stored_kubeconfig};
use super::fleet::{items, settings_of};
use super::side::spec_of;
use super::{Outcome, Side, abroad, at_home, guard, id};

const USUAL_FLEET: &str = "fleet";
const USUAL_TOKEN_LIFETIME: Duration = Duration::from_hours(24);

/// What was asked for. Whatever is unset stays as it was, unless `prune` is set.
#[derive(Default)]
pub struct Request {
    pub fleet: Option<String>,
    pub namespaces: BTreeSet<String>,
    pub system_namespace: Option<String>,
    pub entrance: Option<Entrance>,
    pub secrets: bool,
    pub hide_room: bool,
    pub rename_copies: bool,
    pub trust_tokens: bool,
    pub token_lifetime: Option<Duration>,
    pub tunnel: Option<String>,
    pub server: Option<Uri>,
    /// `Some(None)` asks for no proxy.
    pub proxy_url: Option<Option<Uri>>,
    pub prune: bool,
}

pub struct Terms {
    /// The manager's name for the worker.
    pub name: String,
    pub fleet: String,
    pub namespaces: BTreeSet<String>,
    /// The controllers', on both sides.
    pub system_namespace: String,
    /// Unset if jobs enter the LocalQueue of the same name as at home.
    pub entrance: Option<Entrance>,
    /// The namespaces whose Secrets may follow their jobs.
    pub secrets: BTreeSet<String>,
    pub hide_room: bool,
    pub rename_copies: bool,
    pub trust_tokens: bool,
    /// Zero for a token that never expires.
    pub token_lifetime: Duration,
    /// Where the worker calls the manager, if it cannot be called.
    pub tunnel: Option<String>,
    /// The worker's API server, if the manager does not call it as its context does.
    pub server: Option<Uri>,
    /// The proxy through which the manager calls it. That of the context is only the administrator's.
    pub proxy_url: Option<Uri>,
    /// What an earlier joining made and this one does not is to be removed.
    pub prune: bool,
}

/// The LocalQueue that all jobs enter on the worker.
pub enum Entrance {
    Existing(String),
    /// One is made, with this quota. Without any, it has all that the nodes have.
    New(ResourceList),
}

impl Terms {
    pub async fn settle(name: String, asked: Request, manager: &Side, worker: &Side) -> Outcome<Self> {
        let (id, cluster) = (
            id(manager, worker, &name),
            manager.get(&Key::global(&name).of(Kind::MULTIKUEUE_CLUSTER)).await?,
        );
        if cluster.as_ref().is_some_and(|it| it.meta.label(keys::JOINED) != Some(&at_home(&id))) {
            return Err(format!(
                "{manager} has another worker named {name:?}: choose a --name, or delete that MultiKueueCluster"
            ));
        }
        let (earlier, mut secrets) =
            if asked.prune { Default::default() } else { earlier(&name, cluster, manager, worker).await? };
        let mut namespaces = &asked.namespaces | &earlier.namespaces;
        namespaces.extend(namespaces.is_empty().then(|| manager.client.default_namespace().into()));
        let named = if asked.namespaces.is_empty() { &namespaces } else { &asked.namespaces };
        secrets.extend(named.iter().filter(|_| asked.secrets).cloned());
        let terms = Self {
            name,
            fleet: asked.fleet.or(earlier.fleet).unwrap_or_else(|| USUAL_FLEET.into()),
            system_namespace: (asked.system_namespace.or(earlier.system_namespace))
                .unwrap_or_else(|| Configuration::default().namespace().into()),
            entrance: asked.entrance.or(earlier.entrance),
            hide_room: asked.hide_room || earlier.hide_room,
            rename_copies: asked.rename_copies,
            trust_tokens: asked.trust_tokens || earlier.trust_tokens && asked.token_lifetime.is_none(),
            token_lifetime: asked.token_lifetime.or(earlier.token_lifetime).unwrap_or(USUAL_TOKEN_LIFETIME),
            tunnel: asked.tunnel.or(earlier.tunnel),
            server: asked.server.or(earlier.server),
            proxy_url: asked.proxy_url.or(earlier.proxy_url).flatten(),
            prune: asked.prune,
            namespaces,
            secrets,
        };
        terms.check(manager.id == worker.id).map(|()| terms)
    }

    fn check(&self, is_own_worker: bool) -> Outcome {
        let is_systems = |name: &&String| **name == self.system_namespace || name.starts_with("kube-");
        Err(match self.namespaces.iter().find(is_systems) {
            Some(name) => format!(
                "a pod in namespace {name:?} could read the cluster's own Secrets: choose another with -n"
            ),
            _ if self.namespaces.len() > MOST_NAMESPACES => {
                format!("a worker can have {MOST_NAMESPACES} namespaces at most")
            }
            _ if is_own_worker && self.tunnel.is_some() => {
                "a cluster needs no tunnel to itself: leave out --tunnel".into()
            }
            _ if is_own_worker && self.entrance.is_none() => {
                "as its own worker, a cluster needs a second queue: add --queues or --local-queue".into()
            }
            _ => return Ok(()),
        })
    }
}

/// The request that would set up what is there, and the namespaces whose Secrets follow. The worker's objects tell most
/// of that, since the manager's may have been deleted or lost.
async fn earlier(
    name: &str,
    cluster: Option<Object>,
    manager: &Side,
    worker: &Side,
) -> Outcome<(Request, BTreeSet<String>)> {
    let (id, fleet) = (id(manager, worker, name), fleet_of(manager, name).await?);
    let made = worker.labelled(&abroad(&id), &[]).await?;
    let of_kind = |kind| made.iter().filter(move |it| it.kind == kind);
    let has_queue = of_kind(Kind::CLUSTER_QUEUE).next().is_some();
    let mut request = Request {
        entrance: match &fleet {
            Some(fleet) => entrance(manager, worker, (fleet, name), &id).await?,
            None => has_queue.then(|| Entrance::New(ResourceList::new())),
        },
        fleet,
        hide_room: hides_room(worker, &id).await?,
        trust_tokens: of_kind(Kind::CLUSTER_ROLE).next().is_some()
            && of_kind(Kind::SERVICE_ACCOUNT).next().is_none(),
        system_namespace: of_kind(Kind::SERVICE_ACCOUNT).find_map(|it| it.key.namespace().map(String::from)),
        ..Request::default()
    };
    let mut secrets = BTreeSet::new();
    for role in of_kind(Kind::ROLE).filter(|it| it.key.name() == id) {
        let namespace = role.key.namespace().map(String::from);
        let lets_secrets_follow = worker.read(role).await?.is_some_and(|it| covers(&it, Kind::SECRET));
        secrets.extend(namespace.clone().filter(|_| lets_secrets_follow));
        request.namespaces.extend(namespace);
    }
    for secret in of_kind(Kind::SECRET) {
        request.tunnel = request.tunnel.or(entry(worker, &secret.key, ADDRESS).await?);
    }
    if let Some(cluster) = cluster {
        add_connection(&mut request, cluster, manager).await?;
    }
    Ok((request, secrets))
}

/// Adds what only the MultiKueueCluster and its Secret tell.
async fn add_connection(request: &mut Request, cluster: Object, manager: &Side) -> Outcome {
    let Stored::<MultiKueueClusterSpec, ActiveStatus> { meta, spec, status } = cluster.into_stored()?;
    request.namespaces.extend(fleet::namespaces(&meta)?);
    request.trust_tokens = meta.annotation_is_true(keys::OWN_TOKENS);
    request.token_lifetime = fleet::token_lifetime(&meta).unwrap_or_default();
    request.tunnel = request.tunnel.take().filter(|_| meta.annotation(keys::TUNNEL).is_some());
    let made = manager.labelled(meta.label(keys::JOINED).unwrap_or_default(), &[]).await?;
    let location = spec.cluster_source.kube_config.map(|it| it.location);
    let is_its = |it: &&ObjectRef| it.kind == Kind::SECRET && Some(it.key.name()) == location.as_deref();
    if let Some(ObjectRef { key: secret, .. }) = made.iter().find(is_its) {
        request.system_namespace = secret.namespace().map(String::from);
        let kubeconfig = stored_kubeconfig(manager, secret).await?;
        let address = |field: &str| kubeconfig["clusters"][0]["cluster"][field].as_str()?.parse().ok();
        // An address that does not work gives way to the context's.
        request.server = address("server").filter(|_| status.conditions.holds(ACTIVE));
        request.proxy_url = address("proxy-url").map(Some);
    }
    Ok(())
}

/// Whether a role has a rule for a kind.
fn covers(role: &Value, kind: Kind) -> bool {
    items(&role["rules"]).iter().any(|rule| items(&rule["resources"]).iter().any(|it| it == kind.plural))
}

async fn fleet_of(manager: &Side, cluster: &str) -> Outcome<Option<String>> {
    let mut fleets = Vec::new();
    let has_it = |fleet: &Object| items(&spec_of(fleet)["clusters"]).iter().any(|it| it == cluster);
    manager
        .list(Kind::MULTIKUEUE_CONFIG, "", |it| fleets.extend(has_it(&it).then(|| it.meta.key.to_string())))
        .await?;
    Ok(fleets.into_iter().min_by_key(|name| name != USUAL_FLEET))
}

async fn hides_room(worker: &Side, id: &str) -> Outcome<bool> {
    let role = worker.read(&Key::global(id).of(Kind::CLUSTER_ROLE)).await?;
    Ok(role.is_some_and(|role| !covers(&role, Kind::NODE)))
}

/// A mapping in the FleetPolicy that the guard does not enforce is the administrator's own.
async fn entrance(
    manager: &Side,
    worker: &Side,
    (fleet, name): (&str, &str),
    id: &str,
) -> Outcome<Option<Entrance>> {
    let guard = worker.read(&Key::global(id).of(Kind::VALIDATING_POLICY)).await?.unwrap_or_default();
    Ok(match settings_of(manager, fleet, name).await?["localQueues"]["*"].as_str() {
        Some(queue) if queue == id => Some(Entrance::New(ResourceList::new())),
        Some(queue) if guard::allows_only(&guard, queue) => Some(Entrance::Existing(queue.into())),
        _ => None,
    })
}
