//! What the layers above know about a Workload.

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_api::kueue::{
    AdoptedCopy, CheckState, PodSet, PodSetAssignment, PodSetUpdate, ReclaimablePods, Setback,
};
use roadstead_api::quantity::ResourceList;
use roadstead_engine::{Berths, Name, Place, Runs, Wishes};
use roadstead_model::messages::Reason;

/// The reason of a Workload that finished because its job was deleted.
pub const OWNER_GONE: &str = "OwnerNotFound";
/// The reason of one that finished because its job asks for something else.
pub const OUT_OF_SYNC: &str = "OutOfSync";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reports {
    pub job: JobReport,
    pub pods: PodReport,
    /// Why it may not be given quota now, beside what its job says.
    pub blocker: Option<Reason>,
    /// Its job cannot be seen now, so the lack of news of its pods means nothing.
    pub is_stale: bool,
    pub copy: CopyReport,
    pub attempt: Option<AttemptState>,
    /// What its worker has reserved for it, if anything.
    pub remote_usage: Option<Berths>,
    pub topology: Option<TopologyReport>,
    /// The answers of those admission checks that this controller carries out here.
    pub checks: Vec<CheckAnswer>,
}

/// What is known of the copy of a Workload's job on a worker.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum CopyReport {
    /// There is none that could have pods or a result to tell, or it has been given up.
    #[default]
    None,
    /// Its offer is still on the worker.
    Present,
    /// Its worker cannot be seen. Once that has lasted, there are words for the job's owner.
    OutOfReach(Option<String>),
    /// One runs or has run that the Workload does not record.
    Adoptable(Box<Adoption>),
}

/// A copy that is to become a Workload's placement.
#[derive(Clone, Debug, PartialEq)]
pub struct Adoption {
    pub cluster: Name,
    pub copy: AdoptedCopy,
    pub lease_seconds: Option<i64>,
    /// What the worker has admitted it with.
    pub assignments: Vec<PodSetAssignment>,
}

/// The pods that an operator has made under a Workload's reservation. It is empty for queued plain pods, which
/// are jobs themselves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodReport {
    /// By pod set, how many pods may be scheduled and have neither ended nor been deleted, or how many its
    /// children want if that is more. No count is 0.
    pub running: BTreeMap<String, i32>,
    /// Some pods are gated, since the admission does not cover them.
    pub has_gated: bool,
    /// By pod set, the most that one pod requests, if that is more than the admission covers.
    pub oversized: BTreeMap<String, ResourceList>,
    /// Some of the oversized pods are not gated, so they have to be charged whether or not there is quota.
    pub oversized_are_running: bool,
    /// All the pods that can still run are ready, though the job's status may not say so.
    pub are_ready: bool,
}

/// How the seats of a Workload that has quota differ from those that are stored. Each string is for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopologyReport {
    /// All its seats from now on. The words say why they have moved, if they have.
    Found(Arc<Place>, Option<String>),
    /// The nodes that were made for it do not hold it yet.
    Awaited(String),
    /// These nodes can take none of its pods, and no pod needs them now. None are listed once they have recovered.
    Unhealthy(Vec<Name>),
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
        Self { job, ..Self::default() }
    }

    /// How the Workload finishes. Quota follows pods, so the end of a job counts only once they have ended too.
    pub fn ending(&self) -> Option<Ending> {
        let may_run_unseen = self.job == JobReport::Gone && matches!(self.copy, CopyReport::OutOfReach(_));
        self.job.ending().filter(|_| self.pods.running.is_empty() && !may_run_unseen)
    }

    /// How many pods of a pod set the Workload has no need of now, if anything is known of its job.
    pub fn unneeded(&self, pod_set: &PodSet) -> Option<i32> {
        let by_job = match self.job.ending() {
            Some(_) if matches!(self.copy, CopyReport::OutOfReach(_)) => return None,
            Some(_) => pod_set.count,
            None => self
                .job
                .progress()?
                .reclaimable
                .iter()
                .find(|it| it.name == pod_set.name)
                .map_or(0, |it| it.count),
        };
        let running = self.pods.running.get(&pod_set.name).copied().unwrap_or(0);
        Some(by_job.min(pod_set.count.saturating_sub(running)).max(0))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum JobReport {
    /// The Workload was made by hand, or is an offer whose job has not come yet.
    #[default]
    None,
    /// Its job is of a kind that some other controller looks after.
    Foreign,
    /// It had a job, which is gone.
    Gone,
    Present {
        runs: Runs,
        constraints: Option<Arc<Wishes>>,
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
    /// It needs any pods again that it has given up quota for, and that are no longer `reclaimable`.
    pub wants_pods_back: bool,
    /// No dry run has shown yet that the API server of the cluster where it would start would allow that.
    pub start_is_unchecked: bool,
    /// Why the job cannot start now, whatever quota there is.
    pub blocker: Option<Reason>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub reason: &'static str,
    pub message: String,
}

/// The state of a Workload's present attempt on a worker cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AttemptState {
    /// The worker would admit the offer once the victims had left.
    Queued,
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

    pub fn constraints(&self) -> Option<&Arc<Wishes>> {
        match self {
            Self::Present { constraints: wishes, .. } => wishes.as_ref(),
            _ => None,
        }
    }

    pub fn progress(&self) -> Option<&Progress> {
        match self {
            Self::Present { progress, .. } => Some(progress),
            _ => None,
        }
    }

    /// Whether the job, by its own account, has no pods and will make none.
    pub fn is_stopped(&self) -> bool {
        matches!(self, Self::Gone | Self::Present { stopped: true, .. })
    }

    pub fn ending(&self) -> Option<Ending> {
        match self {
            Self::Gone => Some(Ending { reason: OWNER_GONE, message: "Its job no longer exists.".into() }),
            Self::Present { ended, .. } => ended.clone(),
            Self::None | Self::Foreign => None,
        }
    }
}
