//! Replays the decisions recorded from Kueue's scheduler in `tests/conformance`.

use std::collections::BTreeSet;

use roadstead_api::kueue::{WorkloadSpec, WorkloadStatus};
use roadstead_engine::{Engine, Event, Runs, Waiting, Workload};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::ignored::Ignored;
use super::{queues, workload};
use crate::cluster::{Object, Stored};

fn stored<S: serde::de::DeserializeOwned>(object: Object) -> Stored<S> {
    object.into_stored().unwrap()
}

/// What a manifest tells the engine, or `None` if it uses something that has no effect here.
fn event(manifest: &Value) -> Option<Event> {
    let object = Object::new(to_raw_value(manifest).unwrap()).unwrap();
    let (key, name) = (object.meta.key.clone(), object.meta.key.0.clone());
    Some(match manifest["kind"].as_str().unwrap() {
        "Namespace" => Event::Namespace(name, Some(queues::labels(&object.meta.labels))),
        "ResourceFlavor" => Event::Flavor(name, Some(queues::flavor(&stored(object).spec))),
        "Cohort" => Event::Cohort(name, Some(queues::cohort(&stored(object).spec))),
        "LocalQueue" => {
            Event::LocalQueue(queues::local_queue_id(&key), Some(queues::local_queue(&stored(object).spec)))
        }
        "ClusterQueue" => {
            let spec = Some(stored(object).spec).filter(|spec| Ignored::ignored(spec).is_empty())?;
            Event::Queue(name, Some(queues::cluster_queue(&spec, false)))
        }
        "Workload" => {
            let Stored::<WorkloadSpec, WorkloadStatus> { meta, spec, status } = object.into_stored().unwrap();
            if !spec.ignored().is_empty() || !status.reclaimable_pods.is_empty() {
                return None;
            }
            let shape = workload::shape(&key, &spec, Runs::Here)
                .ok()
                .filter(|_| spec.active && !status.is_finished());
            let waiting = shape.map(|shape| Waiting { shape, created: workload::instant(meta.created) });
            let holding = workload::holding(&key, &spec, &status);
            Event::Workload(name, holding.map(Workload::Holding).or(waiting.map(Workload::Waiting)))
        }
        _ => return None,
    })
}

/// The admissions of a case, in the form of its `expect.admitted`.
fn admitted(case: &Value) -> Option<Value> {
    let mut engine = Engine::default();
    for manifest in case["objects"].as_array().unwrap() {
        manifest.get("metadata")?;
        engine.apply(event(manifest)?);
    }
    let now: jiff::Timestamp = case["now"].as_str().unwrap().parse().unwrap();
    let reservations = engine.decide(workload::instant(now)).reservations;
    let entries = reservations.iter().map(|reservation| {
        let given = workload::admission(reservation).pod_set_assignments.into_iter();
        let pod_sets: Value =
            given.map(|each| (each.name, json!({"count": each.count, "flavors": each.flavors}))).collect();
        (reservation.workload.to_string(), json!({"clusterQueue": reservation.queue, "podSets": pod_sets}))
    });
    Some(entries.collect())
}

#[test]
fn every_case_within_our_features_agrees() {
    let (mut compared, mut disagreeing) = (0, BTreeSet::new());
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance")).unwrap() {
        for line in std::fs::read_to_string(file.unwrap().path()).unwrap().lines() {
            let case: Value = serde_json::from_str(line).unwrap();
            let Some(admitted) = admitted(&case) else { continue };
            compared += 1;
            if admitted != case["expect"]["admitted"] {
                disagreeing.insert(case["name"].to_string());
            }
        }
    }
    assert_eq!(disagreeing, BTreeSet::new());
    assert_eq!(compared, 207, "the number of cases that use no ignored setting");
}
