//! What one cycle remembers for the next: cursors, and who goes first.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::Name;
use crate::proposal::Cursor;
use crate::quota::NodeId;

/// Cursors can chase each other for very long before a state repeats. No queue has this many flavors.
const MOST_IDLE_CYCLES: usize = 256;

type Owner = (NodeId, Name);

#[derive(Default)]
pub struct Memory {
    cycle: usize,
    /// By queue and workload, each with the cycle that left it.
    cursors: BTreeMap<Owner, (usize, Cursor)>,
    /// The last cycle in which each queue admitted or lost a workload.
    changed_in: HashMap<NodeId, usize>,
    /// The workload that goes before all others in its queue.
    pub first: HashMap<NodeId, Name>,
    /// The cursors after each cycle since a line last moved.
    idle_states: HashSet<Vec<(Owner, Cursor)>>,
}

impl Memory {
    /// A cursor goes stale if its workload has had to sit out a cycle, and its queue has changed meanwhile.
    pub fn take_cursor(&mut self, queue: NodeId, workload: &Name) -> Cursor {
        let fresh = |(left_in, _): &(usize, Cursor)| {
            left_in + 1 == self.cycle || self.changed_in.get(&queue).is_none_or(|changed| changed < left_in)
        };
        self.cursors
            .remove(&(queue, workload.clone()))
            .filter(fresh)
            .map(|(_, cursor)| cursor)
            .unwrap_or_default()
    }

    pub fn keep_cursor(&mut self, queue: NodeId, workload: Name, cursor: Cursor) {
        self.cursors.insert((queue, workload), (self.cycle, cursor));
    }

    pub fn drop_cursors(&mut self, of_queue: impl Fn(NodeId) -> bool) {
        self.cursors.retain(|(queue, _), _| !of_queue(*queue));
    }

    pub fn changed(&mut self, queue: NodeId) {
        self.changed_in.insert(queue, self.cycle);
    }

    pub fn forget_idleness(&mut self) {
        self.idle_states.clear();
    }

    /// Ends a cycle, and says whether another could go differently from those already run.
    pub fn next_cycle(&mut self, moved: bool) -> bool {
        self.cycle += 1;
        if moved {
            self.forget_idleness();
            return true;
        }
        let state = self.cursors.iter().map(|(owner, (_, cursor))| (owner.clone(), cursor.clone()));
        self.idle_states.insert(state.collect()) && self.idle_states.len() <= MOST_IDLE_CYCLES
    }
}
