//! Turns the deferred admissions of earlier passes back into tentative admissions.
//!
//! A deferred admission lasts while its workload still fits as planned, with its victims and all terminating pods gone.

use std::sync::Arc;

use super::projection::{Projection, TentativeAdmission};
use super::{Deferred, PassState};
use crate::Name;
use crate::backfill::Planner;
use crate::capacity::TargetCluster;
use crate::flavor_assigner::{FlavorScope, assign_quota};
use crate::preemption::{Displacer, Preemptor, Role, Victim, remove_all};

use crate::workloads::{DeferredAdmission, Head, OpportunisticUsage};

pub fn resume_deferred<'a>(
    deferred: Deferred,
    displaceable: &[OpportunisticUsage],
    backfill: &Planner,
    projection: &mut Projection<'a>,
    state: &mut PassState<'a>,
) {
    let with_head = |(name, admission): (Name, _)| Some((state.workloads.pending.get(&name)?, admission));
    let mut deferred: Vec<(_, DeferredAdmission)> = deferred.into_iter().filter_map(with_head).collect();
    // The order of deferred admissions is not stored, so those that were restored after a restart go by rank.
    deferred.sort_by_key(|(head, admission)| admission.reservation.is_none().then(|| head.rank.clone()));
    for (head, admission) in deferred {
        // A preemption gate that has closed since ends the admission. Victims that are not evicted yet keep running.
        let is_preemption_gated = admission.needs_pods_stopped && head.shape.preemption_gated;
        // Waiting moves a backfilled workload's end later. The workload loses its admission if a backfill reservation
        // starts between its planned end and its new end.
        let end = head.time_limit.map(|limit| state.context.now.after(limit));
        let delay = admission.ends_by.zip(end).filter(|_| !admission.needs_pods_stopped);
        let is_allowed =
            !is_preemption_gated && !delay.is_some_and(|(earlier, end)| backfill.any_starts_in(earlier..end));
        let (config, counted) =
            (state.context.config, state.workloads.rules.take_provisional(head.name(), state.context.config));
        let refit = |state: &mut _| refit(&head, &admission, displaceable, state);
        let refit = || state.with_set_asides_for(&head.shape, |state| state.after_termination(refit));
        if let Some(tentative) = is_allowed.then(refit).flatten() {
            state.workloads.rules.add_provisional(&tentative.workload, config);
            projection.add_all(vec![tentative], state);
            state.replan_advance_reservations();
        } else {
            counted.inspect(|workload| state.workloads.rules.note_left(workload, config));
            state.requeue_inadmissible();
        }
    }
}

/// Fits a workload again with the same flavors, pod count and worker. A restored admission may take any flavors.
fn refit<'a>(
    head: &Head,
    deferred: &DeferredAdmission,
    displaceable: &[OpportunisticUsage],
    state: &mut PassState<'a>,
) -> Option<TentativeAdmission<'a>> {
    let (context, earlier) = (state.context, deferred.reservation.as_ref());
    let queue = context.queue(state.workloads.pending.queue_of(head.name())?)?;
    if context.why_refused(queue, head).is_some() || head.shape.invalid.is_some() {
        return None;
    }
    let (victims, displaced) = remaining_victims(deferred, displaceable, state);
    // A restored admission goes to the worker of its victims.
    let of_victims = victims.iter().chain(&displaced).find_map(|it| it.workload.footprint.placement.target());
    let of_victims = of_victims.map(|target| TargetCluster { trial: true, ..target });
    let target = earlier.map_or(of_victims, |earlier| earlier.placement.target());

    remove_all(&victims, &mut state.ledger);
    let preemptor = Preemptor::new(context, state.workloads, queue, head).without_preemption();
    let scope = earlier.map_or(FlavorScope::All, |earlier| FlavorScope::Only(&earlier.pod_sets));
    let reduction = earlier.map_or(preemptor.least_reduction, |it| head.shape.reduction_in(&it.pod_sets));
    let assignment = assign_quota(&preemptor, scope, reduction, &mut state.ledger);
    let fits = assignment.fits() && state.rules_allow(queue, head, &assignment.pod_sets);
    let request = fits.then(|| assignment.request(queue, &head.shape).at(target.as_ref()))?;
    let nodes = earlier.map_or(&assignment.nodes, |earlier| &earlier.placement);
    let fit = |state: &mut PassState| state.ledger.fit(request, &assignment.usage, nodes);
    let placement = state.beside_reservations((queue, head, assignment.borrowing_level > 0), fit)?;

    let mut tentative = TentativeAdmission::new(queue, head.clone(), assignment, placement, context.now);
    // The workload may have a long wait, and must not block admission meanwhile.
    Arc::make_mut(&mut tentative.workload).state.starting = false;
    let needs_pods_stopped = deferred.needs_pods_stopped;
    Some(TentativeAdmission { victims, displaced, needs_pods_stopped, ..tentative })
}

/// Returns the awaited workloads that can still be counted on to stop: the pass's own, and the displaced ones. A
/// preemptor waits for its own overdue victim as long as the victim's cluster is reachable.
fn remaining_victims(
    deferred: &DeferredAdmission,
    displaceable: &[OpportunisticUsage],
    state: &PassState,
) -> (Vec<Victim>, Vec<Victim>) {
    let (mut victims, mut displaced, reserved) = (Vec::new(), Vec::new(), &state.workloads.reserved);
    for (name, role) in deferred.roles() {
        let Some(workload) = reserved.get(name).filter(|workload| workload.state.evicted) else { continue };
        let is_reachable = state.context.reachable.includes(&workload.footprint.placement);
        let is_awaited = !workload.state.overdue || role != Role::Substitute && is_reachable;
        let queue = state.context.queue(&workload.queue).filter(|_| is_awaited);
        victims.extend(queue.map(|queue| Victim::new(workload, queue.vertex, role)));
        let opportunistic = Displacer { displaceable, reserved }.victim(workload, role);
        displaced.extend(opportunistic.filter(|_| !workload.state.overdue));
    }
    (victims, displaced)
}
