//! Dynamic resource allocation (DRA): the devices that pods claim, as quota and as resources of nodes.
//!
//! [`Devices`] caches the objects. `charge` works out what a claim costs, `pod_sets` adds that up for a Workload, and
//! `on_nodes` counts each node's devices for topology-aware scheduling. kube-scheduler still chooses the devices, so a
//! claim is charged for the dearest choice that it allows.

mod cel_types;
mod charge;
mod inventory;
mod memo;
mod on_nodes;
mod pod_sets;
mod selector;
mod supply;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use roadstead_api::config::DeviceClassMapping;
use roadstead_api::devices::{ClaimSpec, ClaimStatus, ClaimTemplateSpec, ExactRequest};
use roadstead_api::quantity::ResourceList;
use roadstead_api::time::Time;
use roadstead_engine::Name;

pub use self::charge::{check_sources, claimed_resource};
pub use self::inventory::Inventory;
use self::inventory::PoolId;
use self::memo::Memo;
pub use self::on_nodes::{Holder, NodeDeviceUsage};
pub use self::pod_sets::PodSetDevices;
use self::supply::Selection;
use crate::cluster::{
    Change, Invalidation, Key, Kind, NodeChange, Object, ObjectRef, Source, Stored, put_part,
};

/// Marks the claim that kube-scheduler creates for a pod's extended resources.
const EXTENDED_RESOURCE_CLAIM: &str = "resource.kubernetes.io/extended-resource-claim";

#[derive(Default)]
pub struct Devices {
    mappings: Vec<DeviceClassMapping>,
    home: Inventory,
    /// The devices of each worker cluster that lets the manager list them.
    workers: BTreeMap<Key, Arc<Inventory>>,
    templates: BTreeMap<Key, ClaimSpec>,
    claims: BTreeMap<Key, Claim>,
    /// An index of (pod UID, claim) pairs, for the claims that pods own.
    by_owner: BTreeSet<(String, Key)>,
    /// An index of the claims that have devices allocated from each pool.
    by_pool: BTreeMap<PoolId, BTreeSet<Key>>,
    /// How many requests of templates and shared claims have each selection. Only these are counted on nodes.
    selections: BTreeMap<Selection, usize>,
    /// The charge for each request, or `None` if no device matches its sources.
    charges: Memo<ExactRequest, Result<Option<ResourceList>, String>>,
}

/// A ResourceClaim.
#[derive(PartialEq)]
pub struct Claim {
    spec: ClaimSpec,
    status: ClaimStatus,
    pub created: Time,
    /// The name and the UID of the pod for which the claim was generated.
    pod: Option<(String, String)>,
    is_for_extended_resources: bool,
}

impl Claim {
    fn read(object: Object) -> Result<Self, String> {
        let Stored { meta, spec, status } = object.into_stored()?;
        let is_for_extended_resources = meta.annotation_is_true(EXTENDED_RESOURCE_CLAIM);
        let pod = meta.controller.filter(|owner| owner.is_a(Kind::POD)).map(|owner| (owner.name, owner.uid));
        Ok(Self { spec, status, created: meta.created, pod, is_for_extended_resources })
    }

    pub fn is_allocated(&self) -> bool {
        self.status.allocation.is_some()
    }

    fn pools(&self) -> impl Iterator<Item = PoolId> {
        self.allocated().map(|result| (result.driver.clone(), result.pool.clone()))
    }
}

impl Devices {
    pub const KINDS: [Kind; 4] =
        [Kind::DEVICE_CLASS, Kind::RESOURCE_SLICE, Kind::CLAIM_TEMPLATE, Kind::RESOURCE_CLAIM];

    pub fn new(mappings: Vec<DeviceClassMapping>) -> Self {
        Self { mappings, ..Self::default() }
    }

    /// The watches are optional, since Kubernetes has these kinds only from 1.34 on.
    pub fn sources() -> [Source; 4] {
        Self::KINDS.map(|kind| Source { optional: true, ..Source::all(kind) })
    }

    /// Stores a change to one of the `KINDS`, and returns what the change invalidates.
    pub fn observe(&mut self, kind: Kind, change: Change) -> Result<Vec<Invalidation>, String> {
        let key = change.key().clone();
        Ok(match kind {
            Kind::CLAIM_TEMPLATE => self.observe_template(&key, change)?,
            Kind::RESOURCE_CLAIM => self.observe_claim(&key, change)?,
            _ if !self.home.observe(kind, change)? => Vec::new(),
            _ => {
                self.charges = Memo::default();
                let of_kind = if kind == Kind::DEVICE_CLASS {
                    Invalidation::DeviceClasses
                } else {
                    Invalidation::Devices
                };
                vec![of_kind, Invalidation::NodeDevices]
            }
        })
    }

    /// Stores or forgets the devices of a worker. Returns true if they are not those that were stored.
    pub fn set_worker(&mut self, name: &Key, new: Option<Arc<Inventory>>) -> bool {
        let has_changed =
            self.workers.remove(name).as_ref().map(Arc::as_ptr) != new.as_ref().map(Arc::as_ptr);
        self.workers.extend(new.map(|new| (name.clone(), new)));
        if has_changed {
            self.charges = Memo::default();
        }
        has_changed
    }

    pub fn workers(&self) -> impl Iterator<Item = (&Key, &Inventory)> {
        self.workers.iter().map(|(name, inventory)| (name, &**inventory))
    }

    pub fn claim(&self, key: &Key) -> Option<&Claim> {
        self.claims.get(key)
    }

    /// Returns the spec of a claim, or that of the claims which a template generates.
    pub fn spec_of(&self, ObjectRef { kind, key }: &ObjectRef) -> Option<&ClaimSpec> {
        match *kind {
            Kind::CLAIM_TEMPLATE => self.templates.get(key),
            Kind::RESOURCE_CLAIM => self.claims.get(key).map(|claim| &claim.spec),
            _ => None,
        }
    }

    /// Returns the claims that were generated for the pod with this UID.
    pub fn owned_by<'a>(&'a self, pod: &'a str) -> impl Iterator<Item = &'a Claim> {
        let entries = self.by_owner.range((pod.to_owned(), Key::global(""))..);
        entries.take_while(move |(owner, _)| owner == pod).filter_map(|(_, claim)| self.claims.get(claim))
    }

    fn observe_template(&mut self, key: &Key, change: Change) -> Result<Vec<Invalidation>, String> {
        let read = |object: Object| object.into_stored().map(|it: Stored<ClaimTemplateSpec>| it.spec.spec);
        let old = self.templates.get(key).cloned();
        if !put_part(&mut self.templates, change, read)? {
            return Ok(Vec::new());
        }
        let new = self.templates.get(key).cloned();
        Ok(self.replace_selections(key, old.as_ref(), new.as_ref()))
    }

    fn observe_claim(&mut self, key: &Key, change: Change) -> Result<Vec<Invalidation>, String> {
        let new = change.into_object().map(Claim::read).transpose()?;
        if self.claims.get(key) == new.as_ref() {
            return Ok(Vec::new());
        }
        let old = self.claims.remove(key);
        old.iter().for_each(|old| self.unindex(key, old));
        new.iter().for_each(|new| self.index(key, new));
        let mut changes = match [&old, &new].map(|it| it.as_ref().filter(|claim| claim.pod.is_none())) {
            [None, None] => Vec::new(),
            [old, new] => self.replace_selections(key, old.map(|it| &it.spec), new.map(|it| &it.spec)),
        };
        for claim in old.iter().chain(&new) {
            changes.extend(claim.pod.iter().map(|(name, _)| Invalidation::PodClaims(key.sibling(name))));
            changes.extend(self.nodes_of(claim).map(|node| Invalidation::Node(NodeChange::Usage, node)));
        }
        self.claims.extend(new.map(|new| (key.clone(), new)));
        Ok(changes)
    }

    fn index(&mut self, key: &Key, claim: &Claim) {
        self.by_owner.extend(claim.pod.iter().map(|(_, uid)| (uid.clone(), key.clone())));
        claim.pools().for_each(|pool| _ = self.by_pool.entry(pool).or_default().insert(key.clone()));
    }

    fn unindex(&mut self, key: &Key, claim: &Claim) {
        claim.pod.iter().for_each(|(_, uid)| _ = self.by_owner.remove(&(uid.clone(), key.clone())));
        for pool in claim.pools() {
            if self.by_pool.get_mut(&pool).is_some_and(|claims| claims.remove(key) && claims.is_empty()) {
                self.by_pool.remove(&pool);
            }
        }
    }

    /// Counts the selections of a template or a shared claim that has changed, and returns what that invalidates.
    fn replace_selections(
        &mut self,
        key: &Key,
        old: Option<&ClaimSpec>,
        new: Option<&ClaimSpec>,
    ) -> Vec<Invalidation> {
        let known = self.selections.len();
        for (selection, _) in new.into_iter().flat_map(selections) {
            *self.selections.entry(selection).or_default() += 1;
        }
        let has_new_selection = self.selections.len() > known;
        for (selection, _) in old.into_iter().flat_map(selections) {
            let left = self.selections.remove(&selection).unwrap_or_default().saturating_sub(1);
            self.selections.extend((left > 0).then_some((selection, left)));
        }
        let in_namespace = Invalidation::Claims(key.namespace().unwrap_or_default().into());
        // A pod's devices count as covered by its topology assignment only while its template exists.
        let affects_nodes = has_new_selection || old != new && !self.by_pool.is_empty();
        [in_namespace].into_iter().chain(affects_nodes.then_some(Invalidation::NodeDevices)).collect()
    }

    /// Returns the nodes of the pools from which a claim's devices were allocated.
    fn nodes_of(&self, claim: &Claim) -> impl Iterator<Item = Name> {
        claim.pools().filter_map(|pool| self.home.pools().nodes.get(&pool)).flatten().cloned()
    }
}

fn selections(spec: &ClaimSpec) -> impl Iterator<Item = (Selection, roadstead_engine::Amount)> {
    spec.devices.requests.iter().filter_map(Selection::of)
}
