//! A slot is one resource in one flavor: the unit in which quota is counted.

use indexmap::IndexSet;
use smallvec::{SmallVec, smallvec};

use crate::workload::{Assignment, Grant};
use crate::{Amount, Name, bounded};

/// It never changes its meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    /// Its place in dense vectors of amounts.
    pub index: usize,
    /// The same for its resource, whatever the flavor.
    pub resource: usize,
}

#[derive(Clone, Default)]
pub struct Slots {
    resources: IndexSet<Name>,
    slots: IndexSet<(Name, usize)>,
}

impl Slots {
    pub fn intern(&mut self, flavor: &Name, resource: &Name) -> Slot {
        let (resource, _) = self.resources.insert_full(resource.clone());
        Slot { index: self.slots.insert_full((flavor.clone(), resource)).0, resource }
    }

    pub fn resource(&self, slot: Slot) -> &Name {
        &self.resources[slot.resource]
    }

    pub fn flavor(&self, slot: Slot) -> &Name {
        &self.slots[slot.index].0
    }

    pub fn usage(&mut self, assignments: &[Assignment]) -> Usage {
        let mut usage = Usage::default();
        for grant in assignments.iter().flat_map(|each| &each.grants) {
            usage.add(self.intern(&grant.flavor, &grant.resource), bounded(grant.amount));
        }
        usage
    }

    /// The same, for assignments that the engine has made itself.
    pub fn known_usage(&self, assignments: &[Assignment]) -> Usage {
        let slot = |grant: &Grant| {
            let resource = self.resources.get_index_of(&grant.resource)?;
            Some(Slot { index: self.slots.get_index_of(&(grant.flavor.clone(), resource))?, resource })
        };
        let (mut usage, grants) = (Usage::default(), assignments.iter().flat_map(|each| &each.grants));
        for (slot, amount) in grants.filter_map(|grant| Some((slot(grant)?, grant.amount))) {
            usage.add(slot, amount);
        }
        usage
    }
}

/// Amounts in a few slots, in the order of the slots.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage(SmallVec<[(Slot, Amount); 3]>);

impl Usage {
    pub fn only(slot: Slot, amount: Amount) -> Self {
        Self(smallvec![(slot, amount)])
    }

    pub fn has(&self, slot: Slot) -> bool {
        self.position(slot).is_ok()
    }

    pub fn get(&self, slot: Slot) -> Amount {
        self.position(slot).map_or(0, |index| self.0[index].1)
    }

    pub fn add(&mut self, slot: Slot, amount: Amount) {
        match self.position(slot) {
            Ok(index) => self.0[index].1 += amount,
            Err(index) => self.0.insert(index, (slot, amount)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, Amount)> + Clone {
        self.0.iter().copied()
    }

    pub fn without_zeros(&self) -> Self {
        Self(self.iter().filter(|(_, amount)| *amount != 0).collect())
    }

    pub fn map(&self, change: impl Fn(Slot, Amount) -> Amount) -> Self {
        Self(self.iter().map(|(slot, amount)| (slot, change(slot, amount))).collect())
    }

    fn position(&self, slot: Slot) -> Result<usize, usize> {
        self.0.binary_search_by_key(&slot, |entry| entry.0)
    }
}
