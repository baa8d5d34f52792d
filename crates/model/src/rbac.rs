//! Builds the manifests of RBAC rules, roles and bindings.

use serde_json::{Value, json};

use crate::cluster::Kind;

/// Returns a rule. `verbs` is a list with spaces between its items.
pub fn rule(group: &str, resources: &[&str], verbs: &str) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs.split(' ').collect::<Vec<_>>()})
}

pub fn rule_for(kind: Kind, verbs: &str) -> Value {
    rule(kind.group(), &[kind.plural], verbs)
}

pub fn rule_for_names(kind: Kind, names: Value, verbs: &str) -> Value {
    let mut rule = rule_for(kind, verbs);
    json_patch::merge(&mut rule, &json!({"resourceNames": names}));
    rule
}

pub fn user(name: &str) -> Value {
    json!({"apiGroup": Kind::ROLE.group(), "kind": "User", "name": name})
}

/// Returns a RoleBinding if `metadata` names a namespace, and otherwise a ClusterRoleBinding.
pub fn binding(metadata: &Value, role: Kind, role_name: &Value, subjects: Value) -> (Kind, Value) {
    let kind = if metadata["namespace"].is_null() { Kind::CLUSTER_ROLE_BINDING } else { Kind::ROLE_BINDING };
    let reference = json!({"apiGroup": role.group(), "kind": role.name, "name": role_name});
    (kind, json!({"metadata": metadata, "roleRef": reference, "subjects": subjects}))
}

/// Returns a role and its binding. They are namespaced if `metadata` names a namespace.
pub fn role_and_binding(metadata: &Value, rules: &[Value], subject: &Value) -> [(Kind, Value); 2] {
    let role = if metadata["namespace"].is_null() { Kind::CLUSTER_ROLE } else { Kind::ROLE };
    [
        (role, json!({"metadata": metadata, "rules": rules})),
        binding(metadata, role, &metadata["name"], json!([subject])),
    ]
}
