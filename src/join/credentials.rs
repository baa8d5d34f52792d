//! What the manager reaches the worker with. Whatever an earlier joining made is used again.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::keys;
use roadstead_client::certificate::Certificate;
use roadstead_model::cluster::{Key, Kind};
use roadstead_runtime::server::tunnel::{ADDRESS, MANAGER_END, WORKER_END};
use roadstead_runtime::workers::{RENEWED_TOKEN, TokenClaims};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::worker::TOKEN_SUFFIX;
use super::{Joining, Outcome, Side};

/// It stands for a token that does not exist yet.
pub const PLACEHOLDER: &str = "TOKEN";
const FOR_A_TOKEN: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);

pub struct Tunnel {
    secret: Key,
    address: String,
    certificate: Certificate,
}

pub(super) async fn entry(side: &Side, secret: &Key, key: &str) -> Outcome<Option<String>> {
    let found = side.read(&secret.of(Kind::SECRET)).await?.unwrap_or_default();
    let bytes = found["data"][key].as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
    Ok(bytes.and_then(|bytes| String::from_utf8(bytes).ok()))
}

/// The authorities that vouch for a server, as PEM.
pub fn authorities(server: &kube::Config) -> Option<String> {
    let each = server.root_cert.as_ref()?.iter().map(|der| pem::Pem::new("CERTIFICATE", der.clone()));
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    Some(pem::encode_many_config(&Vec::from_iter(each), unix))
}

impl Tunnel {
    pub async fn find_or_make(joining: &Joining) -> Outcome<Option<Self>> {
        let Some(address) = joining.terms.tunnel.clone() else { return Ok(None) };
        let secret = joining.system_key("-tunnel");
        let stored = async |key| entry(&joining.manager, &secret, key).await;
        let certificate = match (stored("ca.crt").await?, stored("tls.crt").await?, stored("tls.key").await?)
        {
            (Some(authority), Some(chain), Some(key)) => Certificate { authority, chain, key },
            _ => Certificate::generate(&[secret.name()])
                .map_err(|error| format!("cannot make a certificate: {error}"))?,
        };
        Ok(Some(Self { secret, address, certificate }))
    }

    pub fn name(&self) -> &str {
        self.secret.name()
    }

    pub fn end(&self, is_workers: bool) -> (Kind, Value) {
        let Certificate { authority, chain, key } = &self.certificate;
        let labels = json!({keys::TUNNEL_END: if is_workers { WORKER_END } else { MANAGER_END }});
        let metadata = json!({"name": self.name(), "namespace": self.secret.namespace(), "labels": labels});
        let address = is_workers.then_some(&self.address);
        let data = json!({"ca.crt": authority, "tls.crt": chain, "tls.key": key, ADDRESS: address});
        (Kind::SECRET, json!({"metadata": metadata, "stringData": data}))
    }
}

impl Joining {
    pub(super) fn check_endpoint(&self) -> Outcome {
        match self.endpoint.cluster_url.scheme_str() == Some("https") && !self.endpoint.accept_invalid_certs {
            true => Ok(()),
            false => Err(format!(
                "a manager uses only verified TLS: give {} an https:// server and a certificate-authority in the kubeconfig",
                self.worker
            )),
        }
    }

    pub(super) fn kubeconfig(&self, token: Option<&str>) -> String {
        let cluster = json!({
            "server": self.endpoint.cluster_url.to_string().trim_end_matches('/'),
            "certificate-authority-data": authorities(&self.endpoint).map(|pem| BASE64_STANDARD.encode(pem)),
            "proxy-url": self.terms.proxy_url.as_ref().map(ToString::to_string),
            "tls-server-name": self.endpoint.tls_server_name,
        });
        let user = json!({"token": self.trust.is_none().then(|| token.unwrap_or(PLACEHOLDER))});
        let named = |field: &str, value: Value| {
            let mut entry = json!({"name": self.terms.name});
            json_patch::merge(&mut entry, &json!({field: value}));
            [entry]
        };
        let name = &self.terms.name;
        let whole = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": named("context", json!({"cluster": name, "user": name})),
            "clusters": named("cluster", cluster),
            "users": named("user", user),
        });
        format!("{whole:#}\n")
    }

    /// How to get a token by hand, once the worker has its objects.
    pub fn token_advice(&self) -> String {
        match self.terms.token_lifetime.as_secs() {
            0 => format!("that is in its Secret {}", self.system_key(TOKEN_SUFFIX)),
            seconds => format!(
                "get one there with `kubectl create token {} -n {} --duration {seconds}s`",
                self.id, self.terms.system_namespace
            ),
        }
    }

    /// For the kubeconfig. It is `None` if none is needed.
    pub(super) async fn token(&self) -> Outcome<Option<String>> {
        if self.trust.is_some() {
            return Ok(None);
        } else if self.terms.token_lifetime.is_zero() {
            return self.lasting_token().await.map(Some);
        }
        if let Some((written, latest)) = self.stored_tokens().await? {
            let review = json!({"spec": {"token": latest.as_ref().unwrap_or(&written)}});
            let review = self.worker.client.create(Kind::TOKEN_REVIEW, review).await;
            if review.map_err(self.worker.cannot("review a token"))?["status"]["user"]["username"]
                == self.user()
            {
                return Ok(Some(written));
            }
        }
        let spec = json!({"expirationSeconds": self.terms.token_lifetime.as_secs()});
        self.worker
            .client
            .token(&self.system_key(""), spec)
            .await
            .map(Some)
            .map_err(self.worker.cannot("get a token"))
    }

    async fn lasting_token(&self) -> Outcome<String> {
        let deadline = Instant::now() + FOR_A_TOKEN;
        while Instant::now() < deadline {
            if let Some(token) = entry(&self.worker, &self.system_key(TOKEN_SUFFIX), "token").await? {
                return Ok(token);
            }
            sleep(POLL).await;
        }
        Err(format!(
            "{} makes no tokens that never expire: give a --token-lifetime, such as 24h",
            self.worker
        ))
    }

    /// The token of the manager's kubeconfig if that expires, and the one that has replaced it if any has.
    async fn stored_tokens(&self) -> Outcome<Option<(String, Option<String>)>> {
        let secret = self.system_key(&self.route().concat());
        let kubeconfig = stored_kubeconfig(&self.manager, &secret).await?;
        let written = kubeconfig["users"][0]["user"]["token"].as_str().unwrap_or_default();
        let Some(TokenClaims { issued_at, .. }) = TokenClaims::of(written) else { return Ok(None) };
        let is_later = |token: &String| TokenClaims::of(token).is_some_and(|it| it.issued_at >= issued_at);
        Ok(Some((written.into(), entry(&self.manager, &secret, RENEWED_TOKEN).await?.filter(is_later))))
    }

    /// Waits until the manager has shown that it can renew its token, if that expires.
    pub async fn until_renewed(&self, patience: Duration) -> Outcome {
        let started = Instant::now();
        while let Some((_, None)) = self.stored_tokens().await? {
            if started.elapsed() > patience {
                return Err(format!(
                    "the controller of {} has not renewed its token, which will expire. Look at its log. If it is of an \
                     earlier release, upgrade it, or join again with --token-lifetime 0s",
                    self.manager
                ));
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}

/// It is null unless the Secret has one that `join` wrote.
pub(super) async fn stored_kubeconfig(manager: &Side, secret: &Key) -> Outcome<Value> {
    let text = entry(manager, secret, "kubeconfig").await?;
    Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
}
