//! Dominant shares: how much of what its parent could lend a node has borrowed.

use std::collections::BTreeSet;

use ordered_float::OrderedFloat;

use super::{Forest, NodeId};
use crate::Amount;
use crate::slots::Usage;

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
        let mut borrowed: Vec<Amount> = vec![0; lendable.len()];
        let unlisted =
            more.iter().map(|(slot, _)| slot).filter(|slot| self.account(node, *slot).slot.is_none());
        for slot in self.slots(node).chain(unlisted) {
            let account = self.account(node, slot);
            if let Some(sum) = borrowed.get_mut(slot.resource) {
                *sum += (account.used + more.get(slot) - account.total).max(0);
            }
        }
        let ratios = borrowed.iter().zip(lendable).filter(|(_, lendable)| **lendable > 0);
        let ratio = ratios.map(|(part, whole)| *part as f64 * 1000.0 / *whole as f64).fold(0.0, f64::max);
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
