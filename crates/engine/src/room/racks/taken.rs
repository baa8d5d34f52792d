//! What our workloads take of each lowest domain. It outlives any node, so that one which comes back is found as
//! full as it was.

use std::sync::Arc;

use foldhash::HashMap;

use crate::fleet::{Berth, Berths};
use crate::{Amount, Name, bounded};

/// By pool, and then by flavor and resource. No amount is 0.
#[derive(Clone, Default)]
pub struct Taken(HashMap<Name, Vec<(Name, Name, Amount)>>);

impl Taken {
    pub fn of(&self, Berth { pool, flavor, resource }: &Berth) -> Amount {
        let mut entries = self.0.get(pool).into_iter().flatten();
        entries.find(|it| (&it.0, &it.1) == (flavor, resource)).map_or(0, |it| it.2)
    }

    pub fn count(&mut self, berths: &Berths, sign: Amount) {
        let berths = Vec::from_iter(berths);
        for of_pool in berths.chunk_by(|(one, _), (other, _)| Arc::ptr_eq(&one.pool, &other.pool)) {
            let pool = &of_pool[0].0.pool;
            let entries = self.0.entry(pool.clone()).or_default();
            for (Berth { flavor, resource, .. }, amount) in of_pool {
                match entries.iter_mut().find(|it| (&it.0, &it.1) == (flavor, resource)) {
                    Some(entry) => entry.2 += sign * bounded(**amount),
                    None => entries.push((flavor.clone(), resource.clone(), sign * bounded(**amount))),
                }
            }
            entries.retain(|it| it.2 != 0);
            if entries.is_empty() {
                self.0.remove(pool);
            }
        }
    }
}
