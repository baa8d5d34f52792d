//! `--trust-tokens`: the worker accepts the manager's own service account tokens, so the two share no secret.

use anyhow::{Result, ensure};
use roadstead_api::keys;
use roadstead_model::cluster::Kind;
use roadstead_model::rbac::binding;
use roadstead_runtime::workers::audience;
use serde::Deserialize;
use serde_json::{Value, json};

use super::credentials::{Tunnel, ca_bundle};
use super::{Cluster, Join};

pub struct TokenTrust {
    /// The manager's user name on the worker.
    pub(super) user: String,
    /// The entry that the worker's API server needs in its AuthenticationConfiguration, which no API can edit.
    pub authenticator: Value,
    /// Whether the manager's own API server publishes the keys that verify its tokens.
    is_self_hosted: bool,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
}

async fn issuer(cluster: &Cluster) -> Result<String> {
    let found = cluster.client.get_path::<Discovery>("/.well-known/openid-configuration".into()).await;
    Ok(found.map_err(cluster.cannot("find the issuer of tokens"))?.issuer)
}

impl TokenTrust {
    pub(super) async fn discover(join: &Join) -> Result<Self> {
        let Join { manager, worker, endpoint, settings, tunnel, .. } = join;
        let url = issuer(manager).await?;
        ensure!(
            issuer(worker).await.ok().as_ref() != Some(&url),
            "both clusters issue tokens as {url}: give the manager a --service-account-issuer of its own, at an \
             address that the worker can reach"
        );
        let is_self_hosted = url
            .parse::<http::Uri>()
            .is_ok_and(|uri| uri.authority() == manager.config.cluster_url.authority());
        let audience = audience(&endpoint.cluster_url, tunnel.as_ref().map(Tunnel::name));
        let mut issuer = json!({"url": url, "audiences": [audience]});
        if let Some(pem) = ca_bundle(&manager.config).filter(|_| is_self_hosted) {
            issuer["certificateAuthority"] = pem.into();
        }
        let prefix = format!("roadstead:{}:", manager.id);
        let account = format!("system:serviceaccount:{}:{}", settings.system_namespace, keys::TOKEN_ACCOUNT);
        let authenticator = json!({
            "issuer": issuer,
            "claimMappings": {"username": {"claim": "sub", "prefix": prefix}},
            "claimValidationRules": [{"claim": "sub", "requiredValue": account}],
        });
        Ok(Self { user: prefix + &account, authenticator, is_self_hosted })
    }

    /// Returns a ClusterRoleBinding that lets the worker read the manager's public keys without logging in.
    pub(super) fn discovery_binding(&self, id: &str) -> Option<(Kind, Value)> {
        let anyone =
            json!([{"apiGroup": Kind::ROLE.group(), "kind": "Group", "name": "system:unauthenticated"}]);
        let (metadata, role) =
            (json!({"name": format!("{id}-keys")}), json!("system:service-account-issuer-discovery"));
        self.is_self_hosted.then(|| binding(&metadata, Kind::CLUSTER_ROLE, &role, anyone))
    }
}
