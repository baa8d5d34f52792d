//! LeaderWorkerSets. The tests act as the operator, and create each replica's pods from the stored templates.

use crate::fleet::Fleet;
use crate::support::*;

const KIND: &str = "LeaderWorkerSet";
/// The CPUs of one replica of the manual's example.
const REPLICA_CPU: u32 = 5;

fn key(name: &str) -> String {
    format!("leaderworkerset.sigs.k8s.io/{name}")
}

impl Team<'_> {
    fn create_set(&self, changes: Value) {
        let set = with(self.example(KIND).remove(0), changes);
        let is_marked = |stored: &Value| stored["spec"].to_string().contains("pod-suspending-parent");
        until(|| self.cluster.dry_run(&set).unwrap_or_default(), is_marked);
        self.cluster.create(&set);
    }

    /// Creates a replica's leader, whose `worker` is 0, or one of its workers.
    fn create_member(&self, replica: u32, worker: u32) {
        let (templates, leader) =
            (&self.get(KIND, "model")["spec"]["leaderWorkerTemplate"], format!("model-{replica}"));
        let (name, template, leader) = match worker {
            0 => (leader, &templates["leaderTemplate"], None),
            _ => (format!("{leader}-{worker}"), &templates["workerTemplate"], Some(leader)),
        };
        let labels = json!({key("name"): "model", key("group-index"): replica.to_string(), key("worker-index"): worker.to_string()});
        let metadata = json!({"labels": labels, "annotations": {key("leader-name"): leader}});
        let pod = object_with("Pod", &self.key(&name), template.clone());
        self.cluster.create(&with(pod, json!({"metadata": metadata, "spec": {"subdomain": "model"}})));
    }

    fn create_replica(&self, replica: u32) {
        (0..3).for_each(|worker| self.create_member(replica, worker));
    }

    /// Returns the index of the replica of each running pod.
    fn running_replicas(&self) -> String {
        let running = self.all("Pod").into_iter().filter(|pod| pod["status"]["phase"] == "Running");
        running.map(|pod| text(&pod["metadata"]["labels"][key("group-index")]).to_owned()).collect()
    }

    fn delete_replica(&self, replica: u32) {
        ["", "-1", "-2"].iter().for_each(|suffix| self.delete("Pod", &format!("model-{replica}{suffix}")));
    }
}

#[test]
fn each_replica_starts_whole_keeps_its_quota_through_an_update_and_frees_it_when_scaled_down() {
    let team = Team::with_kinds("lws", 2 * REPLICA_CPU - 1);
    team.create_set(json!({}));
    team.create_replica(0);
    until_eq(|| team.running_replicas(), "000");
    let workload = team.all("Workload").remove(0);
    let pod_sets =
        workload["spec"]["podSets"].items().map(|it| format!("{}:{}", text(&it["name"]), it["count"]));
    assert_eq!(Vec::from_iter(pod_sets), ["leader:1", "worker:2"]);
    assert_eq!(workload["metadata"]["annotations"]["kueue.x-k8s.io/component-workload-index"], "0");

    team.create_replica(1);
    let tenant = team.tenant(&["roadstead:batch-user"]);
    until_contains(|| tenant.roadstead("explain model-1").unwrap_or_default(), "Who holds the quota");
    assert_eq!(team.running_replicas(), "000");

    team.delete_replica(0);
    until_eq(|| team.all("Pod").len(), 3);
    team.create_replica(0);
    until_eq(|| team.running_replicas(), "000");
    assert_eq!(team.get("Workload", workload.name())["metadata"]["uid"], workload["metadata"]["uid"]);

    team.edit_queue(quota(&[(team.name, 2 * REPLICA_CPU)]));
    until_eq(|| team.running_replicas(), "000111");
    tenant.patch(KIND, &team.key("model"), json!({"spec": {"replicas": 1}}));
    team.delete_replica(1);
    until_eq(|| (team.all("Workload").len(), team.reserved_cpu()), (1, json!("5")));
}

#[test]
fn a_leader_that_starts_first_has_quota_for_its_workers_and_their_sidecars() {
    let team = Team::with_kinds("lws-leader-first", REPLICA_CPU + 3);
    let _sidecars = Webhook::start(&team, "aaa", |pod| {
        let sidecar = json!([{"name": "mesh", "image": "example.org/mesh:1", "restartPolicy": "Always", "resources": {"requests": {"cpu": 1}}}]);
        json_patch::merge(pod, &json!({"spec": {"initContainers": sidecar}}));
    });
    team.create_set(json!({"spec": {"startupPolicy": "LeaderReady"}}));
    team.create_member(0, 0);
    until_eq(|| (team.running_replicas(), team.reserved_cpu()), ("0".into(), json!("8")));
    (1..3).for_each(|worker| team.create_member(0, worker));
    until_eq(|| (team.running_replicas(), team.all("Workload").len()), ("000".into(), 1));
}

#[test]
fn an_edit_that_would_need_other_quota_is_refused_until_the_set_is_scaled_to_zero() {
    let team = Team::with_kinds("lws-edits", REPLICA_CPU);
    team.create_set(json!({}));
    let edit = |templates: &Value| {
        team.try_patch(KIND, "model", json!({"spec": {"leaderWorkerTemplate": templates}}))
    };
    let worker = |image, cpu| {
        let container = json!({"name": "worker", "image": image, "resources": {"requests": {"cpu": cpu}}});
        json!({"workerTemplate": {"spec": {"containers": [container]}}})
    };
    edit(&worker("example.org/serve:2", 2)).unwrap();
    let refused = [json!({"size": 4}), worker("example.org/serve:2", 3), json!({"leaderTemplate": null})];
    refused.iter().for_each(|templates| assert_fails(edit(templates), "scale it to 0 first"));
    assert_fails(team.try_patch(KIND, "model", unlabelled()), "cannot leave the queue");
    team.patch(KIND, "model", json!({"spec": {"replicas": 0}}));
    refused.iter().for_each(|templates| drop(edit(templates).unwrap()));
}

#[test]
fn a_replica_that_returns_larger_starts_whole_although_old_pods_remained() {
    let team = Team::with_kinds("lws-larger", 7);
    team.create_set(json!({"spec": {"replicas": 1}}));
    team.create_replica(0);
    until_eq(|| team.running_replicas(), "000");
    team.patch(KIND, "model", json!({"spec": {"replicas": 0}}));
    team.patch(KIND, "model", json!({"spec": {"replicas": 1, "leaderWorkerTemplate": {"size": 4}}}));
    team.delete("Pod", "model-0");
    until_eq(|| team.all("Pod").len(), 2);
    team.create_member(0, 0);
    team.until_event("model-0", "NotInWorkload");
    team.cluster.roadstead("hold --drain -n lws-larger leaderworkerset/model-0").unwrap();
    until_eq(|| (team.all("Pod").len(), team.reserved_cpu()), (1, json!("0")));
    (1..4).for_each(|worker| team.create_member(0, worker));
    assert_contains(
        &team.cluster.roadstead("release -n lws-larger leaderworkerset/model-0").unwrap(),
        "is released",
    );
    until_eq(|| (team.running_replicas(), team.reserved_cpu()), ("0000".into(), json!("7")));
}

#[test]
fn replicas_spread_over_workers_with_their_service_and_their_status_comes_home() {
    fleet_with_kinds();
    let Fleet { home, workers, .. } = Fleet::new("lws-far", 2 * REPLICA_CPU, [Some(REPLICA_CPU); 2]);
    let exclusive = annotations(json!({key("exclusive-topology"): "rack"}));
    home.create_set(json!({}));
    assert_fails(home.try_patch(KIND, "model", exclusive), "sends pods to worker clusters");
    home.cluster.add(
        "Service",
        &home.key("model"),
        json!({"clusterIP": "None", "selector": {key("name"): "model"}}),
    );
    (0..2).for_each(|replica| home.create_replica(replica));
    until(
        || workers.each_ref().map(Team::running_replicas).concat(),
        |all| all == "000111" || all == "111000",
    );
    assert_eq!(workers.each_ref().map(|it| (it.all("Pod").len(), it.all("Service").len())), [(3, 1); 2]);
    until_eq(|| home.running_replicas(), "000111");
    assert!(home.all("Pod").iter().all(|pod| pod["spec"]["nodeName"].is_null()));

    home.delete(KIND, "model");
    (0..2).for_each(|replica| home.delete_replica(replica));
    let left = || {
        workers
            .iter()
            .flat_map(|it| ["Pod", "Workload", "Service"].map(|kind| it.all(kind).len()))
            .sum::<usize>()
    };
    until_eq(|| (left(), home.reserved_cpu()), (0, json!("0")));
}
