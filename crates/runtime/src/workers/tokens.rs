//! Short-lived tokens for a worker, and their renewal. They are issued at home, for a worker that trusts that issuer,
//! or by the worker itself.

use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use http::Uri;
use roadstead_api::keys;
use roadstead_api::validation::{is_dns_label, is_dns_subdomain};
use roadstead_client::{Client, retry_delay};
use roadstead_engine::Backoff;
use roadstead_model::cluster::{ApiError, Key, Kind};
use roadstead_model::messages::{Reason, excerpt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use super::WorkerConnector;

/// The key of a kubeconfig's Secret under which the latest token from the worker is kept.
pub const RENEWED_TOKEN: &str = "token";
/// The least that an API server grants.
const HOME_LIFETIME: Duration = Duration::from_secs(600);
/// Each try may make a token on the worker, so they become rare.
const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
const HOME_RENEWAL: Duration = Duration::from_secs(180);
/// A worker's token cannot be renewed once it has expired. So it is renewed early, and outlasts a long outage.
const RENEWALS_IN_A_LIFETIME: u32 = 24;

pub struct Tokens {
    issuer: Issuer,
    latest: watch::Sender<String>,
}

enum Issuer {
    Home { audience: String },
    Worker { account: Key, secret: Key, lifetime: Duration },
}

/// What a service account's token says of itself. Nothing here is verified.
#[derive(Deserialize)]
pub struct TokenClaims {
    sub: String,
    #[serde(rename = "iat")]
    pub issued_at: i64,
    #[serde(rename = "exp")]
    pub expires_at: i64,
}

impl TokenClaims {
    /// `None` for a token that never expires, too.
    pub fn of(token: &str) -> Option<Self> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
    }

    fn account(&self) -> Option<Key> {
        let (namespace, name) = self.sub.strip_prefix("system:serviceaccount:")?.split_once(':')?;
        (is_dns_label(namespace) && is_dns_subdomain(name)).then(|| Key::new(namespace, name))
    }
}

/// It names the server that a token is sent to. So neither a worker nor whoever writes a kubeconfig gets one
/// that is good at home, or on another worker. Behind tunnels, many servers may have one address.
pub fn audience(server: &Uri, tunnel: Option<&str>) -> String {
    let server = server.to_string();
    let parts = ["roadstead"].into_iter().chain(tunnel).chain([server.trim_end_matches('/')]);
    parts.collect::<Vec<_>>().join(":")
}

async fn from_home(audience: &str, means: &WorkerConnector) -> Result<String, ApiError> {
    let spec = json!({"audiences": [audience], "expirationSeconds": HOME_LIFETIME.as_secs()});
    means.home.token(&Key::new(&means.namespace, keys::TOKEN_ACCOUNT), spec).await
}

fn no_token(what: impl std::fmt::Display) -> impl Fn(ApiError) -> Reason {
    move |error| Reason::new("NoToken", format!("The manager {what}: {}.", excerpt(&error.to_string())))
}

impl Tokens {
    pub async fn of_home(audience: String, means: &WorkerConnector) -> Result<Self, Reason> {
        let cannot = no_token(format!("gets no token of {:?}", keys::TOKEN_ACCOUNT));
        let first = from_home(&audience, means).await.map_err(cannot)?;
        Ok(Self { issuer: Issuer::Home { audience }, latest: watch::Sender::new(first) })
    }

    /// It starts with the kubeconfig's token, or with the one that replaced it.
    pub async fn of_worker(
        written: Option<String>,
        secret: &Key,
        lifetime: Duration,
        means: &WorkerConnector,
    ) -> Result<Self, Reason> {
        let unfit = || {
            let fix = format!("give it one, or remove the annotation {}", keys::TOKEN_LIFETIME);
            Reason::new(
                "NoToken",
                format!("Its kubeconfig has no service account's token that expires: {fix}."),
            )
        };
        let (claims, written) = written.and_then(|it| Some((TokenClaims::of(&it)?, it))).ok_or_else(unfit)?;
        let stored = means
            .home
            .get(&secret.of(Kind::SECRET))
            .await
            .map_err(no_token("cannot read its latest token"))?;
        let stored: Value = stored.and_then(|it| it.read().ok()).unwrap_or_default();
        let renewed = stored["data"][RENEWED_TOKEN]
            .as_str()
            .and_then(|it| String::from_utf8(BASE64_STANDARD.decode(it).ok()?).ok());
        let is_later = |token: &String| {
            TokenClaims::of(token).is_some_and(|it| it.sub == claims.sub && it.issued_at > claims.issued_at)
        };
        let latest = watch::Sender::new(renewed.filter(is_later).unwrap_or(written));
        let account = claims.account().ok_or_else(unfit)?;
        Ok(Self { issuer: Issuer::Worker { account, secret: secret.clone(), lifetime }, latest })
    }

    pub fn subscribe(&self) -> watch::Receiver<String> {
        self.latest.subscribe()
    }

    /// It never ends.
    pub async fn renew(tokens: Option<Self>, worker: &Client, means: &WorkerConnector) {
        let Some(tokens) = tokens else { return std::future::pending().await };
        let mut pause = if let Issuer::Home { .. } = tokens.issuer { HOME_RENEWAL } else { Duration::ZERO };
        let mut failures = 0_u32;
        loop {
            sleep(pause).await;
            (pause, failures) = match tokens.renew_once(worker, means).await {
                Ok(until_next) => (until_next, 0),
                Err(error) => {
                    tracing::warn!(%error, "cannot renew the token for a worker");
                    let failures = failures.saturating_add(1);
                    (retry_delay(&error, AFTER_FAILURE, failures), failures)
                }
            };
        }
    }

    /// Returns how long it is until the next renewal.
    async fn renew_once(&self, worker: &Client, means: &WorkerConnector) -> Result<Duration, ApiError> {
        let (account, secret, lifetime) = match &self.issuer {
            Issuer::Worker { account, secret, lifetime } => (account, secret, *lifetime),
            Issuer::Home { audience } => {
                self.latest.send_replace(from_home(audience, means).await?);
                return Ok(HOME_RENEWAL);
            }
        };
        let token = worker.token(account, json!({"expirationSeconds": lifetime.as_secs()})).await?;
        // The worker may grant less than it was asked for.
        let granted =
            TokenClaims::of(&token).and_then(|it| it.expires_at.checked_sub(it.issued_at)?.try_into().ok());
        let patch = json!({"data": {RENEWED_TOKEN: BASE64_STANDARD.encode(&token)}});
        self.latest.send_replace(token);
        means.home.merge(&secret.of(Kind::SECRET), None, patch).await?;
        Ok(granted.map_or(lifetime, Duration::from_secs).clamp(HOME_LIFETIME, lifetime.max(HOME_LIFETIME))
            / RENEWALS_IN_A_LIFETIME)
    }
}
