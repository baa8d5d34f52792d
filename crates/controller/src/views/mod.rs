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

use roadstead_api::visibility::{Cause, Name};
use roadstead_model::cluster::{Key, Meta, Now, Writer};
use roadstead_model::messages::Reason;

pub use self::custom_labels::CustomValues;
pub use self::gauges::{GAUGES, Sample};
pub use self::jobs::{JobFilter, JobOrder, Unfound, Wanted};
pub use self::pod_location::{PodLocation, PodSelector};
pub use self::queues::usage_summaries;
use crate::reconcilers::Reconcilers;
use crate::workloads::Scheduler;

#[derive(Clone, Copy)]
pub struct StateView<'a> {
    pub(crate) state: &'a Reconcilers<'a>,
    scheduler: &'a Scheduler,
    writer: &'a Writer,
    now: Now,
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
    pub(crate) fn new(state: &'a Reconcilers<'a>, writer: &'a Writer, now: Now) -> Self {
        Self { state, scheduler: &state.scheduler, writer, now }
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
