//! Turns the lists and events of one [`Source`] into [`WatchEvent`]s, as client-go's reflector does. It does no I/O.
//!
//! Two rules keep an error from being taken for a deletion. An object is reported as deleted only after a `DELETED`
//! event, or after a complete list that lacks it. And a list that is older than what was seen before is reported as
//! [`WatchEvent::Rewound`], since it comes from a store that has been restored from a backup.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::{ApiError, Key, Kind, Object, WatchEvent};

/// The objects that one watch covers. `labels` and `fields` are selectors.
#[derive(Clone, Debug)]
pub struct Source {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub labels: String,
    pub fields: String,
    /// The server is asked to end each watch after this long, so a longer silence means a dead connection.
    pub timeout: Duration,
    /// True if the connection is usable even if the server does not have this kind, or will not list it.
    pub optional: bool,
    /// True if the connection is usable whatever happens to this watch, even before the watch's first answer.
    pub advisory: bool,
    /// True if the server sends objects without their spec and status.
    pub metadata_only: bool,
}

impl Source {
    pub fn all(kind: Kind) -> Self {
        Self {
            kind,
            namespace: None,
            labels: String::new(),
            fields: String::new(),
            timeout: Duration::from_secs(120),
            optional: false,
            advisory: false,
            metadata_only: false,
        }
    }

    /// True if the watch may fail for any length of time, as a CRD's watch does while its conversion webhook is down.
    pub(super) fn is_dispensable(&self) -> bool {
        self.advisory || self.optional && !self.kind.is_built_in()
    }

    /// Returns what a failure of this watch means for the connection.
    pub fn event_for_error(&self, error: ApiError) -> WatchEvent {
        let is_tolerated = self.is_dispensable() || self.optional && error.is_denial();
        if is_tolerated { WatchEvent::OptionalFailed(error) } else { WatchEvent::RequiredFailed(error) }
    }
}

#[derive(Debug)]
pub enum Change {
    Applied(Box<Object>),
    Deleted(Key),
}

impl Change {
    pub fn key(&self) -> &Key {
        match self {
            Self::Applied(object) => &object.meta.key,
            Self::Deleted(key) => key,
        }
    }

    pub fn into_object(self) -> Option<Object> {
        match self {
            Self::Applied(object) => Some(*object),
            Self::Deleted(_) => None,
        }
    }
}

/// Stores the part of a changed object that `read` returns. Returns true if that part has changed.
pub fn put_part<V: PartialEq>(
    parts: &mut BTreeMap<Key, V>,
    change: Change,
    read: impl FnOnce(Object) -> Result<V, String>,
) -> Result<bool, String> {
    let key = change.key().clone();
    let old = match change.into_object() {
        Some(object) => parts.insert(key.clone(), read(object)?),
        None => parts.remove(&key),
    };
    Ok(old.as_ref() != parts.get(&key))
}

#[derive(Default)]
pub struct Reflector {
    /// The `resourceVersion` of each object.
    known: HashMap<Key, u64>,
    /// The known objects that the list in progress has not shown yet.
    unlisted: HashSet<Key>,
    /// The latest version of the store that has been seen.
    reached: u64,
    can_resume: bool,
}

impl Reflector {
    /// Returns the version to watch from, or `None` if a list has to come first.
    pub fn resume_from(&self) -> Option<u64> {
        self.can_resume.then_some(self.reached)
    }

    /// Records that the watch has broken. An API server accepts a watch from a version that it has never had, and then
    /// stays silent. So only a list can show whether the store is still the same.
    pub fn interrupt(&mut self) {
        self.can_resume = false;
    }

    pub fn begin_list(&mut self) {
        self.unlisted = self.known.keys().cloned().collect();
    }

    /// Handles one page of a list that was taken at `version`.
    pub fn take_page(&mut self, version: u64, objects: Vec<Object>) -> Vec<WatchEvent> {
        // A restore may raise the store's version, as the Kubernetes manual advises, but not the objects' versions.
        let is_older =
            |new: &Object| self.known.get(&new.meta.key).is_some_and(|seen| new.meta.version < *seen);
        let is_rewound = version < self.reached || objects.iter().any(is_older);
        if is_rewound {
            self.known.values_mut().for_each(|seen| *seen = 0);
        }
        self.reached = version;
        let changes = objects.into_iter().map(|object| {
            self.unlisted.remove(&object.meta.key);
            self.report(Change::Applied(object.into()), None)
        });
        is_rewound.then_some(WatchEvent::Rewound).into_iter().chain(changes).collect()
    }

    /// Reports the known objects that the list has left out as deleted.
    pub fn end_list(&mut self) -> Vec<WatchEvent> {
        self.can_resume = true;
        let mut deleted = Vec::from_iter(std::mem::take(&mut self.unlisted));
        deleted.sort();
        deleted.into_iter().map(|key| self.report(Change::Deleted(key), None)).collect()
    }

    pub fn take_event(&mut self, change: Change, version: u64) -> WatchEvent {
        self.take_bookmark(version);
        self.report(change, Some(version))
    }

    pub fn take_bookmark(&mut self, version: u64) {
        self.reached = version;
    }

    fn report(&mut self, change: Change, reached: Option<u64>) -> WatchEvent {
        match &change {
            Change::Applied(object) => self.known.insert(object.meta.key.clone(), object.meta.version),
            Change::Deleted(key) => self.known.remove(key),
        };
        WatchEvent::Changed { change, reached }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::*;

    fn list(reflector: &mut Reflector, version: u64, objects: &[(&str, u64)]) -> Vec<String> {
        let object = |(name, version): &(&str, u64)| {
            let manifest = json!({"metadata": {"name": name, "resourceVersion": version.to_string()}});
            Object::new(to_raw_value(&manifest).unwrap()).unwrap()
        };
        reflector.begin_list();
        let page = reflector.take_page(version, objects.iter().map(object).collect());
        let events = page.into_iter().chain(reflector.end_list()).map(|event| match event {
            WatchEvent::Changed { change: Change::Applied(object), .. } => object.meta.key.to_string(),
            WatchEvent::Changed { change: Change::Deleted(key), .. } => format!("-{key}"),
            _ => "rewound".into(),
        });
        events.collect()
    }

    #[test]
    fn a_list_reports_a_rewound_store_first_and_deletions_last() {
        for (version, objects, expected) in [
            (30, &[("a", 25)][..], &["a", "-b"][..]),
            (19, &[("a", 10)], &["rewound", "a", "-b"]),
            (9_000_000, &[("a", 10), ("b", 12)], &["rewound", "a", "b"]),
        ] {
            let mut reflector = Reflector::default();
            list(&mut reflector, 20, &[("a", 10), ("b", 15)]);
            reflector.interrupt();
            assert_eq!(reflector.resume_from(), None);
            assert_eq!(list(&mut reflector, version, objects), expected);
            assert_eq!(reflector.resume_from(), Some(version));
            assert!(!list(&mut reflector, version, objects).contains(&"rewound".into()));
        }
    }
}
