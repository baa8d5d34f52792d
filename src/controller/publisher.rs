//! Keeps the webhooks for jobs, and under `--local` the controller's rights, in step with what is queued.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use roadstead_api::config::Configuration;
use serde_json::Value;
use tokio::sync::watch;

use super::install;
use crate::cluster::{ApiError, Client, Kind};
use crate::jobs::Scope;
use crate::server::webhook::Registration;

const RETRY: Duration = Duration::from_secs(2);

pub struct Publisher<'a> {
    pub config: &'a Configuration,
    pub registration: Registration,
    pub client: Client,
    /// Set under `--local`.
    pub admin: Option<Client>,
    /// It has none until everything is loaded.
    pub scopes: watch::Receiver<Option<Arc<Scope>>>,
    pub applied: Vec<(Kind, Value)>,
}

impl Publisher<'_> {
    /// Applies what the latest scope calls for, unless that is applied already.
    pub async fn publish(&mut self) -> Result<(), ApiError> {
        let Some(scope) = self.scopes.borrow_and_update().clone() else { return Ok(()) };
        let hooks = self.registration.for_jobs(&scope).map(|hook| (&self.client, hook));
        let rights = self
            .admin
            .iter()
            .flat_map(|admin| install::rights_over(&scope.declared, self.config).map(|it| (admin, it)));
        let wanted: Vec<_> = hooks.into_iter().chain(rights).collect();
        // An apply that fails may have landed, so nothing is taken for applied until all are.
        let applied = std::mem::take(&mut self.applied);
        for (client, (kind, manifest)) in wanted.iter().filter(|(_, object)| !applied.contains(object)) {
            client.apply(*kind, manifest.clone()).await?;
        }
        self.applied = wanted.into_iter().map(|(_, object)| object).collect();
        Ok(())
    }

    pub async fn follow(mut self) -> Infallible {
        while self.scopes.changed().await.is_ok() {
            while let Err(error) = self.publish().await {
                tracing::warn!(%error, "cannot update the webhooks for jobs");
                tokio::time::sleep(RETRY).await;
            }
        }
        std::future::pending().await
    }
}
