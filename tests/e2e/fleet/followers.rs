//! What travels with a job, and how a site changes it on the way.

use super::*;

impl Team<'_> {
    /// `body` is merged into the whole object.
    fn put(&self, kind: &str, name: &str, body: Value) -> Value {
        self.cluster.create(&with(object(kind, &self.key(name), Value::Null), body))
    }

    fn text_of(&self, kind: &str, name: &str) -> Value {
        self.get(kind, name)["data"]["text"].clone()
    }
}

fn saying(text: &str) -> Value {
    json!({"data": {"text": text}})
}

fn mounting(volume: Value) -> Value {
    with_pods(json!({"volumes": [with(json!({"name": "mounted"}), volume)]}))
}

fn reading(config_map: &str) -> Value {
    mounting(json!({"configMap": {"name": config_map}}))
}

#[test]
fn a_config_map_is_there_before_its_job_and_goes_with_its_last_user() {
    let fleet = Fleet::new("follow", 9, [Some(9), None]);
    let (home, host) = (&fleet.home, &fleet.workers[0]);
    home.put("ConfigMap", "settings", with(saying("one"), json!({"binaryData": {"bytes": "/w=="}})));
    fleet.run("first", 1, reading("settings"));
    let (follower, copy) = (host.get("ConfigMap", "settings"), host.job("first"));
    assert_eq!(
        (&follower["data"]["text"], &follower["binaryData"]["bytes"]),
        (&json!("one"), &json!("/w=="))
    );
    let version = |object: &Value| text(&object["metadata"]["resourceVersion"]).parse::<u64>().unwrap();
    assert!(version(&follower) < version(&copy));

    home.cluster.patch("ConfigMap", "follow/settings", saying("two"));
    let burst = ["second", "third", "fourth"];
    burst.iter().for_each(|job| drop(home.submit_with(job, 1, reading("settings"))));
    burst.iter().for_each(|job| drop(host.until_running(job, 1)));
    assert_eq!(host.text_of("ConfigMap", "settings"), "two");
    host.end_pods("first", 0);
    burst[1..].iter().for_each(|job| home.cluster.delete("Job", &home.key(job)));
    until_eq(
        || host.get("ConfigMap", "settings")["metadata"]["ownerReferences"].as_array().map(Vec::len),
        Some(1),
    );
    host.end_pods("second", 0);
    until_eq(|| host.get("ConfigMap", "settings"), Value::Null);
}

#[test]
fn a_workers_own_object_is_used_if_it_is_the_same_and_never_written_to() {
    let fleet = Fleet::new("namesake", 9, [Some(9); 2]);
    let (home, [east, west]) = (&fleet.home, &fleet.workers);
    home.put("ConfigMap", "settings", saying("ours"));
    let theirs = [east, west].map(|worker| worker.put("ConfigMap", "settings", saying("theirs")));
    home.submit_with("job", 1, reading("settings"));
    home.until_told("job", r#""worker-2" has a ConfigMap "settings" of its own, which differs"#);
    assert_eq!(
        (home.reserved_cpu(), home.workload("job")["status"]["placement"].clone()),
        (json!("0"), Value::Null)
    );

    west.cluster.patch("ConfigMap", "namesake/settings", saying("ours"));
    let same = west.get("ConfigMap", "settings");
    assert_eq!(fleet.until_running("job", 1).cluster.name, "worker-2");
    home.cluster.delete("Job", "namesake/job");
    fleet.until_clean();
    assert_eq!([east, west].map(|worker| worker.get("ConfigMap", "settings")), [theirs[0].clone(), same]);
}

#[test]
fn a_clash_that_comes_after_the_check_is_caught_before_the_job_is_placed() {
    let fleet = Fleet::new("belated", 1, [Some(9), None]);
    let (home, host) = (&fleet.home, &fleet.workers[0]);
    home.put("ConfigMap", "settings", saying("ours"));
    fleet.run("blocker", 1, json!({}));
    home.submit_with("job", 1, reading("settings"));
    home.until_waiting("job", "WaitingForQuota");
    let theirs = host.put("ConfigMap", "settings", saying("theirs"));
    host.end_pods("blocker", 0);
    home.until_told("job", "of its own, which differs");
    assert_eq!((host.job("job"), host.get("ConfigMap", "settings")), (Value::Null, theirs));
}

#[test]
fn a_secret_follows_only_where_the_administrator_and_its_owner_both_allow_it() {
    let fleet = Fleet::with_policy("hush", 9, [9, 0], json!({}));
    let (home, host) = (&fleet.home, &fleet.workers[0]);
    let using = |name: &str| mounting(json!({"secret": {"secretName": name}}));
    home.put("Secret", "willing", with(saying("c2ho"), annotated("follow", "true")));
    home.put("Secret", "private", saying("c2ho"));
    fleet.run("before", 1, using("willing"));
    assert_eq!(host.all("Secret").len(), 0);

    fleet.edit_policy(json!({"followers": {"secretNamespaces": ["hush"]}}));
    until_eq(
        || condition(&home.cluster.get("FleetPolicy", "hush"), "Active")["observedGeneration"].clone(),
        2,
    );
    home.submit_with("after", 1, using("willing"));
    home.until_told("after", "which the manager may not read at home");
    let binding =
        "create rolebinding reader -n hush --clusterrole=roadstead:secret-reader --user=roadstead:controller";
    home.cluster.kubectl(binding, "").unwrap();
    fleet.until_running("after", 1);
    assert_eq!(host.text_of("Secret", "willing"), "c2ho");

    home.submit_with("unwilling", 1, using("private"));
    home.until_told("unwilling", "follows only with the annotation roadstead.dev/follow");
    assert_eq!(host.all("Secret").len(), 1);
}

#[test]
fn each_pod_of_a_group_has_its_own_followers() {
    let fleet = Fleet::new("shards", 9, [Some(9), None]);
    let size = json!({"metadata": {"annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"}}});
    for name in ["one", "two"] {
        fleet.home.put("ConfigMap", name, saying(name));
        let member = with(with(fleet.home.pod(name, 1), labelled("pod-group-name", "group")), size.clone());
        fleet.home.cluster.create(&with(member, reading(name)["spec"]["template"].clone()));
    }
    for name in ["one", "two"] {
        fleet.workers[0].until_pod(name, "Running");
        assert_eq!(fleet.workers[0].text_of("ConfigMap", name), name);
    }
}

#[test]
fn a_job_goes_only_where_its_claim_is() {
    let fleet = Fleet::new("claim", 9, [Some(9), Some(1)]);
    fleet.home.submit_with("job", 1, mounting(json!({"persistentVolumeClaim": {"claimName": "data"}})));
    fleet.home.until_told("job", r#""worker-1" has no PersistentVolumeClaim "data""#);
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    fleet.workers[1].put("PersistentVolumeClaim", "data", json!({"spec": spec}));
    until_eq(|| fleet.workers[1].job("job")["spec"]["suspend"].clone(), false);
}

#[test]
fn a_site_changes_the_jobs_that_go_to_it_but_not_what_they_are_charged() {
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
    fleet.home.submit_with("job", 1, with_pods(json!({"serviceAccountName": "trainer"})));
    fleet.home.until_told("job", r#""worker-1" has no ServiceAccount "trainer""#);
    fleet.workers[1].put("ServiceAccount", "trainer", json!({}));
    assert_eq!(fleet.until_running("job", 1).cluster.name, "worker-2");
}

#[test]
fn an_override_that_no_pod_could_take_is_refused_by_its_field() {
    for (patch, said) in [
        (json!({"dnsPolcy": "None"}), "spec.overrides[0].podSpec.dnsPolcy: is no field"),
        (json!({"tolerations": "all"}), "spec.overrides[0].podSpec.tolerations: invalid type"),
    ] {
        let policy = object("FleetPolicy", "misspelt", json!({"overrides": [{"podSpec": patch}]}));
        assert_contains(&fleet().manager.try_create(&policy).unwrap_err(), said);
    }
}

#[test]
fn a_stateful_set_is_told_of_a_namesake_on_its_worker_that_adopts_its_pods() {
    let fleet = Fleet::new("usurped", 9, [Some(9), None]);
    let ours = with(fleet.home.example("StatefulSet").remove(0), json!({"spec": {"replicas": 1}}));
    let theirs = with(ours.clone(), json!({"metadata": {"labels": null}, "spec": {"replicas": 0}}));
    fleet.workers[0].cluster.create(&theirs);
    fleet.home.cluster.create(&ours);
    until(|| json!(fleet.home.all("Workload")).to_string(), |all| all.contains("adopts its pods"));
    fleet.home.cluster.delete("StatefulSet", "usurped/cache");
}
