//! One change to one object. A write carries the `resourceVersion` that it was based on, so a stale write is refused.

use serde::Serialize;
use serde_json::{Value, json};

use super::{KubeEvent, Lane, Meta, ObjectRef};

#[derive(Clone, Debug)]
pub struct Write {
    pub lane: Lane,
    /// The version of the object that the write was built from. A create has none.
    pub(super) based_on: Option<u64>,
    pub(super) events: Vec<KubeEvent>,
    /// True if the write may delete the object. The reply then shows the version that the write was based on.
    pub(super) removes: bool,
    pub(super) action: Action,
    /// The name under which the object is stored, if the reconciler knows the object by another name.
    pub(super) stored_as: Option<ObjectRef>,
    pub(super) is_dry_run: bool,
    /// True if quota stays reserved for as long as the write may have landed.
    pub(super) commits_quota: bool,
}

#[derive(Clone, Debug)]
pub enum Action {
    Create(Value),
    Merge(Value),
    Patch {
        subresource: &'static str,
        operations: Vec<Value>,
    },
    ApplyStatus {
        manager: &'static str,
        status: Value,
    },
    Delete(Value),
    /// Changes nothing, but shows whether a write that got no answer has landed.
    Read,
}

/// Writes with different purposes back off separately, so a refused edit of a spec does not delay an eviction.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Purpose {
    pub lane: Lane,
    pub is_status: bool,
}

impl Write {
    fn new(lane: Lane, meta: Option<&Meta>, action: Action) -> Self {
        Self {
            lane,
            based_on: meta.map(|meta| meta.version),
            events: Vec::new(),
            removes: false,
            action,
            stored_as: None,
            is_dry_run: false,
            commits_quota: false,
        }
    }

    /// Creates an object. The manifest needs no kind, name or namespace.
    pub fn create(lane: Lane, manifest: Value) -> Self {
        Self::new(lane, None, Action::Create(manifest))
    }

    pub fn merge(lane: Lane, meta: &Meta, patch: Value) -> Self {
        Self::new(lane, Some(meta), Action::Merge(patch))
    }

    /// Sends only what differs, so that fields unknown to Roadstead stay as they are.
    pub fn edit(lane: Lane, meta: &Meta, before: &Value, after: &Value) -> Self {
        let changes = json_patch::diff(before, after).0;
        // An API server stores no empty maps, and a JSON patch cannot add to a map that is absent.
        let maps =
            [("/metadata/labels", !meta.labels.is_empty()), ("/metadata/annotations", meta.has_annotations)];
        let is_changed = |map: &str| changes.iter().any(|change| change.path().as_str().starts_with(map));
        let missing = maps.into_iter().filter(|(map, is_stored)| !is_stored && is_changed(map));
        let additions = missing.map(|(map, _)| json!({"op": "add", "path": map, "value": {}}));
        let operations = additions.chain(changes.iter().map(|change| json!(change))).collect();
        Self::new(lane, Some(meta), Action::Patch { subresource: "", operations })
    }

    pub fn replace_status(lane: Lane, meta: &Meta, status: impl Serialize) -> Self {
        let operations = vec![json!({"op": "add", "path": "/status", "value": status})];
        Self::new(lane, Some(meta), Action::Patch { subresource: "/status", operations })
    }

    pub fn remove_from_status(lane: Lane, meta: &Meta, field: &str) -> Self {
        let operations = vec![json!({"op": "remove", "path": format!("/status/{field}")})];
        Self::new(lane, Some(meta), Action::Patch { subresource: "/status", operations })
    }

    /// Sends a server-side apply, which removes whatever `manager` set before and now leaves out.
    pub fn apply_status(lane: Lane, meta: &Meta, manager: &'static str, status: impl Serialize) -> Self {
        Self::new(lane, Some(meta), Action::ApplyStatus { manager, status: json!(status) })
    }

    /// Adds or removes a finalizer, unless it is already as wanted.
    pub fn finalizer(meta: &Meta, finalizer: &str, wanted: bool) -> Option<Self> {
        let others = meta.finalizers.iter().map(String::as_str).filter(|other| *other != finalizer);
        (meta.has_finalizer(finalizer) != wanted).then(|| {
            let finalizers: Vec<_> = others.chain(wanted.then_some(finalizer)).collect();
            let write = Self::merge(Lane::Cleanup, meta, json!({"metadata": {"finalizers": finalizers}}));
            Self { removes: meta.deleting && finalizers.is_empty(), ..write }
        })
    }

    /// Deletes the object at once. Its dependents are deleted afterwards.
    pub fn delete(lane: Lane, meta: &Meta) -> Self {
        Self::delete_with(lane, meta, json!({"propagationPolicy": "Background"}))
    }

    /// Deletes the object's dependents first, and then the object.
    pub fn delete_foreground(lane: Lane, meta: &Meta) -> Self {
        Self::delete_with(lane, meta, json!({"propagationPolicy": "Foreground"}))
    }

    pub fn delete_with(lane: Lane, meta: &Meta, options: Value) -> Self {
        Self { removes: true, ..Self::new(lane, Some(meta), Action::Delete(options)) }
    }

    /// Sends the write to this object, whatever name the reconciler queued the write under.
    pub fn addressed_to(self, object: ObjectRef) -> Self {
        Self { stored_as: Some(object), ..self }
    }

    /// Asks whether the server would accept this write, and stores nothing.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, commits_quota: false, events: Vec::new(), ..self }
    }

    /// Marks a write that keeps quota reserved while it may have landed. If no answer comes, the writer reads the
    /// object.
    pub fn committing_quota(self) -> Self {
        Self { commits_quota: true, ..self }
    }

    pub(super) fn purpose(&self) -> Purpose {
        let is_status =
            matches!(self.action, Action::ApplyStatus { .. } | Action::Patch { subresource: "/status", .. });
        Purpose { lane: self.lane, is_status }
    }

    /// Adds events to record once the write has succeeded.
    pub fn with_events(mut self, events: impl IntoIterator<Item = KubeEvent>) -> Self {
        self.events.extend(events);
        self
    }
}
