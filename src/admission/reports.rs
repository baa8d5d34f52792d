//! What the layers above know about a Workload.

use std::sync::Arc;

use roadstead_api::kueue::{CheckState, PodSetUpdate, ReclaimablePods, Setback};
use roadstead_engine::{Berths, Name, Place, Runs, Wishes};

/// The reason of a Workload that finished because its job was deleted.
pub const OWNER_GONE: &str = "OwnerNotFound";
/// The reason of one that finished because its job asks for something else.
pub const OUT_OF_SYNC: &str = "OutOfSync";

#[derive(Clone, Debug, PartialEq)]
pub struct Reports {
    pub job: JobReport,
    pub fleet: Option<Verdict>,
    /// What its worker has reserved for it, if anything.
    pub berths: Option<Berths>,
    pub seats: Option<SeatReport>,
    /// The answers of those admission checks that this controller carries out here.
    pub checks: Vec<CheckAnswer>,
}

/// How the seats of a Workload that has quota differ from those that are stored. Each has words for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SeatReport {
    /// All its seats from now on. The words say why they have moved, if they have.
    Found(Arc<Place>, Option<String>),
    /// The nodes that were made for it do not hold it yet.
    Awaited(String),
    /// A pod has lost its node, and no other will do.
    Lost(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CheckAnswer {
    pub check: String,
    pub state: CheckState,
    pub message: String,
    pub requeue_after_seconds: Option<i32>,
    pub pod_set_updates: Vec<PodSetUpdate>,
}

impl Reports {
    /// Nothing but this is known.
    pub fn of(job: JobReport) -> Self {
        Self { job, fleet: None, berths: None, seats: None, checks: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobReport {
    /// The Workload was made by hand, or is an offer whose job has not come yet.
    None,
    /// Its job is of a kind that some other controller looks after.
    Foreign,
    /// It had a job, which is gone.
    Gone,
    Present {
        runs: Runs,
        wishes: Option<Arc<Wishes>>,
        /// It is held, as its owner wrote it, and has no pods.
        stopped: bool,
        ended: Option<Ending>,
        progress: Progress,
    },
}

/// How a job's pods are doing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    /// All that should be running are ready.
    pub ready: bool,
    /// Those of its Workload's pods that it will never need again.
    pub reclaimable: Vec<ReclaimablePods>,
    /// It is a group of pods that has lost some.
    pub awaits_replacements: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub reason: &'static str,
    pub message: String,
}

/// The state of a Workload's present attempt on a worker cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The worker would admit the offer once the victims had left.
    InLine,
    /// This worker has admitted the offer.
    Accepted(Name),
    /// The offer failed before any job was copied.
    Refused(String),
    /// The job was placed, and cannot go on there.
    Lost(Setback, String),
    /// After an eviction, the copy is gone or has been given up.
    Vacated,
}

impl JobReport {
    pub fn runs(&self) -> Runs {
        match self {
            Self::Present { runs, .. } => *runs,
            _ => Runs::Here,
        }
    }

    pub fn wishes(&self) -> Option<&Arc<Wishes>> {
        match self {
            Self::Present { wishes, .. } => wishes.as_ref(),
            _ => None,
        }
    }

    pub fn progress(&self) -> Option<&Progress> {
        match self {
            Self::Present { progress, .. } => Some(progress),
            _ => None,
        }
    }

    /// Whether it is certain that no pod of it is left for us to wait for.
    pub fn is_stopped(&self) -> bool {
        matches!(self, Self::None | Self::Gone | Self::Present { stopped: true, .. })
    }

    pub fn ending(&self) -> Option<Ending> {
        match self {
            Self::Gone => Some(Ending { reason: OWNER_GONE, message: "Its job no longer exists.".into() }),
            Self::Present { ended, .. } => ended.clone(),
            Self::None | Self::Foreign => None,
        }
    }
}
