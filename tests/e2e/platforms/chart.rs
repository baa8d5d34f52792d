//! The objects that the Helm chart renders, and its support for the values of Kueue's chart.

use super::*;

fn helm(arguments: &str, values: &Value) -> Result<String, String> {
    let mut helm = Command::new("helm");
    helm.args(arguments.split(' ')).args([
        "roadstead",
        "charts/roadstead",
        "--set=image.repository=none",
        "--values=-",
    ]);
    printed(helm.current_dir(in_project("")).env("KUBECONFIG", "/dev/null"), &values.to_string())
}

fn rendered(values: &Value) -> Vec<Value> {
    let text = helm("template --api-versions=cilium.io/v2/CiliumNetworkPolicy", values).unwrap();
    serde_saphyr::from_multiple(&text).unwrap()
}

fn first<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|it| it["kind"] == kind).unwrap_or(&Value::Null)
}

fn configuration(objects: &[Value]) -> Value {
    serde_saphyr::from_str(text(&first(objects, "ConfigMap")["data"]["config.yaml"])).unwrap()
}

/// Flux leaves symbolic links out of a repository.
#[test]
fn the_chart_contains_real_copies_of_the_alerts_and_the_dashboard() {
    assert_eq!(
        printed(Command::new("find").arg(in_project("charts")).args(["-type", "l"]), ""),
        Ok(String::new())
    );
    for name in ["alerts.yaml", "grafana-dashboard.json"] {
        let read = |folder| std::fs::read(in_project(folder).join(name)).unwrap();
        assert!(
            read("monitoring") == read("charts/roadstead/files"),
            "copy monitoring/{name} to the chart's files"
        );
    }
}

#[test]
fn the_charts_pods_and_rights_suit_openshifts_restricted_policy() {
    let objects = rendered(&json!({}));
    for kind in ["Deployment", "Job"] {
        let pod = &first(&objects, kind)["spec"]["template"]["spec"];
        assert_eq!(
            pod["securityContext"],
            json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
        );
        let container = json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
        assert_eq!(pod["containers"][0]["securityContext"], container);
    }
    // On OpenShift, a Workload can name a job as its owner only if the controller may update that job's finalizers.
    let is_the_controllers =
        |it: &&Value| it["kind"] == "ClusterRole" && it["metadata"]["name"] == "roadstead:controller";
    let rules = objects.iter().find(is_the_controllers).unwrap()["rules"].to_string();
    for (kind, _) in [("Job", ""), ("Pod", "")].iter().chain(&OTHER_KINDS[..13]) {
        assert_contains(&rules, &format!("\"{}/finalizers\"", plural(kind)));
    }
}

#[test]
fn by_default_metrics_need_a_token_and_no_rule_lets_any_pod_call_the_webhooks() {
    let objects = rendered(&json!({"serviceMonitor": {"enabled": true}}));
    assert_eq!(configuration(&objects)["metrics"], json!({"bindAddress": ":8443"}));
    assert_eq!(first(&objects, "ServiceMonitor")["spec"]["endpoints"][0]["scheme"], "https");
    let rules = first(&objects, "NetworkPolicy")["spec"]["ingress"].as_array().unwrap();
    let ports = |rule: &Value| {
        Value::from_iter(rule["ports"].as_array().unwrap().iter().map(|it| it["port"].clone()))
    };
    let open_to_all = Vec::from_iter(rules.iter().map(|rule| (ports(rule), rule["from"].is_null())));
    assert_eq!(open_to_all, [(json!([8443, 8081, 8082]), true), (json!([9443]), false)]);
    assert_eq!(
        first(&objects, "CiliumNetworkPolicy")["spec"]["ingress"][0]["fromEntities"][0],
        "kube-apiserver"
    );

    let open = rendered(&json!({"plainMetrics": true, "networkPolicy": {"enabled": false}}));
    assert_eq!(configuration(&open)["metrics"], Value::Null);
    assert_eq!(first(&open, "NetworkPolicy"), &Value::Null);
}

#[test]
fn the_values_of_kueues_chart_are_applied_or_reported_as_ignored() {
    let settings =
        "apiVersion: config.kueue.x-k8s.io/v1beta1\nwebhook: {port: 10250}\nwaitForPodsReady: {enable: true}";
    let manager =
        json!({"image": {"repository": "example.org/kueue"}, "resources": {"limits": {"memory": "4Gi"}}});
    let gates = json!([{"name": "TASBalancedPlacement", "enabled": true}]);
    let values = json!({
        "managerConfig": {"controllerManagerConfigYaml": settings},
        "controllerManager": {"replicas": 3, "nodeSelector": {"pool": "system"}, "featureGates": gates, "manager": manager},
        "enablePrometheus": true,
        "enableKueueViz": true,
        "config": {"apiVersion": "config.kueue.x-k8s.io/v1beta1", "waitForPodsReady": {"timeout": "9m"}},
    });
    let objects = rendered(&values);
    let (config, deployment) = (configuration(&objects), &first(&objects, "Deployment")["spec"]);
    assert_eq!(config["waitForPodsReady"], json!({"enable": true, "timeout": "9m"}));
    assert_eq!(config["featureGates"], json!({"TASBalancedPlacement": true}));
    let refusal =
        offline("run --config c.json --kubeconfig absent", &[("c.json", config.to_string().as_bytes())]);
    assert_fails(refusal, "cannot use the kubeconfig");

    let pod = &deployment["template"]["spec"];
    assert_eq!((&deployment["replicas"], &pod["nodeSelector"]["pool"]), (&json!(3), &json!("system")));
    let container = &pod["containers"][0];
    assert_eq!((&container["resources"], &text(&container["image"])[..5]), (&manager["resources"], "none:"));
    assert_eq!(first(&objects, "NetworkPolicy")["spec"]["ingress"][1]["ports"][0]["port"], 10250);
    assert!(first(&objects, "ServiceMonitor").is_object());
    let notes = helm("install --dry-run=client", &values).unwrap();
    assert_contains(&notes, "no effect here:\n    controllerManager.manager.image\n    enableKueueViz\n");

    let mixed = with(values, json!({"config": {"apiVersion": null}}));
    assert_fails(helm("template", &mixed), "set config.apiVersion");
    let broken = json!({"managerConfig": {"controllerManagerConfigYaml": "a: [b"}});
    assert_fails(helm("template", &broken), "controllerManagerConfigYaml is not YAML");
}

#[test]
fn kueues_switches_count_when_they_are_off() {
    let off = json!({"enableVisibilityAuthReaderRoleBinding": false, "enableAlphaAPIs": false, "controllerManager": {"replicas": 0}});
    let in_kube_system =
        |objects: &[Value]| objects.iter().any(|it| it["metadata"]["namespace"] == "kube-system");
    let objects = rendered(&off);
    assert_eq!([in_kube_system(&rendered(&json!({}))), in_kube_system(&objects)], [true, false]);
    assert_eq!(first(&objects, "Deployment")["spec"]["replicas"], 0);

    let no_certificate = json!({"config": {"internalCertManagement": {"enable": false}}});
    assert_fails(helm("template", &no_certificate), "nothing else gives a certificate");
    assert!(
        first(&rendered(&with(no_certificate, json!({"enableCertManager": true}))), "Certificate")
            .is_object()
    );
}
