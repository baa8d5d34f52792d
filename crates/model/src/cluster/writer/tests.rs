//! Tests of the writer's backoff, and of how it settles unanswered writes.

use serde_json::json;

use super::*;
use crate::cluster::{Action, ApiError, Key, Meta, Notification};

const VERSION: u64 = 7;

/// A writer whose every request is answered at once, in virtual time.
struct Harness {
    writer: Writer,
    now: Now,
    start: Instant,
}

fn job(name: &str) -> ObjectRef {
    Key::new("team", name).of(Kind::JOB)
}

fn always_edit(object: &ObjectRef, _: &Writer) -> Option<Write> {
    Some(edit(object))
}

fn edit(object: &ObjectRef) -> Write {
    Write::merge(Lane::Lifecycle, &Meta::identifying(&object.key, "", VERSION), json!({}))
}

fn refusal() -> ApiError {
    ApiError::Refused { code: 403, message: "not today".into() }
}

impl Harness {
    fn new() -> Self {
        let now = Now::read();
        Self { writer: Writer::new(now), now, start: now.steady }
    }

    /// Runs the writer for `length`. Returns when each request was sent, and what the writer reported about it.
    fn run(
        &mut self,
        objects: &[ObjectRef],
        length: Duration,
        next_write: impl Fn(&ObjectRef, &Writer) -> Option<Write> + Copy,
        answer: impl Fn(&Action) -> Result<u64, ApiError>,
    ) -> Vec<(Duration, Option<Notification>)> {
        let mut history = Vec::new();
        let mut enqueued = objects.to_vec();
        let end = self.now.steady + length;
        while self.now.steady <= end {
            enqueued.extend(self.writer.take_released(self.now));
            enqueued.drain(..).for_each(|object| self.writer.schedule_if_needed(object, next_write));
            self.writer.flush(next_write);
            let requests = self.writer.take_requests();
            if requests.is_empty() {
                self.now.steady = self.writer.wake_at().unwrap_or(end + length);
            }
            for Request { action, context, .. } in requests {
                history.push((self.now.steady - self.start, self.writer.complete(context, answer(&action))));
            }
        }
        history
    }
}

#[test]
fn a_write_that_is_always_refused_does_not_delay_another_to_the_same_object() {
    let (mut harness, object) = (Harness::new(), job("a"));
    harness.run(std::slice::from_ref(&object), Duration::from_secs(100), always_edit, |_| Err(refusal()));
    harness.now.steady = harness.start + Duration::from_secs(100);
    let both = |object: &ObjectRef, writer: &Writer| {
        let status = Write::replace_status(Lane::Decision, &Meta::identifying(&object.key, "", VERSION), 1);
        Some(edit(object)).filter(|write| writer.is_due(object, write)).or(Some(status))
    };
    let is_status = |action: &Action| matches!(action, Action::Patch { .. });
    let history = harness
        .run(&[object], Duration::ZERO, both, |action| is_status(action).then_some(8).ok_or_else(refusal));
    assert!(matches!(history[..], [(_, None)]));
}

#[test]
fn a_thousand_failing_objects_come_to_share_ten_writes_a_second() {
    let objects = Vec::from_iter((0..1000).map(|number| job(&number.to_string())));
    let history = Harness::new().run(&objects, Duration::from_secs(1200), always_edit, |_| Err(refusal()));
    let late = history.iter().filter(|(at, _)| at.as_secs() >= 600).count();
    assert!((4000..=6000).contains(&late), "{late} in 600 seconds");
}

#[test]
fn retry_after_is_waited_for_and_leaves_no_doubt() {
    let throttled = |_: &Action| Err(ApiError::from_reply(429, Some("20"), b""));
    let history = Harness::new().run(&[job("a")], Duration::from_secs(50), always_edit, throttled);
    assert_eq!(Vec::from_iter(history.iter().map(|(at, _)| at.as_secs())), [0, 20, 40]);
    assert!(history.iter().all(
        |(_, notification)| matches!(notification, Some(Notification::Failed(failure)) if !failure.in_doubt)
    ));
}

#[test]
fn a_read_settles_unanswered_writes_once_none_can_land() {
    let answer = |action: &Action| match action {
        Action::Read => Ok(VERSION),
        _ => Err(ApiError::NoAnswer("timed out".into())),
    };
    let next_write = |object: &ObjectRef, _: &Writer| Some(edit(object).committing_quota());
    let history = Harness::new().run(&[job("a")], LANDING_TIME + Duration::from_secs(2), next_write, answer);
    let in_doubt = history.iter().map(
        |(_, notification)| matches!(notification, Some(Notification::Failed(failure)) if failure.in_doubt),
    );
    assert_eq!(Vec::from_iter(in_doubt), [true, true, true, false]);
    assert!(history[3].0 >= history[2].0 + LANDING_TIME);
}

#[test]
fn a_new_version_below_what_the_watch_has_shown_means_that_the_store_went_back() {
    for (stored_as, is_rewound) in [(101, false), (99, true)] {
        let mut harness = Harness::new();
        harness.writer.observe_version(Kind::JOB, None, 100);
        harness.writer.schedule_if_needed(job("a"), always_edit);
        harness.writer.flush(always_edit);
        let Request { context, .. } = harness.writer.take_requests().remove(0);
        assert_eq!(
            matches!(harness.writer.complete(context, Ok(stored_as)), Some(Notification::Rewound)),
            is_rewound
        );
    }
}
