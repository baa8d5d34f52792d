//! The CRDs. They come with the program, so an upgrade of one is an upgrade of the other.

use std::time::Duration;

use futures::future::try_join_all;
use roadstead_api::crd;
use serde_json::{Value, json};

use super::{Error, during};
use crate::cluster::{ApiError, Client, Key, Kind};
use crate::server::certificate::INJECTED;

const PATIENCE: Duration = Duration::from_secs(60);

/// Creates those that are missing, and returns once all are served. The others may be in another leader's use.
pub async fn complete(client: &Client) -> Result<(), Error> {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    for (name, definition) in unserved(client).await.map_err(during("look for the CRDs"))? {
        let create = async {
            match client.get(&name.of(Kind::CRD)).await? {
                Some(_) => Ok(()),
                None => client.apply(Kind::CRD, definition).await,
            }
        };
        create.await.map_err(|error| {
            Error::Setup(format!("cannot create {name} ({error}): apply the files in crds/"))
        })?;
    }
    // Those of an older Kueue are served once this is the leader.
    let is_ours = |(name, _): &(Key, Value)| !name.name().ends_with(Kind::WORKLOAD.group());
    while unserved(client).await.map_err(during("look for the CRDs"))?.iter().any(is_ours) {
        if tokio::time::Instant::now() > deadline {
            return Err(Error::Setup("the API server has not established the CRDs".into()));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Makes them all as this version has them, with this `conversion` for those that need one.
pub async fn apply(client: &Client, conversion: &Value) -> Result<(), ApiError> {
    let apply_one = async |(name, mut definition): (Key, Value)| {
        let wanted = if definition["spec"]["conversion"].is_null() {
            &json!({"strategy": "None"})
        } else {
            conversion
        };
        let stored = client.get(&name.of(Kind::CRD)).await?.and_then(|it| it.read::<Value>().ok());
        if stored.as_ref().is_some_and(|it| it["metadata"]["annotations"].get(INJECTED).is_some()) {
            client
                .merge(&name.of(Kind::CRD), None, json!({"metadata": {"annotations": {INJECTED: null}}}))
                .await?;
        }
        // An apply would leave a `url` that another has written beside our `service`, or the other way round.
        if stored.is_some_and(|stored| stored["spec"]["conversion"] != *wanted) {
            client
                .patch(
                    &name.of(Kind::CRD),
                    vec![json!({"op": "add", "path": "/spec/conversion", "value": wanted})],
                )
                .await?;
        }
        definition["spec"]["conversion"] = wanted.clone();
        client.apply(Kind::CRD, definition).await
    };
    try_join_all(all().map(apply_one)).await.map(drop)
}

pub fn all() -> impl Iterator<Item = (Key, Value)> {
    crd::all().into_iter().map(|it| (Key::global(it.metadata.name.as_deref().unwrap_or_default()), json!(it)))
}

pub async fn unserved(client: &Client) -> Result<Vec<(Key, Value)>, ApiError> {
    let mut served = Vec::new();
    for kind in [Kind::WORKLOAD, Kind::QUEUE_POLICY] {
        let plurals = client.served(kind.api_version).await?;
        served.extend(plurals.iter().map(|plural| format!("{plural}.{}", kind.group())));
    }
    Ok(all().filter(|(name, _)| !served.iter().any(|it| it == name.name())).collect())
}
