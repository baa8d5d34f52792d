//! Counts each node's devices, and those that are allocated, as resources for topology-aware scheduling.
//!
//! The engine counts the pods that it has assigned by what their claims are expected to use. kube-scheduler may choose
//! larger devices, or devices that another selection also matches, so any difference is counted as foreign usage.

use std::collections::BTreeSet;
use std::sync::Arc;

use roadstead_api::devices::{AllocatedDevice, ClaimSpec, Consumer};
use roadstead_engine::{Amount, Name, NodeSpec};

use super::inventory::{DeviceRef, Slice};
use super::supply::{Amounts, Selection, Supply, Taken, add, driver_capacity};
use super::{Claim, Devices, Inventory, selections};
use crate::cluster::Key;

/// How the engine counts a pod that uses a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Terminating,
    /// The pod is counted through its topology assignment.
    Assigned,
    Other,
}

/// A claim that has devices on a node.
struct Held<'a> {
    claim: &'a Claim,
    holder: Holder,
    /// The devices are counted with their pod too, as an extended resource.
    is_in_pods_request: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct NodeDeviceUsage {
    pub non_tas: Amounts,
    pub terminating: Amounts,
}

impl Claim {
    /// Returns the devices that the claim keeps from others. Administrative access keeps none.
    pub(super) fn allocated(&self) -> impl Iterator<Item = &AllocatedDevice> {
        let results = self.status.allocation.iter().flat_map(|allocation| &allocation.devices.results);
        results.filter(|result| !result.admin_access)
    }
}

impl Inventory {
    /// Returns the node with each extended resource that a DeviceClass backs there, unless a device plug-in offers it.
    pub fn with_extended_resources(&self, name: &str, node: &Arc<NodeSpec>) -> Arc<NodeSpec> {
        let mut node = node.clone();
        for (resource, class) in self.extended_resources() {
            let count = self.on_node(name, &Selection::of_class(class), &Taken::default());
            if count > 0 && node.allocatable.get(resource).is_none_or(|offered| *offered == 0) {
                Arc::make_mut(&mut node).allocatable.insert(resource.into(), count);
            }
        }
        node
    }

    fn slices_on(&self, node: &str) -> &[Arc<Slice>] {
        self.pools().by_node.get(node).map_or(&[], Vec::as_slice)
    }

    fn on_node<'a>(&'a self, node: &str, selection: &Selection, taken: &Taken<'a>) -> Amount {
        self.available(self.slices_on(node), Some(node), selection, taken)
    }

    fn find(&self, node: &str, result: &AllocatedDevice) -> Option<DeviceRef<'_>> {
        let is_in_pool =
            |it: &&Arc<Slice>| it.spec.driver == result.driver && it.spec.pool.name == result.pool;
        let mut devices = self.slices_on(node).iter().filter(is_in_pool).flat_map(|slice| slice.devices());
        devices.find(|found| found.device.name == result.device && found.node() == Some(node))
    }

    /// True if the driver's count of devices already says how much of a selection is free on a node. Usage is then
    /// counted there alone, so that the engine knows what evicting a pod with another selection would free.
    fn is_uniform(&self, node: &str, selection: &Selection, supply: &Supply) -> bool {
        let ([request], slices) = (&selection.0[..], self.slices_on(node)) else { return false };
        let is_counted =
            |it: &DeviceRef| it.node() == Some(node) && supply.least.contains_key(&it.count_resource());
        let all = Vec::from_iter(slices.iter().flat_map(|slice| slice.devices()).filter(is_counted));
        let matching =
            self.matching(slices, request, None).unwrap_or_default().into_iter().filter(is_counted);
        !all.is_empty()
            && matching.count() == all.len()
            && all.iter().all(|it| it.counters().next().is_none())
    }
}

impl Devices {
    pub fn has_devices_on(&self, node: &str) -> bool {
        !self.home.slices_on(node).is_empty()
    }

    /// Returns a node with its devices among its allocatable resources.
    pub fn with_devices(&self, name: &str, node: &Arc<NodeSpec>) -> Arc<NodeSpec> {
        // A node that takes no pods has no allocatable resources.
        if node.allocatable.is_empty() || !self.has_devices_on(name) {
            return node.clone();
        }
        let mut node = self.home.with_extended_resources(name, node);
        let allocatable = &mut Arc::make_mut(&mut node).allocatable;
        allocatable.extend(driver_capacity(self.home.slices_on(name), name));
        for (selection, supply) in self.counted_selections() {
            let count = self.home.on_node(name, selection, &Taken::default());
            allocatable.extend((count > 0).then(|| (supply.resource.clone(), count)));
        }
        node
    }

    /// Returns what is allocated on a node beyond what the engine counts. `holder_of` returns `None` for a pod that has
    /// ended, whose devices are about to be released.
    pub fn usage_on(&self, node: &str, holder_of: impl Fn(&Key) -> Option<Holder>) -> NodeDeviceUsage {
        let pools = BTreeSet::from_iter(self.home.slices_on(node).iter().map(|slice| slice.pool()));
        let keys = BTreeSet::from_iter(pools.iter().filter_map(|pool| self.by_pool.get(pool)).flatten());
        let held = Vec::from_iter(keys.into_iter().filter_map(|key| {
            let claim = self.claims.get(key)?;
            let is_here = claim.allocated().any(|result| self.home.find(node, result).is_some());
            is_here.then(|| self.held(key, claim, &holder_of))?
        }));
        if held.is_empty() {
            return NodeDeviceUsage::default();
        }
        let [others, staying, all] = [Holder::Other, Holder::Assigned, Holder::Terminating]
            .map(|least| self.used_by(node, held.iter().filter(|it| it.holder >= least)));
        let mut expected = Amounts::new();
        for Held { claim, .. } in held.iter().filter(|it| it.holder == Holder::Assigned) {
            add(&mut expected, self.expected_on_node(&claim.spec));
        }
        let mut non_tas = less(&staying, &expected);
        non_tas.extend(Vec::from_iter(others.into_iter().filter(|(name, it)| non_tas.get(name) < Some(it))));
        NodeDeviceUsage { non_tas, terminating: less(&all, &staying) }
    }

    /// Returns what a claim with this spec is expected to use of its node, before it is allocated.
    pub(super) fn expected_on_node(&self, spec: &ClaimSpec) -> Amounts {
        let mut total = Amounts::new();
        for (selection, needed) in selections(spec) {
            let supply = self.home.supply(&selection).unwrap_or_else(|_| {
                Arc::new(Supply { resource: selection.describe().into(), ..Supply::default() })
            });
            let each = supply.least.clone().into_iter().chain([(supply.resource.clone(), 1)]);
            let on_node = each.filter(|(_, amount)| *amount > 0 && !supply.is_networked);
            add(&mut total, on_node.map(|(name, amount)| (name, amount.saturating_mul(needed))));
        }
        total
    }

    /// Returns the nodes that have a claim's devices, if those are not networked.
    pub(super) fn allocated_nodes(&self, claim: &Claim) -> impl Iterator<Item = Name> {
        self.nodes_of(claim)
            .filter(|node| claim.allocated().any(|result| self.home.find(node, result).is_some()))
    }

    fn counted_selections(&self) -> impl Iterator<Item = (&Selection, Arc<Supply>)> {
        let supplies = self.selections.keys().filter_map(|it| Some((it, self.home.supply(it).ok()?)));
        supplies.filter(|(_, supply)| !supply.is_networked)
    }

    /// Only a pod's own claim from a template that still exists is part of its topology assignment.
    fn held<'a>(
        &self,
        key: &Key,
        claim: &'a Claim,
        holder_of: impl Fn(&Key) -> Option<Holder>,
    ) -> Option<Held<'a>> {
        let of_consumer = |Consumer { resource, name }: &Consumer| match resource.as_str() {
            "pods" => holder_of(&key.sibling(name)),
            _ => Some(Holder::Other),
        };
        let has_template = || {
            let from_here = self.templates.range(key.sibling("")..);
            let mut in_namespace = from_here.take_while(|(other, _)| other.namespace() == key.namespace());
            claim.pod.is_some() && in_namespace.any(|(_, spec)| *spec == claim.spec)
        };
        let of_pods = claim.status.reserved_for.iter().filter_map(of_consumer).max();
        let holder = match of_pods {
            // Kubernetes 1.34 releases the devices of extended resources only when the ended pod is deleted.
            None if claim.status.reserved_for.is_empty() || claim.is_for_extended_resources => Holder::Other,
            Some(Holder::Assigned) if !has_template() => Holder::Other,
            holder => holder?,
        };
        Some(Held { claim, holder, is_in_pods_request: claim.is_for_extended_resources && of_pods.is_some() })
    }

    /// Returns how much less of each resource a node has because of these claims.
    fn used_by<'a>(&self, node: &str, claims: impl Iterator<Item = &'a Held<'a>>) -> Amounts {
        let (mut used, mut taken, mut taken_by_claims) = (Amounts::new(), Taken::default(), Taken::default());
        for Held { claim, is_in_pods_request, .. } in claims {
            for result in claim.allocated() {
                let Some(device) = self.home.find(node, result) else { continue };
                add(&mut used, device.driver_usage(&result.consumed_capacity));
                taken.take(device, &result.consumed_capacity);
                if !is_in_pods_request {
                    taken_by_claims.take(device, &result.consumed_capacity);
                }
            }
        }
        let lost = |selection: &Selection, taken| {
            self.home.on_node(node, selection, &Taken::default()) - self.home.on_node(node, selection, taken)
        };
        let mixed = self.counted_selections().filter(|(it, supply)| !self.home.is_uniform(node, it, supply));
        used.extend(mixed.map(|(selection, supply)| (supply.resource.clone(), lost(selection, &taken))));
        let extended = self.home.extended_resources();
        used.extend(
            extended.map(|(name, class)| (name.into(), lost(&Selection::of_class(class), &taken_by_claims))),
        );
        used.retain(|_, amount| *amount > 0);
        used
    }
}

/// Subtracts amounts, and keeps the resources of which some is left.
fn less(total: &Amounts, part: &Amounts) -> Amounts {
    let left = total.iter().map(|(name, amount)| (name.clone(), amount - part.get(name).unwrap_or(&0)));
    left.filter(|(_, amount)| *amount > 0).collect()
}
