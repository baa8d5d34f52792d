use serde_json::json;

use super::*;
use crate::cluster::{LANDING_TIME, Meta};

const VERSION: u64 = 7;

/// A writer whose every request is answered at once, in virtual time.
struct Bench {
    writer: Writer,
    now: Now,
    start: Instant,
}

fn job(name: &str) -> ObjectRef {
    Key::new("team", name).of(Kind::JOB)
}

fn edit(object: &ObjectRef) -> Write {
    Write::merge(Lane::Lifecycle, &Meta::identifying(&object.key, "", VERSION), json!({}))
}

fn refusal() -> ApiError {
    ApiError::Refused { code: 403, message: "not today".into() }
}

impl Bench {
    fn new() -> Self {
        let now = Now::read();
        Self { writer: Writer::new(now), now, start: now.steady }
    }

    /// Runs for so long. Returns when each request was sent, and what came of it.
    fn run(
        &mut self,
        objects: &[ObjectRef],
        length: Duration,
        wanted: impl Fn(&ObjectRef, &Writer) -> Option<Write> + Copy,
        answer: impl Fn(&Action) -> Result<u64, ApiError>,
    ) -> Vec<(Duration, Option<Notification>)> {
        let (mut history, mut touched, end) = (Vec::new(), objects.to_vec(), self.now.steady + length);
        while self.now.steady <= end {
            touched.extend(self.writer.take_released(self.now));
            touched.drain(..).for_each(|object| self.writer.consider(object, wanted));
            self.writer.flush(wanted);
            let flights = self.writer.take_requests();
            if flights.is_empty() {
                self.now.steady = self.writer.wake_at().unwrap_or(end + length);
            }
            for Request { action, context: receipt, .. } in flights {
                history.push((self.now.steady - self.start, self.writer.complete(receipt, answer(&action))));
            }
        }
        history
    }
}

#[test]
fn a_write_that_is_always_refused_does_not_delay_another_to_the_same_object() {
    let (mut bench, object) = (Bench::new(), job("a"));
    bench.run(
        std::slice::from_ref(&object),
        Duration::from_secs(100),
        |it, _| Some(edit(it)),
        |_| Err(refusal()),
    );
    bench.now.steady = bench.start + Duration::from_secs(100);
    let both = |object: &ObjectRef, writer: &Writer| {
        let status = Write::replace_status(Lane::Decision, &Meta::identifying(&object.key, "", VERSION), 1);
        Some(edit(object)).filter(|it| writer.is_due(object, it)).or(Some(status))
    };
    let is_status = |action: &Action| matches!(action, Action::Patch { .. });
    let history =
        bench.run(&[object], Duration::ZERO, both, |it| is_status(it).then_some(8).ok_or_else(refusal));
    assert!(matches!(history[..], [(_, None)]));
}

#[test]
fn a_thousand_failing_objects_come_to_share_ten_writes_a_second() {
    let objects = Vec::from_iter((0..1000).map(|number| job(&number.to_string())));
    let history =
        Bench::new().run(&objects, Duration::from_secs(1200), |it, _| Some(edit(it)), |_| Err(refusal()));
    let late = history.iter().filter(|(at, _)| at.as_secs() >= 600).count();
    assert!((4000..=6000).contains(&late), "{late} in 600 seconds");
}

#[test]
fn retry_after_is_waited_for_and_leaves_no_doubt() {
    let throttled = |_: &Action| Err(ApiError::from_reply(429, Some("20"), b""));
    let history = Bench::new().run(&[job("a")], Duration::from_secs(50), |it, _| Some(edit(it)), throttled);
    assert_eq!(Vec::from_iter(history.iter().map(|(at, _)| at.as_secs())), [0, 20, 40]);
    assert!(history.iter().all(|(_, news)| matches!(news, Some(Notification::Failed(it)) if !it.in_doubt)));
}

#[test]
fn a_read_ends_the_doubt_once_no_unanswered_write_can_land() {
    let answer = |action: &Action| match action {
        Action::Read => Ok(VERSION),
        _ => Err(ApiError::NoAnswer("timed out".into())),
    };
    let wanted = |object: &ObjectRef, _: &Writer| Some(edit(object).committing_quota());
    let history = Bench::new().run(&[job("a")], LANDING_TIME + Duration::from_secs(2), wanted, answer);
    let doubts =
        history.iter().map(|(_, news)| matches!(news, Some(Notification::Failed(it)) if it.in_doubt));
    assert_eq!(Vec::from_iter(doubts), [true, true, true, false]);
    assert!(history[3].0 >= history[2].0 + LANDING_TIME);
}

#[test]
fn a_new_version_below_what_the_watch_has_shown_means_that_the_store_went_back() {
    for (stored_as, is_rewound) in [(101, false), (99, true)] {
        let mut bench = Bench::new();
        bench.writer.reached(Kind::JOB, None, 100);
        bench.writer.consider(job("a"), |it, _| Some(edit(it)));
        bench.writer.flush(|it, _| Some(edit(it)));
        let Request { context: receipt, .. } = bench.writer.take_requests().remove(0);
        assert_eq!(
            matches!(bench.writer.complete(receipt, Ok(stored_as)), Some(Notification::Rewound)),
            is_rewound
        );
    }
}
