//! Which workloads have bookings, worked out again whenever what is used has changed.

use std::collections::BTreeMap;
use std::mem::replace;

use foldhash::HashSet;

use super::Run;
use crate::backfill::{Booking, Claim, Leavers, Search, could_start};
use crate::layout::Queue;
use crate::lines::{Head, Rank};
use crate::victims::{Contender, Field};
use crate::{Instant, Name};

/// Of one queue, the oldest of each shape.
pub type Candidates = BTreeMap<Rank, Head>;

/// Those that are to have bookings, in the order in which they are served.
type Applicants<'a> = BTreeMap<(Instant, Rank), (&'a Queue, Head)>;

impl<'a> Run<'a> {
    /// Says whether that may let in a workload that has been held back.
    pub(super) fn review_bookings(&mut self) -> bool {
        if self.is_for_guests {
            return false;
        }
        let claims = loop {
            let applicants = self.applicants();
            if applicants.is_empty() && self.claims.is_empty() && self.bookings.by_queue.is_empty() {
                return false;
            }
            if let Some(claims) = self.after_termination(|run| run.stake(applicants)) {
                break claims;
            }
        };
        let mut has_changed = false;
        for queue in self.tree.members.iter().filter(|queue| queue.spec.books_after.is_some()) {
            has_changed |= self.record(queue, claims.iter().find(|claim| claim.queue == queue.node));
        }
        let before = replace(&mut self.claims, claims);
        has_changed || !before.is_empty() && before != self.claims
    }

    /// This tree's, and those that keep room for other trees.
    fn applicants(&mut self) -> Applicants<'a> {
        let own = self.tree.active.iter().filter_map(|queue| Some((*queue, self.applicant(queue)?)));
        let mut all: Vec<_> = own.collect();
        let on_workers =
            self.bookings.by_queue.values().filter(|it| self.rivals.len() > 1 && it.cluster().is_some());
        let foreign = on_workers.filter(|booking| self.tree.member(&booking.queue).is_none());
        all.extend(
            foreign.filter_map(|it| Some((self.queues.get(&it.queue)?, self.lines.get(it.workload())?))),
        );
        let place = |(queue, head): (&'a Queue, Head)| {
            let due = head.rank.since.after(queue.spec.books_after.unwrap_or(0));
            let age = self.bookings.ended_at.get(&queue.name).map_or(due, |ended| due.max(*ended));
            ((age, head.rank.clone()), (queue, head))
        };
        all.into_iter().map(place).collect()
    }

    /// The first that has waited long enough. Nothing passes the head of a strict queue that can never fit.
    fn applicant(&mut self, queue: &Queue) -> Option<Head> {
        let patience = queue.spec.books_after?;
        let booked = self.bookings.by_queue.get(&queue.name);
        if booked.is_some_and(|booking| self.lines.queue_of(booking.workload()) != Some(&queue.name)) {
            self.bookings.ended_at.insert(queue.name.clone(), self.now);
        }
        let by_rank = || self.lines.oldest(&queue.name).map(|head| (head.rank.clone(), head)).collect();
        let mut heads = self.candidates.remove(&queue.node).unwrap_or_else(by_rank);
        let first = self.first_due(queue, patience, &mut heads);
        self.candidates.insert(queue.node, heads);
        first.filter(|head| self.could_fit(head))
    }

    /// Drops those before it, which this run need not look at again.
    fn first_due(&mut self, queue: &Queue, patience: i64, heads: &mut Candidates) -> Option<Head> {
        loop {
            let (_, head) = heads.first_key_value()?;
            let due = head.rank.since.after(patience);
            let mut successor = None;
            if self.lines.queue_of(&head.rank.workload).is_none() {
                successor = self.lines.oldest_of(&head.shape);
            } else if self.now < due {
                self.set_alarm(queue, due);
            } else if self.screen(queue, head).is_none() && (queue.spec.strict || self.could_fit(head)) {
                return Some(head.clone());
            }
            heads.pop_first();
            heads.extend(successor.map(|next| (next.rank.clone(), next)));
        }
    }

    fn could_fit(&self, Head { shape, .. }: &Head) -> bool {
        shape.flaw.is_none() && !self.bookings.is_hopeless(shape)
    }

    /// `None` if one of this tree's has turned out never to fit, and its queue's next has to be asked.
    fn stake(&mut self, applicants: Applicants<'a>) -> Option<Vec<Claim>> {
        let Self { tree, settings, holders, lines, rounds, connected, now, ledger, bookings, .. } = self;
        let gone = &HashSet::default();
        let field = Field { tree, settings, holders, lines, rounds, gone, connected, now: *now };
        let names = self.rivals.iter().filter(|_| !applicants.is_empty()).flat_map(|names| names.iter());
        let owners = names.filter_map(|name| self.queues.get(name)).filter(|queue| !queue.spec.opportunistic);
        let mut leavers = Leavers::new(owners, holders);
        let (mut claims, mut failed) = (Vec::new(), Vec::new());
        for (queue, head) in applicants.into_values() {
            let contender = Contender::new(&field, queue, &head).unarmed();
            let before = bookings.by_queue.get(&queue.name).filter(|it| it.rank == head.rank);
            let search = Search::new((&contender, &head), &claims, &mut leavers, ledger);
            let is_own = tree.member(&queue.name).is_some();
            match if is_own { search.best(before) } else { before.and_then(|it| search.same_as(it)) } {
                Some(claim) => claims.push(claim),
                None => failed.extend(is_own.then_some((queue, head))),
            }
        }
        if failed.is_empty() {
            return Some(claims);
        }
        // Finding out one by one would have all holders leave once for each.
        let hopeless = ledger.trying(|ledger| {
            (0..).map_while(|index| leavers.get(index)).for_each(|it| ledger.lift(it.queue, it.footprint));
            let heads =
                failed.iter().flat_map(|(queue, _)| lines.oldest(&queue.name).map(|head| (*queue, head)));
            let is_hopeless = |(queue, head): &(&Queue, Head)| {
                let is_booked = bookings.by_queue.get(&queue.name).is_some_and(|it| it.rank == head.rank);
                !is_booked && !could_start(&Contender::new(&field, queue, head).unarmed(), ledger)
            };
            Vec::from_iter(heads.filter(is_hopeless))
        });
        let shapes = failed.into_iter().chain(hopeless).map(|(_, head)| head.shape);
        bookings.give_up_on(shapes, |shape| lines.has_shape(shape));
        None
    }

    /// Says whether the queue's booking has changed.
    fn record(&mut self, queue: &Queue, claim: Option<&Claim>) -> bool {
        let old = self.bookings.by_queue.remove(&queue.name);
        let since = old.as_ref().and_then(|it| it.shut_out_at).unwrap_or(self.now);
        let new = claim.map(|Claim { rank, starts_by, footprint, is_shut_out, .. }| Booking {
            queue: queue.name.clone(),
            starts_by: *starts_by,
            rank: rank.clone(),
            footprint: footprint.clone(),
            is_doubted: *is_shut_out,
            shut_out_at: is_shut_out.then_some(since),
        });
        if let Some(at) = new.as_ref().and_then(|it| it.next_review(self.now)) {
            self.set_alarm(queue, at);
        }
        let outline =
            |booking: &Option<Booking>| booking.as_ref().map(|it| (it.rank.clone(), it.cluster().cloned()));
        if outline(&old) != outline(&new) {
            self.hand_over(queue, old.as_ref(), new.as_ref());
        } else if old
            .iter()
            .zip(&new)
            .any(|(old, new)| old.cluster().is_some() && old.starts_by < new.starts_by)
        {
            self.wake_other_trees();
        }
        let has_changed = old != new;
        self.bookings.by_queue.extend(new.map(|new| (queue.name.clone(), new)));
        has_changed
    }

    /// The booking is another workload's now, or on another worker.
    fn hand_over(&mut self, queue: &Queue, old: Option<&Booking>, new: Option<&Booking>) {
        if old.is_some_and(|old| old.cluster().is_some()) {
            self.wake_other_trees();
        }
        if queue.spec.strict {
            self.lines.unpark(&queue.name);
        }
        old.into_iter().chain(new).for_each(|booking| self.lines.reexplain(booking.workload()));
        self.outcome.queues.insert(queue.name.clone());
    }

    fn wake_other_trees(&mut self) {
        let foreign = self.bookings.held_back.extract_if(.., |queue| self.tree.member(queue).is_none());
        self.alarms.extend(foreign.map(|queue| (queue, self.now)));
    }

    /// Returns how many shapes go back in line.
    pub(super) fn unpark_held_back(&mut self) -> usize {
        let own = self.bookings.held_back.extract_if(.., |queue| self.tree.member(queue).is_some());
        own.collect::<Vec<Name>>().iter().map(|queue| self.lines.unpark_held_back(queue)).sum()
    }
}
