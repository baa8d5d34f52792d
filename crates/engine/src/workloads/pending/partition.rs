//! Divides the workloads of one shape into several buckets, where the site's rules treat them differently.

use std::collections::BTreeMap;

use super::{BucketId, Head, PendingQueues};
use crate::config::Queue;
use crate::rules::Account;
use crate::{Name, PendingReason, UserId};

/// What the members of a bucket have in common besides their shape. The ineligible partitions sort last.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Partition {
    #[default]
    Shared,
    /// The members are ordered by this user's recent usage.
    User(UserId),
    /// The members wait in their ClusterQueue's opportunistic counterpart.
    Opportunistic,
    /// The members are ineligible, and no rule can tell them apart.
    Ineligible { user: Option<Name>, time_limit: Option<i64>, has_own_limit: bool },
    /// The only member waits for its dependencies.
    Dependent(Name),
}

impl Partition {
    /// Returns the partition of an eligible workload.
    pub fn in_queue(queue: &Queue, head: &Head) -> Self {
        match head.user() {
            _ if queue.is_counterpart() => Self::Opportunistic,
            Some(user) if queue.user_fair_sharing.is_some() => {
                Self::User(UserId { queue: queue.name.clone(), name: user.clone() })
            }
            _ => Self::Shared,
        }
    }

    pub fn ineligible(head: &Head) -> Self {
        let Head { time_limit, has_own_limit, .. } = *head;
        Self::Ineligible { user: head.user().cloned(), time_limit, has_own_limit }
    }

    pub fn is_ineligible(&self) -> bool {
        matches!(self, Self::Ineligible { .. } | Self::Dependent(_))
    }
}

/// The buckets of one shape. Most shapes have only the shared bucket, which needs no allocation here.
#[derive(Default)]
pub(super) struct ShapeBuckets {
    shared: Option<BucketId>,
    others: BTreeMap<Partition, BucketId>,
}

impl ShapeBuckets {
    pub fn get(&self, partition: &Partition) -> Option<BucketId> {
        if *partition == Partition::Shared { self.shared } else { self.others.get(partition).copied() }
    }

    pub fn set(&mut self, partition: &Partition, id: Option<BucketId>) {
        match (partition, id) {
            (Partition::Shared, _) => self.shared = id,
            (_, Some(id)) => _ = self.others.insert(partition.clone(), id),
            (_, None) => _ = self.others.remove(partition),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.shared.is_none() && self.others.is_empty()
    }

    pub fn eligible(&self) -> impl Iterator<Item = BucketId> {
        let others = self.others.iter().take_while(|(partition, _)| !partition.is_ineligible());
        self.shared.into_iter().chain(others.map(|(_, id)| *id))
    }
}

impl PendingQueues {
    pub fn partition_of(&self, workload: &str) -> Option<&Partition> {
        Some(&self.buckets[self.members.get(workload)?.0].partition)
    }

    /// Gives a workload this partition and the time limit of `head`. Returns the queue, unless nothing has changed.
    pub fn move_to(&mut self, head: &Head, queue: Name, partition: Partition) -> Option<Name> {
        let old = self.get(head.name())?;
        if self.partition_of(head.name()) == Some(&partition) && old.time_limit == head.time_limit {
            return None;
        }
        self.remove(head.name());
        self.insert_head(head.clone(), queue.clone(), partition);
        self.note_reason_changed(head.name());
        Some(queue)
    }

    /// Records why a workload, and all others of its bucket, are ineligible.
    pub fn set_ineligible(&mut self, workload: &str, reason: PendingReason) {
        if let Some(&(id, _)) = self.members.get(workload) {
            self.set_reason(id, reason);
        }
    }

    /// Lists a bucket under the account that its reason names, or takes it off that list.
    pub(super) fn index_account(&mut self, id: BucketId, is_waiting: bool) {
        let Some(PendingReason::Ineligible(reason)) = &self.buckets[id].reason else { return };
        let Some(account) = reason.account() else { return };
        if is_waiting {
            self.by_account.entry(account).or_default().insert(id);
        } else if self.by_account.get_mut(&account).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_account.remove(&account);
        }
    }

    pub fn has_waiting_for(&self, account: &Account) -> bool {
        self.by_account.contains_key(account)
    }

    pub fn any_waits_for_account(&self) -> bool {
        !self.by_account.is_empty()
    }

    /// Returns the oldest member of each bucket that waits for an account.
    pub fn first_waiting_for(&self, account: &Account) -> impl Iterator<Item = Name> + use<'_> {
        self.by_account.get(account).into_iter().flatten().filter_map(|id| self.first_member(*id))
    }

    /// Returns the oldest member of each ineligible bucket.
    pub fn first_ineligible(&self) -> impl Iterator<Item = Name> {
        let ineligible = self.buckets.iter().filter(|(_, bucket)| bucket.partition.is_ineligible());
        ineligible.filter_map(|(id, _)| self.first_member(id))
    }

    fn first_member(&self, id: BucketId) -> Option<Name> {
        self.buckets[id].members.keys().next().map(|(_, workload)| workload.clone())
    }
}
