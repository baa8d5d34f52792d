//! An attempt's states, under histories of observations.

use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Observation::{CannotList, Live, Unreachable};
use super::*;
use crate::fixtures;

const LIMITS: Limits = Limits {
    workers_compete: false,
    is_trial: true,
    ineligible: None,
    draining: false,
    given_up: false,
    fenced: false,
    defers_placement: false,
    lost_after: Some(SignedDuration::from_secs(900)),
};
const RESERVED: (&str, &str, &str) = ("QuotaReserved", "True", "QuotaReserved");
const ADMITTED: (&str, &str, &str) = ("Admitted", "True", "Admitted");

fn at(seconds: u64) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + Duration::from_secs(seconds)
}

fn attempt_of(home: &Workload) -> Attempt {
    Attempt::all_of(home).next().unwrap()
}

fn workload(conditions: &[(&str, &str, &str)], mut status: Value) -> Workload {
    let time = Timestamp::UNIX_EPOCH;
    status["conditions"] = Value::from_iter(conditions.iter().map(|(type_, is, why)| {
        json!({"type": type_, "status": is, "reason": why, "message": "Why.", "lastTransitionTime": time})
    }));
    status["admission"] = json!({"clusterQueue": "q"});
    let manifest =
        json!({"metadata": {"namespace": "n", "name": "w"}, "spec": {"podSets": []}, "status": status});
    fixtures::object(&manifest).into_stored().unwrap()
}

fn offered() -> Workload {
    workload(&[RESERVED], json!({"nominatedClusterNames": ["east"]}))
}

fn placed(more: &[(&str, &str, &str)]) -> Workload {
    workload(&[&[RESERVED, ADMITTED], more].concat(), json!({"placement": {"cluster": "east", "attempt": 1}}))
}

fn admitted_offer() -> Workload {
    workload(&[RESERVED, ADMITTED], json!({}))
}

/// Returns the state of a worker that has this offer, and no copy yet.
fn remote(offer: Option<&Workload>) -> RemoteState<'_> {
    RemoteState { offer, copy_state: CopyState::ToCreate, ..RemoteState::default() }
}

/// Returns the attempt's state after each observation, which is made at the given second.
fn states<const N: usize>(home: &Workload, history: [(u64, &Observation); N]) -> [Option<AttemptState>; N] {
    let mut attempt = attempt_of(home);
    history.map(|(seconds, observation)| {
        attempt.update(home, observation, &LIMITS, at(seconds));
        attempt.state.clone()
    })
}

#[test]
fn a_job_is_spared_if_its_worker_returns_before_its_eviction_is_stored() {
    let offer = admitted_offer();
    let back = Live(RemoteState { offer: Some(&offer), ..RemoteState::default() });
    let [_, lost, spared] = states(&placed(&[]), [(0, &Unreachable), (900, &Unreachable), (901, &back)]);
    assert!(matches!(lost, Some(AttemptState::Lost(Setback::WorkerLost, _))));
    assert_eq!(spared, None);
}

#[test]
fn a_full_worker_is_given_a_moment_and_then_its_refusal_is_final() {
    let (no, yes) = (workload(&[("QuotaReserved", "False", "WaitingForQuota")], json!({})), admitted_offer());
    let (no, yes) = (Live(remote(Some(&no))), Live(remote(Some(&yes))));
    let refused = Some(AttemptState::Refused("Worker cluster \"east\" answered: Why.".into()));
    let history = [(10, &no), (10, &no), (11, &no), (12, &yes)];
    assert_eq!(states(&offered(), history), [None, None, refused.clone(), refused]);
    let accepted = Some(AttemptState::Accepted("east".into()));
    assert_eq!(states(&offered(), [(10, &no), (10, &yes)]), [None, accepted]);
}

#[test]
fn a_worker_that_has_reserved_quota_or_is_preempting_keeps_the_offer() {
    for answer in [RESERVED, ("QuotaReserved", "False", "WaitingForPreemptedWorkloads")] {
        let offer = workload(&[answer], json!({}));
        let (seen, queued) = (Live(remote(Some(&offer))), Some(AttemptState::Queued));
        assert_eq!(states(&offered(), [(0, &seen), (9999, &seen)]), [queued.clone(), queued]);
    }
}

#[test]
fn a_worker_is_lost_only_after_one_unbroken_timeout() {
    let offer = admitted_offer();
    let (up, down) = (Live(remote(Some(&offer))), Unreachable);
    let history = [(5000, &down), (5899, &up), (5900, &down), (6799, &down), (6800, &down)];
    assert!(matches!(states(&placed(&[]), history), [.., None, Some(AttemptState::Lost(..))]));
}

#[test]
fn an_evicted_job_vacates_only_when_nothing_can_be_left() {
    let (home, offer) = (placed(&[("Evicted", "True", "Deactivated")]), admitted_offer());
    let (has_offer, empty) = (Live(remote(Some(&offer))), Live(remote(None)));
    let has_copy = Live(RemoteState { copy_remains: true, ..RemoteState::default() });
    let history = [(0, &has_offer), (1, &has_copy), (2, &Unreachable), (3, &empty)];
    assert_eq!(states(&home, history), [None, None, None, Some(AttemptState::CopyRemoved)]);
}

#[test]
fn a_refusal_that_the_placement_overtakes_is_dropped() {
    let mut attempt = attempt_of(&offered());
    attempt.update(&offered(), &Unreachable, &LIMITS, at(0));
    assert!(matches!(attempt.state, Some(AttemptState::Refused(_))));
    attempt.update(&placed(&[]), &Live(remote(Some(&admitted_offer()))), &LIMITS, at(1));
    assert_eq!(attempt.state, None);
}

#[test]
fn time_spent_on_other_checks_does_not_count_against_the_worker() {
    let unchecked = Live(RemoteState { awaits_other_checks: true, ..RemoteState::default() });
    let no_offer = Live(remote(None));
    let history = [(0, &unchecked), (600, &no_offer), (719, &no_offer), (720, &no_offer)];
    assert!(matches!(states(&offered(), history), [.., None, Some(AttemptState::Refused(_))]));
}

#[test]
fn a_copy_or_a_result_that_is_not_seen_is_waited_for_but_not_for_ever() {
    for more in [&[][..], &[("Finished", "True", "Succeeded")]] {
        let offer = workload(&[&[RESERVED, ADMITTED], more].concat(), json!({}));
        let no_copy = Live(remote(Some(&offer)));
        let history = [(0, &no_copy), (119, &no_copy), (120, &no_copy)];
        assert!(matches!(states(&placed(&[]), history), [_, None, Some(AttemptState::Lost(..))]));
    }
}

#[test]
fn an_outage_of_the_worker_stops_no_running_pod() {
    let offer = admitted_offer();
    for has_pods in [false, true] {
        let rejection = Some(Rejection::Outage("fails".into()));
        let failing = Live(RemoteState { rejection, has_pods, ..remote(Some(&offer)) });
        let [_, state] = states(&placed(&[]), [(0, &failing), (9999, &failing)]);
        assert_eq!(state.is_none(), has_pods);
    }
}

#[test]
fn a_job_waits_for_an_unreachable_worker_until_the_worker_is_given_up() {
    let (home, limits) = (placed(&[]), Limits { lost_after: None, ..LIMITS });
    let mut attempt = attempt_of(&home);
    for (seconds, is_reported) in [(0, false), (5, true), (999_999, true)] {
        attempt.update(&home, &Unreachable, &limits, at(seconds));
        assert_eq!((&attempt.state, attempt.is_reported_unreachable), (&None, is_reported));
    }
    attempt.update(&home, &Unreachable, &Limits { given_up: true, ..limits }, at(999_999));
    assert!(matches!(attempt.state, Some(AttemptState::Lost(Setback::WorkerLost, _))));
}

#[test]
fn a_leaving_copy_is_given_a_moment_to_save_its_progress() {
    use WritePolicy::{Any, KeepCopy};
    let (home, offer) = (placed(&[("Evicted", "True", "Preempted")]), admitted_offer());
    let growing = Live(RemoteState { progress: Progress::Growing, ..remote(Some(&offer)) });
    let mut attempt = attempt_of(&home);
    for (seconds, policy) in [(0, KeepCopy), (9, KeepCopy), (10, Any), (11, Any)] {
        attempt.update(&home, &growing, &LIMITS, at(seconds));
        assert_eq!((&attempt.state, attempt.write_policy()), (&None, policy));
    }
}

#[test]
fn a_refusal_that_free_capacity_would_not_cure_counts_at_once() {
    let offer = workload(&[("QuotaReserved", "False", "ExceedsMaxQuota")], json!({}));
    let feedback = attempt_of(&offered()).update(&offered(), &Live(remote(Some(&offer))), &LIMITS, at(0));
    let refusal = Refusal { reason: "answered: Why".into(), full: false };
    assert_eq!(feedback, Some(Feedback::Refused { refusal, only_this_workload: false, unresponsive: false }));
}

#[test]
fn a_worker_that_is_busy_with_other_offers_has_longer_to_answer() {
    let offer = workload(&[], json!({}));
    for (since_last_answer, timeout) in [(None, 10), (Some(SignedDuration::from_secs(1)), 60)] {
        let unanswered = Live(RemoteState { since_last_answer, ..remote(Some(&offer)) });
        let history = [(0, &unanswered), (timeout - 1, &unanswered), (timeout, &unanswered)];
        assert!(matches!(states(&offered(), history), [_, None, Some(AttemptState::Refused(_))]));
    }
}

#[test]
fn a_fenced_job_is_not_given_up_on_a_worker_whose_lease_is_still_renewed() {
    let (home, limits) = (placed(&[]), Limits { fenced: true, ..LIMITS });
    let mut attempt = attempt_of(&home);
    for (seconds, seen) in [(0, CannotList), (5000, CannotList), (5001, Unreachable), (5900, Unreachable)] {
        attempt.update(&home, &seen, &limits, at(seconds));
        assert_eq!(attempt.state, None);
    }
    attempt.update(&home, &Unreachable, &limits, at(5901));
    assert!(matches!(attempt.state, Some(AttemptState::Lost(Setback::WorkerLost, _))));
}

#[test]
fn a_competing_offer_outlasts_any_refusal_unless_it_is_deactivated() {
    let mut offer = workload(&[("QuotaReserved", "False", "Deactivated")], json!({}));
    let limits = Limits { workers_compete: true, ..LIMITS };
    for active in [true, false] {
        offer.spec.active = active;
        let mut attempt = attempt_of(&offered());
        attempt.update(&offered(), &Live(remote(Some(&offer))), &limits, at(0));
        assert_eq!(attempt.state.is_none(), active);
    }
}

#[test]
fn an_admission_counts_only_from_an_eligible_worker_that_is_known_to_fence() {
    let ineligible = Limits { ineligible: Some("cannot fence its jobs"), workers_compete: true, ..LIMITS };
    for (limits, policy, state) in [
        (Limits { defers_placement: true, ..LIMITS }, WritePolicy::Any, Some(AttemptState::Queued)),
        (ineligible, WritePolicy::NoCreation, None),
    ] {
        let mut attempt = attempt_of(&offered());
        attempt.update(&offered(), &Live(remote(Some(&admitted_offer()))), &limits, at(0));
        assert_eq!((attempt.write_policy(), attempt.state), (policy, state));
    }
}
