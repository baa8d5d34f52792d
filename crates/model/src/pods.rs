//! Edits a pod that is built from a user's template. Each edit tolerates a field of the wrong type.

use serde_json::{Value, json};

/// Escapes text, so that the kubelet does not expand `$(VARIABLE)` in it.
pub fn escape_variables(text: &str) -> String {
    text.replace('$', "$$")
}

pub fn push(object: &mut Value, list: &str, item: Value) {
    let items = object[list].as_array().into_iter().flatten().cloned().chain([item]);
    json_patch::merge(object, &json!({list: Value::from_iter(items)}));
}

/// Replaces `nodeName` with a node affinity, as a DaemonSet does, since a pod that names its node cannot be gated.
pub fn leave_binding_to_scheduler(spec: &mut Value) {
    const TERMS: &str =
        "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    let Some(node) = spec["nodeName"].as_str().filter(|name| !name.is_empty()) else { return };
    let is_that_node = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    let mut terms = spec.pointer(TERMS).and_then(Value::as_array).cloned().unwrap_or_else(|| vec![json!({})]);
    terms.iter_mut().for_each(|term| push(term, "matchFields", is_that_node.clone()));
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    json_patch::merge(spec, &json!({"nodeName": null, "affinity": {"nodeAffinity": required}}));
    // Only the scheduler enforces these taints, so they would not have stopped a pod that names its node.
    push(spec, "tolerations", json!({"operator": "Exists", "effect": "NoSchedule"}));
}

/// Sets or removes a container's request. The limit follows, if the container had one or Kubernetes requires one.
pub fn set_resource(container: &mut Value, resource: &str, amount: Option<String>) {
    let is_limited = resource.contains('/') || !container["resources"]["limits"][resource].is_null();
    let limit = amount.as_ref().filter(|_| is_limited);
    let resources = json!({"requests": {resource: amount}, "limits": {resource: limit}});
    json_patch::merge(container, &json!({"resources": resources}));
}

/// Returns how many seconds a pod's program may give its children to stop, leaving time to clean up after them.
pub fn child_grace_seconds(template: &Value) -> i64 {
    const DEFAULT_GRACE_SECONDS: i64 = 30;
    template["spec"]["terminationGracePeriodSeconds"].as_i64().unwrap_or(DEFAULT_GRACE_SECONDS).max(0) / 3 * 2
}
