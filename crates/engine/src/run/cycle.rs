//! Cycles, which run in memory until nothing more fits.
//!
//! A cycle takes one head from each line, has each make a proposal against the same state, and then handles
//! the proposals in order. Each may claim quota, which counts as used until the cycle ends.

use foldhash::HashSet;

use super::Run;
use super::bystanders::Bystanders;
use super::memory::Memory;
use super::order::Order;
use super::promise::Promise;
use crate::Name;
use crate::layout::Queue;
use crate::lines::Head;
use crate::policy::Preempts;
use crate::proposal::{Mode, Proposal, Scope};
use crate::room::{Place, Room};
use crate::set_aside::{Binds, SetAside};
use crate::victims::{Victim, lift_all};
use crate::why::Why;
use crate::workload::Shape;

/// Each cycle with a victim sends the parked shapes back in line, so a burst of preemptions would cost their
/// product. Once a run has judged this many again, they go back only when the lines have nothing else.
const EAGER_SHAPES: usize = 4096;

pub struct Entry<'a> {
    pub queue: &'a Queue,
    pub head: Head,
    pub proposal: Proposal,
    /// Whether the proposal may have passed over flavors.
    narrowed: bool,
}

impl Entry<'_> {
    /// Whether it may take quota from those that come after it in its cycle.
    pub fn claims(&self) -> bool {
        self.proposal.obstacle().is_none() || self.guards_quota()
    }

    /// Whether it claims what it is entitled to even if it is turned down. A queue that can take its quota
    /// back from anyone has no need to keep others off it.
    fn guards_quota(&self) -> bool {
        matches!(self.proposal.mode, Mode::Preempt(_)) && self.queue.spec.preemption.reclaim != Preempts::Any
    }
}

struct Cycle<'r, 'a> {
    run: &'r mut Run<'a>,
    memory: &'r mut Memory,
    winners: Vec<Promise<'a>>,
    /// The victims of those winners. They count as using their quota until the cycle ends.
    victims: Vec<Victim>,
    gone: HashSet<Name>,
    /// Whether any line has moved.
    moved: bool,
    /// Whether a head that was turned down, and does not block its line, has claimed anything.
    has_claims: bool,
}

impl<'a> Run<'a> {
    pub(super) fn run_cycles(&mut self) {
        let (mut memory, mut bystanders) = (Memory::default(), Bystanders::default());
        let (mut rejudged, mut freed, mut rebooked) = (0, false, false);
        if self.review_bookings() {
            self.unpark_held_back();
        }
        let mut queues = bystanders.review(self.tree.active.clone(), self, &memory);
        loop {
            let mut cycle = Cycle::new(self, &mut memory);
            let entries = cycle.line_up(&mut queues, &mut bystanders);
            let any_won = cycle.run(entries);
            freed |= !cycle.victims.is_empty();
            let moved = cycle.moved;
            rebooked |= any_won && self.review_bookings();
            let settled = !memory.next_cycle(moved) || queues.is_empty();
            if (freed || rebooked) && (settled || rejudged < EAGER_SHAPES) {
                // What they would have parked goes back in line anyway, if quota was freed.
                if !freed {
                    bystanders.recall(self);
                }
                rejudged += self.unpark_held_back() + if freed { self.unpark_tree() } else { 0 };
                (bystanders, freed, rebooked) = (Bystanders::default(), false, false);
                queues = bystanders.review(self.tree.active.clone(), self, &memory);
                memory.forget_idleness();
            } else if settled {
                bystanders.dismiss(self);
                self.lines.end_passing();
                return self.explain_blocked_heads(&queues);
            } else if any_won {
                queues = bystanders.review(queues, self, &memory);
            }
        }
    }

    fn heads(&self, queues: &[&'a Queue], memory: &Memory) -> Vec<(&'a Queue, Head)> {
        let head = |queue: &Queue| {
            let first = memory.first.get(&queue.node).filter(|first| !self.lines.is_parked(first));
            first.and_then(|first| self.lines.get(first)).or_else(|| self.lines.head(&queue.name))
        };
        queues.iter().filter_map(|queue| Some((*queue, head(queue)?))).collect()
    }

    fn explain_blocked_heads(&mut self, queues: &[&'a Queue]) {
        for (queue, head) in self.heads(queues, &Memory::default()) {
            let why = self.why(queue, &head);
            self.lines.block(&queue.name, why);
        }
    }

    fn why(&mut self, queue: &Queue, head: &Head) -> Why {
        if let Some(flaw) = &head.shape.flaw {
            return Why::Flawed(flaw.clone());
        }
        let otherwise = if self.must_wait_for_a_start() { Why::OthersStarting } else { Why::Outranked };
        self.propose(queue, head, Scope::All, &HashSet::default()).obstacle().cloned().unwrap_or(otherwise)
    }
}

impl<'r, 'a> Cycle<'r, 'a> {
    fn new(run: &'r mut Run<'a>, memory: &'r mut Memory) -> Self {
        let (winners, victims, gone) = Default::default();
        Self { run, memory, winners, victims, gone, moved: false, has_claims: false }
    }

    /// The proposals of these queues, and of any bystanders that have to join them.
    fn line_up(&mut self, queues: &mut Vec<&'a Queue>, bystanders: &mut Bystanders<'a>) -> Vec<Entry<'a>> {
        let mut entries = self.enter_heads(queues);
        if bystanders.could_sway(&entries, self.run.settings.fair_sharing.is_some()) {
            let mut recalled = bystanders.recall(self.run);
            entries.extend(self.enter_heads(&mut recalled));
            queues.extend(recalled);
        }
        bystanders.sit_out(self.memory);
        entries
    }

    /// It leaves only the queues that have a head.
    fn enter_heads(&mut self, queues: &mut Vec<&'a Queue>) -> Vec<Entry<'a>> {
        let heads = self.run.heads(queues, self.memory);
        *queues = heads.iter().map(|(queue, _)| *queue).collect();
        heads.into_iter().filter_map(|(queue, head)| self.enter(queue, head)).collect()
    }

    /// Says whether any has won.
    fn run(&mut self, entries: Vec<Entry<'a>>) -> bool {
        let mut order =
            Order::new(entries, self.run.settings.fair_sharing.as_ref().map(|_| self.run.ledger.quota()));
        let unclaimed = self.run.ledger.mark();
        while let Some(entry) = order.next(self.run.ledger.quota()) {
            self.handle(entry);
        }
        self.run.ledger.rewind(unclaimed);
        self.victims.iter().for_each(|victim| self.memory.changed(victim.node));
        let any_won = !self.winners.is_empty();
        self.run.make_all(std::mem::take(&mut self.winners));
        any_won
    }

    /// A head that has no business in its queue is parked, even in a strict one.
    fn enter(&mut self, queue: &'a Queue, head: Head) -> Option<Entry<'a>> {
        let cursor = self.memory.take_cursor(queue.node, &head.rank.workload);
        match (self.run.screen(queue, &head), &head.shape.flaw) {
            (Some(why), _) => self.pass_over(&head, why),
            (None, Some(_)) if self.run.blocks_its_line(queue, &head) => {}
            (None, Some(flaw)) => self.pass_over(&head, Why::Flawed(flaw.clone())),
            (None, None) => {
                let proposal = self.run.propose(queue, &head, Scope::After(&cursor), &self.gone);
                return Some(Entry { queue, head, proposal, narrowed: !cursor.is_empty() });
            }
        }
        None
    }

    fn handle(&mut self, mut entry: Entry<'a>) {
        if entry.proposal.victims.iter().any(|victim| self.gone.contains(&victim.holder.workload)) {
            self.redo(&mut entry, true);
            if matches!(entry.proposal.mode, Mode::Fit) {
                return self.defer(entry);
            }
        } else if self.has_lost_its_seats(&entry) {
            self.redo(&mut entry, false);
            // Kueue parks it. But a mere claim ends with the cycle, and nothing would then bring it back.
            if self.has_claims && entry.proposal.obstacle().is_some() {
                self.run.second_looks.push(Shape::clone(&entry.head.shape));
            }
        }
        if entry.proposal.obstacle().is_some() {
            return self.turn_down(entry);
        }
        // It keeps no cursor, since there is nothing wrong with its flavors.
        if self.is_out_of_turn(&entry) {
            return;
        }
        match self.run.fit((entry.queue, &entry.head), &entry.proposal, &self.victims) {
            Some(place) => self.accept(entry, place),
            None => {
                self.memory.keep_cursor(entry.queue.node, entry.head.rank.workload, entry.proposal.cursor)
            }
        }
    }

    /// Whether its quota is still there, but others have claimed its nodes.
    fn has_lost_its_seats(&mut self, Entry { queue, proposal, .. }: &Entry) -> bool {
        proposal.seats.is_somewhere()
            && self.run.ledger.trying(|ledger| {
                lift_all(self.victims.iter().chain(&proposal.victims), ledger);
                ledger.quota().fits(queue.node, &proposal.usage) && !ledger.room().is_free(&proposal.seats)
            })
    }

    /// Proposes again, in the same flavors.
    fn redo(&mut self, entry: &mut Entry, as_if_victims_had_gone: bool) {
        let with_them = self.run.ledger.mark();
        lift_all(self.victims.iter().filter(|_| as_if_victims_had_gone), &mut self.run.ledger);
        let scope = Scope::Only(&entry.proposal.pod_sets);
        (entry.proposal, entry.narrowed) =
            (self.run.propose(entry.queue, &entry.head, scope, &self.gone), true);
        self.run.ledger.rewind(with_them);
    }

    /// What another's victims leave over is enough for it, so it is to have the first try at that.
    fn defer(&mut self, Entry { queue, head, proposal, .. }: Entry) {
        self.run.ledger.set_aside([&SetAside::usage(queue.node, proposal.usage, proposal.seats, Binds::All)]);
        if !queue.spec.strict {
            self.memory.first.insert(queue.node, head.rank.workload);
        }
    }

    /// A preemptor does not wait for its turn to start, since the one that is starting may be its victim.
    fn is_out_of_turn(&self, entry: &Entry) -> bool {
        let starts_here =
            self.run.settings.one_at_a_time && self.winners.iter().any(|each| each.holder.tenure.starting);
        entry.proposal.victims.is_empty() && (starts_here || self.run.must_wait_for_a_start())
    }

    fn accept(&mut self, Entry { queue, head, proposal, .. }: Entry<'a>, place: Place) {
        let promise = self.run.draw_up(queue, head, proposal, place);
        self.run.ledger.take(queue.node, &promise.holder.footprint);
        if promise.victims.iter().any(|victim| !victim.holder.tenure.leaving) {
            self.run.rounds.spend(&queue.name, &promise.holder.workload);
        }
        if promise.has_preempted {
            self.memory.first.remove(&queue.node);
        }
        self.gone.extend(promise.victims.iter().map(|victim| victim.holder.workload.clone()));
        self.victims.extend(promise.victims.iter().cloned());
        self.memory.changed(queue.node);
        self.winners.push(promise);
        self.moved = true;
    }

    /// Its reason is found before its claim is made, which would seem to be in its own way.
    fn turn_down(&mut self, entry: Entry) {
        let guards_quota = entry.guards_quota();
        let Entry { queue, head, proposal, narrowed } = entry;
        let stays = self.run.blocks_its_line(queue, &head) || !proposal.cursor.is_empty();
        let why = (!stays).then(|| match proposal.obstacle() {
            Some(why) if !narrowed => why.clone(),
            _ => self.run.why(queue, &head),
        });
        if guards_quota {
            self.claim_entitlement(queue, &proposal);
            self.has_claims |= !self.run.blocks_its_line(queue, &head);
        }
        let Some(why) = why else {
            return self.memory.keep_cursor(queue.node, head.rank.workload, proposal.cursor);
        };
        // It fits a flavor that its cursor passed over, and that may be the one which is kept for it.
        if why == Why::Outranked && !self.run.claims.is_empty() {
            return;
        }
        self.run.park(queue, &head, why);
        self.moved = true;
    }

    /// A head that is entitled to quota or nodes in use keeps others from taking them in the same cycle.
    fn claim_entitlement(&mut self, queue: &Queue, proposal: &Proposal) {
        let usage = proposal.usage.map(|slot, amount| {
            let account = self.run.ledger.quota().account(queue.node, slot);
            let may_borrow = if proposal.level == 0 { Some(0) } else { account.quota.borrowing_limit };
            may_borrow.map_or(amount, |limit| amount.min(account.quota.nominal + limit - account.used).max(0))
        });
        self.run.ledger.set_aside([&SetAside::usage(queue.node, usage, proposal.seats.clone(), Binds::All)]);
    }

    fn pass_over(&mut self, head: &Head, why: Why) {
        self.run.lines.pass_over(&head.rank.workload, why);
        self.moved = true;
    }
}
