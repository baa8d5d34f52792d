//! The ProvisioningRequest admission check. The tests act as the cluster autoscaler.

use std::sync::Once;

use super::*;

const CLASS: &str = "queued.example.org";

fn with_provisioning_check(team: Team<'static>, config: Value) -> Team<'static> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| team.cluster.install("ProvisioningRequest"));
    let (name, kind) = (team.name, "ProvisioningRequestConfig");
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": kind, "name": name});
    let check = json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters});
    team.cluster.add("AdmissionCheck", name, check);
    team.cluster.until_condition("AdmissionCheck", name, "Active", "False/BadParametersRef");
    team.cluster.add(kind, name, with(json!({"provisioningClassName": CLASS}), config));
    team.with_queue(99, checked_by(name))
}

#[track_caller]
fn until_request(team: &Team, job: &str, attempt: u32) -> Value {
    let key = format!("{}-{}-{attempt}", team.workload_key(job), team.name);
    until(|| team.cluster.get("ProvisioningRequest", &key), Value::is_object)
}

fn answer(team: &Team, request: &Value, true_types: &[&str]) {
    let condition = |type_| json!({"type": type_, "status": "True", "reason": "Played", "message": "So it goes", "lastTransitionTime": jiff::Timestamp::now()});
    let status = json!({"conditions": Value::from_iter(true_types.iter().map(condition)), "provisioningClassDetails": {"rack": "b"}});
    let key = team.key(&format!("{}/status", request.name()));
    team.cluster.patch("ProvisioningRequest", &key, json!({"status": status}));
}

#[track_caller]
fn until_cleared(team: &Team) {
    until_eq(|| (team.all("ProvisioningRequest").len(), team.all("PodTemplate").len()), (0, 0));
}

#[test]
fn a_job_waits_for_its_nodes_to_be_provisioned_and_is_assigned_to_them() {
    let updates = json!({"nodeSelector": [{"key": RACK, "valueFromProvisioningClassDetail": "rack"}]});
    let config = json!({"parameters": {"zone": "any", "valid": "60"}, "podSetUpdates": updates});
    let team = with_provisioning_check(
        Team::new(&fleet().manager, "grown").with_own_nodes(&[RACK, HOSTNAME]),
        config,
    );
    team.add_nodes("a1", 2);
    let own = annotations(json!({"provreq.kueue.x-k8s.io/zone": "north"}));
    team.submit_with("job", 2, with(in_one_rack(), own));

    let request = until_request(&team, "job", 1);
    let asked = &request["spec"]["podSets"][0];
    assert_eq!(request["spec"]["parameters"], json!({"zone": "north", "valid": "60"}));
    assert_eq!(asked["count"], json!(2));
    let template = team.get("PodTemplate", text(&asked["podTemplateRef"]["name"]));
    assert_eq!(template["template"]["spec"]["nodeSelector"], json!({POOL: "grown"}));
    assert_eq!(team.assignment("job")["delayedTopologyRequest"], "Pending");

    answer(&team, &request, &["Provisioned"]);
    team.until_workload_with(
        "job",
        "Admitted",
        "False/PendingDelayedTopologyRequests",
        "nodes that were provisioned",
    );
    team.add_nodes("b1 b2", 1);
    let marks = team.until_on("job", "b1 b2")[0]["metadata"]["annotations"].take();
    assert_eq!(marks["autoscaling.x-k8s.io/consume-provisioning-request"], request["metadata"]["name"]);
    assert_eq!(marks["autoscaling.x-k8s.io/provisioning-class-name"], CLASS);

    answer(&team, &request, &["Provisioned", "BookingExpired"]);
    team.complete("job");
    assert_eq!(team.evictions("job"), Value::Null);
    until_cleared(&team);
}

#[test]
fn a_request_that_fails_is_retried_up_to_the_limit() {
    let config = json!({"retryStrategy": {"backoffLimitCount": 2, "backoffBaseSeconds": 1}});
    let team = with_provisioning_check(Team::new(&fleet().manager, "stunted"), config);
    team.submit("job", 1);
    for (attempt, outcome) in [(1, "Failed"), (2, "BookingExpired"), (3, "Failed")] {
        answer(&team, &until_request(&team, "job", attempt), &[outcome]);
    }
    team.until_workload_with(
        "job",
        "Evicted",
        "True/DeactivatedDueToAdmissionCheck",
        "has failed: So it goes",
    );
    until_cleared(&team);
}

#[test]
fn a_job_that_is_stopped_asks_afresh_and_one_whose_nodes_are_revoked_is_deactivated() {
    let team = with_provisioning_check(Team::new(&fleet().manager, "revoked"), json!({}));
    team.submit("job", 1);
    let first = until_request(&team, "job", 1);
    answer(&team, &first, &["Provisioned"]);
    team.until_running("job", 1);
    team.deactivate("job");
    team.set_active("job", true);
    let second =
        until(|| until_request(&team, "job", 1), |it| it["metadata"]["uid"] != first["metadata"]["uid"]);
    answer(&team, &second, &["Provisioned"]);
    team.until_running("job", 1);
    answer(&team, &second, &["Provisioned", "CapacityRevoked"]);
    team.until_workload("job", "Evicted", "True/DeactivatedDueToAdmissionCheck");
}

#[test]
fn only_pod_sets_with_managed_resources_are_requested_and_identical_ones_are_merged() {
    let config = json!({"managedResources": ["memory"], "podSetMergePolicy": "IdenticalWorkloadSchedulingRequirements"});
    let team = with_provisioning_check(Team::new(&fleet().manager, "merged"), config);
    let pod_set = |name: &str, resource: &str| {
        let container = json!({"name": name, "image": name, "resources": {"limits": {resource: 1}}});
        json!({"name": name, "count": 2, "template": {"spec": {"containers": [container]}}})
    };
    let submit = |name, pod_sets: Value| {
        team.cluster.create(&bare_workload(&team.key(name), "merged", json!(pod_sets)))
    };
    submit("plain", json!([pod_set("a", "cpu")]));
    submit("mixed", json!([pod_set("a", "cpu"), pod_set("b", "memory"), pod_set("c", "memory")]));
    team.until_condition("Workload", "plain", "Admitted", "True/Admitted");
    let request = until(|| team.get("ProvisioningRequest", "mixed-merged-1"), Value::is_object);
    assert_eq!(
        request["spec"]["podSets"],
        json!([{"count": 4, "podTemplateRef": {"name": "ppt-mixed-merged-1-b"}}])
    );
    let template = team.get("PodTemplate", "ppt-mixed-merged-1-b")["template"].take();
    assert_eq!(template["spec"]["containers"][0]["resources"]["requests"], json!({"memory": "1"}));

    answer(&team, &request, &["Provisioned"]);
    let status =
        until(|| team.get("Workload", "mixed"), |it| state(it, "Admitted") == "True/Admitted")["status"]
            .take();
    let updated =
        status["admissionChecks"][0]["podSetUpdates"].as_array().unwrap().iter().map(|it| text(&it["name"]));
    assert_eq!(Vec::from_iter(updated), ["b", "c"]);
}
