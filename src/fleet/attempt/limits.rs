//! How much patience an attempt has with its worker.

use jiff::SignedDuration;
use roadstead_api::policy::{Dispatcher, OnWorkerLost};

use crate::admission::Workload;
use crate::model::fleet::{Cordon, Terms};

/// That of a pod that does not say.
const USUAL_GRACE_SECONDS: i64 = 30;
/// The worker's clock is taken to run no slower than ours by more than one part in so many.
const DRIFT: i32 = 100;

pub struct Limits {
    pub by_bidding: bool,
    /// The worker is not known to have room.
    pub on_trial: bool,
    pub cordoned: bool,
    pub draining: bool,
    pub fenced: bool,
    /// How long a placed job's worker may be out of reach before the job is given up there, if it ever is.
    pub lost_after: Option<SignedDuration>,
}

impl Limits {
    pub fn new(home: &Workload, terms: &Terms, cordon: Option<Cordon>, on_trial: bool) -> Self {
        let lease = home.status.placement.as_ref().and_then(|placement| placement.lease_seconds);
        // It is the lease that the job was sent with that counts, whatever the policy has become since.
        let lost_after = match (terms.on_lost, lease) {
            (OnWorkerLost::Wait, _) | (OnWorkerLost::Fence, None) => None,
            (OnWorkerLost::Rerun, None) => Some(terms.lost_timeout),
            (_, Some(seconds)) => until_stopped(home, seconds, terms.fence_margin),
        };
        Self {
            by_bidding: terms.dispatcher != Dispatcher::Best,
            on_trial,
            cordoned: cordon.is_some(),
            draining: cordon == Some(Cordon::Draining),
            fenced: lease.is_some(),
            lost_after,
        }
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
