//! Takes over a cluster from Kueue: removes Kueue's webhooks, and adopts its jobs.

use roadstead_api::keys;
use roadstead_client::Client;
use roadstead_controller::jobs::{KindRef, Scope};
use roadstead_model::cluster::{ApiError, Key, Kind, Object};
use serde_json::json;

use crate::server::webhook::OBSOLETE_CONFIGURATION;

/// Kueue's webhook configurations. With Kueue stopped, they would make the API server refuse every pod.
pub const KUEUE_WEBHOOKS: [(Kind, &str); 2] = [
    (Kind::MUTATING_WEBHOOKS, "kueue-mutating-webhook-configuration"),
    (Kind::VALIDATING_WEBHOOKS, "kueue-validating-webhook-configuration"),
];

pub async fn remove_webhooks(client: &Client) -> Result<(), ApiError> {
    for (kind, name) in KUEUE_WEBHOOKS.into_iter().chain([OBSOLETE_CONFIGURATION]) {
        if client.delete(&Key::global(name).of(kind)).await? {
            tracing::info!(name, "removed webhooks that an earlier controller left");
        }
    }
    Ok(())
}

/// Records the TrainingRuntime on each job that Roadstead's webhook never saw. Without that record, the controller
/// would stop the job. Returns whether any job lacked the record.
pub async fn record_runtimes(client: &Client, scope: Option<&Scope>) -> Result<bool, ApiError> {
    let Some(scope) = scope else { return Ok(false) };
    let mut found = false;
    for kind in scope.kinds.iter().filter(|kind| kind.has_runtime()) {
        let mut unrecorded = Vec::new();
        let visit =
            |job: Object| unrecorded.extend(job.meta.annotation(keys::RUNTIME).is_none().then_some(job));
        match client.list(&scope.source(kind.kind()), visit).await {
            // The controller manages no job of a kind that the cluster lacks, or that it may not list.
            Err(error) if matches!(error.code(), Some(403 | 404)) => {}
            result => result?,
        }
        for job in &unrecorded {
            match record_runtime(client, kind, job).await {
                Err(error) if matches!(error.code(), Some(400 | 403 | 404 | 422)) => {
                    tracing::warn!(%error, job = %job.meta.key, "cannot record a job's runtime");
                }
                result => result?,
            }
        }
        found |= !unrecorded.is_empty();
    }
    Ok(found)
}

/// Records one job's runtime. A missing runtime is not an error here, because the job's reconciler reports it.
async fn record_runtime(client: &Client, kind: &KindRef, job: &Object) -> Result<(), ApiError> {
    let Some(name) = kind.runtime(&job.read().unwrap_or_default(), &job.meta.key) else { return Ok(()) };
    let Some(runtime) = client.get(&name).await? else { return Ok(()) };
    let mut patch = json!({});
    kind.apply_runtime(&mut patch, &runtime.read().unwrap_or_default());
    client.merge(&job.meta.key.of(kind.kind()), None, patch).await
}
