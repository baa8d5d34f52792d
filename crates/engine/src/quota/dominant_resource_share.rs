//! The dominant resource share (DRS) of fair sharing: the largest fraction of any resource that a vertex has borrowed
//! out of what its parent could lend, divided by the vertex's weight.

use std::collections::BTreeSet;

use ordered_float::OrderedFloat;
use smallvec::{SmallVec, smallvec};

use super::{FlavorResource, Forest, Usage, VertexId};
use crate::{Amount, to_f64};

/// A weighted dominant resource share. A greater share has borrowed more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DominantResourceShare {
    /// The vertex borrows with a weight of 0, which ranks above every other share.
    is_infinite: bool,
    thousandths: OrderedFloat<f64>,
}

impl DominantResourceShare {
    /// Returns the share in thousandths, or `None` for a borrower with a weight of 0.
    pub fn exact(self) -> Option<f64> {
        (!self.is_infinite).then_some(self.thousandths.0)
    }

    /// Returns the share as a status shows it, which is above 0 for any borrower.
    pub fn rounded(self) -> i64 {
        if self.is_infinite { i64::MAX } else { self.thousandths.ceil() as i64 }
    }
}

impl Forest {
    pub(super) fn compute_lendable(&mut self) {
        for cohort in self.vertices.iter().filter_map(|vertex| vertex.parent).collect::<BTreeSet<_>>() {
            let mut lendable = Vec::new();
            for fr in self.flavor_resources(self.root(cohort)) {
                lendable.resize(lendable.len().max(fr.resource + 1), 0);
                lendable[fr.resource] += self.potential_available(cohort, fr);
            }
            self.vertices[cohort.0].lendable = lendable;
        }
    }

    pub fn share(&self, vertex: VertexId) -> DominantResourceShare {
        self.share_with(vertex, &Usage::default())
    }

    /// Returns the share that a vertex would have with `extra` usage.
    pub fn share_with(&self, vertex: VertexId, extra: &Usage) -> DominantResourceShare {
        let Some(parent) = self.parent(vertex) else { return DominantResourceShare::default() };
        let lendable = &self.vertices[parent.0].lendable;
        let mut borrowed: SmallVec<[Amount; 8]> = smallvec![0; lendable.len()];
        let mut add = |fr: FlavorResource, amount: Amount| {
            borrowed.get_mut(fr.resource).into_iter().for_each(|sum| *sum += amount);
        };
        for account in &self.vertices[vertex.0].accounts {
            account.fr.into_iter().for_each(|fr| add(fr, account.borrowed()));
        }
        for (fr, amount) in extra.iter() {
            let account = self.account(vertex, fr);
            add(fr, (account.used + amount - account.subtree_quota).max(0) - account.borrowed());
        }
        let parts = borrowed.iter().zip(lendable).filter(|(part, whole)| **part > 0 && **whole > 0);
        let ratio = parts.map(|(part, whole)| to_f64(*part) * 1000.0 / to_f64(*whole)).fold(0.0, f64::max);
        let weight = self.vertices[vertex.0].weight.0;
        let (is_infinite, share) = if weight > 0.0 { (false, ratio / weight) } else { (ratio > 0.0, ratio) };
        DominantResourceShare { is_infinite, thousandths: share.into() }
    }

    /// Returns the share that a vertex would have once a queue in its subtree had released this usage.
    pub fn share_without(&self, vertex: VertexId, queue: VertexId, usage: &Usage) -> DominantResourceShare {
        self.share_with(vertex, &self.propagate(vertex, queue, &usage.map(|_, amount| -amount)))
    }

    /// Returns the part of a change in a queue's usage that reaches a vertex: the queue itself, or an ancestor.
    pub fn propagate(&self, vertex: VertexId, queue: VertexId, change: &Usage) -> Usage {
        change.map(|fr, amount| {
            self.path(queue).take_while(|below| *below != vertex).fold(amount, |amount, below| {
                let account = self.account(below, fr);
                (account.used + amount - account.local_quota).max(0) - account.used_in_parent()
            })
        })
    }
}
