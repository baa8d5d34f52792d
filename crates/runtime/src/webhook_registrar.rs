//! Keeps the webhooks, and under `--local` the controller's rights, in step with what is queued.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use roadstead_api::config::Configuration;
use roadstead_client::{Client, Holder};
use roadstead_controller::jobs::Scope;
use roadstead_model::cluster::{ApiError, Key, Kind};
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::leader_tasks::persist;
use super::{crds, install};
use crate::server::webhook::{CONFIGURATIONS, Forewarning, Registration};

/// Between looks at whether the webhooks are still registered.
const PERIOD: Duration = Duration::from_secs(30);
/// How long a default queue that was about to be created is expected to turn up.
const EXPECTATION: Duration = Duration::from_secs(60);
/// An API server takes a registration up from a watch of its own, and does not say when it has.
pub const UPTAKE: Duration = Duration::from_millis(100);

pub struct WebhookRegistrar<'a> {
    pub config: &'a Configuration,
    pub registration: Registration,
    pub client: Client,
    /// Set under `--local`.
    pub admin: Option<Client>,
    /// It has none until everything is loaded.
    pub scopes: watch::Receiver<Option<Arc<Scope>>>,
    pub forewarnings: mpsc::Receiver<Forewarning>,
    /// A restored store may have older registrations than those that were applied.
    pub restores: watch::Receiver<()>,
    pub memory: Memory,
}

#[derive(Default)]
pub struct Memory {
    /// The namespaces that are about to have a default queue, and since when.
    expected: BTreeMap<String, Instant>,
    applied: Vec<(Kind, Value)>,
}

impl WebhookRegistrar<'_> {
    /// Applies what the latest scope calls for, unless that is applied already.
    pub async fn publish(&mut self) -> Result<(), ApiError> {
        self.publish_with(self.registration.for_ours().into()).await
    }

    async fn publish_with(&mut self, also: Vec<(Kind, Value)>) -> Result<(), ApiError> {
        let Some(scope) = self.scopes.borrow_and_update().clone() else { return Ok(()) };
        let Memory { expected, applied } = &mut self.memory;
        expected.retain(|namespace, since| {
            !scope.with_default_queue.contains(namespace) && since.elapsed() < EXPECTATION
        });
        let defaults = scope.with_default_queue.iter().chain(expected.keys()).collect();
        let hooks = self.registration.for_jobs(&scope, &defaults).into_iter().chain(also);
        let hooks = hooks.map(|hook| (&self.client, hook));
        let rights = self
            .admin
            .iter()
            .flat_map(|admin| install::rights_over(&scope.declared, self.config).map(|it| (admin, it)));
        let wanted: Vec<_> = rights.chain(hooks).collect();
        // An apply that fails may have landed, so nothing is taken for applied until all are.
        let earlier = std::mem::take(applied);
        for (client, (kind, manifest)) in wanted.iter().filter(|(_, object)| !earlier.contains(object)) {
            client.apply(*kind, manifest.clone()).await?;
        }
        *applied = wanted.into_iter().map(|(_, object)| object).collect();
        Ok(())
    }

    pub async fn follow(mut self) -> Infallible {
        let (mut certificates, mut conversion_is_due) = (self.registration.certificates.clone(), false);
        loop {
            let mut forewarnings = Vec::new();
            tokio::select! {
                Ok(()) = self.scopes.changed() => {}
                Ok(()) = certificates.changed() => conversion_is_due = true,
                Ok(()) = self.restores.changed() => (self.memory.applied, conversion_is_due) = (Vec::new(), true),
                1.. = self.forewarnings.recv_many(&mut forewarnings, usize::MAX) => {}
                () = sleep(PERIOD) => self.forget_the_deleted().await,
            }
            self.expect(&forewarnings);
            persist("update the webhooks", async || self.publish_all(conversion_is_due).await).await;
            conversion_is_due = false;
            confirm(forewarnings).await;
        }
    }

    /// A standby may be the one that hears of a default queue. It widens the webhooks unless Kueue leads.
    pub async fn assist(&mut self, leaders: watch::Receiver<Option<Holder>>) -> Infallible {
        let mut forewarnings = Vec::new();
        while self.forewarnings.recv_many(&mut forewarnings, usize::MAX).await > 0 {
            self.expect(&forewarnings);
            if leaders.borrow().as_ref().is_some_and(|leader| leader.card.is_some())
                && let Err(error) = self.publish_with(Vec::new()).await
            {
                tracing::warn!(%error, "cannot update the webhooks");
            }
            // The leader may write over it.
            self.memory.applied.clear();
            confirm(std::mem::take(&mut forewarnings)).await;
        }
        std::future::pending().await
    }

    fn expect(&mut self, forewarnings: &[Forewarning]) {
        self.memory
            .expected
            .extend(forewarnings.iter().map(|(namespace, _)| (namespace.clone(), Instant::now())));
    }

    async fn publish_all(&mut self, with_crds: bool) -> Result<(), ApiError> {
        self.publish().await?;
        if with_crds {
            crds::apply(&self.client, &self.registration.for_conversion()).await?;
        }
        Ok(())
    }

    async fn forget_the_deleted(&mut self) {
        for (kind, name) in CONFIGURATIONS {
            if let Ok(None) = self.client.get(&Key::global(name).of(kind)).await {
                return self.memory.applied.clear();
            }
        }
    }
}

async fn confirm(forewarnings: Vec<Forewarning>) {
    if !forewarnings.is_empty() {
        sleep(UPTAKE).await;
        forewarnings.into_iter().for_each(|(_, done)| done.send(()).unwrap_or_default());
    }
}
