//! Decides which workloads may run, and where.
//!
//! [`Event`]s go in through [`Engine::apply`]; [`Engine::decide`] takes the time and returns an [`Outcome`].
//! There is no clock, no I/O and no chance in here, so the same input always gives the same output, and the
//! controller, a simulation and a test all drive the same code.
//!
//! A decision counts from the moment it is made. To take one back, describe the workload as it was before.
//! A preempted workload keeps its quota until it is described as waiting, or as gone.

mod backfill;
mod backoff;
mod catalog;
mod diagnosis;
mod engine;
mod event;
mod fleet;
mod forecast;
mod guests;
mod holders;
mod holds;
mod labels;
mod layout;
mod ledger;
mod lines;
mod playback;
mod policy;
mod proposal;
mod quota;
mod recent;
mod room;
mod run;
mod set_aside;
mod slots;
mod spec;
mod topology;
mod totals;
mod victims;
mod why;
mod workload;

pub use backfill::Booking;
pub use backoff::Backoff;
pub use diagnosis::{Diagnosis, FlavorTrial, Occupant, Stance};
pub use engine::Engine;
pub use event::{Event, Grounds, Offer, Outcome, Preemption, Reservation};
pub use fleet::{
    Bar, Berth, Berths, ClusterSpec, FleetMember, FleetSpec, Insight, Outage, Portion, Preference, Spread,
    Weights, Wishes, WorkerQueues,
};
pub use forecast::{Basis, Estimate, Forecast, PastRun, RunTimes, Snapshot};
pub use labels::{Labels, Operator, Requirement, Taint, Toleration};
pub use playback::{Playback, Script, Stop};
pub use policy::{Decay, Fungibility, PreemptionPolicy, Preempts, Settings, Strategy, Weight};
pub use quota::Share;
pub use recent::Sample;
pub use room::{Needs, Place, Repair};
pub use spec::{
    CheckRule, CheckSpec, CohortSpec, FlavorQuota, FlavorSpec, Halt, LocalQueueSpec, PODS, QueueSpec, Quota,
    ResourceGroup,
};
pub use topology::{Closeness, Extent, HOSTNAME, NodeSpec, Seating, Seats, Slice, TerminatingPods};
pub use totals::{CohortReport, Report, SlotReport};
pub use why::{Cramped, Inactive, Limit, Misfit, Mismatch, Refusal, Restraint, Unavailable, Why};
pub use workload::{
    Assignment, Grant, Holding, LocalQueueId, PodSet, Runs, Shape, Tenure, Waiting, Workload,
};

/// The name of an object. A workload's is `namespace/name`.
pub type Name = std::sync::Arc<str>;

/// An exact amount of a resource, in its smallest unit.
pub type Amount = i128;

/// Amounts are held within this as they enter. It is far above any quantity that Kubernetes can spell, and
/// so far below the limit of [`Amount`] that no number of workloads or queues can make a sum overflow.
const MAX_AMOUNT: Amount = 1 << 88;

fn bounded(amount: Amount) -> Amount {
    amount.clamp(0, MAX_AMOUNT)
}

/// A moment, in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(pub i64);

impl Instant {
    fn after(self, millis: i64) -> Self {
        Self(self.0.saturating_add(millis))
    }
}

/// The same as `as f64`, which is several times slower from 128 bits than from 64.
fn roughly(amount: Amount) -> f64 {
    #[cold]
    #[inline(never)]
    fn wide(amount: Amount) -> f64 {
        amount as f64
    }
    i64::try_from(amount).map_or_else(|_| wide(amount), |narrow| narrow as f64)
}
