//! Elastic RayClusters and RayJobs. The tests act as Ray's autoscaler.

use super::*;

/// Returns a JSON patch that sets a field of the first worker group, as the autoscaler does.
fn set_in_group(field: &str, value: Value) -> String {
    json!([{"op": "add", "path": format!("/spec/workerGroupSpecs/0/{field}"), "value": value}]).to_string()
}

impl Team<'_> {
    pub(super) fn edit_group(
        &self,
        client: &Cluster,
        ray_cluster: &str,
        field: &str,
        value: Value,
    ) -> Result<String, String> {
        let command =
            format!("patch -n {} raycluster {ray_cluster} --type json --patch-file /dev/stdin", self.name);
        client.kubectl(&command, &set_in_group(field, value))
    }
}

#[test]
fn a_ray_cluster_grows_from_no_workers_and_a_preemptor_takes_some_back() {
    let team = Team::with_kinds("ray-elastic", 5);
    team.edit_queue(preempting_lower_priority());
    let mut manifest = with(team.example("RayCluster").remove(0), annotations(json!({ELASTIC_JOB: "true"})));
    let group = &mut manifest["spec"]["workerGroupSpecs"][0];
    (group["replicas"], group["template"]["metadata"]["annotations"][MIN_PODS]) = (json!(0), json!("1"));
    team.cluster.create(&manifest);
    let head = uids(&team.until_running("notebook", 1));

    team.edit_group(team.cluster, "notebook", "replicas", json!(4)).unwrap();
    team.until_running("notebook", 5);
    team.run_with("urgent", 2, team.class(1));
    team.until_slices("notebook", &[2, 4]);
    team.until_running("notebook", 3);

    team.complete("urgent");
    team.until_running("notebook", 5);
    team.edit_group(team.cluster, "notebook", "replicas", json!(1)).unwrap();
    until_eq(|| team.reserved_cpu(), "2");
    assert!(uids(&team.until_running("notebook", 2)).is_superset(&head));

    team.edit_group(team.cluster, "notebook", "suspend", json!(true)).unwrap();
    until_eq(|| team.reserved_cpu(), "1");
    team.edit_group(team.cluster, "notebook", "suspend", json!(false)).unwrap();
    team.until_running("notebook", 2);
}

#[test]
fn a_ray_job_is_charged_for_what_its_autoscaler_asks_of_its_cluster() {
    let team = Team::with_kinds("ray-autoscaled", 10);
    let autoscaling = json!({"spec": {"rayClusterSpec": {"enableInTreeAutoscaling": true}}});
    let manifest = with(team.example("RayJob").remove(0), annotations(json!({ELASTIC_JOB: "true"})));
    team.cluster.create(&with(manifest, autoscaling));
    until_eq(|| team.get("RayJob", "tune")["status"]["jobStatus"].clone(), "RUNNING");
    until_eq(|| team.reserved_cpu(), "6");

    let (child, autoscaler) = (team.ray_cluster_of("tune"), team.tenant(&["edit"]));
    let role = "create role -n ray-autoscaled scale --verb get,patch --resource rayclusters";
    team.cluster.kubectl_ok(role);
    team.cluster
        .kubectl_ok("create rolebinding -n ray-autoscaled scale --role scale --group system:authenticated");
    let edit = |field, value| team.edit_group(&autoscaler, child.name(), field, value);
    until_ok(|| edit("replicas", json!(3)));
    team.until_slices("tune", &[2, 6]);
    edit("replicas", json!(2)).unwrap();
    team.until_running(child.name(), 5);
    until_eq(|| team.reserved_cpu(), "10");
    assert_fails(edit("numOfHosts", json!(1)), "this is part of a queued job");

    let workers = team.running_pods(child.name()).into_iter().filter(|it| it.name().contains("worker"));
    let idle = Vec::from_iter(workers.take(2).map(|pod| pod.name().to_owned()));
    edit("replicas", json!(1)).unwrap();
    assert_eq!(team.until_slices("tune", &[4]).len(), 1);
    edit("scaleStrategy", json!({"workersToDelete": idle})).unwrap();
    until_eq(|| team.reserved_cpu(), "6");

    edit("suspend", json!(true)).unwrap();
    team.until_slices("tune", &[0]);

    team.end_ray_job("tune", 0);
    until_eq(|| team.reserved_cpu(), "0");
}
