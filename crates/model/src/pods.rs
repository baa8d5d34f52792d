//! Edits to a pod that is being made from someone's template. None minds what that has in place of a list.

use serde_json::{Value, json};

/// Text that the kubelet passes on as it is, and does not take for `$(VARIABLE)`.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

pub fn push(object: &mut Value, list: &str, item: Value) {
    let items = object[list].as_array().into_iter().flatten().cloned().chain([item]);
    json_patch::merge(object, &json!({list: Value::from_iter(items)}));
}

/// A pod that names its node cannot be gated. This has the scheduler send it there instead, as with a DaemonSet's.
pub fn leave_binding_to_scheduler(spec: &mut Value) {
    const TERMS: &str =
        "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    let Some(node) = spec["nodeName"].as_str().filter(|name| !name.is_empty()) else { return };
    let is_that_node = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    let mut terms = spec.pointer(TERMS).and_then(Value::as_array).cloned().unwrap_or_else(|| vec![json!({})]);
    terms.iter_mut().for_each(|term| push(term, "matchFields", is_that_node.clone()));
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    json_patch::merge(spec, &json!({"nodeName": null, "affinity": {"nodeAffinity": required}}));
    // Only the scheduler heeds these taints.
    push(spec, "tolerations", json!({"operator": "Exists", "effect": "NoSchedule"}));
}

/// Sets or removes a container's request. It gets the same limit if it had one, or if Kubernetes demands one.
pub fn set_resource(container: &mut Value, resource: &str, amount: Option<String>) {
    let is_limited = resource.contains('/') || !container["resources"]["limits"][resource].is_null();
    let limit = amount.as_ref().filter(|_| is_limited);
    json_patch::merge(
        container,
        &json!({"resources": {"requests": {resource: amount}, "limits": {resource: limit}}}),
    );
}

/// The seconds that a pod's program may give its own children to stop, with time left to tidy up after them.
pub fn time_to_stop(template: &Value) -> i64 {
    const USUAL_GRACE_SECONDS: i64 = 30;
    template["spec"]["terminationGracePeriodSeconds"].as_i64().unwrap_or(USUAL_GRACE_SECONDS).max(0) / 3 * 2
}
