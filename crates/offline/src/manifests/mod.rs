//! Files of manifests, read as an API server would store them. Each problem names its file and line.

mod findings;
mod kinds;
mod patches;

use indexmap::IndexMap;
use roadstead_api::config::Configuration;
use roadstead_api::validation::{is_dns_label, is_dns_subdomain};
use roadstead_model::cluster::{Key, Kind, Object, ObjectRef};
use roadstead_model::config::{self, Loaded};
use roadstead_model::documents::{self, Fault, Origin};
use roadstead_model::messages::excerpt;
use serde_json::Value;
use serde_json::value::to_raw_value;

use self::findings::Findings;
use self::kinds::Known;
pub use self::kinds::is_other;

/// For all files together. It is about 50,000 Workloads as `kubectl get -o yaml` prints them.
pub const SIZE_LIMIT: usize = 256 << 20;
/// The blocks of a Configuration that bear on no decision, under Kueue either.
const FOR_THE_PROCESS: [&str; 8] = [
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
    /// In the order in which they were first listed. A later manifest of the same object replaces it.
    pub objects: IndexMap<ObjectRef, Manifest>,
    /// They are the simulator's to read.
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

/// Holds a pod template that is written in some other file to what an API server would ask of it.
pub fn check_template(document: &mut Value, path: &str) -> Result<(), String> {
    let mut findings = Findings { stored: false, errors: Vec::new(), warnings: Vec::new() };
    findings.template(document, path);
    findings.errors.first().map_or(Ok(()), |fault| Err(format!("{}: {}", fault.field, fault.problem)))
}

impl Manifests {
    /// Objects that name no namespace go in this `namespace`.
    pub fn read(&mut self, name: &str, bytes: &[u8], namespace: &str) {
        match documents::read(name, bytes) {
            Ok(all) => all.into_iter().for_each(|(value, origin)| self.take(value, &origin, namespace)),
            Err(error) => self.problems.errors.push(error),
        }
    }

    fn configure(&mut self, read: Result<Loaded, String>, origin: &Origin) {
        let Loaded { config, ignored, .. } = match read {
            Ok(loaded) => loaded,
            Err(error) => return self.problems.errors.push(error),
        };
        let matters = |path: &&String| !FOR_THE_PROCESS.iter().any(|block| path.starts_with(block));
        let warnings = ignored.iter().filter(matters).map(|path| origin.about("", config::ignoring(path)));
        self.problems.warnings.extend(warnings);
        self.config = config;
    }

    fn take(&mut self, mut value: Value, origin: &Origin, namespace: &str) {
        let Some(items) = take_items(&mut value) else { return self.take_object(value, origin, namespace) };
        let list = if value.is_array() { "" } else { "items" };
        for (index, item) in items.into_iter().enumerate().filter(|(_, item)| !item.is_null()) {
            self.take(item, &origin.inside(&format!("{list}[{index}]")), namespace);
        }
    }

    fn take_object(&mut self, mut value: Value, origin: &Origin, namespace: &str) {
        drop_nulls(&mut value);
        let metadata = &value["metadata"];
        let stored = metadata.get("uid").is_some() || metadata.get("resourceVersion").is_some();
        let origin = origin.of_object(subject(&value), stored);
        if let Some(read) = config::from_config_map(&value, &origin) {
            return self.configure(read, &origin);
        }
        let mut findings = Findings { stored, errors: Vec::new(), warnings: Vec::new() };
        let read = match kinds::check(&mut value, &mut findings) {
            Some(Known::Configuration) => return self.configure(config::read(value, &origin), &origin),
            Some(Known::Scenario) => {
                self.scenarios.push((value, origin.clone()));
                Ok(())
            }
            Some(Known::Object { kind, namespaced }) if findings.errors.is_empty() => {
                self.store(kind, value, namespaced.then_some(namespace), &origin)
            }
            _ => Ok(()),
        };
        let word = |Fault { field, problem }| origin.about(&field, problem);
        self.problems.errors.extend(findings.errors.into_iter().chain(read.err()).map(word));
        self.problems.warnings.extend(findings.warnings.into_iter().map(word));
    }

    fn store(
        &mut self,
        kind: Kind,
        mut value: Value,
        namespace: Option<&str>,
        origin: &Origin,
    ) -> Result<(), Fault> {
        let Some(metadata) = value.get_mut("metadata").and_then(Value::as_object_mut) else {
            return Err(Fault::new("", "it has no metadata.name: give it one"));
        };
        let text = |field: &str| metadata.get(field).and_then(Value::as_str).filter(|text| !text.is_empty());
        let generated = || Some(format!("{}{}", text("generateName")?, self.objects.len()));
        let name = text("name").map(String::from).or_else(generated).unwrap_or_default();
        let namespace = namespace.map(|default| text("namespace").unwrap_or(default).to_owned());
        if !is_dns_subdomain(&name) {
            return Err(Fault::new(
                "metadata.name",
                "must be 1 to 253 lower-case letters, digits, '-' or '.'",
            ));
        }
        if namespace.as_deref().is_some_and(|namespace| !is_dns_label(namespace)) {
            return Err(Fault::new(
                "metadata.namespace",
                "must be 1 to 63 lower-case letters, digits or '-'",
            ));
        }
        let key =
            namespace.as_deref().map_or_else(|| Key::global(&name), |namespace| Key::new(namespace, &name));
        metadata.extend([("name".into(), name.into()), ("namespace".into(), namespace.into())]);
        if let Some(earlier) = self.objects.get(&key.of(kind)).and_then(|earlier| earlier.object.read().ok())
        {
            keep_what_is_stored(&mut value, &earlier);
        }
        let object = to_raw_value(&value)
            .and_then(Object::new)
            .map_err(|error| Fault::new("metadata", error.to_string()))?;
        self.objects.insert(object.meta.key.of(kind), Manifest { object, origin: origin.clone() });
        Ok(())
    }
}

/// Applying a manifest leaves an object its identity, its age and its status.
fn keep_what_is_stored(manifest: &mut Value, earlier: &Value) {
    let of_metadata = ["uid", "creationTimestamp", "ownerReferences"].map(|field| ("/metadata", field));
    for (parent, field) in of_metadata.into_iter().chain([("", "status")]) {
        let kept = earlier.pointer(parent).and_then(|fields| fields.get(field));
        if let Some((fields, kept)) = manifest.pointer_mut(parent).and_then(Value::as_object_mut).zip(kept) {
            fields.entry(field).or_insert_with(|| kept.clone());
        }
    }
}

/// The members of a `List`, of a typed list such as `JobList`, or of a bare array.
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

/// To Kubernetes, a field that is null is one that is not there.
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

fn subject(manifest: &Value) -> String {
    let name = manifest["metadata"]["name"].as_str().map(|name| format!(" {:?}", excerpt(name)));
    manifest["kind"].as_str().map(|kind| excerpt(kind) + &name.unwrap_or_default()).unwrap_or_default()
}
