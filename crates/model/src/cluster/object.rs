//! Objects as they arrive from the API server, and the compact records that are kept of them.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use roadstead_api::small_map::SmallMap;
use roadstead_api::time::Time;
use roadstead_api::validation::from_json;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Kind;

/// `namespace/name`, or the name alone of an object that has no namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub Arc<str>);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(format!("{namespace}/{name}").into())
    }

    pub fn global(name: &str) -> Self {
        Self(name.into())
    }

    /// Returns the key of another object in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        self.namespace().map_or_else(|| Self::global(name), |namespace| Self::new(namespace, name))
    }

    pub fn namespace(&self) -> Option<&str> {
        self.0.split_once('/').map(|(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    pub fn of(&self, kind: Kind) -> ObjectRef {
        ObjectRef { kind, key: self.clone() }
    }
}

impl Borrow<str> for Key {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Names an object, whether or not it exists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub kind: Kind,
    pub key: Key,
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

/// The part of an object's metadata that is kept.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "FullMeta")]
pub struct Meta {
    pub key: Key,
    pub uid: String,
    /// The `resourceVersion`. Within one kind, a later change has a higher version.
    pub version: u64,
    pub generation: i64,
    pub created: Time,
    pub deleting: bool,
    /// Boxed, since nearly every object has none.
    pub deletion_time: Option<Box<Time>>,
    pub labels: SmallMap,
    pub annotations: SmallMap,
    /// True if the stored object has any annotations, counting those that are not kept here.
    pub has_annotations: bool,
    pub finalizers: Vec<String>,
    pub controller: Option<Owner>,
    /// The owners other than the controller, by UID.
    pub co_owners: BTreeMap<String, Owner>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    #[serde(default)]
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    controller: Option<bool>,
}

impl Owner {
    pub fn new(kind: Kind, meta: &Meta) -> Self {
        let (name, uid) = (meta.key.name().into(), meta.uid.clone());
        let api_version = kind.api_version.into();
        Self { api_version, kind: kind.name.into(), name, uid, controller: Some(true) }
    }

    /// Returns the same reference without `controller: true`, for an object with several owners.
    pub fn non_controller(self) -> Self {
        Self { controller: None, ..self }
    }

    pub fn is_a(&self, kind: Kind) -> bool {
        kind.is(&self.api_version, &self.kind)
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct FullMeta {
    name: String,
    namespace: Option<String>,
    uid: String,
    resource_version: String,
    generation: i64,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    finalizers: Vec<String>,
    owner_references: Vec<Owner>,
}

impl From<FullMeta> for Meta {
    fn from(mut full: FullMeta) -> Self {
        let key = match &full.namespace {
            Some(namespace) => Key::new(namespace, &full.name),
            None => Key::global(&full.name),
        };
        let annotated = !full.annotations.is_empty();
        // This annotation is a second copy of the whole object, a Secret's data included.
        full.annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        let (controllers, others): (Vec<_>, Vec<_>) =
            full.owner_references.into_iter().partition(|owner| owner.controller == Some(true));
        Self {
            key,
            uid: full.uid,
            version: full.resource_version.parse().unwrap_or_default(),
            generation: full.generation,
            created: full.creation_timestamp.unwrap_or_default(),
            deleting: full.deletion_timestamp.is_some(),
            deletion_time: full.deletion_timestamp.map(Box::new),
            labels: full.labels.into(),
            annotations: full.annotations.into(),
            has_annotations: annotated,
            finalizers: full.finalizers,
            controller: controllers.into_iter().next(),
            co_owners: others.into_iter().map(|owner| (owner.uid.clone(), owner)).collect(),
        }
    }
}

impl Meta {
    /// Returns the metadata of an object of which only the name is known.
    pub fn named(name: &str) -> Self {
        FullMeta { name: name.into(), ..FullMeta::default() }.into()
    }

    /// Returns just enough metadata to write to an object, or to record an event about it.
    pub fn identifying(key: &Key, uid: &str, version: u64) -> Self {
        Self { key: key.clone(), uid: uid.into(), version, ..Self::named("") }
    }

    pub fn deleted_at(&self) -> Option<jiff::Timestamp> {
        self.deletion_time.as_deref().map(|time| (*time).into())
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Returns the value of a key that may be an annotation or a label. The annotation wins.
    pub fn annotation_or_label(&self, key: &str) -> Option<&str> {
        self.annotation(key).or(self.label(key)).filter(|value| !value.is_empty())
    }

    pub fn annotation_is_true(&self, key: &str) -> bool {
        self.annotation(key) == Some("true")
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|other| other == finalizer)
    }
}

/// An object as JSON text, of which only the metadata has been parsed.
#[derive(Clone, Debug)]
pub struct Object {
    pub meta: Meta,
    json: Box<RawValue>,
}

impl Object {
    pub fn new(json: Box<RawValue>) -> Result<Self, serde_json::Error> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: Meta,
        }
        let Envelope { metadata } = serde_json::from_str(json.get())?;
        Ok(Self { meta: metadata, json })
    }

    /// Reads the whole object as `T`. An error names the field.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, String> {
        from_json(self.json.get()).map_err(|error| error.to_string())
    }

    pub fn into_stored<S: DeserializeOwned, T: DeserializeOwned + Default>(
        self,
    ) -> Result<Stored<S, T>, String> {
        let (spec, status) = self.body()?;
        Ok(Stored { meta: self.meta, spec, status })
    }

    pub fn stored<S: DeserializeOwned, T: DeserializeOwned + Default>(&self) -> Result<Stored<S, T>, String> {
        self.body().map(|(spec, status)| Stored { meta: self.meta.clone(), spec, status })
    }

    fn body<S: DeserializeOwned, T: DeserializeOwned + Default>(&self) -> Result<(S, T), String> {
        #[derive(Deserialize)]
        struct Body<S, T> {
            spec: Option<S>,
            status: Option<T>,
        }
        let Body::<S, T> { spec, status } = self.read()?;
        let spec =
            spec.map_or_else(|| serde_json::from_str("{}").map_err(|error| format!("spec: {error}")), Ok)?;
        Ok((spec, status.unwrap_or_default()))
    }
}

/// An object as the API server last showed it.
#[derive(Clone, Debug)]
pub struct Stored<S, T = serde::de::IgnoredAny> {
    pub meta: Meta,
    pub spec: S,
    pub status: T,
}

pub type Store<S, T = serde::de::IgnoredAny> = BTreeMap<Key, Stored<S, T>>;
