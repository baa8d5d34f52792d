//! The types of elastic workloads, which change size while they run.
//!
//! An elastic job has a chain of workloads, its *slices*, and each slice is for the job's whole size. One slice is
//! *current*. To grow, the job submits a larger slice that replaces it. To shrink, the current slice gets smaller.

use crate::{Name, PendingWorkload, PodSet, ReservedWorkload, ResourceAssignment};

/// One slice of an elastic job, at its whole size.
#[derive(Clone, Debug, PartialEq)]
pub enum WorkloadSlice {
    /// The job's pods run under this slice.
    Current { whole: ReservedWorkload, shrinkable: Vec<ShrinkablePodSet> },
    /// A replacement that wants quota. Only the pods that it adds have to fit.
    Pending { whole: PendingWorkload, replaces: Name },
    /// A replacement that has quota, and is not current yet. It is charged only for what it adds.
    Reserved { whole: ReservedWorkload, replaces: Name },
}

/// A pod set from which a preemptor may take single pods, without evicting the workload.
#[derive(Clone, Debug, PartialEq)]
pub struct ShrinkablePodSet {
    pub pod_set: PodSet,
    /// The fewest pods that a preemptor has to leave.
    pub min: u32,
    /// How many pods remain once the shrinking that preemptors have asked for is done, if they have asked for any.
    pub shrinks_to: Option<u32>,
}

/// Ties the pods that a replacement adds to a pod set to the pods that run already.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Growth {
    /// The current slice, which is never a victim of its own replacement.
    pub of: Name,
    pub queue: Name,
    /// The job runs on idle capacity only, since a budget was spent.
    pub is_opportunistic: bool,
    /// The worker that runs the job, if any.
    pub cluster: Option<Name>,
    /// What the pod set has already.
    pub resources: Vec<ResourceAssignment>,
    /// The leaf domains of the pod set's topology assignment.
    pub leaves: Vec<Name>,
}
