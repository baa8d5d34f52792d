//! How a PilotPool creates, replaces and deletes its Jobs. These tests run no HTCondor.

use super::*;

fn names(objects: Vec<Value>) -> Vec<String> {
    objects.iter().map(|it| it.name().into()).collect()
}

#[test]
fn pilots_fill_idle_quota_and_are_replaced_after_a_regular_job_ends() {
    let regular = Team::local("freehold", 3);
    regular.edit_queue(json!({"cohortName": "freehold"}));
    let home = opportunistic_team(regular.cluster, "leasehold", "freehold", json!({}));
    let lingering = json!({"metadata": {"annotations": {"roadstead.dev/stop-seconds": "9999"}}, "spec": {"terminationGracePeriodSeconds": 9999}});
    home.cluster.create(&home.pilot_pool(json!({"limits": {"waiting": 2}, "template": lingering})));
    home.until_pilots(2, 3);
    let first = names(home.pilots("Pod"));

    regular.submit("owner", 2);
    let stopping = || {
        Vec::from_iter(
            home.pilots("Pod").into_iter().filter(|it| it["metadata"]["deletionGracePeriodSeconds"] == 9999),
        )
    };
    let victims = until(stopping, |victims| victims.len() == 2);
    // Terminating pods use no quota, so the owner does not wait for the end of the pilots' grace period.
    regular.until_running("owner", 2);
    victims.iter().for_each(|pod| home.end_pod(pod, 0));
    until_eq(|| home.pilots("Job").len(), 3);
    home.until_pilots(2, 1);

    regular.end_pods("owner", 0);
    home.until_pilots(2, 3);
    assert_eq!(names(home.pilots("Pod")).iter().filter(|pod| first.contains(pod)).count(), 1);
    assert_eq!(state(&home.pool(), "Active"), "True/Ready");
    assert_eq!(home.pool()["status"]["failures"].take(), Value::Null);
    let usage = || home.cluster.roadstead("usage -n leasehold -o json").unwrap().parse::<Value>().unwrap();
    until(usage, |usage| usage["pilotPools"].to_string().contains(r#""running":3"#));

    home.edit_pool(json!({"limits": {"pilots": 0}}));
    home.until_pool("Active", "False/Paused");
    home.until_pilots(0, 3);
    home.pilots("Pod").iter().for_each(|pod| home.end_pod(pod, 0));
    home.cluster.delete("PilotPool", "leasehold/grid");
    until_eq(|| home.all("Job").len(), 0);
}

#[test]
fn pilots_that_keep_failing_back_off_until_the_pool_is_fixed() {
    let home = Team::local("ailing", 1);
    let ending = |seconds, code| json!({"template": {"metadata": {"annotations": {RUN_SECONDS: seconds, "roadstead.dev/exit-code": code}}}});
    home.cluster.create(&home.pilot_pool(with(ending("0", "7"), json!({"limits": {"waiting": 1}}))));
    assert_contains(&home.until_pool("Active", "False/BackingOff"), "exit code 7");

    // A pilot that cannot join its pool exits with 0.
    home.edit_pool(ending("0", "0"));
    until_contains(|| home.until_pool("Active", "False/BackingOff"), "too soon to have been idle");

    home.edit_pool(ending("9999", "0"));
    home.until_pilots(1, 1);
    assert_contains(&home.until_pool("Active", "True/NotOpportunistic"), "opportunistic: true");
}

#[test]
fn a_pool_grants_no_more_rights_than_a_job_would() {
    let home = Team::local("stowaway", 0);
    let role = "create clusterrole stowaway --verb=create --resource=pilotpools.roadstead.dev";
    home.cluster.kubectl_ok(role);
    let pool = home.pilot_pool(json!({}));
    let without = home.cluster.tenant("stowaway", "without", &["stowaway"]);
    until_contains(|| without.try_create(&pool).unwrap_err(), "makes Jobs, which you may not create");

    for (changes, field) in [
        (json!({"pool": {"address": "cm.example.org; id"}}), "spec.pool.address"),
        (
            json!({"template": {"spec": {"containers": [{"name": "a", "image": "b"}]}}}),
            "containers[0].resources",
        ),
        (json!({"template": {"spec": {"dnsPolicy": "Bogus"}}}), "dnsPolicy"),
        (json!({"demand": {"interval": "1s"}}), "spec.demand.interval"),
    ] {
        assert_fails(home.cluster.try_create(&home.pilot_pool(changes)), field);
    }
    let exempt = with(pool.clone(), json!({"metadata": {"namespace": "kube-system"}}));
    assert_fails(home.cluster.try_create(&exempt), "are never queued");
    let editor = home.cluster.tenant("stowaway", "with", &["stowaway", "edit"]);
    until_ok(|| editor.try_create(&pool));
    home.until_pilots(5, 0);
    home.cluster.add("QueuePolicy", "stowaway", json!({"opportunistic": true}));
    until(
        || home.until_pool("Active", "True/NotAdmissible"),
        |message| message.contains("is pending:") && message.contains("cpu"),
    );
}

#[test]
fn pilots_that_cannot_start_say_why() {
    let home = Team::local("grounded", 1);
    let nowhere =
        json!({"demand": {"startupTime": "1s"}, "template": {"spec": {"nodeSelector": {"pool": "none"}}}});
    home.cluster.create(&home.pilot_pool(nowhere));
    until_contains(|| home.until_pool("Active", "True/NotStarting"), "node affinity/selector");
    home.cluster.delete("PilotPool", "grounded/grid");
}

#[test]
fn osgs_image_keeps_its_own_collectors_and_brokers() {
    let home = Team::local("ospool", 0);
    home.cluster.create(
        &home.pilot_pool(json!({"pool": {"address": "cm-1.ospool.osg-htc.org,cm-2.ospool.osg-htc.org", "tokenPath": "/etc/condor/tokens-orig.d/flock.opensciencegrid.org"}})),
    );
    let pilot = until_some(|| home.pilots("Job").pop());
    let variables = pilot["spec"]["template"]["spec"]["containers"][0]["env"].to_string();
    assert_contains(&variables, r#"{"name":"POOL","value":"ospool"}"#);
    assert!(!variables.contains("_HOST\"") && !variables.contains("CCB"), "{variables}");
    home.cluster.delete("PilotPool", "ospool/grid");
}
