//! Estimates when pending workloads will start, by simulating a copy of the engine with no new arrivals.

mod run_times;

use foldhash::{HashMap, HashSet};

use self::run_times::RunTimeSampler;
pub use self::run_times::{PastRun, RunTimes};
use crate::config::GroupId;
use crate::engine::PartialCopy;
use crate::workloads::ReservedInfo;
use crate::{Engine, Instant, JobModel, Name, QuotaReservation, Simulator, StopReason};

/// How many times a forecast in which nothing will end waits for a budget to be renewed, or for a reservation.
const MAX_IDLE_BOUNDARIES: usize = 4;

/// All that a forecast needs. A snapshot is quick to take, and shares nothing that the engine goes on to change.
pub struct EngineSnapshot {
    copy: PartialCopy,
    forecaster: Forecaster,
    now: Instant,
}

/// The estimate of each workload that is near enough to the front of its queue.
pub type Forecast = std::collections::HashMap<Name, Estimate>;

/// When a workload will start, or why that cannot be said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Estimate {
    At(Instant, EstimateBasis),
    /// The workload does not start, even after all workloads have ended whose run time can be predicted.
    NoBasis,
    /// The workload would go to a worker that may or may not have capacity.
    UnknownCapacity,
    /// The forecast was stopped before the workload started.
    TooFarAhead,
}

/// What predicted the ends of the workloads that end before the start. If neither is set, the start waits for no end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EstimateBasis {
    pub time_limits: bool,
    pub run_times: bool,
}

/// Identifies the workloads that compete with each other. `None` covers all the scheduling groups that share workers.
type Competition = Option<GroupId>;

#[derive(Default)]
struct Forecaster {
    sampler: RunTimeSampler,
    /// Each workload and worker where the worker refuses the workload in spite of its free quota.
    refusals: HashSet<(Name, Name)>,
    isolated_groups: HashMap<Name, GroupId>,
    /// The basis of each running workload's predicted end.
    predicted: HashMap<Name, (Competition, EstimateBasis)>,
    /// The combined basis of the ends so far.
    basis_so_far: HashMap<Competition, EstimateBasis>,
    forecast: Forecast,
}

impl Engine {
    /// Returns a snapshot, from which a forecast can be made on another thread.
    pub fn snapshot(&self, run_times: &RunTimes, now: Instant) -> EngineSnapshot {
        let (copy, sampler) = (self.partial_copy(now), RunTimeSampler::new(run_times.clone()));
        let forecaster =
            Forecaster { sampler, refusals: self.unexpected_refusals(&copy), ..Forecaster::default() };
        EngineSnapshot { copy, forecaster, now }
    }
}

impl EngineSnapshot {
    /// Makes the forecast, and asks `go_on` before each step whether to continue.
    pub fn forecast(self, mut go_on: impl FnMut() -> bool) -> Forecast {
        let Self { copy, mut forecaster, now } = self;
        let (engine, reserved, pending) = copy.restore();
        forecaster.isolated_groups = engine.isolated_groups().collect();
        let mut simulator = Simulator::new(engine);
        let mut ends = HashMap::default();
        for workload in reserved {
            // A surplus pod comes after its slice, and ends with it.
            let own_end = forecaster.end_of(&workload, now);
            let end = *ends.entry(workload.workload().clone()).or_insert(own_end);
            simulator.adopt(
                workload.name.clone(),
                workload.name.clone(),
                if workload.state.evicted { own_end } else { end },
            );
        }
        let names: Vec<_> = pending.iter().map(|head| head.name().clone()).collect();
        for (head, name) in pending.into_iter().zip(&names) {
            let (time_limit, submission) =
                (head.own_time_limit(), head.submission.as_deref().cloned().unwrap_or_default());
            simulator.submit(
                name.clone(),
                name.clone(),
                head.shape,
                head.rank.queued_at,
                time_limit,
                submission,
            );
        }

        let (mut next, mut boundaries) = (Some(now), 0..MAX_IDLE_BOUNDARIES);
        while let Some(time) = next.filter(|_| forecaster.forecast.len() < names.len() && go_on()) {
            simulator.advance(time, &mut forecaster);
            let boundary = || boundaries.next().and(simulator.engine().next_boundary());
            next = simulator.next_end().and(simulator.next_at()).or_else(boundary);
        }
        let of_the_rest = if next.is_some() { Estimate::TooFarAhead } else { Estimate::NoBasis };
        names.into_iter().for_each(|name| _ = forecaster.forecast.entry(name).or_insert(of_the_rest));
        forecaster.forecast
    }
}

impl Forecaster {
    fn end_of(&mut self, workload: &ReservedInfo, now: Instant) -> Option<Instant> {
        let ReservedInfo { name, queue, footprint, state, .. } = workload;
        if state.evicted {
            return Some(now);
        }
        let elapsed = now.0.saturating_sub(state.started_at().0);
        let (millis, basis) = self.sampler.predict(queue, &footprint.pod_sets, state.time_limit, elapsed)?;
        self.predicted.insert(name.clone(), (self.isolated_groups.get(queue).copied(), basis));
        Some(state.started_at().after(millis).max(now))
    }
}

impl JobModel<Name> for Forecaster {
    fn started(
        &mut self,
        name: &Name,
        given: &QuotaReservation,
        limit: Option<i64>,
        now: Instant,
    ) -> Option<i64> {
        let (competition, placement) = (self.isolated_groups.get(&given.queue).copied(), &given.placement);
        let basis = self.basis_so_far.get(&competition).copied().unwrap_or_default();
        let is_refused = |worker| self.refusals.contains(&(name.clone(), worker));
        let is_unsure = placement.trial || placement.cluster.clone().is_some_and(is_refused);
        let estimate = if is_unsure { Estimate::UnknownCapacity } else { Estimate::At(now, basis) };
        self.forecast.entry(name.clone()).or_insert(estimate);
        let (millis, basis) = self.sampler.predict(&given.queue, &given.pod_sets, limit, 0)?;
        self.predicted.insert(name.clone(), (competition, basis));
        Some(millis)
    }

    fn stopped(&mut self, name: &Name, reason: StopReason, _: Instant) {
        let predicted = self.predicted.remove(name);
        if let Some((competition, basis)) = predicted.filter(|_| reason != StopReason::Preempted) {
            let so_far = self.basis_so_far.entry(competition).or_default();
            so_far.time_limits |= basis.time_limits;
            so_far.run_times |= basis.run_times;
        }
    }
}
