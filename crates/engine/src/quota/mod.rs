//! The arithmetic of borrowing and lending, over trees of queues and cohorts.
//!
//! Each node keeps back what its lending limit protects, and pools the rest in its parent. So a parent sees
//! only the part of a child's quota, and of its usage, that lies above what the child keeps.

mod lending;
mod share;
mod walks;

use std::collections::BTreeSet;

pub use self::share::Share;
use crate::policy::Weight;
use crate::slots::{Slot, Usage};
use crate::spec::Quota;
use crate::{Amount, bounded};

/// A parent's is lower than its children's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(usize);

#[derive(Clone, Default)]
pub struct Forest {
    nodes: Vec<Node>,
}

#[derive(Clone)]
struct Node {
    parent: Option<NodeId>,
    root: NodeId,
    height: u32,
    /// By slot. It is as long as the last slot that matters here.
    accounts: Vec<Account>,
    weight: Weight,
    /// By resource: the most that a cohort's children could get from it, in all flavors together.
    lendable: Vec<Amount>,
    /// For a root: the queues of its tree that are over in any slot.
    borrowers: BTreeSet<NodeId>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    /// `None` for one that only fills a gap.
    slot: Option<Slot>,
    pub quota: Quota,
    /// The nominal quota, and what the children pool here.
    pub total: Amount,
    /// The part of the total that is not lent.
    kept: Amount,
    pub used: Amount,
    /// What its children borrow, in all.
    owed: Amount,
    /// What is not used, and is not free either, for as long as one workload is being judged.
    aside: Amount,
}

impl Account {
    fn kept_free(&self) -> Amount {
        (self.kept - self.used).max(0)
    }

    pub fn is_over(&self) -> bool {
        !self.holds(0)
    }

    pub fn owns_any(&self) -> bool {
        self.total > 0
    }

    /// Whether so much more could be used with no borrowing.
    pub fn holds(&self, amount: Amount) -> bool {
        self.used + amount <= self.total
    }

    fn used_from_pool(&self) -> Amount {
        (self.used - self.kept).max(0)
    }
}

/// How far up a tree one must go to find an amount.
#[derive(Clone, Copy)]
pub struct Source {
    /// The height of the first node that holds it, or of the root.
    pub level: u32,
    pub below_root: bool,
}

impl Forest {
    /// Adds a node. Parents come before their children, and `pool` follows the last.
    pub fn add(&mut self, parent: Option<NodeId>, weight: Weight, quotas: Vec<(Slot, Quota)>) -> NodeId {
        let id = NodeId(self.nodes.len());
        let root = parent.map_or(id, |parent| self.root(parent));
        self.nodes.push(Node {
            parent,
            root,
            height: 0,
            accounts: Vec::new(),
            weight,
            lendable: Vec::new(),
            borrowers: BTreeSet::new(),
        });
        for (slot, Quota { nominal, borrowing_limit, lending_limit }) in quotas {
            let quota = Quota {
                nominal: bounded(nominal),
                borrowing_limit: borrowing_limit.map(bounded),
                lending_limit: lending_limit.map(bounded),
            };
            *self.account_mut(id, slot) =
                Account { slot: Some(slot), quota, total: quota.nominal, ..Account::default() };
        }
        id
    }

    /// Passes what each node lends up to its parent. Only nodes that `count` add to their parent's height.
    pub fn pool(&mut self, counts: impl Fn(NodeId) -> bool) {
        for id in (0..self.nodes.len()).rev().map(NodeId) {
            let Some(parent) = self.nodes[id.0].parent else { continue };
            for slot in self.slots(id).collect::<Vec<_>>() {
                let account = self.account_mut(id, slot);
                account.kept = account.quota.lending_limit.map_or(0, |limit| (account.total - limit).max(0));
                let lent = account.total - account.kept;
                self.account_mut(parent, slot).total += lent;
            }
            if counts(id) {
                self.nodes[parent.0].height = self.nodes[parent.0].height.max(self.nodes[id.0].height + 1);
            }
        }
        self.measure_lendable();
    }

    pub fn slots(&self, node: NodeId) -> impl Iterator<Item = Slot> + Clone {
        self.nodes[node.0].accounts.iter().filter_map(|account| account.slot)
    }

    pub fn root(&self, node: NodeId) -> NodeId {
        self.nodes[node.0].root
    }

    pub fn account(&self, node: NodeId, slot: Slot) -> &Account {
        const NOTHING: Quota = Quota { nominal: 0, borrowing_limit: None, lending_limit: None };
        const EMPTY: Account =
            Account { slot: None, quota: NOTHING, total: 0, kept: 0, used: 0, owed: 0, aside: 0 };
        self.nodes[node.0].accounts.get(slot.index).unwrap_or(&EMPTY)
    }

    fn account_mut(&mut self, node: NodeId, slot: Slot) -> &mut Account {
        let accounts = &mut self.nodes[node.0].accounts;
        if accounts.len() <= slot.index {
            accounts.resize(slot.index + 1, Account::default());
        }
        let account = &mut accounts[slot.index];
        account.slot = Some(slot);
        account
    }

    pub fn charge(&mut self, queue: NodeId, usage: &Usage) {
        usage.iter().for_each(|(slot, amount)| self.adjust(queue, slot, amount));
        self.note_borrowing(queue);
    }

    pub fn refund(&mut self, queue: NodeId, usage: &Usage) {
        usage.iter().for_each(|(slot, amount)| self.adjust(queue, slot, -amount));
        self.note_borrowing(queue);
    }

    fn note_borrowing(&mut self, queue: NodeId) {
        let (borrows, root) = (self.borrows(queue), self.root(queue));
        let borrowers = &mut self.nodes[root.0].borrowers;
        if borrows {
            borrowers.insert(queue)
        } else {
            borrowers.remove(&queue)
        };
    }

    pub fn borrows(&self, node: NodeId) -> bool {
        self.nodes[node.0].accounts.iter().any(|account| account.is_over())
    }

    /// The queues that borrow anything, in the tree of this one.
    pub fn borrowers(&self, queue: NodeId) -> impl Iterator<Item = NodeId> {
        self.nodes[self.root(queue).0].borrowers.iter().copied()
    }

    fn adjust(&mut self, queue: NodeId, slot: Slot, mut change: Amount) {
        let (mut next, mut owed) = (Some(queue), 0);
        while let Some(node) = next.filter(|_| change != 0) {
            let account = self.account_mut(node, slot);
            let (pooled, borrowed) = (account.used_from_pool(), account.borrowed());
            account.used += change;
            account.owed += owed;
            (change, owed) = (account.used_from_pool() - pooled, account.borrowed() - borrowed);
            next = self.nodes[node.0].parent;
        }
    }

    /// Has at least so much count as used in this one account, when asked what is free.
    pub fn set_aside(&mut self, node: NodeId, slot: Slot, amount: Amount) {
        if let Some(account) = self.nodes[node.0].accounts.get_mut(slot.index) {
            account.aside = account.aside.max(amount);
        }
    }

    pub fn clear_aside(&mut self, node: NodeId, slot: Slot) {
        if let Some(account) = self.nodes[node.0].accounts.get_mut(slot.index) {
            account.aside = 0;
        }
    }

    pub fn fits(&self, queue: NodeId, usage: &Usage) -> bool {
        usage.iter().all(|(slot, amount)| amount <= self.free(queue, slot))
    }

    /// What the queue could take now.
    pub fn free(&self, queue: NodeId, slot: Slot) -> Amount {
        self.obtainable(queue, slot, |account| account.used + account.aside).max(0)
    }

    /// What is free for the queue and for nobody outside its branch, since it is not lent.
    pub fn kept_free(&self, queue: NodeId, slot: Slot) -> Amount {
        self.path(queue).map(|node| self.account(node, slot).kept_free()).sum()
    }

    /// What the queue could take if nothing were running.
    pub fn reach(&self, queue: NodeId, slot: Slot) -> Amount {
        self.obtainable(queue, slot, |_| 0)
    }

    /// What the queue's own limit leaves it, if it has one.
    pub fn left_by_own_limit(&self, queue: NodeId, slot: Slot) -> Option<Amount> {
        let mut bounds = self.bounds(queue, slot, |account| account.used);
        bounds.find(|(_, node)| *node == queue).map(|(left, _)| left)
    }

    /// The node whose limit decides what the queue could take: now, or if all were `idle`.
    pub fn limiting(&self, queue: NodeId, slot: Slot, idle: bool) -> NodeId {
        let bounds = self.bounds(queue, slot, move |account| if idle { 0 } else { account.used });
        bounds.min().map_or(queue, |(_, node)| node)
    }

    fn obtainable(&self, queue: NodeId, slot: Slot, used: impl Fn(&Account) -> Amount) -> Amount {
        self.bounds(queue, slot, used).map(|(bound, _)| bound).min().unwrap_or(Amount::MAX)
    }

    /// The bounds on the way to the root. Each counts what was found kept and free below it.
    fn bounds(
        &self,
        queue: NodeId,
        slot: Slot,
        used: impl Fn(&Account) -> Amount,
    ) -> impl Iterator<Item = (Amount, NodeId)> {
        let mut kept_below = 0;
        self.path(queue).filter_map(move |node| {
            let account = self.account(node, slot);
            let may_borrow = if self.is_root(node) { Some(0) } else { account.quota.borrowing_limit };
            let bound = may_borrow.map(|limit| (kept_below + account.total + limit - used(account), node));
            kept_below += (account.kept - used(account)).max(0);
            bound
        })
    }

    pub fn source(&self, queue: NodeId, slot: Slot, amount: Amount) -> Source {
        let found = self.climb(queue, slot, amount).find(|(_, holds)| *holds);
        let node = found.map_or(self.root(queue), |(node, _)| node);
        Source { level: self.nodes[node.0].height, below_root: !self.is_root(node) }
    }

    /// The first node, from the queue up, that holds the whole usage in every slot.
    pub fn holder_of(&self, queue: NodeId, usage: &Usage) -> Option<NodeId> {
        let mut climbs: Vec<_> = usage.iter().map(|(slot, amount)| self.climb(queue, slot, amount)).collect();
        self.path(queue).find(|_| {
            let lacking = climbs.iter_mut().filter_map(Iterator::next).filter(|(_, holds)| !holds);
            lacking.count() == 0
        })
    }

    /// Each node from the queue up, with whether it holds what those below it do not keep free of the amount.
    fn climb(&self, queue: NodeId, slot: Slot, mut amount: Amount) -> impl Iterator<Item = (NodeId, bool)> {
        self.path(queue).map(move |node| {
            let account = self.account(node, slot);
            let holds = account.holds(amount);
            amount = (amount - account.kept_free()).max(0);
            (node, holds)
        })
    }
}
