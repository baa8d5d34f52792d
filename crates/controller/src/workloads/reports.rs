//! What the other reconcilers report about a Workload: its job, pods, copy on a worker, topology and checks.

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_api::kueue::{
    AdoptedCopy, CheckState, DependencyRecord, PodSet, PodSetAssignment, PodSetUpdate, ReclaimablePods,
    Setback,
};
use roadstead_api::quantity::ResourceList;
use roadstead_engine::{CapacityAmounts, ClusterConstraints, Dependencies, Name, Placement, Runs};
use roadstead_model::cluster::Key;
use roadstead_model::messages::Reason;

use super::slices::SliceRole;

/// The reason of a Workload that finished because its job was deleted.
pub const OWNER_NOT_FOUND: &str = "OwnerNotFound";
/// The reason of a Workload that finished because it no longer matches its job.
pub const OUT_OF_SYNC: &str = "OutOfSync";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reports {
    pub job: JobReport,
    pub pods: PodReport,
    pub slice: SliceRole,
    /// Why the Workload may not reserve quota now. The job's own report may give another reason.
    pub blocker: Option<Reason>,
    /// Says which claim for devices is larger than the Workload's charge, if one is.
    pub oversized_claim: Option<String>,
    /// The job cannot be observed now, so its pods may have changed without a report.
    pub is_stale: bool,
    pub copy: CopyReport,
    pub attempt: Option<AttemptState>,
    /// What the worker has reserved for the Workload, if anything.
    pub remote_usage: Option<CapacityAmounts>,
    pub topology: Option<TopologyReport>,
    /// The new states of the admission checks that this controller implements for this cluster.
    pub checks: Vec<CheckUpdate>,
}

/// What is known of the copy of a Workload's job on a worker.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum CopyReport {
    /// No copy could have pods or a result to report, or the copy has been abandoned.
    #[default]
    None,
    /// The offer is still on the worker.
    Present,
    /// The worker is unreachable. The message for the job's owner is `None` until the outage has lasted a while.
    Unreachable(Option<String>),
    /// A copy runs or has run, but the Workload has no record of it.
    Adoptable(Box<Adoption>),
}

/// A copy that was found on a worker, and is to be recorded as a Workload's placement.
#[derive(Clone, Debug, PartialEq)]
pub struct Adoption {
    pub cluster: Name,
    pub copy: AdoptedCopy,
    pub lease_seconds: Option<i64>,
    /// The flavors and quota with which the worker has admitted the copy.
    pub assignments: Vec<PodSetAssignment>,
}

/// The pods that an operator has created under a Workload's reservation. The report is empty for plain pods, which are
/// jobs themselves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodReport {
    /// For each pod set, the number of schedulable pods that have neither ended nor been deleted, or the number that
    /// child jobs need if that is greater. No count is 0.
    pub running: BTreeMap<String, i32>,
    /// For each pod set of an elastic job on a worker, the count that the worker has admitted or may yet admit.
    pub offered: BTreeMap<String, i32>,
    /// Some pods are gated, since the admission does not cover them.
    pub has_gated: bool,
    /// For each pod set, the largest request of one pod, if that is more than the admission covers.
    pub oversized: BTreeMap<String, ResourceList>,
    /// Some of the oversized pods are not gated, so they have to be charged whether or not there is quota.
    pub oversized_are_running: bool,
    /// All the pods that can still run are ready, though the job's status may not say so.
    pub are_ready: bool,
}

/// How the topology assignments of a Workload with quota differ from the stored ones. Each string is a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopologyReport {
    /// All the assignments from now on, and why they have changed if they replace earlier ones.
    Assigned(Arc<Placement>, Option<String>),
    /// The pods do not fit yet on the nodes that were provisioned for them.
    WaitingForNodes(String),
    /// These assigned nodes can run no pods, and no pod needs them now. The list is empty once they have recovered.
    Unhealthy(Vec<Name>),
    /// A pod has lost its node, and there is no replacement.
    NodeLost(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CheckUpdate {
    pub check: String,
    pub state: CheckState,
    pub message: String,
    pub requeue_after_seconds: Option<i32>,
    pub pod_set_updates: Vec<PodSetUpdate>,
}

impl Reports {
    /// Returns the reports for a Workload of which only the job is known.
    pub fn of(job: JobReport) -> Self {
        Self { job, ..Self::default() }
    }

    /// Returns how the Workload finishes. Quota follows pods, so a job's end counts only once its pods have ended too.
    pub fn ending(&self) -> Option<Ending> {
        let may_run_unseen =
            self.job == JobReport::Deleted && matches!(self.copy, CopyReport::Unreachable(_));
        self.slice
            .ending()
            .or_else(|| self.job.ending().filter(|_| self.pods.running.is_empty() && !may_run_unseen))
    }

    /// Returns how many pods of a pod set are not needed now, or `None` if the job's state is unknown.
    pub fn unneeded_pods(&self, pod_set: &PodSet) -> Option<i32> {
        let by_job = match self.job.ending() {
            Some(_) if matches!(self.copy, CopyReport::Unreachable(_)) => return None,
            Some(_) => pod_set.count,
            None => {
                let reclaimable = &self.job.progress()?.reclaimable;
                reclaimable.iter().find(|pods| pods.name == pod_set.name).map_or(0, |pods| pods.count)
            }
        };
        let running = self.pods.running.get(&pod_set.name).copied().unwrap_or(0);
        Some(by_job.min(pod_set.count.saturating_sub(running)).max(0))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum JobReport {
    /// The Workload was created by hand, or is an offer whose job has not been copied yet.
    #[default]
    None,
    /// Another controller manages the job's kind.
    Unmanaged,
    /// The job has been deleted.
    Deleted,
    Present {
        runs: Runs,
        constraints: Option<Arc<ClusterConstraints>>,
        /// The job is suspended, is restored to what its owner wrote, and has no pods.
        stopped: bool,
        ended: Option<Ending>,
        progress: JobProgress,
    },
}

/// What a job reports about its pods and its ability to start.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobProgress {
    /// All the pods that should be running are ready.
    pub ready: bool,
    /// The pods that the job will never need again.
    pub reclaimable: Vec<ReclaimablePods>,
    /// The job is a pod group that has lost some pods.
    pub awaits_replacements: bool,
    /// The job needs back the quota of any pods that were reclaimed and are no longer in `reclaimable`.
    pub needs_reclaimed_pods: bool,
    /// No dry run has shown yet that the API server of the target cluster would let the job start.
    pub needs_dry_run: bool,
    /// Why the job cannot start now, whatever quota there is.
    pub blocker: Option<Reason>,
    /// For each pod set, the pod sets that complete before it starts, as one bit for each index. Empty if there are none.
    pub stages: Vec<u32>,
    /// Set while an elastic job runs.
    pub size: Option<Box<ElasticSize>>,
    /// The Reservation that the job asks for.
    pub reservation: Option<Name>,
    /// Set until the job's dependencies have been met.
    pub dependencies: Option<Arc<DependencyReport>>,
}

/// The jobs that a job waits for.
#[derive(Debug, Default, PartialEq)]
pub struct DependencyReport {
    pub dependencies: Arc<Dependencies>,
    /// What the Workload's status is to record of them.
    pub records: Vec<DependencyRecord>,
    /// The job is a pod that its parent would create again and again if it failed, so it goes on waiting.
    pub is_recreated: bool,
}

/// The size that a running elastic job asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct ElasticSize {
    pub pod_sets: Vec<PodSetSize>,
    /// The job is edited to shrink it for a preemptor, and its operator then removes the pods.
    pub limits_own_pods: bool,
    /// The child that is to replace the one that runs, during an upgrade.
    pub new_child: Option<Key>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodSetSize {
    pub name: String,
    pub wanted: i32,
    /// As `wanted`, but no more than the work that is left.
    pub needed: i32,
    /// The fewest pods to which preemptors may shrink the pod set, if they may shrink it.
    pub min: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub reason: &'static str,
    pub message: String,
}

/// The state of a Workload's current attempt on a worker cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AttemptState {
    /// The worker has queued the offer, and would admit it once the victims had exited.
    Queued,
    /// This worker has admitted the offer.
    Accepted(Name),
    /// The offer failed before any job was copied.
    Refused(String),
    /// The job was placed, and cannot continue on its worker.
    Lost(Setback, String),
    /// After an eviction, the copy is deleted or has been abandoned.
    CopyRemoved,
}

impl JobReport {
    pub fn runs(&self) -> Runs {
        if let Self::Present { runs, .. } = self { *runs } else { Runs::Here }
    }

    pub fn constraints(&self) -> Option<&Arc<ClusterConstraints>> {
        if let Self::Present { constraints, .. } = self { constraints.as_ref() } else { None }
    }

    pub fn progress(&self) -> Option<&JobProgress> {
        if let Self::Present { progress, .. } = self { Some(progress) } else { None }
    }

    /// Returns the pod sets of a running elastic job, or none for any other job.
    pub fn sizes(&self) -> &[PodSetSize] {
        self.progress().and_then(|progress| progress.size.as_ref()).map_or(&[], |size| &size.pod_sets)
    }

    pub fn dependencies(&self) -> Option<&DependencyReport> {
        self.progress()?.dependencies.as_deref()
    }

    /// See [`JobProgress::stages`].
    pub fn stages(&self) -> &[u32] {
        self.progress().map_or(&[], |progress| &progress.stages)
    }

    /// True if the job reports that it has no pods and will create none.
    pub fn is_stopped(&self) -> bool {
        matches!(self, Self::Deleted | Self::Present { stopped: true, .. })
    }

    pub fn ending(&self) -> Option<Ending> {
        match self {
            Self::Deleted => Some(Ending { reason: OWNER_NOT_FOUND, message: "The job was deleted.".into() }),
            Self::Present { ended, .. } => ended.clone(),
            Self::None | Self::Unmanaged => None,
        }
    }
}
