//! What a replica does beside its event loop. It stands by until it wins the leader election. It then registers the
//! webhooks and the visibility API, takes over from Kueue, and lets the event loop decide.

pub mod takeover;
mod webhook_registrar;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use prometheus::IntGauge;
use roadstead_api::config::Configuration;
use roadstead_client::{Client, LeaderElector, LeaseTiming};
use roadstead_engine::Backoff;
use roadstead_model::cluster::Key;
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
use crate::{Controller, Error, crds, failed_to, v1beta1};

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
            let migration = retry("migrate from v1beta1", async || v1beta1::migrate(&client).await);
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

/// The name of Kueue's Lease, so that Kueue and Roadstead never lead at the same time.
const DEFAULT_LEASE: &str = "c1f6bfd2.kueue.x-k8s.io";

/// Creates an elector with its own connections on the servers' runtime, so that no request or pass delays a renewal.
pub fn elector(controller: &Controller) -> Result<LeaderElector, Error> {
    let Controller { config, kube, server_runtime, .. } = controller;
    let timing = timing(config)?;
    let _entered = server_runtime.enter();
    Ok(new_elector(config, Client::new(kube, timing.renew_deadline / 2)?, timing))
}

/// Creates an elector that is only used to read who holds the Lease.
pub fn lease_reader(config: &Configuration, client: Client) -> LeaderElector {
    new_elector(config, client, LeaseTiming::default())
}

fn new_elector(config: &Configuration, client: Client, timing: LeaseTiming) -> LeaderElector {
    let name = config.leader_election.resource_name.as_deref().unwrap_or(DEFAULT_LEASE);
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "roadstead".into());
    let identity = format!("{host}_{:016x}", fastrand::u64(..));
    LeaderElector::new(client, Key::new(config.namespace(), name), identity, timing)
}

fn timing(Configuration { leader_election: settings, .. }: &Configuration) -> Result<LeaseTiming, Error> {
    let to_std = |setting: roadstead_api::time::Duration| setting.0.unsigned_abs();
    let default = LeaseTiming::default();
    let duration = Duration::from_secs(settings.lease_duration.map_or(default.duration, to_std).as_secs());
    let renew_deadline = settings.renew_deadline.map_or(default.renew_deadline, to_std);
    let retry = settings.retry_period.map_or(default.retry, to_std);
    if Duration::ZERO < retry && retry < renew_deadline && renew_deadline < duration {
        return Ok(LeaseTiming { duration, renew_deadline, retry });
    }
    let rule = "keep 0 < retryPeriod < renewDeadline < leaseDuration, which is in whole seconds";
    Err(Error::Setup(format!("leaderElection: {rule}")))
}

/// Waits until nobody holds the Lease, by this machine's clock. This is for a controller that runs without leader
/// election, which is taken to share its clock with the API server.
pub async fn wait_until_unheld(elector: &LeaderElector) -> Result<(), Error> {
    let mut logged = None;
    while let Some(holder) = elector.holder().await.map_err(failed_to("read the leader's Lease"))? {
        if logged.replace(holder.clone()).as_ref() != Some(&holder) {
            tracing::info!(holder = holder.identity, "waiting until the lease is given up");
        }
        tokio::time::sleep(elector.timing.retry).await;
    }
    Ok(())
}
