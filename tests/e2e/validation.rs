//! How the API server and the webhooks default objects, and handle invalid or unsupported input.

use crate::support::*;

#[test]
fn an_invalid_object_is_refused_with_its_field() {
    let limited = |quota: Value| {
        json!({
            "resourceGroups": [{
                "coveredResources": ["cpu"],
                "flavors": [{"name": "f", "resources": [quota]}],
            }],
        })
    };
    let asking = |cpu| {
        json!({
            "podSets": [{"template": {"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}}}],
        })
    };
    for (kind, key, spec, expected) in [
        (
            "ClusterQueue",
            "bad",
            limited(json!({"name": "cpu", "nominalQuota": -1})),
            "resources[0].nominalQuota: must be 0 or more",
        ),
        (
            "ClusterQueue",
            "bad",
            limited(json!({"name": "cpu", "nominalQuota": "8GB"})),
            "nominalQuota: \"8GB\" is not a quantity: write a number",
        ),
        (
            "ClusterQueue",
            "bad",
            json!({"queueingStrategy": "LIFO"}),
            "spec.queueingStrategy: unknown variant `LIFO`",
        ),
        (
            "Cohort",
            "bad",
            limited(json!({"name": "cpu", "nominalQuota": 1, "lendingLimit": 1})),
            "set spec.parentName",
        ),
        ("LocalQueue", "default/bad", json!({}), "spec.clusterQueue: name the ClusterQueue"),
        ("ResourceFlavor", "bad", json!({"tolerations": [{"value": "x"}]}), "spec.tolerations[0].operator"),
        ("MultiKueueConfig", "bad", json!({"clusters": ["a", "a"]}), "spec.clusters[1]"),
        ("FleetPolicy", "bad", json!({"onWorkerLost": "Fence", "workerLostTimeout": "1s"}), "10s or more"),
        ("MultiKueueCluster", "bad", json!({"clusterSource": {}}), "spec.clusterSource: set exactly one"),
        (
            "Workload",
            "default/bad",
            asking("lots"),
            "spec.containers[0].resources.requests.cpu: \"lots\" is not a quantity",
        ),
        ("Workload", "default/bad", asking("-1"), "the amount of cpu must be 0 or more"),
    ] {
        assert_fails(fleet().manager.try_create(&object(kind, key, spec)), expected);
    }
    assert_fails(
        fleet().manager.try_create(&job("default/bad", "Not_A_Name", 1)),
        "must be the name of a LocalQueue",
    );
}

#[test]
fn a_cluster_queue_gets_kueues_defaults() {
    let spec = json!({
        "queueingStrategy": "BestEffortFIFO",
        "stopPolicy": "None",
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
        "preemption": {
            "withinClusterQueue": "Never",
            "reclaimWithinCohort": "Never",
            "borrowWithinCohort": {"policy": "Never"},
        },
    });
    assert_eq!(fleet().manager.add("ClusterQueue", "defaults", Value::Null)["spec"], spec);
}

#[test]
fn a_setting_with_no_effect_is_warned_of_and_shown_in_a_condition() {
    let cluster = &fleet().manager;
    let queue = object(
        "ClusterQueue",
        "ignoring",
        json!({"concurrentAdmissionPolicy": {"migration": {"mode": "TryPreferredFlavors"}}}),
    );
    let printed = cluster.kubectl("apply -f -", &versioned(queue).to_string()).unwrap();
    assert_contains(
        &printed,
        "Warning: This version of Roadstead does not act on spec.concurrentAdmissionPolicy.",
    );
    cluster.until_condition("ClusterQueue", "ignoring", "SettingsIgnored", "True/NotSupported");
    cluster.patch("ClusterQueue", "ignoring", json!({"spec": {"concurrentAdmissionPolicy": null}}));
    cluster.until_condition("ClusterQueue", "ignoring", "SettingsIgnored", "");
}

#[test]
fn the_charged_fields_of_a_workload_cannot_be_changed() {
    let team = Team::local("charged", 1);
    team.run("job", 1);
    let key = team.workload_key("job");
    for (suffix, patch, expected) in [
        (
            "",
            json!({"spec": {"queueName": "other"}}),
            "spec.queueName: cannot change while quota is reserved",
        ),
        (
            "/status",
            json!({"status": {"admission": {"clusterQueue": "other"}}}),
            "status.admission: cannot change",
        ),
        (
            "/status",
            json!({"status": {"clusterName": "worker-1"}}),
            "must be one of the stored nominatedClusterNames",
        ),
    ] {
        assert_fails(team.cluster.try_patch("Workload", &format!("{key}{suffix}"), patch), expected);
    }
}

#[test]
fn a_quota_may_be_an_unquoted_fraction() {
    let mut spec = quota(&[("any", 0)]);
    spec["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"] = json!(1.5);
    let stored = fleet().manager.add("ClusterQueue", "fraction", spec);
    assert_eq!(stored["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"], "1.5");
}
