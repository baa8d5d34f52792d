//! The HTTP request for each kind of write.

use http::Method;
use roadstead_api::{kueue, policy};
use roadstead_model::cluster::{Action, Kind, ObjectRef};
use serde_json::{Value, json};

use crate::client::{Call, MANAGER, typed};

/// Otherwise the server parses each body a second time, for warnings that nobody reads.
const UNCHECKED: &str = "&fieldValidation=Ignore";
/// The server refuses the write, where it would otherwise drop a field that its schema lacks.
const STRICT: &str = "&fieldValidation=Strict";

pub(super) fn into_call(action: Action, ObjectRef { kind, key }: &ObjectRef, based_on: Option<u64>) -> Call {
    let version = based_on.map(|version| version.to_string());
    let with = |mut body: Value, addition: Value| {
        json_patch::merge(&mut body, &addition);
        body
    };
    let identity = json!({
        "metadata": {"name": key.name(), "namespace": key.namespace(), "resourceVersion": version},
    });
    let patch = |subresource: &str, content_type, body: Value| {
        let validation = if subresource.is_empty() { validation(*kind) } else { UNCHECKED };
        let path = format!("{}{subresource}?fieldManager={MANAGER}{validation}", kind.path(key));
        Call::with_body(Method::PATCH, path, content_type, &body)
    };
    match action {
        Action::Create(manifest) => {
            Call::post(*kind, key.namespace(), validation(*kind), &typed(*kind, with(manifest, identity)))
        }
        Action::Merge(changes) => patch("", "application/merge-patch+json", with(changes, identity)),
        Action::Patch { subresource, mut operations } => {
            let precondition =
                |it| json!({"op": "replace", "path": "/metadata/resourceVersion", "value": it});
            operations.extend(version.map(precondition));
            patch(subresource, "application/json-patch+json", operations.into())
        }
        Action::ApplyStatus { manager, status } => {
            let body = typed(*kind, with(json!({"status": status}), identity));
            Call::apply(&format!("{}/status", kind.path(key)), manager, UNCHECKED, &body)
        }
        Action::Delete(options) => {
            let body = with(options, json!({"preconditions": {"resourceVersion": version}}));
            Call::with_body(Method::DELETE, kind.path(key), "application/json", &body)
        }
        Action::Read => Call::get(kind.path(key)),
    }
}

/// An operator's CRD may be older than the fields that we write, and a job must not start without them.
fn validation(kind: Kind) -> &'static str {
    let group = kind.group();
    if group.contains('.') && ![kueue::GROUP, policy::GROUP].contains(&group) { STRICT } else { UNCHECKED }
}
