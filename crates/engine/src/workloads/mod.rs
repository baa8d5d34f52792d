//! The engine's workloads: those that are pending, those that have quota, and the history that orders them.

mod admission_fair_sharing;
mod deferred;
mod opportunistic;
mod pending;
mod reserved;

use self::admission_fair_sharing::UsageAverages;
pub use self::admission_fair_sharing::UsageSample;
pub use self::deferred::{DeferredAdmission, DeferredAdmissions};
pub use self::opportunistic::OpportunisticUsage;
pub use self::pending::{Head, MinShortfall, PendingQueues, Rank};
pub use self::reserved::{Footprint, Part, ReservedInfo, ReservedWorkloads, SurplusPod, Totals};
use crate::LocalQueueId;
use crate::config::Config;
use crate::preemption::Rounds;

#[derive(Default)]
pub struct Workloads {
    pub pending: PendingQueues,
    pub reserved: ReservedWorkloads,
    pub averages: UsageAverages,
    pub rounds: Rounds,
}

impl Workloads {
    /// Moves a LocalQueue's pending workloads to their current position under admission fair sharing.
    pub fn update_afs_usage(&mut self, id: &LocalQueueId, config: &Config) {
        let usage = self.averages.weighted_usage(id, &self.reserved, config);
        self.pending.set_afs_usage(id, usage.unwrap_or_default().into());
    }
}
