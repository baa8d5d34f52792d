//! The queues that a pass wants evaluated again, though no event may come.

use std::collections::BTreeMap;

use crate::{Instant, Name};

/// When to requeue each queue: for example when a minimum runtime ends, or a backfill reservation is due.
#[derive(Default)]
pub struct Timers(BTreeMap<Name, Instant>);

impl Timers {
    pub fn requeue_at(&mut self, queue: &Name, at: Instant) {
        self.0.entry(queue.clone()).and_modify(|first| *first = at.min(*first)).or_insert(at);
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<Name> {
        self.0.extract_if(.., |_, at| *at <= now).map(|(queue, _)| queue).collect()
    }

    pub fn next(&self) -> Option<Instant> {
        self.0.values().copied().min()
    }
}
