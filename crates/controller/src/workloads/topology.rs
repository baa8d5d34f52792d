//! What the engine is told of this cluster's nodes, and asked about seats on them.

use jiff::Timestamp;
use roadstead_engine::{Event, Needs, Place, Repair, Shape, Why};
use roadstead_model::cluster::Key;
use roadstead_model::queues::{exactly, toleration};

use super::{JobReport, Scheduler};

impl Scheduler {
    pub fn hear_of_nodes(&mut self, events: impl IntoIterator<Item = Event>) {
        events.into_iter().for_each(|event| self.engine.apply(event));
    }

    /// For a Workload that has waited for nodes to be made.
    pub fn find_seats(&mut self, key: &Key, now: Timestamp) -> Option<Result<Place, Why>> {
        let shape = self.shape_as_started(key, now)?;
        Some(self.engine.seat(&key.0, &shape))
    }

    pub fn repair_seats(&mut self, key: &Key, needs: Needs, now: Timestamp) -> Option<Repair> {
        let shape = self.shape_as_started(key, now)?;
        self.engine.repair(&key.0, &shape, needs)
    }

    /// With what its checks add to its pods.
    fn shape_as_started(&self, key: &Key, now: Timestamp) -> Option<Shape> {
        let record = self.workloads.get(key)?;
        let mut shape = record.shape(&JobReport::None, &self.cache, now).ok()?;
        for update in record.stored.status.admission_checks.iter().flat_map(|it| &it.pod_set_updates) {
            for pod_set in shape.pod_sets.iter_mut().filter(|it| *it.name == update.name) {
                pod_set.node_selector.extend(exactly(&update.node_selector));
                pod_set.tolerations.extend(update.tolerations.iter().map(toleration));
            }
        }
        Some(shape)
    }
}
