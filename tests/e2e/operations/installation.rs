//! The controller as the Helm chart runs it, from taking over from Kueue to uninstalling.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;

const CERTIFICATE: &str = "kueue-system/roadstead-certificate";

fn helm(cluster: &Cluster, arguments: &str) -> Result<String, String> {
    let output = cluster.command("helm", arguments).current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    let [printed, problems] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(printed) } else { Err(problems) }
}

fn create_kueues_lease(cluster: &Cluster) {
    let spec = json!({"holderIdentity": "kueue_1", "leaseDurationSeconds": 3600, "renewTime": format!("{:.6}", jiff::Timestamp::now())});
    cluster.add("Namespace", "kueue-system", Value::Null);
    cluster.add("Lease", LEASE, spec);
}

/// Returns Kueue's webhook configuration. Its Service does not exist, as when Kueue has stopped.
fn kueues_webhook() -> Value {
    let rule = json!({"operations": ["CREATE"], "apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"]});
    let hook = json!({
        "name": "mworkload.kb.io", "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": "kueue-system", "name": "kueue-webhook-service"}},
    });
    object_with(
        "MutatingWebhookConfiguration",
        "kueue-mutating-webhook-configuration",
        json!({"webhooks": [hook]}),
    )
}

/// Installs the chart, whose pods are only simulated. Then runs the controller locally, under the chart's account.
fn installed(cluster: &Cluster) -> Controller {
    helm(
        cluster,
        "install roadstead charts/roadstead -n kueue-system --set image.repository=none --no-hooks",
    )
    .unwrap();
    for service in ["kueue-system/roadstead", "kueue-system/roadstead-conversion"] {
        cluster.delete("Service", service);
        cluster.add("Service", service, json!({"type": "ExternalName", "externalName": "localhost"}));
    }
    let token = cluster.kubectl_ok("create token roadstead -n kueue-system");
    let account =
        cluster.through_kubeconfig("chart", &cluster.kubeconfig_for(json!({"token": token.trim()})));
    let listeners = json!({"webhook": {"host": "127.0.0.1", "port": 0}, "visibilityServer": {"bindAddress": "127.0.0.1", "bindPort": 0}});
    Controller::spawn(&account, &[], with(leader_election(), listeners))
}

#[test]
#[ignore = "slow"]
fn the_controller_takes_over_from_kueue_renews_its_certificate_and_uninstalls_cleanly() {
    let sandbox = Sandbox::start("--bare --workers=0");
    let cluster = &sandbox.manager;
    create_kueues_lease(cluster);
    let settings =
        "kind: Configuration\npprofBindAddress: ':1'\nintegrations: {frameworks: [example.org/simulation]}";
    let data = json!({"data": {"controller_manager_config.yaml": settings}});
    cluster.create(&object_with("ConfigMap", "kueue-system/kueue-manager-config", data));
    let mut controller = installed(cluster);
    cluster.create(&kueues_webhook());
    controller.wait_until_ready();
    assert_eq!(controller.logged("standing by")["leader"], "kueue_1");
    assert_eq!(cluster.get("MutatingWebhookConfiguration", "roadstead"), Value::Null);
    let before = cluster.roadstead("doctor").unwrap();
    for finding in ["Kueue leads", "pprofBindAddress is ignored", "simulation are not queued"] {
        assert_contains(&before, finding);
    }

    cluster.patch("Lease", LEASE, json!({"spec": {"holderIdentity": ""}}));
    controller.logged("ready");
    until(|| cluster.roadstead("doctor"), |output| output.as_ref().is_ok_and(|it| it.contains("calls them")))
        .unwrap();
    let team = Team::new(cluster, "team").with_queue(2, json!({}));
    team.submit("job", 1);
    cluster.create(&team.pod("pod", 1));
    team.until_running("job", 1);
    until_contains(|| cluster.roadstead("jobs -n team").unwrap(), "Running");
    cluster.kubectl_ok("get clusterqueues.v1beta1.kueue.x-k8s.io team");

    let next = cluster.get("Secret", CERTIFICATE)["data"]["next.crt"].take();
    cluster.patch("Secret", CERTIFICATE, json!({"data": {"tls.crt": BASE64_STANDARD.encode("spent")}}));
    controller.logged("taking up a new certificate");
    let renewed = cluster.get("Secret", CERTIFICATE)["data"].take();
    assert_eq!(renewed["tls.crt"], next);

    let trusted = || {
        decoded(
            &cluster.get("ValidatingWebhookConfiguration", "roadstead-jobs")["webhooks"][0]["clientConfig"]["caBundle"],
        )
    };
    until_contains(trusted, &decoded(&renewed["next.ca"]));
    assert_eq!(team.submit("later", 1)["spec"]["suspend"], true);
    assert!(!controller.log().contains("forbidden"), "{}", controller.log());

    assert!(controller.terminate().success());
    cluster.until_refused("doctor", "found 3 problems");
    cluster.roadstead("uninstall").unwrap();
    let left = "get mutatingwebhookconfigurations,validatingwebhookconfigurations,apiservices -o name";
    assert!(
        !["roadstead", "visibility"]
            .iter()
            .any(|it| cluster.kubectl_ok(left).replace("v1alpha1.roadstead.dev", "").contains(it))
    );
    cluster.delete("ResourceFlavor", "team");
    let output = cluster.command(ROADSTEAD, "doctor").output().unwrap();
    for finding in ["Nobody leads", r#"no ResourceFlavor "team""#] {
        assert_contains(&String::from_utf8_lossy(&output.stdout), finding);
    }
    cluster.kubectl_ok("delete --timeout 60s namespace/team clusterqueue/team");
}

#[test]
fn a_local_controller_waits_for_kueues_lease_and_then_removes_kueues_webhooks() {
    let sandbox = Sandbox::start("--bare --workers=0");
    let cluster = &sandbox.manager;
    create_kueues_lease(cluster);
    cluster.create(&kueues_webhook());
    let controller = Controller::spawn(cluster, &["--local"], json!({}));
    controller.logged("waiting until the lease is given up");
    assert_eq!(cluster.get("CustomResourceDefinition", "workloads.kueue.x-k8s.io"), Value::Null);
    cluster.patch("Lease", LEASE, json!({"spec": {"leaseDurationSeconds": 1}}));
    controller.wait_until_ready();
    let team = Team::new(cluster, "team").with_queue(1, json!({"namespaceSelector": null}));
    team.submit("job", 1);

    let output = cluster.command(ROADSTEAD, "doctor -o json").output().unwrap();
    let worst = serde_json::from_slice::<Value>(&output.stdout).unwrap()["findings"][0].take();
    assert_eq!((output.status.code(), &worst["subject"]), (Some(1), &json!("ClusterQueue team")));
    assert_contains(text(&worst["message"]), "selects no namespace");

    // A cluster has no webhook configuration while the controller starts.
    drop(controller);
    cluster.delete("MutatingWebhookConfiguration", "roadstead");
    cluster.until_refused("doctor", "still starting");
}

#[test]
fn the_chart_renders_the_same_each_time_and_the_api_server_takes_its_example() {
    let cluster = &fleet().manager;
    let render = || {
        helm(cluster, "template roadstead charts/roadstead -n kueue-system -f examples/values.yaml").unwrap()
    };
    assert_eq!(render(), render());
    cluster.kubectl("apply --server-side --force-conflicts --dry-run=server -f -", &render()).unwrap();
    for (value, named) in [
        ("replica=1", "replica"),
        ("image.repository=example.org/roadstead:1", "repository"),
        ("config.apiVersion=config.kueue.x-k8s.io/v1", "apiVersion"),
        ("tunnels.enabled=true,tunnels.port=9443", "port"),
    ] {
        let refusal =
            helm(cluster, &format!("template charts/roadstead --set image.repository=none,{value}"));
        assert_fails(refusal, named);
    }
}
