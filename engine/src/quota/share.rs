//! Dominant shares: how much of what its parent could lend a node has borrowed.

use std::collections::BTreeSet;

use ordered_float::OrderedFloat;

use super::{Forest, NodeId};
use crate::Amount;
use crate::slots::{Slot, Usage};

/// Greater has had more than its part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share {
    /// It borrows with a weight of 0, which puts it above all that have one.
    weightless: bool,
    thousandths: OrderedFloat<f64>,
}

impl Share {
    /// As a status shows it: above 0 for anything that borrows.
    pub fn rounded(self) -> i64 {
        if self.weightless { i64::MAX } else { self.thousandths.ceil() as i64 }
    }
}

impl Forest {
    pub(super) fn measure_lendable(&mut self) {
        let parents: BTreeSet<_> = self.nodes.iter().filter_map(|node| node.parent).collect();
        for cohort in parents {
            let mut lendable = Vec::new();
            for slot in self.slots(self.root(cohort)) {
                lendable.resize(lendable.len().max(slot.resource + 1), 0);
                lendable[slot.resource] += self.reach(cohort, slot);
            }
            self.nodes[cohort.0].lendable = lendable;
        }
    }

    /// The share that a node would have if it used so much `more`.
    pub fn share(&self, node: NodeId, more: &Usage) -> Share {
        let Some(parent) = self.nodes[node.0].parent else { return Share::default() };
        let lendable = &self.nodes[parent.0].lendable;
        let unlisted =
            more.iter().map(|(slot, _)| slot).filter(|slot| self.account(node, *slot).slot.is_none());
        let borrowed = |slot: Slot| {
            let account = self.account(node, slot);
            (slot.resource, account.used + more.get(slot) - account.total)
        };
        let over = self.slots(node).chain(unlisted).map(borrowed).filter(|(_, amount)| *amount > 0);
        let ratio_of = |(resource, _): (usize, Amount)| {
            let whole = lendable.get(resource).filter(|whole| **whole > 0)?;
            let part: Amount = over.clone().filter(|it| it.0 == resource).map(|(_, amount)| amount).sum();
            Some(part as f64 * 1000.0 / *whole as f64)
        };
        let ratio = over.clone().filter_map(ratio_of).fold(0.0, f64::max);
        match self.nodes[node.0].weight.0 {
            weight if weight > 0.0 => Share { weightless: false, thousandths: (ratio / weight).into() },
            _ => Share { weightless: ratio > 0.0, thousandths: ratio.into() },
        }
    }

    /// The part of a change in a queue's usage that reaches the queue itself, or one of its ancestors.
    pub fn reaching(&self, node: NodeId, queue: NodeId, change: &Usage) -> Usage {
        change.map(|slot, amount| {
            self.path(queue).take_while(|below| *below != node).fold(amount, |amount, below| {
                let account = self.account(below, slot);
                (account.used + amount - account.kept).max(0) - account.used_from_pool()
            })
        })
    }
}
