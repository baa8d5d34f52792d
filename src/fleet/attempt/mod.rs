//! One attempt to run a Workload on one worker, judged from what that worker shows. There is no I/O here.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::condition::{EVICTED, FINISHED, QUOTA_RESERVED};
use roadstead_api::meta::Condition;
use roadstead_engine::Refusal;

use crate::admission::{OUT_OF_TIME, OWNER_GONE, Verdict, Workload};
use crate::cluster::{ApiError, Failure, Key};
use crate::model::words::excerpt;

/// A worker that is full is given this long, since a job of ours may have only just ended there. Any other no
/// counts at once, because an offer holds quota at home that other jobs could use.
const WHEN_FULL: SignedDuration = SignedDuration::from_secs(1);
/// How long a worker may leave an offer unanswered.
const FOR_AN_ANSWER: SignedDuration = SignedDuration::from_secs(30);
/// How long it may take to get an object there, behind the others of a burst, or to see it again. A watch
/// that has stalled is noticed well within this.
const FOR_A_DELIVERY: SignedDuration = SignedDuration::from_secs(120);

const DELETED: &str = "had its copy deleted by someone else";

pub struct Attempt {
    pub cluster: Key,
    workload_uid: String,
    number: i64,
    pub verdict: Option<Verdict>,
    out_of_reach: bool,
    wait: Option<Wait>,
    creation: Creation,
}

/// A wait that has lasted without a break.
#[derive(Clone, Copy)]
struct Wait {
    subject: Awaited,
    since: Timestamp,
    until: Timestamp,
}

#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    Contact,
    Offer,
    Answer,
    Copy,
    Adoption,
    Result,
}

/// How the worker's API server has answered our tries to create the offer, or the copy.
#[derive(Default)]
struct Creation {
    refusals: u32,
    /// A try got no answer, so an object that "already exists" may be our own.
    in_doubt: bool,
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
        delivery: Delivery,
        /// A copy is there, or a write that makes one may not have been seen yet.
        remains: bool,
    },
}

/// How far the job has come on the worker. Of a group's pods, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Delivery {
    /// Nothing more is to be sent now.
    Done,
    Ended,
    Due,
    /// A pod that ran there has been taken away.
    Deleted,
}

/// What others should learn from a judgement.
#[derive(Debug, PartialEq)]
pub enum Feedback {
    Accepted,
    /// With `alone`, it says nothing about other workloads that look the same.
    Refused {
        refusal: Refusal,
        alone: bool,
    },
    /// The job's owner should hear that nothing more is known of it.
    OutOfReach,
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
    /// The worker has no room now for any workload of this shape.
    Full,
    /// It would do the same to any workload of this shape, whatever room it had.
    Shape,
    Workload,
}

enum Finding {
    Nothing,
    /// It is a setback only once it has lasted this long.
    Waiting(Awaited, SignedDuration, Setback),
    Accepted,
    Failed(Setback),
    Vacated,
}

fn failed(blame: Blame, reason: impl Into<String>) -> Finding {
    Finding::Failed(Setback { reason: reason.into(), blame })
}

fn failed_after(limit: SignedDuration, subject: Awaited, blame: Blame, reason: impl Into<String>) -> Finding {
    Finding::Waiting(subject, limit, Setback { reason: reason.into(), blame })
}

impl Attempt {
    /// The attempt that a Workload's status describes, if any.
    pub fn of(workload: &Workload) -> Option<Self> {
        let cluster = workload.status.reservation().and(workload.status.destination())?;
        Some(Self {
            cluster: Key::global(cluster),
            workload_uid: workload.meta.uid.clone(),
            number: workload.status.attempt(),
            verdict: None,
            out_of_reach: false,
            wait: None,
            creation: Creation::default(),
        })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.workload_uid, self.number, &self.cluster)
            == (&other.workload_uid, other.number, &other.cluster)
    }

    /// When the verdict may change through time alone.
    pub fn wake_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.wait.map(|wait| wait.until).filter(|until| now < *until)
    }

    /// One refusal may be an accident of timing. A second is an answer.
    pub fn creation_failed(&mut self, Failure { object, error, .. }: &Failure) {
        let ApiError::Refused { code, message } = error else {
            self.creation.in_doubt = true;
            return;
        };
        self.creation.refusals += 1;
        let (blame, reason) = match code {
            _ if self.creation.refusals < 2 => return,
            409 if self.creation.in_doubt => return,
            409 => (Blame::Workload, format!("already has another {object}")),
            404 => (Blame::Shape, format!("cannot take it: {}", excerpt(message))),
            _ => (Blame::Workload, format!("refused its {}: {}", object.kind, excerpt(message))),
        };
        self.creation.rejection = Some(Setback { reason, blame });
    }

    pub fn judge(
        &mut self,
        home: &Workload,
        sighting: &Sighting,
        lost_timeout: SignedDuration,
        now: Timestamp,
    ) -> Option<Feedback> {
        let leaving = home.status.is_evicted() || home.meta.deleting;
        let placed = home.status.placed_on().is_some();
        // A failure stands until it has been acted on. A refusal that the placement overtook never will be.
        if !leaving
            && matches!(
                (&self.verdict, placed),
                (Some(Verdict::Refused(_)), false) | (Some(Verdict::Lost(_)), true)
            )
        {
            return None;
        }
        let finding = match *sighting {
            Sighting::Unreachable { .. } if placed => {
                let reason = format!("has been out of reach for {lost_timeout:#}");
                failed_after(lost_timeout, Awaited::Contact, Blame::Link, reason)
            }
            Sighting::Unreachable { connecting: true } => Finding::Nothing,
            Sighting::Unreachable { connecting: false } => failed(Blame::Link, "is not connected"),
            Sighting::Live { offer: None, remains: false, .. } if leaving => Finding::Vacated,
            Sighting::Live { .. } if leaving => Finding::Nothing,
            Sighting::Live { offer, delivery, remains, .. } if placed => {
                self.running(offer, delivery, remains)
            }
            Sighting::Live { checked: false, offer: None, .. } => Finding::Nothing,
            Sighting::Live { offer, .. } => self.on_offer(offer),
        };
        let (verdict, feedback) = match self.in_time(finding, now) {
            Finding::Nothing | Finding::Waiting(..) => (None, None),
            Finding::Accepted => (Some(Verdict::Accepted), Some(Feedback::Accepted)),
            Finding::Vacated => (Some(Verdict::Vacated), None),
            Finding::Failed(_) if leaving => (Some(Verdict::Vacated), None),
            Finding::Failed(setback) => self.blame(setback, placed),
        };
        let before = std::mem::replace(&mut self.verdict, verdict);
        let out_of_reach = placed && matches!(sighting, Sighting::Unreachable { connecting: false });
        let just_lost_touch = !std::mem::replace(&mut self.out_of_reach, out_of_reach) && out_of_reach;
        feedback.filter(|_| before != self.verdict).or(just_lost_touch.then_some(Feedback::OutOfReach))
    }

    /// Turns a wait that has lasted too long into a failure.
    fn in_time(&mut self, finding: Finding, now: Timestamp) -> Finding {
        let earlier = self.wait.take();
        let Finding::Waiting(subject, limit, setback) = finding else { return finding };
        let since = earlier.filter(|wait| wait.subject == subject).map_or(now, |wait| wait.since);
        let until = since.checked_add(limit).unwrap_or(Timestamp::MAX);
        self.wait = Some(Wait { subject, since, until });
        if now < until { Finding::Nothing } else { Finding::Failed(setback) }
    }

    fn blame(&self, Setback { reason, blame }: Setback, placed: bool) -> (Option<Verdict>, Option<Feedback>) {
        let message = format!("Worker cluster {:?} {reason}.", self.cluster.name());
        let refusal = Refusal { reason: reason.into(), full: blame == Blame::Full };
        let feedback =
            (blame != Blame::Link).then(|| Feedback::Refused { refusal, alone: blame == Blame::Workload });
        (Some(if placed { Verdict::Lost(message) } else { Verdict::Refused(message) }), feedback)
    }

    fn undelivered(&self, subject: Awaited, what: &str) -> Finding {
        let overdue =
            || failed_after(FOR_A_DELIVERY, subject, Blame::Shape, format!("could not be sent the {what}"));
        self.creation.rejection.clone().map_or_else(overdue, Finding::Failed)
    }

    fn on_offer(&mut self, offer: Option<&Workload>) -> Finding {
        let Some(Workload { status, .. }) = offer else { return self.undelivered(Awaited::Offer, "offer") };
        self.creation = Creation::default();
        let answered = |no: &Condition| format!("answered: {}", excerpt(&no.message));
        match status.conditions.get(QUOTA_RESERVED).filter(|answer| answer.reason != "PendingEvaluation") {
            _ if status.is_finished() => failed(Blame::Workload, "ended the offer without running it"),
            _ if status.is_admitted() && !status.is_evicted() => Finding::Accepted,
            // It is making room for the offer, which would be wasted if the offer went elsewhere.
            Some(answer) if answer.holds() || answer.reason == "WaitingForPreemptedWorkloads" => {
                Finding::Nothing
            }
            Some(no) if no.reason == "WaitingForQuota" => {
                failed_after(WHEN_FULL, Awaited::Answer, Blame::Full, answered(no))
            }
            Some(no) => failed(Blame::Shape, answered(no)),
            None => failed_after(
                FOR_AN_ANSWER,
                Awaited::Answer,
                Blame::Shape,
                "did not answer, so its controller may be down",
            ),
        }
    }

    fn running(&self, offer: Option<&Workload>, delivery: Delivery, remains: bool) -> Finding {
        if delivery == Delivery::Ended {
            return Finding::Nothing;
        }
        let Some(Workload { meta, status, .. }) = offer.filter(|offer| !offer.meta.deleting) else {
            return failed(Blame::Workload, DELETED);
        };
        let said = |type_| {
            status.conditions.holding(type_).map(|each| (each.reason.as_str(), excerpt(&each.message)))
        };
        match (said(FINISHED), said(EVICTED)) {
            // The job's own watch is behind. To give up now would run a finished job again.
            (Some(("Succeeded" | "Failed", _)), _) => failed_after(
                FOR_A_DELIVERY,
                Awaited::Result,
                Blame::Workload,
                "lost the job before its result was seen",
            ),
            (Some((OWNER_GONE, _)), None) => failed(Blame::Workload, DELETED),
            (Some((reason, message)), _) if reason != OWNER_GONE => {
                failed(Blame::Workload, format!("gave it up as {}: {message}", excerpt(reason)))
            }
            // The same limit holds at home, where the clock started a moment later.
            (_, Some((reason, _))) if reason.ends_with(OUT_OF_TIME) => Finding::Nothing,
            (_, Some((_, message))) => failed(Blame::Full, format!("evicted it: {message}")),
            _ if !status.is_admitted() => failed(Blame::Full, "took its admission back"),
            _ if delivery == Delivery::Deleted => failed(Blame::Workload, DELETED),
            _ if delivery == Delivery::Due => self.undelivered(Awaited::Copy, "job"),
            _ if remains && meta.controller.is_none() && meta.co_owners.is_empty() => failed_after(
                FOR_AN_ANSWER,
                Awaited::Adoption,
                Blame::Shape,
                "did not take the job up, so it may not queue this kind",
            ),
            _ => Finding::Nothing,
        }
    }
}

#[cfg(test)]
mod tests;
