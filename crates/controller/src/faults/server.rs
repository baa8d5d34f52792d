//! Simulates as much of an API server as dispatch depends on: versions, preconditions, finalizers and a log of changes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::time::Time;
use roadstead_model::cluster::{Action, ApiError, Key, Kind, ObjectRef};
use serde_json::{Value, json};

pub const JOB_KINDS: [Kind; 2] = [Kind::JOB, Kind::POD];
pub const FOREGROUND: &str = "foregroundDeletion";
/// A finalizer that stands for the wait until the kubelet has stopped a deleted pod.
pub const KUBELET: &str = "kubelet";

/// The `resourceVersion` of an object, or the error for the request.
pub type Reply = Result<u64, ApiError>;
type Objects = BTreeMap<Kind, BTreeMap<Key, Value>>;

pub struct Server {
    pub name: &'static str,
    objects: Objects,
    pub version: u64,
    /// How often the server has been restored. A request that was sent before a restore is never applied.
    pub restores: u64,
    backup: Option<(Objects, u64)>,
    /// The changes that the world has not taken yet.
    pub log: Vec<LogEntry>,
}

pub struct LogEntry {
    pub object: ObjectRef,
    pub version: u64,
    /// The object after the change, or its last version if it is deleted.
    pub value: Value,
    pub is_deleted: bool,
}

fn refused(code: u16) -> ApiError {
    ApiError::Refused { code, message: format!("HTTP status {code}") }
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

pub fn finalizers(object: &Value) -> Vec<Value> {
    object["metadata"]["finalizers"].as_array().cloned().unwrap_or_default()
}

pub fn owner_references(object: &Value) -> &[Value] {
    object["metadata"]["ownerReferences"].as_array().map_or(&[], Vec::as_slice)
}

/// Returns the Job or the pod that an owner reference names, in the namespace of `dependent`.
pub fn owning_job(dependent: &Key, owner: &Value) -> Option<ObjectRef> {
    let kind = JOB_KINDS.into_iter().find(|kind| owner["kind"] == kind.name)?;
    Some(dependent.sibling(owner["name"].as_str()?).of(kind))
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

impl Server {
    pub fn new(name: &'static str) -> Self {
        Self { name, objects: BTreeMap::new(), version: 1, restores: 0, backup: None, log: Vec::new() }
    }

    pub fn back_up(&mut self) {
        self.backup = Some((self.objects.clone(), self.version));
    }

    pub fn restore(&mut self) {
        (self.objects, self.version) = self.backup.clone().unwrap();
        self.restores += 1;
    }

    /// Answers a dry run or a read.
    pub fn dry_run(&self, object: &ObjectRef, action: &Action, based_on: Option<u64>) -> Reply {
        match (self.get(object).map(version), action) {
            (None, Action::Create(_)) => Ok(0),
            (None, _) => Err(refused(404)),
            (Some(stored), Action::Read) => Ok(stored),
            (Some(stored), _) if based_on == Some(stored) => Ok(stored),
            _ => Err(refused(409)),
        }
    }

    pub fn get(&self, object: &ObjectRef) -> Option<&Value> {
        self.objects.get(&object.kind)?.get(&object.key)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Value)> {
        self.objects.get(&kind).into_iter().flatten()
    }

    pub fn jobs(&self) -> impl Iterator<Item = (ObjectRef, &Value)> {
        JOB_KINDS.into_iter().flat_map(|kind| self.all(kind).map(move |(key, job)| (key.of(kind), job)))
    }

    /// Applies a write, and returns the `resourceVersion` of the reply.
    pub fn write(
        &mut self,
        object: &ObjectRef,
        action: Action,
        based_on: Option<u64>,
        now: Timestamp,
    ) -> Reply {
        let (old, action) = match (self.get(object).cloned(), action) {
            (None, Action::Create(manifest)) => return Ok(self.create(object, manifest, now)),
            (None, _) => return Err(refused(404)),
            (Some(old), action) => (old, action),
        };
        if based_on.is_some_and(|based_on| based_on != version(&old)) {
            return Err(refused(409));
        }
        let mut new = apply(old.clone(), action, now)?;
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] = json!(old["metadata"]["generation"].as_i64().unwrap() + 1);
        }
        let is_deleted = is_deleting(&new) && finalizers(&new).is_empty();
        let stored = if new == old { version(&old) } else { self.store(object, new, is_deleted) };
        Ok(if is_deleted { version(&old) } else { stored })
    }

    fn create(&mut self, object: &ObjectRef, mut manifest: Value, now: Timestamp) -> u64 {
        let uid = format!("{}{}-{}", &self.name[..1], self.restores, self.version);
        let metadata = json!({
            "name": object.key.name(), "namespace": object.key.namespace(), "generation": 1,
            "uid": uid, "creationTimestamp": Time::from(now),
        });
        json_patch::merge(&mut manifest, &json!({"metadata": metadata}));
        if object.kind == Kind::POD {
            manifest["metadata"]["finalizers"] = json!([keys::MANAGED, KUBELET]);
            manifest["status"] = json!({"phase": "Pending"});
        }
        self.store(object, manifest, false)
    }

    fn store(&mut self, object: &ObjectRef, mut value: Value, is_deleted: bool) -> u64 {
        self.version += 1;
        value["metadata"]["resourceVersion"] = json!(self.version.to_string());
        let objects = self.objects.entry(object.kind).or_default();
        match is_deleted {
            true => objects.remove(&object.key),
            false => objects.insert(object.key.clone(), value.clone()),
        };
        self.log.push(LogEntry { object: object.clone(), version: self.version, value, is_deleted });
        self.version
    }
}

fn apply(mut object: Value, action: Action, now: Timestamp) -> Result<Value, ApiError> {
    match action {
        Action::Create(_) => return Err(refused(409)),
        Action::Merge(patch) => json_patch::merge(&mut object, &patch),
        Action::Patch { operations, .. } => {
            let patch: json_patch::Patch = serde_json::from_value(operations.into()).unwrap();
            json_patch::patch(&mut object, &patch).map_err(|_| refused(422))?;
        }
        Action::ApplyStatus { status, .. } => object["status"] = status,
        Action::Read => {}
        Action::Delete(_) if is_deleting(&object) => {}
        Action::Delete(options) => {
            let foreground = (options["propagationPolicy"] == "Foreground").then(|| json!(FOREGROUND));
            object["metadata"]["finalizers"] = finalizers(&object).into_iter().chain(foreground).collect();
            object["metadata"]["deletionTimestamp"] = json!(Time::from(now));
        }
    }
    Ok(object)
}
