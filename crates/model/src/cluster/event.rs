//! Kubernetes Events, which `kubectl describe` lists under an object.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::time::Time;
use serde_json::json;

use super::{Key, Kind, Lane, Meta, ObjectRef, Owner, Write};

const MESSAGE_LIMIT: usize = 1024;
/// A pod group may have thousands of pods, and each event is a write.
pub const MAX_OWNERS_NOTIFIED: usize = 16;
/// The same warning about the same object is recorded about this often.
const WARNING_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
const MAX_WARNED: usize = 10_000;

#[derive(Clone, Debug)]
pub struct KubeEvent {
    key: Key,
    subject: Subject,
    source: String,
    warning: bool,
    pub reason: String,
    message: String,
}

#[derive(Clone, Debug, Hash)]
struct Subject {
    api_version: Cow<'static, str>,
    kind: Cow<'static, str>,
    uid: String,
}

/// An event that waits in a lane. In a burst most events are dropped, so the request is built only when it is sent.
pub(super) struct Recorded {
    event: KubeEvent,
    at: Timestamp,
    /// Tells apart events that are recorded in the same nanosecond.
    serial: u8,
}

impl KubeEvent {
    pub fn new(kind: Kind, about: &Meta, source: &str, reason: &str, message: &str) -> Self {
        let uid = about.uid.clone();
        Self {
            key: about.key.clone(),
            subject: Subject { api_version: kind.api_version.into(), kind: kind.name.into(), uid },
            source: source.into(),
            warning: false,
            reason: reason.into(),
            message: message[..message.floor_char_boundary(MESSAGE_LIMIT)].into(),
        }
    }

    pub(super) fn namespace(&self) -> Option<&str> {
        self.key.namespace()
    }

    pub fn warning(self) -> Self {
        Self { warning: true, ..self }
    }

    /// Returns this event about the object's controller or, if it has none, about some of the pods that own it.
    pub fn for_owners_of(&self, meta: &Meta) -> Vec<Self> {
        let about = |owner: &Owner| {
            let Owner { api_version, kind, uid, .. } = owner.clone();
            let subject = Subject { api_version: api_version.into(), kind: kind.into(), uid };
            Self { key: meta.key.sibling(&owner.name), subject, ..self.clone() }
        };
        if let Some(controller) = &meta.controller {
            return vec![about(controller)];
        }
        let mut owners: Vec<_> =
            meta.co_owners.values().filter(|owner| !owner.is_a(Kind::LOCAL_QUEUE)).collect();
        owners.sort_by_key(|owner| &owner.name);
        owners.into_iter().take(MAX_OWNERS_NOTIFIED).map(about).collect()
    }
}

impl Recorded {
    pub fn into_write(self) -> (ObjectRef, Write) {
        let Self { event, at, serial } = self;
        let KubeEvent { key, subject, source, warning, reason, message } = event;
        let name = key.name();
        let event = json!({
            "involvedObject": {
                "apiVersion": subject.api_version,
                "kind": subject.kind,
                "namespace": key.namespace(),
                "name": name,
                "uid": subject.uid,
            },
            "type": if warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message,
            "source": {"component": source},
            "reportingComponent": source,
            "firstTimestamp": Time::from(at),
            "lastTimestamp": Time::from(at),
            "count": 1,
        });
        let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        let name = format!("{stem}.{:x}{serial:02x}", at.as_nanosecond());
        let key = Key::new(key.namespace().unwrap_or("default"), &name);
        (key.of(Kind::EVENT), Write::create(Lane::Event, event))
    }
}

/// Timestamps events. It drops a repeat of a recent warning, unless the object has had a normal event since.
#[derive(Default)]
pub(super) struct Recorder {
    serial: u8,
    /// Hashes of the recent warnings, by the hash of the object that each is about.
    warned: HashMap<u64, HashSet<u64>>,
    warned_since: Timestamp,
}

impl Recorder {
    pub fn record(&mut self, event: KubeEvent, now: Timestamp) -> Option<Recorded> {
        if now.duration_since(self.warned_since) > WARNING_INTERVAL || self.warned.len() > MAX_WARNED {
            self.warned.clear();
            self.warned_since = now;
        }
        let hasher = self.warned.hasher();
        let subject = hasher.hash_one(&event.subject);
        let warning = hasher.hash_one((&event.reason, &event.message));
        if !event.warning {
            self.warned.remove(&subject);
        } else if !self.warned.entry(subject).or_default().insert(warning) {
            return None;
        }
        self.serial = self.serial.wrapping_add(1);
        Some(Recorded { event, at: now, serial: self.serial })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_repeat_of_a_recent_warning_is_dropped() {
        let about = |uid| serde_json::from_value(json!({"name": "job", "uid": uid})).unwrap();
        let event = |uid| KubeEvent::new(Kind::JOB, &about(uid), "test", "Reason", "Message.");
        let mut recorder = Recorder::default();
        let history = [
            (0, event("a").warning()),
            (1, event("a").warning()),
            (2, event("b").warning()),
            (3, event("a")),
            (4, event("a").warning()),
            (5, event("b").warning()),
            (601, event("a").warning()),
        ];
        let recorded = history
            .map(|(second, event)| recorder.record(event, Timestamp::from_second(second).unwrap()).is_some());
        assert_eq!(recorded, [true, false, true, true, true, false, true]);
    }
}
