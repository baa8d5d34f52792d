//! The slices of elastic jobs on one worker, by chain and under their names there.
//!
//! The rest of dispatch knows one offer for each job. That offer is the chain's current slice, under the chain's name.

use std::collections::{BTreeMap, HashMap};

use roadstead_model::cluster::Key;

use crate::workloads::Workload;
use crate::workloads::slices::{Chain, chain_name, is_slice, is_superseded};

#[derive(Default)]
pub struct RemoteSlices {
    chains: HashMap<Key, RemoteChain>,
    chain_of: HashMap<Key, Key>,
}

#[derive(Default)]
pub struct RemoteChain(BTreeMap<Key, Workload>);

impl RemoteSlices {
    /// Stores or removes a Workload if it is a slice, and returns the name of its chain.
    pub fn update(&mut self, key: &Key, new: Option<&Workload>) -> Option<Key> {
        let old = self.chain_of.remove(key);
        if let Some(name) = &old
            && let Some(mut chain) = self.chains.remove(name)
        {
            chain.0.remove(key);
            self.chains.extend((!chain.0.is_empty()).then(|| (name.clone(), chain)));
        }
        let Some(slice) = new.filter(|new| is_slice(new)) else { return old.filter(|_| new.is_none()) };
        let name = chain_name(slice);
        self.chains.entry(name.clone()).or_default().0.insert(key.clone(), slice.clone());
        self.chain_of.insert(key.clone(), name.clone());
        Some(name)
    }

    pub fn chain(&self, name: &Key) -> Option<&RemoteChain> {
        self.chains.get(name)
    }
}

impl RemoteChain {
    pub fn all(&self) -> impl Iterator<Item = &Workload> {
        self.0.values()
    }

    /// Returns the slice under which the job runs. Once that is deleted, returns any other, so that each is withdrawn in turn.
    pub fn current(&self) -> Option<&Workload> {
        Chain(self.all().filter(|slice| !is_superseded(slice)).collect())
            .current()
            .or_else(|| self.all().next())
    }

    /// Returns the slice that waits to replace the current one.
    pub fn replacement(&self) -> Option<&Workload> {
        Chain(self.all().filter(|slice| !is_superseded(slice)).collect()).replacement()
    }
}
