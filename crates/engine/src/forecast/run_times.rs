//! Records how long each queue's latest workloads have run, and predicts from those runs how long a workload will run.
//!
//! A workload with a time limit is assumed to use a fraction of that limit, as past runs did. A workload with no limit
//! is assumed to run as long as past runs did. Run times have long tails, so one typical figure for all would drain a
//! queue too fast. Each prediction therefore takes another quantile of the past, beginning with the median.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;

use crate::{EstimateBasis, Instant, Name, PodSetAssignment};

const MAX_RUNS_PER_QUEUE: usize = 500;

/// The past runs of each ClusterQueue. A clone is cheap.
#[derive(Clone, Default)]
pub struct RunTimes(HashMap<Name, Arc<Vec<(PastRun, Size)>>>);

/// A workload that ran to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PastRun {
    pub ended_at: Instant,
    pub millis: i64,
    pub time_limit: Option<i64>,
}

/// A hash that is equal for workloads that were given the same amounts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Size(u64);

impl Size {
    fn of(pod_sets: &[PodSetAssignment]) -> Self {
        let mut hasher = DefaultHasher::new();
        let resources = pod_sets.iter().flat_map(|pod_set| &pod_set.resources);
        resources.for_each(|assigned| (&assigned.resource, assigned.amount).hash(&mut hasher));
        Self(hasher.finish())
    }
}

impl RunTimes {
    /// Records a run. Runs may be recorded in any order.
    pub fn record(&mut self, queue: &Name, pod_sets: &[PodSetAssignment], run: PastRun) {
        let runs = Arc::make_mut(self.0.entry(queue.clone()).or_default());
        runs.insert(runs.partition_point(|(old, _)| old.ended_at <= run.ended_at), (run, Size::of(pod_sets)));
        // Dropping old runs one by one would move all the others each time.
        if runs.len() >= MAX_RUNS_PER_QUEUE + MAX_RUNS_PER_QUEUE / 8 {
            runs.drain(..runs.len() - MAX_RUNS_PER_QUEUE);
        }
    }

    /// Forgets the queues that no longer exist.
    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.0.retain(|queue, _| exists(queue));
    }

    fn of(&self, queue: &str) -> &[(PastRun, Size)] {
        self.0.get(queue).map_or(&[], |runs| &runs[runs.len().saturating_sub(MAX_RUNS_PER_QUEUE)..])
    }
}

/// Fewer runs than this say nothing.
const MIN_RUNS: usize = 3;
/// Steps of this length spread most evenly over all quantiles, however many steps are taken.
const GOLDEN_STEP: f64 = 0.618_033_988_749_895;

#[derive(Default)]
pub struct RunTimeSampler {
    run_times: RunTimes,
    /// Keyed by queue, size, and whether the values are fractions of time limits rather than milliseconds.
    samples: HashMap<(Name, Size, bool), Samples>,
}

struct Samples {
    /// Sorted in ascending order.
    values: Vec<f64>,
    next_quantile: f64,
}

impl Samples {
    /// Collects the runs of one size if there are enough, or else all the runs.
    fn new(runs: &[(PastRun, Size)], size: Size, of_limits: bool) -> Self {
        let value = |run: &PastRun| match of_limits {
            true => Some(run.millis as f64 / run.time_limit.filter(|limit| *limit > 0)? as f64),
            false => Some(run.millis as f64),
        };
        let of_size = |wanted: Option<Size>| {
            let alike = runs.iter().filter(|(_, size)| wanted.is_none_or(|wanted| wanted == *size));
            Some(Vec::from_iter(alike.filter_map(|(run, _)| value(run)))).filter(|all| all.len() >= MIN_RUNS)
        };
        let mut values = of_size(Some(size)).or_else(|| of_size(None)).unwrap_or_default();
        values.sort_by(f64::total_cmp);
        Self { values, next_quantile: 0.5 }
    }

    /// Returns the next quantile of the values that are at least `min`.
    fn draw(&mut self, min: f64) -> Option<f64> {
        let above = &self.values[self.values.partition_point(|value| *value < min)..];
        let drawn = above.get((self.next_quantile * above.len() as f64) as usize).copied();
        self.next_quantile = (self.next_quantile + GOLDEN_STEP).fract();
        drawn
    }
}

impl RunTimeSampler {
    pub fn new(run_times: RunTimes) -> Self {
        Self { run_times, samples: HashMap::default() }
    }

    /// Returns a workload's total run time in milliseconds, given that it has already run for `elapsed`.
    pub fn predict(
        &mut self,
        queue: &Name,
        pod_sets: &[PodSetAssignment],
        limit: Option<i64>,
        elapsed: i64,
    ) -> Option<(i64, EstimateBasis)> {
        let (size, time_limits) = (Size::of(pod_sets), limit.is_some());
        let samples = self.samples.entry((queue.clone(), size, time_limits));
        let samples = samples.or_insert_with(|| Samples::new(self.run_times.of(queue), size, time_limits));
        let unit = limit.map_or(1.0, |limit| limit.max(1) as f64);
        let drawn = samples.draw(elapsed as f64 / unit).map(|value| (value * unit) as i64);
        let millis = match limit {
            Some(limit) => drawn.map_or(limit, |millis| millis.min(limit)),
            // A workload that has outlasted all past runs is given as long again.
            None => drawn.or((!samples.values.is_empty()).then(|| elapsed.saturating_mul(2)))?,
        };
        Some((millis, EstimateBasis { time_limits, run_times: drawn.is_some() || !time_limits }))
    }
}
