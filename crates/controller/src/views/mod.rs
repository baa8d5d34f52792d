//! Live answers for people: pure functions of what the controller knows at one moment.

mod clusters;
mod custom_labels;
mod explain;
mod gauges;
mod jobs;
mod pending;
mod pod_location;
mod queues;
mod workload_counts;

use std::collections::BTreeSet;

use roadstead_api::config::Configuration;
use roadstead_api::visibility::{Cause, Name};
use roadstead_model::cluster::{Key, Meta, Now, Writer};
use roadstead_model::messages::Reason;

pub use self::custom_labels::CustomValues;
pub use self::gauges::{GAUGES, Sample};
pub use self::jobs::{JobFilter, JobOrder, Unfound, Wanted};
pub use self::pod_location::{PodLocation, PodSelector};
pub use self::queues::usage_summaries;
use crate::coverage::Coverage;
use crate::jobs::Jobs;
use crate::multikueue::{ManagerView, MultiKueue};
use crate::pilots::Pilots;
use crate::provisioning::Provisioning;
use crate::topology::Topology;
use crate::workloads::{CopyReport, JobReport, PodReport, Reports, Scheduler, Workload};

#[derive(Clone, Copy)]
pub struct StateView<'a> {
    pub config: &'a Configuration,
    pub scheduler: &'a Scheduler,
    pub jobs: &'a Jobs,
    pub coverage: &'a Coverage,
    pub fleet: &'a MultiKueue,
    pub pilots: &'a Pilots,
    pub nodes: &'a Topology,
    pub provisioning: &'a Provisioning,
    pub writer: &'a Writer,
    pub now: Now,
}

/// What an answer may tell of. To one namespace, the others show only in the totals of queues and workers.
#[derive(Clone)]
pub enum Reach {
    Namespace(String),
    Cluster,
}

impl Reach {
    fn covers(&self, key: &Key) -> bool {
        match self {
            Self::Namespace(namespace) => key.namespace() == Some(namespace),
            Self::Cluster => true,
        }
    }
}

impl<'a> StateView<'a> {
    pub fn home(&self) -> ManagerView<'a> {
        ManagerView { scheduler: self.scheduler, jobs: self.jobs }
    }

    pub fn job_state(&self, workload: &Workload) -> JobReport {
        let job = self.jobs.report(workload, self.scheduler, self.writer, self.now.time);
        self.fleet.with_answers(workload, job, self.home())
    }

    pub fn reports(&self, workload: &Workload, job: JobReport) -> Reports {
        let pods = match self.fleet.placed_offer(workload, self.home()) {
            Some(offer) => {
                let pods = self.scheduler.cache().pods_on_worker(workload, offer, self.now.time);
                PodReport {
                    are_ready: pods.are_ready || self.fleet.is_copy_ready(workload, self.home()),
                    ..pods
                }
            }
            None => self.coverage.report(workload, &job, self.scheduler),
        };
        let (unseen, copy) =
            (self.jobs.why_unseen(workload), self.fleet.copy_report(workload, &job, self.home()));
        Reports {
            pods,
            job,
            is_stale: unseen.is_some() || matches!(copy, CopyReport::OutOfReach(_)),
            blocker: unseen.or_else(|| self.fleet.blocker(workload)),
            copy,
            attempt: self.fleet.attempt_state(workload),
            remote_usage: self.fleet.remote_usage(workload, self.home()),
            topology: self.nodes.report(&workload.meta.key),
            checks: self.provisioning.answers(&workload.meta.key),
        }
    }

    /// Why a Workload waits for quota, if it does.
    pub fn why(&self, workload: &Workload) -> Option<Reason> {
        let reports = self.reports(workload, self.job_state(workload));
        self.scheduler.reconciler(&workload.meta.key, &reports, self.now.time)?.explanation()
    }

    /// The ClusterQueues that the LocalQueues within reach feed.
    fn fed_queues(&self, reach: &Reach) -> BTreeSet<&'a str> {
        let within = self.scheduler.cache().local_queues.iter().filter(|(key, _)| reach.covers(key));
        within.map(|(_, queue)| queue.spec.cluster_queue.as_str()).collect()
    }
}

fn name_of(meta: &Meta) -> Name {
    Name {
        name: meta.key.name().into(),
        namespace: meta.key.namespace().map(String::from),
        creation_timestamp: Some(meta.created),
    }
}

fn cause(Reason { reason, message }: Reason) -> Cause {
    Cause { reason: reason.into(), message }
}
