//! Putting right what Kueue has left, before anything is decided.

use roadstead_api::keys;
use roadstead_client::Client;
use roadstead_controller::jobs::{KindRef, Scope};
use roadstead_model::cluster::{ApiError, Key, Kind, Object, ObjectRef, Source};
use serde_json::{Value, json};

use crate::server::webhook::RENAMED_CONFIGURATION;

/// They point at a Kueue that has stopped, and would have every pod refused.
pub const KUEUES_WEBHOOKS: [(Kind, &str); 2] = [
    (Kind::MUTATING_WEBHOOKS, "kueue-mutating-webhook-configuration"),
    (Kind::VALIDATING_WEBHOOKS, "kueue-validating-webhook-configuration"),
];

pub async fn remove_webhooks(client: &Client) -> Result<(), ApiError> {
    for (kind, name) in KUEUES_WEBHOOKS.into_iter().chain([RENAMED_CONFIGURATION]) {
        if client.delete(&Key::global(name).of(kind)).await? {
            tracing::info!(name, "removed webhooks that an earlier controller left");
        }
    }
    Ok(())
}

/// A kind that the cluster lacks, or that we may not list, has none that we could decide on.
async fn each(client: &Client, source: &Source, take: impl FnMut(Object)) -> Result<(), ApiError> {
    client
        .list(source, take)
        .await
        .or_else(|error| matches!(error.code(), Some(403 | 404)).then_some(()).ok_or(error))
}

/// A job that our webhook never saw has no record of its blueprint, and would be stopped for that. Says whether
/// there was any.
pub async fn record_blueprints(client: &Client, scope: Option<&Scope>) -> Result<bool, ApiError> {
    let (Some(scope), mut found) = (scope, false) else { return Ok(false) };
    for kind in scope.kinds.iter().filter(|kind| kind.has_runtime()) {
        let mut unrecorded = Vec::new();
        let take =
            |job: Object| unrecorded.extend(job.meta.annotation(keys::RUNTIME).is_none().then_some(job));
        each(client, &scope.source(kind.kind()), take).await?;
        for job in &unrecorded {
            match record_blueprint(client, kind, job).await {
                Err(error) if matches!(error.code(), Some(400 | 403 | 404 | 422)) => {
                    tracing::warn!(%error, job = %job.meta.key, "cannot record its runtime");
                }
                outcome => outcome?,
            }
        }
        found |= !unrecorded.is_empty();
    }
    Ok(found)
}

/// A job whose blueprint has gone says so itself.
async fn record_blueprint(client: &Client, kind: &KindRef, job: &Object) -> Result<(), ApiError> {
    let Some(name) = kind.runtime(&job.read().unwrap_or_default(), &job.meta.key) else { return Ok(()) };
    let Some(blueprint) = client.get(&name).await? else { return Ok(()) };
    let mut patch = json!({});
    kind.apply_runtime(&mut patch, &blueprint.read().unwrap_or_default());
    client.merge(&job.meta.key.of(kind.kind()), None, patch).await
}

/// The kinds of which an older Kueue may have stored objects that only a running controller can convert.
pub async fn stored_as_v1beta1(client: &Client) -> Result<Vec<Kind>, ApiError> {
    let mut kinds = Vec::new();
    for kind in [Kind::CLUSTER_QUEUE, Kind::LOCAL_QUEUE, Kind::MULTIKUEUE_CLUSTER, Kind::WORKLOAD] {
        let stored = client
            .get(&definition_of(kind))
            .await?
            .and_then(|it| it.read::<Value>().ok())
            .unwrap_or_default();
        let mut versions = stored["status"]["storedVersions"].as_array().into_iter().flatten();
        kinds.extend(versions.any(|it| it == "v1beta1").then_some(kind));
    }
    Ok(kinds)
}

/// Any write stores an object in the present version, even one that changes nothing.
pub async fn migrate(client: &Client) -> Result<(), ApiError> {
    for kind in stored_as_v1beta1(client).await? {
        let mut keys = Vec::new();
        client
            .list(&Source { metadata_only: true, ..Source::all(kind) }, |it| keys.push(it.meta.key))
            .await?;
        for key in keys {
            match client.merge(&key.of(kind), None, json!({})).await {
                Err(error) if error.code() == Some(404) => {}
                outcome => outcome?,
            }
        }
        let only = json!({"op": "add", "path": "/status/storedVersions", "value": [kind.version()]});
        client.patch_status(&definition_of(kind), vec![only]).await?;
        tracing::info!(kind = kind.name, "stored every object as v1beta2");
    }
    Ok(())
}

fn definition_of(kind: Kind) -> ObjectRef {
    Key::global(&format!("{}.{}", kind.plural, kind.group())).of(Kind::CRD)
}
