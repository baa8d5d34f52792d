//! Tracks failed writes: when each may be retried, and which got no answer and so may still land.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use roadstead_engine::Backoff;

use super::RequestContext;
use crate::cluster::write::Purpose;
use crate::cluster::{ApiError, ObjectRef};

const FAILURE_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
const CONFLICT_BACKOFF: Backoff = Backoff::new(Duration::from_millis(25), Duration::from_secs(30));
/// Backoffs grow until all failing objects together retry at most once in this interval.
const SHARED_INTERVAL: Duration = Duration::from_millis(100);
/// How long an unanswered write may still land. This is an API server's own timeout for a request.
pub const LANDING_TIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Retries {
    failing: HashMap<ObjectRef, Failing>,
    due: BTreeSet<(Instant, ObjectRef)>,
}

#[derive(Default)]
struct Failing {
    /// At most one streak for each purpose.
    streaks: Vec<Streak>,
    conflicts: u32,
    unanswered: Option<UnansweredWrites>,
}

/// Consecutive failures of one object's writes with one [`Purpose`], such as its status writes in `Lane::Decision`.
#[derive(Clone, Copy)]
pub struct Streak {
    purpose: Purpose,
    pub failures: u32,
    /// When the first of the failed writes was sent.
    pub since: Instant,
    pub retry_at: Instant,
}

/// Writes that were all based on one version of an object, and got no answer.
#[derive(Clone)]
pub struct UnansweredWrites {
    pub based_on: Option<u64>,
    pub count: u32,
    /// From this time on, none of the writes can land.
    pub expires_at: Instant,
    pub error: ApiError,
}

impl Retries {
    pub fn has_failed(&self, object: &ObjectRef) -> bool {
        self.failing.get(object).is_some_and(|failing| !failing.streaks.is_empty())
    }

    pub fn streak(&self, object: &ObjectRef, purpose: Purpose) -> Option<&Streak> {
        self.failing.get(object)?.streaks.iter().find(|streak| streak.purpose == purpose)
    }

    pub fn unanswered(&self, object: &ObjectRef) -> Option<&UnansweredWrites> {
        self.failing.get(object)?.unanswered.as_ref()
    }

    /// Records a write that was based on an old version. Returns how long to wait for the watch to show the new one.
    pub fn record_conflict(&mut self, object: &ObjectRef) -> Duration {
        let failing = self.failing.entry(object.clone()).or_default();
        failing.conflicts = failing.conflicts.saturating_add(1);
        CONFLICT_BACKOFF.pause(failing.conflicts, object)
    }

    /// Records a failure other than a conflict, and starts the backoff.
    pub fn record_failure(&mut self, sent: &RequestContext, error: &ApiError, now: Instant) -> Streak {
        let &RequestContext { ref object, purpose, permit, .. } = sent;
        let earlier = self.streak(object, purpose).map(|old| (old.failures.saturating_add(1), old.since));
        let (failures, since) = earlier.unwrap_or((1, permit.acquired_at));
        let delay = FAILURE_BACKOFF.shared_by(self.failing.len(), SHARED_INTERVAL).pause(failures, object);
        let retry_at = now + delay.max(error.retry_after().unwrap_or_default());
        let streak = Streak { purpose, failures, since, retry_at };
        let streaks = &mut self.failing.entry(object.clone()).or_default().streaks;
        streaks.retain(|streak| streak.purpose != purpose);
        streaks.push(streak);
        self.due.insert((retry_at, object.clone()));
        streak
    }

    pub fn record_unanswered(&mut self, sent: &RequestContext, error: &ApiError, now: Instant) {
        let &RequestContext { ref object, based_on, .. } = sent;
        let count = self.unanswered(object).map_or(1, |earlier| earlier.count.saturating_add(1));
        let writes =
            UnansweredWrites { based_on, count, expires_at: now + LANDING_TIME, error: error.clone() };
        self.failing.entry(object.clone()).or_default().unanswered = Some(writes);
    }

    pub fn take_unanswered(&mut self, object: &ObjectRef) -> Option<UnansweredWrites> {
        self.failing.get_mut(object)?.unanswered.take()
    }

    pub fn record_success(&mut self, object: &ObjectRef, purpose: Purpose) {
        if let Some(failing) = self.failing.get_mut(object) {
            failing.streaks.retain(|streak| streak.purpose != purpose);
            failing.conflicts = 0;
            if failing.streaks.is_empty() && failing.unanswered.is_none() {
                self.failing.remove(object);
            }
        }
    }

    /// Forgets an object's failures once all its backoffs have ended. The caller has found no write to send.
    pub fn forget_unless_backing_off(&mut self, object: &ObjectRef, now: Instant) {
        let is_over = |streak: &Streak| streak.retry_at <= now;
        if self.failing.get(object).is_some_and(|failing| failing.streaks.iter().all(is_over)) {
            self.failing.remove(object);
        }
    }

    /// Ends every streak of failures, and returns the objects that were backing off.
    pub fn end_backoffs(&mut self) -> Vec<ObjectRef> {
        self.failing.values_mut().for_each(|failing| failing.streaks.clear());
        std::mem::take(&mut self.due).into_iter().map(|(_, object)| object).collect()
    }

    /// Returns the next object whose backoff is over.
    pub fn pop_due(&mut self, now: Instant) -> Option<ObjectRef> {
        self.wake_at().filter(|at| *at <= now)?;
        self.due.pop_first().map(|(_, object)| object)
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.due.first().map(|(at, _)| *at)
    }
}
