//! `plan --live`: reads from a cluster everything that its controller bases decisions on.

use anyhow::{Context, Result, anyhow};
use roadstead_api::keys;
use roadstead_api::visibility::{QueuedKind, Snapshot};
use roadstead_controller::config_cache::ConfigCache;
use roadstead_controller::multikueue::parse_snapshot;
use roadstead_controller::topology::Topology;
use roadstead_model::cluster::{Kind, Object, Source};
use roadstead_offline::manifests::Manifests;
use roadstead_offline::plan::Workers;
use serde_json::value::RawValue;

use crate::visibility_client::{Scope, VisibilityClient};

/// The kinds that a plan needs besides `ConfigCache::KINDS`.
const OTHER_KINDS: [Kind; 4] =
    [Kind::MULTIKUEUE_CLUSTER, Kind::JOB_KIND, Kind::POD_PRIORITY, Kind::WORKLOAD_PRIORITY];

pub async fn read(api: &VisibilityClient) -> Result<(Manifests, Workers)> {
    let Snapshot { configuration, job_kinds, workers } = api.snapshot().await?;
    let config: Option<_> =
        serde_json::from_value(configuration).context("cannot read the controller's Configuration")?;
    let mut manifests = Manifests { config: config.unwrap_or_default(), ..Manifests::default() };
    let kinds = job_kinds
        .iter()
        .map(|QueuedKind { api_version, kind, plural }| Kind::dynamic(api_version, kind, plural));
    let jobs = kinds
        .filter(|kind| *kind != Kind::POD)
        .map(|kind| Source { labels: keys::QUEUE_NAME.into(), ..Source::all(kind) });
    let sources = ConfigCache::KINDS.into_iter().chain(OTHER_KINDS).map(Source::all).chain(jobs);
    for source in sources.chain([Source::all(Kind::WORKLOAD)]).chain(Topology::sources()) {
        let has_topology = || manifests.objects.keys().any(|object| object.kind == Kind::TOPOLOGY);
        if Topology::KINDS.contains(&source.kind) && !has_topology() {
            continue;
        }
        let mut items = Vec::new();
        let collect = |object: Object| items.extend(object.read::<Box<RawValue>>());
        if let Err(error) = api.client.list(&source, collect).await {
            return Err(api.diagnose(error, &Scope::All).await.into());
        }
        let (Kind { api_version, name, plural }, items) = (source.kind, serde_json::to_string(&items)?);
        let name = if source.kind == Kind::POD_ON_NODE { Kind::POD.name } else { name };
        let list = format!(r#"{{"apiVersion": {api_version:?}, "kind": "{name}List", "items": {items}}}"#);
        manifests.read(&format!("the cluster's {plural}"), list.as_bytes(), "default");
    }
    let read = |(name, worker): (&String, _)| {
        parse_snapshot(worker)
            .map(|spec| (name.clone(), spec))
            .map_err(|problem| anyhow!("cannot read worker {name:?}: {problem}"))
    };
    Ok((manifests, workers.iter().map(read).collect::<Result<_>>()?))
}
