//! Admission gates, and jobs that stay suspended or are refused because they use an unsupported feature.

use super::*;

const GATED_BY: &str = "kueue.x-k8s.io/admission-gated-by";

fn gated_by(gates: Value) -> Value {
    annotations(json!({GATED_BY: gates}))
}

#[test]
fn every_kind_waits_until_its_last_admission_gate_is_removed() {
    let team = Team::with_kinds("gated", 20);
    let examples = ["Job", "RayCluster", "Pod", "Pod group", "Deployment", "StatefulSet"];
    let jobs = Vec::from_iter(examples.into_iter().flat_map(|example| team.example(example)));
    let edit = |job: &Value, gates| team.try_patch(text(&job["kind"]), job.name(), gated_by(gates));
    let until_gated_by = |gates: &str| {
        let is_gated = |it: &Value| {
            it["metadata"]["annotations"][GATED_BY] == gates
                && state(it, "QuotaReserved") == "False/AdmissionGated"
        };
        // A rolling update of the Deployment may have replaced only some of its pods.
        until(|| team.all("Workload").into_iter().filter(is_gated).count(), |count| *count >= examples.len());
        assert_eq!(team.live_pods().len(), 0);
    };
    team.cluster
        .create_all(jobs.iter().map(|job| with(job.clone(), gated_by(json!("a.org/data,a.org/review")))));
    until_gated_by("a.org/data,a.org/review");
    for job in &jobs {
        assert_fails(edit(job, json!("a.org/other")), "cannot be added");
        edit(job, json!("a.org/review")).unwrap();
    }
    until_gated_by("a.org/review");
    assert_contains(
        &team.cluster.roadstead("explain -n gated train").unwrap(),
        r#"no longer names "a.org/review""#,
    );

    jobs.iter().for_each(|job| drop(edit(job, Value::Null).unwrap()));
    until_eq(|| team.live_pods().len(), 12);
    team.until_event("train", "AdmissionGateCleared");
    let malformed = with(job("gated/malformed", "gated", 1), gated_by(json!("review")));
    assert_fails(team.cluster.try_create(&malformed), "in the form example.org/review");
}

#[test]
fn a_queue_label_is_refused_on_a_kind_that_would_not_be_queued() {
    let team = Team::local("unsupported", 1);
    let queued = labelled("queue-name", team.name);
    let spec = with(team.example("Deployment")[0]["spec"].clone(), json!({"replicas": 0}));
    let set = object("ReplicaSet", &team.key("serve"), spec);
    assert_fails(
        team.cluster.try_create(&with(set.clone(), queued.clone())),
        "put the label on spec.template",
    );
    team.cluster.create(&set);
    let relabelled = team.try_patch("ReplicaSet", "serve", queued.clone());
    assert_fails(relabelled, "would run without quota");

    let cron = with(team.example("CronJob").remove(0), with(queued, json!({"spec": {"suspend": true}})));
    let outside_only = with(cron.clone(), json!({"spec": {"jobTemplate": unlabelled()}}));
    assert_fails(team.cluster.try_create(&outside_only), "put the label on spec.jobTemplate.metadata too");
    team.cluster.create(&cron);
}

#[test]
fn a_job_whose_crd_would_prune_its_pod_set_info_reserves_no_quota_until_the_crd_is_fixed() {
    let sandbox = Sandbox::start("--workers=0");
    let cluster = &sandbox.manager;
    let anything = json!({"x-kubernetes-preserve-unknown-fields": true});
    let fields =
        json!({"suspend": anything, "managedBy": anything, "runtimeRef": anything, "trainer": anything});
    let mut older = definition("TrainJob");
    older["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    cluster.define(&older);
    cluster.define(&definition("TrainingRuntime"));
    let team = Team::new(cluster, "pruned").with_queue(6, json!({}));
    cluster.create_all(team.example("TrainJob"));
    team.until_workload_with("finetune", "QuotaReserved", "False/Misconfigured", "spec.runtimePatches");
    assert_eq!(team.get("TrainJob", "finetune")["spec"]["suspend"], true);
    until_eq(|| team.reserved_cpu(), "0");

    cluster.patch("CustomResourceDefinition", older.name(), json!({"spec": definition("TrainJob")["spec"]}));
    let started = until(|| team.get("TrainJob", "finetune"), |job| job["spec"]["suspend"] == false);
    assert!(started["spec"]["runtimePatches"].is_array());
}

#[test]
fn a_stateful_set_with_quota_cannot_change_queue_though_its_pods_are_not_ready() {
    let team = Team::local("relabelled", 2);
    team.cluster.create(&with(team.example("StatefulSet").remove(0), unschedulable()));
    until_eq(|| team.reserved_cpu(), "2");
    let moved =
        team.tenant(TENANT).try_patch("StatefulSet", &team.key("cache"), labelled("queue-name", "other"));
    assert_fails(moved, "scale it to 0 first");
}
