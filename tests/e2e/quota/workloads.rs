//! Workloads that other programs create or update.

use super::*;

impl Team<'_> {
    fn workload_manifest(&self, name: &str, pods: u32) -> Value {
        let pod_set = json!({"count": pods, "template": job("", "", 1)["spec"]["template"]});
        bare_workload(&self.key(name), self.name, json!([pod_set]))
    }

    fn write_status(&self, workload: &str, status: Value) -> Result<Value, String> {
        self.try_patch("Workload", &format!("{workload}/status"), json!({"status": status}))
    }

    #[track_caller]
    fn until_named(&self, workload: &str, type_: &str, wanted: &str) -> Value {
        until(|| self.get("Workload", workload), |it| state(it, type_) == wanted)
    }
}

#[test]
fn a_status_that_kueue_refuses_is_refused() {
    let team = Team::local("statuses", 4);
    team.cluster.create(&team.workload_manifest("four", 4));
    team.until_named("four", "Admitted", "True/Admitted");
    let reclaimed = |count| json!({"reclaimablePods": [{"name": "main", "count": count}]});
    team.write_status("four", reclaimed(3)).unwrap();
    team.cluster.create(&team.workload_manifest("three", 3));
    team.until_named("three", "Admitted", "True/Admitted");

    let checked = |update| {
        let check = json!({"name": "c", "state": "Ready", "lastTransitionTime": jiff::Timestamp::now(), "podSetUpdates": [update]});
        json!({"admissionChecks": [check]})
    };
    let mut conditions = team.get("Workload", "four")["status"]["conditions"].take();
    conditions.as_array_mut().unwrap().push(true_condition("Mine", "two words"));
    for (status, fault) in [
        (reclaimed(0), "cannot fall below 3"),
        (reclaimed(5), "must be at most 4"),
        (json!({"admission": null}), "status.admission: set it"),
        (json!({"conditions": conditions}), "must be one word"),
        (checked(json!({"name": "mian"})), r#"there is no pod set "mian""#),
        (checked(json!({"name": "main", "labels": {"a": "not valid"}})), "podSetUpdates[0].labels[a]"),
    ] {
        assert_fails(team.write_status("four", status), fault);
    }
    let class = json!({"priority": 1, "priorityClassRef": {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "high"}});
    for (change, fault) in [
        (json!({"spec": class}), "spec.priorityClassRef: cannot change"),
        (annotations(json!({"kueue.x-k8s.io/admission-gated-by": "a.org/b"})), "cannot be added"),
    ] {
        assert_fails(team.try_patch("Workload", "four", change), fault);
    }
}

#[test]
fn a_preempted_workload_with_no_owner_keeps_its_quota_until_its_reservation_is_cleared() {
    let team = Team::local("ownerless", 1);
    team.cluster.create(&team.workload_manifest("mine", 1));
    team.until_named("mine", "Admitted", "True/Admitted");
    team.preempt(1);
    team.until_named("mine", "Evicted", "True/Preempted");
    team.until_waiting("urgent", "WaitingForPreemptedWorkloads");
    assert_eq!(state(&team.get("Workload", "mine"), "QuotaReserved"), "True/QuotaReserved");

    let cleared = with(true_condition("QuotaReserved", "Pending"), json!({"status": "False"}));
    team.write_status("mine", json!({"admission": null, "conditions": [cleared]})).unwrap();
    team.until_running("urgent", 1);
}

#[test]
fn another_controllers_workload_is_evicted_if_it_never_reports_its_pods_ready() {
    let team = Team::local("foreign-pods", 1);
    let owner = team.cluster.add("ConfigMap", &team.key("run"), Value::Null);
    team.cluster.create(&with(team.workload_manifest("theirs", 1), owned_by(&owner)));
    team.until_workload("run", "PodsReady", "False/WaitForStart");
    team.backdate("run");
    team.until_workload("run", "Evicted", "True/PodsReadyTimeout");
    assert_eq!(state(&team.workload("run"), "QuotaReserved"), "True/QuotaReserved");
}

/// The test makes the same three writes for each pod as Kueue's importer does.
#[test]
fn imported_pods_keep_running_and_are_charged_even_beyond_the_quota() {
    let team = Team::local("imported", 2);
    for pod in ["a", "b", "c"] {
        let stored = team.cluster.create(&with(team.pod(pod, 1), unlabelled()));
        team.until_pod(pod, "Running");
        team.patch("Pod", pod, with(labelled("queue-name", team.name), labelled("managed", "true")));
        let own = json!({"metadata": {"finalizers": ["kueue.x-k8s.io/resource-in-use"]}});
        let workload = format!("pod-{pod}-{}", workload_hash("Pod", &stored));
        team.cluster.create(&with(with(team.workload_manifest(&workload, 1), own), owned_by(&stored)));
        let given =
            json!({"name": "main", "count": 1, "flavors": {"cpu": team.name}, "resourceUsage": {"cpu": "1"}});
        let conditions = ["QuotaReserved", "Admitted"].map(|type_| true_condition(type_, "Imported"));
        let admission = json!({"clusterQueue": team.name, "podSetAssignments": [given]});
        team.write_status(&workload, json!({"admission": admission, "conditions": conditions})).unwrap();
    }
    until_eq(|| team.reserved_cpu(), "3");
    team.until_workload("c", "PodsReady", "True/Started");
    assert_eq!(team.live_pods().len(), 3);

    team.end_pod(&team.get("Pod", "a"), 0);
    team.until_workload("a", "Finished", "True/Succeeded");
    team.set_active("b", false);
    until_eq(|| (team.live_pods().len(), team.reserved_cpu()), (1, json!("1")));
}

fn workload_hash(kind: &str, job: &Value) -> String {
    let identity = [kind, "", job.name(), text(&job["metadata"]["uid"])].join("\n");
    let hash = ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, identity.as_bytes());
    String::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02x}")))[..5].into()
}
