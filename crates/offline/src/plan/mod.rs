//! `roadstead plan`: what the controller would do with some manifests. It runs the controller's own code, once.

mod inventory;

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::kueue::Admission;
use roadstead_controller::multikueue::ParsedSnapshot;
use roadstead_controller::workloads::{WorkloadReconciler, describe_preemptor, past_preemptions};
use roadstead_engine::{Engine, Event, Preemption, QuotaReservation, Settings, Workload};
use roadstead_model::cluster::Key;
use roadstead_model::messages::{self, Reason};
use roadstead_model::settings::settings;
use roadstead_model::workload::{admission, instant};

use self::inventory::Entry;
pub use self::inventory::Inventory;
use crate::manifests::{Manifests, Problems};

/// What a live manager knows of its workers, by name. Any other worker is assumed to have unlimited capacity.
pub type Workers = BTreeMap<String, ParsedSnapshot>;

/// What would happen to each Workload.
#[derive(Default)]
pub struct Plan {
    pub admitted: BTreeMap<Key, Admitted>,
    pub preempted: BTreeMap<Key, Explained>,
    pub pending: BTreeMap<Key, Explained>,
    /// How many Workloads already have quota.
    pub running: usize,
}

impl Plan {
    /// Leaves out the Workloads to which the same happens in `other`.
    pub fn retain_changes(&mut self, other: &Self) {
        let same_reason = |all: &BTreeMap<Key, Explained>, key: &Key, own: &Explained| {
            all.get(key).is_some_and(|it| it.reason.reason == own.reason.reason)
        };
        self.admitted.retain(|key, own| other.admitted.get(key) != Some(own));
        self.preempted.retain(|key, own| !same_reason(&other.preempted, key, own));
        self.pending.retain(|key, own| !same_reason(&other.pending, key, own));
    }
}

#[derive(PartialEq)]
pub struct Admitted {
    pub admission: Admission,
    /// The worker cluster to which it would be offered first.
    pub cluster: Option<String>,
    /// The admission checks that it would still have to pass.
    pub checks: Vec<String>,
    /// Whether the Workload must first wait for victims to stop.
    pub after_victims: bool,
}

pub struct Explained {
    /// The Workload's ClusterQueue, if it has one.
    pub queue: Option<String>,
    pub reason: Reason,
}

/// Runs one scheduling pass on the manifests. Returns no plan if they have errors.
pub fn plan(manifests: Manifests, workers: Workers, now: Timestamp) -> (Option<Plan>, Problems) {
    // A plan shows the final state, and `blockAdmission` only changes how long it takes to get there.
    let mut engine = Engine::new(Settings { block_admission: false, ..settings(&manifests.config) });
    let (inventory, problems) = Inventory::load(manifests, workers, now, |event| engine.apply(event));
    if !problems.errors.is_empty() {
        return (None, problems);
    }
    for (key, Entry { record, reports, position }) in &inventory.workloads {
        let mut workload = record.for_engine(reports, &inventory.cache, now);
        if let Some(Workload::Pending(waiting)) = &mut workload {
            waiting.queued_at.0 += position;
        }
        engine.apply(Event::Workload(key.0.clone(), workload));
    }
    for event in past_preemptions(inventory.workloads.values().map(|entry| &entry.record)) {
        engine.apply(event);
    }
    let outcome = engine.decide(instant(now));

    let admitted = |reservation: &QuotaReservation, after_victims| {
        let admission = admission(reservation, &engine);
        let checks = inventory.cache.checks_for(&admission).into_iter().map(String::from).collect();
        let cluster = reservation.placement.cluster.as_deref().map(String::from);
        (Key(reservation.workload.clone()), Admitted { admission, cluster, checks, after_victims })
    };
    let immediate = outcome.reservations.iter().map(|reservation| admitted(reservation, false));
    let deferred = engine
        .deferred_admissions()
        .map(|it| admitted(engine.whole_reservation(it).as_ref().unwrap_or(it), true));
    let mut plan = Plan {
        admitted: immediate.chain(deferred).collect(),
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
    fn preempted(&self, preemption: &Preemption) -> (Key, Explained) {
        let stored = |name: &str| self.workloads.get(name).map(|entry| &entry.record.stored);
        let admission = stored(&preemption.victim).and_then(|victim| victim.status.reservation());
        let queue = admission.map(|admission| admission.cluster_queue.clone());
        let preemptor = stored(&preemption.preemptor).map(describe_preemptor).unwrap_or_default();
        let reason = messages::preempted(preemption, &preemptor);
        (Key(preemption.victim.clone()), Explained { queue, reason })
    }

    fn pending(&self, Entry { record, reports, .. }: &Entry, engine: &Engine, now: Timestamp) -> Explained {
        let (key, cache) = (&record.stored.meta.key, &self.cache);
        let local_queue = cache.local_queues.get(&key.sibling(&record.stored.spec.queue_name));
        let reason = WorkloadReconciler { record, reports, cache, engine, now }.pending_reason();
        let reason = reason
            .unwrap_or_else(|| Reason::new("Deactivated", "The Workload is being deleted or deactivated."));
        Explained { queue: local_queue.map(|queue| queue.spec.cluster_queue.clone()), reason }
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
