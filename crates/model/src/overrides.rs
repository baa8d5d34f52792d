//! Applies a FleetPolicy's `overrides` to the pod templates of a job that is sent to a worker.

use std::collections::BTreeMap;

use roadstead_api::policy::{CHARGED_FIELDS, Override};
use serde_json::{Value, json};

/// The registry of an image that names none, and the path of an image that names no path either.
const DEFAULT_REGISTRY: &str = "docker.io";
const DEFAULT_PATH: &str = "library";

pub fn apply(rules: &[&Override], template: &mut Value) {
    if let Some(spec) = template.get_mut("spec").filter(|spec| spec.is_object()) {
        rules.iter().for_each(|rule| apply_rule(rule, spec));
    }
}

/// Applies one rule, except for its charged fields. The webhook refuses those, but a policy may predate the webhook.
fn apply_rule(rule: &Override, spec: &mut Value) {
    let allowed = rule.pod_spec.iter().filter(|(field, _)| !CHARGED_FIELDS.contains(&field.as_str()));
    json_patch::merge(spec, &allowed.map(|(field, value)| (field, value.clone())).collect());
    for list in ["containers", "initContainers"] {
        for container in objects(spec, list) {
            if let Some(image) =
                container["image"].as_str().and_then(|item| rewrite_image(item, &rule.registries))
            {
                container["image"] = image.into();
            }
            set_env(container, &rule.env);
        }
    }
    let claims =
        objects(spec, "volumes").filter_map(|item| item.pointer_mut("/ephemeral/volumeClaimTemplate/spec"));
    for claim in claims.filter(|claim| claim.is_object()) {
        let named = claim["storageClassName"].as_str().and_then(|class| rule.storage_classes.get(class));
        if let Some(class) = named.or(rule.storage_classes.get("*")) {
            claim["storageClassName"] = json!(class);
        }
    }
}

fn objects<'a>(spec: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().filter(|item| item.is_object())
}

/// Returns the image with its registry replaced, if any rule matches. The longest matching prefix wins.
fn rewrite_image(image: &str, registries: &BTreeMap<String, String>) -> Option<String> {
    let full_name = match image.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => image.into(),
        Some(_) => format!("{DEFAULT_REGISTRY}/{image}"),
        None => format!("{DEFAULT_REGISTRY}/{DEFAULT_PATH}/{image}"),
    };
    registries.iter().rev().find_map(|(from, to)| {
        let rest = full_name.strip_prefix(from.trim_end_matches('/'))?.strip_prefix('/')?;
        Some(format!("{}/{rest}", to.trim_end_matches('/')))
    })
}

/// Sets variables ahead of the container's own, so that the container's own can refer to them.
fn set_env(container: &mut Value, env: &BTreeMap<String, String>) {
    if !env.is_empty() {
        let own = container["env"].as_array().into_iter().flatten();
        let kept = own.filter(|var| var["name"].as_str().is_none_or(|name| !env.contains_key(name))).cloned();
        container["env"] =
            env.iter().map(|(name, value)| json!({"name": name, "value": value})).chain(kept).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_is_matched_as_a_container_runtime_reads_the_image() {
        let registries = [(DEFAULT_REGISTRY, "mirror"), ("example.org", "a/"), ("example.org/team", "b")];
        let registries = registries.map(|(from, to)| (from.into(), to.into())).into();
        for (image, expected) in [
            ("busybox:1.36", Some("mirror/library/busybox:1.36")),
            ("team/train", Some("mirror/team/train")),
            ("example.org/team/train", Some("b/train")),
            ("example.org/teams/train", Some("a/teams/train")),
            ("example.org.uk/train", None),
            ("localhost/train", None),
        ] {
            assert_eq!(rewrite_image(image, &registries).as_deref(), expected);
        }
    }

    #[test]
    fn charged_fields_are_not_changed_and_a_malformed_template_is_tolerated() {
        let patch = json!({"containers": [], "overhead": {"cpu": "1"}, "dnsPolicy": "None"});
        let rule = serde_json::from_value(json!({"podSpec": patch, "storageClasses": {"*": "a"}})).unwrap();
        let odd = json!([{"ephemeral": {"volumeClaimTemplate": {"spec": 7}}}]);
        let mut template = json!({"spec": {"containers": [7], "volumes": odd}});
        apply(&[&rule], &mut template);
        assert_eq!(template, json!({"spec": {"containers": [7], "volumes": odd, "dnsPolicy": "None"}}));
    }
}
