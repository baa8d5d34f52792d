//! The objects that a job depends on, such as ConfigMaps and Secrets, and the overrides that change a job's copy.

use super::*;

impl Team<'_> {
    /// Creates an object in the team's namespace, with the top-level fields in `body`.
    fn create_with(&self, kind: &str, name: &str, body: Value) -> Value {
        self.cluster.create(&object_with(kind, &self.key(name), body))
    }

    fn text_of(&self, kind: &str, name: &str) -> Value {
        self.get(kind, name)["data"]["text"].clone()
    }
}

fn with_text(text: &str) -> Value {
    json!({"data": {"text": text}})
}

fn mounting(volume: Value) -> Value {
    pod_spec(json!({"volumes": [with(json!({"name": "mounted"}), volume)]}))
}

fn reading(config_map: &str) -> Value {
    mounting(json!({"configMap": {"name": config_map}}))
}

#[test]
fn a_config_map_is_copied_before_its_job_and_deleted_after_its_last_job() {
    let fleet = Fleet::new("follow", 9, [Some(9), None]);
    let (home, remote) = (&fleet.home, &fleet.workers[0]);
    home.create_with(
        "ConfigMap",
        "settings",
        with(with_text("one"), json!({"binaryData": {"bytes": "/w=="}})),
    );
    fleet.run("first", 1, reading("settings"));
    let (copied, copy) = (remote.get("ConfigMap", "settings"), remote.job("first"));
    assert_eq!(copied["data"]["text"], json!("one"));
    assert_eq!(copied["binaryData"]["bytes"], json!("/w=="));
    let version = |object: &Value| text(&object["metadata"]["resourceVersion"]).parse::<u64>().unwrap();
    assert!(version(&copied) < version(&copy));

    home.cluster.patch("ConfigMap", "follow/settings", with_text("two"));
    let burst = ["second", "third", "fourth"];
    burst.iter().for_each(|job| drop(home.submit_with(job, 1, reading("settings"))));
    burst.iter().for_each(|job| drop(remote.until_running(job, 1)));
    assert_eq!(remote.text_of("ConfigMap", "settings"), "two");
    remote.end_pods("first", 0);
    burst[1..].iter().for_each(|job| home.delete("Job", job));
    until_eq(
        || remote.get("ConfigMap", "settings")["metadata"]["ownerReferences"].as_array().map(Vec::len),
        Some(1),
    );
    remote.end_pods("second", 0);
    until_eq(|| remote.get("ConfigMap", "settings"), Value::Null);
}

#[test]
fn a_workers_own_object_is_used_if_it_is_the_same_and_never_written_to() {
    let fleet = Fleet::new("namesake", 9, [Some(9); 2]);
    let (home, [east, west]) = (&fleet.home, &fleet.workers);
    home.create_with("ConfigMap", "settings", with_text("ours"));
    let theirs = [east, west].map(|worker| worker.create_with("ConfigMap", "settings", with_text("theirs")));
    home.submit_with("job", 1, reading("settings"));
    home.until_message("job", r#""worker-2" has a ConfigMap "settings" of its own, which differs"#);
    assert_eq!(home.reserved_cpu(), json!("0"));
    assert_eq!(home.workload("job")["status"]["placement"].clone(), Value::Null);

    west.cluster.patch("ConfigMap", "namesake/settings", with_text("ours"));
    let same = west.get("ConfigMap", "settings");
    assert_eq!(fleet.until_running("job", 1).cluster.name, "worker-2");
    home.cluster.delete("Job", "namesake/job");
    fleet.until_clean();
    assert_eq!([east, west].map(|worker| worker.get("ConfigMap", "settings")), [theirs[0].clone(), same]);
}

#[test]
fn a_clash_that_comes_after_the_check_is_caught_before_the_job_is_placed() {
    let fleet = Fleet::new("belated", 1, [Some(9), None]);
    let (home, remote) = (&fleet.home, &fleet.workers[0]);
    home.create_with("ConfigMap", "settings", with_text("ours"));
    fleet.run("blocker", 1, json!({}));
    home.submit_with("job", 1, reading("settings"));
    home.until_waiting("job", "WaitingForQuota");
    let theirs = remote.create_with("ConfigMap", "settings", with_text("theirs"));
    remote.end_pods("blocker", 0);
    home.until_message("job", "of its own, which differs");
    assert_eq!((remote.job("job"), remote.get("ConfigMap", "settings")), (Value::Null, theirs));
}

#[test]
fn a_secret_is_copied_only_if_the_administrator_and_its_owner_both_allow_it() {
    let fleet = Fleet::with_policy("hush", 9, [9, 0], json!({}));
    let (home, remote) = (&fleet.home, &fleet.workers[0]);
    let using = |name: &str| mounting(json!({"secret": {"secretName": name}}));
    home.create_with("Secret", "willing", with(with_text("c2ho"), annotated("follow", "true")));
    home.create_with("Secret", "private", with_text("c2ho"));
    fleet.run("before", 1, using("willing"));
    assert_eq!(remote.all("Secret").len(), 0);

    fleet.edit_policy(json!({"followers": {"secretNamespaces": ["hush"]}}));
    home.cluster.until_observed("FleetPolicy", "hush", 2);
    home.submit_with("after", 1, using("willing"));
    home.until_message("after", "and the manager's controller may not read the original");
    let binding =
        "create rolebinding reader -n hush --clusterrole=roadstead:secret-reader --user=roadstead:controller";
    home.cluster.kubectl_ok(binding);
    fleet.until_running("after", 1);
    assert_eq!(remote.text_of("Secret", "willing"), "c2ho");

    home.submit_with("unwilling", 1, using("private"));
    home.until_message("unwilling", "follows only with the annotation roadstead.dev/follow");
    assert_eq!(remote.all("Secret").len(), 1);
}

#[test]
fn each_pod_of_a_group_has_its_own_dependencies() {
    let fleet = Fleet::new("shards", 9, [Some(9), None]);

    for name in ["one", "two"] {
        fleet.home.create_with("ConfigMap", name, with_text(name));
        let member = fleet.home.group_pod(name, 2);
        fleet.home.cluster.create(&with(member, reading(name)["spec"]["template"].clone()));
    }
    for name in ["one", "two"] {
        fleet.workers[0].until_pod(name, "Running");
        assert_eq!(fleet.workers[0].text_of("ConfigMap", name), name);
    }
}

#[test]
fn a_job_goes_only_where_its_persistent_volume_claim_is() {
    let fleet = Fleet::new("claim", 9, [Some(9), Some(1)]);
    fleet.home.submit_with("job", 1, mounting(json!({"persistentVolumeClaim": {"claimName": "data"}})));
    fleet.home.until_message("job", r#""worker-1" has no PersistentVolumeClaim "data""#);
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    fleet.workers[1].create_with("PersistentVolumeClaim", "data", json!({"spec": spec}));
    fleet.workers[1].until_unsuspended("job");
}

#[test]
fn an_override_changes_a_workers_copies_but_not_what_they_are_charged() {
    let rule = json!({
        "clusterSelector": {"matchLabels": {"roadstead.dev/cluster": "worker-2"}},
        "registries": {"example.org": "mirror.example.net/all"},
        "env": {"SITE": "west"},
        "podSpec": {"dnsPolicy": "Default"},
    });
    let fleet = Fleet::with_policy("site", 9, [9; 2], json!({"overrides": [rule]}));
    let (home, [east, west]) = (&fleet.home, &fleet.workers);
    let changed = |pod: &Value| {
        let container = &pod["spec"]["containers"][0];
        json!([
            container["image"],
            container["env"][0]["value"],
            pod["spec"]["dnsPolicy"],
            container["resources"]["requests"]["cpu"]
        ])
    };
    let (as_written, as_changed) = (
        json!(["example.org/train:1", null, "ClusterFirst", "1"]),
        json!(["mirror.example.net/all/train:1", "west", "Default", "1"]),
    );
    fleet.run("plain", 1, on("worker-1"));
    fleet.run("changed", 1, on("worker-2"));
    home.cluster.create(&with(home.pod("pod", 1), on("worker-2")));
    assert_eq!(changed(&east.running_pods("plain")[0]), as_written);
    assert_eq!(changed(&home.job("changed")["spec"]["template"]), as_written);
    assert_eq!(changed(&west.running_pods("changed")[0]), as_changed);
    assert_eq!(changed(&west.until_pod("pod", "Running")), as_changed);

    let greedy = json!({"spec": {"overrides": [{"podSpec": {"overhead": {"cpu": "8"}}}]}});
    let refusal = home.cluster.try_patch("FleetPolicy", "site", greedy).unwrap_err();
    assert_contains(&refusal, "spec.overrides[0].podSpec.overhead: could change what a job is charged");
}

#[test]
fn a_job_goes_only_where_its_service_account_is() {
    let fleet = Fleet::new("badged", 9, [Some(9); 2]);
    fleet.home.submit_with("job", 1, pod_spec(json!({"serviceAccountName": "trainer"})));
    fleet.home.until_message("job", r#""worker-1" has no ServiceAccount "trainer""#);
    fleet.workers[1].create_with("ServiceAccount", "trainer", json!({}));
    assert_eq!(fleet.until_running("job", 1).cluster.name, "worker-2");
}

#[test]
fn an_override_that_no_pod_could_take_is_refused_by_its_field() {
    for (patch, expected) in [
        (json!({"dnsPolcy": "None"}), "spec.overrides[0].podSpec.dnsPolcy: is not a field"),
        (json!({"tolerations": "all"}), "spec.overrides[0].podSpec.tolerations: invalid type"),
    ] {
        let policy = object("FleetPolicy", "misspelt", json!({"overrides": [{"podSpec": patch}]}));
        assert_fails(fleet().manager.try_create(&policy), expected);
    }
}

#[test]
fn a_workers_stateful_set_of_the_same_name_that_adopts_the_pods_is_reported() {
    let fleet = Fleet::new("usurped", 9, [Some(9), None]);
    let ours = with(fleet.home.example("StatefulSet").remove(0), json!({"spec": {"replicas": 1}}));
    let theirs = with(ours.clone(), json!({"metadata": {"labels": null}, "spec": {"replicas": 0}}));
    fleet.workers[0].cluster.create(&theirs);
    fleet.home.cluster.create(&ours);
    until_contains(|| json!(fleet.home.all("Workload")).to_string(), "adopts the job's pods");
    fleet.home.cluster.delete("StatefulSet", "usurped/cache");
}
