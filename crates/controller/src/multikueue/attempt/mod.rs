//! One attempt to run a Workload on one worker, judged from what that worker shows.

mod evaluation;
mod limits;

use std::time::{Duration, Instant};

use jiff::SignedDuration;
use roadstead_api::kueue::Setback;
use roadstead_engine::{Name, Refusal};
use roadstead_model::cluster::Key;

use self::evaluation::{Awaited, Blame, Fault, Finding, Inquiry, failed, failed_after};
pub use self::limits::Limits;
use super::copies::is_leaving;
use crate::workloads::{AttemptState, Workload};

/// A limit may shrink while it is waited for, as it does when a busy worker falls silent.
const SECOND_LOOK: Duration = Duration::from_secs(10);
/// How long a copy that has to leave may take to stop, and how long home may take to record how far it has come.
const FOR_STOPPING: SignedDuration = SignedDuration::from_secs(10);
const FOR_SAVING_PROGRESS: SignedDuration = SignedDuration::from_secs(120);
/// A shorter break in the link is not worth a write for each job on the worker.
const BRIEF_BREAK: Duration = Duration::from_secs(5);

pub struct Attempt {
    pub cluster: Key,
    workload_uid: String,
    number: i64,
    pub state: Option<AttemptState>,
    /// With the UID of the offer that it is for.
    pub dependencies: Option<(String, DependencyState)>,
    flags: AttemptFlags,
    wait: Option<Wait>,
    /// A write that creates its copy has got no answer.
    pub is_in_doubt: bool,
    pub has_seen_copy: bool,
    /// The job's owner has been told that its worker starts it from nothing.
    pub is_known_to_start_over: bool,
}

/// What may be written to the worker for an attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WritePolicy {
    #[default]
    Any,
    NoCreation,
    /// Its copy is to be stopped, and not yet deleted.
    SavingProgress,
}

/// As of the latest judgement.
#[derive(Default)]
struct AttemptFlags {
    is_bid: bool,
    is_barred: bool,
    is_saving_progress: bool,
    /// It is placed, and its copy cannot be seen.
    is_unseen: bool,
    /// Since when, leaving out the time in which the link was being made.
    out_of_reach_since: Option<Instant>,
    has_lost_touch: bool,
}

/// A wait that has lasted without a break.
#[derive(Clone, Copy)]
struct Wait {
    subject: Awaited,
    since: Instant,
    /// `None` if that is beyond any clock.
    until: Option<Instant>,
}

/// Why the worker's API server does not let the offer or the job be created. It is to follow the worker's name.
pub enum Rejection {
    OfJob(Name),
    Outage(Name),
}

pub enum Observation<'a> {
    /// The first connection since a restart, or since its credentials changed, is still being made.
    Connecting,
    Unreachable,
    /// It is in touch, but will not list this kind of job.
    Blind,
    Live(RemoteState<'a>),
}

/// What the worker shows of this attempt.
#[derive(Default)]
pub struct RemoteState<'a> {
    /// The Workload has yet to pass its other checks, so it may not be offered.
    pub unchecked: bool,
    pub offer: Option<&'a Workload>,
    pub rejection: Option<Rejection>,
    /// It may evict others there, and no dry run has shown yet that its job could be created.
    pub awaits_dry_run: bool,
    /// A write that creates a copy may yet land, or may have landed unseen.
    pub may_land: bool,
    pub has_copy: bool,
    /// A copy shows pods.
    pub has_pods: bool,
    pub progress: Progress,
    pub dependencies: DependencyState,
    pub delivery: Delivery,
    /// A copy is there, or a write that makes one may not have been seen yet.
    pub remains: bool,
    /// What its scheduler says, if a pod has been unschedulable for too long and another worker has room.
    pub stuck: Option<&'a str>,
    /// How long ago its controller last did something to any offer of ours.
    pub quiet_for: Option<SignedDuration>,
}

/// Whether home knows how much of its work a copy has finished.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    #[default]
    Saved,
    /// It does, but the copy may yet finish more.
    Growing,
    Unsaved,
}

/// How far the objects have come that the job's pods refer to. They are sent once the offer is admitted.
#[derive(Clone, Default, PartialEq)]
pub enum DependencyState {
    #[default]
    Synced,
    Syncing,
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
}

impl Observation<'_> {
    /// Whether the offer can never be accepted, whatever room comes free.
    fn is_dead_end(&self) -> bool {
        let is_dead = |offer: &Workload| !offer.spec.active || offer.status.is_finished();
        matches!(self, Self::Live(RemoteState { offer: Some(offer), .. }) if is_dead(offer))
            || matches!(self, Self::Live(RemoteState { dependencies: DependencyState::Refused(_), .. }))
    }
}

impl Attempt {
    /// Those that a Workload's status describes. There are several while workers bid for it.
    pub fn all_of(Workload { meta, status, .. }: &Workload) -> impl Iterator<Item = Self> {
        status.destinations().map(|cluster| Self {
            cluster: Key::global(cluster),
            workload_uid: meta.uid.clone(),
            number: status.attempt(),
            state: None,
            dependencies: None,
            flags: AttemptFlags::default(),
            wait: None,
            is_in_doubt: false,
            has_seen_copy: false,
            is_known_to_start_over: false,
        })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.workload_uid, self.number, &self.cluster)
            == (&other.workload_uid, other.number, &other.cluster)
    }

    /// Whether it is one of the offers of Kueue's dispatchers, which stand until any of them is admitted.
    pub fn is_bid(&self) -> bool {
        self.flags.is_bid
    }

    pub fn write_policy(&self) -> WritePolicy {
        match self.state {
            _ if self.flags.is_saving_progress => WritePolicy::SavingProgress,
            Some(AttemptState::Refused(_) | AttemptState::Lost(..)) => WritePolicy::NoCreation,
            _ if self.flags.is_barred => WritePolicy::NoCreation,
            _ => WritePolicy::Any,
        }
    }

    /// Whether it is placed, and its copy cannot be seen now.
    pub fn is_unseen(&self) -> bool {
        self.flags.is_unseen
    }

    /// Whether that has lasted long enough to be told.
    pub fn has_lost_touch(&self) -> bool {
        self.flags.has_lost_touch
    }

    /// When the verdict may change through time alone.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let of_wait = self.wait.and_then(|Wait { subject, until, .. }| {
            let may_shrink = matches!(subject, Awaited::Answer | Awaited::Ownership);
            until
                .filter(|until| now < *until)
                .map(|it| if may_shrink { it.min(now + SECOND_LOOK) } else { it })
        });
        let of_break = self.flags.out_of_reach_since.map(|since| since + BRIEF_BREAK).filter(|at| now < *at);
        of_wait.into_iter().chain(of_break).min()
    }

    fn follow_reach(&mut self, sighting: &Observation, placed: bool, now: Instant) {
        let AttemptFlags { is_unseen, out_of_reach_since: since, has_lost_touch, .. } = &mut self.flags;
        *is_unseen = placed && !matches!(sighting, Observation::Live(_));
        *since = match sighting {
            Observation::Connecting => *since,
            _ => is_unseen.then(|| since.unwrap_or(now)),
        };
        *has_lost_touch = since.is_some_and(|since| since + BRIEF_BREAK <= now);
    }

    pub fn judge(
        &mut self,
        home: &Workload,
        sighting: &Observation,
        limits: &Limits,
        now: Instant,
    ) -> Option<Feedback> {
        let (leaving, placed) = (is_leaving(home), home.status.placed_on().is_some());
        self.flags.is_bid = limits.by_bidding && !placed;
        let is_unchecked =
            matches!(sighting, Observation::Live(it) if it.awaits_dry_run || it.rejection.is_some());
        self.flags.is_barred = !placed && (limits.obstacle.is_some() || is_unchecked);
        self.follow_reach(sighting, placed, now);
        // A failure stands until it has been acted on. A refusal that the placement overtook never will be.
        // A placed job is spared if what it waited for has come meanwhile.
        let stands = match self.state {
            Some(AttemptState::Refused(_)) => !placed,
            Some(AttemptState::Lost(..)) => placed && self.wait.is_none(),
            _ => false,
        };
        if stands && !leaving {
            return None;
        }
        let finding = find(home, sighting, limits);
        let awaits_progress = matches!(finding, Finding::Waiting(Awaited::Progress, ..));
        let finding = self.in_time(finding, now);
        self.flags.is_saving_progress = awaits_progress && matches!(finding, Finding::Nothing);
        let (verdict, feedback) = match finding {
            _ if awaits_progress => (None, None),
            Finding::Accepted => {
                (Some(AttemptState::Accepted(self.cluster.0.clone())), Some(Feedback::Accepted))
            }
            _ if self.flags.is_bid && !sighting.is_dead_end() => (None, None),
            Finding::Nothing | Finding::Waiting(..) => (None, None),
            Finding::InLine => (Some(AttemptState::Queued), None),
            Finding::Vacated => (Some(AttemptState::Vacated), None),
            Finding::Failed(_) if leaving => (Some(AttemptState::Vacated), None),
            Finding::Failed(fault) => self.blame(fault, placed),
        };
        let before = std::mem::replace(&mut self.state, verdict);
        feedback.filter(|_| before != self.state)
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

    fn blame(
        &self,
        Fault { reason, blame }: Fault,
        placed: bool,
    ) -> (Option<AttemptState>, Option<Feedback>) {
        let message = format!("Worker cluster {:?} {reason}.", self.cluster.name());
        let refusal = Refusal { reason: reason.into(), full: blame == Blame::Full };
        let refused =
            Feedback::Refused { refusal, alone: blame == Blame::Workload, silent: blame == Blame::Silence };
        let (setback, feedback) = match blame {
            Blame::Link => (Setback::WorkerLost, None),
            Blame::Outage => (Setback::FailedOnWorker, None),
            Blame::Lease => (Setback::Fenced, None),
            Blame::Cordon => (Setback::WorkerDrained, None),
            Blame::Nodes => (Setback::Unschedulable, Some(Feedback::Migrating)),
            Blame::Full => (Setback::EvictedOnWorker, Some(refused)),
            Blame::Silence | Blame::Shape | Blame::Workload => (Setback::FailedOnWorker, Some(refused)),
        };
        (
            Some(if placed { AttemptState::Lost(setback, message) } else { AttemptState::Refused(message) }),
            feedback,
        )
    }
}

fn find(home: &Workload, sighting: &Observation, limits: &Limits) -> Finding {
    let placed = home.status.placed_on().is_some();
    let presence = match sighting {
        Observation::Live(presence) => presence,
        Observation::Unreachable | Observation::Blind if limits.given_up => {
            return failed(Blame::Link, "has been given up as lost");
        }
        // Its lease is still being renewed, so it will not be fenced.
        Observation::Blind if placed && limits.fenced => return Finding::Nothing,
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
        Observation::Connecting => return Finding::Nothing,
        _ => return failed(Blame::Link, "is not connected"),
    };
    let inquiry = Inquiry { presence, limits };
    match (is_leaving(home), placed) {
        (true, _) if presence.offer.is_none() && !presence.remains => Finding::Vacated,
        (true, true) if presence.progress != Progress::Saved && !home.meta.deleting => {
            let limit =
                if presence.progress == Progress::Growing { FOR_STOPPING } else { FOR_SAVING_PROGRESS };
            failed_after(limit, Awaited::Progress, Blame::Silence, "did not stop it")
        }
        (true, _) => Finding::Nothing,
        (_, true) => inquiry.running(),
        _ if let Some(obstacle) = limits.obstacle => failed(Blame::Cordon, obstacle),
        _ if presence.unchecked && presence.offer.is_none() => Finding::Nothing,
        _ => match inquiry.on_offer(home.status.reservation().is_none()) {
            Finding::Accepted if limits.in_doubt => Finding::InLine,
            finding => finding,
        },
    }
}

#[cfg(test)]
mod tests;
