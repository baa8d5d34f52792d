//! Offers and copies that have other names on their worker than at home.
//!
//! Each gets its name at home back as it is read, so that the rest of dispatch knows one name only.

use std::collections::HashMap;

use roadstead_api::keys;
use roadstead_model::cluster::{Key, Kind, Meta, ObjectRef};
use roadstead_model::text::fingerprint;

const SUFFIX_LENGTH: usize = 6;
/// That of a RayJob. A name that is longer already keeps its length, and so stays valid for its kind.
const LEAST_NAME_LIMIT: usize = 47;

#[derive(Default)]
pub struct Aliases {
    known_as: HashMap<ObjectRef, Key>,
    stored_as: HashMap<ObjectRef, Key>,
}

/// The name on a worker of what is renamed there.
pub fn suffixed(home: &str, cluster: &str, original: &Key) -> Key {
    let name = original.name();
    let room = name.len().max(LEAST_NAME_LIMIT) - SUFFIX_LENGTH - 1;
    let stem = name[..name.floor_char_boundary(room)].trim_end_matches(['-', '.']);
    original.sibling(&format!("{stem}-{}", fingerprint(&[home, cluster, name], SUFFIX_LENGTH)))
}

/// Others may inherit the annotation, so it counts only if it leads to the object's name.
pub fn original(copy: &Meta) -> Option<Key> {
    let original = copy.key.sibling(copy.annotation(keys::HOME_NAME)?);
    let (home, cluster) = copy.annotation(keys::HOME_CLUSTER).zip(copy.annotation(keys::WORKER))?;
    (suffixed(home, cluster, &original) == copy.key).then_some(original)
}

/// Makes a copy read as if it had not been renamed.
pub fn restore(copy: &mut Meta, key: &Key) {
    if let Some(workload) = original(copy).and(copy.annotations.get(keys::HOME_WORKLOAD_NAME)).cloned() {
        for mark in [keys::PREBUILT_WORKLOAD, keys::GROUP_NAME] {
            if copy.annotation_or_label(mark).is_some() {
                copy.annotations.insert(mark.into(), workload.clone());
            }
        }
    }
    copy.key = key.clone();
}

impl Aliases {
    /// Hears of a stored object, with its metadata if it is still there and `ours`. Returns what it is known
    /// as, unless it only has the name of one that is.
    pub fn follow(
        &mut self,
        stored: ObjectRef,
        ours: Option<&Meta>,
        is_known: impl Fn(&ObjectRef) -> bool,
    ) -> Option<ObjectRef> {
        let (kind, is_shadowed) = (stored.kind, self.stored_as.contains_key(&stored));
        let known = match (self.known_as.get(&stored).cloned(), ours.map(original)) {
            (Some(known), Some(_)) => return Some(known.of(kind)),
            (Some(known), None) => {
                self.known_as.remove(&stored);
                self.stored_as.remove(&known.of(kind));
                return Some(known.of(kind));
            }
            (None, None | Some(None)) if !is_shadowed => return Some(stored),
            (None, None) => return None,
            (None, Some(Some(original))) if !is_known(&original.of(kind)) => original,
            // It is the second for one original. Under a name that nothing at home can have, it is collected.
            (None, Some(_)) => Key(format!("{}~", stored.key).into()),
        };
        self.stored_as.insert(known.of(kind), stored.key.clone());
        self.known_as.insert(stored, known.clone());
        Some(known.of(kind))
    }

    pub fn known_as(&self, stored: ObjectRef) -> Key {
        self.known_as.get(&stored).cloned().unwrap_or(stored.key)
    }

    pub fn stored_as(&self, known: ObjectRef) -> Key {
        self.stored_as.get(&known).cloned().unwrap_or(known.key)
    }

    pub fn forget(&mut self, kind: Kind) {
        self.known_as.retain(|object, _| object.kind != kind);
        self.stored_as.retain(|object, _| object.kind != kind);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_name_is_valid_wherever_the_old_one_was() {
        for (length, expected) in [(1, 8), (40, 47), (47, 47), (63, 63), (253, 253)] {
            assert_eq!(suffixed("home", "east", &Key::global(&"a".repeat(length))).name().len(), expected);
        }
        let [one, other] =
            ["1", "2"].map(|end| Key::global(&format!("{}.{}{end}", "a".repeat(55), "b".repeat(6))));
        let [one, other] = [one, other].map(|name| suffixed("home", "east", &name));
        assert!(one != other && !one.name().contains(".-"));
    }

    #[test]
    fn neither_a_namesake_nor_a_second_copy_takes_a_renamed_copys_place() {
        let (mut aliases, plain) = (Aliases::default(), Meta::named("train"));
        let marks = [(keys::HOME_NAME, "train"), (keys::HOME_CLUSTER, "home"), (keys::WORKER, "east")];
        let annotations = marks.map(|(key, value)| (key.into(), value.into())).into_iter().collect();
        let renamed = Meta { key: suffixed("home", "east", &plain.key), annotations, ..plain.clone() };
        let mut follow = |meta: &Meta, is_ours: bool| {
            let known = aliases.follow(meta.key.of(Kind::JOB), is_ours.then_some(meta), |_| false);
            known.map(|it| it.key.to_string())
        };
        assert_eq!(follow(&renamed, true).as_deref(), Some("train"));
        assert_eq!(follow(&plain, false), None);
        assert_eq!(follow(&plain, true).as_deref(), Some("train~"));
        assert_eq!(follow(&plain, false).as_deref(), Some("train~"));
        assert_eq!(follow(&renamed, false).as_deref(), Some("train"));
        assert_eq!(follow(&plain, true).as_deref(), Some("train"));
    }
}
