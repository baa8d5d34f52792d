//! Keeping the turns of LocalQueues in step with their recent usage.

use super::Engine;
use crate::Instant;
use crate::catalog::Catalog;
use crate::holders::Holders;
use crate::lines::Turn;
use crate::policy::{Decay, Settings, Weight};
use crate::recent::Recent;
use crate::slots::Slots;
use crate::workload::LocalQueueId;

pub struct Turns<'a> {
    pub settings: &'a Settings,
    pub catalog: &'a Catalog,
    pub recent: &'a Recent,
    pub slots: &'a Slots,
}

impl Turns<'_> {
    /// `None` for a LocalQueue that does not take turns.
    pub fn of(&self, id: &LocalQueueId, holders: &Holders) -> Option<Turn> {
        let (decay, weight) = terms(self.settings, self.catalog, id)?;
        Some(self.recent.turn(id, weight, holders.by_local_queue.get(id), self.slots, decay).into())
    }
}

fn terms<'a>(settings: &'a Settings, catalog: &Catalog, id: &LocalQueueId) -> Option<(&'a Decay, Weight)> {
    let (decay, spec) = (settings.recent_usage.as_ref()?, catalog.local_queues.get(id)?);
    catalog.queues.get(&spec.cluster_queue)?.takes_turns.then_some((decay, spec.weight))
}

impl Engine {
    /// Touches the LocalQueues that have begun or ceased to take turns.
    pub(super) fn review_turns(&mut self) {
        let changed = |id: &&LocalQueueId| {
            terms(&self.settings, &self.catalog, id).is_some() != self.recent.sample(id).is_some()
        };
        self.touched.local_queues.extend(self.catalog.local_queues.keys().filter(changed).cloned());
    }

    /// Samples the LocalQueues that were touched, and all of them once in each interval.
    pub(super) fn sample_usage(&mut self, now: Instant) {
        let Self { settings, catalog, slots, lines, holders, recent, touched, .. } = self;
        if recent.next_tick.is_none_or(|tick| tick <= now) {
            touched.local_queues.extend(recent.tracked().cloned());
            recent.next_tick = None;
        }
        for id in &touched.local_queues {
            match terms(settings, catalog, id) {
                Some((decay, _)) => {
                    recent.advance(id, holders.by_local_queue.get(id), slots, decay, now);
                    recent.next_tick.get_or_insert(now.after(decay.interval_millis.max(1)));
                    touched.queues.extend(catalog.route(id));
                }
                None => recent.forget(id),
            }
            lines
                .set_turn(id, Turns { settings, catalog, recent, slots }.of(id, holders).unwrap_or_default());
        }
    }
}
