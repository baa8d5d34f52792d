use std::sync::LazyLock;

use jiff::Timestamp;
use roadstead_model::cluster::Object;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::*;

const LIMITS: Limits = Limits {
    by_bidding: false,
    on_trial: true,
    obstacle: None,
    draining: false,
    given_up: false,
    fenced: false,
    in_doubt: false,
    lost_after: Some(SignedDuration::from_secs(900)),
};

fn at(seconds: u64) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + Duration::from_secs(seconds)
}

fn attempt_of(home: &Workload) -> Attempt {
    Attempt::all_of(home).next().unwrap()
}

fn workload(conditions: &[(&str, &str, &str)], mut status: Value) -> Workload {
    let condition = |(type_, status, reason): &(&str, &str, &str)| {
        json!({
            "type": type_,
            "status": status,
            "reason": reason,
            "message": "Why.",
            "lastTransitionTime": Timestamp::UNIX_EPOCH,
        })
    };
    status["conditions"] = conditions.iter().map(condition).collect();
    status["admission"] = json!({"clusterQueue": "q"});
    let manifest =
        json!({"metadata": {"namespace": "n", "name": "w"}, "spec": {"podSets": []}, "status": status});
    Object::new(to_raw_value(&manifest).unwrap()).unwrap().into_stored().unwrap()
}

const RESERVED: (&str, &str, &str) = ("QuotaReserved", "True", "QuotaReserved");
const ADMITTED: (&str, &str, &str) = ("Admitted", "True", "Admitted");

fn on_offer() -> Workload {
    workload(&[RESERVED], json!({"nominatedClusterNames": ["east"]}))
}

fn placed(more: &[(&str, &str, &str)]) -> Workload {
    workload(&[&[RESERVED, ADMITTED], more].concat(), json!({"placement": {"cluster": "east", "attempt": 1}}))
}

fn showing(offer: Option<&Workload>) -> Observation<'_> {
    Observation::Live(RemoteState { offer, delivery: Delivery::Due, ..RemoteState::default() })
}

/// The verdict after each of these sightings, at its time.
fn verdicts<const N: usize>(home: &Workload, history: [(u64, &Observation); N]) -> [Option<AttemptState>; N] {
    let mut attempt = attempt_of(home);
    history.map(|(seconds, sighting)| {
        attempt.judge(home, sighting, &LIMITS, at(seconds));
        attempt.state.clone()
    })
}

#[test]
fn a_job_is_spared_if_its_worker_returns_before_its_eviction_is_stored() {
    let (home, offer) = (placed(&[]), placed(&[]));
    let mut attempt = attempt_of(&home);
    [0, 900]
        .iter()
        .for_each(|seconds| _ = attempt.judge(&home, &Observation::Unreachable, &LIMITS, at(*seconds)));
    assert!(matches!(attempt.state, Some(AttemptState::Lost(Setback::WorkerLost, _))));
    attempt.judge(
        &home,
        &Observation::Live(RemoteState { offer: Some(&offer), ..RemoteState::default() }),
        &LIMITS,
        at(901),
    );
    assert_eq!(attempt.state, None);
}

#[test]
fn being_full_counts_after_a_moment_and_then_stands() {
    let no = workload(&[("QuotaReserved", "False", "WaitingForQuota")], json!({}));
    let yes = workload(&[RESERVED, ADMITTED], json!({}));
    let (no, yes) = (showing(Some(&no)), showing(Some(&yes)));
    let refused = Some(AttemptState::Refused("Worker cluster \"east\" answered: Why.".into()));
    assert_eq!(
        verdicts(&on_offer(), [(10, &no), (10, &no), (11, &no), (12, &yes)]),
        [None, None, refused.clone(), refused]
    );
    assert_eq!(
        verdicts(&on_offer(), [(10, &no), (10, &yes)]),
        [None, Some(AttemptState::Accepted("east".into()))]
    );
}

#[test]
fn a_worker_that_is_making_room_keeps_the_offer() {
    for answer in [RESERVED, ("QuotaReserved", "False", "WaitingForPreemptedWorkloads")] {
        let offer = workload(&[answer], json!({}));
        assert_eq!(
            verdicts(&on_offer(), [(0, &showing(Some(&offer))), (9999, &showing(Some(&offer)))]),
            [Some(AttemptState::Queued), Some(AttemptState::Queued)]
        );
    }
}

#[test]
fn a_worker_is_lost_only_after_one_unbroken_timeout() {
    let offer = workload(&[RESERVED, ADMITTED], json!({}));
    let (up, down) = (showing(Some(&offer)), Observation::Unreachable);
    let [.., before, after] =
        verdicts(&placed(&[]), [(5000, &down), (5899, &up), (5900, &down), (6799, &down), (6800, &down)]);
    assert_eq!(before, None);
    assert!(matches!(after, Some(AttemptState::Lost(..))));
}

#[test]
fn an_evicted_job_vacates_only_when_nothing_can_be_left() {
    let offer = workload(&[RESERVED, ADMITTED], json!({}));
    let copying = Observation::Live(RemoteState { remains: true, ..RemoteState::default() });
    let down = Observation::Unreachable;
    let history = [(0, &showing(Some(&offer))), (1, &copying), (2, &down), (3, &showing(None))];
    assert_eq!(
        verdicts(&placed(&[("Evicted", "True", "Deactivated")]), history),
        [None, None, None, Some(AttemptState::Vacated)]
    );
}

#[test]
fn a_refusal_that_the_placement_overtakes_is_dropped() {
    let offer = workload(&[RESERVED, ADMITTED], json!({}));
    let mut attempt = attempt_of(&on_offer());
    attempt.judge(&on_offer(), &Observation::Unreachable, &LIMITS, at(0));
    assert!(matches!(attempt.state, Some(AttemptState::Refused(_))));
    attempt.judge(&placed(&[]), &showing(Some(&offer)), &LIMITS, at(1));
    assert_eq!(attempt.state, None);
}

#[test]
fn time_spent_on_other_checks_does_not_count_against_the_worker() {
    let unchecked = Observation::Live(RemoteState { unchecked: true, ..RemoteState::default() });
    let [.., soon, late] = verdicts(
        &on_offer(),
        [(0, &unchecked), (600, &showing(None)), (719, &showing(None)), (720, &showing(None))],
    );
    assert_eq!(soon, None);
    assert!(matches!(late, Some(AttemptState::Refused(_))));
}

#[test]
fn a_copy_or_a_result_that_is_not_seen_is_waited_for_but_not_for_ever() {
    for more in [&[][..], &[("Finished", "True", "Succeeded")]] {
        let offer = workload(&[&[RESERVED, ADMITTED], more].concat(), json!({}));
        let no_copy = showing(Some(&offer));
        let [.., soon, late] = verdicts(&placed(&[]), [(0, &no_copy), (119, &no_copy), (120, &no_copy)]);
        assert_eq!(soon, None);
        assert!(matches!(late, Some(AttemptState::Lost(..))));
    }
}

#[test]
fn an_outage_of_the_worker_stops_no_pod_that_runs() {
    let offer = workload(&[RESERVED, ADMITTED], json!({}));
    for has_pods in [false, true] {
        let rejection = Some(Rejection::Outage("fails".into()));
        let presence = RemoteState {
            offer: Some(&offer),
            delivery: Delivery::Due,
            rejection,
            has_pods,
            ..RemoteState::default()
        };
        let failing = Observation::Live(presence);
        let [_, verdict] = verdicts(&placed(&[]), [(0, &failing), (9999, &failing)]);
        assert_eq!(verdict.is_none(), has_pods);
    }
}

#[test]
fn a_job_waits_for_a_worker_that_is_out_of_reach_until_that_is_given_up() {
    let (home, waits) = (placed(&[]), Limits { lost_after: None, ..LIMITS });
    let mut attempt = attempt_of(&home);
    for (seconds, is_told) in [(0, false), (5, true), (999_999, true)] {
        attempt.judge(&home, &Observation::Unreachable, &waits, at(seconds));
        assert_eq!((&attempt.state, attempt.has_lost_touch()), (&None, is_told));
    }
    attempt.judge(&home, &Observation::Unreachable, &Limits { given_up: true, ..waits }, at(999_999));
    assert!(matches!(attempt.state, Some(AttemptState::Lost(Setback::WorkerLost, _))));
}

#[test]
fn a_copy_that_has_to_leave_is_given_a_moment_to_bring_its_progress_home() {
    let (home, offer) =
        (placed(&[("Evicted", "True", "Preempted")]), workload(&[RESERVED, ADMITTED], json!({})));
    let unsaved = Observation::Live(RemoteState {
        offer: Some(&offer),
        progress: Progress::Growing,
        ..RemoteState::default()
    });
    let mut attempt = attempt_of(&home);
    let restraints = [0, 9, 10, 11].map(|seconds| {
        attempt.judge(&home, &unsaved, &LIMITS, at(seconds));
        assert_eq!(attempt.state, None);
        attempt.write_policy()
    });
    assert_eq!(
        restraints,
        [WritePolicy::SavingProgress, WritePolicy::SavingProgress, WritePolicy::Any, WritePolicy::Any]
    );
}

#[test]
fn a_no_that_room_will_not_cure_counts_at_once() {
    let no = workload(&[("QuotaReserved", "False", "ExceedsMaxQuota")], json!({}));
    let feedback = attempt_of(&on_offer()).judge(&on_offer(), &showing(Some(&no)), &LIMITS, at(0));
    assert!(matches!(
        feedback,
        Some(Feedback::Refused { refusal: Refusal { full: false, .. }, alone: false, silent: false })
    ));
}

#[test]
fn a_worker_that_is_busy_with_other_offers_has_longer_to_answer_than_a_silent_one() {
    let offer = workload(&[], json!({}));
    for (quiet_for, limit) in [(None, 10), (Some(SignedDuration::from_secs(1)), 60)] {
        let mute =
            Observation::Live(RemoteState { offer: Some(&offer), quiet_for, ..RemoteState::default() });
        let [_, soon, late] = verdicts(&on_offer(), [(0, &mute), (limit - 1, &mute), (limit, &mute)]);
        assert_eq!((soon, matches!(late, Some(AttemptState::Refused(_)))), (None, true));
    }
}

#[test]
fn a_fenced_job_is_not_given_up_on_a_worker_whose_lease_is_still_renewed() {
    let (home, limits) = (placed(&[]), Limits { fenced: true, ..LIMITS });
    let mut attempt = attempt_of(&home);
    let history = [(0, Observation::Blind), (5000, Observation::Blind), (5001, Observation::Unreachable)];
    for (seconds, sighting) in history.into_iter().chain([(5900, Observation::Unreachable)]) {
        attempt.judge(&home, &sighting, &limits, at(seconds));
        assert_eq!(attempt.state, None);
    }
    attempt.judge(&home, &Observation::Unreachable, &limits, at(5901));
    assert!(matches!(attempt.state, Some(AttemptState::Lost(Setback::WorkerLost, _))));
}

#[test]
fn a_bid_stands_through_any_no_unless_its_offer_is_dead() {
    let mut offer = workload(&[("QuotaReserved", "False", "Deactivated")], json!({}));
    for active in [true, false] {
        offer.spec.active = active;
        let mut attempt = attempt_of(&on_offer());
        attempt.judge(&on_offer(), &showing(Some(&offer)), &Limits { by_bidding: true, ..LIMITS }, at(0));
        assert_eq!(attempt.state.is_none(), active);
    }
}

#[test]
fn an_admission_counts_only_from_a_worker_that_is_known_to_fence_and_may_be_used() {
    let offer = workload(&[RESERVED, ADMITTED], json!({}));
    let barred = Limits { obstacle: Some("cannot fence its jobs"), by_bidding: true, ..LIMITS };
    for (limits, verdict) in
        [(Limits { in_doubt: true, ..LIMITS }, Some(AttemptState::Queued)), (barred, None)]
    {
        let mut attempt = attempt_of(&on_offer());
        attempt.judge(&on_offer(), &showing(Some(&offer)), &limits, at(0));
        assert_eq!(
            (attempt.write_policy() == WritePolicy::NoCreation, attempt.state),
            (limits.obstacle.is_some(), verdict)
        );
    }
}
