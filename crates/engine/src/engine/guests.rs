//! The guests that an owner may count on leaving.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::Engine;
use crate::Name;
use crate::holders::{Footprint, Holder};
use crate::layout::{Member, Queue};
use crate::ledger::Ledger;
use crate::quota::{Forest, NodeId};
use crate::room::Rooms;
use crate::run::Crowd;
use crate::set_aside::Subject;

impl Engine {
    /// Those that contend with a tree. One on a worker that is out of reach could not be told to stop.
    pub(super) fn crowds_around(&self, node: NodeId) -> Vec<Crowd> {
        let each = self.holders.crowds.all().filter(|(_, crowd)| self.is_in_reach(crowd));
        let each = each.filter_map(|(queue, sum)| {
            Some(Crowd { queue: queue.clone(), node: self.layout.queues.get(queue)?.node, sum: sum.clone() })
        });
        each.filter(|crowd| self.layout.are_rivals(node, crowd.node)).collect()
    }

    fn is_in_reach(&self, Footprint { place, .. }: &Footprint) -> bool {
        place
            .cluster
            .as_ref()
            .is_none_or(|name| self.room.clusters.get(name).is_some_and(|it| it.spec.connected))
    }

    /// That is news only to other guests, to holds and to workloads with a closed preemption gate, unless it
    /// was one that owners could not think away.
    pub(super) fn hear_guest_left(&mut self, guest: &Holder) {
        self.touched.freed.extend(self.holders.crowds.queues().cloned());
        self.touched.freed.extend(self.lines.queues_with_gated().cloned());
        let held = self.holds.values().filter_map(|hold| hold.reservation.as_ref());
        self.touched.queues.extend(held.map(|held| held.queue.clone()));
        if !self.is_in_reach(&guest.footprint) {
            self.touched.edited.insert(Member::Queue(guest.queue.clone()));
        }
    }

    /// The queues of the same trees as these. What happens in an opportunistic one concerns only its like.
    pub(super) fn concerned_by(&self, queues: &BTreeSet<Name>) -> Vec<Name> {
        let is_guest = |name: &&Name| self.layout.queues.get(*name).is_some_and(|it| it.spec.opportunistic);
        let members = |names: Vec<&Name>| names.into_iter().cloned().map(Member::Queue).collect();
        let (guests, owners) = queues.iter().partition(is_guest);
        let of_guests = self.layout.neighbours(&members(guests)).filter(is_guest);
        self.layout.neighbours(&members(owners)).chain(of_guests).cloned().collect()
    }

    /// Quota and room as the workloads of a queue are judged by them.
    pub(super) fn as_seen_from(&self, queue: &Queue) -> (Cow<'_, Forest>, Cow<'_, Rooms>) {
        let (mut quota, mut room) = (Cow::Borrowed(&self.layout.quota), Cow::Borrowed(&self.room));
        let subject = Subject { is_opportunistic: queue.spec.opportunistic, ..Subject::default() };
        for sum in self.crowds_around(queue.node).iter().map(Crowd::set_aside).filter(|it| !it.binds(subject))
        {
            Ledger::new(quota.to_mut(), room.to_mut()).waive([&sum]);
        }
        (quota, room)
    }
}
