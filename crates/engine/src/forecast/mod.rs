//! When waiting workloads will start, found by playing a copy of the engine forward with no arrivals.

mod guess;
mod run_times;

use foldhash::{HashMap, HashSet};

use self::guess::Guesser;
pub use self::run_times::{PastRun, RunTimes};
use crate::engine::{Engine, Likeness};
use crate::event::Reservation;
use crate::holders::Holder;
use crate::playback::{Playback, Script, Stop};
use crate::quota::NodeId;
use crate::{Instant, Name};

/// All that a forecast needs. It is quick to take, and shares nothing that the engine goes on to change.
pub struct Snapshot {
    likeness: Likeness,
    refusals: HashSet<(Name, Name)>,
    run_times: RunTimes,
    now: Instant,
}

/// By workload, for those near enough to the front of their lines.
pub type Forecast = std::collections::HashMap<Name, Estimate>;

/// When a workload will start, or why that cannot be said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Estimate {
    At(Instant, Basis),
    /// It does not start, though all end that have a time limit or a past to go by.
    NoBasis,
    /// It would go to a worker that only may have room.
    UnseenRoom,
    /// The forecast was stopped before it started.
    TooFarAhead,
}

/// What said when those would end that end before it starts. With neither, it waits for none to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Basis {
    pub time_limits: bool,
    pub run_times: bool,
}

impl Engine {
    /// For a forecast, which may then be made on another thread.
    pub fn snapshot(&self, run_times: &RunTimes, now: Instant) -> Snapshot {
        let likeness = self.likeness();
        Snapshot { refusals: self.refusals(&likeness), likeness, run_times: run_times.clone(), now }
    }
}

/// Workloads in one of these contend with each other. `None` is all that share workers.
type Rivalry = Option<NodeId>;

struct Forecaster {
    guesser: Guesser,
    /// By workload and worker.
    refusals: HashSet<(Name, Name)>,
    rivalries: HashMap<Name, Rivalry>,
    /// What each end that is to come rests on.
    guessed: HashMap<Name, (Rivalry, Basis)>,
    /// What the ends so far have rested on.
    so_far: HashMap<Rivalry, Basis>,
    forecast: Forecast,
}

impl Snapshot {
    /// It asks before each step whether to `go_on`.
    pub fn forecast(self, mut go_on: impl FnMut() -> bool) -> Forecast {
        let Self { likeness, refusals, run_times, now } = self;
        let (engine, holders, waiting) = likeness.restore();
        let (guessed, so_far, forecast) = Default::default();
        let guesser = Guesser::new(run_times);
        let mut forecaster =
            Forecaster { guesser, refusals, rivalries: engine.rivalries(), guessed, so_far, forecast };
        let mut playback = Playback::new(engine);
        for holder in holders {
            playback.adopt(holder.workload.clone(), holder.workload.clone(), forecaster.end_of(&holder, now));
        }
        let names: Vec<_> = waiting.iter().map(|head| head.rank.workload.clone()).collect();
        for (head, name) in waiting.into_iter().zip(&names) {
            playback.submit(name.clone(), name.clone(), head.shape, head.rank.since, head.time_limit);
        }

        let mut next = Some(now);
        while let Some(time) = next.filter(|_| forecaster.forecast.len() < names.len() && go_on()) {
            playback.advance(time, &mut forecaster);
            next = playback.next_end().and(playback.next_at());
        }
        let of_the_rest = if next.is_some() { Estimate::TooFarAhead } else { Estimate::NoBasis };
        names.into_iter().for_each(|name| _ = forecaster.forecast.entry(name).or_insert(of_the_rest));
        forecaster.forecast
    }
}

impl Forecaster {
    fn rivalry(&self, queue: &str) -> Rivalry {
        self.rivalries.get(queue).copied().flatten()
    }

    fn end_of(&mut self, holder: &Holder, now: Instant) -> Option<Instant> {
        let Holder { workload, queue, footprint, tenure, .. } = holder;
        if tenure.leaving {
            return Some(now);
        }
        let so_far = now.0.saturating_sub(tenure.started_at().0);
        let (millis, basis) = self.guesser.guess(queue, &footprint.pod_sets, tenure.time_limit, so_far)?;
        self.guessed.insert(workload.clone(), (self.rivalry(queue), basis));
        Some(tenure.started_at().after(millis).max(now))
    }
}

impl Script<Name> for Forecaster {
    fn started(
        &mut self,
        name: &Name,
        given: &Reservation,
        time_limit: Option<i64>,
        now: Instant,
    ) -> Option<i64> {
        let rivalry = self.rivalry(&given.queue);
        let basis = self.so_far.get(&rivalry).copied().unwrap_or_default();
        let is_refused =
            given.place.cluster.clone().is_some_and(|it| self.refusals.contains(&(name.clone(), it)));
        let estimate =
            if given.place.trial || is_refused { Estimate::UnseenRoom } else { Estimate::At(now, basis) };
        self.forecast.entry(name.clone()).or_insert(estimate);
        let (millis, basis) = self.guesser.guess(&given.queue, &given.pod_sets, time_limit, 0)?;
        self.guessed.insert(name.clone(), (rivalry, basis));
        Some(millis)
    }

    fn stopped(&mut self, name: &Name, how: Stop, _: Instant) {
        if let Some((rivalry, basis)) = self.guessed.remove(name).filter(|_| how != Stop::Preempted) {
            let so_far = self.so_far.entry(rivalry).or_default();
            so_far.time_limits |= basis.time_limits;
            so_far.run_times |= basis.run_times;
        }
    }
}
