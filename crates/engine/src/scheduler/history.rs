//! What one cycle remembers for the next: flavor cursors, sticky heads, and the shapes to try again.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::flavor_assigner::Cursor;
use crate::quota::VertexId;
use crate::workloads::PendingQueues;
use crate::{Name, Shape};

/// The most cycles in a row that may move only flavor cursors, which can take very long to repeat a state. No queue has
/// this many flavors, so every flavor is tried.
const MAX_IDLE_CYCLES: usize = 256;

/// A queue, and one of its workloads.
type Key = (VertexId, Name);

#[derive(Default)]
pub struct CycleHistory {
    cycle: usize,
    /// Each workload's cursor, with the cycle that saved it.
    cursors: BTreeMap<Key, (usize, Cursor)>,
    /// The last cycle in which each queue admitted or lost a workload.
    usage_changed_in: HashMap<VertexId, usize>,
    /// The workload that goes before all others in its queue.
    sticky_heads: HashMap<VertexId, Name>,
    /// The cursors after each cycle since the last progress.
    idle_states: HashSet<Vec<(Key, Cursor)>>,
    /// The shapes that lost their nodes to a set-aside that ended with its cycle.
    retries: HashSet<Arc<Shape>>,
    /// How many shapes were last retried, if usage has not changed since.
    last_retried: Option<usize>,
}

impl CycleHistory {
    pub fn cycle(&self) -> usize {
        self.cycle
    }

    /// Takes a workload's cursor. A cursor is stale if its workload missed a cycle and its queue's usage changed since.
    pub fn take_cursor(&mut self, queue: VertexId, workload: &Name) -> Cursor {
        let (saved_in, cursor) = self.cursors.remove(&(queue, workload.clone())).unwrap_or_default();
        let is_stale = saved_in + 1 != self.cycle && self.usage_changed_in.get(&queue) >= Some(&saved_in);
        if is_stale { Cursor::default() } else { cursor }
    }

    pub fn keep_cursor(&mut self, queue: VertexId, workload: Name, cursor: Cursor) {
        self.cursors.insert((queue, workload), (self.cycle, cursor));
    }

    pub fn drop_cursors(&mut self, of_queue: impl Fn(VertexId) -> bool) {
        self.cursors.retain(|(queue, _), _| !of_queue(*queue));
    }

    pub fn sticky_head(&self, queue: VertexId) -> Option<&Name> {
        self.sticky_heads.get(&queue)
    }

    pub fn set_sticky_head(&mut self, queue: VertexId, workload: Option<Name>) {
        self.sticky_heads.remove(&queue);
        self.sticky_heads.extend(workload.map(|workload| (queue, workload)));
    }

    pub fn note_usage_changed(&mut self, queue: VertexId) {
        self.usage_changed_in.insert(queue, self.cycle);
        self.last_retried = None;
    }

    pub fn retry_later(&mut self, shape: Arc<Shape>) {
        self.retries.insert(shape);
    }

    /// Requeues the shapes to try again, and returns whether it did. The heads that took their nodes are inadmissible
    /// by now. The shapes may take each other's nodes in turn, so they are retried only while they become fewer.
    pub fn requeue_retries(&mut self, pending: &mut PendingQueues) -> bool {
        let count = self.retries.len();
        let is_due = count > 0 && self.last_retried.replace(count).is_none_or(|last| count < last);
        self.retries.drain().filter(|_| is_due).for_each(|shape| _ = pending.requeue_shape(&shape));
        is_due
    }

    pub fn note_progress(&mut self) {
        self.idle_states.clear();
    }

    /// Ends a cycle, and returns whether another cycle could go differently from those already run.
    pub fn advance_and_may_progress(&mut self, any_progress: bool) -> bool {
        self.cycle += 1;
        if any_progress {
            self.note_progress();
            return true;
        }
        let state = self.cursors.iter().map(|(key, (_, cursor))| (key.clone(), cursor.clone()));
        self.idle_states.insert(state.collect()) && self.idle_states.len() <= MAX_IDLE_CYCLES
    }
}
