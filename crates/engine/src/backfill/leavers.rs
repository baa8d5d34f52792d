//! The workloads that hold quota, in the order in which they are expected to give it up.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::Peekable;
use std::sync::Arc;

use crate::Instant;
use crate::holders::{Footprint, Holder, Holders};
use crate::layout::Queue;
use crate::quota::NodeId;

/// Lower leaves first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Horizon {
    By(Instant),
    /// It has no limit. Of such workloads, those that have run long tend to run on.
    Open {
        priority: i32,
        started: Reverse<Instant>,
    },
    /// It has yet to start, and nobody knows when it will end.
    Last,
}

impl Horizon {
    fn of(Holder { tenure, .. }: &Holder) -> Self {
        let open = Self::Open { priority: tenure.priority, started: Reverse(tenure.reserved_at) };
        tenure.ends_by().map_or(open, Self::By)
    }

    pub fn instant(self) -> Option<Instant> {
        if let Self::By(end) = self { Some(end) } else { None }
    }
}

#[derive(Clone, Copy)]
pub struct Leaver<'a> {
    pub horizon: Horizon,
    pub queue: NodeId,
    pub footprint: &'a Arc<Footprint>,
}

type Source<'a> = Peekable<Box<dyn Iterator<Item = &'a Arc<Holder>> + 'a>>;

/// They are found as they are needed: most searches end after the first few.
pub struct Leavers<'a> {
    found: Vec<Leaver<'a>>,
    sources: Vec<(NodeId, Source<'a>)>,
    /// The next of each source.
    next: BinaryHeap<Reverse<(Horizon, usize)>>,
}

impl<'a> Leavers<'a> {
    pub fn new(queues: impl Iterator<Item = &'a Queue>, holders: &'a Holders) -> Self {
        let source = |queue: &Queue| {
            let unlimited = holders.of(&queue.name).filter(|holder| holder.tenure.time_limit.is_none());
            let all: Box<dyn Iterator<Item = _>> = Box::new(holders.limited(&queue.name).chain(unlimited));
            (queue.node, all.peekable())
        };
        let mut leavers =
            Self { found: Vec::new(), sources: queues.map(source).collect(), next: BinaryHeap::new() };
        (0..leavers.sources.len()).for_each(|index| leavers.look_into(index));
        leavers
    }

    fn look_into(&mut self, source: usize) {
        self.next.extend(self.sources[source].1.peek().map(|holder| Reverse((Horizon::of(holder), source))));
    }

    pub fn get(&mut self, index: usize) -> Option<Leaver<'a>> {
        while self.found.len() <= index {
            let Reverse((horizon, source)) = self.next.pop()?;
            let (queue, holders) = &mut self.sources[source];
            self.found.push(Leaver { horizon, queue: *queue, footprint: &holders.next()?.footprint });
            self.look_into(source);
        }
        self.found.get(index).copied()
    }
}
