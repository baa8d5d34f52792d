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
use roadstead_model::messages::Words;

pub use self::custom_labels::CustomValues;
pub use self::gauges::{GAUGES, Sample};
pub use self::jobs::{JobFilter, JobOrder, Unfound, Wanted};
pub use self::pod_location::{Trail, Whereabouts};
pub use self::queues::usage_summaries;
use crate::coverage::Coverage;
use crate::jobs::Jobs;
use crate::multikueue::{Fleet, Home};
use crate::pilots::Pilots;
use crate::provisioning::Provisioning;
use crate::topology::Nodes;
use crate::workloads::{Admission, CopyReport, JobReport, PodReport, Reports, Workload};

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub config: &'a Configuration,
    pub admission: &'a Admission,
    pub jobs: &'a Jobs,
    pub coverage: &'a Coverage,
    pub fleet: &'a Fleet,
    pub pilots: &'a Pilots,
    pub nodes: &'a Nodes,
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

impl<'a> Scene<'a> {
    pub fn home(&self) -> Home<'a> {
        Home { admission: self.admission, jobs: self.jobs }
    }

    pub fn job_state(&self, workload: &Workload) -> JobReport {
        let job = self.jobs.state(workload, self.admission, self.writer, self.now.time);
        self.fleet.with_answers(workload, job, self.home())
    }

    pub fn reports(&self, workload: &Workload, job: JobReport) -> Reports {
        let pods = match self.fleet.placed_offer(workload, self.home()) {
            Some(offer) => {
                let pods = self.admission.declared().pods_on_worker(workload, offer, self.now.time);
                PodReport {
                    are_ready: pods.are_ready || self.fleet.is_copy_ready(workload, self.home()),
                    ..pods
                }
            }
            None => self.coverage.report(workload, &job, self.admission),
        };
        let (unseen, copy) =
            (self.jobs.why_unseen(workload), self.fleet.copy_report(workload, &job, self.home()));
        Reports {
            pods,
            job,
            is_stale: unseen.is_some() || matches!(copy, CopyReport::OutOfReach(_)),
            obstacle: unseen.or_else(|| self.fleet.obstacle(workload)),
            copy,
            fleet: self.fleet.verdict(workload),
            berths: self.fleet.berths(workload, self.home()),
            seats: self.nodes.report(&workload.meta.key),
            checks: self.provisioning.answers(&workload.meta.key),
        }
    }

    /// Why a Workload waits for quota, if it does.
    pub fn why(&self, workload: &Workload) -> Option<Words> {
        let reports = self.reports(workload, self.job_state(workload));
        self.admission.situation(&workload.meta.key, &reports, self.now.time)?.explanation()
    }

    /// The ClusterQueues that the LocalQueues within reach feed.
    fn fed_queues(&self, reach: &Reach) -> BTreeSet<&'a str> {
        let within = self.admission.declared().local_queues.iter().filter(|(key, _)| reach.covers(key));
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

fn cause(Words { reason, message }: Words) -> Cause {
    Cause { reason: reason.into(), message }
}
