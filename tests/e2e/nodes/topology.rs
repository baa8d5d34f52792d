//! Topology-aware scheduling: topology assignments, node capacity, and the replacement of failed nodes.

use super::*;
use crate::elastic::elastic;
use crate::fleet::Fleet;

fn team_with_racks(name: &'static str, settings: Value) -> Team<'static> {
    Team::new(&fleet().manager, name).with_own_nodes(&[RACK, HOSTNAME]).with_queue(99, settings)
}

/// Marks a node unreachable and deletes its pods, as the node controller would after some minutes.
fn fail(team: &Team, node: &str) {
    let silent = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    team.cluster.patch("Node", &format!("/{}/status", team.host(node)), silent);
    team.cluster.kubectl_ok(&format!("taint node {} down:NoSchedule", team.host(node)));
    for pod in team.all("Pod").iter().filter(|pod| team.node_of(pod) == node) {
        team.delete("Pod", pod.name());
    }
}

#[test]
fn each_pod_is_bound_by_its_rank_and_a_failed_node_is_replaced_or_the_job_moves() {
    let team = team_with_racks("ranked", json!({}));
    team.add_nodes("a1 a2 a3 b1 b2 b3 b4", 1);
    until_eq(|| team.cluster.get("Topology", "ranked")["metadata"]["finalizers"].is_array(), true);
    team.submit_with("probe", 5, in_one_rack());
    team.until_message("probe", r#"the largest rack of flavor "ranked" holds 4 of its 5 pods"#);

    team.submit_with("job", 2, in_one_rack());
    let before = team.until_on("job", "a1 a2");
    let values = json!([{"individual": {"prefix": "ranked-a", "roots": ["1", "2"]}}]);
    let run = json!({"domainCount": 2, "valuesPerLevel": values, "podCounts": {"universal": 1}});
    assert_eq!(team.assignment("job")["topologyAssignment"], json!({"levels": [HOSTNAME], "slices": [run]}));

    fail(&team, "a1");
    let after = team.until_on("job", "a3 a2");
    assert_eq!(after[1]["metadata"]["uid"], before[1]["metadata"]["uid"]);
    assert_eq!(team.evictions("job"), Value::Null);
    team.until_event_with("job", "NodeReplaced", "ranked-a1");

    fail(&team, "a3");
    team.until_on("job", "b1 b2");
    assert_eq!(team.evictions("job")[0]["reason"], "NodeFailures");
}

#[test]
fn other_pods_and_cordons_reduce_capacity_and_the_pending_message_says_so() {
    let team = team_with_racks("squeezed", json!({}));
    team.add_nodes("a1 a2 b1", 4);
    let bound = json!({"spec": {"nodeName": team.host("a1"), "tolerations": [team.toleration()]}});
    let unqueued = team.cluster.create(&with(with(team.pod("stranger", 2), unlabelled()), bound));
    team.until_pod("stranger", "Running");
    team.submit_with("job", 8, in_one_rack());
    team.until_waiting("job", "TopologyPlacementFailed");
    team.until_message("job", r#"the largest free rack of flavor "squeezed" holds 6 of its 8 pods"#);
    let explained = team.cluster.roadstead("explain job -n squeezed").unwrap();
    assert_contains(&explained, "capacity for 2 more pods in one rack");
    assert_contains(&team.cluster.roadstead("plan --live").unwrap(), "holds 6 of its 8 pods");

    team.cluster.kubectl_ok("cordon squeezed-a2");
    team.until_message("job", "the largest rack of");
    team.end_pod(&unqueued, 0);
    team.cluster.kubectl_ok("uncordon squeezed-a2");
    team.until_on("job", "a1 a1 a1 a1 a2 a2 a2 a2");
}

#[test]
fn a_preemptor_frees_one_rack_and_its_victims_pod_template_is_restored() {
    let team = team_with_racks("cleared", preempting_lower_priority());
    team.add_nodes("a1 a2", 1);
    team.submit("low", 1);
    team.until_on("low", "a1");
    team.submit_with("high", 2, with(team.class(9), in_one_rack()));
    team.until_on("high", "a1 a2");
    let template = team.job("low")["spec"]["template"].take();
    assert_eq!(template["spec"]["schedulingGates"], Value::Null);
    assert_eq!(template["metadata"]["annotations"], json!({RUN_SECONDS: "9999"}));
    team.add_nodes("b1", 1);
    team.until_on("low", "b1");
}

#[test]
fn the_pods_of_a_group_get_a_rack_in_a_topology_without_hosts() {
    let team = Team::new(&fleet().manager, "coarse").with_own_nodes(&[RACK]).with_queue(99, json!({}));
    team.add_nodes("a1 b1 b2", 1);
    let marks = json!({"metadata": {
        "labels": {"kueue.x-k8s.io/pod-group-name": "pair"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2", REQUIRED: RACK},
    }});
    team.cluster.create_all(["one", "other"].map(|name| with(team.pod(name, 1), marks.clone())));
    for name in ["one", "other"] {
        assert_eq!(
            team.until_pod(name, "Running")["spec"]["nodeSelector"],
            json!({POOL: "coarse", RACK: "b"})
        );
    }
}

#[test]
fn a_pod_that_outlives_its_job_still_uses_capacity() {
    let team = team_with_racks("orphaned", json!({}));
    team.add_nodes("a1", 1);
    team.submit("first", 1);
    let orphan = team.until_on("first", "a1").remove(0);
    team.cluster.kubectl_ok("delete job first -n orphaned --cascade=orphan");
    team.submit_pending("second", 1, "TopologyPlacementFailed");
    team.end_pod(&orphan, 0);
    team.until_on("second", "a1");
}

#[test]
fn a_terminating_pod_uses_capacity_but_causes_no_eviction() {
    let team = team_with_racks("terminating", preempting_lower_priority());
    team.add_nodes("a1 a2", 1);
    let mut slow = indexed_with(json!({"roadstead.dev/stop-seconds": "600"}));
    slow["spec"]["template"]["spec"] = json!({"terminationGracePeriodSeconds": 600});
    let pods_on =
        |node: &str| Vec::from_iter(team.all("Pod").into_iter().filter(|it| team.node_of(it) == node));

    team.submit_with("deleted", 1, slow.clone());
    let deleted = team.until_on("deleted", "a1").remove(0);
    team.cluster.kubectl_ok("delete job deleted -n terminating");
    until_eq(|| pods_on("a1")[0]["metadata"]["deletionTimestamp"].is_string(), true);
    until_eq(|| team.reserved_cpu(), "0");
    team.submit("bystander", 1);
    team.until_on("bystander", "a2");
    team.end_pod(&deleted, 0);

    team.submit_with("low", 1, slow);
    let predecessor = team.until_on("low", "a1").remove(0);
    let name = predecessor.name();
    team.cluster.kubectl_ok(&format!("delete pod {name} -n terminating --wait=false"));
    let is_replacement = |pod: &Value| {
        pod["spec"]["nodeSelector"][HOSTNAME] == team.host("a1") && pod["spec"]["nodeName"].is_null()
    };
    until_eq(|| team.all("Pod").iter().any(is_replacement), true);
    team.end_pod(&predecessor, 0);
    let victim = team.until_on("low", "a1").remove(0);
    assert_eq!(team.evictions("low"), Value::Null);

    team.cluster.patch("Workload", &team.workload_key("bystander"), json!({"spec": {"priority": 1}}));
    team.submit_with("high", 1, team.class(9));
    team.until_message("high", "Waiting for the pods in its way to stop.");
    team.end_pod(&victim, 0);
    team.until_on("high", "a1");
    assert_eq!(team.evictions("bystander"), Value::Null);
}

#[test]
fn slices_keep_neighbouring_ranks_on_one_node() {
    let team = team_with_racks("sliced", json!({}));
    team.add_nodes("a1 a2", 3);
    let slices = json!({"kueue.x-k8s.io/podset-slice-required-topology": HOSTNAME, "kueue.x-k8s.io/podset-slice-size": "2"});
    team.submit_with("job", 4, indexed_with(slices));
    team.until_on("job", "a1 a1 a2 a2");
}

#[test]
fn mistakes_in_topologies_and_annotations_are_explained() {
    let team = team_with_racks("misnamed", json!({}));
    team.add_nodes("a1", 1);
    team.cluster.kubectl_ok(&format!("label node misnamed-a1 {RACK}-"));
    team.submit_with("unlabelled", 2, in_one_rack());
    team.until_message("unlabelled", r#"node "misnamed-a1" is missing the label "example.org/rack""#);
    team.submit_with("row", 1, indexed_with(json!({REQUIRED: "example.org/row"})));
    team.until_message("row", r#"has no level "example.org/row""#);

    let unsized_ = indexed_with(json!({"kueue.x-k8s.io/podset-slice-required-topology": RACK}));
    let refusal =
        team.cluster.try_create(&with(job("misnamed/slices", "misnamed", 2), unsized_)).unwrap_err();
    assert_contains(
        &refusal,
        "spec.template.metadata.annotations[kueue.x-k8s.io/podset-slice-size]: say how many",
    );
    let misplaced = json!({"apiVersion": "batch/v1", "metadata": {"annotations": {REQUIRED: RACK}}});
    let misspelt = with(
        indexed_with(json!({REQUIRED.replace("required", "require"): RACK})),
        json!({"apiVersion": "batch/v1"}),
    );
    for (changes, advice) in [(misplaced, "put it on the pod template"), (misspelt, "did you mean")] {
        let manifest = with(job("misnamed/slip", "misnamed", 1), changes).to_string();
        let refusal = team.cluster.kubectl("create --dry-run=server --warnings-as-errors -f -", &manifest);
        assert_fails(refusal, advice);
    }
    let unset = team.cluster.try_patch("ResourceFlavor", "misnamed", json!({"spec": {"topologyName": null}}));
    assert_fails(unset, "create another ResourceFlavor");
    let relevel =
        |levels: Value| team.cluster.try_patch("Topology", "misnamed", json!({"spec": {"levels": levels}}));
    assert_fails(relevel(json!([{"nodeLabel": RACK}])), "create another Topology");
    assert_fails(relevel(json!([{"nodeLabel": HOSTNAME}, {"nodeLabel": HOSTNAME}])), "list it last");
}

#[test]
#[ignore = "slow"]
fn a_manager_passes_over_a_worker_with_no_rack_large_enough() {
    let Fleet { home, workers, .. } = Fleet::new("roomy", 99, [Some(99), Some(9)]);
    let [split, whole] = workers.map(|worker| worker.with_own_nodes(&[RACK, HOSTNAME]));
    split.add_nodes("a1 b1 c1", 1);
    whole.add_nodes("a1 a2", 1);
    home.submit_with("probe", 3, in_one_rack());
    home.until_message(
        "probe",
        r#""worker-1" has no domain large enough, since the largest rack of flavor "roomy" holds 1 of"#,
    );
    home.until_message(
        "probe",
        r#""worker-2" has no domain large enough, since the largest rack of flavor "roomy" holds 2 of"#,
    );
    home.submit_with("job", 2, in_one_rack());
    whole.until_on("job", "a1 a2");
    assert_eq!(home.workload("job")["status"]["placement"]["attempt"], 1);
}

#[test]
#[ignore = "slow"]
fn a_node_that_fails_while_the_controller_is_down_is_replaced_and_no_pod_is_sent_there() {
    let sandbox = Sandbox::start("--workers 0 --bare");
    let controller = Controller::start(&sandbox.manager, json!({}));
    let team =
        Team::new(&sandbox.manager, "restarted").with_own_nodes(&[RACK, HOSTNAME]).with_queue(99, json!({}));
    team.add_nodes("a1 a2 a3", 1);
    team.submit_with("job", 2, in_one_rack());
    team.until_on("job", "a1 a2");
    drop(controller);

    team.cluster.kubectl_ok("cordon restarted-a2");
    fail(&team, "a1");
    let is_gated = |pod: &Value| pod["spec"]["schedulingGates"].is_array();
    let replacement = until_some(|| team.all("Pod").into_iter().find(is_gated));
    let _controller = Controller::start(&sandbox.manager, json!({}));
    assert_eq!(team.until_on("job", "a3 a2")[0]["metadata"]["uid"], replacement["metadata"]["uid"]);
    assert_eq!(team.evictions("job"), Value::Null);
}

#[test]
fn a_lost_node_is_replaced_before_a_pod_needs_it_or_else_is_listed_as_unhealthy() {
    let team = team_with_racks("podless", json!({}));
    team.add_nodes("a1 a2", 1);
    let pod = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": 1}}}]}});
    let pod_set = json!({"count": 2, "template": pod, "topologyRequest": {"required": RACK}});
    team.cluster.create(&bare_workload("podless/w", "podless", json!([pod_set])));
    let status = || team.get("Workload", "w")["status"].take();
    until(status, |status| status["admission"].is_object());

    team.cluster.kubectl_ok("cordon podless-a1");
    until_eq(|| status()["unhealthyNodes"].take(), json!([{"name": "podless-a1"}]));
    team.cluster.kubectl_ok("uncordon podless-a1");
    until_eq(|| status()["unhealthyNodes"].take(), Value::Null);

    team.cluster.delete("Node", "podless-a2");
    until_eq(|| status()["unhealthyNodes"].take(), json!([{"name": "podless-a2"}]));
    team.add_nodes("a3", 1);
    let repaired = until(status, |status| status["unhealthyNodes"].is_null());
    assert_contains(&repaired["admission"].to_string(), r#""roots":["1","3"]"#);
    assert_eq!(repaired["schedulingStats"], Value::Null);
}

#[test]
fn a_pod_that_was_sent_to_a_failed_node_ends_as_a_failure_policy_can_ignore() {
    let team = team_with_racks("misdirected", json!({}));
    team.add_nodes("a1 a2", 1);
    let ignored = json!({"action": "Ignore", "onPodConditions": [{"type": "TerminatedByKueue"}]});
    let never_bound = json!({"spec": {"schedulerName": "none"}});
    let spec = json!({"backoffLimit": 0, "podFailurePolicy": {"rules": [ignored]}, "template": never_bound});
    team.submit_with("job", 1, with(in_one_rack(), json!({"spec": spec})));
    let sent_to = |node| {
        team.all("Pod").into_iter().find(|pod| pod["spec"]["nodeSelector"][HOSTNAME] == team.host(node))
    };
    until(|| sent_to("a1"), Option::is_some);
    team.cluster.delete("Node", "misdirected-a1");
    until(|| sent_to("a2"), Option::is_some);
    assert_eq!(state(&sent_to("a1").unwrap(), "TerminatedByKueue"), "True/UnschedulableOnAssignedNode");
}

#[test]
fn an_elastic_job_grows_within_its_rack_and_frees_the_nodes_that_its_pods_leave() {
    let team = team_with_racks("rack-growth", json!({}));
    team.add_nodes("a1 a2 a3 b1 b2 b3 b4", 1);
    team.submit_with("probe", 5, in_one_rack());
    team.until_message("probe", "holds 4 of its 5 pods");
    team.submit_with("job", 2, with(elastic(), in_one_rack()));
    team.until_on("job", "a1 a2");

    team.scale("job", 4);
    team.until_event_with("job", "TopologyPlacementFailed", "waits to add pods");
    team.scale("job", 3);
    team.until_on("job", "a1 a2 a3");

    team.run_with("fills-b", 4, in_one_rack());
    team.scale("job", 1);
    let left = team.node_of(&team.until_running("job", 1)[0]);
    team.run_with("next", 2, in_one_rack());
    assert!(team.running_pods("next").iter().all(|pod| team.node_of(pod) != left));

    team.scale("job", 0);
    team.run_with("last", 1, in_one_rack());
    team.complete("fills-b");
    team.scale("job", 2);
    team.until_on("job", "b1 b2");
}

#[test]
fn an_elastic_job_grows_on_the_node_that_it_has_until_that_is_full() {
    let team = team_with_racks("node-growth", json!({}));
    team.add_nodes("a1", 4);
    team.run_with("job", 2, with(elastic(), in_one_rack()));
    team.scale("job", 4);
    team.until_on("job", "a1 a1 a1 a1");
    team.scale("job", 5);
    team.until_event_with("job", "TopologyPlacementFailed", "waits to add pods");
}
