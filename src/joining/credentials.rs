//! What the manager reaches the worker with. Whatever an earlier joining made is used again.

use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::worker::TOKEN_SUFFIX;
use super::{Joining, Outcome, Progress, Side};
use crate::cluster::{Key, Kind};
use crate::server::certificate::Certificate;
use crate::server::tunnel::{ADDRESS, MANAGER_END, WORKER_END};

/// It stands for a token that does not exist yet.
pub const PLACEHOLDER: &str = "TOKEN";
const FOR_A_TOKEN: Duration = Duration::from_secs(5);
/// Of a token that has to be asked for, and how much of it must be left for one to be used again.
const TOKEN_LIFE: SignedDuration = SignedDuration::from_hours(365 * 24);
const ENOUGH_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);

pub struct Tunnel {
    secret: Key,
    address: String,
    certificate: Certificate,
}

async fn entry(side: &Side, secret: &Key, key: &str) -> Outcome<Option<String>> {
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

fn expiry(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    Timestamp::from_second(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()?).ok()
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

    /// Where the worker keeps the account's token.
    pub fn token_secret(&self) -> Key {
        self.system_key(TOKEN_SUFFIX)
    }

    /// One that does not expire, unless the worker makes none. It is `None` if none is needed.
    pub(super) async fn token(&self, progress: Progress<'_>) -> Outcome<Option<String>> {
        if self.trust.is_some() {
            return Ok(None);
        }
        let (deadline, earlier) = (Instant::now() + FOR_A_TOKEN, self.earlier_token().await?);
        loop {
            match entry(&self.worker, &self.token_secret(), "token").await? {
                Some(lasting) => return Ok(Some(lasting)),
                None if earlier.is_some() || deadline < Instant::now() => break,
                None => sleep(Duration::from_millis(100)).await,
            }
        }
        let (account, spec) = (self.system_key(""), json!({"expirationSeconds": TOKEN_LIFE.as_secs()}));
        let token = match earlier {
            Some(token) => token,
            None => {
                self.worker.client.token(&account, spec).await.map_err(self.worker.cannot("get a token"))?
            }
        };
        if let Some(end) = expiry(&token) {
            progress(format!("{}: it makes no lasting tokens, so join again before {end}", self.worker.name));
        }
        Ok(Some(token))
    }

    /// The one that the manager has, if that is still good.
    async fn earlier_token(&self) -> Outcome<Option<String>> {
        let Some(source) = self.cluster().await?.and_then(|it| it.spec.cluster_source.kube_config) else {
            return Ok(None);
        };
        let stored =
            entry(&self.manager, &self.system_key("").sibling(&source.location), "kubeconfig").await?;
        let whole: Value = stored.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let lasts = |token: &&str| {
            expiry(token).is_some_and(|end| end.duration_since(Timestamp::now()) > ENOUGH_LIFE)
        };
        let Some(token) = whole["users"][0]["user"]["token"].as_str().filter(lasts) else { return Ok(None) };
        let review = self.worker.client.create(Kind::TOKEN_REVIEW, json!({"spec": {"token": token}})).await;
        let review = review.map_err(self.worker.cannot("review a token"))?;
        Ok((review["status"]["user"]["username"] == self.user()).then(|| token.into()))
    }
}
