//! Decides what an observation of a worker means for an attempt. Timeouts are chosen here, and applied by the attempt.

use jiff::SignedDuration;
use roadstead_api::keys;
use roadstead_api::kueue::condition::{EVICTED, FINISHED, QUOTA_RESERVED};
use roadstead_api::meta::Condition;
use roadstead_model::messages::excerpt;

use super::{CopyState, DependencyState, Limits, Observation, Progress, Rejection, RemoteState};
use crate::fencing::LEASE_LAPSED;
use crate::multikueue::copies::{is_leaving, is_orphaned};
use crate::multikueue::worker::RENAME_ADVICE;
use crate::workloads::slices::SLICE_REPLACED;
use crate::workloads::{EXECUTION_TIME_EXCEEDED, OWNER_NOT_FOUND, Workload};

/// A full worker is given a moment, since one of our jobs may have only just ended there. Any other refusal counts at
/// once, because an offer reserves quota at home that other jobs could use.
const FULL_TIMEOUT: SignedDuration = SignedDuration::from_secs(3);
const FULL_TRIAL_TIMEOUT: SignedDuration = SignedDuration::from_secs(1);
/// How long a worker may take to answer an offer, while it updates none of our other offers.
const ANSWER_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);
/// How long a silent worker may take to set the job's copy as the offer's owner. The copy may be running, so a hung
/// connection has to be noticed first.
const OWNERSHIP_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);
/// Replaces those two timeouts while the worker is updating our other offers.
const BUSY_TIMEOUT: SignedDuration = SignedDuration::from_secs(60);
/// How long an object may take to be created and seen, behind a burst of others. A stalled watch is noticed sooner.
const CREATION_TIMEOUT: SignedDuration = SignedDuration::from_secs(120);
/// How long a leaving copy may take to stop, and how long home may take to store the copy's progress.
const STOP_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);
const SAVE_PROGRESS_TIMEOUT: SignedDuration = SignedDuration::from_secs(120);

/// The reasons for being pending that free capacity would not cure. Older versions of Kueue have only the last.
const PERMANENT_REASONS: [&str; 6] =
    ["ExceedsMaxQuota", "NoMatchingFlavor", "Misconfigured", "Suspended", "Deactivated", "Inadmissible"];
const DELETED: &str = "had its copy deleted by someone else";

pub enum Evaluation {
    /// Nothing is wrong, and there is nothing to report.
    Continue,
    /// The attempt fails with this fault if the wait lasts this long.
    Waiting(Awaited, SignedDuration, Fault),
    /// The offer is on its way to being accepted, and may take as long as it needs.
    Queued,
    Accepted,
    Failed(Fault),
    /// Nothing of a leaving Workload is left on the worker.
    Vacated,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    Connection,
    Offer,
    Answer,
    /// Another answer, now that the worker has the claims of the pods.
    Claims,
    Capacity,
    Copy,
    Ownership,
    Result,
    Progress,
}

pub struct Fault {
    /// Continues the sentence "Worker cluster X ...".
    pub reason: String,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Connection,
    LeaseLapsed,
    /// The worker is cordoned, cannot fence, or could never run the job.
    Ineligible,
    Unschedulable,
    /// The worker's API server fails requests.
    Outage,
    /// The worker's controller does not answer.
    Unresponsive,
    /// The worker has no capacity now for any workload of this shape.
    Full,
    /// The worker would fail any workload of this shape, whatever its capacity.
    Shape,
    /// The fault concerns this workload only.
    Workload,
}

fn fail(cause: Cause, reason: impl Into<String>) -> Evaluation {
    Evaluation::Failed(Fault { reason: reason.into(), cause })
}

fn wait(awaited: Awaited, timeout: SignedDuration, cause: Cause, reason: impl Into<String>) -> Evaluation {
    Evaluation::Waiting(awaited, timeout, Fault { reason: reason.into(), cause })
}

pub fn evaluate(home: &Workload, observation: &Observation, limits: &Limits) -> Evaluation {
    let is_placed = home.status.placed_on().is_some();
    match observation {
        Observation::Live(remote) if is_leaving(home) => evaluate_leaving(home, remote),
        Observation::Live(remote) if is_placed => evaluate_placed(remote, limits),
        Observation::Live(_) if let Some(reason) = limits.ineligible => fail(Cause::Ineligible, reason),
        Observation::Live(remote) => evaluate_offered(home, remote, limits),
        Observation::Unreachable | Observation::CannotList if limits.given_up => {
            fail(Cause::Connection, "has been given up as lost")
        }
        // The lease is still being renewed, so the worker will not stop the job.
        Observation::CannotList if is_placed && limits.fenced => Evaluation::Continue,
        _ if is_placed => limits.lost_after.map_or(Evaluation::Continue, |timeout| {
            let reason = format!("has been unreachable for {timeout:#}");
            wait(Awaited::Connection, timeout, Cause::Connection, reason)
        }),
        Observation::Connecting => Evaluation::Continue,
        _ => fail(Cause::Connection, "is not connected"),
    }
}

fn evaluate_offered(home: &Workload, remote: &RemoteState, limits: &Limits) -> Evaluation {
    // A preemptor is offered before it has quota, while its victims leave.
    let awaits_victims = home.status.reservation().is_none();
    let is_blocked = remote.rejection.is_some() || awaits_victims && remote.awaits_dry_run;
    let status = match remote.offer {
        None if remote.awaits_other_checks => return Evaluation::Continue,
        Some(offer) if !is_blocked => &offer.status,
        _ => return await_creation(remote, Awaited::Offer, "offer"),
    };
    let answered = |answer: &Condition| format!("answered: {}", excerpt(&answer.message));
    match status.conditions.get(QUOTA_RESERVED).filter(|answer| answer.reason != "PendingEvaluation") {
        _ if status.is_finished() => fail(Cause::Workload, "ended the offer without running the job"),
        _ if let DependencyState::Refused(reason) = &remote.dependencies => fail(Cause::Workload, reason),
        _ if remote.dependencies == DependencyState::Syncing => Evaluation::Queued,
        _ if status.is_admitted() && !status.is_evicted() => {
            if limits.defers_placement {
                Evaluation::Queued
            } else {
                Evaluation::Accepted
            }
        }
        // The worker has reserved quota or is preempting, which would be wasted if the job went elsewhere.
        Some(answer) if answer.is_true() || answer.reason == "WaitingForPreemptedWorkloads" => {
            Evaluation::Queued
        }
        Some(answer) if remote.has_claims && ["Misconfigured", "Inadmissible"].contains(&&*answer.reason) => {
            wait(Awaited::Claims, ANSWER_TIMEOUT, Cause::Shape, answered(answer))
        }
        Some(answer) if PERMANENT_REASONS.contains(&&*answer.reason) => fail(Cause::Shape, answered(answer)),
        Some(_) if awaits_victims => Evaluation::Queued,
        Some(answer) => {
            let timeout = if limits.is_trial { FULL_TRIAL_TIMEOUT } else { FULL_TIMEOUT };
            wait(Awaited::Capacity, timeout, Cause::Full, answered(answer))
        }
        None => {
            let timeout = if is_busy(remote) { BUSY_TIMEOUT } else { ANSWER_TIMEOUT };
            let reason = "did not answer, so its controller may be down";
            wait(Awaited::Answer, timeout, Cause::Unresponsive, reason)
        }
    }
}

fn evaluate_placed(remote: &RemoteState, limits: &Limits) -> Evaluation {
    if remote.copy_state == CopyState::Ended {
        return Evaluation::Continue;
    }
    let Some(offer) = remote.offer.filter(|offer| !offer.meta.deleting && !is_orphaned(&offer.meta)) else {
        return fail(Cause::Workload, DELETED);
    };
    let [finished, evicted] = [FINISHED, EVICTED].map(|type_| {
        let condition = offer.status.conditions.get_if_true(type_)?;
        Some((condition.reason.as_str(), excerpt(&condition.message)))
    });
    match (finished, evicted) {
        // The copy's watch is behind the offer's. To give up now would run a finished job again.
        (Some(("Succeeded" | "Failed", _)), _) => {
            let reason = "lost the job before its result was seen";
            wait(Awaited::Result, CREATION_TIMEOUT, Cause::Workload, reason)
        }
        // In a list, the slice that has replaced the offer may come later.
        (Some((SLICE_REPLACED, _)), _) => wait(Awaited::Offer, ANSWER_TIMEOUT, Cause::Workload, DELETED),
        (Some((OWNER_NOT_FOUND, _)), None) => fail(Cause::Workload, DELETED),
        (Some((reason, message)), _) if reason != OWNER_NOT_FOUND => {
            fail(Cause::Workload, format!("gave the job up as {}: {message}", excerpt(reason)))
        }
        // The same time limit applies at home, where the clock started a moment later.
        (_, Some((reason, _))) if reason.ends_with(EXECUTION_TIME_EXCEEDED) => Evaluation::Continue,
        (_, Some((reason, _))) if reason.ends_with(LEASE_LAPSED) => {
            fail(Cause::LeaseLapsed, "stopped the job, since the manager's lease there had lapsed")
        }
        (_, Some((reason, message))) => {
            let cause = if reason == "PodsReadyTimeout" { Cause::Workload } else { Cause::Full };
            fail(cause, format!("evicted the job: {message}"))
        }
        // Kueue finishes the old slice as soon as its replacement has quota.
        _ if offer.meta.annotation(keys::REPLACEMENT_FOR).is_some()
            && offer.status.reservation().is_some()
            && !offer.status.is_admitted() =>
        {
            Evaluation::Continue
        }
        // A wait of no length fails at once, but spares a job that is admitted again before its eviction is stored.
        _ if !offer.status.is_admitted() => {
            wait(Awaited::Capacity, SignedDuration::ZERO, Cause::Full, "took back the job's admission")
        }
        _ => evaluate_copy(offer, remote, limits),
    }
}

/// Evaluates a placed job whose offer is still admitted.
fn evaluate_copy(Workload { meta, .. }: &Workload, remote: &RemoteState, limits: &Limits) -> Evaluation {
    match remote.copy_state {
        CopyState::ForeignOwner => {
            let reason = format!("has an object of its own that adopts the job's pods: {RENAME_ADVICE}");
            fail(Cause::Workload, reason)
        }
        CopyState::Deleted => fail(Cause::Workload, DELETED),
        _ if limits.draining => fail(Cause::Ineligible, "is being drained"),
        CopyState::ToCreate => await_creation(remote, Awaited::Copy, "job"),
        _ if remote.copy_remains && meta.controller.is_none() && meta.co_owners.is_empty() => {
            let timeout = if is_busy(remote) { BUSY_TIMEOUT } else { OWNERSHIP_TIMEOUT };
            let reason = "did not take the job up, so it may not queue this kind";
            wait(Awaited::Ownership, timeout, Cause::Shape, reason)
        }
        _ => remote.unschedulable.map_or(Evaluation::Continue, |message| {
            fail(Cause::Unschedulable, format!("cannot schedule the job's pods: {message}"))
        }),
    }
}

fn evaluate_leaving(home: &Workload, remote: &RemoteState) -> Evaluation {
    let timeout = match remote.progress {
        _ if remote.offer.is_none() && !remote.copy_remains => return Evaluation::Vacated,
        _ if home.status.placed_on().is_none() || home.meta.deleting => return Evaluation::Continue,
        Progress::Saved => return Evaluation::Continue,
        Progress::Growing => STOP_TIMEOUT,
        Progress::Unsaved => SAVE_PROGRESS_TIMEOUT,
    };
    wait(Awaited::Progress, timeout, Cause::Unresponsive, "did not stop the job")
}

fn is_busy(remote: &RemoteState) -> bool {
    remote.since_last_answer.is_some_and(|time| time < ANSWER_TIMEOUT)
}

fn await_creation(remote: &RemoteState, awaited: Awaited, noun: &str) -> Evaluation {
    match &remote.rejection {
        Some(Rejection::OfJob(reason)) => fail(Cause::Workload, &**reason),
        // A group's running pods are not stopped because another pod cannot be created for now.
        _ if remote.has_pods => Evaluation::Continue,
        Some(Rejection::Outage(reason)) if !remote.copy_may_appear => fail(Cause::Outage, &**reason),
        _ => wait(awaited, CREATION_TIMEOUT, Cause::Shape, format!("could not be sent the {noun}")),
    }
}
