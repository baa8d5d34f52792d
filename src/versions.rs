//! Checks the versions of Kubernetes and of the job operators in a cluster, for `join` and `doctor`.

use roadstead_client::Client;
use roadstead_controller::jobs::kinds;
use roadstead_controller::jobs::versions::{self, Role};
use roadstead_model::cluster::{ApiError, Kind};
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
pub enum VersionError {
    #[error(transparent)]
    Unreadable(#[from] ApiError),
    #[error("{0}")]
    TooOld(String),
}

/// Returns a cluster's version of Kubernetes, such as `1.34`, if that is new enough for a role.
pub async fn check_kubernetes(client: &Client, role: Role) -> Result<String, VersionError> {
    let version: Value = client.get_path("/version".into()).await?;
    let minor = version["gitVersion"].as_str().and_then(|text| text.split('.').nth(1)?.parse().ok());
    let minor = minor.ok_or_else(|| ApiError::unavailable("the API server does not report its version"))?;
    versions::check_kubernetes(minor, role).map_err(VersionError::TooOld)
}

/// Returns a message for each installed operator that is too old for a role.
pub async fn check_operators(client: &Client, role: Role) -> Result<Vec<(Kind, String)>, ApiError> {
    let mut problems = Vec::new();
    for kind in kinds::built_in() {
        let Some(name) = kind.kind().crd_key() else { continue };
        let crd = client.get(&name.of(Kind::CRD)).await?.and_then(|object| object.read().ok());
        let problem = crd.and_then(|crd| versions::check_operator(kind, &crd, role));
        problems.extend(problem.map(|problem| (kind.kind(), problem)));
    }
    Ok(problems)
}
