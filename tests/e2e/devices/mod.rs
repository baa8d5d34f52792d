//! Dynamic resource allocation. The sandbox's nodes publish devices, and the real kube-scheduler allocates them.

mod fleet;
mod quota;
mod topology;

use std::sync::LazyLock;

use crate::support::*;

const CLASS: &str = "gpu.example.org";
/// The resource under which the sandbox's controllers charge the devices of `CLASS`.
const GPU: &str = "example.org/gpu";

/// The manager has devices to spare. The first worker has none, and the second has two nodes with two each.
fn sandbox() -> &'static Sandbox {
    static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| {
        Sandbox::start("--no-ray --nodes manager:2,devices=64 --nodes worker-2:2,devices=2")
    });
    &SANDBOX
}

/// Returns a ClusterQueue spec with this much of one resource, and ample CPU and memory.
fn device_quota(flavor: &str, resource: &str, amount: Value) -> Value {
    let mut spec = quota(&[(flavor, 99)]);
    let group = &mut spec["resourceGroups"][0];
    group["coveredResources"].as_array_mut().unwrap().push(resource.into());
    group["flavors"][0]["resources"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": resource, "nominalQuota": amount}));
    spec
}

fn requests(changes: Value) -> Value {
    json!({"devices": {"requests": [{"name": "gpu", "exactly": with(json!({"deviceClassName": CLASS}), changes)}]}})
}

fn of_model(model: &str) -> Value {
    json!({"selectors": [{"cel": {"expression": format!("device.attributes['{CLASS}'].model == '{model}'")}}]})
}

fn from_template(name: &str) -> Value {
    json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]})
}

fn sharing(name: &str) -> Value {
    json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]})
}

impl<'a> Team<'a> {
    fn with_devices(cluster: &'a Cluster, name: &'static str, gpus: u32) -> Self {
        Self::new(cluster, name).with_queue(0, device_quota(name, GPU, gpus.into()))
    }

    fn add_template(&self, name: &str, request: Value) {
        self.cluster.add("ResourceClaimTemplate", &self.key(name), json!({"spec": requests(request)}));
    }

    fn replace_template(&self, name: &str, request: Value) {
        self.delete("ResourceClaimTemplate", name);
        self.add_template(name, request);
    }

    /// Returns how much of the ClusterQueue's devices is reserved.
    fn reserved_devices(&self) -> Value {
        let resources = self.queue()["status"]["flavorsReservation"][0]["resources"].clone();
        let devices = resources.items().find(|it| text(&it["name"]).contains('/'));
        devices.map(|it| it["total"].clone()).unwrap_or_default()
    }

    /// Returns how many devices kube-scheduler has allocated in the namespace.
    fn allocated_devices(&self) -> usize {
        let claims = self.all("ResourceClaim");
        claims.iter().map(|it| it["status"]["allocation"]["devices"]["results"].items().count()).sum()
    }
}
