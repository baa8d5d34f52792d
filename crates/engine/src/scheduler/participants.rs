//! The queues that take part in each cycle. A queue in which nothing could be admitted is skipped.
//!
//! Each finished workload requeues every inadmissible shape of its scheduling group, and lets a few in. The rest would
//! be rejected, one in each cycle, for the same reasons as before. A queue is therefore checked once for whether all
//! those reasons still apply. If they do, the queue's cycles are only counted. If the queue comes to matter after all,
//! one shape is marked inadmissible for each skipped cycle, and the queue goes on exactly as if it had taken part.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use super::PassState;
use super::entry::{Entry, order_matters};
use super::history::CycleHistory;
use crate::config::Queue;
use crate::flavor_assigner::{FlavorScope, assign};
use crate::preemption::{PreemptionPrecheck, Preemptor};
use crate::quota::VertexId;
use crate::workloads::{Head, MinShortfall};
use crate::{Name, Preempts};

type Heads<'a> = Vec<(&'a Queue, Head)>;

pub struct Participants<'a> {
    queues: Vec<&'a Queue>,
    skipped: BTreeMap<VertexId, SkippedQueue<'a>>,
}

struct SkippedQueue<'a> {
    queue: &'a Queue,
    first_cycle: usize,
    /// Worked out once, because no reason changes while the queue is skipped.
    shortfall: Option<Arc<MinShortfall>>,
}

impl<'a> Participants<'a> {
    pub fn new(state: &mut PassState<'a>, history: &CycleHistory) -> Self {
        let mut participants = Self { queues: state.context.active_queues.clone(), skipped: BTreeMap::new() };
        participants.reclassify(state, history);
        participants
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// Decides again which queues are skipped, as quota stands now.
    pub fn reclassify(&mut self, state: &mut PassState<'a>, history: &CycleHistory) {
        let candidates = take(&mut self.queues).into_iter().map(|queue| {
            let shortfall =
                history.sticky_head(queue.vertex).map_or_else(|| min_shortfall(queue, state), |_| None);
            (queue.vertex, SkippedQueue { queue, first_cycle: history.cycle(), shortfall })
        });
        let candidates: Vec<_> = candidates.chain(take(&mut self.skipped)).collect();
        let (quota, workloads) = (state.ledger.quota(), &*state.workloads);
        let precheck = LazyCell::new(|| PreemptionPrecheck::new(state.context, quota, &workloads.reserved));
        let (skipped, recalled): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|(vertex, skipped)| {
            let Some(shortfall) = &skipped.shortfall else { return false };
            history.cycle() - skipped.first_cycle < workloads.pending.active_shape_count(&skipped.queue.name)
                && history.sticky_head(*vertex).is_none()
                && shortfall.needed.iter().all(|&(fr, needed)| needed > quota.available(*vertex, fr))
                && (!skipped.queue.spec.preemption.is_enabled()
                    || precheck.rules_out(skipped.queue, shortfall))
        });
        drop(precheck);
        debug_assert!(skipped.iter().all(|(_, skipped)| rejects_every_shape(skipped.queue, state)));
        self.skipped = skipped.into_iter().collect();
        self.queues = recalled.into_iter().map(|(_, skipped)| skipped.catch_up(state, history)).collect();
    }

    /// Returns the head of each queue that takes part. A queue with no head drops out.
    pub fn heads(&mut self, state: &mut PassState, history: &CycleHistory) -> Heads<'a> {
        let queues = take(&mut self.queues);
        self.join(queues, state, history)
    }

    /// Recalls the skipped queues and returns their heads, if those heads could change which entries win by being
    /// rejected. Otherwise returns no heads.
    pub fn skipped_heads_that_matter(
        &mut self,
        entries: &[Entry],
        state: &mut PassState,
        history: &mut CycleHistory,
    ) -> Heads<'a> {
        let may_keep_quota = |skipped: &SkippedQueue| skipped.queue.spec.preemption.reclaim != Preempts::Any;
        if entries.iter().any(|entry| entry.assignment.is_admissible())
            && (state.context.has_fair_sharing() && order_matters(entries)
                || self.skipped.values().any(may_keep_quota))
        {
            let recalled = self.catch_up_skipped(state, history);
            return self.join(recalled, state, history);
        }
        history.drop_cursors(|queue| self.skipped.contains_key(&queue));
        Vec::new()
    }

    /// Brings the skipped queues to where they would be had they taken part, and returns them.
    pub fn catch_up_skipped(&mut self, state: &mut PassState, history: &CycleHistory) -> Vec<&'a Queue> {
        take(&mut self.skipped).into_values().map(|skipped| skipped.catch_up(state, history)).collect()
    }

    /// Marks inadmissible all that the skipped queues have left, and returns the heads that are still active.
    pub fn finish(mut self, state: &mut PassState) -> Heads<'a> {
        self.skipped.values().for_each(|skipped| reject_again(skipped.queue, usize::MAX, state));
        state.workloads.pending.finish_skipping();
        self.heads(state, &CycleHistory::default())
    }

    /// A head that a rule turns out to forbid costs its queue no cycle, and so changes no race with another queue.
    fn join(&mut self, queues: Vec<&'a Queue>, state: &mut PassState, history: &CycleHistory) -> Heads<'a> {
        let mut head = |queue: &Queue| loop {
            let pending = &state.workloads.pending;
            let is_active =
                |it: &&Name| pending.queue_of(it) == Some(&queue.name) && !pending.is_inadmissible(it);
            let sticky = history
                .sticky_head(queue.vertex)
                .filter(is_active)
                .and_then(|workload| pending.get(workload));
            let head = sticky.or_else(|| pending.head(&queue.name))?;
            if !state.reclassify(queue, &head) {
                break Some(head);
            }
        };
        let heads: Vec<_> = queues.into_iter().filter_map(|queue| Some((queue, head(queue)?))).collect();
        self.queues.extend(heads.iter().map(|(queue, _)| *queue));
        heads
    }
}

impl<'a> SkippedQueue<'a> {
    fn catch_up(self, state: &mut PassState, history: &CycleHistory) -> &'a Queue {
        if self.first_cycle < history.cycle() {
            reject_again(self.queue, history.cycle() - self.first_cycle, state);
        }
        self.queue
    }
}

/// Returns the shortfall of a queue that may be skipped. A queue that checks capacity may not be skipped, since
/// capacity can change a pending reason while quota stays the same.
fn min_shortfall(queue: &Queue, state: &mut PassState) -> Option<Arc<MinShortfall>> {
    let is_plain = !queue.spec.strict_fifo && !queue.uses_capacity();
    let ([group], true) = (&queue.flavor_groups[..], is_plain) else { return None };
    let available = |fr| state.ledger.quota().available(queue.vertex, fr);
    state.workloads.pending.min_shortfall(&queue.name, group, &available)
}

fn reject_again(queue: &Queue, count: usize, state: &mut PassState) {
    let [group] = &queue.flavor_groups[..] else { return };
    let available = |fr| state.ledger.quota().available(queue.vertex, fr);
    state.workloads.pending.reject_again(&queue.name, group, count, &available);
}

/// Checks the slow way that a queue may be skipped.
fn rejects_every_shape(queue: &Queue, PassState { context, workloads, ledger, .. }: &mut PassState) -> bool {
    workloads.pending.active_heads(&queue.name).all(|head| {
        !assign(&Preemptor::new(context, workloads, queue, &head), FlavorScope::All, ledger).is_admissible()
    })
}
