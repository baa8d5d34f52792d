//! Kubernetes events: what `kubectl describe` lists under an object.

use jiff::Timestamp;
use roadstead_api::time::Time;
use serde_json::{Value, json};

use super::client::Call;
use super::{Key, Kind, Meta};

const MESSAGE_LIMIT: usize = 1024;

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

    /// The same note about the object that controls this one, if any does.
    pub fn for_controller_of(&self, meta: &Meta) -> Option<Self> {
        let owner = meta.controller.as_ref()?;
        let subject = json!({"apiVersion": owner.api_version, "kind": owner.kind, "uid": owner.uid});
        Some(Self { key: meta.key.sibling(&owner.name), subject, ..self.clone() })
    }

    /// `serial` tells apart notes made in the same nanosecond.
    pub(super) fn into_call(mut self, now: Timestamp, serial: u8) -> Call {
        let name = self.key.name();
        let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        json_patch::merge(&mut self.subject, &json!({"name": name, "namespace": self.key.namespace()}));
        let event = json!({
            "metadata": {"name": format!("{stem}.{:x}{serial:02x}", now.as_nanosecond())},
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
        Call::post(Kind::EVENT, Some(self.key.namespace().unwrap_or("default")), "", &event)
    }
}
