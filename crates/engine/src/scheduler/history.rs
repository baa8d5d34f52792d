//! What one cycle remembers for the next: flavor cursors, and sticky heads.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::Name;
use crate::flavor_assigner::Cursor;
use crate::quota::VertexId;

/// Cursors can chase each other for very long before a state repeats. No queue has this many flavors.
const MAX_IDLE_CYCLES: usize = 256;

/// A queue, and one of its workloads.
type Key = (VertexId, Name);

#[derive(Default)]
pub struct CycleHistory {
    cycle: usize,
    /// Each workload's cursor, with the cycle that left it.
    cursors: BTreeMap<Key, (usize, Cursor)>,
    /// The last cycle in which each queue admitted or lost a workload.
    usage_changed_in: HashMap<VertexId, usize>,
    /// The workload that goes before all others in its queue.
    sticky_heads: HashMap<VertexId, Name>,
    /// The cursors after each cycle since the last progress.
    idle_states: HashSet<Vec<(Key, Cursor)>>,
}

impl CycleHistory {
    pub fn cycle(&self) -> usize {
        self.cycle
    }

    /// Takes a workload's cursor. A cursor is stale if its workload missed a cycle and its queue's usage changed since.
    pub fn take_cursor(&mut self, queue: VertexId, workload: &Name) -> Cursor {
        let (left_in, cursor) = self.cursors.remove(&(queue, workload.clone())).unwrap_or_default();
        let is_stale = left_in + 1 != self.cycle && self.usage_changed_in.get(&queue) >= Some(&left_in);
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
    }

    pub fn note_progress(&mut self) {
        self.idle_states.clear();
    }

    /// Ends a cycle, and returns whether another cycle could go differently from those already run.
    pub fn end_cycle(&mut self, any_progress: bool) -> bool {
        self.cycle += 1;
        if any_progress {
            self.note_progress();
            return true;
        }
        let state = self.cursors.iter().map(|(key, (_, cursor))| (key.clone(), cursor.clone()));
        self.idle_states.insert(state.collect()) && self.idle_states.len() <= MAX_IDLE_CYCLES
    }
}
