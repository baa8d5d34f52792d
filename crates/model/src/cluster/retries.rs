//! The writes that have failed: when each may be tried again, and which may still land.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use roadstead_engine::Backoff;

use super::{ApiError, ErrorClass, Lane, ObjectRef};

const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
const AFTER_CONFLICT: Backoff = Backoff::new(Duration::from_millis(25), Duration::from_secs(30));
/// However many objects fail, they come to retry at most once in so long between them.
const SHARED_INTERVAL: Duration = Duration::from_millis(100);
/// How long after it was given up a write may still land. It is an API server's own limit on a request.
pub const LANDING_TIME: Duration = Duration::from_secs(60);

/// Writes for different purposes back off separately. So a refused edit of a spec does not delay an eviction.
#[derive(Clone, Copy, PartialEq)]
pub struct Purpose {
    pub lane: Lane,
    pub is_status: bool,
}

#[derive(Default)]
pub struct Retries {
    failing: HashMap<ObjectRef, Failing>,
    due: BTreeSet<(Instant, ObjectRef)>,
}

#[derive(Default)]
struct Failing {
    /// One for each purpose.
    streaks: Vec<Streak>,
    conflicts: u32,
    doubt: Option<Doubt>,
}

/// Failures in a row.
#[derive(Clone, Copy)]
pub struct Streak {
    purpose: Purpose,
    pub failures: u32,
    /// When the first of them was sent.
    pub since: Instant,
    pub retry_at: Instant,
}

/// Writes that were based on one version, and got no answer.
#[derive(Clone)]
pub struct Doubt {
    pub based_on: Option<u64>,
    pub unanswered: u32,
    /// From then on none of them can land.
    pub settles_at: Instant,
    pub error: ApiError,
}

impl Retries {
    pub fn has_failed(&self, object: &ObjectRef) -> bool {
        self.failing.get(object).is_some_and(|it| !it.streaks.is_empty())
    }

    pub fn streak(&self, object: &ObjectRef, purpose: Purpose) -> Option<&Streak> {
        self.failing.get(object)?.streaks.iter().find(|it| it.purpose == purpose)
    }

    pub fn doubt(&self, object: &ObjectRef) -> Option<&Doubt> {
        self.failing.get(object)?.doubt.as_ref()
    }

    /// Records a write that was out of date, and returns how long to wait for the watch to show why.
    pub fn conflicted(&mut self, object: &ObjectRef) -> Duration {
        let failing = self.failing.entry(object.clone()).or_default();
        failing.conflicts = failing.conflicts.saturating_add(1);
        AFTER_CONFLICT.pause(failing.conflicts, object)
    }

    /// Records any other failure, of a write that was sent at `sent_at`.
    pub fn failed(
        &mut self,
        object: &ObjectRef,
        purpose: Purpose,
        error: &ApiError,
        [sent_at, now]: [Instant; 2],
    ) -> Streak {
        let earlier = self.streak(object, purpose).map(|it| (it.failures.saturating_add(1), it.since));
        let (failures, since) = earlier.unwrap_or((1, sent_at));
        let pause = AFTER_FAILURE.shared_by(self.failing.len(), SHARED_INTERVAL).pause(failures, object);
        let retry_at = now + pause.max(error.retry_after().unwrap_or_default());
        let streak = Streak { purpose, failures, since, retry_at };
        let streaks = &mut self.failing.entry(object.clone()).or_default().streaks;
        streaks.retain(|it| it.purpose != purpose);
        streaks.push(streak);
        self.due.insert((retry_at, object.clone()));
        streak
    }

    /// Records that a failed write may have landed, if that is what its error says.
    pub fn add_doubt(&mut self, object: &ObjectRef, based_on: Option<u64>, error: &ApiError, now: Instant) {
        if error.class() == ErrorClass::MayHaveLanded {
            let unanswered = self.doubt(object).map_or(1, |it| it.unanswered.saturating_add(1));
            let doubt = Doubt { based_on, unanswered, settles_at: now + LANDING_TIME, error: error.clone() };
            self.failing.entry(object.clone()).or_default().doubt = Some(doubt);
        }
    }

    pub fn end_doubt(&mut self, object: &ObjectRef) -> Option<Doubt> {
        self.failing.get_mut(object)?.doubt.take()
    }

    pub fn succeeded(&mut self, object: &ObjectRef, purpose: Purpose) {
        if let Some(failing) = self.failing.get_mut(object) {
            failing.streaks.retain(|it| it.purpose != purpose);
            failing.conflicts = 0;
            if failing.streaks.is_empty() && failing.doubt.is_none() {
                self.failing.remove(object);
            }
        }
    }

    /// Hears that no write to an object is due. Its failures are forgotten unless one of them is why.
    pub fn nothing_is_due(&mut self, object: &ObjectRef, now: Instant) {
        if self.failing.get(object).is_some_and(|it| it.streaks.iter().all(|it| it.retry_at <= now)) {
            self.failing.remove(object);
        }
    }

    /// Ends every streak of failures, and returns the objects that were pausing after one.
    pub fn resume(&mut self) -> Vec<ObjectRef> {
        self.failing.values_mut().for_each(|failing| failing.streaks.clear());
        std::mem::take(&mut self.due).into_iter().map(|(_, object)| object).collect()
    }

    /// An object whose pause is over.
    pub fn pop_due(&mut self, now: Instant) -> Option<ObjectRef> {
        self.wake_at().filter(|at| *at <= now)?;
        self.due.pop_first().map(|(_, object)| object)
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.due.first().map(|(at, _)| *at)
    }
}
