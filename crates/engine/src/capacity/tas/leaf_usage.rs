//! What our workloads use of each leaf domain. Usage outlives any node, so a returning node is as full as it was.

use std::sync::Arc;

use foldhash::HashMap;

use crate::{Amount, CapacityAmounts, CapacityKey, Name, bounded};

/// The flavor, resource and amount of each leaf's entries. No amount is 0.
#[derive(Clone, Default)]
pub struct LeafUsage(HashMap<Name, Vec<(Name, Name, Amount)>>);

impl LeafUsage {
    pub fn get(&self, CapacityKey { pool, flavor, resource }: &CapacityKey) -> Amount {
        let mut entries = self.0.get(pool).into_iter().flatten();
        entries.find(|entry| (&entry.0, &entry.1) == (flavor, resource)).map_or(0, |entry| entry.2)
    }

    pub fn count(&mut self, amounts: &CapacityAmounts, sign: Amount) {
        for in_leaf in Vec::from_iter(amounts).chunk_by(|(a, _), (b, _)| Arc::ptr_eq(&a.pool, &b.pool)) {
            let leaf = &in_leaf[0].0.pool;
            let entries = self.0.entry(leaf.clone()).or_default();
            for (CapacityKey { flavor, resource, .. }, amount) in in_leaf {
                match entries.iter_mut().find(|entry| (&entry.0, &entry.1) == (flavor, resource)) {
                    Some(entry) => entry.2 += sign * bounded(**amount),
                    None => entries.push((flavor.clone(), resource.clone(), sign * bounded(**amount))),
                }
            }
            entries.retain(|(.., amount)| *amount != 0);
            if entries.is_empty() {
                self.0.remove(leaf);
            }
        }
    }
}
