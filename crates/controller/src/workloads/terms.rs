//! What the site's rules need to know of a Workload: its user, the terms of its admission, and its past usage.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::{ADMITTED, EVICTED, FINISHED};
use roadstead_api::kueue::{self as api, Setback, WorkloadStatus};
use roadstead_engine::{
    AdmissionTerms, Event, Instant, Name, Placement, QuotaReservation, ReservationState, ReservedWorkload,
    Submission,
};
use roadstead_model::queues::local_queue_id;
use roadstead_model::workload::{WorkloadRequest, instant, time_limit};

use super::slices::is_growth;
use super::status_builder::NODE_FAILURES;
use super::stored::local_queue_key;
use super::{JobReport, Workload};

/// On a manager that is its own worker, an offer has no user, since its original counts for the user already.
pub fn user_of(Workload { meta, .. }: &Workload) -> Option<Name> {
    meta.annotation(keys::USER)
        .filter(|user| !user.is_empty() && !meta.annotation_is_true(keys::AT_HOME))
        .map(Name::from)
}

/// Returns when a Workload would reach its time limit, if it started now.
pub(super) fn ends_by(Workload { spec, status, .. }: &Workload, now: Timestamp) -> Option<Instant> {
    time_limit(spec, status).map(|limit| Instant(instant(now).0.saturating_add(limit)))
}

pub(super) fn submission(workload @ Workload { status, .. }: &Workload, job: &JobReport) -> Submission {
    let default = status.terms.as_ref().and_then(|terms| terms.default_time_limit_seconds);
    let past = status.accumulated_past_execution_time_seconds;
    Submission {
        user: user_of(workload),
        default_time_left: default
            .zip(past)
            .map(|(limit, past)| 1000 * (i64::from(limit) - i64::from(past)).max(0)),
        dependencies: job.dependencies().map(|report| report.dependencies.clone()),
    }
}

pub fn admission_terms(workload: &Workload) -> AdmissionTerms {
    let stored = workload.status.terms.as_deref();
    AdmissionTerms {
        user: user_of(workload),
        reservation: stored.and_then(|terms| terms.reservation.as_deref()).map(Name::from),
        is_opportunistic: stored.is_some_and(|terms| terms.opportunistic),
    }
}

/// Returns the terms to store with a reservation, unless they are the ordinary ones.
pub(super) fn to_store(
    given: &QuotaReservation,
    Workload { spec, status, .. }: &Workload,
) -> Option<Box<api::AdmissionTerms>> {
    let past = status.accumulated_past_execution_time_seconds.unwrap_or(0);
    let default = given.time_limit.filter(|_| spec.maximum_execution_time_seconds.is_none());
    let terms = api::AdmissionTerms {
        default_time_limit_seconds: default
            .map(|left| past.saturating_add((left / 1000).try_into().unwrap_or(i32::MAX))),
        reservation: given.terms.reservation.as_deref().map(String::from),
        opportunistic: given.terms.is_opportunistic,
        warned: false,
    };
    (terms != api::AdmissionTerms::default()).then(|| terms.into())
}

/// Returns when a Workload was admitted, if the loss of its worker or of a node has evicted it since.
pub(super) fn lost_since(status: &WorkloadStatus) -> Option<Instant> {
    let evicted = status.conditions.get_if_true(EVICTED)?;
    let setback = status.placement.as_ref().and_then(|placement| placement.setback);
    let is_lost =
        evicted.reason == NODE_FAILURES || matches!(setback, Some(Setback::WorkerLost | Setback::Fenced));
    Some(instant(status.conditions.get_if_true(ADMITTED).filter(|_| is_lost)?.last_transition_time))
}

/// Returns the event that charges budgets for what a Workload has used until `end`, or until its own recorded end.
pub fn past_usage(workload @ Workload { status, .. }: &Workload, end: Timestamp) -> Option<Event> {
    let since = |type_| Some(instant(status.conditions.get_if_true(type_)?.last_transition_time));
    let (admission, admitted_at) =
        status.admission.as_ref().zip(since(ADMITTED)).filter(|_| !is_growth(workload))?;
    let (request, lost_since) = (WorkloadRequest::of(workload), lost_since(status));
    let reserved = ReservedWorkload {
        queue: admission.cluster_queue.as_str().into(),
        local_queue: local_queue_id(&local_queue_key(workload)),
        pod_sets: admission.pod_set_assignments.iter().map(|stored| request.assignment(stored)).collect(),
        placement: Placement::default(),
        state: ReservationState { admitted_at: Some(admitted_at), lost_since, ..ReservationState::default() },
        terms: admission_terms(workload),
    };
    let recorded_end = lost_since.and_then(|_| since(EVICTED)).or(since(FINISHED));
    Some(Event::PastUsage(reserved.into(), recorded_end.unwrap_or(instant(end))))
}
