//! The rules by which quota is contended for.

use std::collections::BTreeMap;

use crate::Name;

/// What holds for all queues.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// Turns on fair sharing between ClusterQueues, with these tests for preemption, in order.
    pub fair_sharing: Option<Vec<Strategy>>,
    /// Lets LocalQueues take turns by their recent usage, in the ClusterQueues that ask for it.
    pub recent_usage: Option<Decay>,
    /// Nothing is given quota while any workload that has some is still starting.
    pub one_at_a_time: bool,
}

/// When one queue may preempt another under fair sharing. The preemptor's share includes its new workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Its share is at most what the victim's side is left with.
    AtMostFinalShare,
    /// Its share is below what the victim's side has now.
    BelowInitialShare,
}

/// How usage is averaged over time.
#[derive(Clone, Debug, PartialEq)]
pub struct Decay {
    pub half_life_millis: i64,
    /// How often the averages of idle LocalQueues are brought up to date.
    pub interval_millis: i64,
    /// What the smallest unit of each resource counts for. One that is not listed counts 1.
    pub weights: BTreeMap<Name, f64>,
}

/// The size of a claim on spare quota, relative to its siblings'.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weight(pub f64);

impl Default for Weight {
    fn default() -> Self {
        Self(1.0)
    }
}

/// Whom a queue's workloads may preempt, and how long its own are left alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PreemptionPolicy {
    pub within_queue: Preempts,
    /// Applies to borrowers elsewhere in the tree.
    pub reclaim: Preempts,
    /// Set if a workload that itself borrows may preempt lower priorities, up to this one.
    pub while_borrowing: Option<i32>,
    /// Nobody may preempt a workload of this queue until it has run for this long.
    pub min_runtime_millis: i64,
}

impl PreemptionPolicy {
    pub(crate) fn is_allowed(self) -> bool {
        self.within_queue != Preempts::Never || self.reclaim != Preempts::Never
    }
}

/// Which workloads may be preempted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preempts {
    #[default]
    Never,
    LowerPriority,
    /// Also those of the same priority that queued later.
    LowerOrNewer,
    Any,
}

impl Preempts {
    /// Whether a workload of our priority may preempt any of theirs.
    pub(crate) fn reaches(self, ours: i32, theirs: i32) -> bool {
        match self {
            Self::Never => false,
            Self::LowerPriority => theirs < ours,
            Self::LowerOrNewer => theirs <= ours,
            Self::Any => true,
        }
    }
}

/// When the search for a flavor goes on past one that would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fungibility {
    pub looks_past_borrowing: bool,
    pub looks_past_preempting: bool,
    /// Of two flavors, one that needs victims beats one that needs more borrowing.
    pub prefers_preempting: bool,
}

impl Default for Fungibility {
    fn default() -> Self {
        Self { looks_past_borrowing: false, looks_past_preempting: true, prefers_preempting: false }
    }
}
