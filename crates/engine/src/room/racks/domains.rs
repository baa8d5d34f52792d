//! The nodes of one flavor, as a tree of domains. A change to one node touches its own path alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::taken::Taken;
use super::tally::Tallies;
use crate::fleet::{Berth, Berths};
use crate::spec::FlavorSpec;
use crate::topology::{NodeSpec, ends_in_nodes, pool_flavor, pool_name};
use crate::{Amount, Name, bounded};

/// A domain's is higher than its parent's.
pub type DomainId = usize;
/// It holds all the nodes, and has depth 0.
pub const ROOT: DomainId = 0;

/// So many changes are remembered, and so many empty leaves kept, beyond the number that is in proportion.
const SLACK: usize = 1024;

#[derive(Clone)]
pub struct Domains {
    pub flavor: Name,
    pub spec: FlavorSpec,
    pub levels: Vec<Name>,
    pub all: Vec<Domain>,
    /// The name of each column of `stock`.
    pub resources: Vec<Name>,
    /// By resource and then by leaf, so that a tally reads memory in order.
    stock: Vec<Vec<Stock>>,
    /// The flavor's nodes that are left out, each with the first level for which it has no label.
    pub unlabelled: BTreeMap<Name, Name>,
    /// Those that take no new pods.
    pub closed: BTreeSet<Name>,
    pub journal: Journal,
    pub tallies: Tallies,
    pool_flavor: Name,
    by_node: HashMap<Name, DomainId>,
    by_pool: HashMap<Name, DomainId>,
}

#[derive(Clone, Default)]
pub struct Domain {
    pub parent: DomainId,
    pub depth: usize,
    pub children: BTreeMap<Name, DomainId>,
    /// The rest is of leaves only.
    pub pool: Name,
    pub nodes: usize,
    /// Its one node, if the topology tells nodes apart.
    pub host: Option<Arc<NodeSpec>>,
    /// A copy of what `host` says, which spares a tally a visit to each node.
    pub is_tainted: bool,
    value: Name,
}

/// Of one resource in one leaf.
#[derive(Clone, Copy, Default)]
pub struct Stock {
    pub allocatable: Amount,
    pub others: Amount,
    pub terminating: Amount,
    /// The part of `terminating` that should have stopped long ago.
    pub overdue: Amount,
    pub ours: Amount,
    pub aside: Amount,
}

/// The leaves that have changed, by which a tally catches up.
#[derive(Clone, Default)]
pub struct Journal {
    /// Each new volume starts empty.
    pub volume: u64,
    pub leaves: Vec<DomainId>,
}

/// A node, with what other pods than ours take on it.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub name: &'a Name,
    pub node: &'a Arc<NodeSpec>,
    pub others: &'a [(Name, Amount)],
    pub terminating: Option<&'a Terminating>,
}

/// What the terminating pods of one node take.
#[derive(Clone)]
pub struct Terminating {
    pub used: Vec<(Name, Amount)>,
    pub is_overdue: bool,
}

/// It has a leaf all the same, by which the pods that still run there are known to be in its rack.
fn is_closed(node: &NodeSpec) -> bool {
    node.allocatable.is_empty()
}

impl Journal {
    fn start_afresh(&mut self) {
        self.volume += 1;
        self.leaves.clear();
    }
}

/// Changes.
impl Domains {
    pub fn new(flavor: Name, spec: FlavorSpec, levels: Vec<Name>) -> Self {
        let (resources, stock, unlabelled, closed, journal, tallies, by_node, by_pool) = Default::default();
        let (pool_flavor, all) = (pool_flavor(&flavor, &levels), vec![Domain::default()]);
        Self {
            flavor,
            spec,
            levels,
            all,
            resources,
            stock,
            unlabelled,
            closed,
            journal,
            tallies,
            pool_flavor,
            by_node,
            by_pool,
        }
    }

    pub fn add(&mut self, member: Member, ours: &Taken) {
        let Some(leaf) = self.path_of(member).and_then(|path| self.leaf_at(&path)) else { return };
        self.by_node.insert(member.name.clone(), leaf);
        if is_closed(member.node) {
            self.closed.insert(member.name.clone());
            return;
        }
        self.all[leaf].nodes += 1;
        self.all[leaf].host = ends_in_nodes(&self.levels).then(|| member.node.clone());
        self.all[leaf].is_tainted = !member.node.taints.is_empty();
        self.count(leaf, member, 1);
        for resource in member.node.allocatable.keys() {
            self.stock_mut(leaf, resource).ours = ours.of(&self.berth(leaf, resource));
        }
    }

    /// It has to be as it was added.
    pub fn remove(&mut self, member: Member) {
        self.unlabelled.remove(member.name);
        self.closed.remove(member.name);
        if let Some(leaf) = self.by_node.remove(member.name).filter(|_| !is_closed(member.node)) {
            self.all[leaf].nodes -= 1;
            self.count(leaf, member, -1);
        }
    }

    /// Passes over the berths that are not among these nodes.
    pub fn adjust(&mut self, berths: &Berths, change: impl Fn(&mut Stock, Amount)) {
        let located = Vec::from_iter(self.locate(berths).flatten());
        for of_leaf in located.chunk_by(|one, other| one.0 == other.0) {
            of_leaf.iter().for_each(|(leaf, column, amount)| change(self.stock_at(*leaf, *column), *amount));
            self.note(of_leaf[0].0);
        }
    }

    /// Whether so many nodes have come and gone that it is worth building afresh.
    pub fn is_overgrown(&self) -> bool {
        self.all.len() > 2 * self.levels.len() * (self.by_node.len() + SLACK)
    }

    fn path_of(&mut self, Member { name, node, .. }: Member) -> Option<Vec<Name>> {
        self.spec.labels.iter().all(|(key, value)| node.labels.get(key) == Some(value)).then_some(())?;
        let path = self.levels.iter().map(|level| node.labels.get(level).cloned().ok_or(level));
        let path = path.collect::<Result<_, _>>();
        path.map_err(|level| self.unlabelled.insert(name.clone(), level.clone())).ok()
    }

    /// There is none for a node whose host name another has, since no selector could tell the two apart.
    fn leaf_at(&mut self, path: &[Name]) -> Option<DomainId> {
        let pool = pool_name(path, &self.levels);
        if let Some(leaf) = self.leaf_of(&pool).filter(|leaf| self.all[*leaf].nodes > 0) {
            return (!ends_in_nodes(&self.levels)).then_some(leaf);
        }
        let leaf = path.iter().fold(ROOT, |parent, value| {
            let (next, depth) = (self.all.len(), self.all[parent].depth + 1);
            let child = *self.all[parent].children.entry(value.clone()).or_insert(next);
            if child == next {
                self.all.push(Domain { parent, depth, value: value.clone(), ..Domain::default() });
            }
            child
        });
        self.all[leaf].pool = pool.clone();
        self.by_pool.insert(pool, leaf);
        Some(leaf)
    }

    fn count(&mut self, leaf: DomainId, Member { node, others, terminating, .. }: Member, sign: Amount) {
        for (resource, allocatable) in &node.allocatable {
            let (stock, allocatable) = (self.stock_mut(leaf, resource), bounded(*allocatable));
            let change = |used: &[(Name, Amount)]| {
                let amount = used.iter().find(|(name, _)| name == resource).map_or(0, |(_, amount)| *amount);
                sign * amount.clamp(0, allocatable)
            };
            stock.allocatable += sign * allocatable;
            stock.others += change(others);
            stock.terminating += terminating.map_or(0, |it| change(&it.used));
            stock.overdue += terminating.filter(|it| it.is_overdue).map_or(0, |it| change(&it.used));
        }
        self.note(leaf);
    }

    fn stock_mut(&mut self, leaf: DomainId, resource: &Name) -> &mut Stock {
        let column = self.column(resource).unwrap_or_else(|| {
            self.resources.push(resource.clone());
            self.stock.push(Vec::new());
            self.resources.len() - 1
        });
        self.stock_at(leaf, column)
    }

    fn stock_at(&mut self, leaf: DomainId, column: usize) -> &mut Stock {
        let stock = &mut self.stock[column];
        stock.resize(stock.len().max(leaf + 1), Stock::default());
        &mut stock[leaf]
    }

    fn note(&mut self, leaf: DomainId) {
        if self.journal.leaves.len() > self.all.len() + SLACK {
            self.journal.start_afresh();
        }
        self.journal.leaves.push(leaf);
    }
}

/// Questions.
impl Domains {
    pub fn has(&self, node: &str) -> bool {
        self.by_node.contains_key(node)
    }

    pub fn column(&self, resource: &str) -> Option<usize> {
        self.resources.iter().position(|each| **each == *resource)
    }

    pub fn stock(&self, leaf: DomainId, column: usize) -> Stock {
        self.stock[column].get(leaf).copied().unwrap_or_default()
    }

    pub fn leaf_of(&self, pool: &str) -> Option<DomainId> {
        self.by_pool.get(pool).copied()
    }

    pub fn berth(&self, leaf: DomainId, resource: &Name) -> Berth {
        Berth {
            pool: self.all[leaf].pool.clone(),
            flavor: self.pool_flavor.clone(),
            resource: resource.clone(),
        }
    }

    /// For each berth that is among these nodes: its leaf, the column of its resource, and the amount.
    pub fn locate(&self, berths: &Berths) -> impl Iterator<Item = Option<(DomainId, usize, Amount)>> {
        // Those of one pool come together.
        let mut last = None::<(&Name, Option<DomainId>)>;
        berths.iter().map(move |(Berth { pool, flavor, resource }, amount)| {
            last.take_if(|(earlier, _)| !Arc::ptr_eq(earlier, pool));
            let leaf = last
                .get_or_insert_with(|| (pool, self.leaf_of(pool)))
                .1
                .filter(|_| *flavor == self.pool_flavor)?;
            Some((leaf, self.column(resource)?, bounded(*amount)))
        })
    }

    pub fn depth_of(&self, level: &str) -> Option<usize> {
        self.levels.iter().position(|each| **each == *level).map(|index| index + 1)
    }

    /// The domain itself, and each above it.
    pub fn lineage(&self, domain: DomainId) -> impl Iterator<Item = DomainId> {
        std::iter::successors(Some(domain), |it| (*it != ROOT).then(|| self.all[*it].parent))
    }

    pub fn above(&self, domain: DomainId, depth: usize) -> DomainId {
        self.lineage(domain).find(|it| self.all[*it].depth <= depth).unwrap_or(ROOT)
    }

    /// The levels by which a seating names its leaves.
    pub fn named_levels(&self) -> &[Name] {
        &self.levels[if ends_in_nodes(&self.levels) { self.levels.len() - 1 } else { 0 }..]
    }

    pub fn values(&self, leaf: DomainId) -> Vec<Name> {
        let upwards = self.lineage(leaf).take(self.named_levels().len());
        let mut values: Vec<_> = upwards.map(|it| self.all[it].value.clone()).collect();
        values.reverse();
        values
    }
}
