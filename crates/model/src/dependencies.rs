//! The other objects that a pod refers to.

use std::collections::BTreeMap;

use roadstead_api::kueue::PodSet;
use roadstead_api::policy::FleetPolicySpec;
use roadstead_api::validation::is_dns_subdomain;
use serde_json::Value;

use crate::cluster::Kind;

/// The type of a Secret that its cluster fills with a token of its own.
pub const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";
/// Every namespace of every cluster has its own.
const EVERYWHERE: [(Kind, &str); 2] =
    [(Kind::CONFIG_MAP, "kube-root-ca.crt"), (Kind::SERVICE_ACCOUNT, "default")];

/// From a pod's spec down to a name. `*` is each item of a list.
const REFERENCES: [(Kind, &str); 17] = [
    (Kind::CONFIG_MAP, "volumes/*/configMap/name"),
    (Kind::CONFIG_MAP, "volumes/*/projected/sources/*/configMap/name"),
    (Kind::CONFIG_MAP, "containers/*/envFrom/*/configMapRef/name"),
    (Kind::CONFIG_MAP, "containers/*/env/*/valueFrom/configMapKeyRef/name"),
    (Kind::CONFIG_MAP, "initContainers/*/envFrom/*/configMapRef/name"),
    (Kind::CONFIG_MAP, "initContainers/*/env/*/valueFrom/configMapKeyRef/name"),
    (Kind::SECRET, "volumes/*/secret/secretName"),
    (Kind::SECRET, "volumes/*/projected/sources/*/secret/name"),
    (Kind::SECRET, "volumes/*/csi/nodePublishSecretRef/name"),
    (Kind::SECRET, "volumes/*/azureFile/secretName"),
    (Kind::SECRET, "containers/*/envFrom/*/secretRef/name"),
    (Kind::SECRET, "containers/*/env/*/valueFrom/secretKeyRef/name"),
    (Kind::SECRET, "initContainers/*/envFrom/*/secretRef/name"),
    (Kind::SECRET, "initContainers/*/env/*/valueFrom/secretKeyRef/name"),
    (Kind::SECRET, PULL_SECRETS),
    (Kind::VOLUME_CLAIM, "volumes/*/persistentVolumeClaim/claimName"),
    (Kind::SERVICE_ACCOUNT, "serviceAccountName"),
];
/// A pod may start without them.
const PULL_SECRETS: &str = "imagePullSecrets/*/name";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectReference {
    pub kind: Kind,
    pub name: String,
    /// Whether every pod that refers to it can start without it.
    pub optional: bool,
}

/// Those that a fleet sees to, each once. The others are left to each site.
pub fn in_policy(
    all: impl IntoIterator<Item = ObjectReference>,
    namespace: &str,
    policy: Option<&FleetPolicySpec>,
) -> Vec<ObjectReference> {
    let followers = policy.and_then(|policy| policy.followers.as_ref());
    let is_heeded = |need: &ObjectReference| match need.kind {
        Kind::CONFIG_MAP => followers.and_then(|it| it.config_maps).unwrap_or(true),
        Kind::SECRET => followers.is_some_and(|it| it.secret_namespaces.iter().any(|it| it == namespace)),
        Kind::SERVICE_ACCOUNT => {
            let mut rules = policy.iter().flat_map(|policy| &policy.overrides);
            rules.all(|rule| !rule.pod_spec.contains_key("serviceAccountName"))
        }
        _ => true,
    };
    let mut found = BTreeMap::new();
    for ObjectReference { kind, name, optional } in all.into_iter().filter(is_heeded) {
        *found.entry((kind, name)).or_insert(true) &= optional;
    }
    found.into_iter().map(|((kind, name), optional)| ObjectReference { kind, name, optional }).collect()
}

pub fn of(pod_sets: &[PodSet]) -> Vec<ObjectReference> {
    // Most jobs have none, and are not worth parsing.
    let texts = pod_sets.iter().map(|pod_set| pod_set.template.json());
    let texts = texts
        .filter(|text| ["onfigMap", "ecret", "Claim", "AccountName"].iter().any(|part| text.contains(part)));
    texts
        .filter_map(|text| serde_json::from_str::<Value>(text).ok())
        .flat_map(|it| of_pod(&it["spec"]))
        .collect()
}

pub fn of_pod(spec: &Value) -> Vec<ObjectReference> {
    let of_path = |(kind, path): (Kind, &'static str)| {
        let each = references(spec, path).into_iter();
        each.map(move |(name, optional)| ObjectReference {
            kind,
            name: name.into(),
            optional: optional || path == PULL_SECRETS,
        })
    };
    let all = REFERENCES.into_iter().flat_map(of_path);
    all.filter(|need| !EVERYWHERE.contains(&(need.kind, &need.name)) && is_dns_subdomain(&need.name))
        .collect()
}

/// Whether it is the volume, or a mount of it, that the API server gives each pod under a new name.
pub fn is_account_volume(item: &Value) -> bool {
    item["name"].as_str().is_some_and(|name| name.starts_with("kube-api-access-"))
}

/// Each name, with whether it is marked as optional.
fn references<'a>(value: &'a Value, path: &str) -> Vec<(&'a str, bool)> {
    match path.split_once('/') {
        Some(("*", rest)) => value
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| !is_account_volume(it))
            .flat_map(|it| references(it, rest))
            .collect(),
        Some((field, rest)) => references(&value[field], rest),
        None => Vec::from_iter(value[path].as_str().map(|name| (name, value["optional"] == true))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_is_found_once_and_is_optional_only_if_it_always_is() {
        let (maybe, surely) = (json!({"name": "a", "optional": true}), json!({"name": "a"}));
        let sources = [json!({"configMap": {"name": "kube-root-ca.crt"}}), json!({"secret": maybe})];
        let spec = json!({
            "volumes": [{"projected": {"sources": sources}}, {"persistentVolumeClaim": {"claimName": "c"}}, 7],
            "containers": [{"envFrom": [{"configMapRef": maybe}, {"configMapRef": {"name": ".."}}]}],
            "initContainers": [{"env": [{"valueFrom": {"configMapKeyRef": surely}}]}],
            "imagePullSecrets": [{"name": "b"}],
        });
        let pod_set = serde_json::from_value(json!({"template": {"spec": spec}})).unwrap();
        let policy = serde_json::from_value(json!({"followers": {"secretNamespaces": ["n"]}})).unwrap();
        let found = in_policy(of(&[pod_set]), "n", Some(&policy))
            .into_iter()
            .map(|it| format!("{} {} {}", it.kind, it.name, it.optional));
        assert_eq!(
            Vec::from_iter(found),
            ["ConfigMap a false", "PersistentVolumeClaim c false", "Secret a true", "Secret b true"]
        );
    }
}
