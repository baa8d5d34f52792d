//! The limits on an attempt: whether the job may be placed on its worker, and when an unreachable worker is given up.

use jiff::SignedDuration;
use roadstead_api::policy::OnWorkerLost;
use roadstead_model::fleet::FleetSettings;

use crate::workloads::Workload;

/// Kubernetes' default `terminationGracePeriodSeconds`.
const DEFAULT_GRACE_SECONDS: i64 = 30;
/// A worker's clock is assumed to be slow by at most one part in this many.
const CLOCK_DRIFT_DIVISOR: i32 = 100;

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
        // The lease that the job was sent with counts, whatever the policy has become since.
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
