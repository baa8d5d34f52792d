//! The workloads that have quota, in the order in which they are expected to release it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::Peekable;
use std::sync::Arc;

use crate::config::Queue;
use crate::quota::VertexId;
use crate::workloads::{Footprint, ReservedInfo, ReservedWorkloads};
use crate::{Instant, ReservationState};

/// When a workload is expected to end. Lower ends first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExpectedEnd {
    By(Instant),
    /// The workload has no time limit. Of such workloads, those that have run long tend to run on.
    NoLimit(i32, Reverse<Instant>),
    /// The workload has yet to start, and its end is unknown.
    Last,
}

impl ExpectedEnd {
    fn of(state: &ReservationState) -> Self {
        state.ends_by().map_or(Self::NoLimit(state.priority, Reverse(state.reserved_at)), Self::By)
    }

    pub fn instant(self) -> Option<Instant> {
        if let Self::By(end) = self { Some(end) } else { None }
    }
}

#[derive(Clone, Copy)]
pub struct Completion<'a> {
    pub end: ExpectedEnd,
    pub queue: VertexId,
    pub footprint: &'a Arc<Footprint>,
}

type Source<'a> = Peekable<Box<dyn Iterator<Item = &'a Arc<ReservedInfo>> + 'a>>;

/// Merges the queues lazily, because most searches end after the first few completions.
#[derive(Default)]
pub struct ExpectedCompletions<'a> {
    merged: Vec<Completion<'a>>,
    sources: Vec<(VertexId, Source<'a>)>,
    /// The next end in each source.
    next: BinaryHeap<Reverse<(ExpectedEnd, usize)>>,
}

impl<'a> ExpectedCompletions<'a> {
    pub fn new(queues: impl Iterator<Item = &'a Queue>, reserved: &'a ReservedWorkloads) -> Self {
        let mut completions = Self::default();
        for (index, queue) in queues.enumerate() {
            let unlimited =
                reserved.in_queue(&queue.name).filter(|workload| workload.state.time_limit.is_none());
            let all: Box<dyn Iterator<Item = _>> = Box::new(reserved.by_end(&queue.name).chain(unlimited));
            completions.sources.push((queue.vertex, all.peekable()));
            completions.peek(index);
        }
        completions
    }

    fn peek(&mut self, source: usize) {
        let next = self.sources[source].1.peek();
        self.next.extend(next.map(|next| Reverse((ExpectedEnd::of(&next.state), source))));
    }

    pub fn get(&mut self, index: usize) -> Option<Completion<'a>> {
        while self.merged.len() <= index {
            let Reverse((end, source)) = self.next.pop()?;
            let (queue, workloads) = &mut self.sources[source];
            self.merged.push(Completion { end, queue: *queue, footprint: &workloads.next()?.footprint });
            self.peek(source);
        }
        self.merged.get(index).copied()
    }
}
