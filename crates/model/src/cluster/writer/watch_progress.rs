//! The `resourceVersion` that each watch has reached, which tells the writer when a write has become visible.

use std::collections::{BTreeSet, HashMap};

use crate::cluster::{Key, Kind, ObjectRef};

#[derive(Default)]
pub struct WatchProgress {
    watches: HashMap<(Kind, Option<String>), Progress>,
    /// The kinds that have one watch in each of some namespaces, and none for the whole cluster.
    pub per_namespace: BTreeSet<Kind>,
}

#[derive(Default)]
pub struct Progress {
    pub version: u64,
    is_listing: bool,
    /// The objects that stay busy until the watch has reached the version beside each.
    pub waiters: BTreeSet<(u64, Key)>,
}

impl WatchProgress {
    /// Returns the progress of the watch that shows an object.
    pub fn of(&mut self, ObjectRef { kind, key }: &ObjectRef) -> &mut Progress {
        let namespace = key.namespace().filter(|_| self.per_namespace.contains(kind));
        self.watches.entry((*kind, namespace.map(String::from))).or_default()
    }

    /// Records that a watch has shown every change up to `version`. Returns the objects that waited for that.
    pub fn advance(&mut self, kind: Kind, namespace: Option<String>, version: u64) -> Vec<ObjectRef> {
        let watch = self.watches.entry((kind, namespace)).or_default();
        (watch.version, watch.is_listing) = (version, false);
        let shown = watch.waiters.iter().take_while(|(awaited, _)| *awaited <= version);
        shown.map(|(_, key)| key.of(kind)).collect()
    }

    pub fn mark_listing(&mut self, kind: Kind, namespace: Option<String>) {
        self.watches.entry((kind, namespace)).or_default().is_listing = true;
    }

    pub fn is_listing(&self, kind: Kind) -> bool {
        self.watches.get(&(kind, None)).is_some_and(|watch| watch.is_listing)
    }

    pub fn has_reached(&self, kind: Kind, version: u64) -> bool {
        self.watches.get(&(kind, None)).is_some_and(|watch| watch.version >= version)
    }
}
