//! Decides which workloads may run, and where.
//!
//! [`Event`]s go in through [`Engine::apply`]. [`Engine::decide`] takes the time and returns an [`Outcome`]. The engine
//! has no clock, no I/O and no randomness, so the controller, the simulator and the tests all drive the same code.
//!
//! A decision counts from the moment it is made. To undo a quota reservation, send an [`Event::Workload`] that has the
//! workload as pending. A victim keeps its quota until an event describes the victim as pending or deleted.
//!
//! | Module | Job |
//! |---|---|
//! | `engine` | Applies events, resizes elastic workloads, picks the cohort trees to schedule, and answers queries |
//! | `scheduler` | One scheduling pass and its admission cycles. Start reading here |
//! | `flavor_assigner`, `preemption`, `backfill` | What a workload gets, whom it evicts, and what is kept for it |
//! | `rules`, `advance` | Limits, budgets and dependencies, and advance reservations |
//! | `config` | ClusterQueues, cohorts and flavors, with their references resolved |
//! | `workloads` | Pending and inadmissible workloads, workloads with quota, and admission fair sharing |
//! | `quota` | Borrowing, lending and the dominant resource share |
//! | `capacity` | Physical capacity: worker clusters, and topology-aware scheduling on this cluster's nodes |
//! | `ledger`, `set_aside` | The undo log over quota and capacity, and amounts that some workloads may not use |
//! | `simulator`, `forecast` | The engine in virtual time, and start estimates |
//!
//! The other modules define the public input and output types.

mod advance;
mod backfill;
mod backoff;
mod calendar;
mod capacity;
mod config;
mod diagnosis;
mod elastic;
mod engine;
mod event;
mod flavor_assigner;
mod fleet;
mod forecast;
mod ineligibility;
mod labels;
mod ledger;
mod policy;
mod preemption;
mod quota;
mod reason;
mod rules;
mod scheduler;
mod set_aside;
mod simulator;
mod site_policy;
mod spec;
mod topology;
mod workload;
mod workloads;

pub use advance::{AdvanceReservationReport, Overlap, ReservationObstacle, ReservationProblem};
pub use backfill::BackfillReservation;
pub use backoff::Backoff;
pub use calendar::*;
pub use capacity::{CapacityAmounts, CapacityKey, NodeReplacement, Placement, ReplacementRequest};
pub use diagnosis::*;
pub use elastic::*;
pub use engine::{CohortReport, Engine, Report, ResourceReport};
pub use event::*;
pub use fleet::*;
pub use forecast::{EngineSnapshot, Estimate, EstimateBasis, Forecast, PastRun, RunTimes};
pub use ineligibility::*;
pub use labels::*;
pub use policy::*;
pub use quota::DominantResourceShare;
pub use reason::*;
pub use rules::{BudgetBalance, BudgetReport};
pub use simulator::*;
pub use site_policy::*;
pub use spec::*;
pub use topology::*;
pub use workload::*;
pub use workloads::UsageSample;

/// The name of an object. A workload's name is `namespace/name`.
pub type Name = std::sync::Arc<str>;

/// An exact amount of a resource, in its smallest unit.
pub type Amount = i128;

/// A moment, in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(pub i64);

impl Instant {
    fn after(self, millis: i64) -> Self {
        Self(self.0.saturating_add(millis))
    }
}

/// Clamps an amount as it enters the engine. The bound is far above any Kubernetes quantity, and so far below the
/// limit of [`Amount`] that no number of workloads or queues can make a sum overflow.
fn bounded(amount: Amount) -> Amount {
    amount.clamp(0, 1 << 88)
}

/// Converts like `as f64`, which is several times slower from 128 bits than from 64.
fn to_f64(amount: Amount) -> f64 {
    #[cold]
    #[inline(never)]
    fn wide(amount: Amount) -> f64 {
        amount as f64
    }
    i64::try_from(amount).map_or_else(|_| wide(amount), |narrow| narrow as f64)
}

/// Returns the value that a short list of named values has for a name.
fn lookup<'a, T>(entries: &'a [(Name, T)], name: &str) -> Option<&'a T> {
    entries.iter().find(|(key, _)| **key == *name).map(|(_, value)| value)
}
