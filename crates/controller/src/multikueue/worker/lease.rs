//! The manager's side of fencing: renewing its lease on one worker.
//!
//! The worker answers each renewal with the time by its own clock, and the next renewal quotes that answer. A
//! job is stopped a set time after the quoted one. That time had passed when we saw it, and we renew only
//! while we are in touch. So however late a renewal lands, every deadline is within that set time of our
//! losing touch, and no two clocks are ever compared.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use roadstead_api::policy::{ManagerLeaseSpec, ManagerLeaseStatus};
use roadstead_model::cluster::{Change, Key, Lane, Now, Stored, Write};
use roadstead_model::messages::Reason;
use serde_json::json;

const RENEWALS_IN_A_LEASE: u32 = 10;
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

pub struct Lease {
    pub name: Key,
    /// Why the worker's API server last refused a write to it, unless one has landed since.
    pub refusal: Option<String>,
    stored: Option<Stored<ManagerLeaseSpec, ManagerLeaseStatus>>,
    /// The shortest time that any job there may go without a renewal, if any is or may be fenced.
    term: Option<Duration>,
    /// Since when it has been wanted, and could be watched, without a break.
    watched_since: Option<Instant>,
    /// When the latest answer came in that time.
    answered_at: Option<Instant>,
    /// How old the renewal was that it answered.
    lag: Duration,
}

impl Lease {
    pub fn new(name: Key) -> Self {
        Self {
            name,
            refusal: None,
            stored: None,
            term: None,
            watched_since: None,
            answered_at: None,
            lag: Duration::MAX,
        }
    }

    /// What is found while the link is not `live` may be of any age.
    pub fn observe(&mut self, change: Change, live: bool, now: Now) -> Result<(), String> {
        let before = self.answer();
        self.stored = change.into_object().map(|object| object.into_stored()).transpose()?;
        self.refusal = None;
        if let Some(Stored { spec, status, .. }) = &self.stored
            && self.answer().is_some_and(|answer| live && Some(answer) != before)
        {
            let lag = status
                .time
                .zip(spec.renew_time)
                .map(|(new, old)| Timestamp::from(new).duration_since(old.into()));
            (self.answered_at, self.lag) =
                (Some(now.steady), lag.map_or(Duration::MAX, |lag| lag.unsigned_abs()));
        }
        Ok(())
    }

    /// The number of the latest renewal, if the worker has answered it.
    fn answer(&self) -> Option<i64> {
        self.stored.as_ref().and_then(|lease| lease.status.renewals.filter(|it| *it == lease.spec.renewals))
    }

    pub fn review(&mut self, seconds: Option<i64>, watched: bool, now: Now) {
        self.term =
            seconds.map(|seconds| Duration::from_secs(seconds.clamp(0, u32::MAX.into()).unsigned_abs()));
        if watched && self.term.is_some() {
            self.watched_since.get_or_insert(now.steady);
        } else {
            (self.watched_since, self.answered_at) = (None, None);
        }
    }

    /// A lease that has fallen behind is renewed as fast as the worker answers.
    fn renews_at(&self) -> Option<Instant> {
        let period = (self.term? / RENEWALS_IN_A_LEASE).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        let is_current = self.lag <= 2 * period + SHORTEST_PERIOD;
        self.answered_at.filter(|_| is_current).map(|at| at + period).or(self.watched_since)
    }

    fn overdue_at(&self) -> Option<Instant> {
        Some(self.answered_at.or(self.watched_since)? + (self.term? / 2).min(LONGEST_SILENCE))
    }

    pub fn wake_at(&self, now: Now) -> Option<Instant> {
        [self.renews_at(), self.overdue_at()].into_iter().flatten().filter(|at| now.steady < *at).min()
    }

    pub fn next_write(&self, now: Now) -> Option<Write> {
        let Some(Stored { meta, status, .. }) = &self.stored else {
            return self
                .watched_since
                .map(|_| Write::create(Lane::Decision, json!({"spec": {"renewals": 0}})));
        };
        if self.term.is_none() {
            return Some(Write::delete(Lane::Cleanup, meta));
        }
        let renewal = ManagerLeaseSpec { renew_time: status.time, renewals: self.answer()?.checked_add(1)? };
        (self.renews_at()? <= now.steady)
            .then(|| Write::merge(Lane::Decision, meta, json!({"spec": renewal})))
    }

    pub fn is_wanted(&self) -> bool {
        self.term.is_some()
    }

    /// Whether the worker is known to fence, or why not. It is `None` while that is being found out.
    pub fn state(&self, now: Now) -> Option<Result<Reason, Reason>> {
        if let Some(refusal) = &self.refusal {
            return Some(Err(Reason::new(
                "LeaseRefused",
                format!("It refuses our ManagerLease: {refusal}."),
            )));
        }
        if self.overdue_at()? <= now.steady {
            let message = "Our ManagerLease gets no answer: the link hangs, or the controller there is \
                           down or is not Roadstead.";
            return Some(Err(Reason::new("LeaseUnanswered", message)));
        }
        let is_fresh = self.answered_at.is_some() && self.lag <= self.term? / 2;
        is_fresh
            .then(|| Ok(Reason::new("LeaseHeld", "It stops fenced jobs if it loses touch with the manager.")))
    }
}
