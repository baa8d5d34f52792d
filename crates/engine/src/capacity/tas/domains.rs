//! The nodes of one flavor, as a tree of topology domains. A change to one node touches only that node's path.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::pod_counts::CountCache;
use crate::topology::{ends_in_nodes, key_flavor, leaf_name};
use crate::{Amount, CapacityAmounts, CapacityKey, FlavorSpec, Name, NodeSpec, bounded, lookup};

/// A domain's id is higher than its parent's.
pub type DomainId = usize;
/// The domain that contains all the nodes. Its depth is 0.
pub const ROOT: DomainId = 0;

/// How many logged changes and how many empty leaves are allowed, beyond a number in proportion to the tree.
const SLACK: usize = 1024;

#[derive(Clone, Default)]
pub struct Domains {
    pub flavor: Name,
    pub spec: FlavorSpec,
    pub levels: Vec<Name>,
    pub all: Vec<Domain>,
    /// The resource of each column.
    pub resources: Vec<Name>,
    /// Indexed by column and then by leaf, so that counting pods reads memory in order.
    columns: Vec<Vec<LeafResource>>,
    /// The flavor's nodes that are left out, each with the first level for which the node has no label.
    pub unlabelled: BTreeMap<Name, Name>,
    /// These nodes take no new pods. Each still has a leaf, which tells in what domain its running pods are.
    pub unschedulable: BTreeSet<Name>,
    /// The leaves that have changed, from which cached pod counts catch up.
    pub change_log: Vec<DomainId>,
    /// Increases each time the change log is emptied.
    pub log_generation: u64,
    pub count_cache: CountCache,
    key_flavor: Name,
    leaf_by_node: HashMap<Name, DomainId>,
    leaf_by_name: HashMap<Name, DomainId>,
}

#[derive(Clone, Default)]
pub struct Domain {
    pub parent: DomainId,
    pub depth: usize,
    pub children: BTreeMap<Name, DomainId>,
    label_value: Name,
    /// The leaf's name. This field and the fields below are set for leaves only.
    pub name: Name,
    pub node_count: usize,
    /// The leaf's one node, if the topology ends in host names.
    pub host: Option<Arc<NodeSpec>>,
    /// A copy of what `host` says, so that counting pods need not visit each node.
    pub is_tainted: bool,
}

/// The capacity and usage of one resource in one leaf.
#[derive(Clone, Copy, Default)]
pub struct LeafResource {
    pub allocatable: Amount,
    pub non_tas: Amount,
    pub terminating: Amount,
    /// The part of `terminating` that should have stopped long ago.
    pub overdue: Amount,
    pub ours: Amount,
    pub withheld: Amount,
}

/// A node, with the usage of the pods that are not our workloads' live pods.
#[derive(Clone, Copy)]
pub struct NodeInfo<'a> {
    pub name: &'a Name,
    pub spec: &'a Arc<NodeSpec>,
    pub non_tas: &'a [(Name, Amount)],
    pub terminating: &'a [(Name, Amount)],
    pub is_overdue: bool,
}

/// Updates.
impl Domains {
    pub fn new(flavor: Name, spec: FlavorSpec, levels: Vec<Name>) -> Self {
        let (key_flavor, all) = (key_flavor(&flavor, &levels), vec![Domain::default()]);
        Self { flavor, spec, levels, all, key_flavor, ..Self::default() }
    }

    pub fn add(&mut self, node: NodeInfo, ours: &LeafUsage) {
        let Some(leaf) = self.path_of(node).and_then(|path| self.leaf_at(&path)) else { return };
        self.leaf_by_node.insert(node.name.clone(), leaf);
        if node.spec.allocatable.is_empty() {
            self.unschedulable.insert(node.name.clone());
            return;
        }
        self.all[leaf].node_count += 1;
        self.all[leaf].host = ends_in_nodes(&self.levels).then(|| node.spec.clone());
        self.all[leaf].is_tainted = !node.spec.taints.is_empty();
        self.count(leaf, node, 1);
        for resource in node.spec.allocatable.keys() {
            self.resource_entry(leaf, resource).ours = ours.get(&self.key(leaf, resource));
        }
    }

    /// Removes a node, which must be described exactly as it was added.
    pub fn remove(&mut self, node: NodeInfo) {
        self.unlabelled.remove(node.name);
        let was_counted = !self.unschedulable.remove(node.name);
        if let Some(leaf) = self.leaf_by_node.remove(node.name).filter(|_| was_counted) {
            self.all[leaf].node_count -= 1;
            self.count(leaf, node, -1);
        }
    }

    /// Applies a change for each amount whose key belongs to these nodes.
    pub fn adjust(&mut self, amounts: &CapacityAmounts, change: impl Fn(&mut LeafResource, Amount)) {
        for in_leaf in Vec::from_iter(self.locate(amounts).flatten()).chunk_by(|a, b| a.0 == b.0) {
            in_leaf.iter().for_each(|&(leaf, at, amount)| change(self.resource_mut(leaf, at), amount));
            self.log_change(in_leaf[0].0);
        }
    }

    /// Returns whether so many nodes have come and gone that the tree is worth building afresh.
    pub fn needs_rebuild(&self) -> bool {
        self.all.len() > 2 * self.levels.len() * (self.leaf_by_node.len() + SLACK)
    }

    /// Returns a node's label value for each level, if the node is in the flavor. Notes a node that lacks a label.
    fn path_of(&mut self, NodeInfo { name, spec, .. }: NodeInfo) -> Option<Vec<Name>> {
        self.spec.labels.iter().all(|(key, value)| spec.labels.get(key) == Some(value)).then_some(())?;
        let path: Result<_, _> =
            self.levels.iter().map(|level| spec.labels.get(level).cloned().ok_or(level)).collect();
        path.map_err(|level| self.unlabelled.insert(name.clone(), level.clone())).ok()
    }

    /// Finds or adds a leaf. A node with another node's host name gets none, as no selector could tell the two apart.
    fn leaf_at(&mut self, path: &[Name]) -> Option<DomainId> {
        let name = leaf_name(path, &self.levels);
        if let Some(leaf) = self.leaf(&name).filter(|leaf| self.all[*leaf].node_count > 0) {
            return (!ends_in_nodes(&self.levels)).then_some(leaf);
        }
        let leaf = path.iter().fold(ROOT, |parent, value| {
            let (next, depth) = (self.all.len(), self.all[parent].depth + 1);
            let child = *self.all[parent].children.entry(value.clone()).or_insert(next);
            if child == next {
                self.all.push(Domain { parent, depth, label_value: value.clone(), ..Domain::default() });
            }
            child
        });
        self.all[leaf].name = name.clone();
        self.leaf_by_name.insert(name, leaf);
        Some(leaf)
    }

    fn count(&mut self, leaf: DomainId, node: NodeInfo, sign: Amount) {
        for (resource, allocatable) in &node.spec.allocatable {
            let (entry, allocatable) = (self.resource_entry(leaf, resource), bounded(*allocatable));
            let change =
                |used| sign * lookup(used, resource).map_or(0, |amount| bounded(*amount).min(allocatable));
            entry.allocatable += sign * allocatable;
            entry.non_tas += change(node.non_tas);
            entry.terminating += change(node.terminating);
            entry.overdue += if node.is_overdue { change(node.terminating) } else { 0 };
        }
        self.log_change(leaf);
    }

    fn resource_entry(&mut self, leaf: DomainId, resource: &Name) -> &mut LeafResource {
        let column = self.column(resource).unwrap_or_else(|| {
            self.resources.push(resource.clone());
            self.columns.push(Vec::new());
            self.resources.len() - 1
        });
        self.resource_mut(leaf, column)
    }

    fn resource_mut(&mut self, leaf: DomainId, column: usize) -> &mut LeafResource {
        let leaves = &mut self.columns[column];
        leaves.resize(leaves.len().max(leaf + 1), LeafResource::default());
        &mut leaves[leaf]
    }

    fn log_change(&mut self, leaf: DomainId) {
        if self.change_log.len() > self.all.len() + SLACK {
            self.log_generation += 1;
            self.change_log.clear();
        }
        self.change_log.push(leaf);
    }
}

/// Queries.
impl Domains {
    pub fn has_node(&self, node: &str) -> bool {
        self.leaf_by_node.contains_key(node)
    }

    pub fn column(&self, resource: &str) -> Option<usize> {
        self.resources.iter().position(|name| **name == *resource)
    }

    pub fn resource(&self, leaf: DomainId, column: usize) -> LeafResource {
        self.columns[column].get(leaf).copied().unwrap_or_default()
    }

    pub fn leaf(&self, name: &str) -> Option<DomainId> {
        self.leaf_by_name.get(name).copied()
    }

    pub fn key(&self, leaf: DomainId, resource: &Name) -> CapacityKey {
        CapacityKey::new(&self.all[leaf].name, &self.key_flavor, resource)
    }

    /// Returns the leaf, the column and the amount of each entry, or `None` for a key that is not among these nodes.
    pub fn locate(&self, all: &CapacityAmounts) -> impl Iterator<Item = Option<(DomainId, usize, Amount)>> {
        // The keys of one leaf are adjacent, so the leaf is looked up once.
        let mut last = None::<(&Name, Option<DomainId>)>;
        all.iter().map(move |(CapacityKey { pool, flavor, resource }, amount)| {
            last.take_if(|(earlier, _)| !Arc::ptr_eq(earlier, pool));
            let (_, leaf) = last.get_or_insert_with(|| (pool, self.leaf(pool)));
            Some((leaf.filter(|_| *flavor == self.key_flavor)?, self.column(resource)?, bounded(*amount)))
        })
    }

    pub fn depth_of(&self, level: &str) -> Option<usize> {
        self.levels.iter().position(|name| **name == *level).map(|index| index + 1)
    }

    /// Returns a domain and then its ancestors.
    fn path(&self, domain: DomainId) -> impl Iterator<Item = DomainId> {
        std::iter::successors(Some(domain), |domain| (*domain != ROOT).then(|| self.all[*domain].parent))
    }

    pub fn ancestor_at(&self, domain: DomainId, depth: usize) -> DomainId {
        self.path(domain).find(|ancestor| self.all[*ancestor].depth <= depth).unwrap_or(ROOT)
    }

    /// Returns the levels by which a topology assignment names its leaves.
    pub fn assignment_levels(&self) -> &[Name] {
        &self.levels[if ends_in_nodes(&self.levels) { self.levels.len() - 1 } else { 0 }..]
    }

    pub fn assignment_values(&self, leaf: DomainId) -> Vec<Name> {
        let upwards = self.path(leaf).take(self.assignment_levels().len());
        let mut values: Vec<_> = upwards.map(|domain| self.all[domain].label_value.clone()).collect();
        values.reverse();
        values
    }
}

/// The flavor, resource and amount of what our workloads use in each leaf. No amount is 0. The usage outlives any node,
/// so a node that returns is as full as it was.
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
