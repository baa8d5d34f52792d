//! A summary of the quota that a queue's shapes lack, by which a scheduling pass can skip the queue.
//!
//! Each finished workload requeues every queue of its cohort tree, and most shapes become inadmissible again for the
//! same reason. A queue that has not changed meanwhile keeps its summary, so that none of its shapes has to be read.

use std::sync::Arc;

use smallvec::SmallVec;

use super::PendingQueues;
use crate::config::FlavorGroup;
use crate::quota::FlavorResource;
use crate::{Amount, NoFitReason, PendingReason, Shape};

/// The smallest request that was turned down in each flavor-resource, and the highest priority of any shape.
#[derive(PartialEq)]
pub struct MinShortfall {
    pub needed: SmallVec<[(FlavorResource, Amount); 4]>,
    pub priority: i32,
}

/// Covers all the shapes of a queue, whether they are active or inadmissible.
pub(super) struct Summary {
    shortfall: Arc<MinShortfall>,
    /// What the shapes' reasons say is free of each flavor-resource in the shortfall, once all the reasons agree.
    free: Option<SmallVec<[Amount; 4]>>,
}

/// Returns what a queue could take now.
type Available<'a> = &'a dyn Fn(FlavorResource) -> Amount;

impl PendingQueues {
    /// Returns the shortfall of a queue's active shapes, if each was last rejected for quota in this group's flavors.
    /// May give up on finding that some shape needs no more than is available.
    pub fn min_shortfall(
        &mut self,
        name: &str,
        group: &FlavorGroup,
        free: Available,
    ) -> Option<Arc<MinShortfall>> {
        let queue = self.queues.get(name)?;
        let are_all_active = queue.inadmissible.is_empty();
        if let Some(Summary { shortfall, .. }) = queue.summary.as_ref().filter(|_| are_all_active) {
            let afresh = || MinShortfall::of(self.active_reasons(name), group, &|_| -1);
            debug_assert!(afresh().as_ref() == Some(shortfall));
            return Some(shortfall.clone());
        }
        let shortfall = Arc::new(MinShortfall::of(self.active_reasons(name), group, free)?);
        if are_all_active {
            self.queues.get_mut(name)?.summary = Some(Summary { shortfall: shortfall.clone(), free: None });
        }
        Some(shortfall)
    }

    /// Marks a queue's first `count` shapes inadmissible, for their last reasons with the free amounts updated.
    pub fn reject_again(&mut self, name: &str, group: &FlavorGroup, count: usize, free: Available) {
        let Some(queue) = self.queues.get_mut(name) else { return };
        let covers_active = count >= queue.active.len();
        if !queue.summary.as_ref().is_some_and(|summary| summary.is_current(free)) {
            for id in queue.active.values().take(count) {
                self.buckets[*id].reason.iter_mut().for_each(|reason| update_free(reason, group, free));
            }
            if let Some(summary) = &mut queue.summary {
                let all_agree = covers_active && queue.inadmissible.is_empty();
                summary.free = all_agree.then(|| summary.free_now(free).collect());
            }
        }
        if covers_active {
            queue.inadmissible.append(&mut queue.active);
        } else {
            queue.inadmissible.extend(std::iter::from_fn(|| queue.active.pop_first()).take(count));
        }
    }
}

impl MinShortfall {
    /// Summarises reasons. Gives up on a shape with several pod sets, which may take more than one cycle to turn down.
    fn of<'a>(
        reasons: impl Iterator<Item = (&'a Shape, Option<&'a PendingReason>)>,
        group: &FlavorGroup,
        free: Available,
    ) -> Option<Self> {
        let mut shortfall = Self { needed: SmallVec::new(), priority: i32::MIN };
        for (shape, reason) in reasons {
            let Some(PendingReason::NoFlavor { flavors, preemption: None, .. }) = reason else { return None };
            if shape.pod_sets.len() > 1 || flavors.len() != group.flavors.len() {
                return None;
            }
            shortfall.priority = shortfall.priority.max(shape.priority);
            for (fr, needed) in flavors.iter().enumerate().filter_map(|(at, it)| shortage(group, at, &it.1)) {
                match shortfall.needed.iter_mut().find(|(known, _)| *known == fr) {
                    Some((_, smallest)) if *smallest <= needed => {}
                    _ if needed <= free(fr) => return None,
                    Some((_, smallest)) => *smallest = needed,
                    None => shortfall.needed.push((fr, needed)),
                }
            }
        }
        shortfall.needed.sort_unstable();
        Some(shortfall)
    }
}

impl Summary {
    fn free_now(&self, free: Available) -> impl Iterator<Item = Amount> {
        self.shortfall.needed.iter().map(move |(fr, _)| free(*fr))
    }

    fn is_current(&self, free: Available) -> bool {
        self.free.as_ref().is_some_and(|recorded| self.free_now(free).eq(recorded.iter().copied()))
    }
}

fn update_free(reason: &mut PendingReason, group: &FlavorGroup, free_now: Available) {
    let PendingReason::NoFlavor { flavors, .. } = reason else { return };
    for (index, (_, reason)) in flavors.iter_mut().enumerate() {
        let short = shortage(group, index, reason);
        if let (Some((fr, _)), NoFitReason::Insufficient { free, .. }) = (short, reason) {
            *free = free_now(fr);
        }
    }
}

/// Returns the flavor-resource that was insufficient, and how much was needed. Freed quota cures no other reason.
fn shortage(group: &FlavorGroup, flavor: usize, reason: &NoFitReason) -> Option<(FlavorResource, Amount)> {
    let NoFitReason::Insufficient { resource, needed, .. } = reason else { return None };
    let column = group.resources.iter().position(|name| name == resource)?;
    Some((*group.flavors.get(flavor)?.columns.get(column)?, *needed))
}
