//! Whose idle quota the borrowers are using. No decision depends on it, so it is only a convention: a
//! cohort's own quota is used first, and the rest comes from its children in proportion to what each has to
//! spare.

use super::{Account, Forest, NodeId};
use crate::Amount;
use crate::slots::Slot;

impl Account {
    pub fn borrowed(&self) -> Amount {
        (self.used - self.total).max(0)
    }

    /// What it puts in its parent's pool and does not use.
    fn spare(&self) -> Amount {
        (self.total - self.used.max(self.kept)).max(0)
    }

    fn spare_below(&self) -> Amount {
        self.total - self.used - self.quota.nominal + self.owed
    }
}

impl Forest {
    /// How much of the node's quota is used outside it.
    pub fn lent(&self, node: NodeId, slot: Slot) -> Amount {
        let path: Vec<_> = self.path(node).map(|each| self.account(each, slot)).collect();
        path.iter().zip(&path[1..]).rev().fold(0, |lent_above, (child, parent)| {
            let drawn = parent.owed + lent_above - parent.borrowed() - parent.quota.nominal;
            part_of(child.spare(), drawn, parent.spare_below())
        })
    }
}

/// `amount` times `part / whole`, or all of it at most.
fn part_of(amount: Amount, part: Amount, whole: Amount) -> Amount {
    if part >= whole {
        return amount;
    }
    let roughly = || (amount as f64 * (part as f64 / whole as f64)) as Amount;
    if part <= 0 { 0 } else { amount.checked_mul(part).map_or_else(roughly, |product| product / whole) }
}
