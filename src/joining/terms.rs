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

use super::credentials::{entry, stored_kubeconfig};
use super::fleet::{items, settings_of};
use super::side::spec_of;
use super::{Outcome, Side, at_home, guard, id};
use crate::cluster::{Key, Kind, Object, Stored};
use crate::model::fleet::{self, MOST_NAMESPACES};
use crate::server::tunnel::ADDRESS;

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
        let (earlier, mut secrets) = match manager.get(&Key::global(&name).of(Kind::WORKER)).await? {
            Some(found) if found.meta.label(keys::JOINED) != Some(&at_home(&id(manager, worker, &name))) => {
                return Err(format!("{manager} has another worker named {name:?}: choose a --name"));
            }
            Some(found) if !asked.prune => earlier(found, manager, worker).await?,
            _ => Default::default(),
        };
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

/// The request that would set up what is there, and the namespaces whose Secrets follow.
async fn earlier(cluster: Object, manager: &Side, worker: &Side) -> Outcome<(Request, BTreeSet<String>)> {
    let Stored::<MultiKueueClusterSpec, ActiveStatus> { meta, spec, status } = cluster.into_stored()?;
    let (name, id) = (meta.key.name(), id(manager, worker, meta.key.name()));
    let made = manager.labelled(&at_home(&id), &[]).await?;
    let of_kind = |kind| made.iter().filter(move |it| it.kind == kind).map(|it| &it.key);
    let secret_named = |name: Option<&str>| of_kind(Kind::SECRET).find(|key| Some(key.name()) == name);
    let mut request = Request {
        fleet: fleet_of(manager, name).await?,
        namespaces: fleet::namespaces(&meta)?.into_iter().collect(),
        hide_room: hides_room(worker, &id).await?,
        trust_tokens: meta.says(keys::OWN_TOKENS),
        token_lifetime: fleet::token_lifetime(&meta).unwrap_or_default(),
        ..Request::default()
    };
    if let Some(secret) =
        secret_named(spec.cluster_source.kube_config.as_ref().map(|it| it.location.as_str()))
    {
        request.system_namespace = secret.namespace().map(String::from);
        // An address that does not work gives way to the context's.
        let kubeconfig = stored_kubeconfig(manager, secret).await?;
        let server = kubeconfig["clusters"][0]["cluster"]["server"]
            .as_str()
            .filter(|_| status.conditions.holds(ACTIVE));
        request.server = server.and_then(|text| text.parse().ok());
    }
    if let Some(secret) = secret_named(meta.annotation(keys::TUNNEL)) {
        request.tunnel = entry(worker, secret, ADDRESS).await?;
    }
    if let Some(fleet) = &request.fleet {
        request.entrance = entrance(manager, worker, (fleet, name), &id).await?;
    }
    Ok((request, of_kind(Kind::ROLE_BINDING).filter_map(|key| key.namespace().map(String::from)).collect()))
}

async fn fleet_of(manager: &Side, cluster: &str) -> Outcome<Option<String>> {
    let mut fleets = Vec::new();
    let has_it = |fleet: &Object| items(&spec_of(fleet)["clusters"]).iter().any(|it| it == cluster);
    manager.list(Kind::FLEET, "", |it| fleets.extend(has_it(&it).then(|| it.meta.key.to_string()))).await?;
    Ok(fleets.into_iter().min_by_key(|name| name != USUAL_FLEET))
}

async fn hides_room(worker: &Side, id: &str) -> Outcome<bool> {
    let role = worker.read(&Key::global(id).of(Kind::CLUSTER_ROLE)).await?;
    let shows_nodes =
        |rule: &serde_json::Value| items(&rule["resources"]).iter().any(|it| it == Kind::NODE.plural);
    Ok(role.is_some_and(|role| !items(&role["rules"]).iter().any(shows_nodes)))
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
