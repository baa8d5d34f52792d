//! What the shapes of a line lack, in sum.
//!
//! Each end sends every line of its tree back to be judged, and most are parked again as they were. A line that
//! has not changed meanwhile keeps its summary, so that none of its shapes has to be read on the way.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Lines;
use crate::Amount;
use crate::layout::Group;
use crate::slots::Slot;
use crate::why::{Misfit, Why};
use crate::workload::Shape;

/// The least that any of some shapes lacks in each slot, and the highest of their priorities.
#[derive(PartialEq)]
pub struct Want {
    pub least: SmallVec<[(Slot, Amount); 4]>,
    pub priority: i32,
}

/// Of all the shapes of a line, whether they stand or are parked.
pub(super) struct Summary {
    want: Arc<Want>,
    /// What all their reasons say is free in each of those slots, once they agree.
    free: Option<SmallVec<[Amount; 4]>>,
}

impl Lines {
    /// That of the shapes that stand in a line, if each was last turned down for quota in the flavors of this
    /// `group`. It may give up on finding that one of them lacks no more than is `free`.
    pub fn want(&mut self, queue: &str, group: &Group, free: impl Fn(Slot) -> Amount) -> Option<Arc<Want>> {
        let line = self.lines.get(queue)?;
        let is_whole = line.parked.is_empty();
        if let Some(Summary { want, .. }) = line.summary.as_ref().filter(|_| is_whole) {
            debug_assert!(Want::of(self.verdicts(queue), group, |_| -1).as_ref() == Some(&**want));
            return Some(want.clone());
        }
        let want = Arc::new(Want::of(self.verdicts(queue), group, free)?);
        if is_whole {
            self.lines.get_mut(queue)?.summary = Some(Summary { want: want.clone(), free: None });
        }
        Some(want)
    }

    /// Parks the first so many shapes of a line, for their last reasons with the figures brought up to date.
    pub fn park_again(&mut self, queue: &str, group: &Group, count: usize, free: impl Fn(Slot) -> Amount) {
        let Some(line) = self.lines.get_mut(queue) else { return };
        if !line.summary.as_ref().is_some_and(|summary| summary.is_current(&free)) {
            for id in line.standing.values().take(count) {
                self.groups[*id].why.iter_mut().for_each(|why| update_figures(why, group, &free));
            }
            if let Some(summary) = &mut line.summary {
                let all_agree = line.parked.is_empty() && count >= line.standing.len();
                summary.free = all_agree.then(|| summary.figures(&free).collect());
            }
        }
        if count >= line.standing.len() {
            line.parked.append(&mut line.standing);
        } else {
            line.parked.extend(std::iter::from_fn(|| line.standing.pop_first()).take(count));
        }
    }
}

impl Want {
    /// Only a shape with a single choice of flavor to make is sure to take just one cycle.
    fn of<'a>(
        verdicts: impl Iterator<Item = (&'a Shape, Option<&'a Why>)>,
        group: &Group,
        free: impl Fn(Slot) -> Amount,
    ) -> Option<Self> {
        let mut want = Self { least: SmallVec::new(), priority: i32::MIN };
        for (shape, why) in verdicts {
            let Some(Why::NoFlavor { flavors, restraint: None, .. }) = why else { return None };
            if shape.pod_sets.len() > 1 || flavors.len() != group.flavors.len() {
                return None;
            }
            want.priority = want.priority.max(shape.priority);
            for (slot, needed) in flavors.iter().enumerate().filter_map(|(at, it)| shortage(group, at, &it.1))
            {
                match want.least.iter_mut().find(|(known, _)| *known == slot) {
                    Some((_, least)) if *least <= needed => {}
                    _ if needed <= free(slot) => return None,
                    Some((_, least)) => *least = needed,
                    None => want.least.push((slot, needed)),
                }
            }
        }
        want.least.sort_unstable();
        Some(want)
    }
}

impl Summary {
    fn figures(&self, free: impl Fn(Slot) -> Amount) -> impl Iterator<Item = Amount> {
        self.want.least.iter().map(move |(slot, _)| free(*slot))
    }

    fn is_current(&self, free: impl Fn(Slot) -> Amount) -> bool {
        self.free.as_ref().is_some_and(|told| self.figures(free).eq(told.iter().copied()))
    }
}

fn update_figures(why: &mut Why, group: &Group, free_now: impl Fn(Slot) -> Amount) {
    let Why::NoFlavor { flavors, .. } = why else { return };
    for (position, (_, misfit)) in flavors.iter_mut().enumerate() {
        if let (Some((slot, _)), Misfit::Short { free, .. }) = (shortage(group, position, misfit), misfit) {
            *free = free_now(slot);
        }
    }
}

/// The slot in which a group's flavor was short, and how much was needed there. Any other misfit lasts.
fn shortage(group: &Group, flavor: usize, misfit: &Misfit) -> Option<(Slot, Amount)> {
    let Misfit::Short { resource, needed, .. } = misfit else { return None };
    let column = group.resources.iter().position(|each| each == resource)?;
    Some((*group.flavors.get(flavor)?.slots.get(column)?, *needed))
}
