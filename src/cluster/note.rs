//! Kubernetes events: what `kubectl describe` lists under an object.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::time::Time;
use serde_json::{Value, json};

use super::{Key, Kind, Lane, Meta, ObjectRef, Owner, Write};

const MESSAGE_LIMIT: usize = 1024;
/// A group may have thousands of pods, and each event is a write.
pub const OWNERS_TOLD: usize = 16;
/// The same warning about the same object is recorded about this often.
const WARNING_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
const WARNINGS_REMEMBERED: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Note {
    key: Key,
    subject: Value,
    source: String,
    warning: bool,
    pub reason: String,
    message: String,
}

impl Note {
    pub fn new(kind: Kind, about: &Meta, source: &str, reason: &str, message: &str) -> Self {
        Self {
            key: about.key.clone(),
            subject: json!({"apiVersion": kind.api_version, "kind": kind.name, "uid": about.uid}),
            source: source.into(),
            warning: false,
            reason: reason.into(),
            message: message[..message.floor_char_boundary(MESSAGE_LIMIT)].into(),
        }
    }

    pub fn warning(self) -> Self {
        Self { warning: true, ..self }
    }

    /// The same note about the object that controls this one, or else about some of the pods that own it.
    pub fn for_owners_of(&self, meta: &Meta) -> Vec<Self> {
        let about = |owner: &Owner| {
            let subject = json!({"apiVersion": owner.api_version, "kind": owner.kind, "uid": owner.uid});
            Self { key: meta.key.sibling(&owner.name), subject, ..self.clone() }
        };
        if let Some(controller) = &meta.controller {
            return vec![about(controller)];
        }
        let mut owners: Vec<_> =
            meta.co_owners.values().filter(|owner| !owner.is_a(Kind::LOCAL_QUEUE)).collect();
        owners.sort_by_key(|owner| &owner.name);
        owners.into_iter().take(OWNERS_TOLD).map(about).collect()
    }

    fn into_write(mut self, now: Timestamp, serial: u8) -> (ObjectRef, Write) {
        let name = self.key.name();
        let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        json_patch::merge(&mut self.subject, &json!({"name": name, "namespace": self.key.namespace()}));
        let event = json!({

            "involvedObject": self.subject,
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message,
            "source": {"component": self.source},
            "reportingComponent": self.source,
            "firstTimestamp": Time::from(now),
            "lastTimestamp": Time::from(now),
            "count": 1,
        });
        let name = format!("{stem}.{:x}{serial:02x}", now.as_nanosecond());
        let key = Key::new(self.key.namespace().unwrap_or("default"), &name);
        (key.of(Kind::EVENT), Write::create(Lane::Event, event))
    }
}

/// Turns notes into requests, leaving out warnings that were given lately, with no better news since.
#[derive(Default)]
pub(super) struct Recorder {
    /// Tells apart notes made in the same nanosecond.
    serial: u8,
    /// Fingerprints of the warnings, by that of their subject.
    warned: HashMap<u64, HashSet<u64>>,
    warned_since: Timestamp,
}

impl Recorder {
    pub fn record(&mut self, note: Note, now: Timestamp) -> Option<(ObjectRef, Write)> {
        if now.duration_since(self.warned_since) > WARNING_INTERVAL || self.warned.len() > WARNINGS_REMEMBERED
        {
            self.warned.clear();
            self.warned_since = now;
        }
        let hasher = self.warned.hasher();
        let (subject, warning) =
            (hasher.hash_one(&note.subject), hasher.hash_one((&note.reason, &note.message)));
        if !note.warning {
            self.warned.remove(&subject);
        } else if !self.warned.entry(subject).or_default().insert(warning) {
            return None;
        }
        self.serial = self.serial.wrapping_add(1);
        Some(note.into_write(now, self.serial))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_warning_that_was_given_lately_is_left_out() {
        let about = |uid| serde_json::from_value(json!({"name": "job", "uid": uid})).unwrap();
        let note = |uid| Note::new(Kind::JOB, &about(uid), "test", "Reason", "Message.");
        let mut recorder = Recorder::default();
        let history = [
            (0, note("a").warning()),
            (1, note("a").warning()),
            (2, note("b").warning()),
            (3, note("a")),
            (4, note("a").warning()),
            (5, note("b").warning()),
            (601, note("a").warning()),
        ];
        let recorded = history
            .map(|(second, note)| recorder.record(note, Timestamp::from_second(second).unwrap()).is_some());
        assert_eq!(recorded, [true, false, true, true, true, false, true]);
    }
}
