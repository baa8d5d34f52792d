//! How long each queue's latest workloads have run.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;

use crate::workload::Assignment;
use crate::{Instant, Name};

/// For each queue.
const MOST_RUNS: usize = 500;

/// By ClusterQueue. A clone is cheap.
#[derive(Clone, Default)]
pub struct RunTimes(HashMap<Name, Arc<Vec<(PastRun, Size)>>>);

/// A workload that ran to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PastRun {
    pub ended_at: Instant,
    pub millis: i64,
    pub time_limit: Option<i64>,
}

/// It is the same for workloads that were given the same amounts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Size(u64);

impl Size {
    pub fn of(pod_sets: &[Assignment]) -> Self {
        let mut hasher = DefaultHasher::new();
        let grants = pod_sets.iter().flat_map(|each| &each.grants);
        grants.for_each(|grant| (&grant.resource, grant.amount).hash(&mut hasher));
        Self(hasher.finish())
    }
}

impl RunTimes {
    /// They may come in any order.
    pub fn record(&mut self, queue: &Name, pod_sets: &[Assignment], run: PastRun) {
        let runs = Arc::make_mut(self.0.entry(queue.clone()).or_default());
        runs.insert(runs.partition_point(|(it, _)| it.ended_at <= run.ended_at), (run, Size::of(pod_sets)));
        // Dropping them one by one would move all the others each time.
        if runs.len() >= MOST_RUNS + MOST_RUNS / 8 {
            runs.drain(..runs.len() - MOST_RUNS);
        }
    }

    /// Forgets all but these queues.
    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.0.retain(|queue, _| exists(queue));
    }

    pub(super) fn of(&self, queue: &str) -> &[(PastRun, Size)] {
        self.0.get(queue).map_or(&[], |runs| &runs[runs.len().saturating_sub(MOST_RUNS)..])
    }
}
