//! Tests of the Jobs that a PilotPool builds.

use roadstead_api::pilots::PilotPoolSpec;
use roadstead_engine::Runs;
use roadstead_model::cluster::Meta;
use serde_json::{Value, json};

use super::PilotJobBuilder;

/// Returns a spec with these changes. Its pilots have 4 CPUs and 8Gi.
pub fn spec(changes: Value) -> PilotPoolSpec {
    let container =
        json!({"name": "main", "image": "pilot", "resources": {"requests": {"cpu": "4", "memory": "8Gi"}}});
    let mut spec = json!({
        "queueName": "idle",
        "template": {"spec": {"containers": [container]}},
        "pool": {"address": "cm.example.org:9618", "tokenSecret": {"name": "token"}},
    });
    json_patch::merge(&mut spec, &changes);
    serde_json::from_str(&spec.to_string()).unwrap()
}

fn with_builder<T>(changes: Value, build: impl Fn(PilotJobBuilder) -> T) -> T {
    build(PilotJobBuilder { meta: &Meta::named("pool"), spec: &spec(changes), runs: Runs::OnWorkers })
}

#[test]
fn a_constraint_is_one_argument_that_the_kubelet_leaves_alone() {
    let demand = json!({"constraint": "Owner == \"$(TOKEN)\"; rm -rf /"});
    let probe = with_builder(json!({"mode": "Demand", "demand": demand}), |builder| builder.probe());
    let command = probe["spec"]["template"]["spec"]["containers"][0]["command"].as_array().unwrap();
    assert!(!command[2].as_str().unwrap().contains("Owner"), "the script is fixed");
    assert!(command.contains(&json!("Owner == \"$$(TOKEN)\"; rm -rf /")));
}

#[test]
fn a_pilot_is_suspended_as_the_webhook_would_suspend_it() {
    let pilot = with_builder(json!({}), |builder| builder.check()).unwrap();
    assert_eq!(pilot["spec"]["suspend"], true);
    assert_eq!(pilot["spec"]["managedBy"], "kueue.x-k8s.io/multikueue");
}

#[test]
fn an_invalid_pool_is_refused_with_its_field_and_nothing_panics() {
    let sized =
        json!({"resources": {"limits": {"cpu": "1", "memory": "1Gi"}}, "env": 7, "volumeMounts": "none"});
    for (changes, expected) in [
        (json!({"pool": {"address": "cm.example.org; reboot"}}), Some("spec.pool.address")),
        (json!({"pool": {"address": "$(HOME)"}}), Some("spec.pool.address")),
        (json!({"pool": {"address": "a.example.org, B.example.org:9619"}}), None),
        (json!({"pool": {"address": "[2001:db8::1]:9618", "ccb": "ccb.example.org?sock=collector3"}}), None),
        (json!({"pool": {"ccb": "ccb.example.org?sock=$(HOME)"}}), Some("spec.pool.ccb")),
        (json!({"pool": {"tokenPath": "token"}}), Some("spec.pool.tokenPath")),
        (json!({"demand": {"largest": {"gpu": "1"}}}), Some("spec.demand.largest[gpu]")),
        (json!({"demand": {"interval": "0s"}}), Some("spec.demand.interval")),
        (json!({"template": {"spec": null}}), Some("containers[0].resources")),
        (json!({"template": {"spec": {"containers": [7]}}}), Some("spec.template.spec.containers")),
        (json!({"template": {"metadata": 7, "spec": {"containers": [sized], "volumes": 7}}}), None),
    ] {
        let problem = with_builder(changes.clone(), |builder| (builder.probe(), builder.check().err())).1;
        assert_eq!(problem.is_some(), expected.is_some(), "{changes}: {problem:?}");
        assert!(problem.zip(expected).is_none_or(|(problem, field)| problem.contains(field)), "{changes}");
    }
}

#[test]
fn osgs_image_keeps_its_own_settings_for_its_pools_and_any_other_pool_gets_a_broker() {
    const OSG_TOKEN: &str = "/etc/condor/tokens-orig.d/flock.opensciencegrid.org";
    const OSPOOL: &str = "cm-1.ospool.osg-htc.org,cm-2.ospool.osg-htc.org";
    const OWN: &str = "cm.example.org";
    for (pool, expected) in [
        (json!({"address": OSPOOL, "tokenPath": OSG_TOKEN}), ["ospool", "", "", "", "6"]),
        (
            json!({"address": "cm-1.ospool-itb.osg-htc.org:9618", "tokenPath": OSG_TOKEN}),
            ["itb-ospool", "", "", "", "6"],
        ),
        (json!({"address": OWN}), ["", OWN, OWN, OWN, "20"]),
        (json!({"address": OWN, "ccb": "ccb.example.org"}), ["", OWN, OWN, "ccb.example.org", "20"]),
        (json!({"address": OWN, "ccb": ""}), ["", OWN, OWN, "", "20"]),
    ] {
        let pilot = with_builder(json!({"pool": pool}), |builder| builder.check()).unwrap();
        let variables = pilot["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap();
        let value = |name| {
            variables.iter().find(|it| it["name"] == name).map_or("", |it| it["value"].as_str().unwrap())
        };
        let names = [
            "POOL",
            "CONDOR_HOST",
            "_CONDOR_COLLECTOR_HOST",
            "_CONDOR_CCB_ADDRESS",
            "_CONDOR_MachineMaxVacateTime",
        ];
        assert_eq!(names.map(value), expected, "{pool}");
        assert_eq!(value("NVIDIA_VISIBLE_DEVICES"), "void");
    }
}
