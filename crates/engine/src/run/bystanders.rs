//! Queues that sit cycles out, since nothing in their lines could win.
//!
//! Each end sends every parked shape of its tree back in line, and lets a few in. The rest would be turned
//! down, one in each cycle, for the reasons that they had before. So a queue is asked once whether all those
//! reasons still hold. If they do, its cycles are only counted. Should it come to matter after all, as many of
//! its shapes are parked, and it goes on just as if it had taken part.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use super::Run;
use super::cycle::Entry;
use super::memory::Memory;
use crate::layout::Queue;
use crate::lines::Want;
use crate::policy::Preempts;
use crate::proposal::{Scope, propose};
use crate::quota::NodeId;
use crate::victims::{Contender, Exposure};

#[derive(Default)]
pub struct Bystanders<'a> {
    queues: BTreeMap<NodeId, Bystander<'a>>,
    cycle: usize,
}

struct Bystander<'a> {
    queue: &'a Queue,
    /// The cycle from which it has sat out.
    since: usize,
    /// It is worked out once, since no verdict of its shapes changes meanwhile.
    want: Option<Arc<Want>>,
}

impl<'a> Bystanders<'a> {
    /// Looks at these queues and at its own, as quota stands now, and returns those that are to take part.
    pub fn review(&mut self, others: Vec<&'a Queue>, run: &mut Run<'a>, memory: &Memory) -> Vec<&'a Queue> {
        let all = others.into_iter().map(|queue| {
            let want = (!memory.first.contains_key(&queue.node)).then(|| run.want_of(queue)).flatten();
            (queue.node, Bystander { queue, since: self.cycle, want })
        });
        let all: Vec<_> = all.chain(std::mem::take(&mut self.queues)).collect();
        let (by_share, exposure) = (run.settings.fair_sharing.is_some(), std::cell::OnceCell::new());
        let exposure =
            || exposure.get_or_init(|| Exposure::of(run.tree, run.ledger.quota(), run.holders, by_share));
        let (staying, leaving): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|(node, Bystander { queue, since, want })| {
                let has_shapes_left = self.cycle - since < run.lines.shapes_standing(&queue.name);
                has_shapes_left
                    && !memory.first.contains_key(node)
                    && want.as_ref().is_some_and(|want| run.is_shut_out(queue, want, exposure))
            });
        debug_assert!(staying.iter().all(|(_, it)| run.turns_all_down(it.queue)));
        self.queues = staying.into_iter().collect();
        self.catch_up(leaving.into_iter().map(|(_, it)| it), run)
    }

    /// Whether their heads, though turned down, could change which of these entries wins.
    pub fn could_sway(&self, entries: &[Entry], by_share: bool) -> bool {
        let may_guard = |it: &Bystander| it.queue.spec.preemption.reclaim != Preempts::Any;
        let is_close = || by_share && entries.iter().filter(|entry| entry.claims()).nth(1).is_some();
        entries.iter().any(|entry| entry.proposal.obstacle().is_none())
            && (is_close() || self.queues.values().any(may_guard))
    }

    pub fn sit_out(&mut self, memory: &mut Memory) {
        memory.drop_cursors(|queue| self.queues.contains_key(&queue));
        self.cycle += 1;
    }

    /// Has them all take part again.
    pub fn recall(&mut self, run: &mut Run) -> Vec<&'a Queue> {
        let all = std::mem::take(&mut self.queues);
        self.catch_up(all.into_values(), run)
    }

    /// Parks all that they have left.
    pub fn dismiss(self, run: &mut Run) {
        self.queues.into_values().for_each(|it| run.park_again(it.queue, usize::MAX));
    }

    fn catch_up(&self, queues: impl Iterator<Item = Bystander<'a>>, run: &mut Run) -> Vec<&'a Queue> {
        let catch_up = |Bystander { queue, since, .. }| {
            if since < self.cycle {
                run.park_again(queue, self.cycle - since);
            }
            queue
        };
        queues.map(catch_up).collect()
    }
}

impl Run<'_> {
    /// Room may change a reason though quota does not.
    fn want_of(&mut self, queue: &Queue) -> Option<Arc<Want>> {
        let is_plain = !queue.spec.strict && !queue.uses_nodes && queue.fleet.is_none();
        let ([group], true) = (&queue.groups[..], is_plain) else { return None };
        self.lines.want(&queue.name, group, |slot| self.ledger.quota().free(queue.node, slot))
    }

    fn is_shut_out<'e>(
        &self,
        queue: &Queue,
        Want { least, priority }: &Want,
        exposure: impl FnOnce() -> &'e Exposure<'e>,
    ) -> bool {
        least.iter().all(|&(slot, needed)| needed > self.ledger.quota().free(queue.node, slot))
            && (!queue.spec.preemption.is_allowed() || exposure().rules_out(queue, *priority, least))
    }

    fn park_again(&mut self, queue: &Queue, count: usize) {
        if let [group] = &queue.groups[..] {
            self.lines
                .park_again(&queue.name, group, count, |slot| self.ledger.quota().free(queue.node, slot));
        }
    }

    /// What `is_shut_out` has to agree with.
    fn turns_all_down(&mut self, queue: &Queue) -> bool {
        let shapes = self.lines.verdicts(&queue.name);
        let heads: Vec<_> = shapes.filter_map(|(shape, _)| self.lines.oldest_of(shape)).collect();
        let nobody = HashSet::default();
        let (field, ledger) = self.field(&nobody);
        heads
            .iter()
            .all(|it| propose(&Contender::new(&field, queue, it), Scope::All, ledger).obstacle().is_some())
    }
}
