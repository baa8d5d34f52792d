//! Whether a LocalQueue leads to a fleet, which the webhook has to know as a job is created.

use roadstead_api::kueue::{AdmissionCheckSpec, ClusterQueueSpec, LocalQueueSpec};
use roadstead_client::Client;
use roadstead_engine::Runs;
use roadstead_model::cluster::{ApiError, Key, Kind, Stored};
use serde::de::DeserializeOwned;

/// Reads from the API server where a LocalQueue's jobs run. Returns `None` if the LocalQueue does not exist.
pub async fn read_runs(local_queue: &Key, client: &Client) -> Result<Option<Runs>, ApiError> {
    let Some(LocalQueueSpec { cluster_queue, .. }) =
        read_spec(client, Kind::LOCAL_QUEUE, local_queue).await?
    else {
        return Ok(None);
    };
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

/// Reads an object live. It is `None` if it is absent or cannot be understood.
pub async fn read_spec<S: DeserializeOwned>(
    client: &Client,
    kind: Kind,
    key: &Key,
) -> Result<Option<S>, ApiError> {
    if key.name().is_empty() {
        return Ok(None);
    }
    let stored: Option<Stored<S>> =
        client.get(&key.of(kind)).await?.and_then(|object| object.into_stored().ok());
    Ok(stored.map(|stored| stored.spec))
}
