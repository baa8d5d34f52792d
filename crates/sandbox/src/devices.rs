//! The devices of simulated nodes, as a DRA driver would publish them. The real kube-scheduler allocates them.

use roadstead_model::cluster::Kind;
use serde_json::{Value, json};

/// The name of the driver, and of its DeviceClass.
const DRIVER: &str = "gpu.example.org";
/// The API's limit on the devices of one ResourceSlice.
pub const MAX_PER_NODE: u32 = 128;

pub fn class() -> (Kind, Value) {
    let selector = json!({"cel": {"expression": format!("device.driver == '{DRIVER}'")}});
    (Kind::DEVICE_CLASS, json!({"metadata": {"name": DRIVER}, "spec": {"selectors": [selector]}}))
}

pub fn slice(node: &str, count: u32, model: &str) -> (Kind, Value) {
    let device = |index| {
        let attributes = json!({"index": {"int": index}, "model": {"string": model}});
        json!({"name": format!("gpu-{index}"), "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}})
    };
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": Value::from_iter((0..count).map(device))});
    (Kind::RESOURCE_SLICE, json!({"metadata": {"name": node}, "spec": spec}))
}

/// Returns the `resources` of the controllers' Configuration, with which queues can have quota for these devices.
pub fn resources() -> Value {
    json!({"deviceClassMappings": [{"name": "example.org/gpu", "deviceClassNames": [DRIVER]}]})
}
