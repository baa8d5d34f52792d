//! Applies a scenario's patches to the manifests that have been read. A patch is part of a manifest.

use roadstead_model::cluster::{Key, Kind};
use roadstead_model::spelling::suggestion;
use serde_json::{Value, json};

use super::{Manifests, Origin, kinds};

/// The name that matches every object of a kind.
const WILDCARD: &str = "*";

impl Manifests {
    /// Merges a patch into the objects that it names. Only a patch with an `apiVersion` may create an object, so that a
    /// mistyped name is an error. A policy counts as existing if the object that it extends exists.
    pub fn apply_patch(&mut self, patch: &Value, origin: &Origin, namespace: &str) {
        let kind = match kinds::named(patch["kind"].as_str().unwrap_or_default()) {
            Ok(kind) => kind,
            Err(problem) => return self.problems.errors.push(origin.message("kind", problem)),
        };
        let (name, patch_namespace) =
            (patch["metadata"]["name"].as_str(), patch["metadata"]["namespace"].as_str());
        let is_target = |key: &&Key| match (name, key.namespace()) {
            (Some(WILDCARD), actual) => patch_namespace.is_none() || actual == patch_namespace,
            (_, Some(actual)) if actual != patch_namespace.unwrap_or(namespace) => false,
            _ => Some(key.name()) == name,
        };
        let known = self.keys_of(kind);
        let targets: Vec<_> = known.iter().filter(is_target).collect();
        let may_create =
            patch.get("apiVersion").is_some() && name != Some(WILDCARD) || kind.name == "Configuration";
        if targets.is_empty() && may_create {
            self.add_object(merged(json!({"apiVersion": kind.api_version}), patch), origin, namespace);
        } else if targets.is_empty() {
            let advice = suggestion(name.unwrap_or_default(), known.iter().map(Key::name));
            let advice = advice.unwrap_or_else(|| "to add one, give it an apiVersion".into());
            let problem = format!("there is no such {kind}: {advice}");
            self.problems.errors.push(origin.message("metadata.name", problem));
        }
        for key in targets {
            let stored = self.objects.get(&key.of(kind)).and_then(|manifest| manifest.object.read().ok());
            let patched = merged(stored.unwrap_or_else(|| json!({"apiVersion": kind.api_version})), patch);
            let identity = json!({"metadata": {"name": key.name(), "namespace": key.namespace()}});
            self.add_object(merged(patched, &identity), origin, namespace);
        }
    }

    fn keys_of(&self, kind: Kind) -> Vec<Key> {
        let kind = match kind {
            Kind::QUEUE_POLICY => Kind::CLUSTER_QUEUE,
            Kind::FLEET_POLICY => Kind::MULTIKUEUE_CONFIG,
            other => other,
        };
        self.objects.keys().filter(|object| object.kind == kind).map(|object| object.key.clone()).collect()
    }
}

fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}
