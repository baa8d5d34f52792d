//! The engine's workloads: those that are pending, those that have quota, and the history that orders them.

mod admission_fair_sharing;
mod deferred;
mod eligibility;
mod opportunistic;
mod pending;
mod reserved;

use self::admission_fair_sharing::UsageAverages;
pub use self::admission_fair_sharing::UsageSample;
pub use self::deferred::{DeferredAdmission, DeferredAdmissions};
pub use self::opportunistic::OpportunisticUsage;
pub use self::pending::{Head, Member, MinShortfall, Partition, PendingQueues, Rank};
pub use self::reserved::{Footprint, Part, ReservedInfo, ReservedWorkloads, SurplusPod, Totals};
use crate::config::Config;
use crate::preemption::Rounds;
use crate::rules::Rules;
use crate::{Instant, LocalQueueId, UserId};

#[derive(Default)]
pub struct Workloads {
    pub pending: PendingQueues,
    pub reserved: ReservedWorkloads,
    pub averages: UsageAverages<LocalQueueId>,
    pub user_averages: UsageAverages<UserId>,
    pub rules: Rules,
    pub rounds: Rounds,
}

impl Workloads {
    /// Moves a LocalQueue's pending workloads to their current position under admission fair sharing.
    pub fn update_afs_usage(&mut self, id: &LocalQueueId, config: &Config) {
        let usage = config.afs_settings(id).map(|(afs, weight)| {
            let used = self.averages.weighted_usage(id, afs, self.reserved.local_queue_totals(id), config);
            if weight.0 > 0.0 { used / weight.0 } else { f64::INFINITY }
        });
        self.pending.set_afs_usage(id, usage.unwrap_or_default().into());
    }

    /// Moves a user's pending workloads to their current position, if their queue shares fairly among users.
    pub fn update_user_usage(&mut self, user: &UserId, config: &Config) {
        let afs = config.queue(&user.queue).and_then(|queue| queue.user_fair_sharing.as_ref());
        let usage = afs
            .map(|afs| self.user_averages.weighted_usage(user, afs, self.reserved.user_totals(user), config));
        self.pending.set_user_usage(user, usage.unwrap_or_default().into());
    }

    /// Updates a LocalQueue's average, or forgets it if the LocalQueue is not under admission fair sharing.
    pub fn sample_local_queue(&mut self, id: &LocalQueueId, config: &Config, now: Instant) {
        match config.afs_settings(id) {
            Some((afs, _)) => {
                self.averages.take_sample(id, afs, self.reserved.local_queue_totals(id), config, now)
            }
            None => self.averages.forget(id),
        }
        self.update_afs_usage(id, config);
    }

    /// Updates a user's average, and forgets a user who has no workloads and no recent usage.
    pub fn sample_user(&mut self, user: &UserId, config: &Config, now: Instant) {
        let afs = config.queue(&user.queue).and_then(|queue| queue.user_fair_sharing.as_ref());
        let totals = self.reserved.user_totals(user);
        afs.inspect(|afs| self.user_averages.take_sample(user, afs, totals, config, now));
        let is_idle = totals.is_none() && !self.pending.has_user(user);
        if afs.is_none()
            || is_idle && self.user_averages.sample(user).is_some_and(|it| it.consumed.is_empty())
        {
            self.user_averages.forget(user);
        }
        self.update_user_usage(user, config);
    }
}
