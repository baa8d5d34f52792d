//! Rules, roles and bindings, as manifests.

use serde_json::{Value, json};

use crate::cluster::Kind;

/// `verbs` has spaces between them.
pub fn rule(group: &str, resources: &[&str], verbs: &str) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs.split(' ').collect::<Vec<_>>()})
}

pub fn over(kind: Kind, verbs: &str) -> Value {
    rule(kind.group(), &[kind.plural], verbs)
}

/// A rule for the objects with these names.
pub fn only(kind: Kind, names: Value, verbs: &str) -> Value {
    let mut rule = over(kind, verbs);
    json_patch::merge(&mut rule, &json!({"resourceNames": names}));
    rule
}

pub fn user(name: &str) -> Value {
    json!({"apiGroup": Kind::ROLE.group(), "kind": "User", "name": name})
}

/// It is for one namespace if its `metadata` names one.
pub fn binding(metadata: &Value, role: Kind, role_name: &Value, subjects: Value) -> (Kind, Value) {
    let kind = if metadata["namespace"].is_null() { Kind::CLUSTER_ROLE_BINDING } else { Kind::ROLE_BINDING };
    let reference = json!({"apiGroup": role.group(), "kind": role.name, "name": role_name});
    (kind, json!({"metadata": metadata, "roleRef": reference, "subjects": subjects}))
}

/// A role and its binding. They are for one namespace if their `metadata` names one.
pub fn granted(metadata: &Value, rules: &[Value], subject: &Value) -> [(Kind, Value); 2] {
    let role = if metadata["namespace"].is_null() { Kind::CLUSTER_ROLE } else { Kind::ROLE };
    [
        (role, json!({"metadata": metadata, "rules": rules})),
        binding(metadata, role, &metadata["name"], json!([subject])),
    ]
}
