//! How long each queue's latest workloads have run.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;

use crate::{Instant, Name, PodSetAssignment};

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
pub struct Size(u64);

impl Size {
    pub fn of(pod_sets: &[PodSetAssignment]) -> Self {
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

    pub(super) fn of(&self, queue: &str) -> &[(PastRun, Size)] {
        self.0.get(queue).map_or(&[], |runs| &runs[runs.len().saturating_sub(MAX_RUNS_PER_QUEUE)..])
    }
}
