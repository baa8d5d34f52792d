//! How long a workload will run.
//!
//! One with a time limit is taken to use a part of it, as the queue's others have. One without is taken to run
//! as long as they have. Run times have long tails, so one typical figure for all would drain a line too fast.
//! Instead, each guess is dealt another quantile of the past, beginning with the median.

use foldhash::HashMap;

use super::Basis;
use super::run_times::{PastRun, RunTimes, Size};
use crate::Name;
use crate::workload::Assignment;

/// Fewer runs than this say nothing.
const FEWEST_RUNS: usize = 3;
/// Steps of this length spread most evenly over all quantiles, however many are taken.
const GOLDEN_STEP: f64 = 0.618_033_988_749_895;

pub struct Guesser {
    run_times: RunTimes,
    /// By queue, size, and whether it has parts of limits rather than milliseconds.
    pools: HashMap<(Name, Size, bool), Pool>,
}

struct Pool {
    /// From the least up.
    values: Vec<f64>,
    quantile: f64,
}

impl Pool {
    /// Of runs of this size if there are enough, or else of all.
    fn new(runs: &[(PastRun, Size)], size: Size, of_limits: bool) -> Self {
        let value = |run: &PastRun| match of_limits {
            true => Some(run.millis as f64 / run.time_limit.filter(|limit| *limit > 0)? as f64),
            false => Some(run.millis as f64),
        };
        let among = |wanted: Option<Size>| {
            let alike = runs.iter().filter(|(_, it)| wanted.is_none_or(|size| size == *it));
            Some(Vec::from_iter(alike.filter_map(|(run, _)| value(run)))).filter(|it| it.len() >= FEWEST_RUNS)
        };
        let mut values = among(Some(size)).or_else(|| among(None)).unwrap_or_default();
        values.sort_by(f64::total_cmp);
        Self { values, quantile: 0.5 }
    }

    /// One of those above `reached`.
    fn deal(&mut self, reached: f64) -> Option<f64> {
        let above = &self.values[self.values.partition_point(|value| *value < reached)..];
        let dealt = above.get((self.quantile * above.len() as f64) as usize).copied();
        self.quantile = (self.quantile + GOLDEN_STEP).fract();
        dealt
    }
}

impl Guesser {
    pub fn new(run_times: RunTimes) -> Self {
        Self { run_times, pools: HashMap::default() }
    }

    /// In milliseconds from its start, given that it has run `so_far`.
    pub fn guess(
        &mut self,
        queue: &Name,
        given: &[Assignment],
        limit: Option<i64>,
        so_far: i64,
    ) -> Option<(i64, Basis)> {
        let (size, time_limits) = (Size::of(given), limit.is_some());
        let pool = self.pools.entry((queue.clone(), size, time_limits));
        let pool = pool.or_insert_with(|| Pool::new(self.run_times.of(queue), size, time_limits));
        let unit = limit.map_or(1.0, |limit| limit.max(1) as f64);
        let dealt = pool.deal(so_far as f64 / unit).map(|value| (value * unit) as i64);
        let millis = match limit {
            Some(limit) => dealt.map_or(limit, |millis| millis.min(limit)),
            // One that has outlasted them all is given as long again.
            None => dealt.or((!pool.values.is_empty()).then(|| so_far.saturating_mul(2)))?,
        };
        Some((millis, Basis { time_limits, run_times: dealt.is_some() || !time_limits }))
    }
}
