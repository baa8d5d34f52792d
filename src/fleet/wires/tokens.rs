//! Short-lived tokens of the manager's own, for a worker that trusts their issuer.

use std::time::Duration;

use http::Uri;
use roadstead_api::keys;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Means, POLL};
use crate::cluster::{ApiError, Key};
use crate::model::words::{Words, excerpt};

/// The least that an API server grants.
const LIFE: Duration = Duration::from_secs(600);
const RENEWAL: Duration = Duration::from_secs(180);

pub struct Tokens {
    audience: String,
    latest: watch::Sender<String>,
}

/// It names the server that a token is sent to. So neither a worker nor whoever writes a kubeconfig gets one
/// that is good at home, or on another worker. Behind tunnels, many servers may have one address.
pub fn audience(server: &Uri, tunnel: Option<&str>) -> String {
    let server = server.to_string();
    let parts = ["roadstead"].into_iter().chain(tunnel).chain([server.trim_end_matches('/')]);
    parts.collect::<Vec<_>>().join(":")
}

async fn request(audience: &str, means: &Means) -> Result<String, ApiError> {
    let spec = json!({"audiences": [audience], "expirationSeconds": LIFE.as_secs()});
    means.home.token(&Key::new(&means.namespace, keys::TOKEN_ACCOUNT), spec).await
}

impl Tokens {
    pub async fn begin(audience: String, means: &Means) -> Result<Self, Words> {
        let first = request(&audience, means).await.map_err(|error| {
            let problem = excerpt(&error.to_string());
            Words::new(
                "NoToken",
                format!("The manager gets no token of {:?}: {problem}.", keys::TOKEN_ACCOUNT),
            )
        })?;
        Ok(Self { audience, latest: watch::Sender::new(first) })
    }

    pub fn subscribe(&self) -> watch::Receiver<String> {
        self.latest.subscribe()
    }

    /// It never ends.
    pub async fn renew(tokens: Option<Self>, means: &Means) {
        let Some(Self { audience, latest }) = tokens else { return std::future::pending().await };
        let mut pause = RENEWAL;
        loop {
            sleep(pause).await;
            let renewed = request(&audience, means).await.map(|token| latest.send_replace(token));
            let renewed =
                renewed.inspect_err(|error| tracing::warn!(%error, audience, "cannot renew a token"));
            pause = if renewed.is_ok() { RENEWAL } else { POLL };
        }
    }
}
