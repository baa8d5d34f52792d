//! The estimated starts of waiting Workloads. A forecast is made away from the loop, from a snapshot.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::condition::{ADMITTED, FINISHED, QUOTA_RESERVED};
use roadstead_engine::{Engine, Estimate, Forecast, Instant, Name, PastRun, RunTimes, Snapshot, Why};
use roadstead_model::workload::{WorkloadRequest, instant, time_limit, timestamp};

use crate::workloads::Workload;
use crate::workloads::deadlines::after;

const SHORTEST_PAUSE: SignedDuration = SignedDuration::from_secs(1);
/// After each forecast, none is made for so many times as long as it took.
const REST: u32 = 50;
/// Jobs outlast what was guessed of them, which no event tells. So a forecast is made again halfway to the first
/// of its starts, though no sooner than this.
const SHELF_LIFE: SignedDuration = SignedDuration::from_mins(1);
/// An estimate that moves by less than this part of the wait stays as it is, and so costs no write.
const STEADINESS: i64 = 20;

#[derive(Default)]
pub struct Estimates {
    run_times: RunTimes,
    latest: Forecast,
    /// When the snapshot was taken on which that rests.
    as_of: Timestamp,
    /// The same for one that is being made.
    under_way: Option<Timestamp>,
    rested_at: Timestamp,
    due_at: Option<Timestamp>,
}

impl Estimates {
    /// Takes in a new version of a Workload.
    pub fn follow(&mut self, old: Option<&Workload>, new: &Workload) {
        if old.is_none_or(|old| !old.status.is_finished()) {
            self.record_run(new);
        }
    }

    fn record_run(&mut self, Workload { meta, spec, status }: &Workload) -> Option<()> {
        let end = status
            .conditions
            .holding(FINISHED)
            .filter(|it| ["Succeeded", "Failed"].contains(&&*it.reason))?;
        let [started_at, ended_at] =
            [status.conditions.holding(ADMITTED)?, end].map(|it| instant(it.last_transition_time));
        let run = PastRun {
            ended_at,
            millis: (ended_at.0 - started_at.0).max(0),
            time_limit: time_limit(spec, status),
        };
        let (admission, request) = (
            status.admission.as_ref()?,
            WorkloadRequest { key: &meta.key, spec, priority: 0, reclaimable: &[], observed: None },
        );
        let pod_sets: Vec<_> =
            admission.pod_set_assignments.iter().map(|it| request.assignment(it)).collect();
        self.run_times.record(&admission.cluster_queue.as_str().into(), &pod_sets, run);
        Some(())
    }

    pub fn forget_queues_but(&mut self, exists: impl Fn(&str) -> bool) {
        self.run_times.retain(exists);
    }

    /// What waits or runs has changed.
    pub fn outdate(&mut self, now: Timestamp) {
        let soon = after(now, SHORTEST_PAUSE).max(self.rested_at);
        self.due_at = Some(self.due_at.map_or(soon, |due| due.min(soon)));
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.due_at.filter(|_| self.under_way.is_none()).map(|due| due.max(self.rested_at))
    }

    /// What the next forecast is to be made from, if one is due.
    pub fn begin(&mut self, engine: &Engine, now: Timestamp) -> Option<Snapshot> {
        self.wake_at().filter(|due| *due <= now)?;
        self.due_at = None;
        if !engine.has_waiting() {
            self.latest = Forecast::new();
            return None;
        }
        self.under_way = Some(now);
        Some(engine.snapshot(&self.run_times, instant(now)))
    }

    /// Returns the workloads whose estimates have changed.
    pub fn finish(&mut self, mut forecast: Forecast, took: Duration, now: Timestamp) -> Vec<Name> {
        self.as_of = self.under_way.take().unwrap_or(now);
        self.rested_at = after(now, took.saturating_mul(REST).try_into().unwrap_or(SHELF_LIFE));
        let mut changed = Vec::new();
        for (workload, new) in &mut forecast {
            match self.latest.get(workload).filter(|old| is_close(old, new, instant(now))) {
                Some(old) => *new = *old,
                None => changed.push(workload.clone()),
            }
        }
        if let Some(first) = forecast.values().filter_map(start_of).min() {
            self.due_at.get_or_insert(after(now, (first.duration_since(now) / 2).max(SHELF_LIFE)));
        }
        self.latest = forecast;
        changed
    }

    /// `None` if it does not wait for other jobs, and `Some(None)` if it has yet to be estimated.
    pub fn of(&self, Workload { meta, status, .. }: &Workload, engine: &Engine) -> Option<Option<Estimate>> {
        let why = engine.why(&meta.key.0)?;
        let is_contending = matches!(why, Why::Behind | Why::Outranked | Why::KeptFor(_) | Why::Held);
        let waits_since = status.conditions.get(QUOTA_RESERVED).map(|it| it.last_transition_time);
        let was_there = waits_since.is_some_and(|last| after(last, SHORTEST_PAUSE) < self.as_of);
        let known = self.latest.get(&meta.key.0).copied();
        (is_contending || why.is_crowding()).then(|| known.or(was_there.then_some(Estimate::TooFarAhead)))
    }
}

fn start_of(estimate: &Estimate) -> Option<Timestamp> {
    let Estimate::At(start, _) = estimate else { return None };
    Some(timestamp(*start))
}

fn is_close(old: &Estimate, new: &Estimate, now: Instant) -> bool {
    match (old, new) {
        (Estimate::At(old, basis), Estimate::At(new, same)) if basis == same => {
            old.0.abs_diff(new.0) <= (new.0.saturating_sub(now.0) / STEADINESS).unsigned_abs()
        }
        _ => old == new,
    }
}

#[cfg(test)]
mod tests {
    use roadstead_engine::Basis;

    use super::*;

    #[test]
    fn while_nothing_happens_a_forecast_stands_until_halfway_to_its_first_start() {
        let minutes = |count| after(Timestamp::UNIX_EPOCH, SignedDuration::from_mins(count));
        let renewal = |starts: &[i64]| {
            let at = |start: &i64| {
                (start.to_string().into(), Estimate::At(instant(minutes(*start)), Basis::default()))
            };
            let forecast = starts.iter().map(at).chain([("last".into(), Estimate::NoBasis)]).collect();
            let mut estimates = Estimates::default();
            estimates.finish(forecast, Duration::ZERO, minutes(0));
            estimates.wake_at()
        };
        assert_eq!(renewal(&[600, 90]), Some(minutes(45)));
        assert_eq!(renewal(&[0, 90]), Some(minutes(1)));
        assert_eq!(renewal(&[]), None);
    }
}
