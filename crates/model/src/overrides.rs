//! A site's changes to the pods that are sent to it.

use std::collections::BTreeMap;

use roadstead_api::policy::{CHARGED_FIELDS, Override};
use serde_json::{Value, json};

/// What an image that names no registry is taken to have, and then one that names no path either.
const USUAL_REGISTRY: &str = "docker.io";
const USUAL_PATH: &str = "library";

pub fn apply(rules: &[&Override], template: &mut Value) {
    if let Some(spec) = template.get_mut("spec").filter(|spec| spec.is_object()) {
        rules.iter().for_each(|rule| change(rule, spec));
    }
}

/// The webhook refuses a patch that would change what is charged, but a policy may be older than it.
fn change(rule: &Override, spec: &mut Value) {
    let allowed = rule.pod_spec.iter().filter(|(field, _)| !CHARGED_FIELDS.contains(&field.as_str()));
    json_patch::merge(spec, &allowed.map(|(field, value)| (field, value.clone())).collect());
    for list in ["containers", "initContainers"] {
        for container in objects(spec, list) {
            if let Some(image) = container["image"].as_str().and_then(|it| moved(it, &rule.registries)) {
                container["image"] = image.into();
            }
            set_env(container, &rule.env);
        }
    }
    let claims =
        objects(spec, "volumes").filter_map(|it| it.pointer_mut("/ephemeral/volumeClaimTemplate/spec"));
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

/// The longest prefix that matches counts.
fn moved(image: &str, registries: &BTreeMap<String, String>) -> Option<String> {
    let whole = match image.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => image.into(),
        Some(_) => format!("{USUAL_REGISTRY}/{image}"),
        None => format!("{USUAL_REGISTRY}/{USUAL_PATH}/{image}"),
    };
    registries.iter().rev().find_map(|(from, to)| {
        let rest = whole.strip_prefix(from.trim_end_matches('/'))?.strip_prefix('/')?;
        Some(format!("{}/{rest}", to.trim_end_matches('/')))
    })
}

/// They go first, so that the container's own can refer to them.
fn set_env(container: &mut Value, env: &BTreeMap<String, String>) {
    if !env.is_empty() {
        let own = container["env"].as_array().into_iter().flatten();
        let kept = own.filter(|it| it["name"].as_str().is_none_or(|name| !env.contains_key(name))).cloned();
        container["env"] =
            env.iter().map(|(name, value)| json!({"name": name, "value": value})).chain(kept).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_is_matched_as_a_container_runtime_reads_the_image() {
        let registries = [(USUAL_REGISTRY, "mirror"), ("example.org", "a/"), ("example.org/team", "b")];
        let registries = registries.map(|(from, to)| (from.into(), to.into())).into();
        for (image, expected) in [
            ("busybox:1.36", Some("mirror/library/busybox:1.36")),
            ("team/train", Some("mirror/team/train")),
            ("example.org/team/train", Some("b/train")),
            ("example.org/teams/train", Some("a/teams/train")),
            ("example.org.uk/train", None),
            ("localhost/train", None),
        ] {
            assert_eq!(moved(image, &registries).as_deref(), expected);
        }
    }

    #[test]
    fn nothing_that_is_charged_is_changed_and_no_template_is_too_odd() {
        let patch = json!({"containers": [], "overhead": {"cpu": "1"}, "dnsPolicy": "None"});
        let rule = serde_json::from_value(json!({"podSpec": patch, "storageClasses": {"*": "a"}})).unwrap();
        let odd = json!([{"ephemeral": {"volumeClaimTemplate": {"spec": 7}}}]);
        let mut template = json!({"spec": {"containers": [7], "volumes": odd}});
        apply(&[&rule], &mut template);
        assert_eq!(template, json!({"spec": {"containers": [7], "volumes": odd, "dnsPolicy": "None"}}));
    }
}
