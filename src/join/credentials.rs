//! The kubeconfig, token and tunnel certificate with which the manager reaches the worker.
//! The credentials of an earlier join are reused.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::keys;
use roadstead_client::certificate::Certificate;
use roadstead_model::cluster::{Key, Kind};
use roadstead_model::rbac::binding;
use roadstead_runtime::server::tunnel::{ADDRESS_KEY, WORKER_END};
use roadstead_runtime::workers::{RENEWED_TOKEN_KEY, TokenClaims, audience};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::worker::TOKEN_SUFFIX;
use super::{Cluster, Join};

/// Stands in a kubeconfig for a token that does not exist yet.
pub const TOKEN_PLACEHOLDER: &str = "TOKEN";
/// How long the worker has to fill in a service account token's Secret.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Tunnel {
    secret: Key,
    address: String,
    certificate: Certificate,
}

/// Returns the certificates of a server's CAs, as PEM.
pub fn ca_bundle(server: &kube::Config) -> Option<String> {
    let blocks = server.root_cert.as_ref()?.iter().map(|der| pem::Pem::new("CERTIFICATE", der.clone()));
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    Some(pem::encode_many_config(&Vec::from_iter(blocks), unix))
}

impl Tunnel {
    /// Returns `None` if the join has no tunnel.
    pub async fn find_or_generate(join: &Join) -> Result<Option<Self>> {
        let Some(address) = join.settings.tunnel.clone() else { return Ok(None) };
        let secret = join.system_key("-tunnel");
        let stored = async |key| join.manager.secret_value(&secret, key).await;
        let parts = (stored("ca.crt").await?, stored("tls.crt").await?, stored("tls.key").await?);
        let certificate = match parts {
            (Some(authority), Some(chain), Some(key)) => Certificate { authority, chain, key },
            _ => Certificate::generate(&[secret.name()])
                .map_err(|error| anyhow!("cannot generate a certificate: {error}"))?,
        };
        Ok(Some(Self { secret, address, certificate }))
    }

    pub fn name(&self) -> &str {
        self.secret.name()
    }

    /// Returns the Secret of one end of the tunnel. Only the worker's has the address.
    pub fn secret(&self, end: &str) -> (Kind, Value) {
        let address = (end == WORKER_END).then_some(&self.address);
        let Certificate { authority, chain, key } = &self.certificate;
        let labels = json!({keys::TUNNEL_END: end});
        let metadata = json!({"name": self.name(), "namespace": self.secret.namespace(), "labels": labels});
        let data = json!({"ca.crt": authority, "tls.crt": chain, "tls.key": key, ADDRESS_KEY: address});
        (Kind::SECRET, json!({"metadata": metadata, "stringData": data}))
    }
}

impl Join {
    pub(super) fn kubeconfig(&self, token: Option<&str>) -> String {
        let name = &self.settings.name;
        let cluster = json!({
            "server": self.endpoint.cluster_url.to_string().trim_end_matches('/'),
            "certificate-authority-data": ca_bundle(&self.endpoint).map(|pem| BASE64_STANDARD.encode(pem)),
            "proxy-url": self.settings.proxy_url.as_ref().map(ToString::to_string),
            "tls-server-name": self.endpoint.tls_server_name,
        });
        let user = json!({"token": self.trust.is_none().then(|| token.unwrap_or(TOKEN_PLACEHOLDER))});
        let named_list = |field: &str, value: Value| {
            let mut entry = json!({"name": name});
            json_patch::merge(&mut entry, &json!({field: value}));
            [entry]
        };
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": named_list("context", json!({"cluster": name, "user": name})),
            "clusters": named_list("cluster", cluster),
            "users": named_list("user", user),
        });
        format!("{kubeconfig:#}\n")
    }

    /// Says how to get a token by hand, once the worker has its objects.
    pub fn token_advice(&self) -> String {
        match self.settings.token_lifetime.as_secs() {
            0 => format!("the token is in its Secret {}", self.system_key(TOKEN_SUFFIX)),
            seconds => format!(
                "get one there with `kubectl create token {} -n {} --duration {seconds}s`",
                self.id, self.settings.system_namespace
            ),
        }
    }

    /// Returns the token for the kubeconfig, or `None` if the worker trusts the manager's own tokens.
    pub(super) async fn token(&self) -> Result<Option<String>> {
        if self.trust.is_some() {
            return Ok(None);
        } else if self.settings.token_lifetime.is_zero() {
            return self.permanent_token().await.map(Some);
        }
        if let Some((initial, renewed)) = self.stored_tokens().await? {
            let review = json!({"spec": {"token": renewed.as_ref().unwrap_or(&initial)}});
            let review = self.worker.client.create(Kind::TOKEN_REVIEW, review).await;
            let review = review.map_err(self.worker.cannot("review a token"))?;
            if review["status"]["user"]["username"] == self.manager_user() {
                return Ok(Some(initial));
            }
        }
        let spec = json!({"expirationSeconds": self.settings.token_lifetime.as_secs()});
        let token = self.worker.client.create_token(&self.system_key(""), spec).await;
        token.map(Some).map_err(self.worker.cannot("get a token"))
    }

    async fn permanent_token(&self) -> Result<String> {
        let deadline = Instant::now() + TOKEN_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(token) = self.worker.secret_value(&self.system_key(TOKEN_SUFFIX), "token").await? {
                return Ok(token);
            }
            sleep(POLL_INTERVAL).await;
        }
        bail!("{} issues no tokens that never expire: give a --token-lifetime, such as 24h", self.worker)
    }

    /// Returns the token in the manager's kubeconfig if it expires, with the controller's renewal of it if there is one.
    async fn stored_tokens(&self) -> Result<Option<(String, Option<String>)>> {
        let secret = self.kubeconfig_secret();
        let kubeconfig = stored_kubeconfig(&self.manager, &secret).await?;
        let initial = kubeconfig["users"][0]["user"]["token"].as_str().unwrap_or_default();
        let Some(TokenClaims { issued_at, .. }) = TokenClaims::parse(initial) else { return Ok(None) };
        let is_newer = |token: &String| TokenClaims::parse(token).is_some_and(|it| it.issued_at >= issued_at);
        let renewed = self.manager.secret_value(&secret, RENEWED_TOKEN_KEY).await?.filter(is_newer);
        Ok(Some((initial.into(), renewed)))
    }

    /// Waits until the manager has renewed its token once, if the token expires.
    pub async fn wait_until_renewed(&self, timeout: Duration) -> Result<()> {
        let started = Instant::now();
        while let Some((_, None)) = self.stored_tokens().await? {
            ensure!(
                started.elapsed() <= timeout,
                "the controller of {} has not renewed its token, which will expire. Look at its log. If it is of an \
                 earlier release, upgrade it, or join again with --token-lifetime 0s",
                self.manager
            );
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}

/// Returns the kubeconfig in a Secret if it is JSON, as `join` writes it, or else null.
pub(super) async fn stored_kubeconfig(manager: &Cluster, secret: &Key) -> Result<Value> {
    let text = manager.secret_value(secret, "kubeconfig").await?;
    Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
}

/// `--trust-tokens`: the worker accepts the manager's own service account tokens, so the two share no secret.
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
