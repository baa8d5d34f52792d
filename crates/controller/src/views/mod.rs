//! Read-only views for the visibility API and the gauges. Each is a pure function of the controller's current state.

mod clusters;
mod explain;
mod gauges;
mod job_list;
mod jobs;
mod pod_location;
mod policies;
mod queues;

use std::collections::BTreeSet;

use roadstead_api::visibility::{Cause, ObjectName, QueuedKind};
use roadstead_engine::Engine;
use roadstead_model::cluster::{Key, Kind, Meta, Now, Writer};
use roadstead_model::messages::Reason;

pub use self::gauges::{CustomLabelValues, GAUGES, Sample};
pub use self::job_list::{JobFilter, JobOrder};
pub use self::jobs::{JobQuery, LookupError};
pub use self::pod_location::{PodLocation, PodSelector};
pub use self::queues::usage_summaries;
use crate::config_cache::ConfigCache;
use crate::reconcilers::Reconcilers;
use crate::workloads::Scheduler;

#[derive(Clone, Copy)]
pub struct StateView<'a> {
    pub(crate) state: &'a Reconcilers<'a>,
    scheduler: &'a Scheduler,
    cache: &'a ConfigCache,
    engine: &'a Engine,
    writer: &'a Writer,
    now: Now,
}

/// What a view may reveal. To one namespace, the others show only in the totals of queues and workers.
#[derive(Clone)]
pub enum ViewScope {
    Namespace(String),
    Cluster,
}

impl ViewScope {
    fn covers(&self, key: &Key) -> bool {
        match self {
            Self::Namespace(namespace) => key.namespace() == Some(namespace),
            Self::Cluster => true,
        }
    }
}

impl<'a> StateView<'a> {
    pub(crate) fn new(state: &'a Reconcilers<'a>, writer: &'a Writer, now: Now) -> Self {
        let scheduler = &state.scheduler;
        Self { state, scheduler, cache: scheduler.cache(), engine: scheduler.engine(), writer, now }
    }

    /// Returns the ClusterQueues that the LocalQueues in scope point to.
    fn cluster_queues_in(&self, scope: &ViewScope) -> BTreeSet<&'a str> {
        let in_scope = self.cache.local_queues.iter().filter(|(key, _)| scope.covers(key));
        in_scope.map(|(_, queue)| queue.spec.cluster_queue.as_str()).collect()
    }
}

fn queued_kind(Kind { api_version, name, plural }: Kind) -> QueuedKind {
    QueuedKind { api_version: api_version.into(), kind: name.into(), plural: plural.into() }
}

fn name_of(meta: &Meta) -> ObjectName {
    ObjectName {
        name: meta.key.name().into(),
        namespace: meta.key.namespace().map(String::from),
        creation_timestamp: Some(meta.created),
    }
}

fn cause(Reason { reason, message }: Reason) -> Cause {
    Cause { reason: reason.into(), message }
}
