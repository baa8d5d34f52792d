//! Having the API server pass the visibility API's requests on to us, and who may make them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_client::Client;
use roadstead_client::certificate::{Certificate, INJECTED};
use roadstead_engine::Backoff;
use roadstead_model::cluster::{ApiError, Key, Kind};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::FrontProxy;
use super::resources::VERSIONS;

/// How soon a new certificate authority of the front proxy is taken up, or a Service that was missing.
const PERIOD: Duration = Duration::from_secs(10);
/// An APIService that is unavailable at so many looks in a row is withdrawn.
const LOOKS_BEFORE_WITHDRAWAL: u32 = 4;
/// How long it then stays withdrawn. Each new try may delay the deletion of namespaces again.
const WITHDRAWAL: Backoff = Backoff::new(Duration::from_secs(120), Duration::from_hours(1)).growing_by(4);
const POLL: Duration = Duration::from_millis(50);
/// An API server that has just started takes a moment to say how its proxy is known.
const FOR_TERMS: Duration = Duration::from_secs(3);
const FOR_UPTAKE: Duration = Duration::from_secs(15);

pub struct Aggregation {
    pub is_enabled: bool,
    pub client: Client,
    pub front_proxy: Arc<FrontProxy>,
    pub service: Key,
    pub port: u16,
    pub certificates: watch::Receiver<Certificate>,
}

pub fn api_services() -> [String; 3] {
    VERSIONS.map(|(group, version)| format!("{version}.{group}"))
}

impl Aggregation {
    /// An APIService that nothing answers would keep namespaces from being deleted, so none is made in vain.
    async fn register(&self) -> Result<(), String> {
        self.front_proxy.refresh(&self.client).await?;
        let service = self.service.of(Kind::SERVICE);
        let found = self.client.get(&service).await.map_err(|error| error.to_string())?;
        found.ok_or_else(|| format!("{service} does not exist"))?;
        for (name, (group, version)) in api_services().into_iter().zip(VERSIONS) {
            let spec = json!({
                "group": group,
                "version": version,
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
                "insecureSkipTLSVerify": false,
                "caBundle": BASE64_STANDARD.encode(&self.certificates.borrow().authority),
                "service": {"namespace": self.service.namespace(), "name": self.service.name(), "port": self.port},
            });
            let applied =
                self.client.apply(Kind::API_SERVICE, json!({"metadata": {"name": name}, "spec": spec}));
            applied.await.map_err(|error| error.to_string())?;
            let (object, patch) = (
                Key::global(&name).of(Kind::API_SERVICE),
                json!({"metadata": {"annotations": {INJECTED: null}}}),
            );
            self.client.merge(&object, None, patch).await.map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    async fn withdraw(&self) {
        for name in api_services() {
            if let Err(error) = self.client.delete(&Key::global(&name).of(Kind::API_SERVICE)).await {
                tracing::warn!(name, %error, "cannot withdraw an APIService");
            }
        }
    }

    /// Whether all its versions are registered. It is an error if one cannot be called.
    async fn answers(&self) -> Result<bool, ApiError> {
        let mut answers = true;
        for (group, version) in VERSIONS {
            answers &= !self.client.served(&format!("{group}/{version}")).await?.is_empty();
        }
        Ok(answers)
    }

    /// Says whether it has registered. Jobs are queued without it, so a failure is only logged. A Service
    /// leads to a pod once that is ready, so only a `local` controller can wait to be called.
    pub async fn start(&self, local: bool) -> bool {
        if !self.is_enabled {
            self.withdraw().await;
            return false;
        }
        let until_known = async {
            while self.front_proxy.refresh(&self.client).await.is_err() {
                sleep(POLL).await;
            }
        };
        drop(timeout(FOR_TERMS, until_known).await);
        if let Err(problem) = self.register().await {
            tracing::warn!(problem, "cannot register the visibility API yet");
            return false;
        }
        let until_called = async {
            while local && self.answers().await != Ok(true) {
                sleep(POLL).await;
            }
        };
        if timeout(FOR_UPTAKE, until_called).await.is_err() {
            tracing::warn!("the API server cannot call the visibility API yet");
        }
        true
    }

    /// An APIService that cannot be called keeps every namespace from being deleted, so it is withdrawn for a while.
    pub async fn follow(mut self, registered: bool) -> Infallible {
        if !self.is_enabled {
            return std::future::pending().await;
        }
        let mut withdrawals = 0_u32;
        loop {
            let has_worked = self.keep_registered(registered && withdrawals == 0).await;
            withdrawals = if has_worked { 1 } else { withdrawals.saturating_add(1) };
            let pause = WITHDRAWAL.pause(withdrawals, fastrand::u64(..));
            tracing::warn!(
                service = %self.service,
                port = self.port,
                retry_seconds = pause.as_secs(),
                "withdrawing the visibility API, which the API server cannot call: open its port in any firewall \
                 between them, or set featureGates.VisibilityOnDemand to false"
            );
            self.withdraw().await;
            sleep(pause).await;
        }
    }

    /// Registers again for a new certificate, or if someone has deleted or overwritten an APIService. Returns once it
    /// has been unavailable for too long, and says whether it has worked at all.
    async fn keep_registered(&mut self, mut registered: bool) -> bool {
        let (mut has_worked, mut unavailable) = (false, 0);
        while unavailable < LOOKS_BEFORE_WITHDRAWAL {
            if !registered {
                registered = self.register().await.is_ok();
            }
            tokio::select! {
                () = sleep(PERIOD) => {}
                Ok(()) = self.certificates.changed() => registered = false,
            }
            match self.answers().await {
                Ok(true) => (has_worked, unavailable) = (true, 0),
                Err(ApiError::Unavailable { code: None | Some(429), .. }) => {}
                Err(_) => (registered, unavailable) = (false, unavailable + 1),
                Ok(false) => registered = false,
            }
            if registered && let Err(problem) = self.front_proxy.refresh(&self.client).await {
                tracing::warn!(problem, "cannot read how the API server's front proxy is known");
            }
        }
        has_worked
    }
}
