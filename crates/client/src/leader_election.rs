//! Leader election through a Lease, as in client-go.
//!
//! No two machines' clocks are compared. A candidate treats the Lease as expired once it has seen the Lease unchanged
//! for the whole lease duration. The leader stops writing well before that: at the renew deadline, which counts from
//! when its last successful renewal was sent.

use std::time::Duration;

use jiff::Timestamp;
use roadstead_model::cluster::{ApiError, Key, Kind, Stored};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::{Client, merged};

/// The Lease's annotation in which the leader publishes its addresses: a JSON object, keyed by the leader's identity.
const ENDPOINTS_ANNOTATION: &str = "roadstead.dev/leader";

#[derive(Clone, Copy)]
pub struct LeaseTiming {
    pub duration: Duration,
    pub renew_deadline: Duration,
    pub retry: Duration,
}

pub struct LeaderElector {
    client: Client,
    lease: Key,
    pub identity: String,
    pub timing: LeaseTiming,
    /// The time until which this replica may write.
    valid_until: watch::Sender<Option<Instant>>,
    /// The other replica that was last seen holding the Lease.
    other_leader: watch::Sender<Option<LeaseHolder>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseHolder {
    pub identity: String,
    /// The addresses that the holder passed to `acquire`. Kueue publishes none.
    pub endpoints: Option<Value>,
}

/// Delays writes while this replica is not the leader.
#[derive(Clone)]
pub struct LeaderGuard(watch::Receiver<Option<Instant>>);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct LeaseSpec {
    holder_identity: String,
    lease_duration_seconds: u32,
    lease_transitions: i32,
    renew_time: Option<Timestamp>,
}

type Lease = Stored<LeaseSpec>;
type Observed = Option<(u64, Instant)>;

impl Default for LeaseTiming {
    fn default() -> Self {
        let [duration, renew_deadline, retry] = [15, 10, 2].map(Duration::from_secs);
        Self { duration, renew_deadline, retry }
    }
}

impl LeaderGuard {
    /// Waits until this replica may write. A missed renewal only delays a write: if no other replica has led meanwhile,
    /// the decision behind the write is still valid.
    pub async fn until_leading(&self) {
        let is_valid = |until: &Option<Instant>| until.is_some_and(|until| Instant::now() < until);
        if self.0.clone().wait_for(is_valid).await.is_err() {
            std::future::pending().await
        }
    }
}

fn holder_of(Lease { meta, spec, .. }: &Lease) -> Option<LeaseHolder> {
    let annotation = meta.annotation(ENDPOINTS_ANNOTATION);
    let published: Option<Value> = annotation.and_then(|text| serde_json::from_str(text).ok());
    let identity = spec.holder_identity.clone();
    let endpoints = published.and_then(|published| published.get(&identity).cloned());
    (!identity.is_empty()).then_some(LeaseHolder { identity, endpoints })
}

impl LeaderElector {
    pub fn new(client: Client, lease: Key, identity: String, timing: LeaseTiming) -> Self {
        let (valid_until, other_leader) = Default::default();
        Self { client, lease, identity, timing, valid_until, other_leader }
    }

    pub fn guard(&self) -> LeaderGuard {
        LeaderGuard(self.valid_until.subscribe())
    }

    pub fn watch_other_leader(&self) -> watch::Receiver<Option<LeaseHolder>> {
        self.other_leader.subscribe()
    }

    /// Returns the holder, judged by this machine's clock. That is good enough to report, but not to take over.
    pub async fn holder(&self) -> Result<Option<LeaseHolder>, ApiError> {
        let is_unexpired = |Lease { spec, .. }: &Lease| {
            let age = spec.renew_time.map(|at| Timestamp::now().duration_since(at).as_secs());
            age.is_some_and(|age| age <= spec.lease_duration_seconds.into())
        };
        Ok(self.read().await?.filter(is_unexpired).as_ref().and_then(holder_of))
    }

    /// Retries until this replica holds the Lease, and publishes `endpoints` on it.
    pub async fn acquire(&self, endpoints: &Value) {
        let mut observed = None;
        loop {
            match self.try_to_acquire(endpoints, &mut observed).await {
                Ok(true) => return drop(self.other_leader.send_replace(None)),
                Ok(false) | Err(ApiError::Refused { code: 409, .. }) => {}
                Err(error) => tracing::warn!(lease = %self.lease, %error, "cannot acquire the lease"),
            }
            sleep(self.timing.retry).await;
        }
    }

    /// Returns whether the Lease was acquired. `observed` is the version last read, and when it was first read.
    async fn try_to_acquire(&self, endpoints: &Value, observed: &mut Observed) -> Result<bool, ApiError> {
        let lease = self.read().await?;
        let leader = lease.as_ref().and_then(holder_of).filter(|holder| holder.identity != self.identity);
        if let Some(lease) = &lease {
            observed.take_if(|(version, _)| *version != lease.meta.version);
            observed.get_or_insert((lease.meta.version, Instant::now()));
        }
        let valid_for = match &lease {
            Some(_) if leader.is_none() => Duration::ZERO,
            Some(lease) => Duration::from_secs(lease.spec.lease_duration_seconds.into()),
            // The holder of a deleted Lease may still believe that it leads.
            None => self.timing.duration,
        };
        if observed.is_some_and(|(_, since)| since.elapsed() < valid_for) {
            self.other_leader.send_if_modified(|known| std::mem::replace(known, leader.clone()) != leader);
            return Ok(false);
        }
        let transitions = lease.as_ref().map_or(0, |lease| lease.spec.lease_transitions.wrapping_add(1));
        let changes = json!({
            "metadata": {"annotations": {ENDPOINTS_ANNOTATION: json!({&self.identity: endpoints}).to_string()}},
            "spec": {"acquireTime": now(), "leaseTransitions": transitions},
        });
        self.write(lease.map(|lease| lease.meta.version), changes).await.map(|()| true)
    }

    /// Renews the Lease while `is_healthy`, until the Lease is lost. Returns the new holder, if there is one.
    pub async fn renew_until_lost(&self, is_healthy: impl Fn() -> bool) -> Option<LeaseHolder> {
        loop {
            sleep(self.timing.retry).await;
            let renewed = match self.read().await {
                Ok(Some(lease)) if lease.spec.holder_identity == self.identity => match is_healthy() {
                    true => self.write(Some(lease.meta.version), json!({})).await,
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

    /// Releases the Lease, so that the next leader need not wait for it to expire.
    pub async fn release(&self) -> Result<(), ApiError> {
        if self.valid_until.send_replace(None).is_some()
            && let Some(lease) = self.read().await?
            && lease.spec.holder_identity == self.identity
        {
            let patch = json!({"spec": {"holderIdentity": "", "leaseDurationSeconds": 1}});
            self.client.merge(&self.lease.of(Kind::LEASE), Some(lease.meta.version), patch).await?;
        }
        Ok(())
    }

    async fn read(&self) -> Result<Option<Lease>, ApiError> {
        let found = self.client.get(&self.lease.of(Kind::LEASE)).await?;
        found.map(|lease| lease.into_stored().map_err(ApiError::unreadable)).transpose()
    }

    /// Writes this replica as the holder, at exactly this `version`. Without a version, it creates the Lease.
    async fn write(&self, version: Option<u64>, changes: Value) -> Result<(), ApiError> {
        let renewal = json!({
            "metadata": {"name": self.lease.name(), "namespace": self.lease.namespace()},
            "spec": {"holderIdentity": self.identity, "leaseDurationSeconds": self.timing.duration.as_secs(), "renewTime": now()},
        });
        let lease = merged(changes, renewal);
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
