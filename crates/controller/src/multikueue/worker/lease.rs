//! The manager's side of fencing, by which a worker stops our jobs once it has lost contact with us. The manager may
//! then run those jobs elsewhere without running them twice. This file renews the ManagerLease on one worker.
//!
//! The worker answers each renewal with the time by its own clock, and the next renewal quotes that answer. A fenced
//! job is stopped one lease duration after the quoted time, which had already passed when the manager saw it. So even
//! if a renewal arrives late, jobs stop within one duration of the loss of contact. No two clocks are ever compared.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use roadstead_api::policy::{ManagerLeaseSpec, ManagerLeaseStatus};
use roadstead_model::cluster::{Change, Key, Lane, Now, Stored, Write};
use roadstead_model::messages::Reason;
use serde_json::json;

use crate::conditions::ConditionState;

const RENEWALS_PER_DURATION: u32 = 10;
const MIN_PERIOD: Duration = Duration::from_secs(1);
const MAX_PERIOD: Duration = Duration::from_secs(10);
const MAX_ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Lease {
    pub name: Key,
    /// Why the worker's API server last refused a write to the lease, unless the lease has changed since.
    pub refusal: Option<String>,
    stored: Option<Stored<ManagerLeaseSpec, ManagerLeaseStatus>>,
    /// The shortest lease duration of the jobs that are or may be fenced on the worker, if there are any.
    duration: Option<Duration>,
    /// Since when the lease has been both wanted and watched, without a break.
    watched_since: Option<Instant>,
    /// When the latest answer since `watched_since` came.
    answered_at: Option<Instant>,
    /// How old the quoted time was when the worker gave that answer.
    lag: Duration,
}

impl Lease {
    pub fn new(name: Key) -> Self {
        let (refusal, stored, duration, watched_since, answered_at) = Default::default();
        Self { name, refusal, stored, duration, watched_since, answered_at, lag: Duration::MAX }
    }

    /// Stores a change to the lease. An answer found while the worker is not live may be of any age, and is ignored.
    pub fn observe(&mut self, change: Change, is_live: bool, now: Now) -> Result<(), String> {
        let previous = self.answered_renewal();
        self.stored = change.into_object().map(|object| object.into_stored()).transpose()?;
        self.refusal = None;
        if let Some(Stored { spec, status, .. }) = &self.stored
            && self.answered_renewal().is_some_and(|renewal| is_live && Some(renewal) != previous)
        {
            self.answered_at = Some(now.steady);
            self.lag = status.time.zip(spec.renew_time).map_or(Duration::MAX, |(answer, quoted)| {
                Timestamp::from(answer).duration_since(quoted.into()).unsigned_abs()
            });
        }
        Ok(())
    }

    /// Returns the number of the latest renewal, if the worker has answered it.
    fn answered_renewal(&self) -> Option<i64> {
        let lease = self.stored.as_ref()?;
        lease.status.renewals.filter(|answered| *answered == lease.spec.renewals)
    }

    pub fn set_duration(&mut self, seconds: Option<i64>, is_watched: bool, now: Now) {
        self.duration =
            seconds.map(|seconds| Duration::from_secs(seconds.clamp(0, u32::MAX.into()).unsigned_abs()));
        if is_watched && self.is_wanted() {
            self.watched_since.get_or_insert(now.steady);
        } else {
            (self.watched_since, self.answered_at) = (None, None);
        }
    }

    /// Returns when the next renewal is due. A lease that has fallen behind is renewed as fast as the worker answers.
    fn renews_at(&self) -> Option<Instant> {
        let period = (self.duration? / RENEWALS_PER_DURATION).clamp(MIN_PERIOD, MAX_PERIOD);
        let is_current = self.lag <= 2 * period + MIN_PERIOD;
        self.answered_at.filter(|_| is_current).map(|at| at + period).or(self.watched_since)
    }

    fn answer_deadline(&self) -> Option<Instant> {
        Some(self.answered_at.or(self.watched_since)? + (self.duration? / 2).min(MAX_ANSWER_TIMEOUT))
    }

    pub fn wake_at(&self, now: Now) -> Option<Instant> {
        [self.renews_at(), self.answer_deadline()].into_iter().flatten().filter(|at| now.steady < *at).min()
    }

    pub fn next_write(&self, now: Now) -> Option<Write> {
        let Some(Stored { meta, status, .. }) = &self.stored else {
            self.watched_since?;
            return Some(Write::create(Lane::Decision, json!({"spec": {"renewals": 0}})));
        };
        if !self.is_wanted() {
            return Some(Write::delete(Lane::Cleanup, meta));
        }
        let renewals = self.answered_renewal()?.checked_add(1)?;
        let spec = ManagerLeaseSpec { renew_time: status.time, renewals };
        (self.renews_at()? <= now.steady).then(|| Write::merge(Lane::Decision, meta, json!({"spec": spec})))
    }

    pub fn is_wanted(&self) -> bool {
        self.duration.is_some()
    }

    /// Returns whether the worker is known to fence, or why not.
    pub fn state(&self, now: Now) -> Option<ConditionState> {
        if let Some(refusal) = &self.refusal {
            let message = format!("The worker refuses the manager's ManagerLease: {refusal}.");
            return Some(Err(Reason::new("LeaseRefused", message)));
        }
        if self.answer_deadline()? <= now.steady {
            let message = "The ManagerLease gets no answer: the connection hangs, or the worker's controller is \
                           down or is not Roadstead.";
            return Some(Err(Reason::new("LeaseUnanswered", message)));
        }
        let is_fresh = self.answered_at.is_some() && self.lag <= self.duration? / 2;
        let message = "The worker stops fenced jobs if it loses contact with the manager.";
        is_fresh.then(|| Ok(Reason::new("LeaseHeld", message)))
    }
}
