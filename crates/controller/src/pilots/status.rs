//! What a PilotPool's status says.

use jiff::Timestamp;
use roadstead_api::pilots::{Mode, PilotPoolStatus};
use roadstead_model::cluster::{Lane, Stored, Write};
use roadstead_model::messages::{Reason, counted};

use super::pool::{Hindrance, Pool};
use super::supply::most_pilots;
use crate::conditions::{active_condition, condition};
use crate::config_cache::ConfigCache;

const POOL_REACHABLE: &str = "PoolReachable";

impl Pool {
    pub fn status(&self, cache: &ConfigCache, now: Timestamp) -> PilotPoolStatus {
        let (Stored { meta, status, .. }, is_by_demand) =
            (&self.stored, self.stored.spec.mode == Mode::Demand);
        let mut conditions = status.conditions.clone();
        active_condition(&mut conditions, self.state(cache), meta, now);
        if let Some(state @ (Ok(Reason { reason, message }) | Err(Reason { reason, message }))) =
            &self.lookout.state
        {
            conditions.set(condition(POOL_REACHABLE, state.is_ok(), reason, message, meta, now));
        }
        let rounded = |hours: f64| (hours * 1e4).round() / 1e4;
        PilotPoolStatus {
            conditions,
            demand: self.lookout.demand.clone().filter(|_| is_by_demand),
            waiting: self.waiting,
            running: self.running,
            claimed: self.health.claimed,
            cpu_hours: rounded(self.record.cpu_hours),
            gpu_hours: rounded(self.record.gpu_hours),
            counted_until: self.record.counted_until.map(Into::into),
            failures: self.record.failures.clone(),
        }
    }

    fn state(&self, cache: &ConfigCache) -> Result<Reason, Reason> {
        let Stored { meta, spec, .. } = &self.stored;
        self.footing.clone()?;
        if most_pilots(&spec.limits) == 0 {
            return Err(Reason::new("Paused", "Its spec.limits.pilots is 0."));
        }
        if let Some((failures, retry_at)) = self.record.backing_off().zip(self.record.retry_at()) {
            let (count, latest) = (counted(failures.count as usize, "pilot"), &failures.message);
            return Err(Reason::new(
                "BackingOff",
                format!("{count} failed in a row. One more is tried from {retry_at}. {latest}"),
            ));
        }
        let queue =
            cache.local_queues.get(&meta.key.sibling(&spec.queue_name)).map(|it| &*it.spec.cluster_queue);
        let is_opportunistic =
            queue.and_then(|it| cache.queue_policies.get(it)).is_some_and(|it| it.spec.opportunistic);
        match (&self.lookout.state, spec.mode) {
            (Some(Err(_)), Mode::Demand) => {
                Err(Reason::new("PoolUnreachable", format!("See its condition {POOL_REACHABLE}.")))
            }
            _ if let Some((pilot, Some(cause))) = &self.health.stuck => Ok(Reason::new(
                "NotStarting",
                format!(
                    "Pilot {} has quota, and does not start: {}.",
                    pilot.name(),
                    cause.trim_end_matches('.')
                ),
            )),
            _ if let Some(why) = self.health.why_unclaimed => {
                Ok(Reason::new("NotClaimed", format!("Its pilots start, and get no jobs. {why}")))
            }
            _ if is_opportunistic => Ok(self.progress()),
            _ => Ok(Reason::new(
                "NotOpportunistic",
                format!(
                    "Its pilots compete as any job does. Give ClusterQueue {:?} a QueuePolicy with opportunistic: true.",
                    queue.unwrap_or_default()
                ),
            )),
        }
    }

    fn progress(&self) -> Reason {
        let Some(Hindrance { message, is_lasting }) = &self.hindrance else {
            return Reason::new("Ready", "Its pilots use what is idle.");
        };
        let reason = if *is_lasting { "NotAdmissible" } else { "Ready" };
        Reason::new(reason, format!("No pilot runs now. The oldest that waits is told: {message}"))
    }

    pub fn status_write(&self, cache: &ConfigCache, now: Timestamp) -> Option<Write> {
        let status = self.status(cache, now);
        (status != self.stored.status).then(|| Write::replace_status(Lane::Status, &self.stored.meta, status))
    }
}
