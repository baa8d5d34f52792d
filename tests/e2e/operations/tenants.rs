//! What someone with rights in one namespace cannot do.

use super::*;

/// Returns a client that has every right in the team's namespace.
fn owner(team: &Team) -> Cluster {
    team.tenant(&["cluster-admin"])
}

#[test]
fn a_batch_user_runs_jobs_and_reaches_no_queue_status_or_credential() {
    let team = Team::local("resident", 1);
    let user = team.tenant(&["roadstead:batch-user"]);
    user.create(&job("resident/job", "resident", 1));
    team.until_running("job", 1);
    assert_contains(&user.roadstead("explain job").unwrap(), "let it start");
    let workload = team.workload_key("job").replace("resident/", "workload/");
    for command in [
        "get secrets -n kueue-system",
        "get multikueueclusters",
        "label clusterqueue resident any=any",
        "delete localqueue resident",
        &format!("label {workload} any=any"),
        &format!("patch {workload} --subresource status --type merge -p {{}}"),
        "patch job job --subresource status --type merge -p {}",
    ] {
        assert_fails(user.kubectl(command, ""), "forbidden");
    }
}

#[test]
fn no_right_in_a_namespace_grants_quota_through_a_status_a_workload_or_a_label() {
    let team = Team::local("forger", 1);
    let user = owner(&team);
    team.submit_pending("large", 2, "ExceedsMaxQuota");
    let forged = user.try_patch("Workload", &team.workload_status_key("large"), admission("forger"));
    assert_fails(forged, r#"the status of ClusterQueue "forger""#);
    let status = team.workload_status_key("large");
    let with_conditions = |types: &[&str]| {
        let mut patch = admission("forger");
        let condition_of = |type_| with(patch["status"]["conditions"][0].clone(), json!({"type": type_}));
        patch["status"]["conditions"] = types.iter().map(condition_of).collect();
        user.try_patch("Workload", &status, patch)
    };
    for first in [&["Admitted"][..], &["QuotaReserved", "Admitted", "Finished"]] {
        drop(with_conditions(first));
        assert_fails(with_conditions(&["QuotaReserved"]), "denied the request");
    }
    team.submit("held", 2);
    assert_fails(user.try_patch("Job", "forger/held", unlabelled()), "cannot leave the queue");

    let small = json!({"queueName": "forger", "podSets": [{"template": job("", "", 1)["spec"]["template"]}]});
    user.add("Workload", "forger/small", small);
    team.until_condition("Workload", "small", "Admitted", "True/Admitted");
    user.create(&with(job("forger/rider", "forger", 2), labelled("prebuilt-workload-name", "small")));
    team.until_condition("Workload", "small", "Finished", "True/OutOfSync");
    assert_eq!(team.all("Pod"), [Value::Null; 0]);
}

#[test]
fn an_owner_reference_to_a_running_job_gets_no_pod_past_the_queue() {
    let team = Team::local("hitchhiker", 1);
    let (user, host) = (team.tenant(&["admin"]), team.submit("host", 1));
    team.until_running("host", 1);
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "host", "uid": host["metadata"]["uid"], "controller": true});
    let pod = with(team.pod("pod", 1), json!({"metadata": {"ownerReferences": [owner]}}));
    let gates = |by: &Cluster| by.dry_run(&pod).unwrap()["spec"]["schedulingGates"].is_array();
    assert_eq!((gates(&user), gates(team.cluster)), (true, false));
}

#[test]
fn huge_and_malformed_objects_stall_nobody() {
    let (team, neighbour) = (Team::local("noisy", 1), Team::local("quiet", 1));
    let user = owner(&team);
    let workload = |name: &str, pod_set: Value| bare_workload(&team.key(name), "noisy", json!([pod_set]));
    let malformed = json!({"template": {"spec": {"containers": "many"}}});
    assert_fails(user.try_create(&workload("malformed", malformed)), "spec.podSets[0].template");
    let tolerations =
        Value::from_iter((0..20_000).map(|key| json!({"key": format!("k{key}"), "operator": "Exists"})));
    let requests = json!({"requests": {"cpu": "9e18"}});
    let spec = json!({"tolerations": tolerations, "containers": [{"resources": requests}]});
    user.create(&workload("huge", json!({"count": i32::MAX, "template": {"spec": spec}})));
    team.until_condition("Workload", "huge", "QuotaReserved", "False/ExceedsMaxQuota");
    neighbour.run("job", 1);
    team.cluster.delete("Workload", "noisy/huge");
}
