//! The admission cycle, which corresponds to Kueue's `schedule()`. Cycles repeat in memory until nothing more fits.

use std::collections::BTreeSet;

use super::PassState;
use super::entry::{Entry, EntryOrder};
use super::history::CycleHistory;
use super::nominate::{explain, find_placement, mark_inadmissible, nominate};
use super::participants::Participants;
use super::projection::{Projection, TentativeAdmission};
use crate::backfill::Planner;
use crate::config::Queue;
use crate::flavor_assigner::{FlavorAssignment, FlavorScope};
use crate::preemption::{Victim, remove_all};
use crate::set_aside::{Binds, SetAside};
use crate::workloads::Head;
use crate::{Name, PendingReason, Placement};

/// Each cycle with a victim requeues the inadmissible shapes, so a burst of preemptions would cost the product of the
/// two. Once a pass has requeued this many shapes, it requeues only when the queues have nothing else to try.
const MAX_EAGER_REQUEUES: usize = 4096;

/// Runs cycles until another cycle could not change anything.
///
/// The cycles end, because each one admits a workload, takes a head out of its queue, or counts as idle, and idle
/// cycles are limited. Heads return only after an admission, or in retries that shrink. A workload is admitted again
/// only if it has been a victim, and `Rounds` limits how often victims are chosen.
pub fn run_cycles<'a>(state: &mut PassState<'a>, backfill: &mut Planner, projection: &mut Projection<'a>) {
    if backfill.replan(state) {
        backfill.requeue_blocked(state);
    }
    let mut history = CycleHistory::default();
    let mut participants = Participants::new(state, &history);
    let (mut requeued, mut is_quota_freed, mut is_replanned) = (0, false, false);
    loop {
        let (admitted, result) = Default::default();
        let cycle = Cycle { state, backfill, history: &mut history, admitted, result };
        let result = cycle.schedule(&mut participants, projection);
        is_quota_freed |= !result.victims.is_empty();
        is_replanned |= result.any_admitted && backfill.replan(state);
        let is_settled = !history.end_cycle(result.any_progress) || participants.is_empty();

        let is_changed = is_quota_freed || is_replanned;
        let is_retrying = is_settled && !is_changed && history.requeue_retries(&mut state.workloads.pending);
        if is_retrying || is_changed && (is_settled || requeued < MAX_EAGER_REQUEUES) {
            // Freed quota requeues every shape, so the skipped queues need not catch up first.
            if !is_quota_freed {
                participants.catch_up_skipped(state, &history);
            }
            requeued += if is_changed { backfill.requeue_blocked(state) } else { 0 };
            requeued += if is_quota_freed { state.requeue_inadmissible() } else { 0 };
            (participants, is_quota_freed, is_replanned) = (Participants::new(state, &history), false, false);
            history.note_progress();
        } else if is_settled {
            break;
        } else if result.any_admitted {
            participants.review(state, &history);
        }
    }
    // The heads that are still active block their queues.
    for (queue, head) in participants.finish(state) {
        let reason = explain(state, backfill, queue, &head);
        state.workloads.pending.set_blocking_head(&queue.name, reason);
    }
}

struct Cycle<'c, 'a, 'r> {
    state: &'c mut PassState<'a>,
    backfill: &'c mut Planner<'r>,
    history: &'c mut CycleHistory,
    admitted: Vec<TentativeAdmission<'a>>,
    result: CycleResult,
}

#[derive(Default)]
struct CycleResult {
    any_admitted: bool,
    /// Some queue has a new head.
    any_progress: bool,
    /// The victims of the admitted entries. They count as using their quota until the cycle ends.
    victims: Vec<Victim>,
    victim_names: BTreeSet<Name>,
    /// A rejected entry that does not block its queue has set something aside.
    any_brief_set_aside: bool,
}

impl<'a> Cycle<'_, 'a, '_> {
    fn schedule(mut self, queues: &mut Participants<'a>, projection: &mut Projection<'a>) -> CycleResult {
        // 1. Take the head of each queue.
        let heads = queues.heads(self.state, self.history);

        // 2. Nominate each head: assign flavors and find victims, all against the same usage.
        let mut entries = self.nominate(heads);
        let more_heads = queues.skipped_heads_that_matter(&entries, self.state, self.history);
        entries.extend(self.nominate(more_heads));

        // 3. Order the entries, by borrowing and priority, or by dominant resource share.
        let mut order =
            EntryOrder::new(entries, self.state.context.has_fair_sharing(), self.state.ledger.quota());

        // 4. Admit or reject each entry. What an entry takes or sets aside binds the later entries of this cycle.
        let start = self.state.ledger.mark();
        while let Some(entry) = order.next(self.state.ledger.quota()) {
            self.process(entry);
        }
        self.state.ledger.rewind(start);

        // 5. Move the admitted workloads into the projection, and their victims out of it.
        self.result.victims.iter().for_each(|victim| self.history.note_usage_changed(victim.queue));
        projection.assume_all(self.admitted, self.state);
        self.result
    }

    fn nominate(&mut self, heads: Vec<(&'a Queue, Head)>) -> Vec<Entry<'a>> {
        let mut entries = Vec::with_capacity(heads.len());
        for (queue, head) in heads {
            let cursor = self.history.take_cursor(queue.vertex, head.name());
            // A head that its queue does not accept is passed over, even under StrictFIFO.
            match (self.state.context.rejects(queue, &head), &head.shape.invalid) {
                (Some(reason), _) => self.pass_over(&head, reason),
                (None, Some(_)) if self.backfill.blocks_queue(queue, &head) => {}
                (None, Some(message)) => self.pass_over(&head, PendingReason::Invalid(message.clone())),
                (None, None) => {
                    let assignment = self.assign(queue, &head, FlavorScope::After(&cursor));
                    entries.push(Entry { queue, head, assignment, skipped_flavors: !cursor.is_empty() });
                }
            }
        }
        entries
    }

    fn process(&mut self, mut entry: Entry<'a>) {
        let is_taken = |victim: &Victim| self.result.victim_names.contains(&victim.workload.name);
        if entry.assignment.victims.iter().any(is_taken) {
            self.nominate_again(&mut entry, true);
            if entry.assignment.fits() {
                return self.retry_first(entry);
            }
        } else if self.has_lost_its_nodes(&entry) {
            self.nominate_again(&mut entry, false);
            // Kueue leaves the workload inadmissible. But the set-aside ends with the cycle, and no event would follow.
            if self.result.any_brief_set_aside && !entry.assignment.is_admissible() {
                self.history.retry_later(entry.head.shape.clone());
            }
        }
        if !entry.assignment.is_admissible() {
            return self.reject(entry);
        }
        // A blocked workload keeps no cursor, because nothing is wrong with its flavors.
        if self.is_admission_blocked(&entry) {
            return;
        }
        let Entry { queue, head, assignment, .. } = entry;
        match find_placement(self.state, self.backfill, queue, &head, &assignment, &self.result.victims) {
            Some(placement) => self.admit(queue, head, assignment, placement),
            // An earlier entry took the quota. The head stays, and tries its remaining flavors in the next cycle.
            None => self.history.keep_cursor(queue.vertex, head.rank.workload, assignment.cursor),
        }
    }

    fn assign(&mut self, queue: &Queue, head: &Head, scope: FlavorScope) -> FlavorAssignment {
        nominate(self.state, self.backfill, queue, head, scope, &self.result.victim_names)
    }

    /// Returns whether an entry's quota is still there, but earlier entries have taken its nodes.
    fn has_lost_its_nodes(&mut self, Entry { queue, assignment, .. }: &Entry) -> bool {
        assignment.nodes.is_specific()
            && self.state.ledger.trying(|ledger| {
                remove_all(self.result.victims.iter().chain(&assignment.victims), ledger);
                ledger.quota().fits(queue.vertex, &assignment.usage)
                    && !ledger.capacity().is_free(&assignment.nodes)
            })
    }

    /// Nominates an entry again in the same flavors, perhaps as if the victims of earlier entries had gone.
    fn nominate_again(&mut self, entry: &mut Entry, without_victims: bool) {
        let start = self.state.ledger.mark();
        remove_all(self.result.victims.iter().filter(|_| without_victims), &mut self.state.ledger);
        entry.assignment =
            self.assign(entry.queue, &entry.head, FlavorScope::Only(&entry.assignment.pod_sets));
        entry.skipped_flavors = true;
        self.state.ledger.rewind(start);
    }

    /// Gives an entry the first try, in the next cycle, at what another preemptor's victims leave over.
    fn retry_first(&mut self, Entry { queue, head, assignment, .. }: Entry) {
        let set_aside = SetAside::usage(queue, assignment.usage, assignment.nodes, Binds::All);
        self.state.ledger.set_aside([&set_aside]);
        if !queue.spec.strict_fifo {
            self.history.set_sticky_head(queue.vertex, Some(head.rank.workload));
        }
    }

    /// Applies `block_admission`. A preemptor is never blocked, because the starting workload may be its victim.
    fn is_admission_blocked(&self, entry: &Entry) -> bool {
        let is_blocking = self.state.context.config.settings.block_admission;
        let starts_in_cycle =
            is_blocking && self.admitted.iter().any(|admitted| admitted.workload.state.starting);
        entry.assignment.victims.is_empty() && (starts_in_cycle || self.state.is_admission_blocked())
    }

    fn admit(&mut self, queue: &'a Queue, head: Head, assignment: FlavorAssignment, placement: Placement) {
        let admission = TentativeAdmission::new(queue, head, assignment, placement, self.state.context.now);
        self.state.ledger.add(queue.vertex, &admission.workload.footprint);
        if admission.victims.iter().any(|victim| !victim.workload.state.evicted) {
            self.state.workloads.rounds.spend(&queue.name, &admission.workload.name);
        }
        if admission.has_preempted {
            self.history.set_sticky_head(queue.vertex, None);
        }
        self.history.note_usage_changed(queue.vertex);
        self.result.victim_names.extend(admission.victims.iter().map(|victim| victim.workload.name.clone()));
        self.result.victims.extend(admission.victims.iter().cloned());
        (self.result.any_admitted, self.result.any_progress) = (true, true);
        self.admitted.push(admission);
    }

    /// Marks an entry inadmissible, unless the entry blocks its queue or has flavors left to try.
    fn reject(&mut self, entry: Entry) {
        let Entry { queue, head, assignment, skipped_flavors } = &entry;
        let blocks_queue = self.backfill.blocks_queue(queue, head);
        // The reason is found first, or the entry's own set-aside would seem to be in its way.
        let reason = (!blocks_queue && assignment.cursor.is_empty()).then(|| match assignment.rejection() {
            Some(reason) if !skipped_flavors => reason.clone(),
            _ => explain(self.state, self.backfill, queue, head),
        });
        if entry.guards_quota() {
            self.state.ledger.set_aside([&entry.entitlement(self.state.ledger.quota())]);
            self.result.any_brief_set_aside |= !blocks_queue;
        }
        match reason {
            None => self.history.keep_cursor(queue.vertex, entry.head.rank.workload, entry.assignment.cursor),
            // The head fits a flavor that its cursor skipped, which may be the flavor of its backfill reservation.
            Some(PendingReason::Outranked) if self.backfill.has_reservations() => {}
            Some(reason) => {
                mark_inadmissible(self.state, self.backfill, queue, head, reason);
                self.result.any_progress = true;
            }
        }
    }

    fn pass_over(&mut self, head: &Head, reason: PendingReason) {
        self.state.workloads.pending.pass_over(head.name(), reason);
        self.result.any_progress = true;
    }
}
