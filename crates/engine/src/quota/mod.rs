//! The arithmetic of borrowing and lending, over cohort trees. A *vertex* of a tree is a ClusterQueue or a cohort.
//!
//! Each vertex keeps the quota that its lending limit protects, its *local quota*, and pools the rest in its parent.
//! A parent therefore sees only the part of a child's quota and usage that lies above the child's local quota.

mod dominant_resource_share;
mod flavor_resource;
mod traversal;

use std::collections::BTreeSet;

pub use self::dominant_resource_share::DominantResourceShare;
pub use self::flavor_resource::{FlavorResource, Interner, Usage};
use crate::{Amount, Quota, Weight, bounded};

/// Identifies a ClusterQueue or a cohort. A parent's id is lower than the ids of its children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VertexId(usize);

/// The quota and usage of every cohort tree.
#[derive(Clone, Default)]
pub struct Forest {
    vertices: Vec<Vertex>,
}

#[derive(Clone, Default)]
struct Vertex {
    parent: Option<VertexId>,
    root: VertexId,
    height: u32,
    /// Indexed by flavor-resource, up to the last that this vertex uses.
    accounts: Vec<Account>,
    weight: Weight,
    /// For a cohort, the most that its children could get of each resource, in all flavors together.
    lendable: Vec<Amount>,
    /// For a root, the queues of its tree that borrow anything.
    borrowers: BTreeSet<VertexId>,
}

/// The quota and usage of one flavor-resource at one vertex.
#[derive(Clone, Copy, Debug)]
pub struct Account {
    /// `None` for an account that only fills a gap in the vector.
    fr: Option<FlavorResource>,
    pub quota: Quota,
    /// The nominal quota, plus what the children pool here.
    pub subtree_quota: Amount,
    /// The part of the subtree quota that is not lent.
    local_quota: Amount,
    pub used: Amount,
    children_borrowed: Amount,
    /// An amount that is neither used nor available.
    withheld: Amount,
}

impl Account {
    const EMPTY: Self = Self {
        fr: None,
        quota: Quota { nominal: 0, borrowing_limit: None, lending_limit: None },
        subtree_quota: 0,
        local_quota: 0,
        used: 0,
        children_borrowed: 0,
        withheld: 0,
    };

    pub fn is_borrowing(&self) -> bool {
        !self.covers(0)
    }

    pub fn borrowed(&self) -> Amount {
        (self.used - self.subtree_quota).max(0)
    }

    /// Returns whether this much more could be used without borrowing.
    pub fn covers(&self, amount: Amount) -> bool {
        self.used + amount <= self.subtree_quota
    }

    fn local_available(&self) -> Amount {
        (self.local_quota - self.used).max(0)
    }

    fn used_in_parent(&self) -> Amount {
        (self.used - self.local_quota).max(0)
    }
}

/// The lowest vertex above a queue that covers an amount, or else the root.
#[derive(Clone, Copy)]
pub struct Source {
    /// The borrowing level. It is 0 for the queue's own quota.
    pub height: u32,
    pub is_below_root: bool,
}

impl Forest {
    /// Adds a vertex. Parents have to come before their children, and `finish` has to follow the last vertex.
    pub fn add(
        &mut self,
        parent: Option<VertexId>,
        weight: Weight,
        quotas: impl Iterator<Item = (FlavorResource, Quota)>,
    ) -> VertexId {
        let id = VertexId(self.vertices.len());
        let root = parent.map_or(id, |parent| self.root(parent));
        self.vertices.push(Vertex { parent, root, weight, ..Vertex::default() });
        for (fr, Quota { nominal, borrowing_limit, lending_limit }) in quotas {
            let [borrowing_limit, lending_limit] = [borrowing_limit, lending_limit].map(|it| it.map(bounded));
            let account = self.account_mut(id, fr);
            account.quota = Quota { nominal: bounded(nominal), borrowing_limit, lending_limit };
            account.subtree_quota = account.quota.nominal;
        }
        id
    }

    /// Pools what each vertex lends in its parent. Only active vertices add to their parent's height.
    pub fn finish(&mut self, is_active: impl Fn(VertexId) -> bool) {
        for id in (0..self.vertices.len()).rev().map(VertexId) {
            let Vertex { parent: Some(parent), height, .. } = self.vertices[id.0] else { continue };
            for fr in self.flavor_resources(id).collect::<Vec<_>>() {
                let Account { quota, subtree_quota, local_quota, .. } = self.account_mut(id, fr);
                *local_quota = quota.lending_limit.map_or(0, |limit| (*subtree_quota - limit).max(0));
                let lent = *subtree_quota - *local_quota;
                self.account_mut(parent, fr).subtree_quota += lent;
            }
            if is_active(id) {
                self.vertices[parent.0].height = self.vertices[parent.0].height.max(height + 1);
            }
        }
        self.compute_lendable();
    }

    /// Returns the same quota with nothing in use.
    pub fn without_usage(&self) -> Self {
        let mut idle = self.clone();
        for Vertex { accounts, borrowers, .. } in &mut idle.vertices {
            accounts.iter_mut().for_each(|account| (account.used, account.children_borrowed) = (0, 0));
            borrowers.clear();
        }
        idle
    }

    pub fn flavor_resources(&self, vertex: VertexId) -> impl Iterator<Item = FlavorResource> + Clone {
        self.vertices[vertex.0].accounts.iter().filter_map(|account| account.fr)
    }

    pub fn account(&self, vertex: VertexId, fr: FlavorResource) -> &Account {
        self.vertices[vertex.0].accounts.get(fr.index).unwrap_or(&Account::EMPTY)
    }

    fn account_mut(&mut self, vertex: VertexId, fr: FlavorResource) -> &mut Account {
        let accounts = &mut self.vertices[vertex.0].accounts;
        if accounts.len() <= fr.index {
            accounts.resize(fr.index + 1, Account::EMPTY);
        }
        let account = &mut accounts[fr.index];
        account.fr = Some(fr);
        account
    }

    /// Adds usage to a queue and its ancestors, or removes the usage if `sign` is -1.
    pub fn count(&mut self, queue: VertexId, usage: &Usage, sign: Amount) {
        usage.iter().for_each(|(fr, amount)| self.adjust(queue, fr, sign * amount));
        let (is_borrowing, root) = (self.is_borrowing(queue), self.root(queue));
        let borrowers = &mut self.vertices[root.0].borrowers;
        _ = if is_borrowing { borrowers.insert(queue) } else { borrowers.remove(&queue) };
    }

    fn adjust(&mut self, queue: VertexId, fr: FlavorResource, mut change: Amount) {
        let (mut next, mut borrowed_change) = (Some(queue), 0);
        while let Some(vertex) = next.filter(|_| change != 0) {
            let account = self.account_mut(vertex, fr);
            let (in_parent, borrowed) = (account.used_in_parent(), account.borrowed());
            account.used += change;
            account.children_borrowed += borrowed_change;
            (change, borrowed_change) = (account.used_in_parent() - in_parent, account.borrowed() - borrowed);
            next = self.parent(vertex);
        }
    }

    /// Raises what one account withholds to at least an amount, or withholds nothing if given `None`.
    pub fn set_withheld(&mut self, vertex: VertexId, fr: FlavorResource, amount: Option<Amount>) {
        if let Some(account) = self.vertices[vertex.0].accounts.get_mut(fr.index) {
            account.withheld = amount.map_or(0, |amount| account.withheld.max(amount));
        }
    }

    pub fn is_borrowing(&self, vertex: VertexId) -> bool {
        self.vertices[vertex.0].accounts.iter().any(Account::is_borrowing)
    }

    /// Returns the queues that borrow anything, in the tree of this queue.
    pub fn borrowers(&self, queue: VertexId) -> impl Iterator<Item = VertexId> {
        self.vertices[self.root(queue).0].borrowers.iter().copied()
    }

    pub fn fits(&self, queue: VertexId, usage: &Usage) -> bool {
        usage.iter().all(|(fr, amount)| amount <= self.available(queue, fr))
    }

    /// Returns what a queue could take now.
    pub fn available(&self, queue: VertexId, fr: FlavorResource) -> Amount {
        let bounds = self.bounds(queue, fr, |account| account.used + account.withheld);
        bounds.map(|(bound, _)| bound).min().unwrap_or(Amount::MAX).max(0)
    }

    /// Returns what a queue could take if nothing were running.
    pub fn potential_available(&self, queue: VertexId, fr: FlavorResource) -> Amount {
        self.bounds(queue, fr, |_| 0).map(|(bound, _)| bound).min().unwrap_or(Amount::MAX)
    }

    /// Returns the unused local quota of a queue and its ancestors.
    pub fn local_available(&self, queue: VertexId, fr: FlavorResource) -> Amount {
        self.path(queue).map(|vertex| self.account(vertex, fr).local_available()).sum()
    }

    /// Returns what a queue's own limit still allows, if the queue has a limit.
    pub fn left_by_own_limit(&self, queue: VertexId, fr: FlavorResource) -> Option<Amount> {
        Some(self.bounds(queue, fr, |account| account.used).find(|(_, vertex)| *vertex == queue)?.0)
    }

    /// Returns the vertex whose limit decides what a queue could take, either now or if everything were `idle`.
    pub fn limiting_vertex(&self, queue: VertexId, fr: FlavorResource, idle: bool) -> VertexId {
        let bounds = self.bounds(queue, fr, move |account| if idle { 0 } else { account.used });
        bounds.min().map_or(queue, |(_, vertex)| vertex)
    }

    /// Returns the most that a queue may take under each `borrowingLimit` on the way to the root, which cannot borrow.
    /// A bound includes the unused local quota below it. Other queues' `lendingLimit`s are in `subtree_quota` already.
    fn bounds(
        &self,
        queue: VertexId,
        fr: FlavorResource,
        used: impl Fn(&Account) -> Amount,
    ) -> impl Iterator<Item = (Amount, VertexId)> {
        let mut local_below = 0;
        self.path(queue).filter_map(move |vertex| {
            let account = self.account(vertex, fr);
            let limit = self.parent(vertex).map_or(Some(0), |_| account.quota.borrowing_limit);
            let bound =
                limit.map(|limit| (local_below + account.subtree_quota + limit - used(account), vertex));
            local_below += (account.local_quota - used(account)).max(0);
            bound
        })
    }

    pub fn source(&self, queue: VertexId, fr: FlavorResource, amount: Amount) -> Source {
        let found = self.coverage(queue, fr, amount).find(|(_, covers)| *covers);
        let vertex = &self.vertices[found.map_or(self.root(queue), |(vertex, _)| vertex).0];
        Source { height: vertex.height, is_below_root: vertex.parent.is_some() }
    }

    /// Returns the first vertex, from a queue up, that covers the whole usage.
    pub fn lowest_covering(&self, queue: VertexId, usage: &Usage) -> Option<VertexId> {
        let mut paths: Vec<_> = usage.iter().map(|(fr, amount)| self.coverage(queue, fr, amount)).collect();
        self.path(queue).find(|_| {
            let lacking = paths.iter_mut().filter_map(Iterator::next).filter(|(_, covers)| !covers);
            lacking.count() == 0
        })
    }

    /// Returns each vertex from a queue up, with whether it covers what the local quota below it leaves of an amount.
    fn coverage(
        &self,
        queue: VertexId,
        fr: FlavorResource,
        mut amount: Amount,
    ) -> impl Iterator<Item = (VertexId, bool)> {
        self.path(queue).map(move |vertex| {
            let account = self.account(vertex, fr);
            let covers = account.covers(amount);
            amount = (amount - account.local_available()).max(0);
            (vertex, covers)
        })
    }

    /// Returns how much of a vertex's quota is used outside its subtree. Only reports use this, so the rule is only a
    /// convention: a cohort's own quota is used first, and then its children's, in proportion to their idle quota.
    pub fn lent(&self, vertex: VertexId, fr: FlavorResource) -> Amount {
        let path: Vec<_> = self.path(vertex).map(|vertex| self.account(vertex, fr)).collect();
        path.iter().zip(&path[1..]).rev().fold(0, |lent_above, (child, parent)| {
            let idle = (child.subtree_quota - child.used.max(child.local_quota)).max(0);
            let beyond_nominal = parent.children_borrowed - parent.quota.nominal;
            let idle_in_children = parent.subtree_quota - parent.used + beyond_nominal;
            part_of(idle, beyond_nominal + lent_above - parent.borrowed(), idle_in_children)
        })
    }
}

/// Returns `amount` times `part / whole`, and never more than `amount`.
fn part_of(amount: Amount, part: Amount, whole: Amount) -> Amount {
    if part >= whole {
        return amount;
    }
    let inexact = || (amount as f64 * (part as f64 / whole as f64)) as Amount;
    if part <= 0 { 0 } else { amount.checked_mul(part).map_or_else(inexact, |product| product / whole) }
}
