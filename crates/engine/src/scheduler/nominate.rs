//! Nominates one head: the flavor assignment, adjusted for advance reservations, backfill and preemption gates.

use std::collections::BTreeSet;

use super::PassState;
use super::advance::avoid_advance_reservations;
use crate::backfill::{Conflicts, Planner};
use crate::config::Queue;
use crate::flavor_assigner::{FlavorAssignment, FlavorScope, assign};
use crate::preemption::{NONE_IGNORED, Preemptor, Victim};
use crate::quota::Usage;
use crate::workload::pod_count;
use crate::workloads::Head;
use crate::{Name, PendingReason, Placement, PreemptionBlocked};

/// Returns what a head would be given. The `ignored` workloads cannot be its victims.
pub fn nominate(
    state: &mut PassState,
    backfill: &mut Planner,
    queue: &Queue,
    head: &Head,
    scope: FlavorScope,
    ignored: &BTreeSet<Name>,
) -> FlavorAssignment {
    avoid_advance_reservations(state, queue, head, |state| {
        respect_gate(state, backfill, queue, head, scope, ignored)
    })
}

fn respect_gate(
    state: &mut PassState,
    backfill: &mut Planner,
    queue: &Queue,
    head: &Head,
    scope: FlavorScope,
    ignored: &BTreeSet<Name>,
) -> FlavorAssignment {
    let mut assign_ignoring_gate = |state: &mut PassState| {
        let preemptor = Preemptor::new(state.context, state.workloads, queue, head).ignoring(ignored);
        let assignment = assign(&preemptor, scope, &mut state.ledger);
        if let Some(PreemptionBlocked::MinRuntimeUntil(end)) = preemptor.blocked() {
            state.timers.requeue_at(&queue.name, end);
        }
        avoid_backfill(state, backfill, queue, head, scope, assignment)
    };
    let ignoring_gate = assign_ignoring_gate(state);
    if !head.shape.preemption_gated || !ignoring_gate.is_admissible() {
        return ignoring_gate;
    }
    // A closed preemption gate allows only what needs no victim, and an opportunistic workload would be a victim too.
    let any_opportunistic = !state.opportunistic_usage.is_empty();
    match any_opportunistic.then(|| state.with_set_asides_for(&head.shape, assign_ignoring_gate)) {
        Some(assignment) if assignment.is_admissible() && assignment.victims.is_empty() => assignment,
        None if ignoring_gate.victims.is_empty() => ignoring_gate,
        _ => ignoring_gate.rejected(PendingReason::PreemptionGated),
    }
}

/// Replaces an assignment that would delay a backfill reservation with one that does not, or else rejects it.
fn avoid_backfill(
    state: &mut PassState,
    backfill: &mut Planner,
    queue: &Queue,
    head: &Head,
    scope: FlavorScope,
    assignment: FlavorAssignment,
) -> FlavorAssignment {
    if !backfill.has_reservations() || !assignment.is_admissible() {
        return assignment;
    }
    let (now, request) = (state.context.now, assignment.request(queue, &head.shape));
    let conflicts = Conflicts::of(backfill, queue, head, &assignment, now);
    let blocker = conflicts.blocker(&assignment.usage).cloned();
    let delays = |_: &Name| conflicts.fit(request, &assignment, &[], &mut state.ledger).is_none();
    let Some(blocker) = blocker.filter(delays) else { return assignment };
    backfill.note_blocked(queue);
    // Try other flavors or fewer pods: within nominal quota, and then borrowing beside all the backfill reservations.
    let borrowing: &[bool] = if queue.has_alternatives(&head.shape) { &[false, true] } else { &[] };
    let alternatives = borrowing.iter().map(|&borrows| {
        let mut workload = Preemptor::new(state.context, state.workloads, queue, head).without_preemption();
        workload.may_borrow = borrows;
        let conflicts = Conflicts::new(backfill, queue, head, borrows, Some(now));
        state.ledger.with_set_asides(conflicts.set_asides(), |ledger| assign(&workload, scope, ledger))
    });
    let largest = alternatives.filter(|it| it.is_admissible()).max_by_key(|it| pod_count(&it.pod_sets));
    largest.unwrap_or_else(|| assignment.rejected(PendingReason::BackfillFor(blocker)))
}

/// Returns where an assignment fits now, once its own victims and the `other_victims` have gone.
pub fn find_placement(
    state: &mut PassState,
    backfill: &Planner,
    queue: &Queue,
    head: &Head,
    assignment: &FlavorAssignment,
    other_victims: &[Victim],
) -> Option<Placement> {
    let conflicts = Conflicts::of(backfill, queue, head, assignment, state.context.now);
    let request = assignment.request(queue, &head.shape);
    let fit = |state: &mut PassState| conflicts.fit(request, assignment, other_victims, &mut state.ledger);
    state.beside_reservations((queue, head, assignment.borrowing_level > 0), |state| {
        state.with_set_asides_for(&head.shape, fit)
    })
}

/// Returns why a head is pending, with all its flavors considered.
pub fn explain(state: &mut PassState, backfill: &mut Planner, queue: &Queue, head: &Head) -> PendingReason {
    if let Some(message) = &head.shape.invalid {
        return PendingReason::Invalid(message.clone());
    }
    let is_blocked = state.is_admission_blocked();
    let otherwise = if is_blocked { PendingReason::AdmissionBlocked } else { PendingReason::Outranked };
    let assignment = nominate(state, backfill, queue, head, FlavorScope::All, NONE_IGNORED);
    assignment.rejection().cloned().unwrap_or(otherwise)
}

/// Marks a head inadmissible, with all the workloads of its shape that would fare no better.
pub fn mark_inadmissible(
    state: &mut PassState,
    backfill: &mut Planner,
    queue: &Queue,
    head: &Head,
    reason: PendingReason,
) {
    let (now, pending) = (state.context.now, &mut state.workloads.pending);
    let conflicts = Conflicts::new(backfill, queue, head, true, Some(now));
    let blocker = conflicts.blocker(&Usage::default());
    match (&reason, blocker.map(|blocker| (blocker, pending.reason(head.name())))) {
        (PendingReason::Reserved(reserved), _) => {
            let max_limit = reserved.starts_at.map_or(-1, |start| start.0.saturating_sub(now.0));
            return pending.skip_to_shorter(&head.rank, max_limit, reason);
        }
        (PendingReason::BackfillFor(_), _) => {
            // If no start is known, no time limit is short enough, not even 0.
            let max_limit = conflicts.latest_start().map_or(-1, |start| start.0.saturating_sub(now.0));
            pending.skip_to_shorter(&head.rank, max_limit, reason);
        }
        // Keep `BackfillFor`, or every pending reason would change twice whenever a workload with a backfill
        // reservation starts.
        (_, Some((blocker, Some(PendingReason::BackfillFor(_))))) if reason.is_contention() => {
            pending.mark_inadmissible(head.name(), PendingReason::BackfillFor(blocker.clone()));
        }
        _ => return pending.mark_inadmissible(head.name(), reason),
    }
    backfill.note_blocked(queue);
}
