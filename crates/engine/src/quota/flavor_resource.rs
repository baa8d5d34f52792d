//! A flavor-resource is one resource in one flavor, the unit in which quota is counted. Variables call it `fr`.

use indexmap::IndexSet;
use smallvec::{SmallVec, smallvec};

use crate::{Amount, Name, PodSetAssignment, ResourceAssignment, bounded};

/// An interned flavor and resource. Its meaning never changes during the life of an engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FlavorResource {
    /// The index in vectors that have an entry for each flavor-resource.
    pub index: usize,
    /// The index in vectors that have an entry for each resource, whatever the flavor.
    pub resource: usize,
}

#[derive(Clone, Default)]
pub struct Interner {
    resources: IndexSet<Name>,
    pairs: IndexSet<(Name, usize)>,
}

impl Interner {
    pub fn intern(&mut self, flavor: &Name, resource: &Name) -> FlavorResource {
        let (resource, _) = self.resources.insert_full(resource.clone());
        FlavorResource { index: self.pairs.insert_full((flavor.clone(), resource)).0, resource }
    }

    pub fn resource(&self, fr: FlavorResource) -> &Name {
        &self.resources[fr.resource]
    }

    pub fn flavor(&self, fr: FlavorResource) -> &Name {
        &self.pairs[fr.index].0
    }

    /// Returns how much of a resource a usage has, in all flavors together.
    pub fn total(&self, usage: &Usage, resource: &str) -> Amount {
        usage.iter().filter(|(fr, _)| **self.resource(*fr) == *resource).map(|(_, amount)| amount).sum()
    }

    pub fn intern_usage(&mut self, pod_sets: &[PodSetAssignment]) -> Usage {
        let assigned = pod_sets.iter().flat_map(|pod_set| &pod_set.resources);
        assigned.map(|it| (self.intern(&it.flavor, &it.resource), bounded(it.amount))).collect()
    }

    /// Returns the usage of assignments that the engine made itself, whose names are therefore interned.
    pub fn usage(&self, pod_sets: &[PodSetAssignment]) -> Usage {
        let entry = |ResourceAssignment { resource, flavor, amount, .. }: &ResourceAssignment| {
            let resource = self.resources.get_index_of(resource)?;
            let index = self.pairs.get_index_of(&(flavor.clone(), resource))?;
            Some((FlavorResource { index, resource }, *amount))
        };
        pod_sets.iter().flat_map(|pod_set| &pod_set.resources).filter_map(entry).collect()
    }
}

/// Amounts of a few flavor-resources, sorted by flavor-resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage(SmallVec<[(FlavorResource, Amount); 3]>);

impl Usage {
    pub fn only(fr: FlavorResource, amount: Amount) -> Self {
        Self(smallvec![(fr, amount)])
    }

    pub fn has(&self, fr: FlavorResource) -> bool {
        self.position(fr).is_ok()
    }

    pub fn get(&self, fr: FlavorResource) -> Amount {
        self.position(fr).map_or(0, |index| self.0[index].1)
    }

    pub fn add(&mut self, fr: FlavorResource, amount: Amount) {
        match self.position(fr) {
            Ok(index) => self.0[index].1 += amount,
            Err(index) => self.0.insert(index, (fr, amount)),
        }
    }

    /// Adds another usage, or subtracts it if `sign` is -1.
    pub fn count(&mut self, other: &Self, sign: Amount) {
        other.iter().for_each(|(fr, amount)| self.add(fr, sign * amount));
    }

    pub fn iter(&self) -> impl Iterator<Item = (FlavorResource, Amount)> + Clone {
        self.0.iter().copied()
    }

    pub fn keys(&self) -> impl Iterator<Item = FlavorResource> + Clone {
        self.iter().map(|(fr, _)| fr)
    }

    pub fn without_zeros(&self) -> Self {
        Self(self.iter().filter(|(_, amount)| *amount != 0).collect())
    }

    pub fn map(&self, change: impl Fn(FlavorResource, Amount) -> Amount) -> Self {
        Self(self.iter().map(|(fr, amount)| (fr, change(fr, amount))).collect())
    }

    /// Returns the part of this usage that the `freed` usages do not cover.
    pub fn beyond<'a>(&self, freed: impl Iterator<Item = &'a Self> + Clone) -> Self {
        self.map(|fr, amount| (amount - freed.clone().map(|usage| usage.get(fr)).sum::<Amount>()).max(0))
    }

    fn position(&self, fr: FlavorResource) -> Result<usize, usize> {
        self.0.binary_search_by_key(&fr, |entry| entry.0)
    }
}

impl FromIterator<(FlavorResource, Amount)> for Usage {
    fn from_iter<I: IntoIterator<Item = (FlavorResource, Amount)>>(entries: I) -> Self {
        let mut usage = Self::default();
        entries.into_iter().for_each(|(fr, amount)| usage.add(fr, amount));
        usage
    }
}
