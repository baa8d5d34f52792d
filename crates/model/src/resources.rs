//! What a pod asks for, and the units in which the engine counts it.

use roadstead_api::pod::{PodSpec, Resources};
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_engine::Amount;

pub const CPU: &str = "cpu";

/// How many of the engine's units make 1 of a resource.
pub fn units_per_whole(resource: &str) -> f64 {
    amount(resource, Quantity::from_units(1)) as f64
}

/// Thousandths of a CPU, and whole units of everything else, rounded up.
pub fn amount(resource: &str, quantity: Quantity) -> Amount {
    if resource == CPU { quantity.ceil_millis() } else { quantity.ceil_units() }
}

fn is_bytes(resource: &str) -> bool {
    ["memory", "ephemeral-storage"].contains(&resource) || resource.starts_with("hugepages-")
}

pub fn quantity(resource: &str, amount: Amount) -> Quantity {
    match resource {
        CPU => Quantity::from_millis(amount),
        _ if is_bytes(resource) => Quantity::from_units(amount).as_bytes(),
        _ => Quantity::from_units(amount),
    }
}

/// With no more digits than are worth reading.
pub fn figure(resource: &str, amount: f64) -> String {
    let units = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
        .into_iter()
        .zip(0..)
        .map(|(unit, power)| (unit, 1024_f64.powi(power)));
    let in_bytes = units.take_while(|(_, size)| *size <= amount).last().filter(|_| is_bytes(resource));
    let (unit, number) =
        in_bytes.map_or(("", format!("{amount:.3}")), |(unit, size)| (unit, format!("{:.1}", amount / size)));
    format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
}

/// The most that the pod needs at any moment of its life, as the scheduler reckons it.
pub fn pod_request(pod: &PodSpec) -> ResourceList {
    let mut sidecars = ResourceList::new();
    let mut peak = ResourceList::new();
    for container in &pod.init_containers {
        let running = sum(sidecars.clone(), &requests(&container.resources));
        raise(&mut peak, &running);
        if container.restart_policy.as_deref() == Some("Always") {
            sidecars = running;
        }
    }
    let running =
        pod.containers.iter().fold(sidecars, |total, container| sum(total, &requests(&container.resources)));
    raise(&mut peak, &running);
    peak.extend(
        requests(&pod.resources).into_iter().filter(|(resource, _)| resource == CPU || resource == "memory"),
    );
    sum(peak, &pod.overhead)
}

/// A limit stands in for a request that is missing.
fn requests(resources: &Resources) -> ResourceList {
    resources.limits.iter().chain(&resources.requests).map(|(name, amount)| (name.clone(), *amount)).collect()
}

pub fn sum(mut total: ResourceList, more: &ResourceList) -> ResourceList {
    for (resource, amount) in more {
        let entry = total.entry(resource.clone()).or_default();
        *entry = *entry + *amount;
    }
    total
}

/// Makes each amount at least that of `moment`.
pub fn raise(peak: &mut ResourceList, moment: &ResourceList) {
    for (resource, amount) in moment {
        let entry = peak.entry(resource.clone()).or_default();
        *entry = (*entry).max(*amount);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn figures_are_short() {
        let figures =
            [("cpu", 0.0), ("cpu", 0.25), ("cpu", 100.0), ("memory", 0.0), ("memory", 1.1 * 2_f64.powi(30))];
        assert_eq!(
            figures.map(|(resource, amount)| figure(resource, amount)),
            ["0", "0.25", "100", "0", "1.1Gi"]
        );
    }

    fn cpu_of(pod: Value) -> String {
        pod_request(&serde_json::from_value(pod).unwrap())["cpu"].to_string()
    }

    fn asking(cpu: &str) -> Value {
        json!({"resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn an_init_container_counts_with_the_sidecars_before_it() {
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": 1}}});
        assert_eq!(
            cpu_of(json!({"initContainers": [sidecar, asking("3")], "containers": [asking("1")]})),
            "4"
        );
        assert_eq!(
            cpu_of(json!({"initContainers": [asking("3"), sidecar], "containers": [asking("1")]})),
            "3"
        );
    }

    #[test]
    fn limits_pod_level_requests_and_overhead_count() {
        let limited = json!({"resources": {"limits": {"cpu": 2}}});
        assert_eq!(cpu_of(json!({"containers": [limited, asking("500m")]})), "2500m");
        let pod = json!({
            "containers": [limited],
            "resources": {"requests": {"cpu": 8}},
            "overhead": {"cpu": "0.1"},
        });
        assert_eq!(cpu_of(pod), "8100m");
    }
}
