//! Registers the visibility API with the API server's aggregation layer, by APIServices.
//!
//! An unavailable APIService blocks the deletion of every namespace. So none is created that cannot work, and those
//! that stay unavailable are withdrawn for a while.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_client::Client;
use roadstead_client::certificate::{Certificate, INJECT_CA_FROM};
use roadstead_engine::Backoff;
use roadstead_model::cluster::{ApiError, Key, Kind};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{FrontProxy, VERSIONS};

/// How often to check the APIServices, and to look for a new front proxy CA or for a Service that was missing.
const CHECK_PERIOD: Duration = Duration::from_secs(10);
/// The APIServices are withdrawn when they are unavailable at this many checks in a row.
const MAX_FAILED_CHECKS: u32 = 4;
/// How long they then stay withdrawn. Each new attempt may delay the deletion of namespaces again.
const WITHDRAWAL_BACKOFF: Backoff =
    Backoff::new(Duration::from_secs(120), Duration::from_hours(1)).growing_by(4);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// An API server that has just started takes a moment to publish its front proxy's settings.
const AUTH_CONFIG_TIMEOUT: Duration = Duration::from_secs(3);
const AVAILABILITY_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct ApiServiceRegistrar {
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

impl ApiServiceRegistrar {
    /// Applies the APIServices, unless the front proxy's settings or the controller's Service are missing.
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
            let manifest = json!({"metadata": {"name": name}, "spec": spec});
            self.client.apply(Kind::API_SERVICE, manifest).await.map_err(|error| error.to_string())?;
            let object = Key::global(&name).of(Kind::API_SERVICE);
            let patch = json!({"metadata": {"annotations": {INJECT_CA_FROM: null}}});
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

    /// Returns whether discovery serves every group version. It fails if the API server cannot call one of them.
    async fn is_available(&self) -> Result<bool, ApiError> {
        let mut is_available = true;
        for (group, version) in VERSIONS {
            is_available &= !self.client.served_resources(&format!("{group}/{version}")).await?.is_empty();
        }
        Ok(is_available)
    }

    /// Registers for the first time, and returns whether that succeeded. Jobs are queued without this API, so a failure
    /// is only logged. A Service routes only to ready pods, so only a `local` controller waits to be called.
    pub async fn start(&self, local: bool) -> bool {
        if !self.is_enabled {
            self.withdraw().await;
            return false;
        }
        let until_configured = async {
            while self.front_proxy.refresh(&self.client).await.is_err() {
                sleep(POLL_INTERVAL).await;
            }
        };
        drop(timeout(AUTH_CONFIG_TIMEOUT, until_configured).await);
        if let Err(problem) = self.register().await {
            tracing::warn!(problem, "cannot register the visibility API yet");
            return false;
        }
        let until_available = async {
            while local && self.is_available().await != Ok(true) {
                sleep(POLL_INTERVAL).await;
            }
        };
        if timeout(AVAILABILITY_TIMEOUT, until_available).await.is_err() {
            tracing::warn!("the API server cannot call the visibility API yet");
        }
        true
    }

    /// Keeps the APIServices registered, and withdraws them, with backoff, while the API server cannot call them.
    pub async fn run(mut self, registered: bool) -> Infallible {
        if !self.is_enabled {
            return std::future::pending().await;
        }
        let mut withdrawals = 0_u32;
        loop {
            let was_available = self.keep_registered(registered && withdrawals == 0).await;
            withdrawals = if was_available { 1 } else { withdrawals.saturating_add(1) };
            let delay = WITHDRAWAL_BACKOFF.pause(withdrawals, fastrand::u64(..));
            tracing::warn!(
                service = %self.service,
                port = self.port,
                retry_seconds = delay.as_secs(),
                "withdrawing the visibility API, which the API server cannot call: open its port in any firewall \
                 between them, or set featureGates.VisibilityOnDemand to false"
            );
            self.withdraw().await;
            sleep(delay).await;
        }
    }

    /// Registers again when the certificate changes, or an APIService is deleted or overwritten. Returns once the API
    /// has been unavailable for too long, with whether it was ever available.
    async fn keep_registered(&mut self, mut registered: bool) -> bool {
        let (mut was_available, mut failed_checks) = (false, 0);
        while failed_checks < MAX_FAILED_CHECKS {
            if !registered {
                registered = self.register().await.is_ok();
            }
            tokio::select! {
                () = sleep(CHECK_PERIOD) => {}
                Ok(()) = self.certificates.changed() => registered = false,
            }
            match self.is_available().await {
                Ok(true) => (was_available, failed_checks) = (true, 0),
                Err(ApiError::Unavailable { code: None | Some(429), .. }) => {}
                Err(_) => (registered, failed_checks) = (false, failed_checks + 1),
                Ok(false) => registered = false,
            }
            if registered && let Err(problem) = self.front_proxy.refresh(&self.client).await {
                tracing::warn!(problem, "cannot read the settings of the API server's front proxy");
            }
        }
        was_available
    }
}
