//! Worker clusters are shared between cohort trees, which otherwise have nothing to do with each other.

use std::collections::BTreeSet;
use std::mem::take;

use indexmap::IndexSet;

use super::Engine;
use crate::event::Offer;
use crate::fleet::{Berths, ClusterSpec};
use crate::layout::Queue;
use crate::quota::NodeId;
use crate::room::{Demand, Room};
use crate::set_aside::{Binds, SetAside};
use crate::slots::Usage;
use crate::why::Refusal;
use crate::workload::Shape;
use crate::{Instant, Name};

impl Engine {
    /// The workers that could hold a workload of this shape once they had room, in their fleet's order.
    pub fn bidders(&self, queue: &str, shape: &Shape) -> Vec<Name> {
        let fleet = self.layout.queues.get(queue).and_then(|queue| queue.fleet.as_ref());
        fleet.map(|fleet| self.room.clusters.bidders(fleet, shape)).unwrap_or_default()
    }

    /// Whether a workload of this shape would be given a place now that is worth moving to.
    pub fn has_room(&self, queue: &str, shape: &Shape) -> bool {
        self.layout.queues.get(queue).is_some_and(|queue| {
            let (_, room) = self.as_seen_from(queue);
            room.find(Demand::new(queue, shape, &[])).is_ok_and(|place| !room.is_long_shot(shape, &place))
        })
    }

    /// A worker as it was last described.
    pub fn worker(&self, name: &str) -> Option<&ClusterSpec> {
        self.room.clusters.get(name).map(|cluster| &cluster.spec)
    }

    /// What our workloads take up on a worker, and what all others do.
    pub fn use_of_worker(&self, name: &str) -> (Berths, Berths) {
        let occupancy = self.room.clusters.get(name).map(|cluster| &cluster.occupancy);
        occupancy.map(|it| (it.ours(), it.others())).unwrap_or_default()
    }

    pub(super) fn hear_of_worker(&mut self, name: Name) {
        self.touched.clusters.insert(name);
        self.bookings.doubt();
    }

    /// A preemptor that is refused gives up what was held for it.
    pub(super) fn hear_refusal(&mut self, offer: Offer, refusal: Refusal, at: Instant) {
        let (workload, cluster) = (offer.workload.clone(), offer.cluster.clone());
        self.room.clusters.refused(offer, refusal, at);
        self.bookings.doubt();
        if self.holds.shift_remove(&workload).is_some() {
            self.touched.freed.extend(self.lines.queue_of(&workload).cloned());
            self.touched.clusters.insert(cluster);
            self.lines.reexplain(&workload);
        }
    }

    /// Has whatever waits for one of the touched workers judged again.
    pub(super) fn touch_fleets(&mut self) {
        let (changed, vacated) = (take(&mut self.touched.clusters), take(&mut self.touched.vacated));
        let queues = self.layout.queues.values().filter(|_| !changed.is_empty() || !vacated.is_empty());
        for queue in queues {
            let uses_any = |workers: &BTreeSet<Name>| {
                queue
                    .fleet
                    .iter()
                    .flat_map(|fleet| &fleet.members)
                    .any(|member| workers.contains(&member.name))
            };
            let shares_a_tree = queue.spec.cohort.is_some();
            if uses_any(&changed) && (shares_a_tree || self.lines.waiting_in(&queue.name) > 0)
                || uses_any(&vacated) && self.could_use_room(queue)
            {
                self.touched.freed.insert(queue.name.clone());
            }
        }
    }

    /// Room does nothing for those that lack quota, unless they choose victims or have a booking.
    pub(super) fn could_use_room(&self, Queue { name, spec, .. }: &Queue) -> bool {
        let waits_on_quota_alone =
            !spec.preemption.is_allowed() && spec.books_after.is_none() && self.lines.all_lack_quota(name);
        self.lines.waiting_in(name) > 0 && !waits_on_quota_alone
    }

    /// Room goes first to the tree whose first workload in line for any has the best rank.
    pub(super) fn order_for_room(&self, roots: &mut IndexSet<NodeId>) {
        let rank = |root: &NodeId| {
            let queues = self.layout.circle(*root).iter();
            let to_fleets =
                queues.filter(|name| self.layout.queues.get(*name).is_some_and(|it| it.fleet.is_some()));
            to_fleets.filter_map(|queue| self.lines.first_for_room(queue)).min()
        };
        if roots.len() > 1 && !self.settings.one_at_a_time {
            roots.sort_by_cached_key(rank);
        }
    }

    /// What a hold keeps from other trees: the part of its room that those whom it awaits will not free.
    /// Guests are not counted, since the other trees think them away.
    pub(super) fn held_room(&self) -> impl Iterator<Item = SetAside> {
        self.holds.values().filter_map(|hold| {
            let held = hold.reservation.as_ref().filter(|held| held.place.is_somewhere())?;
            let queue = self.layout.queues.get(&held.queue)?;
            let awaited = hold.awaited().filter_map(|name| self.holders.get(name));
            let leaving =
                awaited.filter(|it| !self.holders.crowds.has(it)).map(|it| (-1, &it.footprint.place));
            let binds = if queue.spec.opportunistic { Binds::Opportunistic } else { Binds::All };
            Some(SetAside::usage(queue.node, Usage::default(), held.place.net(leaving), binds))
        })
    }
}
