//! Finds a job's dependencies: the ConfigMaps, Secrets, claims and service accounts that its pods refer to.

use std::collections::BTreeMap;

use roadstead_api::kueue::PodSet;
use roadstead_api::policy::FleetPolicySpec;
use roadstead_api::validation::is_dns_subdomain;
use serde_json::Value;

use crate::cluster::Kind;

/// The type of a Secret that its own cluster fills with a token.
pub const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";
/// Every namespace of every cluster has its own objects of these names, so they are never dependencies.
const IN_EVERY_NAMESPACE: [(Kind, &str); 2] =
    [(Kind::CONFIG_MAP, "kube-root-ca.crt"), (Kind::SERVICE_ACCOUNT, "default")];

/// The dependencies from which a worker works out a job's charge. It needs them before it can admit the job's offer.
pub const CLAIM_KINDS: [Kind; 2] = [Kind::CLAIM_TEMPLATE, Kind::RESOURCE_CLAIM];

/// The paths from a pod's spec to the name of a dependency. `*` stands for each item of a list.
const REFERENCES: [(Kind, &str); 19] = [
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
    (Kind::CLAIM_TEMPLATE, "resourceClaims/*/resourceClaimTemplateName"),
    (Kind::RESOURCE_CLAIM, "resourceClaims/*/resourceClaimName"),
];
/// A pod may start without its image pull Secrets.
const PULL_SECRETS: &str = "imagePullSecrets/*/name";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectReference {
    pub kind: Kind,
    pub name: String,
    /// True if every pod that refers to the object can start without it.
    pub optional: bool,
}

/// Returns the dependencies that a fleet's policy copies or checks, each once. The others are left to each site.
pub fn in_policy(
    all: impl IntoIterator<Item = ObjectReference>,
    namespace: &str,
    policy: Option<&FleetPolicySpec>,
) -> Vec<ObjectReference> {
    let settings = policy.and_then(|policy| policy.followers.as_ref());
    let is_covered = |reference: &ObjectReference| match reference.kind {
        Kind::CONFIG_MAP => settings.and_then(|settings| settings.config_maps).unwrap_or(true),
        Kind::SECRET => {
            settings.iter().flat_map(|settings| &settings.secret_namespaces).any(|name| name == namespace)
        }
        Kind::SERVICE_ACCOUNT => {
            let mut rules = policy.iter().flat_map(|policy| &policy.overrides);
            rules.all(|rule| !rule.pod_spec.contains_key("serviceAccountName"))
        }
        _ => true,
    };
    let mut found = BTreeMap::new();
    for ObjectReference { kind, name, optional } in all.into_iter().filter(is_covered) {
        *found.entry((kind, name)).or_insert(true) &= optional;
    }
    found.into_iter().map(|((kind, name), optional)| ObjectReference { kind, name, optional }).collect()
}

pub fn of_pod_sets(pod_sets: &[PodSet]) -> Vec<ObjectReference> {
    // Most jobs have no dependencies, and searching the text is cheaper than parsing it.
    let may_refer =
        |text: &&str| ["onfigMap", "ecret", "Claim", "AccountName"].iter().any(|part| text.contains(part));
    let texts = pod_sets.iter().map(|pod_set| pod_set.template.json()).filter(may_refer);
    let templates = texts.filter_map(|text| serde_json::from_str::<Value>(text).ok());
    templates.flat_map(|template| of_pod(&template["spec"])).collect()
}

pub fn of_pod(spec: &Value) -> Vec<ObjectReference> {
    let mut found = Vec::new();
    for (kind, path) in REFERENCES {
        for (name, optional) in references(spec, path) {
            if !IN_EVERY_NAMESPACE.contains(&(kind, name)) && is_dns_subdomain(name) {
                let optional = optional || path == PULL_SECRETS;
                found.push(ObjectReference { kind, name: name.into(), optional });
            }
        }
    }
    found
}

/// Returns the headless Service that gives a pod its name in DNS.
pub fn subdomain_of(spec: &Value) -> Option<ObjectReference> {
    let name = spec["subdomain"].as_str().filter(|name| is_dns_subdomain(name))?;
    Some(ObjectReference { kind: Kind::SERVICE, name: name.into(), optional: false })
}

/// True for the service account token volume, or a mount of it. The API server gives it a new name in each pod.
pub fn is_account_volume(item: &Value) -> bool {
    item["name"].as_str().is_some_and(|name| name.starts_with("kube-api-access-"))
}

/// Returns each name at `path`, and whether the reference is marked as optional.
fn references<'a>(value: &'a Value, path: &str) -> Vec<(&'a str, bool)> {
    match path.split_once('/') {
        Some(("*", rest)) => {
            let items = value.as_array().into_iter().flatten().filter(|item| !is_account_volume(item));
            items.flat_map(|item| references(item, rest)).collect()
        }
        Some((field, rest)) => references(&value[field], rest),
        None => Vec::from_iter(value[path].as_str().map(|name| (name, value["optional"] == true))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_dependency_is_found_once_and_is_optional_only_if_every_reference_is() {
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
        let found = in_policy(of_pod_sets(&[pod_set]), "n", Some(&policy))
            .into_iter()
            .map(|reference| format!("{} {} {}", reference.kind, reference.name, reference.optional));
        assert_eq!(
            Vec::from_iter(found),
            ["ConfigMap a false", "PersistentVolumeClaim c false", "Secret a true", "Secret b true"]
        );
    }
}
