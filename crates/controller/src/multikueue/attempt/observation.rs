//! What the manager sees of one attempt on its worker. Each reason here continues the sentence "Worker cluster X ...".

use jiff::SignedDuration;
use roadstead_engine::Name;

use crate::workloads::Workload;

pub enum Observation<'a> {
    /// The first connection since a restart, or since the worker's credentials changed, is still being made.
    Connecting,
    Unreachable,
    /// The worker is connected, but does not list this kind of job, or this namespace.
    CannotList,
    Live(RemoteState<'a>),
}

#[derive(Default)]
pub struct RemoteState<'a> {
    /// The Workload has yet to pass its other admission checks, so it may not be offered.
    pub awaits_other_checks: bool,
    pub offer: Option<&'a Workload>,
    pub rejection: Option<Rejection>,
    /// A dry run has yet to show that the job could be created on the worker.
    pub awaits_dry_run: bool,
    /// A write that creates a copy may yet be applied, or may have been applied and not seen.
    pub copy_may_appear: bool,
    /// A copy exists, or a write that creates one has not been seen yet.
    pub copy_remains: bool,
    pub has_copy: bool,
    pub has_pods: bool,
    pub copy_state: CopyState,
    pub progress: Progress,
    pub dependencies: DependencyState,
    /// kube-scheduler's message, if a pod has been unschedulable for too long and another worker has capacity.
    pub unschedulable: Option<&'a str>,
    /// How long ago the worker's controller last updated any of this manager's offers.
    pub since_last_answer: Option<SignedDuration>,
}

/// Why the worker's API server does not let the offer or the copy be created.
pub enum Rejection {
    OfJob(Name),
    Outage(Name),
}

/// Whether home has stored how much of its work a copy has finished.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    #[default]
    Saved,
    /// Home is up to date, but the copy may yet finish more work.
    Growing,
    Unsaved,
}

/// The state of the objects that the job's pods refer to. They are sent once the offer is admitted.
#[derive(Clone, Default, PartialEq)]
pub enum DependencyState {
    #[default]
    Synced,
    Syncing,
    Refused(String),
}

/// The state of a job's copy. For a pod group, the greatest state of any pod counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CopyState {
    #[default]
    NothingToCreate,
    Ended,
    ToCreate,
    /// A pod that ran on the worker has been deleted.
    Deleted,
    /// A controller on the worker, such as a ReplicaSet's, has made itself the owner of a copy.
    ForeignOwner,
}

impl Observation<'_> {
    /// True if a dry run has to pass before an offer is created.
    pub(super) fn needs_dry_run(&self) -> bool {
        matches!(self, Self::Live(remote) if remote.awaits_dry_run || remote.rejection.is_some())
    }

    /// True if the offer cannot be accepted, however much capacity is freed.
    pub(super) fn can_never_be_accepted(&self) -> bool {
        let Self::Live(RemoteState { offer, dependencies, .. }) = self else { return false };
        offer.is_some_and(|offer| !offer.spec.active || offer.status.is_finished())
            || matches!(dependencies, DependencyState::Refused(_))
    }
}
