//! Changes to manifests that have been read, each in the form of part of a manifest.

use roadstead_model::cluster::{Key, Kind};
use roadstead_model::spelling::advice;
use serde_json::{Value, json};

use super::{Manifests, Origin, kinds};

/// As a name, it stands for every object of its kind.
const EVERY: &str = "*";

impl Manifests {
    /// Merges a patch into the objects that it names. Only one with an `apiVersion` may make a new object, so
    /// that a mistyped name is not taken for one. A policy counts as there if what it extends is.
    pub fn amend(&mut self, patch: &Value, origin: &Origin, namespace: &str) {
        let kind = match kinds::named(patch["kind"].as_str().unwrap_or_default()) {
            Ok(kind) => kind,
            Err(problem) => return self.problems.errors.push(origin.about("kind", problem)),
        };
        let (name, within) = (patch["metadata"]["name"].as_str(), patch["metadata"]["namespace"].as_str());
        let is_meant = |key: &&Key| match name {
            Some(EVERY) => within.is_none_or(|it| key.namespace() == Some(it)),
            _ => {
                Some(key.name()) == name && key.namespace().is_none_or(|it| it == within.unwrap_or(namespace))
            }
        };
        let known = self.names_for(kind);
        let meant: Vec<_> = known.iter().filter(is_meant).collect();
        let is_whole =
            patch.get("apiVersion").is_some() && name != Some(EVERY) || kind.name == "Configuration";
        if meant.is_empty() && is_whole {
            self.take_object(merged(json!({"apiVersion": kind.api_version}), patch), origin, namespace);
        } else if meant.is_empty() {
            let advice = advice(name.unwrap_or_default(), known.iter().map(Key::name));
            let advice = advice.unwrap_or_else(|| "to add one, give it an apiVersion".into());
            self.problems
                .errors
                .push(origin.about("metadata.name", format!("there is no such {kind}: {advice}")));
        }
        for key in meant {
            let stored = self.objects.get(&key.of(kind)).and_then(|it| it.object.read().ok());
            let patched = merged(stored.unwrap_or_else(|| json!({"apiVersion": kind.api_version})), patch);
            let identity = json!({"metadata": {"name": key.name(), "namespace": key.namespace()}});
            self.take_object(merged(patched, &identity), origin, namespace);
        }
    }

    fn names_for(&self, kind: Kind) -> Vec<Key> {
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
