//! Deciding in one cohort tree: decide on the future, and release on the present.
//!
//! Victims take seconds or minutes to stop. Deciding on the present would offer what the first of them frees
//! to whoever is next in line, and the preemptor would have to evict again. So a run works on the future in
//! which they have all gone, and each workload that wins quota there gets a *promise*:
//!
//! 1. The holds that earlier runs left are made promises again (`promise`).
//! 2. Cycles run until nothing more fits, and make new ones (`cycle`). They keep clear of what is booked for
//!    workloads that have waited long (`booking`, `judge`).
//! 3. Guests, which were thought away so far, come back. Those in a promise's way become its victims
//!    (`displace`).
//! 4. The future is undone. Each promise that fits the present becomes a reservation, and each other one a
//!    hold (`release`).
//!
//! Whatever the future holds, only step 4 gives out quota, so no limit is passed at any moment.
//!
//! Terminating pods hold no quota, but keep their nodes. Holds, bookings and searches for victims count on
//! them stopping. Step 4 does not, so no workload starts on room that they still take.

mod booking;
mod bystanders;
mod cycle;
mod displace;
mod gates;
mod judge;
mod memory;
mod order;
mod promise;
mod release;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use self::booking::Candidates;
pub use self::displace::Crowd;
use self::promise::Promise;
use self::release::Released;
use crate::backfill::{Bookings, Claim};
use crate::event::{Outcome, Preemption};
use crate::holders::{Holder, Holders};
use crate::holds::{Holds, Rounds};
use crate::labels::Labels;
use crate::layout::{Queue, Tree};
use crate::ledger::Ledger;
use crate::lines::{Head, Lines, Turn};
use crate::policy::Settings;
use crate::quota::NodeId;
use crate::set_aside::{SetAside, Subject};
use crate::victims::{Contender, Field};
use crate::why::{Restraint, Why};
use crate::workload::{LocalQueueId, Runs, Shape};
use crate::{Instant, Name};

pub struct Run<'a> {
    pub tree: &'a Tree<'a>,
    /// Those of every tree.
    pub queues: &'a BTreeMap<Name, Queue>,
    /// The queues of each tree that contends with this one for room, or else of this one alone.
    pub rivals: Vec<&'a [Name]>,
    /// The guests that its workloads may count on leaving.
    pub crowds: Vec<Crowd>,
    pub is_for_guests: bool,
    pub settings: &'a Settings,
    pub namespaces: &'a BTreeMap<Name, Labels>,
    /// Works out a LocalQueue's turn, if its ClusterQueue goes by turns.
    pub turn_of: &'a dyn Fn(&LocalQueueId, &Holders) -> Option<Turn>,
    /// The workers that can be reached.
    pub connected: &'a BTreeSet<Name>,
    pub now: Instant,
    pub ledger: Ledger<'a>,
    pub lines: &'a mut Lines,
    pub holders: &'a mut Holders,
    pub rounds: &'a mut Rounds,
    pub bookings: &'a mut Bookings,
    /// Those of the bookings that concern this tree, from the first to be served. It starts empty.
    pub claims: Vec<Claim>,
    /// For a booking, by queue. They are listed when they are first needed.
    pub candidates: HashMap<NodeId, Candidates>,
    /// When to judge each queue's parked workloads again.
    pub alarms: &'a mut BTreeMap<Name, Instant>,
    pub second_looks: &'a mut Vec<Shape>,
    pub outcome: &'a mut Outcome,
    pub future: Future<'a>,
}

/// How the future differs from the present. It starts empty.
#[derive(Default)]
pub struct Future<'a> {
    /// In the order in which they were made.
    promises: IndexMap<Name, Promise<'a>>,
    /// By victim. One that another promise inherits is still told who was entitled to it.
    preemptions: IndexMap<Name, Preemption>,
    /// The set-asides that bind only some of the run's workloads, and so are not in force.
    waived: Vec<SetAside>,
}

impl<'a> Run<'a> {
    /// Takes the tree's holds, and returns those that stand now.
    pub fn decide(mut self, holds: Holds, for_other_holds: &[SetAside]) -> Holds {
        self.trying(|run| {
            run.ledger.set_aside(for_other_holds);
            run.repeat_until_settled(holds)
        })
    }

    fn repeat_until_settled(&mut self, mut holds: Holds) -> Holds {
        let awaited = |holds: &Holds| -> BTreeMap<Name, Vec<Name>> {
            holds
                .iter()
                .map(|(workload, hold)| (workload.clone(), hold.awaited().cloned().collect()))
                .collect()
        };
        let before = awaited(&holds);
        loop {
            let present = self.ledger.mark();
            self.future.waived = self.crowds.iter().map(Crowd::set_aside).collect();
            self.ledger.waive(&self.future.waived);
            self.renew(holds);
            self.run_cycles();
            self.displace_guests();
            let turn_was_taken = self.must_wait_for_a_start();
            let promises = self.unmake_promises();
            self.ledger.rewind(present);
            let Released { held, any_moved } =
                self.release(promises, |workload| before.contains_key(workload));
            holds = held;
            // The one whose turn it was to start may have got a hold instead.
            let turn_is_free = turn_was_taken && !self.must_wait_for_a_start();
            if any_moved {
                self.unpark_tree();
            } else if !turn_is_free {
                break;
            }
        }
        self.outcome.preemptions.extend(std::mem::take(&mut self.future.preemptions).into_values());

        let after = awaited(&holds);
        let changed = before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name));
        changed.for_each(|workload| self.lines.reexplain(workload));
        holds
    }

    /// Why a workload has no business in its queue, if it has none.
    fn screen(&self, queue: &Queue, Head { shape, .. }: &Head) -> Option<Why> {
        if !queue.selects(self.namespaces.get(&shape.local_queue.namespace)) {
            return Some(Why::NamespaceNotSelected);
        }
        (shape.runs != Runs::Anywhere && shape.runs != queue.runs())
            .then(|| Why::WrongQueue { queue_runs: queue.runs() })
    }

    /// Calls `judge` with a workload as a contender, which takes no account of the holders that are `gone`.
    fn contending<T>(
        &mut self,
        (queue, head): (&Queue, &Head),
        gone: &HashSet<Name>,
        judge: impl FnOnce(&Contender, &mut Ledger) -> T,
    ) -> T {
        let (field, ledger) = self.field(gone);
        let contender = Contender::new(&field, queue, head);
        let result = judge(&contender, ledger);
        if let Some(Restraint::ShieldedUntil(end)) = contender.restraint() {
            self.set_alarm(queue, end);
        }
        result
    }

    fn field<'f>(&'f mut self, gone: &'f HashSet<Name>) -> (Field<'f>, &'f mut Ledger<'a>) {
        let Self { tree, settings, holders, lines, rounds, connected, now, ledger, .. } = self;
        (Field { tree, settings, holders, lines, rounds, gone, connected, now: *now }, ledger)
    }

    /// Takes a step as if the terminating pods had stopped.
    fn after_termination<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        self.trying(|run| {
            run.ledger.assume_terminated(true);
            step(run)
        })
    }

    /// Judges a workload with the waived set-asides that bind it in force.
    fn bound<T>(&mut self, shape: &Shape, judge: impl FnOnce(&mut Self) -> T) -> T {
        let subject = Subject { is_gated: shape.preemption_gated, ..Subject::default() };
        self.trying(|run| {
            run.ledger.set_aside(run.future.waived.iter().filter(|it| it.binds(subject)));
            judge(run)
        })
    }

    fn trying<T>(&mut self, trial: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.ledger.mark();
        let result = trial(self);
        self.ledger.rewind(start);
        result
    }

    fn set_alarm(&mut self, queue: &Queue, at: Instant) {
        self.alarms.entry(queue.name.clone()).and_modify(|first| *first = at.min(*first)).or_insert(at);
    }

    fn must_wait_for_a_start(&self) -> bool {
        self.settings.one_at_a_time && self.holders.any_starting()
    }

    fn add_holder(&mut self, holder: Arc<Holder>) {
        let local_queue = holder.local_queue.clone();
        self.holders.insert(holder);
        self.update_turn(&local_queue);
    }

    fn remove_holder(&mut self, holder: &Holder) {
        self.holders.remove(&holder.workload);
        self.update_turn(&holder.local_queue);
    }

    fn update_turn(&mut self, local_queue: &LocalQueueId) {
        if let Some(turn) = (self.turn_of)(local_queue, self.holders) {
            self.lines.set_turn(local_queue, turn);
        }
    }

    fn back_in_line(&mut self, queue: &Queue, Head { rank, shape, time_limit }: Head) {
        self.candidates.remove(&queue.node);
        self.lines.insert(rank.workload, shape, (rank.since, time_limit), Ok(queue.name.clone()));
    }
}
