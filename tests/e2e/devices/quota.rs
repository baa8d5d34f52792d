//! What claims are charged, and the ways in which they could get past the quota.

use super::*;

#[test]
fn a_tenants_claims_are_charged_and_shown_as_any_resource_is() {
    let team = Team::with_devices(&sandbox().manager, "counted", 6);
    let tenant = Team { cluster: &team.tenant(&["roadstead:batch-user"]), name: team.name };
    tenant.submit_with("first", 2, pod_spec(from_template("two")));
    team.until_waiting_with("first", "Misconfigured", r#"ResourceClaimTemplate "two" does not exist"#);
    assert_eq!(state(&team.workload("first"), "Requeued"), "False/Inadmissible");
    tenant.add_template("two", json!({"count": 2}));
    team.until_running("first", 2);
    assert_eq!((team.allocated_devices(), state(&team.workload("first"), "Requeued")), (4, String::new()));

    tenant.submit_with("second", 2, pod_spec(from_template("two")));
    team.until_waiting_with("second", "WaitingForQuota", GPU);
    assert_eq!(team.workload("second")["status"]["resourceRequests"][0]["resources"][GPU], "4");
    until_eq(|| team.reserved_devices(), "4");
    for command in ["queues", "explain second -n counted", "plan --live", "usage -o json"] {
        until_contains(|| team.cluster.roadstead(command).unwrap(), GPU);
    }
    team.complete("first");
    team.until_running("second", 2);
}

#[test]
fn the_example_runs_and_a_plan_and_a_simulation_charge_it_alike() {
    let (cluster, example) = (&sandbox().manager, in_project("examples/devices.yaml"));
    cluster.kubectl_ok(&format!("apply -f {}", example.display()));
    let team = Team { cluster, name: "default" };
    team.until_running("claiming", 2);
    assert_eq!(team.allocated_devices(), 4);

    let mappings = json!({"deviceClassMappings": [{"name": GPU, "deviceClassNames": [CLASS]}]});
    let config = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "resources": mappings});
    let manifests = format!("{}---\n{config}\n", std::fs::read_to_string(example).unwrap());
    assert_contains(&planned(&manifests)["admitted"].to_string(), r#""example.org/gpu":"claimed""#);

    let generate = json!({"count": 2, "duration": "1h", "pods": 2});
    let jobs = with(json!({"queue": "default/claimed", "generate": generate}), from_template("two-gpus"));
    let scenario = with(
        object("Scenario", "pair", json!({"jobs": [jobs]})),
        json!({"apiVersion": "roadstead.dev/v1alpha1"}),
    );
    let queues = manifests.split("---\n").filter(|document| !document.contains("kind: Job"));
    let file = format!("{}---\n{scenario}", Vec::from_iter(queues).join("---\n"));
    let (report, _) = offline("simulate s.yaml", &[("s.yaml", file.as_bytes())]).unwrap();
    assert!(report.contains(GPU) && report.contains("2h"), "the two jobs run in turn: {report}");
}

#[test]
fn a_claim_that_cannot_be_charged_or_allocated_is_held_with_the_field_and_the_fix() {
    let team = Team::with_devices(&sandbox().manager, "unchargeable", 6);
    for (name, request, expected) in [
        ("all", json!({"allocationMode": "All"}), "exactly.allocationMode: an unknown number of devices"),
        ("unmapped", json!({"deviceClassName": "nic"}), "list it in resources.deviceClassMappings"),
        ("no-match", of_model("T4"), "this cluster has 0 matching devices"),
    ] {
        team.add_template(name, request);
        team.submit_with(name, 1, pod_spec(from_template(name)));
        until_contains(|| team.until_waiting(name, "Misconfigured"), expected);
    }
    team.replace_template("no-match", of_model("A100"));
    team.until_running("no-match", 1);
}

#[test]
fn a_shared_claim_is_charged_once_and_until_its_last_pod_ends() {
    let team = Team::with_devices(&sandbox().manager, "shared", 2);
    team.cluster.add("ResourceClaim", "shared/pair", requests(json!({"count": 2})));
    team.run_with("job", 3, pod_spec(sharing("pair")));
    assert_eq!(team.allocated_devices(), 2);
    team.end_pod(&team.running_pods("job")[0], 0);
    until_eq(|| team.reserved_cpu(), "2");
    assert_eq!(team.reserved_devices(), "2");
    team.complete("job");
    until_eq(|| team.reserved_devices(), "0");
}

#[test]
fn a_template_that_is_replaced_gives_no_pod_more_than_the_quota() {
    let team = Team::with_devices(&sandbox().manager, "swapped", 2);
    team.add_template("gpus", json!({}));
    team.run_with("job", 1, pod_spec(from_template("gpus")));
    team.replace_template("gpus", json!({"count": 8}));
    team.submit_with("witness", 1, pod_spec(from_template("gpus")));
    team.until_waiting("witness", "ExceedsMaxQuota");
    assert_eq!((team.running_pods("job").len(), team.evictions("job")), (1, Value::Null));
    team.delete("Pod", team.running_pods("job")[0].name());
    team.until_waiting("job", "ExceedsMaxQuota");

    // A queued pod gets its claim at once, from the template as it is then.
    team.cluster.create(&with(team.pod("pod", 1), json!({"spec": from_template("gpus")})));
    until(|| team.get("Pod", "pod")["status"]["resourceClaimStatuses"].take(), Value::is_array);
    ["job", "witness"].iter().for_each(|job| team.delete("Job", job));
    team.replace_template("gpus", json!({}));
    team.until_message("pod", "generated from another version of their template");
    until_eq(|| team.allocated_devices(), 0);
}

#[test]
fn a_job_whose_shared_claim_is_replaced_by_a_larger_one_is_evicted() {
    let team = Team::with_devices(&sandbox().manager, "enlarged", 2);
    team.cluster.add("ResourceClaim", "enlarged/gpus", requests(json!({})));
    team.submit_with("job", 1, with(pod_spec(sharing("gpus")), unschedulable()));
    team.until_unsuspended("job");
    team.delete("ResourceClaim", "gpus");
    team.cluster.add("ResourceClaim", "enlarged/gpus", requests(json!({"count": 8})));
    team.until_waiting("job", "ExceedsMaxQuota");
    assert_eq!(team.evictions("job")[0]["reason"], "OversizedPods");
}

#[test]
fn a_claim_that_a_webhook_adds_is_charged() {
    let team = Team::with_devices(&sandbox().manager, "injected", 2);
    team.add_template("gpus", json!({"count": 2}));
    let _hook = Webhook::start(&team, "claims", |it| {
        if it["kind"] == "Pod" {
            it["spec"]["resourceClaims"] = from_template("gpus")["resourceClaims"].take();
        }
    });
    team.run("job", 1);
    assert_eq!(team.allocated_devices(), 2);
    until_eq(|| team.reserved_devices(), "2");
}
