//! Gets and renews short-lived tokens for a worker. Either the home cluster issues them, for a worker that trusts it as
//! an OIDC issuer, or the worker itself does.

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
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

use super::WorkerConnector;

/// The key in a kubeconfig's Secret under which the latest token from the worker is stored.
pub const RENEWED_TOKEN_KEY: &str = "token";
/// The shortest lifetime that an API server grants. Tokens from the home cluster have this lifetime.
const MIN_LIFETIME: Duration = Duration::from_secs(600);
/// Each failed renewal may still create a token on the worker, so retries back off.
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
const HOME_RENEWAL_PERIOD: Duration = Duration::from_secs(180);
/// A worker's token cannot be renewed once it has expired. So it is renewed early, to outlast a long outage.
const RENEWALS_PER_LIFETIME: u32 = 24;

pub struct TokenRenewer {
    issuer: Issuer,
    pub latest: watch::Sender<String>,
}

enum Issuer {
    Home { audience: String },
    Worker { account: Key, secret: Key, lifetime: Duration },
}

/// The claims of a service account's token. The signature is not verified.
#[derive(Deserialize)]
pub struct TokenClaims {
    sub: String,
    #[serde(rename = "iat")]
    pub issued_at: i64,
    #[serde(rename = "exp")]
    pub expires_at: i64,
}

impl TokenClaims {
    /// Parses a token's claims. Returns `None` if the token is malformed, or never expires.
    pub fn parse(token: &str) -> Option<Self> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
    }

    fn account(&self) -> Option<Key> {
        let (namespace, name) = self.sub.strip_prefix("system:serviceaccount:")?.split_once(':')?;
        (is_dns_label(namespace) && is_dns_subdomain(name)).then(|| Key::new(namespace, name))
    }
}

/// Returns the audience of a home-issued token, which names the server that the token is sent to. So neither a worker
/// nor a kubeconfig's author gets a token that is valid at home, or on another worker. The tunnel's name is included,
/// because servers behind different tunnels may have the same address.
pub fn audience(server: &Uri, tunnel: Option<&str>) -> String {
    let server = server.to_string();
    let parts = ["roadstead"].into_iter().chain(tunnel).chain([server.trim_end_matches('/')]);
    parts.collect::<Vec<_>>().join(":")
}

async fn request_home_token(audience: &str, connector: &WorkerConnector) -> Result<String, ApiError> {
    let spec = json!({"audiences": [audience], "expirationSeconds": MIN_LIFETIME.as_secs()});
    connector.home.create_token(&Key::new(&connector.namespace, keys::TOKEN_ACCOUNT), spec).await
}

fn no_token(what: impl std::fmt::Display) -> impl Fn(ApiError) -> Reason {
    move |error| Reason::new("NoToken", format!("The manager {what}: {}.", excerpt(&error.to_string())))
}

impl TokenRenewer {
    pub async fn from_home(audience: String, connector: &WorkerConnector) -> Result<Self, Reason> {
        let failed = no_token(format!("gets no token of {:?}", keys::TOKEN_ACCOUNT));
        let first = request_home_token(&audience, connector).await.map_err(failed)?;
        Ok(Self { issuer: Issuer::Home { audience }, latest: watch::Sender::new(first) })
    }

    /// Starts with the kubeconfig's token, or with the renewed token in the Secret if that is newer.
    pub async fn from_worker(
        inline: Option<String>,
        secret: &Key,
        lifetime: Duration,
        connector: &WorkerConnector,
    ) -> Result<Self, Reason> {
        let unsuitable = || {
            let problem = "Its kubeconfig has no service account's token that expires";
            let fix = format!("give it one, or remove the annotation {}", keys::TOKEN_LIFETIME);
            Reason::new("NoToken", format!("{problem}: {fix}."))
        };
        let inline = inline.ok_or_else(unsuitable)?;
        let claims = TokenClaims::parse(&inline).ok_or_else(unsuitable)?;
        let stored = connector.home.get_json(&secret.of(Kind::SECRET)).await;
        let stored = stored.map_err(no_token("cannot read its latest token"))?;
        let encoded = stored["data"][RENEWED_TOKEN_KEY].as_str();
        let renewed =
            encoded.and_then(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok());
        let is_renewal = |new: TokenClaims| new.sub == claims.sub && new.issued_at > claims.issued_at;
        let renewed = renewed.filter(|token| TokenClaims::parse(token).is_some_and(is_renewal));
        let latest = watch::Sender::new(renewed.unwrap_or(inline));
        let account = claims.account().ok_or_else(unsuitable)?;
        Ok(Self { issuer: Issuer::Worker { account, secret: secret.clone(), lifetime }, latest })
    }

    /// Renews the token for ever. Without a renewer, it only waits.
    pub async fn run(tokens: Option<Self>, worker: &Client, connector: &WorkerConnector) {
        let Some(tokens) = tokens else { return std::future::pending().await };
        let mut delay =
            if let Issuer::Home { .. } = tokens.issuer { HOME_RENEWAL_PERIOD } else { Duration::ZERO };
        let mut failures = 0_u32;
        loop {
            sleep(delay).await;
            (delay, failures) = match tokens.renew_once(worker, connector).await {
                Ok(until_next) => (until_next, 0),
                Err(error) => {
                    tracing::warn!(%error, "cannot renew the token for a worker");
                    let failures = failures.saturating_add(1);
                    (retry_delay(&error, RETRY_BACKOFF, failures), failures)
                }
            };
        }
    }

    /// Renews the token, and returns the time until the next renewal.
    async fn renew_once(&self, worker: &Client, connector: &WorkerConnector) -> Result<Duration, ApiError> {
        let (account, secret, lifetime) = match &self.issuer {
            Issuer::Worker { account, secret, lifetime } => (account, secret, *lifetime),
            Issuer::Home { audience } => {
                self.latest.send_replace(request_home_token(audience, connector).await?);
                return Ok(HOME_RENEWAL_PERIOD);
            }
        };
        let token = worker.create_token(account, json!({"expirationSeconds": lifetime.as_secs()})).await?;
        // The worker may grant a shorter lifetime than was requested.
        let granted = TokenClaims::parse(&token)
            .and_then(|claims| claims.expires_at.checked_sub(claims.issued_at)?.try_into().ok());
        let patch = json!({"data": {RENEWED_TOKEN_KEY: BASE64_STANDARD.encode(&token)}});
        self.latest.send_replace(token);
        connector.home.merge(&secret.of(Kind::SECRET), None, patch).await?;
        let granted = granted.map_or(lifetime, Duration::from_secs);
        Ok(granted.clamp(MIN_LIFETIME, lifetime.max(MIN_LIFETIME)) / RENEWALS_PER_LIFETIME)
    }
}
