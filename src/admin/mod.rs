//! Looking after an installation from outside: checking it, and removing what it has registered.

pub mod doctor;
pub mod uninstall;

use roadstead_client::Client;
use roadstead_model::cluster::{ApiError, Key, Kind, Object, Source};
use serde_json::Value;

async fn read(client: &Client, kind: Kind, key: &Key) -> Result<Option<Value>, ApiError> {
    Ok(client.get(&key.of(kind)).await?.and_then(|object| object.read().ok()))
}

/// A kind that the cluster lacks has no objects.
async fn each(client: &Client, source: Source, take: impl FnMut(Object)) -> Result<(), ApiError> {
    client
        .list(&source, take)
        .await
        .or_else(|error| if error.code() == Some(404) { Ok(()) } else { Err(error) })
}
