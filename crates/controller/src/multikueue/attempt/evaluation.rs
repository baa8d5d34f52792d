//! What a worker's showing means for an attempt, time apart.

use jiff::SignedDuration;
use roadstead_api::kueue::condition::{EVICTED, FINISHED, QUOTA_RESERVED};
use roadstead_api::meta::Condition;
use roadstead_model::messages::excerpt;

use super::{Delivery, DependencyState, Limits, Rejection, RemoteState};
use crate::config_cache::LEASE_LAPSED;
use crate::multikueue::copies::is_orphaned;
use crate::multikueue::worker::RENAME;
use crate::workloads::{OUT_OF_TIME, OWNER_GONE, Workload};

/// A worker that is full is given a moment, since a job of ours may have only just ended there. Any other no
/// counts at once, because an offer holds quota at home that other jobs could use.
const WHEN_FULL: SignedDuration = SignedDuration::from_secs(3);
const WHEN_FULL_ON_TRIAL: SignedDuration = SignedDuration::from_secs(1);
/// How long a worker may take over an offer or a job while it does nothing to any other of ours.
const OF_SILENCE: SignedDuration = SignedDuration::from_secs(10);
/// The same for a job, which may be running by then. A link that has hung is noticed within this.
const OF_SILENCE_ON_A_JOB: SignedDuration = SignedDuration::from_secs(30);
/// How long it may take while it is busy with those.
const FOR_AN_ANSWER: SignedDuration = SignedDuration::from_secs(60);
/// How long it may take to get an object there, behind the others of a burst, or to see it again. A watch
/// that has stalled is noticed well within this.
const FOR_A_DELIVERY: SignedDuration = SignedDuration::from_secs(120);

/// The reasons for waiting that no job's leaving would cure. Older versions of Kueue have only the last.
const LASTING: [&str; 6] =
    ["ExceedsMaxQuota", "NoMatchingFlavor", "Misconfigured", "Suspended", "Deactivated", "Inadmissible"];
const DELETED: &str = "had its copy deleted by someone else";

pub enum Finding {
    Nothing,
    /// It is a fault only once it has lasted this long.
    Waiting(Awaited, SignedDuration, Fault),
    InLine,
    Accepted,
    Failed(Fault),
    Vacated,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    Contact,
    Offer,
    Answer,
    Room,
    Copy,
    Ownership,
    Result,
    Progress,
}

#[derive(Clone)]
pub struct Fault {
    /// What the worker did, to follow its name.
    pub reason: String,
    pub blame: Blame,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    /// The link failed, which the engine knows already.
    Link,
    /// The same goes for a lease that has lapsed,
    Lease,
    /// and for a cordon or the like.
    Cordon,
    /// Its pods find no node there, which its own status will tell the engine.
    Nodes,
    /// Its API server fails requests, which the engine knows too.
    Outage,
    /// The worker's controller does not answer.
    Silence,
    /// The worker has no room now for any workload of this shape.
    Full,
    /// It would do the same to any workload of this shape, whatever room it had.
    Shape,
    Workload,
}

pub fn failed(blame: Blame, reason: impl Into<String>) -> Finding {
    Finding::Failed(Fault { reason: reason.into(), blame })
}

pub fn failed_after(
    limit: SignedDuration,
    subject: Awaited,
    blame: Blame,
    reason: impl Into<String>,
) -> Finding {
    Finding::Waiting(subject, limit, Fault { reason: reason.into(), blame })
}

/// A worker that is in touch, and what else its showing is judged by.
pub struct Inquiry<'a> {
    pub presence: &'a RemoteState<'a>,
    pub limits: &'a Limits,
}

impl Inquiry<'_> {
    /// One that is `early` has no quota yet, and awaits its victims.
    pub fn on_offer(&self, early: bool) -> Finding {
        let RemoteState { offer, rejection, awaits_dry_run, .. } = self.presence;
        let Some(Workload { status, .. }) =
            offer.filter(|_| rejection.is_none() && !(early && *awaits_dry_run))
        else {
            return self.undelivered(Awaited::Offer, "offer");
        };
        let answered = |no: &Condition| format!("answered: {}", excerpt(&no.message));
        match status.conditions.get(QUOTA_RESERVED).filter(|answer| answer.reason != "PendingEvaluation") {
            _ if status.is_finished() => failed(Blame::Workload, "ended the offer without running it"),
            _ if status.is_admitted() && !status.is_evicted() => match &self.presence.dependencies {
                DependencyState::Synced => Finding::Accepted,
                DependencyState::Syncing => Finding::InLine,
                DependencyState::Refused(reason) => failed(Blame::Workload, reason),
            },
            // It is making room for the offer, which would be wasted if the offer went elsewhere.
            Some(answer) if answer.holds() || answer.reason == "WaitingForPreemptedWorkloads" => {
                Finding::InLine
            }
            Some(no) if LASTING.contains(&no.reason.as_str()) => failed(Blame::Shape, answered(no)),
            Some(_) if early => Finding::InLine,
            Some(no) => {
                let patience = if self.limits.on_trial { WHEN_FULL_ON_TRIAL } else { WHEN_FULL };
                failed_after(patience, Awaited::Room, Blame::Full, answered(no))
            }
            None => self.unanswered(
                Awaited::Answer,
                Blame::Silence,
                "did not answer, so its controller may be down",
            ),
        }
    }

    pub fn running(&self) -> Finding {
        let RemoteState { offer, delivery, remains, stuck, .. } = self.presence;
        if *delivery == Delivery::Ended {
            return Finding::Nothing;
        }
        let offer = offer.filter(|offer| !offer.meta.deleting && !is_orphaned(&offer.meta));
        let Some(Workload { meta, status, .. }) = offer else {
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
            (_, Some((reason, _))) if reason.ends_with(LEASE_LAPSED) => {
                failed(Blame::Lease, "stopped it, since the manager's lease there had lapsed")
            }
            (_, Some(("PodsReadyTimeout", message))) => {
                failed(Blame::Workload, format!("evicted it: {message}"))
            }
            (_, Some((_, message))) => failed(Blame::Full, format!("evicted it: {message}")),
            // The job is spared if the worker admits it again before its eviction has been stored at home.
            _ if !status.is_admitted() => {
                failed_after(SignedDuration::ZERO, Awaited::Room, Blame::Full, "took its admission back")
            }
            _ if *delivery == Delivery::Seized => {
                failed(Blame::Workload, format!("has an object of its own that adopts its pods: {RENAME}"))
            }
            _ if *delivery == Delivery::Deleted => failed(Blame::Workload, DELETED),
            _ if self.limits.draining => failed(Blame::Cordon, "is being drained"),
            _ if *delivery == Delivery::Due => self.undelivered(Awaited::Copy, "job"),
            _ if *remains && meta.controller.is_none() && meta.co_owners.is_empty() => self.unanswered(
                Awaited::Ownership,
                Blame::Shape,
                "did not take the job up, so it may not queue this kind",
            ),
            _ => stuck.map_or(Finding::Nothing, |said| {
                failed(Blame::Nodes, format!("cannot schedule its pods: {said}"))
            }),
        }
    }

    fn unanswered(&self, subject: Awaited, blame: Blame, reason: &str) -> Finding {
        let is_busy = self.presence.quiet_for.is_some_and(|quiet| quiet < OF_SILENCE);
        let of_silence = if subject == Awaited::Ownership { OF_SILENCE_ON_A_JOB } else { OF_SILENCE };
        failed_after(if is_busy { FOR_AN_ANSWER } else { of_silence }, subject, blame, reason)
    }

    fn undelivered(&self, subject: Awaited, what: &str) -> Finding {
        match &self.presence.rejection {
            Some(Rejection::OfJob(reason)) => failed(Blame::Workload, &**reason),
            // The pods of a group that run are not stopped because another cannot be sent for now.
            _ if self.presence.has_pods => Finding::Nothing,
            Some(Rejection::Outage(reason)) if !self.presence.may_land => failed(Blame::Outage, &**reason),
            _ => failed_after(FOR_A_DELIVERY, subject, Blame::Shape, format!("could not be sent the {what}")),
        }
    }
}
