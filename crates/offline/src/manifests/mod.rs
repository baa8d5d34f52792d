//! Reads manifest files, and stores the objects as an API server would. Each problem names its file and line.
//! A scenario can then change the objects with patches, each of which is part of a manifest.

mod findings;
mod kinds;

use indexmap::IndexMap;
use roadstead_api::config::Configuration;
use roadstead_api::validation::{FieldError, is_dns_label, is_dns_subdomain};
use roadstead_model::cluster::{Key, Kind, Object, ObjectRef};
use roadstead_model::config::{self, LoadedConfig};
use roadstead_model::documents::{self, Origin};
use roadstead_model::messages::excerpt;
use roadstead_model::spelling::suggestion;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use self::findings::Findings;
use self::kinds::Document;
pub use self::kinds::is_generic_job;

/// The most bytes in all files together: about 50,000 Workloads as `kubectl get -o yaml` prints them.
pub const SIZE_LIMIT: usize = 256 << 20;
/// The blocks of a Configuration that affect no admission decision, in Kueue either.
const PROCESS_SETTINGS: [&str; 8] = [
    "clientConnection",
    "controller",
    "health",
    "internalCertManagement",
    "leaderElection",
    "metrics",
    "pprofBindAddress",
    "queueVisibility",
];

#[derive(Clone, Default)]
pub struct Manifests {
    pub config: Configuration,
    /// In the order in which they were first listed. A later manifest of an object replaces the earlier manifest.
    pub objects: IndexMap<ObjectRef, Manifest>,
    /// The Scenario documents, which the simulator reads.
    pub scenarios: Vec<(Value, Origin)>,
    pub problems: Problems,
}

#[derive(Clone)]
pub struct Manifest {
    pub object: Object,
    pub origin: Origin,
}

#[derive(Clone, Default)]
pub struct Problems {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

/// Checks a pod template that is part of another document, as an API server would.
pub fn check_template(document: &mut Value, path: &str) -> Result<(), String> {
    let mut findings = Findings { is_exported: false, errors: Vec::new(), warnings: Vec::new() };
    findings.check_template(document, path);
    findings.errors.first().map_or(Ok(()), |error| Err(format!("{}: {}", error.field, error.problem)))
}

impl Manifests {
    /// Reads one file. Objects that name no namespace go in `namespace`.
    pub fn read(&mut self, name: &str, bytes: &[u8], namespace: &str) {
        match documents::read(name, bytes) {
            Ok(all) => all.into_iter().for_each(|(value, origin)| self.add(value, &origin, namespace)),
            Err(error) => self.problems.errors.push(error),
        }
    }

    fn configure(&mut self, read: Result<LoadedConfig, String>, origin: &Origin) {
        let LoadedConfig { config, ignored, .. } = match read {
            Ok(loaded) => loaded,
            Err(error) => return self.problems.errors.push(error),
        };
        let matters = |path: &&String| !PROCESS_SETTINGS.iter().any(|block| path.starts_with(block));
        let warnings =
            ignored.iter().filter(matters).map(|path| origin.message("", config::ignored_warning(path)));
        self.problems.warnings.extend(warnings);
        self.config = config;
    }

    fn add(&mut self, mut value: Value, origin: &Origin, namespace: &str) {
        let Some(items) = take_items(&mut value) else { return self.add_object(value, origin, namespace) };
        let list = if value.is_array() { "" } else { "items" };
        for (index, item) in items.into_iter().enumerate().filter(|(_, item)| !item.is_null()) {
            self.add(item, &origin.inside(&format!("{list}[{index}]")), namespace);
        }
    }

    fn add_object(&mut self, mut value: Value, origin: &Origin, namespace: &str) {
        drop_nulls(&mut value);
        let metadata = &value["metadata"];
        let is_exported = metadata.get("uid").is_some() || metadata.get("resourceVersion").is_some();
        let origin = origin.of_object(kind_and_name(&value), is_exported);
        if let Some(read) = config::from_config_map(&value, &origin) {
            return self.configure(read, &origin);
        }
        let mut findings = Findings { is_exported, errors: Vec::new(), warnings: Vec::new() };
        match kinds::check(&mut value, &mut findings) {
            Some(Document::Configuration) => return self.configure(config::read(value, &origin), &origin),
            Some(Document::Scenario) => self.scenarios.push((value, origin.clone())),
            Some(Document::Object { kind, namespaced }) if findings.errors.is_empty() => findings
                .errors
                .extend(self.store(kind, value, namespaced.then_some(namespace), &origin).err()),
            _ => {}
        }
        let describe = |FieldError { field, problem }| origin.message(&field, problem);
        self.problems.errors.extend(findings.errors.into_iter().map(describe));
        self.problems.warnings.extend(findings.warnings.into_iter().map(describe));
    }

    fn store(
        &mut self,
        kind: Kind,
        mut value: Value,
        namespace: Option<&str>,
        origin: &Origin,
    ) -> Result<(), FieldError> {
        let Some(metadata) = value.get_mut("metadata").and_then(Value::as_object_mut) else {
            return Err(FieldError::new("", "it has no metadata.name: give it one"));
        };
        let text = |field: &str| metadata.get(field).and_then(Value::as_str).filter(|text| !text.is_empty());
        let generated = || Some(format!("{}{}", text("generateName")?, self.objects.len()));
        let name = text("name").map(String::from).or_else(generated).unwrap_or_default();
        let namespace = namespace.map(|default| text("namespace").unwrap_or(default).to_owned());
        if !is_dns_subdomain(&name) {
            let problem = "must be 1 to 253 lower-case letters, digits, '-' or '.'";
            return Err(FieldError::new("metadata.name", problem));
        }
        if namespace.as_deref().is_some_and(|namespace| !is_dns_label(namespace)) {
            let problem = "must be 1 to 63 lower-case letters, digits or '-'";
            return Err(FieldError::new("metadata.namespace", problem));
        }
        let key =
            namespace.as_deref().map_or_else(|| Key::global(&name), |namespace| Key::new(namespace, &name));
        metadata.extend([("name".into(), name.into()), ("namespace".into(), namespace.into())]);
        let earlier = self.objects.get(&key.of(kind));
        if let Some(earlier) = earlier.and_then(|manifest| manifest.object.read().ok()) {
            keep_stored_fields(&mut value, &earlier);
        }
        let object = to_raw_value(&value)
            .and_then(Object::new)
            .map_err(|error| FieldError::new("metadata", error.to_string()))?;
        self.objects.insert(object.meta.key.of(kind), Manifest { object, origin: origin.clone() });
        Ok(())
    }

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

/// Keeps the earlier object's UID, creation time, owners and status, as `kubectl apply` does.
fn keep_stored_fields(manifest: &mut Value, earlier: &Value) {
    let of_metadata = ["uid", "creationTimestamp", "ownerReferences"].map(|field| ("/metadata", field));
    for (parent, field) in of_metadata.into_iter().chain([("", "status")]) {
        let kept = earlier.pointer(parent).and_then(|fields| fields.get(field));
        if let Some((fields, kept)) = manifest.pointer_mut(parent).and_then(Value::as_object_mut).zip(kept) {
            fields.entry(field).or_insert_with(|| kept.clone());
        }
    }
}

/// Takes the items out of a `List`, a typed list such as `JobList`, or a bare array.
fn take_items(list: &mut Value) -> Option<Vec<Value>> {
    if let Value::Array(items) = list {
        return Some(std::mem::take(items));
    }
    let (version, kind) =
        (list["apiVersion"].clone(), list["kind"].as_str()?.strip_suffix("List")?.to_owned());
    let mut items = match list.get_mut("items")?.take() {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        other => vec![other],
    };
    for item in items.iter_mut().filter_map(Value::as_object_mut).filter(|_| !kind.is_empty()) {
        item.entry("kind").or_insert_with(|| kind.as_str().into());
        item.entry("apiVersion").or_insert_with(|| version.clone());
    }
    Some(items)
}

/// Removes null fields, which Kubernetes treats as absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn kind_and_name(manifest: &Value) -> String {
    let name = manifest["metadata"]["name"].as_str().map(|name| format!(" {:?}", excerpt(name)));
    manifest["kind"].as_str().map(|kind| excerpt(kind) + &name.unwrap_or_default()).unwrap_or_default()
}

/// The name that matches every object of a kind.
const WILDCARD: &str = "*";

fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}
