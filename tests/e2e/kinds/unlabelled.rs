//! Jobs that name no queue.

use crate::support::*;

#[test]
fn a_local_queue_named_default_takes_the_jobs_of_its_own_namespace_while_it_exists() {
    let (team, neighbour) = (Team::local("by-default", 1), Team::local("next-door", 1));
    let cluster = team.cluster;
    let plain = |namespace: &str| with(job(&format!("{namespace}/plain"), "", 1), unlabelled());
    for namespace in ["kube-system", "kueue-system", team.name] {
        cluster.create(&local_queue(&format!("{namespace}/default"), team.name));
    }
    assert_eq!(cluster.create(&plain(team.name))["metadata"]["labels"][QUEUE_NAME], "default");
    team.until_running("plain", 1);
    assert_eq!(team.workload("plain")["spec"]["queueName"], "default");

    let is_suspended = |namespace| cluster.dry_run(&plain(namespace)).unwrap()["spec"]["suspend"] == true;
    assert_eq!(["kube-system", "kueue-system", neighbour.name].map(is_suspended), [false; 3]);
    let disguised =
        with(with(plain(team.name), labelled("managed", "x")), json!({"metadata": {"name": "disguised"}}));
    assert_eq!(cluster.dry_run(&disguised).unwrap()["spec"]["suspend"], true);
    assert_eq!(team.all("Workload").len(), 1, "the Job's pod is not queued a second time");
    assert_contains(&cluster.doctor(), "Nothing in its namespace is ever queued");

    cluster.delete("Job", "by-default/plain");
    cluster.delete("LocalQueue", "by-default/default");
    let hooks = || cluster.get("MutatingWebhookConfiguration", "zzzzzzzzzzzz-roadstead-jobs").to_string();
    until(hooks, |hooks| !hooks.contains(r#""by-default""#));
    until_eq(|| is_suspended(team.name), false);
}

#[test]
fn a_default_queue_takes_deployments_and_whatever_else_makes_pods() {
    let team = Team::local("all-by-default", 1);
    team.cluster.create(&local_queue(&team.key("default"), team.name));
    let user = team.tenant(&["edit"]);
    let deployment = with(team.example("Deployment").remove(0), unlabelled());
    user.create(&deployment);
    let elsewhere = json!({"matchLabels": {"app": "bare"}});
    let spec = json!({"selector": elsewhere, "template": {"metadata": {"labels": {"app": "bare"}}}});
    user.create(&with(deployment, json!({"kind": "ReplicaSet", "spec": spec})));
    let gated = || team.all("Pod").iter().filter(|pod| pod["spec"]["schedulingGates"].is_array()).count();
    until_eq(|| (team.all("Workload").len(), gated(), team.reserved_cpu()), (4, 3, json!("1")));
}
