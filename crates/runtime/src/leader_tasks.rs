//! What a replica does beside its loop: stand by, and then, as the leader, keep the API server calling us.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use prometheus::IntGauge;
use roadstead_client::Elector;
use roadstead_engine::Backoff;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::webhook_registrar::{UPTAKE, WebhookRegistrar};
use super::{Error, crds, election, takeover};
use crate::server::probes::{Heartbeat, Readiness};
use crate::server::visibility::Aggregation;
use crate::server::webhook::Registration;

const RETRY: Backoff = Backoff::new(Duration::from_millis(25), Duration::from_secs(4));
/// So many failures are usual while an API server takes up a change, and are not logged.
const QUIET_FAILURES: u32 = 6;
/// How long the first decisions wait for the jobs that Kueue has left to be adopted.
const FOR_ADOPTION: Duration = Duration::from_secs(5);

pub struct LeaderTasks<'a> {
    pub publisher: WebhookRegistrar<'a>,
    pub aggregation: Aggregation,
    pub readiness: watch::Sender<Readiness>,
    pub leads: IntGauge,
    /// Tells the loop that it leads, and whether it has to catch up first.
    pub promotion: watch::Sender<Option<bool>>,
}

/// Tries until it works, more slowly each time.
pub async fn persist<T, E: ToString>(step: &str, mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let mut failures = 0_u32;
    loop {
        match attempt().await {
            Ok(done) => return done,
            Err(error) if failures >= QUIET_FAILURES => {
                tracing::warn!(error = error.to_string(), "cannot {step} yet")
            }
            Err(_) => {}
        }
        failures = failures.saturating_add(1);
        sleep(RETRY.pause(failures, fastrand::u64(..))).await;
    }
}

impl LeaderTasks<'_> {
    /// `card` tells the other replicas where to reach this one. The Lease is renewed on another `runtime`, so that a
    /// long pass does not lose it. It is left to lapse while the `heartbeat` says that the loop hangs.
    pub async fn after_election(
        mut self,
        elector: &Arc<Elector>,
        card: &Value,
        runtime: &Handle,
        heartbeat: Heartbeat,
    ) -> Error {
        tokio::select! {
            () = elector.acquire(card) => tracing::info!(identity = elector.identity, "leading"),
            never = self.stand_by(elector) => match never {},
        }
        let elector = elector.clone();
        let renewals = runtime.spawn(async move { elector.keep(|| heartbeat.check().is_ok()).await });
        let take_over = async {
            let WebhookRegistrar { client, registration, .. } = &self.publisher;
            // Objects that are stored in an older version cannot be listed before this.
            persist("apply the CRDs", async || crds::apply(client, &registration.for_conversion()).await)
                .await;
            self.lead(true).await
        };
        tokio::select! {
            successor = AbortOnDropHandle::new(renewals) => election::deposed(successor.ok().flatten()),
            never = take_over => match never {},
        }
    }

    async fn stand_by(&mut self, elector: &Elector) -> Infallible {
        self.report(Err("standing for leader"));
        let mut rivals = elector.leader_endpoints();
        let leader = rivals.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        tracing::info!(leader = leader.map(|it| it.identity), "standing by");
        self.until_loaded().await;
        self.report(Ok(()));
        self.publisher.assist(rivals).await
    }

    pub async fn lead(mut self, has_stood_by: bool) -> Infallible {
        self.leads.set(1);
        // Webhooks that were registered for less than all that is queued would let jobs slip past.
        self.until_loaded().await;
        self.report(Err("registering the webhooks"));
        persist("register the webhooks", async || self.publisher.publish().await).await;
        let client = self.publisher.client.clone();
        persist("remove the webhooks that ours replace", async || takeover::remove_webhooks(&client).await)
            .await;
        let scope = self.publisher.scopes.borrow().clone();
        let adopt = persist("adopt Kueue's jobs", async || {
            takeover::record_blueprints(&client, scope.as_deref()).await
        });
        // Their kind may not be listable, and that must not hold up the others.
        let mut adopt = std::pin::pin!(adopt);
        let has_written = timeout(FOR_ADOPTION, &mut adopt).await.ok();
        self.promotion.send_replace(Some(has_stood_by || has_written != Some(false)));
        // A Service leads to a pod once that is ready, so only a controller beside its cluster can wait to be called.
        let is_local = self.publisher.admin.is_some();
        match is_local {
            true => {
                persist("be called by the API server", async || Registration::confirm(&client).await).await
            }
            false => sleep(UPTAKE).await,
        }
        self.report(Err("registering the visibility API"));
        let Self { publisher, aggregation, readiness, .. } = self;
        let go_on = async {
            let registered = aggregation.start(is_local).await;
            readiness.send_modify(|state| *state = Ok(()));
            tracing::info!("ready");
            let migrate = persist("migrate from v1beta1", async || takeover::migrate(&client).await);
            let adopt = OptionFuture::from(has_written.is_none().then_some(adopt));
            tokio::join!(adopt, migrate, aggregation.follow(registered)).2
        };
        tokio::select! {
            never = publisher.follow() => never,
            never = go_on => never,
        }
    }

    async fn until_loaded(&mut self) {
        self.report(Err("loading queues and workloads"));
        drop(self.publisher.scopes.wait_for(Option::is_some).await);
    }

    /// A standby that is promoted goes on serving the webhooks, and so stays ready.
    fn report(&self, state: Readiness) {
        self.readiness.send_modify(|current| *current = current.or(state));
    }
}
