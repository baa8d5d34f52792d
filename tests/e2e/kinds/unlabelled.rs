//! Jobs that name no queue.

use crate::support::*;

#[test]
fn a_local_queue_named_default_takes_the_jobs_of_its_own_namespace_while_it_exists() {
    let (team, neighbour) = (Team::local("by-default", 1), Team::local("next-door", 1));
    let cluster = team.cluster;
    let plain = |namespace: &str| with(job(&format!("{namespace}/plain"), "", 1), unlabelled());
    for namespace in ["kube-system", "kueue-system", team.name] {
        cluster.create(&object(
            "LocalQueue",
            &format!("{namespace}/default"),
            json!({"clusterQueue": team.name}),
        ));
    }
    assert_eq!(cluster.create(&plain(team.name))["metadata"]["labels"][QUEUE_NAME], "default");
    team.until_running("plain", 1);
    assert_eq!(team.workload("plain")["spec"]["queueName"], "default");

    let is_held = |namespace| {
        cluster.try_create_with(&plain(namespace), "?dryRun=All").unwrap()["spec"]["suspend"] == true
    };
    assert_eq!(["kube-system", "kueue-system", neighbour.name].map(is_held), [false; 3]);
    let disguised =
        with(with(plain(team.name), labelled("managed", "x")), json!({"metadata": {"name": "disguised"}}));
    assert_eq!(cluster.try_create_with(&disguised, "?dryRun=All").unwrap()["spec"]["suspend"], true);
    let pod = cluster.create(&with(team.pod("pod", 1), unlabelled()));
    assert_eq!(pod["spec"]["schedulingGates"], Value::Null, "pods are taken only if they are listed");

    cluster.delete("Job", "by-default/plain");
    cluster.delete("LocalQueue", "by-default/default");
    let hooks = || cluster.get("MutatingWebhookConfiguration", "roadstead-jobs").to_string();
    until(hooks, |hooks| !hooks.contains("by-default"));
    until_eq(|| is_held(team.name), false);
}
