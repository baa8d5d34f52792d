//! Admission in one cohort tree: cycles run, in memory, until nothing more fits.
//!
//! A cycle takes one head from each line, has each make a proposal against the same state, and then handles
//! the proposals in order, so that queues within their own quota go before those that borrow.

use std::collections::{BTreeMap, HashSet};

use crate::Name;
use crate::event::Reservation;
use crate::holders::{Footprint, Holder, Holders};
use crate::labels::Labels;
use crate::layout::Queue;
use crate::ledger::Ledger;
use crate::lines::{Head, Lines};
use crate::proposal::{Cursor, Obstacle, Proposal, propose};
use crate::room::{Demand, Place};
use crate::slots::Usage;
use crate::why::Why;

/// Cursors can chase each other for very long before a state repeats. No queue has this many flavors.
const MOST_IDLE_CYCLES: usize = 256;

pub struct Cycles<'a> {
    /// The active queues of the tree.
    pub queues: Vec<&'a Queue>,
    pub namespaces: &'a BTreeMap<Name, Labels>,
    pub ledger: Ledger<'a>,
    pub lines: &'a mut Lines,
    pub holders: &'a mut Holders,
    pub reservations: &'a mut Vec<Reservation>,
}

struct Entry<'a> {
    queue: &'a Queue,
    head: Head,
    proposal: Proposal,
    /// Whether the proposal began at a cursor.
    resumed: bool,
}

/// The heads that stay in line from one cycle to the next, each with its cursor.
type Remaining = BTreeMap<Name, Cursor>;

/// What became of a head.
enum Fate {
    /// It was admitted or parked, so its line has moved.
    Left,
    Stays(Cursor),
}

impl<'a> Cycles<'a> {
    pub fn run(mut self) {
        let mut remaining = Remaining::new();
        let mut idle_states = HashSet::new();
        while !self.queues.is_empty() {
            let moved = self.cycle(&mut remaining);
            if moved {
                idle_states.clear();
            } else if !idle_states.insert(remaining.clone()) || idle_states.len() > MOST_IDLE_CYCLES {
                break;
            }
        }
        self.explain_blocked_heads();
    }

    /// Says whether any line moved.
    fn cycle(&mut self, remaining: &mut Remaining) -> bool {
        let heads = self.take_heads();
        let taken = heads.len();
        let mut entries: Vec<_> =
            heads.into_iter().filter_map(|head| self.screen_and_propose(head, remaining)).collect();
        entries.sort_by(|a, b| (a.proposal.level, &a.head.rank).cmp(&(b.proposal.level, &b.head.rank)));

        remaining.clear();
        for entry in entries {
            let workload = entry.head.rank.workload.clone();
            if let Fate::Stays(cursor) = self.handle(entry) {
                remaining.insert(workload, cursor);
            }
        }
        self.ledger.end_claims();
        remaining.len() < taken
    }

    fn take_heads(&mut self) -> Vec<(&'a Queue, Head)> {
        let heads: Vec<_> =
            self.queues.iter().filter_map(|queue| Some((*queue, self.lines.head(&queue.name)?))).collect();
        self.queues = heads.iter().map(|(queue, _)| *queue).collect();
        heads
    }

    /// A head that has no business in its queue is parked, even in a strict one.
    fn screen_and_propose(
        &mut self,
        (queue, head): (&'a Queue, Head),
        remaining: &Remaining,
    ) -> Option<Entry<'a>> {
        let workload = &head.rank.workload;
        if !queue.selects(self.namespaces.get(&head.shape.local_queue.namespace)) {
            self.lines.park(workload, Why::NamespaceNotSelected);
            return None;
        }
        if head.shape.runs != queue.runs() {
            self.lines.park(workload, Why::WrongQueue { queue_runs: queue.runs() });
            return None;
        }
        let cursor = remaining.get(workload).cloned().unwrap_or_default();
        let proposal = propose(queue, &head.shape, &cursor, &self.ledger);
        Some(Entry { queue, head, proposal, resumed: !cursor.is_empty() })
    }

    fn handle(&mut self, mut entry: Entry<'a>) -> Fate {
        if let Some(obstacle) = entry.proposal.obstacle.take() {
            return self.turn_down(entry, obstacle);
        }
        let demand =
            Demand { queue: entry.queue, shape: &entry.head.shape, pod_sets: &entry.proposal.pod_sets };
        match self.ledger.fit(demand, &entry.proposal.usage) {
            Some(place) => self.admit(entry, place),
            None => Fate::Stays(entry.proposal.cursor),
        }
    }

    fn admit(&mut self, Entry { queue, head, proposal, .. }: Entry<'a>, place: Place) -> Fate {
        let workload = head.rank.workload;
        let footprint =
            Footprint { usage: proposal.usage, place: place.clone(), pod_sets: proposal.pod_sets.clone() };
        self.ledger.grant(queue, &head.shape, &footprint);
        self.lines.remove(&workload);
        let local_queue = head.shape.local_queue.clone();
        let holder = Holder { queue: queue.name.clone(), local_queue, footprint, admitted: false };
        self.holders.insert(workload.clone(), holder);
        self.reservations.push(Reservation {
            workload,
            queue: queue.name.clone(),
            pod_sets: proposal.pod_sets,
            place,
        });
        Fate::Left
    }

    fn turn_down(&mut self, Entry { queue, head, proposal, resumed }: Entry<'a>, obstacle: Obstacle) -> Fate {
        if obstacle.entitled {
            let usage = self.claim_of(queue, &proposal);
            self.ledger.claim(queue, Footprint { usage, place: Place::default(), pod_sets: Vec::new() });
        }
        if queue.spec.strict || !proposal.cursor.is_empty() {
            return Fate::Stays(proposal.cursor);
        }
        // A scan that began at a cursor has not seen every flavor, so it cannot be the explanation.
        let why = if resumed { self.why(queue, &head) } else { obstacle.why };
        self.lines.park(&head.rank.workload, why);
        Fate::Left
    }

    /// A head that is entitled to quota in use keeps others from borrowing it in the same cycle.
    fn claim_of(&self, queue: &Queue, proposal: &Proposal) -> Usage {
        proposal.usage.map(|slot, amount| {
            let account = self.ledger.quota().account(queue.node, slot);
            let may_borrow = if proposal.level == 0 { Some(0) } else { account.quota.borrowing_limit };
            may_borrow.map_or(amount, |limit| amount.min(account.quota.nominal + limit - account.used).max(0))
        })
    }

    fn explain_blocked_heads(&mut self) {
        for (queue, head) in self.take_heads() {
            let why = self.why(queue, &head);
            self.lines.block(&queue.name, why);
        }
    }

    fn why(&self, queue: &Queue, head: &Head) -> Why {
        let fresh = propose(queue, &head.shape, &Cursor::default(), &self.ledger);
        fresh.obstacle.map_or(Why::Outranked, |obstacle| obstacle.why)
    }
}
