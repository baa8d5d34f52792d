//! A worker that takes the manager's own service account tokens, so that the two share no secret.

use roadstead_api::keys;
use roadstead_model::cluster::Kind;
use roadstead_model::rbac::binding;
use roadstead_runtime::workers::audience;
use serde::Deserialize;
use serde_json::{Value, json};

use super::credentials::{Tunnel, authorities};
use super::{Joining, Outcome, Side};

pub struct Trust {
    /// Who the manager is on the worker.
    pub(super) user: String,
    /// What the worker's API server needs in its AuthenticationConfiguration, which no API can edit.
    pub authenticator: Value,
    /// The manager's own API server has the keys that its tokens are checked with.
    is_self_hosted: bool,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
}

async fn issuer(side: &Side) -> Outcome<String> {
    let found = side.client.fetch::<Discovery>("/.well-known/openid-configuration".into()).await;
    Ok(found.map_err(side.cannot("find the issuer of tokens"))?.issuer)
}

impl Trust {
    pub(super) async fn find(
        Joining { manager, worker, endpoint, terms, tunnel, .. }: &Joining,
    ) -> Outcome<Self> {
        let url = issuer(manager).await?;
        if issuer(worker).await.is_ok_and(|its_own| its_own == url) {
            return Err(format!(
                "both clusters issue tokens as {url}: give the manager a --service-account-issuer of its own, \
                 at an address that the worker can reach"
            ));
        }
        let is_self_hosted =
            url.parse::<http::Uri>().is_ok_and(|it| it.authority() == manager.config.cluster_url.authority());
        let mut issuer = json!({"url": url, "audiences": [audience(&endpoint.cluster_url, tunnel.as_ref().map(Tunnel::name))]});
        if let Some(pem) = authorities(&manager.config).filter(|_| is_self_hosted) {
            issuer["certificateAuthority"] = pem.into();
        }
        let prefix = format!("roadstead:{}:", manager.id);
        let account = format!("system:serviceaccount:{}:{}", terms.system_namespace, keys::TOKEN_ACCOUNT);
        let authenticator = json!({
            "issuer": issuer,
            "claimMappings": {"username": {"claim": "sub", "prefix": prefix}},
            "claimValidationRules": [{"claim": "sub", "requiredValue": account}],
        });
        Ok(Self { user: prefix + &account, authenticator, is_self_hosted })
    }

    /// The worker reads the manager's public keys without logging in.
    pub(super) fn publication(&self, id: &str) -> Option<(Kind, Value)> {
        let anyone =
            json!([{"apiGroup": Kind::ROLE.group(), "kind": "Group", "name": "system:unauthenticated"}]);
        let (metadata, role) =
            (json!({"name": format!("{id}-keys")}), json!("system:service-account-issuer-discovery"));
        self.is_self_hosted.then(|| binding(&metadata, Kind::CLUSTER_ROLE, &role, anyone))
    }
}
