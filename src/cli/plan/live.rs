//! Reading all that a cluster's controller decides by.

use anyhow::{Context, anyhow};
use roadstead_api::keys;
use roadstead_api::visibility::{QueuedKind, Snapshot};
use roadstead_controller::config_cache::ConfigCache;
use roadstead_controller::multikueue::described;
use roadstead_controller::topology::Topology;
use roadstead_model::cluster::{Kind, Object, Source};
use roadstead_offline::manifests::Manifests;
use roadstead_offline::plan::Workers;
use serde_json::value::RawValue;

use crate::visibility_client::{VisibilityClient, Within};

/// Beside those that administrators declare for admission.
const KINDS: [Kind; 4] =
    [Kind::MULTIKUEUE_CLUSTER, Kind::JOB_KIND, Kind::POD_PRIORITY, Kind::WORKLOAD_PRIORITY];

pub async fn read(inquiry: &VisibilityClient) -> anyhow::Result<(Manifests, Workers)> {
    let Snapshot { configuration, job_kinds, workers } = inquiry.snapshot().await?;
    let config: Option<_> =
        serde_json::from_value(configuration).context("cannot read the controller's Configuration")?;
    let mut manifests = Manifests { config: config.unwrap_or_default(), ..Manifests::default() };
    let kinds = job_kinds
        .iter()
        .map(|QueuedKind { api_version, kind, plural }| Kind::declared(api_version, kind, plural));
    let jobs = kinds
        .filter(|it| *it != Kind::POD)
        .map(|it| Source { labels: keys::QUEUE_NAME.into(), ..Source::all(it) });
    let declared = ConfigCache::KINDS.into_iter().chain(KINDS).map(Source::all);
    for source in declared.chain(jobs).chain([Source::all(Kind::WORKLOAD)]).chain(Topology::sources()) {
        if Topology::KINDS.contains(&source.kind)
            && !manifests.objects.keys().any(|it| it.kind == Kind::TOPOLOGY)
        {
            continue;
        }
        let mut items = Vec::new();
        let take = |object: Object| items.extend(object.read::<Box<RawValue>>());
        if let Err(error) = inquiry.client.list(&source, take).await {
            return Err(inquiry.diagnose(error, &Within::All).await.into());
        }
        let (Kind { api_version, name, plural }, items) = (source.kind, serde_json::to_string(&items)?);
        let name = if source.kind == Kind::POD_ON_NODE { Kind::POD.name } else { name };
        let list = format!(r#"{{"apiVersion": {api_version:?}, "kind": "{name}List", "items": {items}}}"#);
        manifests.read(&format!("the cluster's {plural}"), list.as_bytes(), "default");
    }
    let read = |(name, worker): (&String, _)| {
        described(worker)
            .map(|it| (name.clone(), it))
            .map_err(|problem| anyhow!("cannot read worker {name:?}: {problem}"))
    };
    Ok((manifests, workers.iter().map(read).collect::<anyhow::Result<_>>()?))
}
