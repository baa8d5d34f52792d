use proptest::prelude::*;
use roadstead_api::devices::PodClaim;
use roadstead_engine::{Amount, NodeSpec};
use serde_json::value::to_raw_value;
use serde_json::{Value, from_value, json};

use super::supply::Amounts;
use super::*;

const DRIVER: &str = "gpu.example.org";
const COUNT: &str = r#"devices of driver "gpu.example.org""#;

fn put(devices: &mut Devices, kind: Kind, manifest: Value) {
    let object = Object::new(to_raw_value(&manifest).unwrap()).unwrap();
    devices.observe(kind, Change::Applied(object.into())).unwrap();
}

fn cel(expression: &str) -> Value {
    json!({"cel": {"expression": expression}})
}

fn of_model(model: &str) -> Value {
    json!([cel(&format!("device.attributes['{DRIVER}'].model == '{model}'"))])
}

fn gpu(name: &str, model: &str) -> Value {
    json!({"name": name, "attributes": {"model": {"string": model}}})
}

fn partition(name: &str, model: &str, memory: u32) -> Value {
    let mut device = gpu(name, model);
    device["consumesCounters"] = json!([{"counterSet": "gpu-0", "counters": {"memory": {"value": memory}}}]);
    device
}

fn shareable(name: &str, memory: u32, policy: Value) -> Value {
    let capacity = json!({"memory": {"value": memory, "requestPolicy": policy}});
    json!({"name": name, "allowMultipleAllocations": true, "capacity": capacity})
}

fn publish(devices: &mut Devices, node: &str, listed: Value) {
    let counters = json!([{"name": "gpu-0", "counters": {"memory": {"value": 40}}}]);
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": listed, "sharedCounters": counters});
    put(devices, Kind::RESOURCE_SLICE, json!({"metadata": {"name": node}, "spec": spec}));
}

/// Returns a cluster whose classes `gpu` and `nic` are charged by count, or `gpu` by a source of this kind.
fn cluster(source: Option<&str>) -> Devices {
    let spec = json!({"name": "memory", "driver": DRIVER, "deviceSelector": cel("true")});
    let sources = Vec::from_iter(source.map(|kind| json!({kind: spec})));
    let mappings = json!([
        {"name": "gpus", "deviceClassNames": ["gpu"], "sources": sources},
        {"name": "nics", "deviceClassNames": ["nic"]},
    ]);
    let mut devices = Devices::new(from_value(mappings).unwrap());
    let class = json!({"selectors": [cel(&format!("device.driver == '{DRIVER}'"))], "extendedResourceName": "a.org/gpu"});
    put(&mut devices, Kind::DEVICE_CLASS, json!({"metadata": {"name": "gpu"}, "spec": class}));
    devices
}

fn exactly(changes: Value) -> Value {
    let mut request = json!({"deviceClassName": "gpu"});
    json_patch::merge(&mut request, &changes);
    json!({"exactly": request})
}

fn add_template(devices: &mut Devices, name: &str, requests: &Value) -> Vec<PodClaim> {
    let spec = json!({"spec": {"devices": {"requests": requests}}});
    put(
        devices,
        Kind::CLAIM_TEMPLATE,
        json!({"metadata": {"namespace": "team", "name": name}, "spec": spec}),
    );
    from_value(json!([{"name": "devices", "resourceClaimTemplateName": name}])).unwrap()
}

fn allocate(devices: &mut Devices, pod: &str, requests: &Value, node: &str, names: &[&str]) {
    let results =
        Vec::from_iter(names.iter().map(|name| json!({"driver": DRIVER, "pool": node, "device": name})));
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": pod, "controller": true});
    let claim = json!({
        "metadata": {"namespace": "team", "name": pod, "ownerReferences": [owner]},
        "spec": {"devices": {"requests": requests}},
        "status": {"allocation": {"devices": {"results": results}}, "reservedFor": [{"resource": "pods", "name": pod}]},
    });
    put(devices, Kind::RESOURCE_CLAIM, claim);
}

/// Returns one pod's charge as text, or the reason that there is none.
fn charge(devices: &mut Devices, requests: Value) -> String {
    let claims = add_template(devices, "t", &requests);
    let PodSetDevices { per_pod, problem, .. } = devices.of_pod_set("team", &claims, &BTreeSet::new());
    let amounts =
        per_pod.iter().map(|(name, amount)| format!("{}={amount}", claimed_resource(name).unwrap()));
    problem.map_or_else(|| Vec::from_iter(amounts).join(" "), |problem| problem.to_string())
}

#[test]
fn a_claim_is_charged_for_its_dearest_choice_or_names_the_field_that_prevents_that() {
    let choice = |class, count| json!({"deviceClassName": class, "count": count});
    for (requests, expected) in [
        (json!([exactly(json!({}))]), "gpus=1"),
        (json!([exactly(json!({"count": 2})), exactly(json!({"count": 3}))]), "gpus=5"),
        (json!([exactly(json!({"adminAccess": true, "allocationMode": "All"}))]), ""),
        (
            json!([{"firstAvailable": [choice("gpu", 1), choice("nic", 2), choice("gpu", 4)]}]),
            "gpus=4 nics=2",
        ),
        (
            json!([exactly(json!({"allocationMode": "All"}))]),
            "requests[0].exactly.allocationMode: an unknown",
        ),
        (
            json!([{"firstAvailable": [choice("gpu", 1), choice("fpga", 1)]}]),
            "firstAvailable[1].deviceClassName",
        ),
        (json!([exactly(json!({"selectors": [cel("1 +")]}))]), "exactly.selectors[0]: it is not valid CEL"),
    ] {
        let charged = charge(&mut cluster(None), requests);
        assert!(charged == expected || expected.contains('[') && charged.contains(expected), "{charged}");
    }
}

#[test]
fn a_partition_is_charged_the_largest_counter_among_the_devices_that_match() {
    let mut devices = cluster(Some("counter"));
    assert!(charge(&mut devices, json!([exactly(json!({}))])).contains("no published device suits it"));
    publish(&mut devices, "a", json!([partition("s1", "small", 5), partition("whole", "whole", 40)]));
    let small = json!([exactly(json!({"count": 2, "selectors": of_model("small")}))]);
    assert_eq!(charge(&mut devices, small.clone()), "gpus=10");
    assert_eq!(charge(&mut devices, json!([exactly(json!({}))])), "gpus=40");

    let mut worker = cluster(None);
    publish(&mut worker, "b", json!([partition("s1", "small", 10)]));
    assert!(devices.set_worker(&Key::global("east"), Some(worker.home.into())));
    assert_eq!(charge(&mut devices, small), "gpus=20", "the job may go to the worker");
}

#[test]
fn capacity_is_charged_as_the_device_would_round_it_and_whole_if_it_cannot_be_shared() {
    let asking = |memory: Option<u32>| {
        json!([exactly(memory.map_or(json!({}), |it| json!({"capacity": {"requests": {"memory": it}}})))])
    };
    let mut devices = cluster(Some("capacity"));
    publish(
        &mut devices,
        "a",
        json!([shareable("one", 80, json!({"default": 10, "validValues": [10, 20, 40]}))]),
    );
    assert_eq!([None, Some(15)].map(|memory| charge(&mut devices, asking(memory))), ["gpus=10", "gpus=20"]);
    assert!(charge(&mut devices, asking(Some(41))).contains("no published device suits it"));
    publish(&mut devices, "b", json!([{"name": "two", "capacity": {"memory": {"value": 48}}}]));
    assert_eq!(charge(&mut devices, asking(Some(15))), "gpus=48");
}

#[test]
fn only_the_newest_generation_of_a_complete_pool_has_devices() {
    let mut devices = cluster(None);
    let claims = add_template(&mut devices, "t", &json!([exactly(json!({"selectors": of_model("A100")}))]));
    for (name, generation, count, is_short) in
        [("old", 1, 1, false), ("new", 2, 2, true), ("rest", 2, 2, false)]
    {
        let pool = json!({"name": "p", "generation": generation, "resourceSliceCount": count});
        let spec = json!({"driver": DRIVER, "nodeName": "a", "pool": pool, "devices": [gpu(name, "A100")]});
        put(&mut devices, Kind::RESOURCE_SLICE, json!({"metadata": {"name": name}, "spec": spec}));
        assert_eq!(devices.shortage_at_home("team", &claims).is_some(), is_short, "{name}");
    }
}

#[test]
fn a_worker_needs_the_class_and_enough_untainted_devices_in_all_and_on_one_node() {
    let mut worker = cluster(None);
    let mut tainted = gpu("1", "A100");
    tainted["taints"] = json!([{"key": "broken", "effect": "NoSchedule"}]);
    publish(&mut worker, "a", json!([gpu("0", "A100"), tainted]));
    publish(&mut worker, "b", json!([gpu("0", "A100"), gpu("1", "H100")]));
    let tolerant = json!({"count": 2, "tolerations": [{"operator": "Exists"}]});
    for (request, pods, ignores_nodes, expected) in [
        (json!({}), 3, false, ""),
        (json!({}), 4, false, r#"has 3 devices of class "gpu", and the job needs 4"#),
        (json!({}), 4, true, ""),
        (tolerant, 2, false, ""),
        (json!({"count": 2, "selectors": of_model("A100")}), 1, false, "with 1 matching devices"),
        (json!({"deviceClassName": "nic"}), 1, true, r#"has no DeviceClass "nic""#),
        (json!({"selectors": [cel("device.missing")]}), 1, false, r#"a selector fails on device "0""#),
    ] {
        let mut home = cluster(None);
        let claims = add_template(&mut home, "t", &json!([exactly(request)]));
        let reason =
            home.shortage_on(&worker.home, "team", &[(claims, pods)], ignores_nodes).unwrap_or_default();
        assert!(reason.contains(expected) && reason.is_empty() == expected.is_empty(), "{reason}");
    }
}

#[test]
fn an_extended_resource_is_charged_under_the_mapping_of_its_class() {
    let request = |amount| from_value(json!({"a.org/gpu": amount, "b.org/gpu": 1})).unwrap();
    let devices = cluster(None);
    assert_eq!(
        json!(devices.map_extended(request("2"), |_| false)),
        json!({"b.org/gpu": "1", "gpus (claimed)": "2"})
    );
    assert_eq!(devices.map_extended(request("2"), |_| true), request("2"));
    assert_eq!(devices.extended_problem(&request("2")), None);
    assert!(devices.extended_problem(&request("500m")).unwrap().contains("whole number"));
    assert!(
        cluster(Some("counter")).extended_problem(&request("1")).unwrap().contains("ResourceClaimTemplate")
    );
}

fn allocatable(devices: &Devices, node: &str) -> Amounts {
    let spec = NodeSpec { allocatable: [("pods".into(), 110)].into(), ..NodeSpec::default() };
    devices.with_devices(node, &spec.into()).allocatable.clone()
}

/// Returns how many pods with these claims the engine would put on node `a`, beside its own pods' usage `ours`.
fn pods_that_fit(devices: &Devices, claims: &[PodClaim], holder: Holder, ours: &Amounts) -> Amount {
    let (total, usage) = (allocatable(devices, "a"), devices.usage_on("a", |_| Some(holder)));
    let per_pod = devices.of_pod_set("team", claims, &BTreeSet::new()).on_node;
    let fitting = per_pod.iter().map(|(resource, needed)| {
        let [total, foreign, leaving, ours] =
            [&total, &usage.non_tas, &usage.terminating, ours].map(|it| it.get(resource).unwrap_or(&0));
        (total - foreign - leaving - ours).max(0) / needed
    });
    fitting.min().unwrap()
}

#[test]
fn partitions_and_shares_of_a_device_are_limited_by_what_is_left_of_it() {
    let mut devices = cluster(None);
    let smalls = (0..4).map(|index| partition(&format!("s{index}"), "small", 10));
    publish(&mut devices, "a", smalls.chain([partition("whole", "whole", 40)]).collect());
    let requests = ["small", "whole"].map(|model| json!([exactly(json!({"selectors": of_model(model)}))]));
    let claims = [0, 1].map(|index| add_template(&mut devices, &index.to_string(), &requests[index]));
    let fit = |devices: &Devices| {
        claims.each_ref().map(|it| pods_that_fit(devices, it, Holder::Other, &Amounts::new()))
    };
    assert_eq!(fit(&devices), [4, 1]);
    allocate(&mut devices, "pod", &requests[0], "a", &["s0"]);
    assert_eq!(fit(&devices), [3, 0]);

    let mut devices = cluster(None);
    publish(&mut devices, "a", json!([shareable("0", 50, json!({})), shareable("1", 50, json!({}))]));
    let claims =
        add_template(&mut devices, "t", &json!([exactly(json!({"capacity": {"requests": {"memory": 30}}}))]));
    assert_eq!(
        pods_that_fit(&devices, &claims, Holder::Other, &Amounts::new()),
        2,
        "no share spans two devices"
    );
}

#[test]
fn on_a_node_of_equal_devices_the_engines_own_pods_leave_no_foreign_usage() {
    let mut devices = cluster(None);
    publish(&mut devices, "a", json!([gpu("0", "A100"), gpu("1", "A100")]));
    let any = json!([exactly(json!({}))]);
    add_template(&mut devices, "any", &any);
    add_template(&mut devices, "a100", &json!([exactly(json!({"selectors": of_model("A100")}))]));
    allocate(&mut devices, "pod", &any, "a", &["0"]);
    let counted = |holder| {
        let NodeDeviceUsage { non_tas, terminating } = devices.usage_on("a", |_| holder);
        [non_tas, terminating]
            .map(|usage| usage.keys().filter(|name| name.contains("devices")).cloned().collect::<Vec<_>>())
    };
    let (none, count) = (Vec::<Name>::new(), vec![Name::from(COUNT)]);
    assert_eq!(counted(Some(Holder::Assigned)), [none.clone(), none.clone()]);
    assert_eq!(counted(Some(Holder::Other)), [count.clone(), none.clone()]);
    assert_eq!(counted(Some(Holder::Terminating)), [none.clone(), count]);
    assert_eq!(counted(None), [none.clone(), none]);
}

proptest! {
    /// Each device has a model, and may be allocated to a pod that asked for any model or for that one.
    #[test]
    fn the_engine_sees_as_many_free_devices_as_there_are_whoever_holds_the_others(
        on_node in prop::collection::vec((0..2_usize, any::<Option<bool>>()), 1..8),
        holder in prop::sample::select(vec![Holder::Assigned, Holder::Other, Holder::Terminating]),
    ) {
        let (mut devices, mut ours, models) = (cluster(None), Amounts::new(), ["A100", "H100"]);
        let listed = on_node.iter().enumerate().map(|(index, (model, _))| gpu(&index.to_string(), models[*model]));
        publish(&mut devices, "a", listed.collect());
        let requests = [of_model(models[0]), of_model(models[1]), json!([])].map(|it| json!([exactly(json!({"selectors": it}))]));
        let claims = [0, 1, 2].map(|index| add_template(&mut devices, &index.to_string(), &requests[index]));
        for (index, (model, by_model)) in on_node.iter().enumerate() {
            let Some(asked) = by_model.map(|by_model| if by_model { *model } else { 2 }) else { continue };
            allocate(&mut devices, &index.to_string(), &requests[asked], "a", &[&index.to_string()]);
            if holder == Holder::Assigned {
                supply::add(&mut ours, devices.of_pod_set("team", &claims[asked], &BTreeSet::new()).on_node);
            }
        }
        for (asked, claims) in claims.iter().enumerate() {
            let free = on_node.iter().filter(|(model, user)| user.is_none() && [*model, 2].contains(&asked)).count();
            prop_assert_eq!(pods_that_fit(&devices, claims, holder, &ours), free as Amount, "selection {}", asked);
        }
    }
}
