//! The workloads that a pass wants evaluated again, though no event may come.

use std::collections::BTreeMap;

use crate::{Instant, Name, Shape};

#[derive(Default)]
pub struct Timers {
    /// When to requeue each queue: for example when a minimum runtime ends, or a backfill reservation is due.
    queues: BTreeMap<Name, Instant>,
    /// The shapes to requeue at the next decision. They were inadmissible only because of a set-aside that has ended.
    shapes: Vec<Shape>,
}

impl Timers {
    pub fn requeue_at(&mut self, queue: &Name, at: Instant) {
        self.queues.entry(queue.clone()).and_modify(|first| *first = at.min(*first)).or_insert(at);
    }

    pub fn requeue_soon(&mut self, shape: Shape) {
        self.shapes.push(shape);
    }

    pub fn take_due(&mut self, now: Instant) -> (Vec<Name>, Vec<Shape>) {
        let queues = self.queues.extract_if(.., |_, at| *at <= now).map(|(queue, _)| queue);
        (queues.collect(), std::mem::take(&mut self.shapes))
    }

    pub fn next(&self, now: Instant) -> Option<Instant> {
        self.queues.values().copied().chain(self.shapes.first().map(|_| now)).min()
    }
}
