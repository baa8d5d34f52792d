//! The DeviceClasses and ResourceSlices of one cluster, and the devices among them that suit a request.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use roadstead_api::devices::{Device, DeviceClassSpec, DeviceSelector, DeviceTaint, ExactRequest, SliceSpec};
use roadstead_api::quantity::Quantity;
use roadstead_api::time::Time;
use roadstead_engine::{Name, Taint};

use serde_json::{Value, json};

use super::memo::Memo;
use super::selector::{compile, passes, qualified};
use super::supply::{Selection, Supply};
use crate::cluster::{Change, Key, Kind, Stored, put_part};
use crate::queues::toleration;

#[derive(Clone, Default)]
pub struct Inventory {
    /// Each class, with its creation time.
    classes: BTreeMap<Key, (DeviceClassSpec, Time)>,
    slices: BTreeMap<Key, Arc<Slice>>,
    pools: OnceLock<Arc<Pools>>,
    pub(super) supplies: Memo<Selection, Result<Arc<Supply>, String>>,
}

pub(super) struct Slice {
    pub spec: SliceSpec,
    /// The positions of the devices that pass each list of selectors. A change to another slice leaves this valid.
    matches: Memo<Vec<DeviceSelector>, Result<Arc<[usize]>, String>>,
}

/// The driver and the name of a pool.
pub(super) type PoolId = (String, String);

/// The slices from which kube-scheduler allocates: those of each pool's newest generation, once all have been published.
#[derive(Default)]
pub(super) struct Pools {
    pub all: Vec<Arc<Slice>>,
    /// For each node, the slices of every pool that has a device there.
    pub by_node: BTreeMap<Name, Vec<Arc<Slice>>>,
    pub nodes: BTreeMap<PoolId, BTreeSet<Name>>,
}

#[derive(Clone, Copy)]
pub(super) struct DeviceRef<'a> {
    pub slice: &'a SliceSpec,
    pub device: &'a Device,
}

impl Inventory {
    pub const KINDS: [Kind; 2] = [Kind::DEVICE_CLASS, Kind::RESOURCE_SLICE];

    /// Stores a change to one of the `KINDS`. Returns true if what is read of the object has changed.
    pub fn observe(&mut self, kind: Kind, change: Change) -> Result<bool, String> {
        let has_changed = if kind == Kind::DEVICE_CLASS {
            put_part(&mut self.classes, change, |object| {
                object.into_stored().map(|class: Stored<_>| (class.spec, class.meta.created))
            })?
        } else {
            put_part(&mut self.slices, change, |object| {
                object
                    .into_stored()
                    .map(|it: Stored<_>| Slice { spec: it.spec, matches: Memo::default() }.into())
            })?
        };
        if has_changed {
            (self.pools, self.supplies) = Default::default();
        }
        Ok(has_changed)
    }

    /// Returns the manifests of one of the `KINDS`, from which `observe` would rebuild this inventory.
    pub fn manifests(&self, kind: Kind) -> Vec<Value> {
        let class = |(key, (spec, created)): (&Key, &(DeviceClassSpec, Time))| json!({"metadata": {"name": key.name(), "creationTimestamp": created}, "spec": spec});
        let slice =
            |(key, it): (&Key, &Arc<Slice>)| json!({"metadata": {"name": key.name()}, "spec": it.spec});
        match kind {
            Kind::DEVICE_CLASS => self.classes.iter().map(class).collect(),
            _ => self.slices.iter().map(slice).collect(),
        }
    }

    pub fn has_class(&self, name: &str) -> bool {
        self.classes.contains_key(name)
    }

    /// Returns each extended resource that a DeviceClass backs, with that class's name.
    pub(super) fn extended_resources(&self) -> impl Iterator<Item = (&str, &str)> {
        let names = self.classes.values().filter_map(|(spec, _)| spec.extended_resource_name.as_deref());
        BTreeSet::from_iter(names).into_iter().filter_map(|name| Some((name, self.class_behind(name)?)))
    }

    /// Returns the class that backs an extended resource. Of several classes the newest wins, and then the first by name.
    pub(super) fn class_behind(&self, resource: &str) -> Option<&str> {
        let backing = self
            .classes
            .iter()
            .filter(|(_, (spec, _))| spec.extended_resource_name.as_deref() == Some(resource));
        Some(backing.min_by_key(|(_, (_, created))| Reverse(*created))?.0.name())
    }

    pub(super) fn pools(&self) -> &Pools {
        self.pools.get_or_init(|| Pools::of(self.slices.values()).into())
    }

    /// Returns the devices of these slices that could be allocated for a request, and that also pass `extra`.
    pub(super) fn matching<'a>(
        &self,
        slices: &'a [Arc<Slice>],
        request: &ExactRequest,
        extra: Option<&DeviceSelector>,
    ) -> Result<Vec<DeviceRef<'a>>, String> {
        let Some((class, _)) = self.classes.get(&*request.device_class_name) else { return Ok(Vec::new()) };
        let selectors =
            Vec::from_iter(class.selectors.iter().chain(extra).chain(&request.selectors).cloned());
        let mut found = Vec::new();
        for slice in slices {
            let positions = slice.passing(&selectors)?;
            let devices = positions.iter().filter_map(|position| slice.spec.devices.get(*position));
            found.extend(devices.map(|device| DeviceRef { slice: &slice.spec, device }));
        }
        found.retain(|device| device.is_tolerated_by(request) && device.has_capacity_for(request));
        Ok(found)
    }
}

impl Slice {
    fn passing(&self, selectors: &Vec<DeviceSelector>) -> Result<Arc<[usize]>, String> {
        self.matches.get_or(selectors, || {
            let compiled = selectors.iter().map(compile).collect::<Result<Vec<_>, _>>()?;
            let results = self.spec.devices.iter().map(|device| passes(&compiled, &self.spec.driver, device));
            let passing = results.enumerate().filter(|(_, result)| *result != Ok(false));
            passing.map(|(position, result)| result.map(|_| position)).collect()
        })
    }

    pub fn devices(&self) -> impl Iterator<Item = DeviceRef<'_>> {
        self.spec.devices.iter().map(|device| DeviceRef { slice: &self.spec, device })
    }

    pub fn pool(&self) -> PoolId {
        (self.spec.driver.clone(), self.spec.pool.name.clone())
    }
}

impl PartialEq for Slice {
    fn eq(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}

impl Pools {
    fn of<'a>(slices: impl Iterator<Item = &'a Arc<Slice>>) -> Self {
        let (mut by_pool, mut pools) = (BTreeMap::<_, Vec<_>>::new(), Self::default());
        slices.for_each(|slice| by_pool.entry(slice.pool()).or_default().push(slice.clone()));
        for (pool, mut slices) in by_pool {
            let newest = slices.iter().map(|slice| slice.spec.pool.generation).max();
            slices.retain(|slice| Some(slice.spec.pool.generation) == newest);
            if slices.iter().any(|slice| slice.spec.pool.resource_slice_count > slices.len()) {
                continue;
            }
            let nodes = slices.iter().flat_map(|slice| slice.devices()).filter_map(DeviceRef::node);
            let nodes = BTreeSet::from_iter(nodes.map(Name::from));
            for node in &nodes {
                pools.by_node.entry(node.clone()).or_default().extend_from_slice(&slices);
            }
            pools.nodes.insert(pool, nodes);
            pools.all.append(&mut slices);
        }
        pools
    }
}

impl<'a> DeviceRef<'a> {
    /// Returns `None` for a device that several nodes can reach.
    pub fn node(self) -> Option<&'a str> {
        self.device.node_name.as_deref().or(self.slice.node_name.as_deref())
    }

    /// Returns how much of one capacity an allocation for `request` takes, or `None` if the device cannot give that.
    pub fn consumed(self, name: &str, request: &ExactRequest) -> Option<Quantity> {
        let capacity = self.named(&self.device.capacity, name)?;
        let requested = self.named(&request.capacity.requests, name).copied();
        let consumed = match self.device.allow_multiple_allocations {
            true => capacity.consumed(requested)?,
            false => capacity.value.max(requested.unwrap_or_default()),
        };
        (consumed <= capacity.value).then_some(consumed)
    }

    /// Looks up a capacity, whose name may be written with or without the driver's domain.
    pub fn named<'m, T>(self, entries: &'m BTreeMap<String, T>, name: &str) -> Option<&'m T> {
        let driver = &self.slice.driver;
        Some(entries.iter().find(|(key, _)| qualified(driver, key) == qualified(driver, name))?.1)
    }

    fn has_capacity_for(self, request: &ExactRequest) -> bool {
        request.capacity.requests.keys().all(|name| self.consumed(name, request).is_some())
    }

    fn is_tolerated_by(self, request: &ExactRequest) -> bool {
        let mut hard =
            self.device.taints.iter().filter(|it| ["NoSchedule", "NoExecute"].contains(&&*it.effect));
        hard.all(|DeviceTaint { key, value, effect }| {
            let [key, value, effect] = [key, value, effect].map(|text| text.as_str().into());
            Taint { key, value, effect }
                .is_tolerated_by(&Vec::from_iter(request.tolerations.iter().map(toleration)))
        })
    }
}
