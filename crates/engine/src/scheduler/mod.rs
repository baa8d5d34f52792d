//! One scheduling pass over one scheduling group. The pass admits workloads as if all victims had stopped, and then
//! reserves only the quota that is free now.
//!
//! Victims take seconds or minutes to stop. Deciding on the present would offer what the first victim frees to whoever
//! is next in the queue, and the preemptor would have to evict again. A pass therefore works on a *projection* in which
//! all victims have gone. Each workload that wins quota there gets a *tentative admission*. Only the commit gives out
//! quota, so no limit is exceeded at any moment, whatever the projection contains.
//!
//! Terminating pods have no quota, but still use their nodes. Deferred admissions, backfill reservations and searches
//! for victims count on those pods stopping. The commit does not, so no workload starts on capacity that is still used.

mod advance;
mod commit;
mod cycle;
mod entry;
mod history;
mod nominate;
mod participants;
mod projection;
mod resume;
mod state;

use std::collections::BTreeMap;

use self::commit::commit;
use self::cycle::run_cycles;
use self::projection::Projection;
use self::resume::resume_deferred;
pub use self::state::{PassContext, PassState, Timers};
use crate::backfill::{BackfillReservations, Planner};
use crate::workloads::{DeferredAdmission, OpportunisticUsage};
use crate::{Name, PendingReason};

/// The deferred admissions of one pass, in the order in which they were made.
type Deferred = Vec<(Name, DeferredAdmission)>;

/// Runs one pass. Takes the deferred admissions that earlier passes left, and returns the new ones.
pub fn run_pass(
    state: &mut PassState,
    backfill: &mut BackfillReservations,
    mut deferred: Deferred,
) -> Deferred {
    let context = state.context;
    for queue in &context.queues {
        let reasons = queue.inactive.iter().cloned().map(PendingReason::Inactive);
        reasons.for_each(|reason| state.workloads.pending.mark_all_inadmissible(&queue.name, &reason));
    }
    let (mut backfill, mut projection) = (Planner::new(backfill, context), Projection::default());
    let displaceable = state.displaceable();
    let awaited_before = awaited(&deferred);
    let mut most_deferred = 0;
    // The steps repeat only after a new quota reservation or a longer list of deferred admissions, so the loop ends.
    loop {
        let present = state.ledger.mark();

        // 1. Disregard the opportunistic workloads that regular workloads may displace.
        state.opportunistic_usage = displaceable.iter().map(OpportunisticUsage::as_set_aside).collect();
        state.ledger.waive(&state.opportunistic_usage);
        state.replan_advance_reservations();

        // 2. Make the deferred admissions tentative again, so that nothing takes their quota.
        resume_deferred(deferred, &displaceable, &backfill, &mut projection, state);

        // 3. Run admission cycles until nothing more fits.
        run_cycles(state, &mut backfill, &mut projection);

        // 4. Bring the opportunistic workloads back, and evict those that are in the way of an admission.
        projection.displace(&displaceable, state);

        // 5. Undo the projection. Its victims stay marked as evicted.
        let was_blocked = state.is_admission_blocked();
        let tentative = projection.take_admissions(state);
        state.ledger.rewind(present);
        state.replan_advance_reservations();

        // 6. Reserve quota for each tentative admission that fits the present, and defer the others.
        // A workload that does not fit yet may take another flavor that is free now. If this pass chose any victims, a
        // newly deferred workload first waits a while for them.
        let may_reassign =
            |workload: &str| !projection.has_preemptions() || awaited_before.contains_key(workload);
        let any_reassigned;
        (deferred, any_reassigned) = commit(tentative, may_reassign, state, &mut backfill);

        // Repeat if a workload left the flavors that it won, or if the workload that blocked admission was deferred.
        let is_unblocked = was_blocked && !state.is_admission_blocked() && deferred.len() > most_deferred;
        if any_reassigned {
            state.requeue_inadmissible();
        } else if !is_unblocked {
            break;
        }
        most_deferred = most_deferred.max(deferred.len());
    }
    state.outcome.preemptions.extend(projection.into_preemptions());

    let awaited_after = awaited(&deferred);
    let workloads = awaited_before.keys().chain(awaited_after.keys());
    for workload in workloads.filter(|name| awaited_before.get(*name) != awaited_after.get(*name)) {
        state.workloads.pending.note_reason_changed(workload);
    }
    deferred
}

/// Returns the workloads that each deferred admission waits for.
fn awaited(deferred: &Deferred) -> BTreeMap<Name, Vec<Name>> {
    deferred.iter().map(|(workload, it)| (workload.clone(), it.awaited().cloned().collect())).collect()
}
