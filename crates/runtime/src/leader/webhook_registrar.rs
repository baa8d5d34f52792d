//! Keeps the webhook configurations, and under `--local` the controller's RBAC, up to date with what is queued.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use roadstead_api::config::Configuration;
use roadstead_client::{Client, LeaseHolder};
use roadstead_model::cluster::{ApiError, Key, Kind};
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::retry;
use crate::event_loop::LoopHandle;
use crate::server::webhook::{CONFIGURATIONS, DefaultQueueHint, WebhookConfigs};
use crate::{crds, local_install};

/// How often to check that the webhook configurations still exist.
const RESYNC_PERIOD: Duration = Duration::from_secs(30);
/// How long a hint counts, if the default LocalQueue that it announced does not appear.
const HINT_TTL: Duration = Duration::from_secs(60);
/// An API server learns of a webhook configuration from a watch of its own, and does not report when it has.
pub const PROPAGATION_DELAY: Duration = Duration::from_millis(100);

pub struct WebhookRegistrar<'a> {
    pub config: &'a Configuration,
    pub configs: WebhookConfigs,
    pub client: Client,
    /// Under `--local`, the client that grants the controller its RBAC.
    pub admin: Option<Client>,
    pub loop_handle: LoopHandle,
    pub hints: mpsc::Receiver<DefaultQueueHint>,
    /// The namespaces that are about to have a default LocalQueue, with the time of each hint.
    pub hinted: BTreeMap<String, Instant>,
    /// The manifests that are known to be stored, and are not applied again.
    pub applied: Vec<(Kind, Value)>,
}

impl WebhookRegistrar<'_> {
    /// Applies all the webhook configurations that have changed.
    pub async fn register(&mut self) -> Result<(), ApiError> {
        self.apply_job_webhooks(self.configs.for_own_kinds().into()).await
    }

    /// Applies the RBAC and the job webhooks for the latest scope, and then `others`.
    async fn apply_job_webhooks(&mut self, others: Vec<(Kind, Value)>) -> Result<(), ApiError> {
        let Some(scope) = self.loop_handle.scope.borrow_and_update().clone() else { return Ok(()) };
        self.hinted.retain(|namespace, since| {
            !scope.with_default_queue.contains(namespace) && since.elapsed() < HINT_TTL
        });
        let with_default_queue = scope.with_default_queue.iter().chain(self.hinted.keys()).collect();
        let mut desired = Vec::new();
        if let Some(admin) = &self.admin {
            let rbac = local_install::rbac_for_custom_kinds(&scope.custom_kinds, self.config);
            desired.extend(rbac.map(|manifest| (admin, manifest)));
        }
        let webhooks = self.configs.for_jobs(&scope, &with_default_queue).into_iter().chain(others);
        desired.extend(webhooks.map(|webhooks| (&self.client, webhooks)));
        // A failed apply may still have been stored, so nothing counts as applied until every apply has succeeded.
        let earlier = std::mem::take(&mut self.applied);
        for (client, (kind, manifest)) in desired.iter().filter(|(_, object)| !earlier.contains(object)) {
            client.apply(*kind, manifest.clone()).await?;
        }
        self.applied = desired.into_iter().map(|(_, object)| object).collect();
        Ok(())
    }

    /// Registers again whenever the scope or the certificate changes, a hint arrives, or a configuration is lost.
    pub async fn run(mut self) -> Infallible {
        let mut certificates = self.configs.certificates.clone();
        loop {
            let (mut hints, mut crds_are_stale) = (Vec::new(), false);
            tokio::select! {
                Ok(()) = self.loop_handle.scope.changed() => {}
                Ok(()) = certificates.changed() => crds_are_stale = true,
                // A restored store may have older configurations than those that were applied.
                Ok(()) = self.loop_handle.restores.changed() => {
                    self.applied.clear();
                    crds_are_stale = true;
                }
                1.. = self.hints.recv_many(&mut hints, usize::MAX) => self.record(&hints),
                () = sleep(RESYNC_PERIOD) => self.detect_deletion().await,
            }
            let update = async || {
                self.register().await?;
                if crds_are_stale {
                    crds::apply(&self.client, &self.configs.for_conversion()).await?;
                }
                Ok::<_, ApiError>(())
            };
            retry("update the webhooks", update).await;
            acknowledge(hints).await;
        }
    }

    /// Handles the hints that reach a standby, which serves webhooks too. While Kueue leads, nothing is applied.
    pub async fn run_as_standby(&mut self, leader: watch::Receiver<Option<LeaseHolder>>) -> Infallible {
        let mut hints = Vec::new();
        while self.hints.recv_many(&mut hints, usize::MAX).await > 0 {
            self.record(&hints);
            let roadstead_leads = leader.borrow().as_ref().is_some_and(|leader| leader.endpoints.is_some());
            if roadstead_leads && let Err(error) = self.apply_job_webhooks(Vec::new()).await {
                tracing::warn!(%error, "cannot update the webhooks");
            }
            // The leader may overwrite what was applied.
            self.applied.clear();
            acknowledge(std::mem::take(&mut hints)).await;
        }
        std::future::pending().await
    }

    fn record(&mut self, hints: &[DefaultQueueHint]) {
        self.hinted.extend(hints.iter().map(|hint| (hint.namespace.clone(), Instant::now())));
    }

    async fn detect_deletion(&mut self) {
        for (kind, name) in CONFIGURATIONS {
            if let Ok(None) = self.client.get(&Key::global(name).of(kind)).await {
                return self.applied.clear();
            }
        }
    }
}

async fn acknowledge(hints: Vec<DefaultQueueHint>) {
    if !hints.is_empty() {
        sleep(PROPAGATION_DELAY).await;
        hints.into_iter().for_each(|hint| hint.registered.send(()).unwrap_or_default());
    }
}
