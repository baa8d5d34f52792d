//! Builds the HTTP request for each verb of the Kubernetes API.

use http::Method;
use roadstead_api::{kueue, policy};
use roadstead_model::cluster::{Action, Kind, ObjectRef};
use serde_json::{Value, json};

/// The field manager of every write except those to a Workload's status.
pub const FIELD_MANAGER: &str = "roadstead";
pub const JSON: &str = "application/json";
/// Stops the server from parsing each body a second time, for warnings that nobody reads.
const IGNORE_UNKNOWN: &str = "&fieldValidation=Ignore";
/// Makes the server refuse a write that has a field which its schema lacks, instead of dropping the field.
const REJECT_UNKNOWN: &str = "&fieldValidation=Strict";

#[derive(Clone)]
pub struct HttpRequest {
    pub method: Method,
    pub path: String,
    pub content_type: &'static str,
    pub accept: &'static str,
    pub body: Vec<u8>,
}

impl HttpRequest {
    pub fn get(path: String) -> Self {
        Self { method: Method::GET, path, content_type: JSON, accept: JSON, body: Vec::new() }
    }

    pub fn with_body(method: Method, path: String, content_type: &'static str, body: &Value) -> Self {
        Self { method, path, content_type, accept: JSON, body: serde_json::to_vec(body).unwrap_or_default() }
    }

    pub fn create(kind: Kind, namespace: Option<&str>, query: &str, body: &Value) -> Self {
        let path = format!("{}?fieldManager={FIELD_MANAGER}{query}", kind.collection_path(namespace));
        Self::with_body(Method::POST, path, JSON, body)
    }

    pub fn apply(path: &str, manager: &str, query: &str, body: &Value) -> Self {
        let path = format!("{path}?fieldManager={manager}&force=true{query}");
        Self::with_body(Method::PATCH, path, "application/apply-patch+yaml", body)
    }

    /// Returns the request for `action`. With `based_on`, the write succeeds only at that `resourceVersion`.
    pub fn for_action(action: Action, target: &ObjectRef, based_on: Option<u64>) -> Self {
        let (kind, key) = (target.kind, &target.key);
        let version = based_on.map(|version| version.to_string());
        let metadata = json!({"name": key.name(), "namespace": key.namespace(), "resourceVersion": version});
        let with_metadata = |body| merged(body, json!({"metadata": metadata}));
        let patch = |subresource: &str, content_type, body: Value| {
            let validation = if subresource.is_empty() { field_validation(kind) } else { IGNORE_UNKNOWN };
            let path = format!("{}{subresource}?fieldManager={FIELD_MANAGER}{validation}", kind.path(key));
            Self::with_body(Method::PATCH, path, content_type, &body)
        };
        match action {
            Action::Create(manifest) => {
                let body = with_type_meta(kind, with_metadata(manifest));
                Self::create(kind, key.namespace(), field_validation(kind), &body)
            }
            Action::Merge(changes) => patch("", "application/merge-patch+json", with_metadata(changes)),
            Action::Patch { subresource, mut operations } => {
                let path = "/metadata/resourceVersion";
                operations
                    .extend(version.map(|value| json!({"op": "replace", "path": path, "value": value})));
                patch(subresource, "application/json-patch+json", operations.into())
            }
            Action::ApplyStatus { manager, status } => {
                let body = with_type_meta(kind, with_metadata(json!({"status": status})));
                Self::apply(&format!("{}/status", kind.path(key)), manager, IGNORE_UNKNOWN, &body)
            }
            Action::Delete(options) => {
                let body = merged(options, json!({"preconditions": {"resourceVersion": version}}));
                Self::with_body(Method::DELETE, kind.path(key), JSON, &body)
            }
            Action::Read => Self::get(kind.path(key)),
        }
    }
}

pub fn with_type_meta(kind: Kind, manifest: Value) -> Value {
    merged(manifest, json!({"apiVersion": kind.api_version, "kind": kind.name}))
}

/// Returns `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// Chooses strict validation for operators' kinds. An operator's CRD may be older than the fields that Roadstead
/// writes, and a job must not start without those fields.
fn field_validation(kind: Kind) -> &'static str {
    let group = kind.group();
    let is_third_party = group.contains('.') && ![kueue::GROUP, policy::GROUP].contains(&group);
    if is_third_party { REJECT_UNKNOWN } else { IGNORE_UNKNOWN }
}
