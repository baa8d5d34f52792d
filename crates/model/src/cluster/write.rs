//! One change to one object. Each carries the version that it was based on, so a late one is refused.

use serde::Serialize;
use serde_json::{Value, json};

use super::retries::Purpose;
use super::{KubeEvent, Lane, Meta, ObjectRef};

#[derive(Clone, Debug)]
pub struct Write {
    pub lane: Lane,
    /// The version of the object that was read, unless it is being created.
    pub(super) based_on: Option<u64>,
    pub(super) events: Vec<KubeEvent>,
    /// It may take the object away. The reply then shows the version that it was based on.
    pub(super) removes: bool,
    pub(super) action: Action,
    /// The name that the object is stored under, if its writer knows it by another.
    pub(super) address: Option<ObjectRef>,
    pub(super) is_dry_run: bool,
    /// Quota is held while it is in doubt.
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
    /// Changes nothing. It shows whether a write that got no answer has landed.
    Read,
}

impl Write {
    fn new(lane: Lane, meta: Option<&Meta>, action: Action) -> Self {
        Self {
            lane,
            based_on: meta.map(|meta| meta.version),
            events: Vec::new(),
            removes: false,
            action,
            address: None,
            is_dry_run: false,
            commits_quota: false,
        }
    }

    /// The manifest needs no kind, name or namespace.
    pub fn create(lane: Lane, manifest: Value) -> Self {
        Self::new(lane, None, Action::Create(manifest))
    }

    /// A JSON merge patch.
    pub fn merge(lane: Lane, meta: &Meta, patch: Value) -> Self {
        Self::new(lane, Some(meta), Action::Merge(patch))
    }

    /// Sends only what differs, so that fields we know nothing of stay as they are.
    pub fn edit(lane: Lane, meta: &Meta, before: &Value, after: &Value) -> Self {
        let changes = json_patch::diff(before, after).0;
        // An API server stores no empty maps, and a patch cannot add to one that is not there.
        let maps = [("/metadata/labels", !meta.labels.is_empty()), ("/metadata/annotations", meta.annotated)];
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

    /// A server-side apply, which removes whatever `manager` set before and now leaves out.
    pub fn apply_status(lane: Lane, meta: &Meta, manager: &'static str, status: impl Serialize) -> Self {
        Self::new(lane, Some(meta), Action::ApplyStatus { manager, status: json!(status) })
    }

    /// Adds or removes a finalizer, unless it is already as wanted.
    pub fn finalizer(meta: &Meta, finalizer: &str, wanted: bool) -> Option<Self> {
        let others = meta.finalizers.iter().map(String::as_str).filter(|each| *each != finalizer);
        (meta.has_finalizer(finalizer) != wanted).then(|| {
            let finalizers: Vec<_> = others.chain(wanted.then_some(finalizer)).collect();
            let write = Self::merge(Lane::Cleanup, meta, json!({"metadata": {"finalizers": finalizers}}));
            Self { removes: meta.deleting && finalizers.is_empty(), ..write }
        })
    }

    /// The object goes at once, and its dependents after it.
    pub fn delete(lane: Lane, meta: &Meta) -> Self {
        Self::delete_with(lane, meta, json!({"propagationPolicy": "Background"}))
    }

    /// The object stays until its dependents have gone.
    pub fn delete_last(lane: Lane, meta: &Meta) -> Self {
        Self::delete_with(lane, meta, json!({"propagationPolicy": "Foreground"}))
    }

    pub fn delete_with(lane: Lane, meta: &Meta, options: Value) -> Self {
        Self { removes: true, ..Self::new(lane, Some(meta), Action::Delete(options)) }
    }

    /// For an object that is stored under this name, whatever its writer calls it.
    pub fn addressed_to(self, object: ObjectRef) -> Self {
        Self { address: Some(object), ..self }
    }

    /// Asks whether the server would take this write, and stores nothing.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, commits_quota: false, events: Vec::new(), ..self }
    }

    /// For a write that holds quota for as long as it may have landed. If it gets no answer, the writer finds out.
    pub fn committing_quota(self) -> Self {
        Self { commits_quota: true, ..self }
    }

    pub(super) fn purpose(&self) -> Purpose {
        let is_status =
            matches!(self.action, Action::ApplyStatus { .. } | Action::Patch { subresource: "/status", .. });
        Purpose { lane: self.lane, is_status }
    }

    /// Events to record once the write has succeeded.
    pub fn with_events(mut self, notes: impl IntoIterator<Item = KubeEvent>) -> Self {
        self.events.extend(notes);
        self
    }
}
