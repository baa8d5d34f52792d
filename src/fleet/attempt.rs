//! One attempt to run a Workload on one worker, judged from what that worker shows. There is no I/O here.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::condition::{EVICTED, FINISHED, QUOTA_RESERVED};

use crate::admission::{Verdict, Workload};
use crate::cluster::{ApiError, Failure, Key};
use crate::jobs::Job;
use crate::model::words::excerpt;

/// A worker that says no is given this long, since a job of ours may have only just freed its quota.
const AFTER_A_NO: SignedDuration = SignedDuration::from_secs(2);
/// How long a worker may leave an offer unanswered.
const FOR_AN_ANSWER: SignedDuration = SignedDuration::from_secs(30);
/// How long it may take to get an offer there at all, behind the others of a burst.
const FOR_THE_OFFER: SignedDuration = SignedDuration::from_secs(120);

pub struct Attempt {
    pub cluster: Key,
    workload_uid: String,
    number: i64,
    pub verdict: Option<Verdict>,
    /// When the verdict may change through time alone.
    pub wake_at: Option<Timestamp>,
    /// When the offer could first be made, and then when it was first seen.
    since: Timestamp,
    offer_seen: bool,
    unreachable_since: Option<Timestamp>,
    /// Why the worker's API server would not take the offer or the job.
    rejection: Option<Setback>,
}

/// What the worker shows of this attempt.
pub enum Sighting<'a> {
    Unreachable {
        /// The first connection since a restart, or since its credentials changed, is still being made.
        connecting: bool,
    },
    Live {
        /// The Workload has passed its other checks, so it may be offered.
        checked: bool,
        offer: Option<&'a Workload>,
        copy: Option<&'a Job>,
        /// A write to the copy may not have been seen yet.
        copying: bool,
    },
}

/// What the engine should learn about the worker.
#[derive(Debug, PartialEq)]
pub enum Feedback {
    Accepted,
    Refused { reason: String, alone: bool },
}

#[derive(Clone)]
struct Setback {
    /// What the worker did, to follow its name.
    reason: String,
    blame: Blame,
}

#[derive(Clone, Copy, PartialEq)]
enum Blame {
    /// The link failed, which the engine knows already.
    Link,
    /// The worker would do the same to any workload of this shape.
    Shape,
    Workload,
}

enum Finding {
    Nothing,
    Accepted,
    Failed(Setback),
    Vacated,
}

fn failed(blame: Blame, reason: impl Into<String>) -> Finding {
    Finding::Failed(Setback { reason: reason.into(), blame })
}

impl Attempt {
    /// The attempt that a Workload's status describes, if any.
    pub fn of(workload: &Workload, now: Timestamp) -> Option<Self> {
        let cluster = workload.status.reservation().and(workload.status.destination())?;
        Some(Self {
            cluster: Key::global(cluster),
            workload_uid: workload.meta.uid.clone(),
            number: workload.status.attempt(),
            verdict: None,
            wake_at: None,
            since: now,
            offer_seen: false,
            unreachable_since: None,
            rejection: None,
        })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.workload_uid, self.number, &self.cluster)
            == (&other.workload_uid, other.number, &other.cluster)
    }

    /// One refusal may be of our own earlier write, which the watch has yet to show. A second is an answer.
    pub fn creation_failed(&mut self, Failure { object, error, strikes }: &Failure) {
        let ApiError::Refused { code, message } = error else { return };
        let (blame, reason) = match code {
            _ if *strikes < 2 => return,
            404 => (Blame::Shape, format!("cannot take it: {}", excerpt(message))),
            409 => (Blame::Workload, format!("already has another {object}")),
            _ => (Blame::Workload, format!("refused its {}: {}", object.kind, excerpt(message))),
        };
        self.rejection = Some(Setback { reason, blame });
    }

    pub fn judge(
        &mut self,
        home: &Workload,
        sighting: &Sighting,
        lost_timeout: SignedDuration,
        now: Timestamp,
    ) -> Option<Feedback> {
        self.wake_at = None;
        let leaving = home.status.is_evicted() || home.meta.deleting;
        let placed = home.status.placed_on().is_some();
        // A failure stands until it has been acted on, whatever the worker does meanwhile.
        if !leaving && matches!(self.verdict, Some(Verdict::Refused(_) | Verdict::Lost(_))) {
            return None;
        }
        let finding = match *sighting {
            Sighting::Unreachable { connecting } => {
                self.unreachable(placed, leaving, connecting, lost_timeout, now)
            }
            Sighting::Live { checked, offer, copy, copying } => {
                self.unreachable_since = None;
                match (leaving, placed) {
                    (true, _) if offer.is_none() && copy.is_none() && !copying => Finding::Vacated,
                    (true, _) => Finding::Nothing,
                    (false, true) => self.running(offer, copy, copying),
                    (false, false) => self.on_offer(checked, offer, now),
                }
            }
        };
        self.conclude(finding, placed)
    }

    fn conclude(&mut self, finding: Finding, placed: bool) -> Option<Feedback> {
        let (verdict, feedback) = match finding {
            Finding::Nothing => (None, None),
            Finding::Vacated => (Some(Verdict::Vacated), None),
            Finding::Accepted => (Some(Verdict::Accepted), Some(Feedback::Accepted)),
            Finding::Failed(Setback { reason, blame }) => {
                let message = format!("Worker cluster {:?} {reason}.", self.cluster.name());
                let feedback = (blame != Blame::Link)
                    .then(|| Feedback::Refused { reason, alone: blame == Blame::Workload });
                (Some(if placed { Verdict::Lost(message) } else { Verdict::Refused(message) }), feedback)
            }
        };
        let before = std::mem::replace(&mut self.verdict, verdict);
        feedback.filter(|_| before != self.verdict)
    }

    /// Whether a wait is over. If it is not, asks to be woken when it is.
    fn has_lasted(&mut self, since: Timestamp, wait: SignedDuration, now: Timestamp) -> bool {
        let end = since.checked_add(wait).unwrap_or(Timestamp::MAX);
        self.wake_at = Some(end).filter(|end| now < *end);
        self.wake_at.is_none()
    }

    fn unreachable(
        &mut self,
        placed: bool,
        leaving: bool,
        connecting: bool,
        timeout: SignedDuration,
        now: Timestamp,
    ) -> Finding {
        let since = *self.unreachable_since.get_or_insert(now);
        if !placed {
            return if connecting || leaving {
                Finding::Nothing
            } else {
                failed(Blame::Link, "is not connected")
            };
        }
        match self.has_lasted(since, timeout, now) {
            false => Finding::Nothing,
            true if leaving => Finding::Vacated,
            true => failed(Blame::Link, format!("has been out of reach for {timeout:#}")),
        }
    }

    fn on_offer(&mut self, checked: bool, offer: Option<&Workload>, now: Timestamp) -> Finding {
        if !checked || offer.is_some() && !std::mem::replace(&mut self.offer_seen, true) {
            self.since = now;
        }
        let Some(Workload { status, .. }) = offer else {
            return match self.rejection.clone() {
                Some(setback) => Finding::Failed(setback),
                None if checked && self.has_lasted(self.since, FOR_THE_OFFER, now) => {
                    failed(Blame::Shape, "could not be sent the offer")
                }
                None => Finding::Nothing,
            };
        };
        let answer =
            status.conditions.get(QUOTA_RESERVED).filter(|answer| answer.reason != "PendingEvaluation");
        match answer {
            _ if status.is_finished() => failed(Blame::Workload, "ended the offer without running it"),
            _ if status.is_admitted() && !status.is_evicted() => Finding::Accepted,
            // It is making room for the offer, which would be wasted if the offer went elsewhere.
            Some(answer) if answer.holds() || answer.reason == "WaitingForPreemptedWorkloads" => {
                Finding::Nothing
            }
            Some(no) if self.has_lasted(self.since, AFTER_A_NO, now) => {
                failed(Blame::Shape, format!("answered: {}", excerpt(&no.message)))
            }
            None if self.has_lasted(self.since, FOR_AN_ANSWER, now) => {
                failed(Blame::Shape, "did not answer: is its controller running?")
            }
            _ => Finding::Nothing,
        }
    }

    fn running(&self, offer: Option<&Workload>, copy: Option<&Job>, copying: bool) -> Finding {
        if copy.is_some_and(|copy| copy.ended.is_some() && !copy.meta.deleting) {
            return Finding::Nothing;
        }
        if let Some(setback) = self.rejection.clone().filter(|_| copy.is_none()) {
            return Finding::Failed(setback);
        }
        let Some(Workload { status, .. }) = offer.filter(|offer| !offer.meta.deleting) else {
            return failed(Blame::Workload, "no longer has its Workload");
        };
        let said = |type_| {
            status
                .conditions
                .holding(type_)
                .map(|condition| (condition.reason.as_str(), excerpt(&condition.message)))
        };
        match (said(FINISHED), said(EVICTED)) {
            // The job's own watch is a moment behind.
            (Some(("Succeeded" | "Failed", _)), _) if copy.is_some() || copying => Finding::Nothing,
            (Some((reason, message)), _) => {
                failed(Blame::Workload, format!("gave it up as {}: {message}", excerpt(reason)))
            }
            (None, Some((_, message))) => failed(Blame::Shape, format!("evicted it: {message}")),
            (None, None) if !status.is_admitted() => failed(Blame::Shape, "took its admission back"),
            (None, None) => Finding::Nothing,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::to_raw_value;
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::Object;

    const TIMEOUT: SignedDuration = SignedDuration::from_secs(900);

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    fn workload(conditions: &[(&str, &str, &str)], mut status: Value) -> Workload {
        let condition = |(type_, status, reason): &(&str, &str, &str)| json!({"type": type_, "status": status, "reason": reason, "message": "Why.", "lastTransitionTime": at(0)});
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
        workload(
            &[&[RESERVED, ADMITTED], more].concat(),
            json!({"placement": {"cluster": "east", "attempt": 1}}),
        )
    }

    fn showing(offer: Option<&Workload>) -> Sighting<'_> {
        Sighting::Live { checked: true, offer, copy: None, copying: false }
    }

    /// The verdict after each of these sightings, at its time.
    fn verdicts<const N: usize>(home: &Workload, history: [(i64, &Sighting); N]) -> [Option<Verdict>; N] {
        let mut attempt = Attempt::of(home, at(0)).unwrap();
        history.map(|(seconds, sighting)| {
            attempt.judge(home, sighting, TIMEOUT, at(seconds));
            attempt.verdict.clone()
        })
    }

    #[test]
    fn a_no_counts_after_a_moment_and_then_stands() {
        let no = workload(&[("QuotaReserved", "False", "WaitingForQuota")], json!({}));
        let yes = workload(&[RESERVED, ADMITTED], json!({}));
        let (no, yes) = (showing(Some(&no)), showing(Some(&yes)));
        let refused = Some(Verdict::Refused("Worker cluster \"east\" answered: Why.".into()));
        assert_eq!(
            verdicts(&on_offer(), [(10, &no), (11, &no), (12, &no), (13, &yes)]),
            [None, None, refused.clone(), refused]
        );
        assert_eq!(verdicts(&on_offer(), [(10, &no), (11, &yes)]), [None, Some(Verdict::Accepted)]);
    }

    #[test]
    fn a_worker_that_is_making_room_keeps_the_offer() {
        for answer in [RESERVED, ("QuotaReserved", "False", "WaitingForPreemptedWorkloads")] {
            let offer = workload(&[answer], json!({}));
            assert_eq!(
                verdicts(&on_offer(), [(0, &showing(Some(&offer))), (9999, &showing(Some(&offer)))]),
                [None, None]
            );
        }
    }

    #[test]
    fn a_worker_is_lost_only_after_one_unbroken_timeout() {
        let offer = workload(&[RESERVED, ADMITTED], json!({}));
        let (up, down) = (showing(Some(&offer)), Sighting::Unreachable { connecting: false });
        let [.., before, after] =
            verdicts(&placed(&[]), [(5000, &down), (5899, &up), (5900, &down), (6799, &down), (6800, &down)]);
        assert_eq!(before, None);
        assert!(matches!(after, Some(Verdict::Lost(_))));
    }

    #[test]
    fn an_evicted_job_vacates_only_when_nothing_can_be_left() {
        let offer = workload(&[RESERVED, ADMITTED], json!({}));
        let copying = Sighting::Live { checked: true, offer: None, copy: None, copying: true };
        let down = Sighting::Unreachable { connecting: false };
        let history = [(0, &showing(Some(&offer))), (1, &copying), (2, &down), (3, &showing(None))];
        assert_eq!(
            verdicts(&placed(&[("Evicted", "True", "Deactivated")]), history),
            [None, None, None, Some(Verdict::Vacated)]
        );
    }
}
