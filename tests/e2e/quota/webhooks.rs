//! Third-party mutating webhooks that add queue labels, sidecars or devices.

use super::*;

fn add_queue_label(object: &mut Value) {
    let label = labelled("queue-name", text(&object["metadata"]["namespace"]));
    json_patch::merge(object, &label);
}

fn add_sidecar(object: &mut Value, resources: Value) {
    if let Some(Value::Array(containers)) = object.pointer_mut("/spec/containers") {
        containers.push(json!({"name": "proxy", "image": "example.org/proxy:1", "resources": resources}));
    }
}

/// Adds a sidecar with one CPU. In a job's pod, the sidecar also requests storage, for which the queues have no quota.
/// That request must not keep the pods of an admitted job from running.
fn add_one_cpu(object: &mut Value) {
    let storage = object["metadata"]["ownerReferences"].is_array().then_some("1Gi");
    add_sidecar(object, with(json!({}), json!({"requests": {"cpu": "1", "ephemeral-storage": storage}})));
}

#[test]
fn a_queue_label_that_another_webhook_adds_queues_a_pod_and_a_job() {
    let team = Team::local("policy", 0);
    let _hook = Webhook::start(&team, "team", add_queue_label);
    team.cluster.create(&with(team.pod("pod", 1), unlabelled()));
    team.submit_with("job", 1, unlabelled());
    team.until_workload("pod", "QuotaReserved", "False/ExceedsMaxQuota");
    team.until_waiting("job", "ExceedsMaxQuota");
    assert_eq!(team.live_pods().len(), 0);

    team.edit_queue(quota(&[(team.name, 2)]));
    until_eq(|| (team.live_pods().len(), team.reserved_cpu()), (2, json!("2")));
    assert_eq!(team.all("Workload").len(), 2);
}

#[test]
fn a_job_that_a_later_webhook_labels_is_refused_and_doctor_names_that_webhook() {
    let team = Team::local("last-word", 0);
    let _hook = Webhook::start(&team, &"z".repeat(20), add_queue_label);
    for manifest in [team.pod("pod", 1), job(&team.key("job"), "", 1)] {
        assert_fails(team.cluster.try_create(&with(manifest, unlabelled())), "a name that sorts before");
    }
    assert_contains(&team.cluster.doctor(), "zzz-last-word");
}

#[test]
fn a_sidecar_is_charged_without_stopping_the_job_whichever_webhook_comes_first() {
    for (name, prefix) in [("sidecar-early", "a"), ("sidecar-late", &*"z".repeat(20))] {
        let team = Team::local(name, 6);
        let _hook = Webhook::start(&team, prefix, add_one_cpu);
        team.run("job", 2);
        team.until_event_with("job", "QuotaExpanded", "to 2 cpu");
        until_eq(|| team.reserved_cpu(), "4");
        assert_eq!(team.evictions("job"), Value::Null);

        team.run_pod("pod");
        until_eq(|| team.reserved_cpu(), "6");
    }
}

#[test]
fn a_job_whose_sidecars_do_not_fit_queues_again_at_its_true_size() {
    let team = Team::local("sidecar-full", 3);
    let _hook = Webhook::start(&team, "mesh", add_one_cpu);
    team.submit("job", 2);
    team.until_workload("job", "Evicted", "True/OversizedPods");
    team.until_waiting_with("job", "ExceedsMaxQuota", "4 cpu");
    assert!(team.all("Event").iter().all(|event| event["reason"] != "Scheduled"));

    team.edit_queue(quota(&[(team.name, 4)]));
    let pods = team.until_running("job", 2);
    assert!(pods.iter().all(|pod| pod["metadata"]["generation"] == 1), "no gate had to be lifted");
    assert_eq!(team.all("Workload").len(), 1);
}

#[test]
fn devices_that_a_webhook_adds_are_not_handed_out() {
    let team = Team::local("added-gpu", 1);
    let _hook = Webhook::start(&team, "gpus", |it| add_sidecar(it, json!({"limits": {"nvidia.com/gpu": 1}})));
    team.submit("job", 1);
    team.until_waiting_with("job", "NoMatchingFlavor", "nvidia.com/gpu");

    let team = Team::local("added-claim", 1);
    let _hook = Webhook::start(&team, "claims", |it| {
        if it["kind"] == "Pod" {
            it["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": "gpus"}]);
        }
    });
    team.submit("job", 1);
    team.until_event("job", "UnchargedDevices");
    assert_eq!((team.gated_pods().len(), team.live_pods().len()), (1, 0));
}

#[test]
fn a_larger_pod_that_names_its_node_is_charged_and_runs_there() {
    let team = Team::local("sidecar-pinned", 2);
    let _hook = Webhook::start(&team, "mesh", add_one_cpu);
    team.submit_with("scout", 1, unlabelled());
    let node = team.until_running("scout", 1)[0]["spec"]["nodeName"].take();
    team.submit_with("job", 1, pod_spec(json!({"nodeName": node})));
    assert_eq!(team.until_running("job", 1)[0]["spec"]["nodeName"], node);
    until_eq(|| team.reserved_cpu(), "2");
}

#[test]
fn a_sidecar_that_a_worker_adds_is_charged_at_home_too() {
    let worker = Team::new(&fleet().workers[0], "sidecar-far").with_queue(9, json!({}));
    let home = Team::new(&fleet().manager, "sidecar-far").with_queue(5, checked_by("fleet"));
    let _hook = Webhook::start(&worker, "mesh", |it| {
        if it["kind"] == "Pod" {
            add_one_cpu(it);
        }
    });
    home.submit("fits", 2);
    worker.until_running("fits", 2);
    until_eq(|| [home.reserved_cpu(), worker.reserved_cpu()], ["4", "4"]);
    assert_eq!(home.evictions("fits"), Value::Null);

    home.submit("next", 1);
    home.until_waiting_with("next", "WaitingForQuota", "cpu");
    until_eq(|| (home.reserved_cpu(), worker.live_pods().len()), (json!("4"), 2));
    assert_eq!(home.evictions("next")[0]["reason"], "OversizedPods");
}
