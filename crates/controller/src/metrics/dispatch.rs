//! The counters of offers to worker clusters, and of their outcomes.

use prometheus::{IntCounterVec, Result};

use super::series::Families;
use super::update::Update;
use super::{CLUSTER, QUEUE, REASON};

pub struct Dispatch {
    offered: IntCounterVec,
    placed: IntCounterVec,
    withdrawn: IntCounterVec,
    setbacks: IntCounterVec,
}

impl Dispatch {
    pub fn register(families: &mut Families) -> Result<Self> {
        let mut counter =
            |name, help, extra: &[&str]| families.counter(name, help, &[&[QUEUE, CLUSTER], extra].concat());
        Ok(Self {
            offered: counter("multikueue_workloads_dispatched_total", "Offers to a worker.", &[])?,
            placed: counter("multikueue_workloads_admitted_total", "Jobs placed on a worker.", &[])?,
            withdrawn: counter("roadstead_offers_withdrawn_total", "Offers that were withdrawn.", &[])?,
            setbacks: counter("roadstead_setbacks_total", "Jobs that had to leave their worker.", &[REASON])?,
        })
    }

    /// Counts an update. Only known workers get series, since an external dispatcher may nominate any name at all.
    pub fn record(&self, update: &Update, queue: &str, is_worker: impl Fn(&str) -> bool) {
        let (old, new) = (&update.old.status, &update.new.status);
        let count = |counter: &IntCounterVec, cluster: &str, extra: &[&str]| {
            if is_worker(cluster) {
                counter.with_label_values(&[&[queue, cluster], extra].concat()).inc();
            }
        };
        let is_new_attempt = old.attempt() != new.attempt();
        for cluster in &new.nominated_cluster_names {
            if is_new_attempt || !old.nominated_cluster_names.contains(cluster) {
                count(&self.offered, cluster, &[]);
            }
        }
        for cluster in &old.nominated_cluster_names {
            if is_new_attempt || new.destinations().all(|destination| destination != cluster) {
                count(&self.withdrawn, cluster, &[]);
            }
        }
        let [old_setback, setback] = [old, new].map(|status| status.placement.as_ref()?.setback);
        match (old.placed_on(), new.placed_on(), setback.filter(|_| old_setback.is_none())) {
            (None, Some(cluster), _) => count(&self.placed, cluster, &[]),
            (Some(cluster), _, Some(setback)) => count(&self.setbacks, cluster, &[&format!("{setback:?}")]),
            _ => {}
        }
    }
}
