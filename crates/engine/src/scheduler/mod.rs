//! One scheduling pass over one scheduling group: decide on a projection of the future, and commit to the present.
//!
//! Victims take seconds or minutes to stop. Deciding on the present would offer what the first victim frees to whoever
//! is next in the queue, and the preemptor would have to evict again. A pass therefore works on a *projection* in which
//! all victims have gone. Each workload that wins quota there gets a *tentative admission*. Only the commit gives out
//! quota, so no limit is exceeded at any moment, whatever the projection contains.
//!
//! Terminating pods have no quota, but still use their nodes. Deferred admissions, backfill reservations and searches
//! for victims count on those pods stopping. The commit does not, so no workload starts on capacity that is still used.

mod commit;
mod cycle;
mod entry;
mod history;
mod nominate;
mod participants;
mod projection;
mod renew;
mod state;
mod timers;

use std::collections::BTreeMap;

use self::commit::commit;
use self::cycle::run_cycles;
use self::projection::Projection;
use self::renew::renew;
pub use self::state::{PassContext, PassState};
pub use self::timers::Timers;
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
    for queue in context.queues() {
        let reasons = queue.inactive.iter().cloned().map(PendingReason::Inactive);
        reasons.for_each(|reason| state.workloads.pending.mark_all_inadmissible(&queue.name, &reason));
    }
    let (mut backfill, mut projection) = (Planner::new(backfill, context), Projection::default());
    let displaceable = state.displaceable();
    let awaited_before = awaited(&deferred);
    let mut most_deferred = 0;
    // Each further round follows a new quota reservation or a longer list of deferred admissions, so the rounds end.
    loop {
        let present = state.ledger.mark();

        // 1. Disregard the opportunistic workloads that regular workloads may displace.
        state.waive(displaceable.iter().map(OpportunisticUsage::as_set_aside).collect());

        // 2. Make the deferred admissions tentative again, so that nothing takes their quota.
        renew(deferred, &displaceable, &backfill, &mut projection, state);

        // 3. Run admission cycles until nothing more fits.
        run_cycles(state, &mut backfill, &mut projection);

        // 4. Bring the opportunistic workloads back, and evict those that are in the way of an admission.
        projection.displace(&displaceable, state);

        // 5. Undo the projection.
        let was_blocked = state.is_admission_blocked();
        let tentative = projection.undo(state);
        state.ledger.rewind(present);

        // 6. Reserve quota for each tentative admission that fits the present, and defer the others.
        let may_reassign =
            |workload: &str| !projection.has_preemptions() || awaited_before.contains_key(workload);
        let any_reassigned;
        (deferred, any_reassigned) = commit(tentative, may_reassign, state, &mut backfill);

        // Go round again if the commit has left flavors unused, or has deferred the workload that blocked admission.
        if any_reassigned {
            state.requeue_inadmissible();
        } else if !was_blocked || state.is_admission_blocked() || deferred.len() <= most_deferred {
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
