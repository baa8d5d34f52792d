//! Builds a PilotPool's status.

use jiff::Timestamp;
use roadstead_api::meta::ACTIVE;
use roadstead_api::pilots::{Mode, PilotPoolStatus};
use roadstead_model::cluster::{Lane, Stored, Write};
use roadstead_model::messages::{Reason, counted};

use super::pool::scaling::max_pilots;
use super::pool::{PendingReason, Pool};
use crate::conditions::{ConditionState, from_state};
use crate::config_cache::ConfigCache;

const POOL_REACHABLE: &str = "PoolReachable";

impl Pool {
    pub fn status(&self, cache: &ConfigCache, now: Timestamp) -> PilotPoolStatus {
        let Stored { meta, spec, status } = &self.stored;
        let mut conditions = status.conditions.clone();
        conditions.set(from_state(ACTIVE, &self.active_state(cache), meta, now));
        if let Some(state) = &self.probes.reachable {
            conditions.set(from_state(POOL_REACHABLE, state, meta, now));
        }
        let rounded = |hours: f64| (hours * 1e4).round() / 1e4;
        PilotPoolStatus {
            conditions,
            demand: self.probes.demand.clone().filter(|_| spec.mode == Mode::Demand),
            waiting: self.waiting,
            running: self.running,
            claimed: self.health.claimed,
            cpu_hours: rounded(self.history.cpu_hours),
            gpu_hours: rounded(self.history.gpu_hours),
            counted_until: self.history.counted_until.map(Into::into),
            failures: self.history.failures.clone(),
        }
    }

    fn active_state(&self, cache: &ConfigCache) -> ConditionState {
        let Stored { meta, spec, .. } = &self.stored;
        self.runs.clone()?;
        if max_pilots(&spec.limits) == 0 {
            return Err(Reason::new("Paused", "No pilots are started, because spec.limits.pilots is 0."));
        }
        if let Some((failures, retry_at)) = self.history.backing_off().zip(self.history.retry_at()) {
            let (count, latest) = (counted(failures.count as usize, "pilot"), &failures.message);
            let message = format!("{count} failed in a row. One more is tried from {retry_at}. {latest}");
            return Err(Reason::new("BackingOff", message));
        }
        let queue =
            cache.local_queues.get(&meta.key.sibling(&spec.queue_name)).map(|it| &*it.spec.cluster_queue);
        let is_opportunistic =
            queue.and_then(|it| cache.queue_policies.get(it)).is_some_and(|it| it.spec.opportunistic);
        if spec.mode == Mode::Demand && matches!(self.probes.reachable, Some(Err(_))) {
            Err(Reason::new("PoolUnreachable", format!("See the condition {POOL_REACHABLE}.")))
        } else if let Some((pilot, Some(cause))) = &self.health.stuck {
            let (pilot, cause) = (pilot.name(), cause.trim_end_matches('.'));
            Ok(Reason::new("NotStarting", format!("Pilot {pilot} has quota, and does not start: {cause}.")))
        } else if let Some(cause) = self.health.why_unclaimed {
            Ok(Reason::new("NotClaimed", format!("The pilots start, and get no jobs. {cause}")))
        } else if is_opportunistic {
            Ok(self.progress())
        } else {
            let queue = queue.unwrap_or_default();
            let advice = format!("Give ClusterQueue {queue:?} a QueuePolicy with opportunistic: true.");
            Ok(Reason::new("NotOpportunistic", format!("The pilots compete as any job does. {advice}")))
        }
    }

    fn progress(&self) -> Reason {
        let Some(PendingReason { message, is_permanent }) = &self.pending_reason else {
            return Reason::new("Ready", "The pilots use idle capacity.");
        };
        let reason = if *is_permanent { "NotAdmissible" } else { "Ready" };
        Reason::new(reason, format!("No pilot runs now. The oldest waiting pilot is pending: {message}"))
    }

    pub fn status_write(&self, cache: &ConfigCache, now: Timestamp) -> Option<Write> {
        let status = self.status(cache, now);
        (status != self.stored.status).then(|| Write::replace_status(Lane::Status, &self.stored.meta, status))
    }
}
