//! Choosing one leader, through a Lease.
//!
//! No clocks are compared. A lease has lapsed once a candidate has seen it unchanged for its whole duration, and
//! its holder stops sending well before that, counting from when its last renewal left.

use std::time::Duration;

use jiff::Timestamp;
use roadstead_model::cluster::{ApiError, Key, Kind, Stored};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::Client;

/// Annotation on the Lease: what its holder tells the other candidates.
const CARD: &str = "roadstead.dev/leader";

#[derive(Clone, Copy)]
pub struct Timing {
    pub duration: Duration,
    pub renew_deadline: Duration,
    pub retry: Duration,
}

pub struct Elector {
    pub client: Client,
    pub lease: Key,
    pub identity: String,
    pub timing: Timing,
    /// Until when we may send.
    valid_until: watch::Sender<Option<Instant>>,
    /// Whoever else was last seen to hold it.
    rival: watch::Sender<Option<Holder>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub identity: String,
    /// What it gave to `acquire`. Kueue leaves none.
    pub card: Option<Value>,
}

/// The leader's right to write.
#[derive(Clone)]
pub struct LeaderGuard(watch::Receiver<Option<Instant>>);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    holder_identity: String,
    lease_duration_seconds: u32,
    lease_transitions: i32,
    renew_time: Option<Timestamp>,
}

type Lease = Stored<Spec>;

impl Default for Timing {
    fn default() -> Self {
        let [duration, renew_deadline, retry] = [15, 10, 2].map(Duration::from_secs);
        Self { duration, renew_deadline, retry }
    }
}

impl LeaderGuard {
    /// It waits out a lapse. If nobody else has led meanwhile, what was decided before it still stands.
    pub async fn until_leading(&self) {
        let is_valid = |until: &Option<Instant>| until.is_some_and(|until| Instant::now() < until);
        if self.0.clone().wait_for(is_valid).await.is_err() {
            std::future::pending().await
        }
    }
}

fn holder_of(Lease { meta, spec, .. }: &Lease) -> Option<Holder> {
    let said: Option<Value> = meta.annotation(CARD).and_then(|text| serde_json::from_str(text).ok());
    let card = said.and_then(|said| said.get(&spec.holder_identity).cloned());
    (!spec.holder_identity.is_empty()).then(|| Holder { identity: spec.holder_identity.clone(), card })
}

impl Elector {
    pub fn new(client: Client, lease: Key, identity: String, timing: Timing) -> Self {
        Self { client, lease, identity, timing, valid_until: Default::default(), rival: Default::default() }
    }

    pub fn guard(&self) -> LeaderGuard {
        LeaderGuard(self.valid_until.subscribe())
    }

    pub fn leader_endpoints(&self) -> watch::Receiver<Option<Holder>> {
        self.rival.subscribe()
    }

    /// Who holds it by this machine's clock. That is good enough for a report, and not for taking over.
    pub async fn holder(&self) -> Result<Option<Holder>, ApiError> {
        let is_fresh = |Lease { spec, .. }: &Lease| {
            let age = spec.renew_time.map(|at| Timestamp::now().duration_since(at).as_secs());
            age.is_some_and(|age| age <= spec.lease_duration_seconds.into())
        };
        Ok(self.read().await?.filter(is_fresh).as_ref().and_then(holder_of))
    }

    /// Returns once it is ours.
    pub async fn acquire(&self, card: &Value) {
        let mut seen = None;
        loop {
            match self.try_to_acquire(card, &mut seen).await {
                Ok(true) => return drop(self.rival.send_replace(None)),
                Ok(false) | Err(ApiError::Refused { code: 409, .. }) => {}
                Err(error) => tracing::warn!(lease = %self.lease, %error, "cannot stand for leader"),
            }
            sleep(self.timing.retry).await;
        }
    }

    /// `seen` has the version that was last read, and since when it has been that.
    async fn try_to_acquire(
        &self,
        card: &Value,
        seen: &mut Option<(u64, Instant)>,
    ) -> Result<bool, ApiError> {
        let lease = self.read().await?;
        let rival = lease.as_ref().and_then(holder_of).filter(|holder| holder.identity != self.identity);
        if let Some(lease) = &lease {
            seen.take_if(|(version, _)| *version != lease.meta.version);
            seen.get_or_insert((lease.meta.version, Instant::now()));
        }
        // One that has been deleted may still be believed in by its holder.
        let lasts = match &lease {
            Some(lease) => {
                rival.as_ref().map(|_| Duration::from_secs(lease.spec.lease_duration_seconds.into()))
            }
            None => seen.map(|_| self.timing.duration),
        };
        if seen.zip(lasts).is_some_and(|((_, since), lasts)| since.elapsed() < lasts) {
            self.rival.send_if_modified(|known| std::mem::replace(known, rival.clone()) != rival);
            return Ok(false);
        }
        let transitions = lease.as_ref().map_or(0, |it| it.spec.lease_transitions.wrapping_add(1));
        let claim = json!({
            "metadata": {"annotations": {CARD: json!({&self.identity: card}).to_string()}},
            "spec": {"acquireTime": now(), "leaseTransitions": transitions},
        });
        self.sign(lease.map(|it| it.meta.version), claim).await.map(|()| true)
    }

    /// Renews it, whenever this replica `is_fit` to lead, until it is seen to be no longer ours. Says whose it is then.
    pub async fn keep(&self, is_fit: impl Fn() -> bool) -> Option<Holder> {
        loop {
            sleep(self.timing.retry).await;
            let renewed = match self.read().await {
                Ok(Some(lease)) if lease.spec.holder_identity == self.identity => match is_fit() {
                    true => self.sign(Some(lease.meta.version), json!({})).await,
                    false => Ok(()),
                },
                Ok(other) => {
                    self.valid_until.send_replace(None);
                    return other.as_ref().and_then(holder_of);
                }
                Err(error) => Err(error),
            };
            if let Err(error) = renewed {
                tracing::warn!(lease = %self.lease, %error, "cannot renew the lease");
            }
        }
    }

    /// Lets the next leader start without waiting for it to lapse.
    pub async fn release(&self) -> Result<(), ApiError> {
        if self.valid_until.send_replace(None).is_some()
            && let Some(lease) = self.read().await?.filter(|it| it.spec.holder_identity == self.identity)
        {
            let vacancy = json!({"spec": {"holderIdentity": "", "leaseDurationSeconds": 1}});
            self.client.merge(&self.lease.of(Kind::LEASE), Some(lease.meta.version), vacancy).await?;
        }
        Ok(())
    }

    async fn read(&self) -> Result<Option<Lease>, ApiError> {
        let found = self.client.get(&self.lease.of(Kind::LEASE)).await?;
        found.map(|lease| lease.into_stored().map_err(ApiError::unreadable)).transpose()
    }

    /// Writes over this `version` and no other, or else creates it.
    async fn sign(&self, version: Option<u64>, mut lease: Value) -> Result<(), ApiError> {
        let signature = json!({
            "metadata": {"name": self.lease.name(), "namespace": self.lease.namespace()},
            "spec": {"holderIdentity": self.identity, "leaseDurationSeconds": self.timing.duration.as_secs(), "renewTime": now()},
        });
        json_patch::merge(&mut lease, &signature);
        let sent_at = Instant::now();
        match version {
            Some(_) => self.client.merge(&self.lease.of(Kind::LEASE), version, lease).await?,
            None => drop(self.client.create(Kind::LEASE, lease).await?),
        }
        self.valid_until.send_replace(sent_at.checked_add(self.timing.renew_deadline));
        Ok(())
    }
}

fn now() -> String {
    format!("{:.6}", Timestamp::now())
}
