//! How much patience an attempt has with its worker.

use jiff::SignedDuration;
use roadstead_api::policy::OnWorkerLost;
use roadstead_model::fleet::FleetSettings;

use crate::workloads::Workload;

/// That of a pod that does not say.
const USUAL_GRACE_SECONDS: i64 = 30;
/// The worker's clock is taken to run no slower than ours by more than one part in so many.
const DRIFT: i32 = 100;

#[derive(Default)]
pub struct Limits {
    pub by_bidding: bool,
    /// The worker is not known to have room.
    pub on_trial: bool,
    /// Why it may not be placed there, to follow the worker's name.
    pub obstacle: Option<&'static str>,
    pub draining: bool,
    /// An administrator has given the worker up as lost.
    pub given_up: bool,
    pub fenced: bool,
    /// It may not be placed yet: the worker has yet to show that it fences, or another worker may have the job.
    pub in_doubt: bool,
    /// How long a placed job's worker may be out of reach before the job is given up there, if it ever is.
    pub lost_after: Option<SignedDuration>,
}

impl Limits {
    /// Those that do not depend on how the worker stands.
    pub fn new(home: &Workload, terms: &FleetSettings, may_run_twice: bool) -> Self {
        let lease = home.status.placement.as_ref().and_then(|placement| placement.lease_seconds);
        // It is the lease that the job was sent with that counts, whatever the policy has become since.
        let lost_after = match (if may_run_twice { OnWorkerLost::Rerun } else { terms.on_lost }, lease) {
            (OnWorkerLost::Wait, _) | (OnWorkerLost::Fence, None) => None,
            (OnWorkerLost::Rerun, None) => Some(terms.lost_timeout),
            (_, Some(seconds)) => until_stopped(home, seconds, terms.fence_margin),
        };
        let by_bidding = terms.dispatch.workers_compete();
        Self { by_bidding, fenced: lease.is_some(), lost_after, ..Self::default() }
    }
}

/// How long after the last renewal that could have landed a fenced job is sure to have no pod left.
fn until_stopped(home: &Workload, lease_seconds: i64, margin: SignedDuration) -> Option<SignedDuration> {
    let asked = home.spec.pod_sets.iter().map(|it| it.template.spec().ok()?.termination_grace_period_seconds);
    let grace = asked.map(|seconds| seconds.unwrap_or(USUAL_GRACE_SECONDS)).max().unwrap_or(0);
    let by_its_clock = SignedDuration::from_secs(lease_seconds.max(0).checked_add(grace.max(0))?);
    let drift = SignedDuration::from_secs((by_its_clock / DRIFT).as_secs() + 1);
    by_its_clock.checked_add(drift)?.checked_add(margin)
}
