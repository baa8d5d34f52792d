//! Attributes borrowed quota to lenders, for reports. No decision depends on this, so the rule is only a convention:
//! a cohort's own quota is used first, and the rest comes from its children in proportion to their idle quota.

use super::{FlavorResource, Forest, VertexId};
use crate::Amount;

impl Forest {
    /// Returns how much of a vertex's quota is used outside its subtree.
    pub fn lent(&self, vertex: VertexId, fr: FlavorResource) -> Amount {
        let path: Vec<_> = self.path(vertex).map(|vertex| self.account(vertex, fr)).collect();
        path.iter().zip(&path[1..]).rev().fold(0, |lent_above, (child, parent)| {
            let idle = (child.subtree_quota - child.used.max(child.local_quota)).max(0);
            let beyond_nominal = parent.children_borrowed - parent.quota.nominal;
            let idle_in_children = parent.subtree_quota - parent.used + beyond_nominal;
            part_of(idle, beyond_nominal + lent_above - parent.borrowed(), idle_in_children)
        })
    }
}

/// Returns `amount` times `part / whole`, and never more than `amount`.
fn part_of(amount: Amount, part: Amount, whole: Amount) -> Amount {
    if part >= whole {
        return amount;
    }
    let inexact = || (amount as f64 * (part as f64 / whole as f64)) as Amount;
    if part <= 0 { 0 } else { amount.checked_mul(part).map_or_else(inexact, |product| product / whole) }
}
