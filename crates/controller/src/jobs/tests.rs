//! Table tests of the job reconciler and of pod groups: objects go in, and the next write or the state comes out.

use roadstead_model::cluster::{Action, Command, Connection, Now, Write, Writer};
use serde_json::{Value, json};

use super::*;
use crate::fixtures::object;
use crate::workloads::{OUT_OF_SYNC, OWNER_NOT_FOUND};

const TIME: &str = "2026-01-01T00:00:00Z";

/// Returns `base` with each merge patch applied.
fn with(mut base: Value, patches: &[&Value]) -> Value {
    patches.iter().for_each(|patch| json_patch::merge(&mut base, patch));
    base
}

fn metadata(name: &str) -> Value {
    json!({"namespace": "team", "name": name, "uid": name, "labels": {keys::QUEUE_NAME: "main"}})
}

fn template() -> Value {
    json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}]}})
}

fn workload(name: &str, pods: usize, metadata_patch: Value) -> Value {
    let topology = json!({"podIndexLabel": "batch.kubernetes.io/job-completion-index"});
    let pod_set = json!({"name": "main", "count": pods, "template": template(), "topologyRequest": topology});
    let spec = json!({"queueName": "main", "podSets": [pod_set]});
    json!({"metadata": with(metadata(name), &[&metadata_patch]), "spec": spec})
}

/// Returns a patch that gives a Workload quota and these true conditions.
fn reserved(conditions: &[&str]) -> Value {
    let condition =
        |type_| json!({"type": type_, "status": "True", "reason": "Test", "lastTransitionTime": TIME});
    let conditions = Vec::from_iter(["QuotaReserved"].iter().chain(conditions).map(condition));
    let admission = json!({"clusterQueue": "team", "podSetAssignments": [{"name": "main"}]});
    json!({"status": {"admission": admission, "conditions": conditions}})
}

/// Observes the jobs and their Workload, and reconciles that Workload once.
fn reconcile(
    kind: Kind,
    manifests: &[Value],
    key: &Key,
    workload: Option<&Value>,
) -> (Jobs, Scheduler, Writer) {
    let (config, now, work_queue) = (Configuration::default(), Now::read(), &mut WorkQueue::default());
    let (mut jobs, mut scheduler) = (Jobs::new(&config), Scheduler::new(&config));
    let mut writer = Connection::open([], now).writer;
    jobs.refresh_kinds(work_queue);
    jobs.set_access(kind, &Ok(()), &scheduler, work_queue);
    for manifest in manifests {
        jobs.observe(kind, Change::Applied(object(manifest).into()), work_queue).unwrap();
    }
    scheduler.observe_workload(key.clone(), workload.map(|json| object(json).into_stored().unwrap()));
    jobs.reconcile(key, &scheduler, &mut writer, now.time, work_queue);
    (jobs, scheduler, writer)
}

/// Returns an object as a write leaves it, or `"deleted"`.
fn apply(write: Write, mut stored: Value) -> Value {
    let mut connection = Connection::open([], Now::read());
    connection.writer.schedule_if_needed(Key::new("team", "any").of(Kind::JOB), |_, _| Some(write.clone()));
    connection.writer.flush(|_, _| Some(write.clone()));
    let Command::Send(request) = connection.take_commands().remove(0) else { panic!("nothing was sent") };
    match request.action {
        Action::Create(patch) | Action::Merge(patch) => json_patch::merge(&mut stored, &patch),
        Action::Patch { operations, .. } => {
            let patch: json_patch::Patch = serde_json::from_value(operations.into()).unwrap();
            json_patch::patch(&mut stored, &patch).unwrap();
        }
        Action::Delete(_) => stored = "deleted".into(),
        other => panic!("unexpected write {other:?}"),
    }
    stored
}

#[test]
fn a_job_and_its_workload_get_the_next_write_of_their_life_cycle() {
    let job = json!({"metadata": metadata("a"), "spec": {"suspend": true, "template": template()}});
    let admission_metadata =
        json!({"annotations": {keys::WORKLOAD: "any", keys::ADMITTED_REQUESTS: "cpu=1"}});
    let started = json!({"spec": {"template": {"metadata": admission_metadata}}});
    let (running, active) = (json!({"spec": {"suspend": false}}), json!({"status": {"active": 1}}));
    let (larger, remote) =
        (json!({"spec": {"parallelism": 2}}), json!({"spec": {"managedBy": keys::MULTIKUEUE}}));
    let gated = json!({"spec": {"schedulingGates": [{"name": keys::ADMISSION_GATE}]}});
    let pod_metadata =
        json!({"metadata": {"labels": {keys::MANAGED: "true"}, "annotations": {keys::ROLE: "x"}}});
    let pod = with(
        json!({"metadata": metadata("a"), "status": {"phase": "Pending"}}),
        &[&template(), &pod_metadata],
    );
    let terminating = json!({"status": {"conditions": [{"type": "TerminationTarget", "status": "True"}]}});
    let (pending, admitted, evicted) =
        (json!({}), reserved(&["Admitted"]), reserved(&["Admitted", "Evicted"]));
    let placed = with(admitted.clone(), &[&json!({"status": {"clusterName": "worker"}})]);
    let copy =
        Job::read(kinds::named("Job").unwrap(), object(&with(job.clone(), &[&active]))).unwrap().unwrap();
    let at = |pointer, value| Some((pointer, value));

    #[rustfmt::skip]
    let cases = [
        ("create", &job, vec![], None, at("/workload/spec/podSets/0/count", json!(1))),
        ("wait for quota", &job, vec![], Some(&pending), None),
        ("start", &job, vec![], Some(&admitted), at("/job/spec/suspend", json!(false))),
        ("keep running", &job, vec![&started, &running], Some(&admitted), None),
        ("suspend", &job, vec![&started, &running], Some(&evicted), at("/job/spec/suspend", json!(true))),
        ("no Workload", &job, vec![&started, &running], None, at("/job/spec/suspend", json!(true))),
        ("wait for pods", &job, vec![&started, &active], Some(&evicted), None),
        ("restore", &job, vec![&started], Some(&evicted), at("/job/spec/template", template())),
        ("update", &job, vec![&larger], Some(&pending), at("/workload/spec/podSets/0/count", json!(2))),
        ("replace", &job, vec![&larger], Some(&admitted), at("/workload", json!("deleted"))),
        ("wait for a placement", &job, vec![&remote], Some(&admitted), None),
        ("mirror", &job, vec![&remote, &started, &running], Some(&placed), at("/job/status/active", json!(1))),
        ("ungate", &pod, vec![&gated], Some(&admitted), at("/job/spec", template()["spec"].clone())),
        ("mark a pod", &pod, vec![], Some(&evicted), at("/job/status/conditions/0/type", json!("TerminationTarget"))),
        ("delete a pod", &pod, vec![&terminating], Some(&evicted), at("/job", json!("deleted"))),
    ];
    for (case, base, patches, status, expected) in cases {
        let (kind, manifest) =
            (if *base == pod { Kind::POD } else { Kind::JOB }, with(base.clone(), &patches));
        let key = Key::new("team", &workload::workload_name(kind, &object(&manifest).meta, None));
        let owner = json!({"ownerReferences": [Owner::new(kind, &object(&manifest).meta)]});
        let stored = status.map(|status| with(workload(key.name(), 1, owner), &[status]));
        let (jobs, scheduler, writer) =
            reconcile(kind, std::slice::from_ref(&manifest), &key, stored.as_ref());
        let job = jobs.referring_to(&key).next().unwrap();
        let remote = if status == Some(&placed) { RemoteJob::Copy(&copy) } else { RemoteJob::Unknown };
        let to_job = jobs.job_writes(job, &scheduler, remote, Now::read().time).next();
        let to_workload = jobs.workload_write(&key, &scheduler, &writer);
        assert_eq!(to_job.iter().chain(&to_workload).count(), expected.iter().count(), "{case}");
        let after = json!({
            "job": to_job.map(|write| apply(write, manifest)),
            "workload": to_workload.map(|write| apply(write, stored.unwrap_or_default())),
        });
        if let Some((pointer, value)) = expected {
            assert_eq!(after.pointer(pointer), Some(&value), "{case}");
        }
    }
}

/// Returns a pod of the group of two. `traits` lists how it differs from a gated pod that owns the Workload.
fn group_pod(name: &str, traits: &str) -> Value {
    let has = |word| traits.contains(word);
    let annotations = json!({
        keys::GROUP_NAME: "duet", keys::GROUP_SIZE: "2", keys::ROLE: if has("other-role") { "other" } else { "main" },
        keys::RETRIABLE: has("final").then_some("false"),
    });
    let metadata_patch = json!({
        "labels": {keys::MANAGED: "true"}, "annotations": annotations, "finalizers": [keys::MANAGED],
        "deletionTimestamp": has("deleting").then(|| Now::read().time),
    });
    let phase = ["Running", "Succeeded", "Failed"].into_iter().find(|phase| has(phase));
    let gates = phase.is_none().then(|| json!([{"name": keys::ADMISSION_GATE}]));
    let patch =
        json!({"metadata": metadata_patch, "spec": {"schedulingGates": gates}, "status": {"phase": phase}});
    with(json!({"metadata": metadata(name)}), &[&template(), &patch])
}

#[test]
fn each_pod_of_a_group_has_a_membership_and_the_group_ends_when_its_pods_do() {
    for (pods, expected_memberships, expected_ending) in [
        (&["", ""][..], "Runnable Runnable", None),
        (&["", "new"], "Assigned Assigned", None),
        (&["Running", "Running", "new"], "Runnable Runnable Excess", None),
        (&["Running", "Running", "new other-role"], "Runnable Runnable Unmatched", None),
        (&["Running", "Failed"], "Runnable Retained", None),
        (&["Running", "Failed", "new"], "Runnable - Runnable", None),
        (&["Running", "Running deleting", "new"], "Runnable - Assigned", None),
        (&["Running", "Succeeded", "new"], "Runnable Retained Excess", None),
        (&["Succeeded", "Failed"], "Retained Retained", None),
        (&["Succeeded", "Failed final"], "Retained Retained", Some("Failed")),
        (&["Succeeded", "Succeeded"], "Retained Retained", Some("Succeeded")),
        (&[""], "-", Some(OUT_OF_SYNC)),
        (&["deleting", "deleting"], "- -", Some(OWNER_NOT_FOUND)),
    ] {
        let manifests =
            Vec::from_iter(["a", "b", "c"].iter().zip(pods).map(|(name, pod)| group_pod(name, pod)));
        let metas = Vec::from_iter(manifests.iter().map(|pod| object(pod).meta));
        let owners = metas.iter().zip(pods).filter(|(_, traits)| !traits.contains("new"));
        let owners = Vec::from_iter(owners.map(|(meta, _)| Owner::new(Kind::POD, meta).non_controller()));
        let group = json!({"annotations": {keys::IS_GROUP: "true"}, "ownerReferences": owners});
        let (key, stored) =
            (Key::new("team", "duet"), with(workload("duet", 2, group), &[&reserved(&["Admitted"])]));
        let (jobs, scheduler, writer) = reconcile(Kind::POD, &manifests, &key, Some(&stored));

        let memberships = metas.iter().map(|meta| {
            let membership = jobs.groups[&key].membership(jobs.get(&meta.key.of(Kind::POD)).unwrap());
            membership.map_or("-".into(), |membership| format!("{membership:?}"))
        });
        assert_eq!(Vec::from_iter(memberships).join(" "), expected_memberships, "{pods:?}");
        let report = jobs.report(scheduler.workload(&key).unwrap(), &scheduler, &writer, Now::read().time);
        assert_eq!(report.ending().map(|ending| ending.reason), expected_ending, "{pods:?}");
    }
}

#[test]
fn a_loaded_child_is_kept_only_if_it_has_a_workload_of_its_own() {
    let owned_by = |api_version, kind, name| {
        let owner =
            json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true});
        json!({"ownerReferences": [owner]})
    };
    let of_parent = owned_by("jobset.x-k8s.io/v1alpha2", "JobSet", "set");
    let read =
        |kind, metadata| Job::read(kinds::named(kind).unwrap(), object(&json!({"metadata": metadata})));
    let workloads =
        [workload("set", 1, of_parent.clone()), workload("own", 1, owned_by("batch/v1", "Job", "a"))];
    let [parents, own] = workloads.map(|manifest| object(&manifest).into_stored().unwrap());
    let config = json!({"integrations": {"frameworks": ["batch/job", "jobset.x-k8s.io/jobset"]}});
    for has_parent in [false, true] {
        let children = ["a", "b"].map(|name| read("Job", with(metadata(name), &[&of_parent])));
        let all = children.into_iter().chain(has_parent.then(|| read("JobSet", metadata("set"))));
        let mut jobs = Jobs::new(&serde_json::from_value(config.clone()).unwrap());
        jobs.load(all.map(|job| job.unwrap().unwrap()), &[&parents, &own]);
        let found =
            ["a", "b"].map(|name| Some(jobs.get(&Key::new("team", name).of(Kind::JOB))?.workload.name()));
        assert_eq!(found, [Some("own"), None]);
    }
}
