//! How many of the devices that a request selects there are, in all and on each node.
//!
//! On a node, devices are counted as two kinds of resource. A [`Selection`] is one kind: it counts the devices that a
//! request matches. Different selections may compete for the same devices, so each driver also has resources of its
//! own: its number of devices, its counters, and the capacity of the devices that claims can share. A request uses as
//! much of those as the smallest matching device would.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use roadstead_api::devices::{CounterSet, DeviceRequest, ExactRequest};
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_engine::{Amount, Name};

use super::inventory::{DeviceRef, Inventory, Slice};
use crate::text::fingerprint;

pub type Amounts = BTreeMap<Name, Amount>;

/// The alternatives of a request. A single alternative has no count, so that requests of any size share a selection.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Selection(pub Vec<ExactRequest>);

#[derive(Default)]
pub(super) struct Supply {
    /// The name of the selection as a resource of nodes.
    pub resource: Name,
    pub total: Amount,
    /// The most that one pod can reach.
    pub most_for_a_pod: Amount,
    /// Some of the devices can be reached from several nodes, so the request does not limit the choice of a node.
    pub is_networked: bool,
    /// The least that one unit of the selection uses of its driver's resources.
    pub least: Amounts,
}

/// The driver, the pool, the device or set of counters, and the capacity or counter.
type AmountId<'a> = [&'a str; 4];

/// What allocations have taken of some devices.
#[derive(Clone, Default)]
pub(super) struct Taken<'a> {
    devices: BTreeSet<AmountId<'a>>,
    capacities: BTreeMap<AmountId<'a>, Amount>,
    counters: BTreeMap<AmountId<'a>, Amount>,
}

impl Selection {
    /// Returns a request's selection and how many units of it the request needs, unless it allocates nothing.
    pub fn of(request: &DeviceRequest) -> Option<(Self, Amount)> {
        match request.alternatives() {
            [] => None,
            [only] => {
                let any_size = ExactRequest { count: None, allocation_mode: None, ..only.clone() };
                Some((Self(vec![any_size]), only.count().into()))
            }
            several => Some((Self(several.into()), 1)),
        }
    }

    pub fn of_class(name: &str) -> Self {
        Self(vec![ExactRequest { device_class_name: name.into(), ..ExactRequest::default() }])
    }

    /// Returns what messages call the selection, after a number.
    pub fn describe(&self) -> String {
        match &self.0[..] {
            [only] if *self == Self::of_class(&only.device_class_name) => {
                format!("devices of class {:?}", only.device_class_name)
            }
            [only] => format!("matching devices of class {:?}", only.device_class_name),
            _ => "sets of devices for its firstAvailable".into(),
        }
    }
}

impl Inventory {
    pub(super) fn supply(&self, selection: &Selection) -> Result<Arc<Supply>, String> {
        self.supplies.get_or(selection, || {
            let (pools, nothing) = (self.pools(), Taken::default());
            let (mut supply, mut least) = (Supply::default(), None);
            for request in &selection.0 {
                for device in self.matching(&pools.all, request, None)? {
                    supply.is_networked |= device.node().is_none();
                    let mut usage = device.driver_usage(&device.consumed_by(request));
                    usage.values_mut().for_each(|amount| *amount *= Amount::from(request.count()));
                    least = Some(least.map_or(usage.clone(), |least| smaller(least, &usage)));
                }
            }
            let networked = self.available(&pools.all, None, selection, &nothing);
            for (node, slices) in &pools.by_node {
                let on_node = self.available(slices, Some(node), selection, &nothing);
                supply.total += on_node;
                supply.most_for_a_pod = supply.most_for_a_pod.max(on_node);
            }
            Ok(Arc::new(Supply {
                resource: resource_name(selection),
                total: supply.total + networked,
                most_for_a_pod: supply.most_for_a_pod + networked,
                least: least.unwrap_or_default(),
                ..supply
            }))
        })
    }

    /// Returns how many more units of a selection could be allocated on a node, or from the networked devices.
    pub(super) fn available<'a>(
        &self,
        slices: &'a [Arc<Slice>],
        node: Option<&str>,
        selection: &Selection,
        taken: &Taken<'a>,
    ) -> Amount {
        let limits = BTreeMap::from_iter(
            slices.iter().flat_map(|slice| counters(&slice.spec, &slice.spec.shared_counters)),
        );
        let units = |request: &ExactRequest| {
            let (devices, mut taken) =
                (self.matching(slices, request, None).unwrap_or_default(), taken.clone());
            let here = devices.into_iter().filter(|device| device.node() == node);
            let allocations: Amount = here.map(|device| taken.take_rest(device, request, &limits)).sum();
            allocations / Amount::from(request.count())
        };
        selection.0.iter().map(units).max().unwrap_or(0)
    }
}

/// Selections that are described alike get different names through a hash.
fn resource_name(selection: &Selection) -> Name {
    let is_whole_class =
        selection.0.first().is_some_and(|it| *selection == Selection::of_class(&it.device_class_name));
    let hash = (!is_whole_class).then(|| format!(" ({})", fingerprint(&[&format!("{:?}", selection.0)], 10)));
    (selection.describe() + &hash.unwrap_or_default()).into()
}

/// Keeps the resources that both have, each with the smaller amount.
fn smaller(one: Amounts, other: &Amounts) -> Amounts {
    one.into_iter().filter_map(|(name, amount)| other.get(&name).map(|it| (name, amount.min(*it)))).collect()
}

pub(super) fn add(total: &mut Amounts, more: impl IntoIterator<Item = (Name, Amount)>) {
    for (name, amount) in more {
        let sum = total.entry(name).or_default();
        *sum = sum.saturating_add(amount);
    }
}

fn units(quantity: Quantity) -> Amount {
    // The bound lets an amount be multiplied by any count.
    quantity.ceil_units().clamp(0, i64::MAX.into())
}

fn counters<'a>(
    slice: &'a roadstead_api::devices::SliceSpec,
    sets: &'a [CounterSet],
) -> impl Iterator<Item = (AmountId<'a>, Amount)> {
    sets.iter().flat_map(|set| {
        let id = |counter| [&*slice.driver, &*slice.pool.name, &*set.name, counter];
        set.counters.iter().map(move |(name, counter)| (id(name), units(counter.value)))
    })
}

fn counter_resource([driver, _, _, counter]: AmountId) -> Name {
    format!("{counter} of {driver} partitions").into()
}

/// Returns all that a node has of its drivers' resources.
pub(super) fn driver_capacity(slices: &[Arc<Slice>], node: &str) -> Amounts {
    let mut total = Amounts::new();
    for slice in slices {
        let shared = counters(&slice.spec, &slice.spec.shared_counters);
        add(&mut total, shared.map(|(id, amount)| (counter_resource(id), amount)));
        for device in slice.devices().filter(|device| device.node() == Some(node)) {
            let whole = device.device.capacity.iter().map(|(name, it)| (name.clone(), it.value)).collect();
            add(&mut total, device.own_usage(&whole));
        }
    }
    total
}

impl<'a> DeviceRef<'a> {
    /// Returns the resource that counts the devices of this one's driver which claims cannot share.
    pub fn count_resource(self) -> Name {
        format!("devices of driver {:?}", self.slice.driver).into()
    }

    /// Returns what an allocation that consumes these capacities uses of the driver's resources.
    pub fn driver_usage(self, consumed: &ResourceList) -> Amounts {
        let mut usage = self.own_usage(consumed);
        add(&mut usage, self.counters().map(|(id, amount)| (counter_resource(id), amount)));
        usage
    }

    fn own_usage(self, consumed: &ResourceList) -> Amounts {
        if !self.device.allow_multiple_allocations {
            return [(self.count_resource(), 1)].into();
        }
        let resource = |name| format!("{name} of {} devices", self.slice.driver).into();
        self.capacities(consumed).map(|([.., name], amount)| (resource(name), amount)).collect()
    }

    fn consumed_by(self, request: &ExactRequest) -> ResourceList {
        let consumed = |name: &String| Some((name.clone(), self.consumed(name, request)?));
        self.device.capacity.keys().filter_map(consumed).collect()
    }

    fn id(self, capacity: &'a str) -> AmountId<'a> {
        [&self.slice.driver, &self.slice.pool.name, &self.device.name, capacity]
    }

    fn capacities(self, consumed: &ResourceList) -> impl Iterator<Item = (AmountId<'a>, Amount)> {
        let names = self.device.capacity.keys();
        names.filter_map(move |name| Some((self.id(name), units(*self.named(consumed, name)?))))
    }

    pub fn counters(self) -> impl Iterator<Item = (AmountId<'a>, Amount)> {
        counters(self.slice, &self.device.consumes_counters)
    }
}

impl<'a> Taken<'a> {
    /// Records one allocation. A device consumes its counters once, however many claims share it.
    pub fn take(&mut self, device: DeviceRef<'a>, consumed: &ResourceList) {
        if self.devices.insert(device.id("")) {
            device.counters().for_each(|(id, amount)| *self.counters.entry(id).or_default() += amount);
        }
        device
            .capacities(consumed)
            .for_each(|(id, amount)| *self.capacities.entry(id).or_default() += amount);
    }

    /// Takes what is left of a device, and returns how many allocations for `request` that is enough for.
    fn take_rest(
        &mut self,
        device: DeviceRef<'a>,
        request: &ExactRequest,
        limits: &BTreeMap<AmountId<'a>, Amount>,
    ) -> Amount {
        let of = |amounts: &BTreeMap<AmountId<'a>, Amount>, id: AmountId<'a>| {
            amounts.get(&id).copied().unwrap_or(0)
        };
        let is_taken = self.devices.contains(&device.id(""));
        let has_counters =
            device.counters().all(|(id, amount)| of(&self.counters, id) + amount <= of(limits, id));
        if !is_taken && !has_counters {
            return 0;
        }
        self.take(device, &ResourceList::new());
        if !device.device.allow_multiple_allocations {
            return (!is_taken).into();
        }
        let fitting = device.device.capacity.iter().filter_map(|(name, capacity)| {
            let free = (units(capacity.value) - of(&self.capacities, device.id(name))).max(0);
            device.consumed(name, request).map_or(Some(0), |each| free.checked_div(units(each)))
        });
        fitting.min().unwrap_or(u32::MAX.into())
    }
}
