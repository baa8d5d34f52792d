//! Reads whether a LocalQueue sends its jobs to a fleet, which the webhook has to know as a job is created.

use roadstead_api::kueue::{AdmissionCheckSpec, ClusterQueueSpec, LocalQueueSpec};
use roadstead_client::Client;
use roadstead_engine::Runs;
use roadstead_model::cluster::{ApiError, Key, Kind, Stored};
use serde::de::DeserializeOwned;

/// Reads from the API server where a LocalQueue's jobs run. Returns `None` if the LocalQueue does not exist.
pub async fn read_route(local_queue: &Key, client: &Client) -> Result<Option<Runs>, ApiError> {
    let spec = read_spec(client, Kind::LOCAL_QUEUE, local_queue).await?;
    let Some(LocalQueueSpec { cluster_queue, .. }) = spec else { return Ok(None) };
    let queue: Option<ClusterQueueSpec> =
        read_spec(client, Kind::CLUSTER_QUEUE, &Key::global(&cluster_queue)).await?;
    for rule in queue.iter().flat_map(ClusterQueueSpec::checks) {
        let check = read_spec(client, Kind::ADMISSION_CHECK, &Key::global(&rule.name)).await?;
        if check.as_ref().is_some_and(AdmissionCheckSpec::is_multikueue) {
            return Ok(Some(Runs::OnWorkers));
        }
    }
    Ok(Some(Runs::Here))
}

/// Reads an object's spec from the API server. Returns `None` if the object does not exist or cannot be parsed.
pub async fn read_spec<S>(client: &Client, kind: Kind, key: &Key) -> Result<Option<S>, ApiError>
where
    S: DeserializeOwned,
{
    if key.name().is_empty() {
        return Ok(None);
    }
    let Some(object) = client.get(&key.of(kind)).await? else { return Ok(None) };
    Ok(object.into_stored().ok().map(|stored: Stored<S>| stored.spec))
}
