//! Working out which trees have to be looked at, and running them.

use std::collections::BTreeSet;
use std::mem::take;

use indexmap::IndexSet;

use super::Engine;
use super::turns::Turns;
use crate::event::{Outcome, Reservation};
use crate::holds::{Hold, Holds};
use crate::layout::{Layout, Tree};
use crate::ledger::Ledger;
use crate::quota::NodeId;
use crate::room::Place;
use crate::run::{Future, Run};
use crate::set_aside::{Binds, SetAside, Subject};
use crate::why::Why;
use crate::{Instant, Name};

/// The root of a circle, and whether it is its guests that are meant or its owners.
type Part = (NodeId, bool);

impl Engine {
    /// Gives quota and a place to every workload that can have them now, and preempts where that helps.
    pub fn decide(&mut self, now: Instant) -> Outcome {
        let mut outcome = Outcome::default();
        self.rebuild_layout(&mut outcome);
        self.ring_alarms(now);
        self.end_orphaned_holds();
        self.touch_fleets();
        self.mark_overdue_pods(now);
        self.touch_racks();
        self.unpark_touched_trees();
        self.sample_usage(now);

        outcome.queues = take(&mut self.touched.queues);
        outcome.local_queues = take(&mut self.touched.local_queues);
        let roots = self.trees_to_run(&outcome.queues);
        for root in &roots {
            self.run((*root, false), now, &mut outcome);
            self.stall_if_blocked(*root);
        }
        let with_guests = self.holders.crowds.queues().filter_map(|queue| self.layout.root_of(queue));
        for root in with_guests.filter(|root| roots.contains(root)).collect::<IndexSet<_>>() {
            self.run((root, true), now, &mut outcome);
            self.stall_if_blocked(root);
        }
        self.send_to_the_back(&outcome.reservations);

        if self.settings.fair_sharing.is_some() {
            outcome
                .cohorts
                .extend(outcome.queues.iter().flat_map(|queue| self.layout.cohorts_above(queue)).cloned());
        }
        outcome.reexplained = self.lines.take_reexplained();
        let alarm = self.later.alarms.values().chain(self.later.overdue_at.values()).min().copied();
        let at_once =
            (!self.touched.clusters.is_empty() || !self.later.second_looks.is_empty()).then_some(now);
        outcome.wake_at = [self.room.clusters.next_renewal(), self.recent.next_tick, alarm, at_once]
            .into_iter()
            .flatten()
            .min();
        outcome
    }

    /// An edit concerns the tree that its object left, and the one that it joined.
    fn rebuild_layout(&mut self, outcome: &mut Outcome) {
        if self.touched.edited.is_empty() {
            return;
        }
        let old = std::mem::replace(&mut self.layout, Layout::build(&self.catalog, &mut self.slots));
        for queue in self.layout.queues.values() {
            if let Some(tally) = self.holders.by_queue.get(&queue.name) {
                self.layout.quota.charge(queue.node, &tally.reserved_usage);
            }
        }
        self.room.racks.arrange(self.layout.topologies());
        let opportunistic = self.layout.queues.values().filter(|queue| queue.spec.opportunistic);
        self.holders.set_guests(opportunistic.map(|queue| queue.name.clone()));
        let edited = take(&mut self.touched.edited);
        for name in old.neighbours(&edited).chain(self.layout.neighbours(&edited)) {
            self.lines.unpark_all(name);
            self.rounds.reset(name);
            self.touched.queues.insert(name.clone());
        }
        outcome.cohorts.extend(self.catalog.cohorts.keys().cloned());
        self.review_turns();
        self.end_orphaned_bookings();
    }

    /// A run looks only at the bookings of queues that have the policy.
    fn end_orphaned_bookings(&mut self) {
        let books =
            |name: &Name| self.layout.queues.get(name).is_some_and(|it| it.spec.books_after.is_some());
        for (_, booking) in self.bookings.by_queue.extract_if(.., |queue, _| !books(queue)) {
            self.lines.reexplain(booking.workload());
        }
        self.bookings.ended_at.retain(|queue, _| books(queue));
        self.touched.freed.append(&mut self.bookings.held_back);
        self.bookings.doubt();
    }

    fn ring_alarms(&mut self, now: Instant) {
        let renewed = self.room.clusters.renew(now, |shape| self.lines.has_shape(shape));
        let second_looks = take(&mut self.later.second_looks);
        self.reconsider(renewed.into_iter().chain(second_looks));
        for (queue, _) in self.later.alarms.extract_if(.., |_, at| *at <= now) {
            self.lines.unpark(&queue);
            self.touched.queues.insert(queue);
        }
    }

    /// A hold ends when its workload no longer waits in the active queue where it was made.
    fn end_orphaned_holds(&mut self) {
        let Self { holds, lines, layout, touched, .. } = self;
        holds.retain(|workload, hold| {
            let is_active =
                |name: &&Name| layout.queues.get(*name).is_some_and(|queue| queue.inactive.is_none());
            let waits_in = lines.queue_of(workload).filter(is_active).cloned();
            let Some(made_in) = hold.reservation.as_ref().map(|each| &each.queue) else {
                touched.freed.extend(waits_in.clone());
                return waits_in.is_some();
            };
            let stands = waits_in.as_ref() == Some(made_in);
            if !stands {
                touched.freed.insert(made_in.clone());
                touched.clusters.extend(hold.cluster().cloned());
                lines.reexplain(workload);
            }
            stands
        });
    }

    fn unpark_touched_trees(&mut self) {
        let (stirred, freed) = (take(&mut self.touched.stirred), take(&mut self.touched.freed));
        for queue in self.concerned_by(&stirred) {
            if self.rounds.reset(&queue) {
                self.lines.unpark(&queue);
                self.touched.queues.insert(queue);
            }
        }
        self.concerned_by(&freed).iter().for_each(|queue| _ = self.lines.unpark(queue));
        self.touched.queues.extend(freed);
    }

    /// Trees that have been waiting for a start to end go first, once it has.
    fn trees_to_run(&mut self, touched: &BTreeSet<Name>) -> IndexSet<NodeId> {
        let stalled =
            if self.holders.any_starting() { IndexSet::new() } else { take(&mut self.later.stalled) };
        let mut roots = IndexSet::new();
        for queue in stalled.iter().chain(touched) {
            match self.layout.root_of(queue) {
                Some(root) => drop(roots.insert(root)),
                None => self.lines.park_all(queue, &Why::NoClusterQueue),
            }
        }
        self.order_for_room(&mut roots);
        roots
    }

    fn stall_if_blocked(&mut self, root: NodeId) {
        let queues = self.layout.circle(root);
        let may_have_work =
            || !self.holds.is_empty() || queues.iter().any(|queue| self.lines.head(queue).is_some());
        if self.settings.one_at_a_time && self.holders.any_starting() && may_have_work() {
            self.later.stalled.extend(queues.first().cloned());
        }
    }

    /// The tree that has had a start lets the other stalled ones have theirs before its next.
    fn send_to_the_back(&mut self, started: &[Reservation]) {
        let root = started.first().and_then(|each| self.layout.root_of(&each.queue));
        self.later.stalled.sort_by_key(|queue| self.layout.root_of(queue) == root);
    }

    /// What the holds of a circle's owners keep from its guests.
    fn held_quota(&self, root: NodeId) -> impl Iterator<Item = SetAside> {
        self.holds().filter_map(move |held| {
            let queue =
                self.layout.queues.get(&held.queue).filter(|it| self.layout.circle_of(it.node) == root)?;
            let usage = self.slots.known_usage(&held.pod_sets);
            Some(SetAside::usage(queue.node, usage, Place::default(), Binds::Opportunistic))
        })
    }

    /// All other holds keep their room from it, but for those of guests from owners.
    fn run(&mut self, part @ (root, guests): Part, now: Instant, outcome: &mut Outcome) {
        let in_tree = |workload: &Name| {
            let queue = self.lines.queue_of(workload).and_then(|it| self.layout.queues.get(it));
            queue.is_some_and(|it| self.layout.circle_of(it.node) == root && it.spec.opportunistic == guests)
        };
        let holds: Holds = self.holds.extract_if(.., |workload, _| in_tree(workload)).collect();
        let placed =
            Vec::from_iter(holds.iter().filter_map(|(name, it)| Some((name.clone(), it.cluster()?.clone()))));
        let binds = |it: &SetAside| it.binds(Subject { is_opportunistic: guests, ..Subject::default() });
        let mut set_asides: Vec<_> = self.held_room().filter(binds).collect();
        let is_room_held = !set_asides.is_empty();
        set_asides.extend(self.held_quota(root).filter(binds));
        if !guests && !holds.is_empty() {
            // What was held for these may be let go.
            let neighbours = self.holders.crowds.queues().filter(|it| self.layout.root_of(it) == Some(root));
            neighbours.for_each(|queue| _ = self.lines.unpark(queue));
        }

        let holds = self.run_tree(part, (holds, &set_asides), now, outcome);
        if is_room_held {
            self.bookings.doubt();
        }

        let let_go =
            placed.into_iter().filter(|(name, was)| holds.get(name).and_then(Hold::cluster) != Some(was));
        self.touched.clusters.extend(let_go.map(|(_, cluster)| cluster));
        self.holds.extend(holds);
    }

    fn run_tree(
        &mut self,
        (root, guests): Part,
        (holds, set_asides): (Holds, &[SetAside]),
        now: Instant,
        outcome: &mut Outcome,
    ) -> Holds {
        let crowds = if guests { Vec::new() } else { self.crowds_around(root) };
        let Layout { quota, queues, circles, sharing_room, .. } = &mut self.layout;
        let members = |root: &NodeId| circles.get(root).map_or(&[][..], Vec::as_slice);
        let rivals = if sharing_room.contains(&root) {
            sharing_room.iter().map(members).collect()
        } else {
            vec![members(&root)]
        };
        let tree = Tree::new(members(&root), queues, guests);
        for queue in &tree.members {
            if let Some(inactive) = &queue.inactive {
                self.lines.park_all(&queue.name, &Why::Inactive(inactive.clone()));
            }
        }
        let connected = self.room.clusters.connected();
        let turns = Turns {
            settings: &self.settings,
            catalog: &self.catalog,
            recent: &self.recent,
            slots: &self.slots,
        };
        let run = Run {
            tree: &tree,
            queues,
            rivals,
            crowds,
            is_for_guests: guests,
            bookings: &mut self.bookings,
            claims: Vec::new(),
            candidates: Default::default(),
            settings: &self.settings,
            namespaces: &self.catalog.namespaces,
            turn_of: &|local_queue, holders| turns.of(local_queue, holders),
            connected: &connected,
            now,
            ledger: Ledger::new(quota, &mut self.room),
            lines: &mut self.lines,
            holders: &mut self.holders,
            rounds: &mut self.rounds,
            alarms: &mut self.later.alarms,
            second_looks: &mut self.later.second_looks,
            outcome,
            future: Future::default(),
        };
        run.decide(holds, set_asides)
    }
}
