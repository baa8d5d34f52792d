//! Computes a pod's total request, and converts quantities to and from the engine's integer amounts.

use roadstead_api::pod::{PodSpec, Resources};
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_engine::{Amount, Name};

pub const CPU: &str = "cpu";

/// Returns how many of the engine's units make 1 of a resource.
pub fn units_per_whole(resource: &str) -> f64 {
    amount(resource, Quantity::from_units(1)) as f64
}

/// Converts a quantity to the engine's units, rounded up: thousandths of a CPU, and whole units of anything else.
pub fn amount(resource: &str, quantity: Quantity) -> Amount {
    if resource == CPU { quantity.ceil_millis() } else { quantity.ceil_units() }
}

pub(crate) fn amounts<T: FromIterator<(Name, Amount)>>(list: &ResourceList) -> T {
    list.iter().map(|(name, quantity)| (name.as_str().into(), amount(name, *quantity))).collect()
}

fn is_bytes(resource: &str) -> bool {
    resource.ends_with("memory") || resource == "ephemeral-storage" || resource.starts_with("hugepages-")
}

pub fn quantity(resource: &str, amount: Amount) -> Quantity {
    match resource {
        CPU => Quantity::from_millis(amount),
        _ if is_bytes(resource) => Quantity::from_units(amount).as_bytes(),
        _ => Quantity::from_units(amount),
    }
}

/// Formats an amount for people, with three decimals at most, or one for bytes.
pub fn format_amount(resource: &str, amount: f64) -> String {
    let suffixes = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let units = suffixes.into_iter().zip(0..).map(|(unit, power)| (unit, 1024_f64.powi(power)));
    let in_bytes = units.take_while(|(_, size)| *size <= amount).last().filter(|_| is_bytes(resource));
    let (unit, number) =
        in_bytes.map_or(("", format!("{amount:.3}")), |(unit, size)| (unit, format!("{:.1}", amount / size)));
    format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
}

/// Returns the most that a pod needs at any moment of its life, as kube-scheduler computes it.
pub fn pod_request(pod: &PodSpec) -> ResourceList {
    let mut sidecars = ResourceList::new();
    let mut peak = ResourceList::new();
    for container in &pod.init_containers {
        let running = sum(sidecars.clone(), &requests(&container.resources));
        raise_to(&mut peak, &running);
        if container.restart_policy.as_deref() == Some("Always") {
            sidecars = running;
        }
    }
    let running =
        pod.containers.iter().fold(sidecars, |total, container| sum(total, &requests(&container.resources)));
    raise_to(&mut peak, &running);
    let pod_level = requests(&pod.resources).into_iter();
    peak.extend(pod_level.filter(|(resource, _)| resource == CPU || resource == "memory"));
    sum(peak, &pod.overhead)
}

/// Returns the requests, with a limit standing in for each request that is missing.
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

/// Raises each amount of `peak` to at least that of `other`.
pub fn raise_to(peak: &mut ResourceList, other: &ResourceList) {
    for (resource, amount) in other {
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
            figures.map(|(resource, amount)| format_amount(resource, amount)),
            ["0", "0.25", "100", "0", "1.1Gi"]
        );
    }

    fn cpu_of(pod: Value) -> String {
        pod_request(&serde_json::from_value(pod).unwrap())["cpu"].to_string()
    }

    fn requesting(cpu: &str) -> Value {
        json!({"resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn an_init_container_counts_with_the_sidecars_before_it() {
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": 1}}});
        let cpu = |init: Value| cpu_of(json!({"initContainers": init, "containers": [requesting("1")]}));
        assert_eq!(cpu(json!([sidecar, requesting("3")])), "4");
        assert_eq!(cpu(json!([requesting("3"), sidecar])), "3");
    }

    #[test]
    fn limits_pod_level_requests_and_overhead_count() {
        let limited = json!({"resources": {"limits": {"cpu": 2}}});
        assert_eq!(cpu_of(json!({"containers": [limited, requesting("500m")]})), "2500m");
        let pod = json!({
            "containers": [limited],
            "resources": {"requests": {"cpu": 8}},
            "overhead": {"cpu": "0.1"},
        });
        assert_eq!(cpu_of(pod), "8100m");
    }
}
