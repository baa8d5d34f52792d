//! Maps between the names at home and the names on a worker, for offers and copies that are renamed there.
//!
//! Each object gets its home name back as it is read, so that the rest of dispatch deals with one name only.

use std::collections::HashMap;

use roadstead_api::keys;
use roadstead_model::cluster::{Key, Kind, Meta, ObjectRef};
use roadstead_model::text::fingerprint;

const SUFFIX_LENGTH: usize = 6;
/// The shortest limit of any kind, a RayJob's. A longer name keeps its length, and so stays valid for its kind.
const SHORTEST_NAME_LIMIT: usize = 47;

#[derive(Default)]
pub struct Aliases {
    home_names: HashMap<ObjectRef, Key>,
    remote_names: HashMap<ObjectRef, Key>,
}

/// Returns the name that a renamed object has on a worker.
pub fn suffixed_name(home: &str, cluster: &str, original: &Key) -> Key {
    let name = original.name();
    let stem_length = name.len().max(SHORTEST_NAME_LIMIT) - SUFFIX_LENGTH - 1;
    let stem = name[..name.floor_char_boundary(stem_length)].trim_end_matches(['-', '.']);
    original.sibling(&format!("{stem}-{}", fingerprint(&[home, cluster, name], SUFFIX_LENGTH)))
}

/// Returns the home name of a renamed object. Other objects may inherit the annotation, so the suffix has to match too.
pub fn original_name(remote: &Meta) -> Option<Key> {
    let original = remote.key.sibling(remote.annotation(keys::HOME_NAME)?);
    let (home, cluster) = remote.annotation(keys::HOME_CLUSTER).zip(remote.annotation(keys::WORKER))?;
    (suffixed_name(home, cluster, &original) == remote.key).then_some(original)
}

/// Rewrites the metadata of an offer or a copy as if neither had been renamed.
pub fn restore_home_names(remote: &mut Meta, key: &Key) {
    let home_workload = original_name(remote).and(remote.annotations.get(keys::HOME_WORKLOAD_NAME));
    if let Some(workload) = home_workload.cloned() {
        for reference in [keys::PREBUILT_WORKLOAD, keys::GROUP_NAME] {
            if remote.annotation_or_label(reference).is_some() {
                remote.annotations.insert(reference.into(), workload.clone());
            }
        }
    }
    remote.key = key.clone();
}

impl Aliases {
    /// Records a change to an object on the worker, and returns the object's home name. `ours` is its metadata, if it
    /// exists and is ours. Returns `None` for an object that is not ours, and merely has a renamed object's home name.
    pub fn observe(
        &mut self,
        remote: ObjectRef,
        ours: Option<&Meta>,
        is_in_use: impl Fn(&ObjectRef) -> bool,
    ) -> Option<ObjectRef> {
        let (kind, is_shadowed) = (remote.kind, self.remote_names.contains_key(&remote));
        if let Some(home) = self.home_names.get(&remote).map(|name| name.of(kind)) {
            if ours.is_none() {
                self.home_names.remove(&remote);
                self.remote_names.remove(&home);
            }
            return Some(home);
        }
        let home = match ours.and_then(original_name) {
            None if !is_shadowed => return Some(remote),
            None if ours.is_none() => return None,
            Some(original) if !is_in_use(&original.of(kind)) => original,
            // This is a second object for one original. Under a name that nothing at home can have, it gets deleted.
            _ => Key(format!("{}~", remote.key).into()),
        };
        self.remote_names.insert(home.of(kind), remote.key.clone());
        self.home_names.insert(remote, home.clone());
        Some(home.of(kind))
    }

    pub fn home_name(&self, remote: ObjectRef) -> Key {
        self.home_names.get(&remote).cloned().unwrap_or(remote.key)
    }

    pub fn remote_name(&self, home: ObjectRef) -> Key {
        self.remote_names.get(&home).cloned().unwrap_or(home.key)
    }

    pub fn forget(&mut self, kind: Kind) {
        self.home_names.retain(|object, _| object.kind != kind);
        self.remote_names.retain(|object, _| object.kind != kind);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_name_is_valid_wherever_the_old_one_was() {
        let renamed = |name: String| suffixed_name("home", "east", &Key::global(&name));
        for (length, expected) in [(1, 8), (40, 47), (47, 47), (63, 63), (253, 253)] {
            assert_eq!(renamed("a".repeat(length)).name().len(), expected);
        }
        let [one, other] = [1, 2].map(|end| renamed(format!("{}.bbbbbb{end}", "a".repeat(55))));
        assert!(one != other && !one.name().contains(".-"));
    }

    #[test]
    fn neither_an_object_of_the_same_name_nor_a_second_copy_replaces_a_renamed_copy() {
        let (mut aliases, plain) = (Aliases::default(), Meta::named("train"));
        let pairs = [(keys::HOME_NAME, "train"), (keys::HOME_CLUSTER, "home"), (keys::WORKER, "east")];
        let annotations = pairs.map(|(key, value)| (key.into(), value.into())).into_iter().collect();
        let renamed = Meta { key: suffixed_name("home", "east", &plain.key), annotations, ..plain.clone() };
        let mut observe = |meta: &Meta, is_ours: bool| {
            let home = aliases.observe(meta.key.of(Kind::JOB), is_ours.then_some(meta), |_| false);
            home.map(|object| object.key.to_string())
        };
        assert_eq!(observe(&renamed, true).as_deref(), Some("train"));
        assert_eq!(observe(&plain, false), None);
        assert_eq!(observe(&plain, true).as_deref(), Some("train~"));
        assert_eq!(observe(&plain, false).as_deref(), Some("train~"));
        assert_eq!(observe(&renamed, false).as_deref(), Some("train"));
        assert_eq!(observe(&plain, true).as_deref(), Some("train"));
    }
}
