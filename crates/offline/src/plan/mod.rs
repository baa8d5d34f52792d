//! What the controller would do with some manifests, worked out by the same parts, with no cluster.

mod inventory;

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::kueue::Admission;
use roadstead_controller::multikueue::Described;
use roadstead_controller::workloads::{WorkloadReconciler, describe_preemptor, past_preemptions};
use roadstead_engine::{Engine, Event, Preemption, Reservation, Settings, Workload};
use roadstead_model::cluster::Key;
use roadstead_model::messages;
use roadstead_model::messages::Reason;
use roadstead_model::settings::settings;
use roadstead_model::workload::{admission, instant};

use self::inventory::Entry;
pub use self::inventory::Inventory;
use crate::manifests::{Manifests, Problems};

/// What a manager knows of its workers, by their names. Any other is taken to have room for everything.
pub type Workers = BTreeMap<String, Described>;

/// By workload.
#[derive(Default)]
pub struct Plan {
    pub admitted: BTreeMap<Key, Admitted>,
    pub preempted: BTreeMap<Key, Explained>,
    pub pending: BTreeMap<Key, Explained>,
    /// How many hold quota already.
    pub running: usize,
}

pub struct Admitted {
    pub admission: Admission,
    /// The worker cluster to which it would be offered first.
    pub cluster: Option<String>,
    /// The admission checks that it would still have to pass.
    pub checks: Vec<String>,
    /// Whether it has to wait for others to stop.
    pub after_victims: bool,
}

pub struct Explained {
    /// Its ClusterQueue, if it has one.
    pub queue: Option<String>,
    pub words: Reason,
}

/// There is no plan if there are errors.
pub fn plan(manifests: Manifests, workers: Workers, now: Timestamp) -> (Option<Plan>, Problems) {
    // A plan shows where things settle, and starting one at a time only changes how long that takes.
    let mut engine = Engine::new(Settings { one_at_a_time: false, ..settings(&manifests.config) });
    let (inventory, problems) = Inventory::take(manifests, workers, now, |event| engine.apply(event));
    if !problems.errors.is_empty() {
        return (None, problems);
    }
    for (key, Entry { record, reports, place_in_files }) in &inventory.workloads {
        let mut workload = record.for_engine(reports, &inventory.cache, now);
        if let Some(Workload::Waiting(waiting)) = &mut workload {
            waiting.since.0 += place_in_files;
        }
        engine.apply(Event::Workload(key.0.clone(), workload));
    }
    for event in past_preemptions(inventory.workloads.values().map(|entry| &entry.record)) {
        engine.apply(event);
    }
    let outcome = engine.decide(instant(now));

    let now_and_later =
        outcome.reservations.iter().map(|each| (each, false)).chain(engine.holds().map(|each| (each, true)));
    let mut plan = Plan {
        admitted: now_and_later
            .map(|(reservation, later)| inventory.admitted(reservation, &engine, later))
            .collect(),
        preempted: outcome.preemptions.iter().map(|preemption| inventory.preempted(preemption)).collect(),
        ..Plan::default()
    };
    for (key, entry) in &inventory.workloads {
        if entry.record.stored.status.reservation().is_some() {
            plan.running += 1;
        } else if !plan.admitted.contains_key(key) {
            plan.pending.insert(key.clone(), inventory.pending(entry, &engine, now));
        }
    }
    plan.pending.extend(inventory.unqueued);
    (Some(plan), problems)
}

impl Inventory {
    fn admitted(&self, reservation: &Reservation, engine: &Engine, after_victims: bool) -> (Key, Admitted) {
        let admission = admission(reservation, engine);
        let checks = self.cache.checks_for(&admission).into_iter().map(String::from).collect();
        let cluster = reservation.place.cluster.as_deref().map(String::from);
        (Key(reservation.workload.clone()), Admitted { admission, cluster, checks, after_victims })
    }

    fn preempted(&self, preemption: &Preemption) -> (Key, Explained) {
        let stored = |name: &str| self.workloads.get(name).map(|entry| &entry.record.stored);
        let queue = stored(&preemption.victim).and_then(|victim| victim.status.reservation());
        let preemptor = stored(&preemption.preemptor).map(describe_preemptor).unwrap_or_default();
        let words = messages::preempted(preemption, &preemptor);
        (
            Key(preemption.victim.clone()),
            Explained { queue: queue.map(|each| each.cluster_queue.clone()), words },
        )
    }

    fn pending(&self, Entry { record, reports, .. }: &Entry, engine: &Engine, now: Timestamp) -> Explained {
        let (key, cache) = (&record.stored.meta.key, &self.cache);
        let local_queue = cache.local_queues.get(&key.sibling(&record.stored.spec.queue_name));
        let words = WorkloadReconciler { record, reports, cache, engine, now }.explanation();
        Explained {
            queue: local_queue.map(|queue| queue.spec.cluster_queue.clone()),
            words: words.unwrap_or_else(|| Reason::new("Deactivated", "It is being deleted or deactivated.")),
        }
    }
}

#[cfg(test)]
mod tests {
    use roadstead_model::fuzz::damaged;

    use super::*;

    const RACKS: &str = include_str!("../../../../examples/racks.yaml");
    const SINGLE_CLUSTER: &str = include_str!("../../../../examples/single-cluster.yaml");

    proptest::proptest! {
        #[test]
        fn planning_damaged_manifests_causes_no_panic(text in damaged(&[RACKS, SINGLE_CLUSTER])) {
            let mut manifests = Manifests::default();
            manifests.read("file", text.as_bytes(), "default");
            drop(plan(manifests, Workers::new(), Timestamp::UNIX_EPOCH));
        }
    }
}
