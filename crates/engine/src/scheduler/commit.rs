//! Commits tentative admissions. An admission that fits the present gets its quota, and any other is deferred.

use std::sync::Arc;

use foldhash::HashMap;

use super::nominate::{find_placement, nominate};
use super::projection::TentativeAdmission;
use super::{Deferred, PassState};
use crate::backfill::Planner;
use crate::flavor_assigner::FlavorScope;
use crate::preemption::{NONE_IGNORED, Role};
use crate::quota::Forest;
use crate::set_aside::{AppliesTo, Charge, SetAside};
use crate::workload::pod_count;
use crate::workloads::{DeferredAdmission, Footprint, Partition, ReservedInfo};
use crate::{Placement, QuotaReservation};

/// How long a deferred workload waits for new victims, before it takes another flavor that is free now.
const MILLIS_BEFORE_REASSIGNING: i64 = 2_000;

/// Returns the deferred admissions, and whether any workload got other flavors than it had won in the projection.
/// `may_reassign` says whether a workload may take other flavors now, rather than wait for new victims first.
pub fn commit<'a>(
    tentative: Vec<TentativeAdmission<'a>>,
    may_reassign: impl Fn(&str) -> bool,
    state: &mut PassState<'a>,
    backfill: &mut Planner,
) -> (Deferred, bool) {
    let any_displaced = tentative.iter().any(|admission| !admission.displaced.is_empty());

    // First, reserve quota for the admissions that fit as they are.
    let waiting = reserve_in_order(tentative, not_freed_by_victims, state, |admission, state| {
        let is_free = |state: &mut PassState| {
            state.ledger.is_free(admission.queue.vertex, &admission.workload.footprint)
        };
        // A victim may still be stopping when a window begins, so its preemptor cannot use that window's quota meanwhile.
        match admission.victims.is_empty() && admission.displaced.is_empty() {
            true => state.beside_active_reservations(&admission.head, is_free),
            false => state.beside_reservations((admission.queue, &admission.head, true), is_free),
        }
    });
    let waiting_count = waiting.len();

    // Then try other flavors. With the other admissions set aside in full, what fits is free both now and later.
    let waiting = reserve_in_order(waiting, whole_footprint, state, |admission, state| {
        // Opportunistic workloads must not drive a regular workload to a flavor or a worker that it likes less.
        if any_displaced && admission.victims.is_empty() {
            return false;
        } else if may_reassign(&admission.workload.name) {
            let config = state.context.config;
            state.workloads.rules.take_provisional(admission.head.name(), config);
            let is_reassigned =
                reassign(admission, state, backfill).map(|reassigned| *admission = reassigned).is_some();
            state.workloads.rules.add_provisional(&admission.workload, config);
            return is_reassigned;
        }
        state.timers.requeue_at(&admission.queue.name, state.context.now.after(MILLIS_BEFORE_REASSIGNING));
        false
    });
    let any_reassigned = waiting.len() < waiting_count;

    let deferred =
        waiting.iter().map(|admission| (admission.workload.name.clone(), defer(admission))).collect();
    waiting.into_iter().for_each(|admission| state.return_to_queue(admission.queue, admission.head));
    (deferred, any_reassigned)
}

/// Reserves quota for each admission that `fits` beside the set-asides of all the others, and returns the rest.
fn reserve_in_order<'a>(
    admissions: Vec<TentativeAdmission<'a>>,
    set_aside_for: fn(&TentativeAdmission, &Forest) -> SetAside,
    state: &mut PassState<'a>,
    mut fits: impl FnMut(&mut TentativeAdmission<'a>, &mut PassState<'a>) -> bool,
) -> Vec<TentativeAdmission<'a>> {
    let set_asides =
        Vec::from_iter(admissions.iter().map(|admission| set_aside_for(admission, state.ledger.quota())));
    let mark = state.ledger.mark();
    state.ledger.set_aside(&set_asides);
    // For each StrictFIFO queue, the first position that has been left waiting.
    let (mut first_waiting, mut waiting) = (HashMap::default(), Vec::new());
    for (mut admission, set_aside) in admissions.into_iter().zip(&set_asides) {
        let queue = admission.queue;
        let (head, pending) = (&admission.head, &state.workloads.pending);
        let position =
            (pending.precedence(&head.shape, &Partition::in_queue(queue, head)), head.rank.clone());
        let is_next = first_waiting.get(&queue.vertex).is_none_or(|first| position < *first);
        state.ledger.waive([set_aside]);
        if is_next
            && !state.is_admission_blocked()
            && fits(&mut admission, state)
            && !state.context.is_closed(admission.placement())
        {
            reserve_quota(admission, state);
        } else {
            state.ledger.set_aside([set_aside]);
            first_waiting.extend((queue.spec.strict_fifo && is_next).then_some((queue.vertex, position)));
            waiting.push(admission);
        }
    }
    state.ledger.rewind(mark);
    waiting
}

/// Sets aside the part of a preemptor's quota that its remaining victims will not free. A preemptor that displaces
/// opportunistic workloads keeps its capacity too, or it would wait out one grace period after another.
fn not_freed_by_victims(admission: &TentativeAdmission, quota: &Forest) -> SetAside {
    let (queue, Footprint { usage, placement, .. }) = (admission.queue, &*admission.workload.footprint);
    let in_tree = admission.all_victims().filter(|it| quota.root(it.queue) == quota.root(queue.vertex));
    let freed_quota = in_tree.map(|victim| &victim.workload.footprint.usage);
    let usage = admission.needs_pods_stopped.then(|| usage.beyond(freed_quota));
    let freed = admission.all_victims().map(|victim| (-1, &victim.workload.footprint.placement));
    let placement =
        (!admission.displaced.is_empty()).then(|| Placement { spread_group: None, ..placement.net(freed) });
    SetAside::usage(queue, usage.unwrap_or_default(), placement.unwrap_or_default(), AppliesTo::All)
}

fn whole_footprint(TentativeAdmission { queue, workload, .. }: &TentativeAdmission, _: &Forest) -> SetAside {
    SetAside { charge: Charge::Usage(queue.vertex, workload.footprint.clone()), applies_to: AppliesTo::All }
}

/// Returns a new admission, if the queue would now give the workload as many pods with no victims.
fn reassign<'a>(
    old: &TentativeAdmission<'a>,
    state: &mut PassState,
    backfill: &mut Planner,
) -> Option<TentativeAdmission<'a>> {
    let assignment = nominate(state, backfill, old.queue, &old.head, FlavorScope::All, NONE_IGNORED);
    let is_as_large = pod_count(&assignment.pod_sets) >= pod_count(&old.workload.footprint.pod_sets);
    if !is_as_large || !assignment.fits() || assignment.needs_pods_stopped() {
        return None;
    }
    let placement = find_placement(state, backfill, old.queue, &old.head, &assignment, &[])?;
    let adds_no_trial_offer = !placement.trial || old.placement().trial;
    let now = state.context.now;
    let new = || TentativeAdmission::new(old.queue, old.head.clone(), assignment, placement, now);
    adds_no_trial_offer.then(new)
}

fn reserve_quota(admission: TentativeAdmission, state: &mut PassState) {
    let TentativeAdmission { queue, head, workload, .. } = admission;
    let mut workload = Arc::unwrap_or_clone(workload);
    (workload.is_tentative, workload.state.starting) = (false, true);
    state.ledger.commit(queue.vertex, &workload.footprint);
    state.workloads.rules.take_provisional(head.name(), state.context.config);
    state.workloads.rules.count(&workload, 1, state.context.config);
    state.ledger.count_offer(&head.shape, &workload.footprint.placement, 1);
    state.outcome.reservations.push(reservation(&workload));
    state.outcome.queues.insert(workload.queue.clone());
    state.outcome.local_queues.insert(workload.local_queue.clone());
    let is_member = workload.terms.reservation.is_some();
    state.add_reserved(Arc::new(workload));
    if is_member {
        state.replan_advance_reservations();
    }
}

fn defer(admission: &TentativeAdmission) -> DeferredAdmission {
    let [victims, substitutes] = [false, true].map(|is_substitute| {
        let in_role = admission.all_victims().filter(|it| (it.role == Role::Substitute) == is_substitute);
        in_role.map(|victim| victim.workload.name.clone()).collect()
    });
    let reservation = Some(reservation(&admission.workload));
    let needs_pods_stopped = admission.needs_pods_stopped;
    let ends_by = admission.workload.state.ends_by();
    DeferredAdmission { reservation, victims, substitutes, needs_pods_stopped, ends_by }
}

fn reservation(ReservedInfo { name, queue, footprint, state, terms, .. }: &ReservedInfo) -> QuotaReservation {
    let (pod_sets, placement) = (footprint.pod_sets.clone(), footprint.placement.clone());
    let (time_limit, terms) = (state.time_limit, terms.clone());
    QuotaReservation { workload: name.clone(), queue: queue.clone(), pod_sets, placement, time_limit, terms }
}
