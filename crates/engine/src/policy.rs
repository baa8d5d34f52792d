//! Policies for fair sharing, preemption and flavor fungibility.

use std::collections::BTreeMap;

use crate::Name;

/// The settings that apply to all queues.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// Turns on fair sharing between ClusterQueues, with these preemption strategies in order.
    pub fair_sharing: Option<Vec<FairSharingStrategy>>,
    /// Turns on admission fair sharing between LocalQueues, in the ClusterQueues that ask for it.
    pub admission_fair_sharing: Option<AdmissionFairSharing>,
    /// `waitForPodsReady.blockAdmission`: no workload gets quota while another has quota and pods that are not ready.
    pub block_admission: bool,
}

/// The test for preempting under fair sharing. The preemptor's share includes its new workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FairSharingStrategy {
    /// The preemptor's share is at most the share that the victim's subtree is left with.
    LessThanOrEqualToFinalShare,
    /// The preemptor's share is below the share that the victim's subtree has now.
    LessThanInitialShare,
}

/// How admission fair sharing averages usage over time.
#[derive(Clone, Debug, PartialEq)]
pub struct AdmissionFairSharing {
    pub half_life_millis: i64,
    /// How often the averages of idle LocalQueues are updated.
    pub interval_millis: i64,
    /// The weight of the smallest unit of each resource. A resource that is not listed weighs 1.
    pub weights: BTreeMap<Name, f64>,
}

/// The fair sharing weight of a queue or cohort, relative to its siblings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weight(pub f64);

impl Default for Weight {
    fn default() -> Self {
        Self(1.0)
    }
}

/// Whom a ClusterQueue's workloads may preempt, and how long they are safe from preemption themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PreemptionPolicy {
    pub within_queue: Preempts,
    /// `reclaimWithinCohort`, which applies to borrowers elsewhere in the cohort tree.
    pub reclaim: Preempts,
    /// `borrowWithinCohort`: a workload that itself borrows may preempt lower priorities, up to this threshold.
    pub while_borrowing: Option<i32>,
    /// Nobody may preempt a workload of this queue until the workload has run for this long.
    pub min_runtime_millis: i64,
}

impl PreemptionPolicy {
    pub(crate) fn is_enabled(self) -> bool {
        self.within_queue != Preempts::Never || self.reclaim != Preempts::Never
    }
}

/// Which workloads may be preempted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preempts {
    #[default]
    Never,
    LowerPriority,
    /// Lower priorities, and workloads of the same priority that queued later.
    LowerOrNewer,
    Any,
}

impl Preempts {
    /// Returns whether a preemptor of one priority may preempt some workload of the victim's priority.
    pub(crate) fn allows(self, preemptor: i32, victim: i32) -> bool {
        match self {
            Self::Never => false,
            Self::LowerPriority => victim < preemptor,
            Self::LowerOrNewer => victim <= preemptor,
            Self::Any => true,
        }
    }
}

/// When the flavor assigner tries the next flavor, though the current flavor is usable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlavorFungibility {
    /// `whenCanBorrow` is `TryNextFlavor`.
    pub next_if_borrowing: bool,
    /// `whenCanPreempt` is `TryNextFlavor`.
    pub next_if_preempting: bool,
    /// A flavor that needs victims beats a flavor that needs more borrowing.
    pub prefers_preempting: bool,
}

impl Default for FlavorFungibility {
    fn default() -> Self {
        Self { next_if_borrowing: false, next_if_preempting: true, prefers_preempting: false }
    }
}
