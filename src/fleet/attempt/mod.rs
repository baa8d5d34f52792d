//! One attempt to run a Workload on one worker, judged from what that worker shows.

mod finding;
mod limits;

use std::time::{Duration, Instant};

use jiff::SignedDuration;
use roadstead_api::kueue::Setback;
use roadstead_engine::Refusal;

use self::finding::{Awaited, Blame, Fault, Finding, Inquiry, RENAME, failed, failed_after};
pub use self::limits::Limits;
use super::copies::is_leaving;
use crate::admission::{Verdict, Workload};
use crate::cluster::{ApiError, Failure, Key};
use crate::model::words::excerpt;

/// A limit may shrink while it is waited for, as it does when a busy worker falls silent.
const SECOND_LOOK: Duration = Duration::from_secs(10);

pub struct Attempt {
    pub cluster: Key,
    workload_uid: String,
    number: i64,
    pub verdict: Option<Verdict>,
    /// With the UID of the offer that it is for.
    pub cargo: Option<(String, Cargo)>,
    standing: Standing,
    wait: Option<Wait>,
    creation: Creation,
}

/// As of the latest judgement.
#[derive(Default)]
struct Standing {
    is_bid: bool,
    is_barred: bool,
    out_of_reach: bool,
}

/// A wait that has lasted without a break.
#[derive(Clone, Copy)]
struct Wait {
    subject: Awaited,
    since: Instant,
    /// `None` if that is beyond any clock.
    until: Option<Instant>,
}

/// How the worker's API server has answered our tries to create the offer, or the copy.
#[derive(Default)]
struct Creation {
    refusals: u32,
    /// A try got no answer, so an object that "already exists" may be our own.
    in_doubt: bool,
    rejection: Option<Fault>,
}

pub enum Sighting<'a> {
    /// The first connection since a restart, or since its credentials changed, is still being made.
    Connecting,
    Unreachable,
    /// It is in touch, but will not list this kind of job.
    Blind,
    Live(Presence<'a>),
}

/// What the worker shows of this attempt.
#[derive(Default)]
pub struct Presence<'a> {
    /// The Workload has yet to pass its other checks, so it may not be offered.
    pub unchecked: bool,
    pub offer: Option<&'a Workload>,
    pub cargo: Cargo,
    pub delivery: Delivery,
    /// A copy is there, or a write that makes one may not have been seen yet.
    pub remains: bool,
    /// What its scheduler says, if a pod has been unschedulable for too long and another worker has room.
    pub stuck: Option<&'a str>,
    /// How long ago its controller last did something to any offer of ours.
    pub quiet_for: Option<SignedDuration>,
}

/// How far the objects have come that the job's pods refer to. They are sent once the offer is admitted.
#[derive(Clone, Default, PartialEq)]
pub enum Cargo {
    #[default]
    Landed,
    Underway,
    /// Why, to follow the worker's name.
    Refused(String),
}

/// How far the job has come on the worker. Of a group's pods, the greatest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Delivery {
    /// Nothing more is to be sent now.
    #[default]
    Done,
    Ended,
    Due,
    /// A pod that ran there has been taken away.
    Deleted,
    /// A controller there has taken a copy for its own.
    Seized,
}

/// What others should learn from a judgement.
#[derive(Debug, PartialEq)]
pub enum Feedback {
    Accepted,
    Refused {
        refusal: Refusal,
        /// It says nothing about other workloads that look the same.
        alone: bool,
        /// It says something about every workload.
        silent: bool,
    },
    /// It leaves because its pods find no node.
    Migrating,
    /// The job's owner should hear that nothing more is known of it.
    OutOfReach,
}

impl Sighting<'_> {
    /// Whether the offer can never be accepted, whatever room comes free.
    fn is_dead_end(&self) -> bool {
        let is_dead = |offer: &Workload| !offer.spec.active || offer.status.is_finished();
        matches!(self, Self::Live(Presence { offer: Some(offer), .. }) if is_dead(offer))
            || matches!(self, Self::Live(Presence { cargo: Cargo::Refused(_), .. }))
    }
}

impl Attempt {
    /// Those that a Workload's status describes. There are several while workers bid for it.
    pub fn all_of(Workload { meta, status, .. }: &Workload) -> impl Iterator<Item = Self> {
        status.destinations().map(|cluster| Self {
            cluster: Key::global(cluster),
            workload_uid: meta.uid.clone(),
            number: status.attempt(),
            verdict: None,
            cargo: None,
            standing: Standing::default(),
            wait: None,
            creation: Creation::default(),
        })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.workload_uid, self.number, &self.cluster)
            == (&other.workload_uid, other.number, &other.cluster)
    }

    /// Whether it is one of the offers of Kueue's dispatchers, which stand until any of them is admitted.
    pub fn is_bid(&self) -> bool {
        self.standing.is_bid
    }

    /// Whether nothing more is to be sent for it.
    pub fn is_halted(&self) -> bool {
        self.standing.is_barred || matches!(self.verdict, Some(Verdict::Refused(_) | Verdict::Lost(..)))
    }

    /// When the verdict may change through time alone.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let Wait { subject, until, .. } = self.wait?;
        let may_shrink = matches!(subject, Awaited::Answer | Awaited::Adoption);
        until
            .filter(|until| now < *until)
            .map(|until| if may_shrink { until.min(now + SECOND_LOOK) } else { until })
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
            409 => (Blame::Workload, format!("already has another {object}: {RENAME}")),
            404 => (Blame::Shape, format!("cannot take it: {}", excerpt(message))),
            _ => (Blame::Workload, format!("refused its {}: {}", object.kind, excerpt(message))),
        };
        self.creation.rejection = Some(Fault { reason, blame });
    }

    pub fn judge(
        &mut self,
        home: &Workload,
        sighting: &Sighting,
        limits: &Limits,
        now: Instant,
    ) -> Option<Feedback> {
        let (leaving, placed) = (is_leaving(home), home.status.placed_on().is_some());
        self.standing.is_bid = limits.by_bidding && !placed;
        self.standing.is_barred = limits.obstacle.is_some() && !placed;
        // A failure stands until it has been acted on. A refusal that the placement overtook never will be.
        let stands = matches!(
            (&self.verdict, placed),
            (Some(Verdict::Refused(_)), false) | (Some(Verdict::Lost(..)), true)
        );
        if stands && !leaving {
            return None;
        }
        let finding = self.find(home, sighting, limits);
        let (verdict, feedback) = match self.in_time(finding, now) {
            Finding::Accepted => (Some(Verdict::Accepted(self.cluster.0.clone())), Some(Feedback::Accepted)),
            _ if self.standing.is_bid && !sighting.is_dead_end() => (None, None),
            Finding::Nothing | Finding::Waiting(..) => (None, None),
            Finding::InLine => (Some(Verdict::InLine), None),
            Finding::Vacated => (Some(Verdict::Vacated), None),
            Finding::Failed(_) if leaving => (Some(Verdict::Vacated), None),
            Finding::Failed(fault) => self.blame(fault, placed),
        };
        let before = std::mem::replace(&mut self.verdict, verdict);
        let out_of_reach = placed && matches!(sighting, Sighting::Unreachable | Sighting::Blind);
        let just_lost_touch =
            !std::mem::replace(&mut self.standing.out_of_reach, out_of_reach) && out_of_reach;
        feedback.filter(|_| before != self.verdict).or(just_lost_touch.then_some(Feedback::OutOfReach))
    }

    fn find(&mut self, home: &Workload, sighting: &Sighting, limits: &Limits) -> Finding {
        let placed = home.status.placed_on().is_some();
        let presence = match sighting {
            Sighting::Live(presence) => presence,
            // Its lease is still being renewed, so it will not be fenced.
            Sighting::Blind if placed && limits.fenced => return Finding::Nothing,
            _ if placed => {
                let lost = |after| {
                    failed_after(
                        after,
                        Awaited::Contact,
                        Blame::Link,
                        format!("has been out of reach for {after:#}"),
                    )
                };
                return limits.lost_after.map_or(Finding::Nothing, lost);
            }
            Sighting::Connecting => return Finding::Nothing,
            _ => return failed(Blame::Link, "is not connected"),
        };
        if !placed && presence.offer.is_some() {
            self.creation = Creation::default();
        }
        let inquiry = Inquiry { presence, limits, rejection: self.creation.rejection.as_ref() };
        match (is_leaving(home), placed) {
            (true, _) if presence.offer.is_none() && !presence.remains => Finding::Vacated,
            (true, _) => Finding::Nothing,
            (_, true) => inquiry.running(),
            _ if let Some(obstacle) = limits.obstacle => failed(Blame::Cordon, obstacle),
            _ if presence.unchecked && presence.offer.is_none() => Finding::Nothing,
            _ => match inquiry.on_offer(home.status.reservation().is_none()) {
                Finding::Accepted if limits.fence_in_doubt => Finding::InLine,
                finding => finding,
            },
        }
    }

    /// Turns a wait that has lasted too long into a failure.
    fn in_time(&mut self, finding: Finding, now: Instant) -> Finding {
        let earlier = self.wait.take();
        let Finding::Waiting(subject, limit, fault) = finding else { return finding };
        let since = earlier.filter(|wait| wait.subject == subject).map_or(now, |wait| wait.since);
        let until = since.checked_add(limit.unsigned_abs());
        self.wait = Some(Wait { subject, since, until });
        if until.is_some_and(|until| until <= now) { Finding::Failed(fault) } else { Finding::Nothing }
    }

    fn blame(&self, Fault { reason, blame }: Fault, placed: bool) -> (Option<Verdict>, Option<Feedback>) {
        let message = format!("Worker cluster {:?} {reason}.", self.cluster.name());
        let refusal = Refusal { reason: reason.into(), full: blame == Blame::Full };
        let refused =
            Feedback::Refused { refusal, alone: blame == Blame::Workload, silent: blame == Blame::Silence };
        let (setback, feedback) = match blame {
            Blame::Link => (Setback::WorkerLost, None),
            Blame::Lease => (Setback::Fenced, None),
            Blame::Cordon => (Setback::WorkerDrained, None),
            Blame::Nodes => (Setback::Unschedulable, Some(Feedback::Migrating)),
            Blame::Full => (Setback::EvictedOnWorker, Some(refused)),
            Blame::Silence | Blame::Shape | Blame::Workload => (Setback::FailedOnWorker, Some(refused)),
        };
        (Some(if placed { Verdict::Lost(setback, message) } else { Verdict::Refused(message) }), feedback)
    }
}

#[cfg(test)]
mod tests;
