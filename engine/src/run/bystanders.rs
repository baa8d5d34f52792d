//! Queues that sit cycles out, since nothing in their lines could win.
//!
//! Each end sends every parked shape of its tree back in line, and lets a few in. The rest would be turned
//! down, one in each cycle, for the reasons that they had before. So a queue is asked once whether all those
//! reasons still hold. If they do, its cycles are only counted. Should it come to matter after all, as many of
//! its shapes are parked, and it goes on just as if it had taken part.

use std::collections::BTreeMap;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::Run;
use super::cycle::Entry;
use super::memory::Memory;
use crate::Amount;
use crate::layout::{Group, Queue};
use crate::policy::Preempts;
use crate::proposal::{Scope, propose};
use crate::quota::NodeId;
use crate::slots::Slot;
use crate::victims::{Contender, Exposure};
use crate::why::{Misfit, Why};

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
    want: Option<Want>,
}

/// The least that any of a queue's shapes lacks in each slot, and the highest of their priorities.
struct Want {
    least: SmallVec<[(Slot, Amount); 4]>,
    priority: i32,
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
    /// Only a shape with a single choice of flavor to make is sure to take just one cycle. Room may change a
    /// reason though quota does not.
    fn want_of(&self, queue: &Queue) -> Option<Want> {
        let is_plain = !queue.spec.strict && !queue.uses_nodes && queue.fleet.is_none();
        let ([group], true) = (&queue.groups[..], is_plain) else { return None };
        let mut want = Want { least: SmallVec::new(), priority: i32::MIN };
        for (shape, why) in self.lines.verdicts(&queue.name) {
            let Some(Why::NoFlavor { flavors, restraint: None, .. }) = why else { return None };
            if shape.pod_sets.len() > 1 || flavors.len() != group.flavors.len() {
                return None;
            }
            want.priority = want.priority.max(shape.priority);
            for (slot, needed) in flavors.iter().enumerate().filter_map(|(at, it)| shortage(group, at, &it.1))
            {
                match want.least.iter_mut().find(|(known, _)| *known == slot) {
                    Some((_, least)) if *least <= needed => {}
                    _ if needed <= self.ledger.quota().free(queue.node, slot) => return None,
                    Some((_, least)) => *least = needed,
                    None => want.least.push((slot, needed)),
                }
            }
        }
        Some(want)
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
        let quota = self.ledger.quota();
        self.lines.park_again(&queue.name, count, |why| {
            let (Why::NoFlavor { flavors, .. }, [group]) = (why, &queue.groups[..]) else { return };
            for (position, (_, misfit)) in flavors.iter_mut().enumerate() {
                if let (Some((slot, _)), Misfit::Short { free, .. }) =
                    (shortage(group, position, misfit), misfit)
                {
                    *free = quota.free(queue.node, slot);
                }
            }
        });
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

/// The slot in which a group's flavor was short, and how much was needed there. Any other misfit lasts.
fn shortage(group: &Group, flavor: usize, misfit: &Misfit) -> Option<(Slot, Amount)> {
    let Misfit::Short { resource, needed, .. } = misfit else { return None };
    let column = group.resources.iter().position(|each| each == resource)?;
    Some((*group.flavors.get(flavor)?.slots.get(column)?, *needed))
}
