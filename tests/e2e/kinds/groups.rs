//! Pod groups: admission, replacement pods, eviction and deletion.

use crate::support::*;

const GROUP: &str = "group";

impl Team<'_> {
    /// Runs a group of pods with one CPU each, and returns the pods as `remote` has them.
    fn run_group<const N: usize>(&self, remote: &Team, names: [&str; N]) -> [Value; N] {
        names.iter().for_each(|name| drop(self.cluster.create(&self.group_pod(name, N as u32))));
        names.map(|name| self.until_pod(name, "Running")).map(|pod| remote.get("Pod", pod.name()))
    }

    #[track_caller]
    fn until_group(&self, type_: &str, wanted: &str) {
        self.until_condition("Workload", GROUP, type_, wanted);
    }

    fn is_gated(&self, pod: &str) -> bool {
        self.get("Pod", pod)["spec"]["schedulingGates"].is_array()
    }
}

#[test]
fn no_pod_starts_before_its_whole_group_is_there_and_admitted() {
    let team = Team::local("whole", 4);
    team.cluster.create(&team.group_pod("driver", 3));
    team.cluster.create(&team.sized_group_pod("worker-a", 2, 3));
    team.until_event_with("driver", "ErrWorkloadCompose", "of its 3 pods");
    assert_eq!(team.get("Workload", GROUP), Value::Null);

    team.cluster.create(&team.sized_group_pod("worker-b", 2, 3));
    team.until_event("worker-b", "ExceedsMaxQuota");
    let pod_sets = team.get("Workload", GROUP)["spec"]["podSets"].as_array().unwrap().clone();
    let role = |pod| team.get("Pod", pod)["metadata"]["annotations"]["kueue.x-k8s.io/role-hash"].clone();
    let count =
        |pod| pod_sets.iter().find(|pod_set| pod_set["name"] == role(pod)).map(|it| it["count"].clone());
    assert_eq!([count("driver"), count("worker-a")], [Some(json!(1)), Some(json!(2))]);

    // The remaining pods would fit the quota, but the group is incomplete.
    team.cluster.delete("Pod", "whole/worker-b");
    until_eq(|| team.get("Workload", GROUP), Value::Null);
    team.edit_queue(quota(&[("whole", 5)]));
    team.cluster.until_observed("ClusterQueue", team.name, 2);
    assert!(team.is_gated("driver") && team.is_gated("worker-a"));
    team.cluster.create(&team.group_pod("worker-c", 3));
    ["driver", "worker-a", "worker-c"].iter().for_each(|pod| drop(team.until_pod(pod, "Running")));
    until_eq(|| team.reserved_cpu(), "4");
}

fn pods_are_replaced_and_counted(home: &Team, remote: &Team) {
    let [done, failed, _] = home.run_group(remote, ["done", "failed", "last"]);
    home.cluster.create(&home.group_pod("excess", 3));
    home.until_event("excess", "ExcessPodDeleted");
    until_eq(|| home.get("Pod", "excess"), Value::Null);

    remote.end_pod(&done, 0);
    until_eq(|| home.reserved_cpu(), "2");
    home.cluster.kubectl_ok(&format!("delete pod done --namespace={}", home.name));

    remote.end_pod(&failed, 1);
    home.until_group("WaitingForReplacementPods", "True/PodsFailed");
    assert!(home.get("Pod", "failed")["metadata"]["finalizers"].is_array());
    home.cluster.create(&home.group_pod("again", 3));
    home.until_pod("again", "Running");
    home.until_group("WaitingForReplacementPods", "False/PodsReady");
    until_eq(|| home.get("Pod", "failed")["metadata"]["finalizers"].clone(), Value::Null);

    // A replacement may have the name of the pod that it replaces.
    let first = remote.get("Pod", "last")["metadata"]["uid"].clone();
    home.cluster.kubectl_ok(&format!("delete pod last --namespace={}", home.name));
    home.cluster.create(&home.group_pod("last", 3));
    until(|| remote.until_pod("last", "Running"), |pod| pod["metadata"]["uid"] != first);
    assert_eq!(home.reserved_cpu(), "2");

    ["again", "last"].iter().for_each(|pod| remote.end_pod(&remote.get("Pod", pod), 0));
    home.until_group("Finished", "True/Succeeded");
    assert_eq!(home.get("Workload", GROUP)["status"]["schedulingStats"], Value::Null);
}

#[test]
fn a_group_accepts_replacements_deletes_excess_pods_and_counts_a_deleted_success() {
    let team = Team::local("replace", 3);
    pods_are_replaced_and_counted(&team, &team);
}

#[test]
fn a_group_on_a_worker_accepts_replacements_and_deletes_excess_pods() {
    let remote = Team::new(&fleet().workers[1], "replace-far").with_queue(3, json!({}));
    let home = Team::new(&fleet().manager, "replace-far").with_queue(3, checked_by("fleet"));
    pods_are_replaced_and_counted(&home, &remote);
    until_eq(|| remote.all("Workload").len(), 0);
    home.all("Pod").iter().for_each(|pod| home.delete("Pod", pod.name()));
    until_eq(|| remote.all("Pod").len(), 0);
}

#[test]
fn a_group_that_its_worker_evicts_moves_whole_less_the_pods_that_have_succeeded() {
    let workers = [0, 1].map(|index| Team::new(&fleet().workers[index], "troupe").with_queue(3, json!({})));
    let home = Team::new(&fleet().manager, "troupe").with_queue(3, checked_by("fleet"));
    home.run_group(&home, ["a", "b", "c"]);
    let first = usize::from(workers[0].all("Pod").is_empty());
    let (first, second) = (&workers[first], &workers[1 - first]);
    assert_eq!((first.all("Pod").len(), second.all("Pod").len()), (3, 0));
    first.end_pod(&first.get("Pod", "a"), 0);
    home.until_pod("a", "Succeeded");

    first.edit_queue(json!({"stopPolicy": "HoldAndDrain"}));
    let moved = ["b", "c"].map(|pod| second.until_pod(pod, "Running"));
    assert_eq!((first.all("Pod").len(), second.all("Pod").len()), (0, 2));
    moved.iter().for_each(|pod| second.end_pod(pod, 0));
    home.until_group("Finished", "True/Succeeded");
}

#[test]
fn a_group_that_will_not_be_retried_fails_and_its_name_can_be_used_again() {
    let team = Team::local("last-try", 2);
    let [a, b] = team.run_group(&team, ["a", "b"]);
    let last_try = annotations(json!({"kueue.x-k8s.io/retriable-in-group": "false"}));
    team.cluster.patch("Pod", "last-try/a", last_try);
    team.end_pod(&a, 1);
    team.end_pod(&b, 0);
    team.until_group("Finished", "True/Failed");
    until(|| team.all("Pod"), |pods| pods.iter().all(|pod| pod["metadata"]["finalizers"].is_null()));
    team.run_group(&team, ["c", "d"]);
}

#[test]
fn deleting_a_groups_workload_deletes_its_pods() {
    let team = Team::local("dismiss", 2);
    team.run_group(&team, ["a", "b"]);
    team.cluster.delete("Workload", "dismiss/group");
    until_eq(|| (team.all("Pod").len(), team.all("Workload").len()), (0, 0));
}

#[test]
fn a_group_whose_pods_are_deleted_as_orphaning_owners_frees_its_quota() {
    let team = Team::local("orphans", 2);
    team.run_group(&team, ["a", "b"]);
    until_eq(|| team.reserved_cpu(), "2");
    team.cluster.kubectl_ok("delete pods --all --namespace=orphans --cascade=orphan");
    until_eq(|| team.reserved_cpu(), "0");
}

#[test]
fn an_evicted_group_keeps_its_successes_and_runs_replacements_for_the_rest() {
    let team = Team::local("resumed", 2);
    let [a, _] = team.run_group(&team, ["a", "b"]);
    team.end_pod(&a, 0);
    team.until_pod("a", "Succeeded");
    let set_active =
        |active| team.cluster.patch("Workload", "resumed/group", json!({"spec": {"active": active}}));
    set_active(false);
    team.until_group("QuotaReserved", "False/Deactivated");
    until_eq(|| team.get("Pod", "b"), Value::Null);
    team.cluster.create(&team.group_pod("b", 2));
    set_active(true);
    team.end_pod(&team.until_pod("b", "Running"), 0);
    team.until_group("Finished", "True/Succeeded");
}

#[test]
fn a_pod_cannot_replace_a_smaller_pod_by_copying_its_role() {
    let team = Team::local("impostor", 2);
    let [a, _] = team.run_group(&team, ["a", "b"]);
    team.end_pod(&a, 1);
    let key = "kueue.x-k8s.io/role-hash";
    let forged = annotations(json!({key: a["metadata"]["annotations"][key]}));
    team.cluster.create(&with(team.sized_group_pod("large", 8, 2), forged));
    team.until_event("large", "NotInWorkload");
    assert!(team.is_gated("large"));
}

#[test]
fn a_group_that_is_described_wrongly_is_refused_with_the_fix() {
    let team = Team::local("misdescribed", 1);
    let size = "kueue.x-k8s.io/pod-group-total-count";
    for (metadata, error) in [
        (json!({"annotations": {size: null}}), "must be the number of pods in the group, from 1 to 5000"),
        (json!({"annotations": {size: "5001"}}), "from 1 to 5000"),
        (json!({"labels": {"kueue.x-k8s.io/pod-group-name": null}}), "name the group, or remove"),
        (json!({"labels": {"kueue.x-k8s.io/pod-group-name": "A_b"}}), "use lower-case letters"),
    ] {
        let pod = with(team.group_pod("pod", 1), json!({"metadata": metadata}));
        assert_fails(team.cluster.try_create(&pod), error);
    }
}
