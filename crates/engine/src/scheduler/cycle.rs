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
use crate::set_aside::{AppliesTo, SetAside};
use crate::workloads::Head;
use crate::{Name, PendingReason, Placement};

/// Each cycle with a victim requeues the inadmissible shapes, so a burst would cost preemptions × inadmissible shapes.
/// Once a pass has requeued this many shapes, it requeues only when the queues have nothing else to try.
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
        if result.any_admitted {
            state.replan_advance_reservations();
            is_replanned |= backfill.replan(state);
        }
        let is_stalled = !history.advance_and_may_progress(result.any_progress) || participants.is_empty();
        // New victims or a new backfill plan may let inadmissible workloads in. Without either, only the shapes that
        // had a placement conflict are requeued, and only once the cycles have stalled.
        let may_admit_more = is_quota_freed || is_replanned;
        let needs_new_heads = match may_admit_more {
            true => is_stalled || requeued < MAX_EAGER_REQUEUES,
            false => is_stalled && history.requeue_retries(&mut state.workloads.pending),
        };
        if needs_new_heads {
            // Freed quota requeues every shape, so the skipped queues need not catch up first.
            if !is_quota_freed {
                participants.catch_up_skipped(state, &history);
            }
            requeued += if may_admit_more { backfill.requeue_blocked(state) } else { 0 };
            requeued += if is_quota_freed { state.requeue_inadmissible() } else { 0 };
            (participants, is_quota_freed, is_replanned) = (Participants::new(state, &history), false, false);
            history.note_progress();
        } else if is_stalled {
            break;
        } else if result.any_admitted {
            participants.reclassify(state, &history);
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
    /// A rejected entry that does not block its queue has set something aside, which lasts for this cycle only.
    any_rejected_set_aside: bool,
}

impl<'a> Cycle<'_, 'a, '_> {
    fn schedule(mut self, queues: &mut Participants<'a>, projection: &mut Projection<'a>) -> CycleResult {
        // 1. Take the head of each queue.
        let heads = queues.heads(self.state, self.history);

        // 2. Nominate each head: assign flavors and find victims, all against the same usage.
        let mut entries = self.nominate(heads);
        // The heads of skipped queues are nominated too, if they could change which entries win.
        let more_heads = queues.skipped_heads_that_matter(&entries, self.state, self.history);
        entries.extend(self.nominate(more_heads));

        // 3. Order the entries, by borrowing and priority, or by dominant resource share.
        let mut order =
            EntryOrder::new(entries, self.state.context.has_fair_sharing(), self.state.ledger.quota());

        // 4. Admit or reject each entry. What an entry takes or sets aside is lost to this cycle's later entries.
        let mark = self.state.ledger.mark();
        while let Some(entry) = order.next(self.state.ledger.quota()) {
            self.process(entry);
        }
        self.state.ledger.rewind(mark);

        // 5. Move the admitted workloads into the projection, and their victims out of it.
        self.result.victims.iter().for_each(|victim| self.history.note_usage_changed(victim.queue));
        projection.add_all(self.admitted, self.state);
        self.result
    }

    fn nominate(&mut self, heads: Vec<(&'a Queue, Head)>) -> Vec<Entry<'a>> {
        let mut entries = Vec::with_capacity(heads.len());
        for (queue, head) in heads {
            let cursor = self.history.take_cursor(queue.vertex, head.name());
            // A head that its queue refuses is skipped, even under StrictFIFO.
            match (self.state.context.why_refused(queue, &head), &head.shape.invalid) {
                (Some(reason), _) => self.skip_head(&head, reason),
                // An invalid head that blocks its queue stays at the head, and gets no entry.
                (None, Some(_)) if self.head_blocks_queue(queue, &head) => {}
                (None, Some(message)) => self.skip_head(&head, PendingReason::Invalid(message.clone())),
                (None, None) => {
                    let assignment = self.assign(queue, &head, FlavorScope::From(&cursor));
                    entries.push(Entry { queue, head, assignment, skipped_flavors: !cursor.is_empty() });
                }
            }
        }
        entries
    }

    fn process(&mut self, mut entry: Entry<'a>) {
        let is_taken = |victim: &Victim| self.result.victim_names.contains(&victim.workload.name);
        if entry.assignment.victims.iter().any(is_taken) {
            // An earlier entry has the same victim, so nominate again as if the earlier entries' victims had stopped.
            let mark = self.state.ledger.mark();
            remove_all(&self.result.victims, &mut self.state.ledger);
            self.nominate_again(&mut entry);
            self.state.ledger.rewind(mark);
            if entry.assignment.fits() {
                // The entry needs no victims of its own, but its quota is free only from the next cycle on.
                return self.retry_in_next_cycle(entry);
            }
        } else if self.has_placement_conflict(&entry) {
            self.nominate_again(&mut entry);
            // The nodes may be set aside for an earlier, rejected entry. That ends with this cycle, and requeues nothing.
            if self.result.any_rejected_set_aside && !entry.assignment.is_admissible() {
                self.state.timers.retry(entry.head.shape.clone(), self.history);
            }
        }
        if !entry.assignment.is_admissible() {
            return self.reject(entry);
        }
        // A workload that waits for `blockAdmission` keeps no cursor, because nothing is wrong with its flavors.
        if self.is_admission_blocked(&entry) {
            return;
        }
        let Entry { queue, head, assignment, .. } = entry;

        match find_placement(self.state, self.backfill, queue, &head, &assignment, &self.result.victims) {
            // An earlier entry may have taken what was left of a budget or of an advance reservation.
            Some(_)
                if !self.admitted.is_empty()
                    && !self.state.rules_allow(queue, &head, &assignment.pod_sets) => {}
            Some(placement) => self.admit_tentatively(queue, head, assignment, placement),
            // An earlier entry took the quota. The head stays, and tries its remaining flavors in the next cycle.
            None => self.history.keep_cursor(queue.vertex, head.rank.workload, assignment.cursor),
        }
    }

    fn assign(&mut self, queue: &Queue, head: &Head, scope: FlavorScope) -> FlavorAssignment {
        nominate(self.state, self.backfill, queue, head, scope, &self.result.victim_names)
    }

    /// Returns whether an entry's quota is still there, but earlier entries have taken its nodes.
    fn has_placement_conflict(&mut self, Entry { queue, assignment, .. }: &Entry) -> bool {
        assignment.nodes.is_specific()
            && self.state.ledger.with_rollback(|ledger| {
                remove_all(self.result.victims.iter().chain(&assignment.victims), ledger);
                ledger.quota().fits(queue.vertex, &assignment.usage)
                    && !ledger.capacity().is_free(&assignment.nodes)
            })
    }

    /// Nominates an entry again in the same flavors.
    fn nominate_again(&mut self, entry: &mut Entry) {
        entry.assignment =
            self.assign(entry.queue, &entry.head, FlavorScope::Only(&entry.assignment.pod_sets));
        entry.skipped_flavors = true;
    }

    /// Gives an entry the first try, in the next cycle, at what another preemptor's victims leave over.
    fn retry_in_next_cycle(&mut self, Entry { queue, head, assignment, .. }: Entry) {
        let set_aside = SetAside::usage(queue, assignment.usage, assignment.nodes, AppliesTo::All);
        self.state.ledger.set_aside([&set_aside]);
        if !queue.spec.strict_fifo {
            self.history.set_sticky_head(queue.vertex, Some(head.rank.workload));
        }
    }

    /// Applies `blockAdmission`. A preemptor is never blocked, because the starting workload may be its victim.
    fn is_admission_blocked(&self, entry: &Entry) -> bool {
        let is_blocking = self.state.context.config.settings.block_admission;
        let starts_in_cycle =
            is_blocking && self.admitted.iter().any(|admitted| admitted.workload.state.starting);
        entry.assignment.victims.is_empty() && (starts_in_cycle || self.state.is_admission_blocked())
    }

    fn admit_tentatively(
        &mut self,
        queue: &'a Queue,
        head: Head,
        assignment: FlavorAssignment,
        placement: Placement,
    ) {
        let admission = TentativeAdmission::new(queue, head, assignment, placement, self.state.context.now);
        self.state.ledger.add(queue.vertex, &admission.workload.footprint);
        self.state.workloads.rules.add_provisional(&admission.workload, self.state.context.config);
        if admission.victims.iter().any(|victim| !victim.workload.state.evicted) {
            self.state.workloads.rounds.spend(&queue.name, &admission.workload.name);
        }
        if admission.needs_pods_stopped {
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
        let is_reserved = matches!(assignment.rejection(), Some(PendingReason::Reserved(_)));
        let blocks_queue = !is_reserved && self.head_blocks_queue(queue, head);
        // The reason is found first, or the entry's own set-aside would seem to be in its way.
        let reason = (!blocks_queue && assignment.cursor.is_empty()).then(|| match assignment.rejection() {
            Some(reason) if !skipped_flavors => reason.clone(),
            _ => explain(self.state, self.backfill, queue, head),
        });
        if entry.keeps_quota() {
            self.state.ledger.set_aside([&entry.quota_to_keep(self.state.ledger.quota())]);
            self.result.any_rejected_set_aside |= !blocks_queue;
        }
        match reason {
            // The head stays active: it blocks a StrictFIFO queue, or has flavors left to try.
            None => self.history.keep_cursor(queue.vertex, entry.head.rank.workload, entry.assignment.cursor),
            // The head fits a flavor that its cursor skipped, perhaps the flavor of its backfill reservation. The head
            // stays active with no cursor, so the next cycle starts from the first flavor.
            Some(PendingReason::Outranked) if self.backfill.has_reservations() => {}
            Some(reason) => {
                mark_inadmissible(self.state, self.backfill, queue, head, reason);
                self.result.any_progress = true;
            }
        }
    }

    /// Under StrictFIFO, a head that does not fit blocks the workloads behind it. It does not if it, or an earlier
    /// workload of its queue, has a backfill reservation, or if it is ahead only because of an advance reservation.
    fn head_blocks_queue(&self, queue: &Queue, head: &Head) -> bool {
        queue.spec.strict_fifo
            && head.shape.terms.reservation.is_none()
            && !self.backfill.has_reservation_up_to(queue, head)
    }

    fn skip_head(&mut self, head: &Head, reason: PendingReason) {
        self.state.workloads.pending.skip_head(head.name(), reason);
        self.result.any_progress = true;
    }
}
