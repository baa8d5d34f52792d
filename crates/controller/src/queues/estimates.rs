//! The estimated start times of pending Workloads. Forecasts run outside the event loop, on a snapshot of the engine.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::condition::{ADMITTED, QUOTA_RESERVED};
use roadstead_engine::{
    Engine, EngineSnapshot, Estimate, Forecast, Instant, Name, PastRun, PendingReason, RunTimes,
};
use roadstead_model::workload::{WorkloadRequest, instant, time_limit, timestamp};

use crate::config_cache::ConfigCache;
use crate::workloads::Workload;
use crate::workloads::deadlines::after;
use crate::workloads::stored::completion;

/// How long after a change the next forecast begins, at the earliest.
const MIN_DELAY: SignedDuration = SignedDuration::from_secs(1);
/// After a forecast, the next one waits for this many times as long as that forecast took.
const COOLDOWN_FACTOR: u32 = 50;
/// No event reports that a job has outlasted its estimate. So a forecast is repeated halfway to its earliest start, but
/// no sooner than this.
const MIN_REFRESH: SignedDuration = SignedDuration::from_mins(1);
/// An estimate that moves by less than the wait divided by this is left as it is, and so costs no write.
const TOLERANCE_DIVISOR: i64 = 20;

#[derive(Default)]
pub struct Estimates {
    run_times: RunTimes,
    latest: Forecast,
    /// When the snapshot for `latest` was taken.
    as_of: Timestamp,
    /// When the snapshot was taken for the forecast that is running, if any.
    running_as_of: Option<Timestamp>,
    cooldown_end: Timestamp,
    due_at: Option<Timestamp>,
}

impl Estimates {
    /// Records the run time of a Workload that has just completed.
    pub fn observe_workload(&mut self, old: Option<&Workload>, new: &Workload) {
        if old.is_none_or(|old| !old.status.is_finished()) {
            self.record_run(new);
        }
    }

    fn record_run(&mut self, Workload { meta, spec, status }: &Workload) -> Option<()> {
        let started_at = instant(status.conditions.get_if_true(ADMITTED)?.last_transition_time);
        let ended_at = instant(completion(status)?.last_transition_time);
        let millis = (ended_at.0 - started_at.0).max(0);
        let run = PastRun { ended_at, millis, time_limit: time_limit(spec, status) };
        let admission = status.admission.as_ref()?;
        let request = WorkloadRequest { key: &meta.key, spec, priority: 0, reclaimable: &[], observed: None };
        let pod_sets: Vec<_> =
            admission.pod_set_assignments.iter().map(|pod_set| request.assignment(pod_set)).collect();
        self.run_times.record(&admission.cluster_queue.as_str().into(), &pod_sets, run);
        Some(())
    }

    pub fn forget_deleted_queues(&mut self, cache: &ConfigCache) {
        self.run_times.retain(|queue| cache.cluster_queues.contains_key(queue));
    }

    /// Schedules a new forecast, since the pending or running workloads have changed.
    pub fn invalidate(&mut self, now: Timestamp) {
        let soon = after(now, MIN_DELAY).max(self.cooldown_end);
        self.due_at = Some(self.due_at.map_or(soon, |due| due.min(soon)));
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.due_at.filter(|_| self.running_as_of.is_none()).map(|due| due.max(self.cooldown_end))
    }

    /// Returns the snapshot for the next forecast, if a forecast is due.
    pub fn begin_forecast(&mut self, engine: &Engine, now: Timestamp) -> Option<EngineSnapshot> {
        self.wake_at().filter(|due| *due <= now)?;
        self.due_at = None;
        if !engine.has_pending() {
            self.latest = Forecast::new();
            return None;
        }
        self.running_as_of = Some(now);
        Some(engine.snapshot(&self.run_times, instant(now)))
    }

    /// Stores a finished forecast, and returns the workloads whose estimates have changed.
    pub fn finish(&mut self, mut forecast: Forecast, took: Duration, now: Timestamp) -> Vec<Name> {
        self.as_of = self.running_as_of.take().unwrap_or(now);
        self.cooldown_end =
            after(now, took.saturating_mul(COOLDOWN_FACTOR).try_into().unwrap_or(MIN_REFRESH));
        let mut changed = Vec::new();
        for (workload, new) in &mut forecast {
            match self.latest.get(workload).filter(|old| is_close(old, new, instant(now))) {
                Some(old) => *new = *old,
                None => changed.push(workload.clone()),
            }
        }
        if let Some(first) = forecast.values().filter_map(start_of).min() {
            self.due_at.get_or_insert(after(now, (first.duration_since(now) / 2).max(MIN_REFRESH)));
        }
        self.latest = forecast;
        changed
    }

    /// Returns `None` if the Workload does not wait for other jobs, and `Some(None)` if it has yet to be estimated.
    pub fn of(&self, Workload { meta, status, .. }: &Workload, engine: &Engine) -> Option<Option<Estimate>> {
        let reason = engine.pending_reason(&meta.key.0)?;
        let is_contending = matches!(
            reason,
            PendingReason::BehindHead
                | PendingReason::Outranked
                | PendingReason::BackfillFor(_)
                | PendingReason::Deferred
                | PendingReason::Reserved(_)
        ) || matches!(reason, PendingReason::Ineligible(why) if why.is_transient());
        let pending_since =
            status.conditions.get(QUOTA_RESERVED).map(|reserved| reserved.last_transition_time);
        let was_in_snapshot = pending_since.is_some_and(|last| after(last, MIN_DELAY) < self.as_of);
        let known = self.latest.get(&meta.key.0).copied();
        (is_contending || reason.is_contention())
            .then(|| known.or(was_in_snapshot.then_some(Estimate::TooFarAhead)))
    }
}

fn start_of(estimate: &Estimate) -> Option<Timestamp> {
    let Estimate::At(start, _) = estimate else { return None };
    Some(timestamp(*start))
}

fn is_close(old: &Estimate, new: &Estimate, now: Instant) -> bool {
    match (old, new) {
        (Estimate::At(old, basis), Estimate::At(new, new_basis)) if basis == new_basis => {
            old.0.abs_diff(new.0) <= (new.0.saturating_sub(now.0) / TOLERANCE_DIVISOR).unsigned_abs()
        }
        _ => old == new,
    }
}

#[cfg(test)]
mod tests {
    use roadstead_engine::EstimateBasis;

    use super::*;

    #[test]
    fn an_unchanged_forecast_is_repeated_halfway_to_its_earliest_start() {
        let minutes = |count| after(Timestamp::UNIX_EPOCH, SignedDuration::from_mins(count));
        let next_forecast = |starts: &[i64]| {
            let at = |start: &i64| {
                (start.to_string().into(), Estimate::At(instant(minutes(*start)), EstimateBasis::default()))
            };
            let forecast = starts.iter().map(at).chain([("last".into(), Estimate::NoBasis)]).collect();
            let mut estimates = Estimates::default();
            estimates.finish(forecast, Duration::ZERO, minutes(0));
            estimates.wake_at()
        };
        assert_eq!(next_forecast(&[600, 90]), Some(minutes(45)));
        assert_eq!(next_forecast(&[0, 90]), Some(minutes(1)));
        assert_eq!(next_forecast(&[]), None);
    }
}
