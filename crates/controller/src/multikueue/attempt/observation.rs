//! The inputs for evaluating an attempt: what the manager sees of it on its worker, and its limits. Each reason here
//! continues the sentence "Worker cluster X ...".

use jiff::SignedDuration;
use roadstead_api::policy::OnWorkerLost;
use roadstead_engine::Name;
use roadstead_model::fleet::FleetSettings;

use crate::multikueue::tasks::ClaimSpecs;
use crate::workloads::Workload;

/// Kubernetes' default `terminationGracePeriodSeconds`.
const DEFAULT_GRACE_SECONDS: i64 = 30;
/// A worker's clock is assumed to be slow by at most one part in this many.
const CLOCK_DRIFT_DIVISOR: i32 = 100;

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
    /// The pods claim devices, so the worker may have answered before it had their claims.
    pub has_claims: bool,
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

/// Whether the home cluster has stored how much of its work a copy has finished.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    #[default]
    Saved,
    /// The home cluster is up to date, but the copy may yet finish more work.
    Growing,
    Unsaved,
}

/// The dependencies that have been sent for one offer.
pub struct SentDependencies {
    /// The offer's UID.
    pub offer: String,
    pub stage: DependencyStage,
    pub claims: ClaimSpecs,
    pub state: DependencyState,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DependencyStage {
    /// Until the offer is admitted, only the claims for devices are sent.
    Claims,
    All,
}

/// The state of the objects that the job's pods refer to.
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

/// Whether the job may be placed on its worker, and when an unreachable worker is given up.
#[derive(Default)]
pub struct Limits {
    /// The fleet's dispatcher offers a job to several workers, and the first to admit it wins.
    pub workers_compete: bool,
    /// The worker is not known to have capacity.
    pub is_trial: bool,
    /// Why the job may not be placed on the worker. It continues the sentence "Worker cluster X ...".
    pub ineligible: Option<&'static str>,
    pub draining: bool,
    /// An administrator has given the worker up as lost.
    pub given_up: bool,
    pub fenced: bool,
    /// The worker has yet to show that it fences, or another worker may have the job.
    pub defers_placement: bool,
    /// How long a placed job's worker may be unreachable before the job runs elsewhere. `None` is for ever.
    pub lost_after: Option<SignedDuration>,
}

impl Limits {
    /// Returns the limits that do not depend on the worker's state.
    pub fn new(home: &Workload, settings: &FleetSettings, may_run_twice: bool) -> Self {
        let lease = home.status.placement.as_ref().and_then(|placement| placement.lease_seconds);
        // `Wait`, the default, never requeues, whatever `workerLostTimeout` is. Otherwise a job that was sent with a
        // lease is requeued once the worker must have stopped it, and under `Rerun` any other after that timeout.
        let lost_after = match (if may_run_twice { OnWorkerLost::Rerun } else { settings.on_lost }, lease) {
            (OnWorkerLost::Wait, _) | (OnWorkerLost::Fence, None) => None,
            (OnWorkerLost::Rerun, None) => Some(settings.lost_timeout),
            (_, Some(seconds)) => fence_timeout(home, seconds, settings.fence_margin),
        };
        let workers_compete = settings.dispatch.workers_compete();
        Self { workers_compete, fenced: lease.is_some(), lost_after, ..Self::default() }
    }
}

/// Returns how long after the connection is lost a fenced job is sure to have no pod left.
fn fence_timeout(home: &Workload, lease_seconds: i64, margin: SignedDuration) -> Option<SignedDuration> {
    let specs = home.spec.pod_sets.iter().map(|pod_set| pod_set.template.spec().ok());
    let periods = specs.map(|spec| spec?.termination_grace_period_seconds);
    let grace = periods.map(|seconds| seconds.unwrap_or(DEFAULT_GRACE_SECONDS)).max().unwrap_or(0);
    let by_worker_clock = SignedDuration::from_secs(lease_seconds.max(0).checked_add(grace.max(0))?);
    let drift = SignedDuration::from_secs((by_worker_clock / CLOCK_DRIFT_DIVISOR).as_secs() + 1);
    by_worker_clock.checked_add(drift)?.checked_add(margin)
}
