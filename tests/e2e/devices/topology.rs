//! Devices as resources of nodes. Each test has its own cluster, since it uses all of the cluster's devices.

use super::*;

/// Creates a team whose flavor has a topology of single nodes.
fn team_on_nodes<'a>(cluster: &'a Cluster, resource: &str, amount: Value) -> Team<'a> {
    cluster.add("Namespace", "team", Value::Null);
    cluster.add("Topology", "nodes", json!({"levels": [{"nodeLabel": "kubernetes.io/hostname"}]}));
    let flavor = json!({"nodeLabels": {"roadstead.dev/simulated": "true"}, "topologyName": "nodes"});
    cluster.add("ResourceFlavor", "team", flavor);
    until(|| cluster.get("ServiceAccount", "team/default"), Value::is_object);
    let settings = with(device_quota("team", resource, amount), preempting_lower_priority());
    Team { cluster, name: "team" }.with_queue(0, settings)
}

fn nodes_of(pods: &[Value]) -> Vec<&str> {
    let mut nodes = Vec::from_iter(pods.iter().map(|pod| text(&pod["spec"]["nodeName"])));
    nodes.sort();
    nodes
}

#[test]
fn a_job_is_admitted_only_to_nodes_whose_devices_are_free_and_may_preempt_for_them() {
    let sandbox = Sandbox::start("--workers 0 --no-ray --nodes 2,devices=3 --nodes 1,devices=2,model=H100");
    let team = team_on_nodes(&sandbox.manager, GPU, json!(99));
    team.add_template("two", with(of_model("A100"), json!({"count": 2})));
    team.add_template("four", json!({"count": 4}));
    team.add_template("h100", of_model("H100"));
    team.add_template("any", json!({}));
    team.submit_with("wide", 1, pod_spec(from_template("four")));
    team.until_message(
        "wide",
        r#"has nodes with 3 devices of class "gpu.example.org" at most, and a pod needs 4"#,
    );

    team.cluster
        .create(&with(with(team.pod("stranger", 1), unlabelled()), json!({"spec": from_template("h100")})));
    team.until_pod("stranger", "Running");
    team.submit_with("h100s", 2, pod_spec(from_template("h100")));
    team.until_message("h100s", "hold 1 of its 2 pods");
    team.delete("Job", "h100s");

    team.run_with("filler", 7, pod_spec(from_template("any")));
    team.submit_with("urgent", 2, with(pod_spec(from_template("two")), team.class(10)));
    assert_eq!(nodes_of(&team.until_running("urgent", 2)), ["manager-node-1", "manager-node-2"]);
    assert_eq!(team.evictions("filler")[0]["reason"], "Preempted");
    team.until_message("filler", "hold 3 of its 7 pods");

    team.complete("urgent");
    team.until_running("filler", 7);
    team.delete("Job", "filler");
    team.cluster.add("ResourceClaim", "team/all", requests(json!({"count": 3})));
    team.run_with("sharing", 3, pod_spec(sharing("all")));
    team.run_with("joining", 1, pod_spec(sharing("all")));
    let pods = [team.running_pods("sharing"), team.running_pods("joining")].concat();
    assert_eq!(nodes_of(&pods), [nodes_of(&pods)[0]; 4]);
    assert!(team.all("Event").iter().all(|event| event["reason"] != "NodeReplaced"));
}

fn publish(cluster: &Cluster, driver: &str, slices: &[Value]) {
    let selector = json!({"cel": {"expression": format!("device.driver == '{driver}'")}});
    let extended = format!("{driver}/gpu");
    cluster.add("DeviceClass", driver, json!({"selectors": [selector], "extendedResourceName": extended}));
    for (index, content) in slices.iter().enumerate() {
        let pool = json!({"name": "pool", "generation": 1, "resourceSliceCount": slices.len()});
        let spec = json!({"driver": driver, "nodeName": "manager-node-1", "pool": pool});
        cluster.add("ResourceSlice", &format!("{driver}-{index}"), with(spec, content.clone()));
    }
}

#[test]
fn partitions_shares_and_extended_resources_are_charged_and_fit_their_node() {
    let gates = "DRAPartitionableDevices=true,DRAConsumableCapacity=true,DRAExtendedResource=true";
    let sandbox = Sandbox::start(&format!("--bare --workers 0 --nodes 1 --feature-gates {gates}"));
    let mapping = |kind: &str, driver: &str| {
        let source =
            json!({"name": "memory", "driver": driver, "deviceSelector": {"cel": {"expression": "true"}}});
        json!({"name": format!("{driver}/memory"), "deviceClassNames": [driver], "sources": [{kind: source}]})
    };
    let whole = json!({"name": GPU, "deviceClassNames": ["whole.org"]});
    let mappings = [mapping("counter", "mig.org"), mapping("capacity", "mps.org"), whole];
    let _controller =
        Controller::start(&sandbox.manager, json!({"resources": {"deviceClassMappings": mappings}}));

    let memory = |amount: &str| json!({"memory": {"value": amount}});
    let partition = |name: &str, amount| {
        let consumed = json!([{"counterSet": "gpu", "counters": memory(amount)}]);
        json!({"name": name, "attributes": {"size": {"string": amount}}, "consumesCounters": consumed})
    };
    let partitions = [partition("a", "20Gi"), partition("b", "20Gi"), partition("whole", "40Gi")];
    let counters = json!([{"name": "gpu", "counters": memory("40Gi")}]);
    publish(&sandbox.manager, "mig.org", &[json!({"sharedCounters": counters, "devices": partitions})]);
    let shareable = json!({"name": "gpu", "allowMultipleAllocations": true, "capacity": memory("80Gi")});
    publish(&sandbox.manager, "mps.org", &[json!({"devices": [shareable]})]);
    publish(&sandbox.manager, "whole.org", &[json!({"devices": [{"name": "a"}, {"name": "b"}]})]);

    let team = team_on_nodes(&sandbox.manager, GPU, json!(9));
    let sized =
        |size| json!([{"cel": {"expression": format!("device.attributes['mig.org'].size == '{size}'")}}]);
    team.add_template("half", json!({"deviceClassName": "mig.org", "selectors": sized("20Gi")}));
    team.add_template("whole", json!({"deviceClassName": "mig.org", "selectors": sized("40Gi")}));
    team.add_template(
        "share",
        json!({"deviceClassName": "mps.org", "capacity": {"requests": {"memory": "30Gi"}}}),
    );
    let container = json!({"name": "main", "image": "i", "resources": {"limits": {"whole.org/gpu": 1}}});
    let extended = json!({"containers": [container]});
    for (name, resource, pods, first, second, charged) in [
        ("mig", "mig.org/memory", 1, from_template("half"), from_template("whole"), "20Gi"),
        ("mps", "mps.org/memory", 2, from_template("share"), from_template("share"), "60Gi"),
        ("extended", GPU, 2, extended.clone(), extended, "2"),
    ] {
        team.edit_queue(device_quota("team", resource, json!("1Ti")));
        team.run_with(name, pods, pod_spec(first));
        until_eq(|| team.reserved_devices(), charged);
        let next = format!("{name}-next");
        team.submit_with(&next, 1, pod_spec(second));
        team.until_waiting(&next, "TopologyPlacementFailed");
        team.delete("Job", name);
        team.until_running(&next, 1);
        team.delete("Job", &next);
    }
}
