//! Dominant shares: how much of what its parent could lend a node has borrowed.

use std::collections::BTreeSet;

use ordered_float::OrderedFloat;
use smallvec::{SmallVec, smallvec};

use super::{Forest, NodeId};
use crate::slots::{Slot, Usage};
use crate::{Amount, roughly};

/// Greater has had more than its part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share {
    /// It borrows with a weight of 0, which puts it above all that have one.
    weightless: bool,
    thousandths: OrderedFloat<f64>,
}

impl Share {
    /// In thousandths. It has no value for one that borrows with a weight of 0.
    pub fn exact(self) -> Option<f64> {
        (!self.weightless).then_some(self.thousandths.0)
    }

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
        let mut borrowed: SmallVec<[Amount; 8]> = smallvec![0; lendable.len()];
        let mut count = |slot: Slot, amount: Amount| {
            borrowed.get_mut(slot.resource).into_iter().for_each(|sum| *sum += amount);
        };
        for account in &self.nodes[node.0].accounts {
            account.slot.into_iter().for_each(|slot| count(slot, account.borrowed()));
        }
        for (slot, amount) in more.iter() {
            let account = self.account(node, slot);
            count(slot, (account.used + amount - account.total).max(0) - account.borrowed());
        }
        let parts = borrowed.iter().zip(lendable).filter(|(part, whole)| **part > 0 && **whole > 0);
        let ratio = parts.map(|(part, whole)| roughly(*part) * 1000.0 / roughly(*whole)).fold(0.0, f64::max);
        match self.nodes[node.0].weight.0 {
            weight if weight > 0.0 => Share { weightless: false, thousandths: (ratio / weight).into() },
            _ => Share { weightless: ratio > 0.0, thousandths: ratio.into() },
        }
    }

    /// The share that a node would have once a queue at or under it had given this up.
    pub fn share_without(&self, node: NodeId, queue: NodeId, usage: &Usage) -> Share {
        self.share(node, &self.reaching(node, queue, &usage.map(|_, amount| -amount)))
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
