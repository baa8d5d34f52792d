//! What a replica does beside its event loop. It stands by until it is elected. As the leader, it then registers the
//! webhooks and the visibility API, takes over from Kueue, and lets the event loop decide.

pub mod election;
pub mod takeover;
mod webhook_registrar;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use prometheus::IntGauge;
use roadstead_client::LeaderElector;
use roadstead_engine::Backoff;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::webhook_registrar::PROPAGATION_DELAY;
pub use self::webhook_registrar::WebhookRegistrar;
use crate::event_loop::LoopHandle;
use crate::server::probes::{Heartbeat, Readiness};
use crate::server::visibility::ApiServiceRegistrar;
use crate::server::webhook::WebhookConfigs;
use crate::{Error, crds};

const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(25), Duration::from_secs(4));
/// This many failures are normal while a change propagates in an API server, and are not logged.
const UNLOGGED_FAILURES: u32 = 6;
/// How long the first pass waits for the jobs that Kueue left to be adopted.
const ADOPTION_TIMEOUT: Duration = Duration::from_secs(5);

pub struct LeaderTasks<'a> {
    pub webhooks: WebhookRegistrar<'a>,
    pub api_services: ApiServiceRegistrar,
    pub readiness: watch::Sender<Readiness>,
    pub is_leader: IntGauge,
    pub loop_handle: LoopHandle,
}

impl LeaderTasks<'_> {
    /// Stands by, and then leads until the Lease is lost. `endpoints` tells standbys where to reach this replica.
    ///
    /// The Lease is renewed on `runtime`, so that a long pass does not lose it. It is left to expire while `heartbeat`
    /// shows that the event loop hangs.
    pub async fn run_with_election(
        mut self,
        elector: &Arc<LeaderElector>,
        endpoints: &Value,
        runtime: &Handle,
        heartbeat: Heartbeat,
    ) -> Error {
        tokio::select! {
            () = elector.acquire(endpoints) => tracing::info!(identity = elector.identity, "leading"),
            never = self.stand_by(elector) => match never {},
        }
        let elector = elector.clone();
        let renewals =
            runtime.spawn(async move { elector.renew_until_lost(|| heartbeat.check().is_ok()).await });
        let lead = async {
            let WebhookRegistrar { client, configs, .. } = &self.webhooks;
            // Objects that are stored in an older version cannot be listed until the CRDs name the conversion webhook.
            retry("apply the CRDs", async || crds::apply(client, &configs.for_conversion()).await).await;
            self.lead(true).await
        };
        tokio::select! {
            holder = AbortOnDropHandle::new(renewals) => {
                Error::LeaseLost(holder.ok().flatten().map(|holder| holder.identity))
            }
            never = lead => match never {},
        }
    }

    async fn stand_by(&mut self, elector: &LeaderElector) -> Infallible {
        self.report_readiness(Err("waiting for leader election"));
        let mut other_leader = elector.watch_other_leader();
        let leader = other_leader.wait_for(Option::is_some).await.ok().and_then(|holder| holder.clone());
        tracing::info!(leader = leader.map(|holder| holder.identity), "standing by");
        self.wait_until_loaded().await;
        self.report_readiness(Ok(()));
        self.webhooks.run_as_standby(other_leader).await
    }

    pub async fn lead(mut self, was_standby: bool) -> Infallible {
        self.is_leader.set(1);
        // Webhooks that are registered for only some of the queued kinds would let jobs of the others start.
        self.wait_until_loaded().await;
        self.report_readiness(Err("registering the webhooks"));
        retry("register the webhooks", async || self.webhooks.register().await).await;
        let client = self.webhooks.client.clone();
        retry("remove the old webhooks", async || takeover::remove_webhooks(&client).await).await;

        // A kind of job may not be listable, and must not block the other kinds. So adoption may finish later.
        let scope = self.loop_handle.scope.borrow().clone();
        let record_runtimes = async || takeover::record_runtimes(&client, scope.as_deref()).await;
        let mut adoption = std::pin::pin!(retry("adopt Kueue's jobs", record_runtimes));
        let adopted_any = timeout(ADOPTION_TIMEOUT, &mut adoption).await.ok();
        let catch_up = was_standby || adopted_any != Some(false);
        self.loop_handle.elected.send_replace(Some(catch_up));

        // A Service routes only to ready pods, so only a `--local` controller can be called before it is ready.
        let is_local = self.webhooks.admin.is_some();
        if is_local {
            retry("be called by the API server", async || WebhookConfigs::probe(&client).await).await;
        } else {
            sleep(PROPAGATION_DELAY).await;
        }

        self.report_readiness(Err("registering the visibility API"));
        let Self { webhooks, api_services, readiness, .. } = self;
        let other_tasks = async {
            let is_registered = api_services.start(is_local).await;
            readiness.send_modify(|state| *state = Ok(()));
            tracing::info!("ready");
            let migration = retry("migrate from v1beta1", async || takeover::migrate(&client).await);
            let adoption = OptionFuture::from(adopted_any.is_none().then_some(adoption));
            tokio::join!(adoption, migration, api_services.run(is_registered)).2
        };
        tokio::select! {
            never = webhooks.run() => never,
            never = other_tasks => never,
        }
    }

    async fn wait_until_loaded(&mut self) {
        self.report_readiness(Err("loading queues and workloads"));
        drop(self.loop_handle.scope.wait_for(Option::is_some).await);
    }

    /// Sets the state of `/readyz`, unless it is ready already: a standby keeps serving webhooks when it is elected.
    fn report_readiness(&self, state: Readiness) {
        self.readiness.send_modify(|current| *current = current.or(state));
    }
}

/// Retries `attempt`, with exponential backoff, until it succeeds.
async fn retry<T, E: ToString>(step: &str, mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let mut failures = 0_u32;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(_) if failures < UNLOGGED_FAILURES => {}
            Err(error) => tracing::warn!(error = error.to_string(), "cannot {step} yet"),
        }
        failures = failures.saturating_add(1);
        sleep(RETRY_BACKOFF.pause(failures, fastrand::u64(..))).await;
    }
}
