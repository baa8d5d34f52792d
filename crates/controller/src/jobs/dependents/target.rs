//! A job that another job may wait for. A group of pods counts as one job, which ends when its Workload does.

use jiff::Timestamp;
use roadstead_api::small_map::SmallMap;
use roadstead_api::time::Time;
use roadstead_api::visibility::{JobName, POD_GROUP};
use roadstead_engine::JobOutcome;
use roadstead_model::cluster::{Key, Kind, ObjectRef};

use super::WorkloadLookup;
use crate::jobs::Job;
use crate::workloads::Workload;
use crate::workloads::stored::completion;

#[derive(Clone)]
pub struct Target {
    /// The job, or the Workload of a group.
    pub object: ObjectRef,
    pub workload: Key,
    pub created: Time,
    pub labels: SmallMap,
    /// How the job has ended by itself, if it has.
    pub ending: Option<JobOutcome>,
    pub deleted_at: Option<Timestamp>,
}

fn outcome(reason: &str) -> JobOutcome {
    if reason == "Succeeded" { JobOutcome::Succeeded } else { JobOutcome::Failed }
}

impl Target {
    pub fn of(job: &Job, workloads: &dyn WorkloadLookup) -> Self {
        let workload = workloads.workload(&job.workload);
        if job.shares_workload() {
            return Self::of_group(&job.workload, workload, Some(job));
        }
        let by_workload = || Some(&*completion(&workload.filter(|it| job.owns(it))?.status)?.reason);
        Self {
            object: job.object(),
            workload: job.workload.clone(),
            created: job.meta.created,
            labels: job.meta.labels.clone(),
            ending: job.ended.as_ref().map(|ending| ending.reason).or_else(by_workload).map(outcome),
            deleted_at: job.meta.deleted_at(),
        }
    }

    pub fn of_group(key: &Key, workload: Option<&Workload>, pod: Option<&Job>) -> Self {
        let meta = pod.map(|pod| &pod.meta).or(workload.map(|workload| &workload.meta));
        Self {
            object: key.of(Kind::WORKLOAD),
            workload: key.clone(),
            created: meta.map(|meta| meta.created).unwrap_or_default(),
            labels: meta.map(|meta| meta.labels.clone()).unwrap_or_default(),
            ending: workload
                .and_then(|workload| completion(&workload.status))
                .map(|end| outcome(&end.reason)),
            deleted_at: workload.and_then(|workload| workload.meta.deleted_at()),
        }
    }

    pub(super) fn deleted(self, now: Timestamp) -> Self {
        Self { deleted_at: self.deleted_at.or(Some(now)), ..self }
    }

    /// A job that is deleted before its end counts as failed.
    pub fn outcome(&self) -> Option<JobOutcome> {
        self.ending.or(self.deleted_at.map(|_| JobOutcome::Failed))
    }

    pub fn kind(&self) -> &'static str {
        if self.object.kind == Kind::WORKLOAD { POD_GROUP } else { self.object.kind.name }
    }

    pub fn name(&self) -> String {
        JobName { kind: self.kind().into(), name: self.object.key.name().into() }.to_string()
    }
}
