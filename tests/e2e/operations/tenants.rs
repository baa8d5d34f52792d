//! What someone with rights in one namespace cannot do.

use super::*;

/// With every right that there is, in its namespace.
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
        assert_contains(&user.kubectl(command, "").unwrap_err(), "forbidden");
    }
}

#[test]
fn no_right_in_a_namespace_grants_quota_through_a_status_a_workload_or_a_label() {
    let team = Team::local("forger", 1);
    let user = owner(&team);
    team.submit("large", 2);
    team.until_waiting("large", "ExceedsMaxQuota");
    let forged =
        user.try_patch("Workload", &format!("{}/status", team.workload_key("large")), admission("forger"));
    assert_contains(&forged.unwrap_err(), r#"the status of ClusterQueue "forger""#);
    let status = format!("{}/status", team.workload_key("large"));
    let with_conditions = |types: &[&str]| {
        let mut patch = admission("forger");
        let holding = |type_| with(patch["status"]["conditions"][0].clone(), json!({"type": type_}));
        patch["status"]["conditions"] = types.iter().map(holding).collect();
        user.try_patch("Workload", &status, patch)
    };
    for first in [&["Admitted"][..], &["QuotaReserved", "Admitted", "Finished"]] {
        drop(with_conditions(first));
        assert_contains(&with_conditions(&["QuotaReserved"]).unwrap_err(), "denied the request");
    }
    team.submit("held", 2);
    assert_contains(
        &user.try_patch("Job", "forger/held", unlabelled()).unwrap_err(),
        "cannot leave the queue",
    );

    let small = json!({"queueName": "forger", "podSets": [{"template": job("", "", 1)["spec"]["template"]}]});
    user.create(&object("Workload", "forger/small", small));
    until_eq(|| state(&team.get("Workload", "small"), "Admitted"), "True/Admitted");
    user.create(&with(job("forger/rider", "forger", 2), labelled("prebuilt-workload-name", "small")));
    until_eq(|| state(&team.get("Workload", "small"), "Finished"), "True/OutOfSync");
    assert_eq!(team.all("Pod"), [Value::Null; 0]);
}

#[test]
fn an_owner_reference_to_a_running_job_gets_no_pod_past_the_queue() {
    let team = Team::local("hitchhiker", 1);
    let (user, host) = (team.tenant(&["admin"]), team.submit("host", 1));
    team.until_running("host", 1);
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "host", "uid": host["metadata"]["uid"], "controller": true});
    let pod = with(team.pod("pod", 1), json!({"metadata": {"ownerReferences": [owner]}}));
    let gates =
        |by: &Cluster| by.try_create_with(&pod, "?dryRun=All").unwrap()["spec"]["schedulingGates"].is_array();
    assert_eq!((gates(&user), gates(team.cluster)), (true, false));
}

#[test]
fn huge_and_malformed_objects_stall_nobody() {
    let (team, neighbour) = (Team::local("noisy", 1), Team::local("quiet", 1));
    let user = owner(&team);
    let workload = |name: &str, pod_set: Value| {
        object("Workload", &team.key(name), json!({"queueName": "noisy", "podSets": [pod_set]}))
    };
    let malformed = json!({"template": {"spec": {"containers": "many"}}});
    assert_contains(
        &user.try_create(&workload("malformed", malformed)).unwrap_err(),
        "spec.podSets[0].template",
    );
    let tolerations =
        Value::from_iter((0..20_000).map(|key| json!({"key": format!("k{key}"), "operator": "Exists"})));
    let requests = json!({"requests": {"cpu": "9e18"}});
    let spec = json!({"tolerations": tolerations, "containers": [{"resources": requests}]});
    user.create(&workload("huge", json!({"count": i32::MAX, "template": {"spec": spec}})));
    until_eq(|| state(&team.get("Workload", "huge"), "QuotaReserved"), "False/ExceedsMaxQuota");
    neighbour.submit("job", 1);
    neighbour.until_running("job", 1);
    team.cluster.delete("Workload", "noisy/huge");
}
