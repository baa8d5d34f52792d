//! The writes that follow from what home and the worker `east` store. The job and its Workload are both `team/train`.

use roadstead_model::cluster::{Change, Now, Object, WorkQueue};
use serde_json::{Value, json};

use super::*;
use crate::fixtures;
use crate::jobs::Jobs;
use crate::multikueue::worker::{Endpoint, Worker};
use crate::workloads::Scheduler;

/// Each kind of write, by what its `Debug` output contains.
const CREATE: Option<&str> = Some("Create(");
const DEACTIVATE: Option<&str> = Some(r#""active": Bool(false)"#);
const DELETE: Option<&str> = Some("Background");
const DELETE_AFTER_PODS: Option<&str> = Some("Foreground");

const RESERVED: &[&str] = &["QuotaReserved"];
const ADMITTED: &[&str] = &["QuotaReserved", "Admitted"];
const EVICTED: &[&str] = &["QuotaReserved", "Admitted", "Evicted"];
const FAILED: &[&str] = &["QuotaReserved", "Admitted", "Finished", "Failed"];

/// A Workload and its Job, in one cluster.
type Objects = [Option<Object>; 2];

/// Returns a Workload, and a Job that owns it. Both have these true conditions, and these annotations.
fn objects(conditions: &[&str], has_job: bool, annotations: Value, placement: Value) -> Objects {
    let time = Timestamp::UNIX_EPOCH;
    let conditions = Value::from_iter(conditions.iter().map(|type_| {
        json!({"type": type_, "status": "True", "reason": "Failed", "message": "", "lastTransitionTime": time})
    }));
    let template = json!({"spec": {"containers": [{"name": "main"}]}});
    let labels = json!({keys::QUEUE_NAME: "q", keys::PREBUILT_WORKLOAD: "train"});
    let owner =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "job", "controller": true});
    let job = json!({
        "metadata": {"namespace": "team", "name": "train", "uid": "job", "labels": labels, "annotations": annotations},
        "spec": {"suspend": true, "managedBy": keys::MULTIKUEUE, "template": template},
        "status": {"conditions": conditions},
    });
    let mut workload = json!({
        "metadata": {"namespace": "team", "name": "train", "uid": "workload", "annotations": annotations},
        "spec": {"podSets": [{"name": "main", "count": 1, "template": template}]},
        "status": {"admission": {"clusterQueue": "q"}, "conditions": conditions, "placement": placement},
    });
    workload["metadata"]["ownerReferences"] = Value::from_iter(has_job.then_some(owner));
    workload["status"]["nominatedClusterNames"] = json!(["east"]);
    let read = |manifest| fixtures::object(&manifest);
    [Some(read(workload)), has_job.then(|| read(job))]
}

/// Returns the home objects in an attempt that is placed on a cluster, or else offered to `east`.
fn home(conditions: &[&str], attempt: i64, cluster: Option<&str>) -> Objects {
    objects(conditions, true, json!({}), json!({"attempt": attempt, "cluster": cluster}))
}

/// Returns the offer of attempt 1 on `east`, and its copy if there is one.
fn east(conditions: &[&str], has_copy: bool) -> Objects {
    let annotations = json!({keys::HOME_WORKLOAD: "workload", keys::ATTEMPT: "1", keys::WORKER: "east"});
    objects(conditions, has_copy, annotations, Value::Null)
}

/// Returns the next write to the offer and to the copy, this many hours after every condition became true.
fn writes(
    [workload, job]: Objects,
    remote: Objects,
    policy: WritePolicy,
    hours: i64,
) -> [Option<&'static str>; 2] {
    let config = serde_json::from_value(json!({"integrations": {"frameworks": ["batch/job"]}})).unwrap();
    let (key, cluster, now) = (Key::new("team", "train"), Key::global("east"), Now::read());
    let change = |object: Option<Object>| {
        object.map_or(Change::Deleted(key.clone()), |new| Change::Applied(new.into()))
    };
    let (mut scheduler, mut jobs) = (Scheduler::new(&config), Jobs::new(&config));
    let (multikueue, queue) = (MultiKueue::default(), &mut WorkQueue::default());
    jobs.refresh_kinds(queue);
    jobs.observe(Kind::JOB, change(job), queue).unwrap();
    scheduler.observe_workload(key.clone(), workload.map(|object| object.into_stored().unwrap()));
    let mut worker = Worker::new(cluster.clone(), Endpoint::default(), Identity::default(), now);
    worker.watch_kind(jobs.catalog.watched(Kind::JOB).unwrap());
    for (kind, object) in [Kind::WORKLOAD, Kind::JOB].into_iter().zip(remote) {
        worker.observe(kind, change(object), now, queue).unwrap();
    }
    let home = ManagerView { scheduler: &scheduler, jobs: &jobs };
    let copies = multikueue.copies(&cluster, worker.last_view(), home);
    [Kind::WORKLOAD, Kind::JOB].map(|kind| {
        let write = copies.next_write(
            &key.of(kind),
            policy,
            &worker.connection.writer,
            Timestamp::constant(hours * 3600, 0),
        )?;
        let mut known = [CREATE, DEACTIVATE, DELETE, DELETE_AFTER_PODS].into_iter().flatten();
        known.find(|text| format!("{write:?}").contains(text)).or(Some("another write"))
    })
}

#[test]
fn offers_and_copies_follow_the_protocol() {
    let (here, offered) = (Some("east"), || home(RESERVED, 1, None));
    for (case, home, remote, expected) in [
        ("nominated", offered(), [None, None], [CREATE, None]),
        ("accepted, and not placed yet", offered(), east(ADMITTED, false), [None, None]),
        ("placed", home(ADMITTED, 1, here), east(ADMITTED, false), [None, CREATE]),
        ("placed, and not admitted there", home(ADMITTED, 1, here), east(RESERVED, false), [None, None]),
        ("placed elsewhere", home(ADMITTED, 1, Some("west")), east(ADMITTED, false), [DELETE, None]),
        ("running", home(ADMITTED, 1, here), east(ADMITTED, true), [None, None]),
        ("evicted", home(EVICTED, 1, here), east(ADMITTED, true), [None, DELETE_AFTER_PODS]),
        ("evicted, and its copy is gone", home(EVICTED, 1, here), east(ADMITTED, false), [DELETE, None]),
        ("an earlier attempt", home(ADMITTED, 2, here), east(ADMITTED, true), [None, DELETE_AFTER_PODS]),
        ("a stray without a job at home", [None, None], east(ADMITTED, true), [None, None]),
        ("a stray whose placement home has lost", offered(), east(ADMITTED, true), [None, None]),
    ] {
        assert_eq!(writes(home, remote, WritePolicy::Any, 0), expected, "{case}");
    }
}

#[test]
fn a_finished_copy_stays_for_a_day_and_its_offer_does_not() {
    for (hours, expected) in [(23, [DELETE, None]), (24, [DELETE, DELETE])] {
        assert_eq!(
            writes(home(FAILED, 1, Some("east")), east(FAILED, true), WritePolicy::Any, hours),
            expected
        );
    }
}

#[test]
fn a_write_policy_defers_creation_and_deletion() {
    use WritePolicy::{KeepCopy, NoCreation};
    let placed = |conditions| home(conditions, 1, Some("east"));
    assert_eq!(writes(home(RESERVED, 1, None), [None, None], NoCreation, 0), [None, None]);
    assert_eq!(writes(placed(ADMITTED), east(ADMITTED, false), NoCreation, 0), [None, None]);
    assert_eq!(writes(placed(EVICTED), east(ADMITTED, true), KeepCopy, 0), [DEACTIVATE, None]);
}
