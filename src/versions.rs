//! Reads which versions of Kubernetes and of the operators a cluster has, for `join` and `doctor`.

use roadstead_client::Client;
use roadstead_controller::jobs::kinds;
use roadstead_controller::jobs::versions::{self, Role};
use roadstead_model::cluster::{ApiError, Kind};
use serde_json::Value;

/// Returns a cluster's version of Kubernetes, such as `1.34`, or else why that is too old for a role.
pub async fn check_kubernetes(client: &Client, role: Role) -> Result<Result<String, String>, ApiError> {
    let version: Value = client.fetch("/version".into()).await?;
    let minor = version["gitVersion"].as_str().and_then(|text| text.split('.').nth(1)?.parse().ok());
    let minor = minor.ok_or_else(|| ApiError::unavailable("the API server does not say its version"))?;
    Ok(versions::check_kubernetes(minor, role))
}

/// Returns a sentence for each installed operator that is too old for a role.
pub async fn check_operators(client: &Client, role: Role) -> Result<Vec<(Kind, String)>, ApiError> {
    let mut problems = Vec::new();
    for kind in kinds::built_in() {
        let Some(name) = kind.kind().definition() else { continue };
        let definition = client.get(&name.of(Kind::CRD)).await?.and_then(|object| object.read().ok());
        let problem = definition.and_then(|definition| versions::check_operator(kind, &definition, role));
        problems.extend(problem.map(|problem| (kind.kind(), problem)));
    }
    Ok(problems)
}
