//! What a replica does beside its loop: stand by, and then, as the leader, keep the API server calling us.

use std::convert::Infallible;
use std::time::Duration;

use prometheus::IntGauge;
use roadstead_api::config::Configuration;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::sleep;

use super::machine::Horizon;
use super::publisher::{Publisher, UPTAKE};
use super::{Error, definitions, election, takeover};
use crate::cluster::{ApiError, Client, Elector, Kind, Source};
use crate::coverage::Coverage;
use crate::jobs::Scope;
use crate::server::probes::Readiness;
use crate::server::visibility::Aggregation;
use crate::server::webhook::Registration;

pub struct Duties<'a> {
    pub publisher: Publisher<'a>,
    pub aggregation: Aggregation,
    pub readiness: watch::Sender<Readiness>,
    pub leads: IntGauge,
    /// Tells the loop that it leads.
    pub promotion: watch::Sender<Option<Horizon>>,
}

/// Tries until it works, more slowly each time.
async fn persist<T, E: ToString>(step: &str, mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let mut pause = Duration::from_millis(25);
    loop {
        match attempt().await {
            Ok(done) => return done,
            Err(error) if pause > Duration::from_secs(1) => {
                tracing::warn!(error = error.to_string(), "cannot {step} yet")
            }
            Err(_) => {}
        }
        sleep(pause).await;
        pause = (2 * pause).min(Duration::from_secs(5));
    }
}

/// A standby's watches may lag behind the last admissions, and a Workload whose job it has not seen would be ended.
async fn horizon(client: &Client, scope: &Scope, config: &Configuration) -> Result<Horizon, ApiError> {
    let mut horizon = Horizon::new();
    let jobs = scope.kinds.iter().map(|kind| scope.source(kind.kind()));
    for source in [Source::all(Kind::WORKLOAD), Coverage::source(config)].into_iter().chain(jobs) {
        let (source, mut newest) = (Source { metadata_only: true, ..source }, None);
        takeover::each(client, &source, |it| newest = newest.max(Some(it.meta.version))).await?;
        horizon.extend(newest.map(|version| (source.kind, version)));
    }
    Ok(horizon)
}

impl Duties<'_> {
    /// `card` tells the other replicas where to reach this one.
    pub async fn after_election(mut self, elector: &Elector, card: &Value) -> Error {
        tokio::select! {
            () = elector.acquire(card) => tracing::info!(identity = elector.identity, "leading"),
            never = self.stand_by(elector) => match never {},
        }
        let take_over = async {
            let Publisher { client, registration, .. } = &self.publisher;
            // Objects that are stored in an older version cannot be listed before this.
            persist("apply the CRDs", async || {
                definitions::apply(client, &registration.for_conversion()).await
            })
            .await;
            self.lead(true).await
        };
        tokio::select! {
            successor = elector.keep() => election::deposed(successor),
            never = take_over => match never {},
        }
    }

    async fn stand_by(&mut self, elector: &Elector) -> Infallible {
        self.report(Err("standing for leader"));
        let mut rivals = elector.rivals();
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
        self.promotion.send_replace(Some(self.catch_up(has_stood_by).await));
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
            tokio::join!(migrate, aggregation.follow(registered)).1
        };
        tokio::select! {
            never = publisher.follow() => never,
            never = go_on => never,
        }
    }

    async fn catch_up(&self, has_stood_by: bool) -> Horizon {
        let Publisher { client, scopes, config, .. } = &self.publisher;
        let Some(scope) = scopes.borrow().clone() else { return Horizon::new() };
        let has_written =
            persist("adopt Kueue's jobs", async || takeover::record_blueprints(client, &scope).await).await;
        match has_stood_by || has_written {
            true => persist("list the jobs", async || horizon(client, &scope, config).await).await,
            false => Horizon::new(),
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
