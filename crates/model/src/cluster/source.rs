//! What a watch lists, and the changes that it reports.

use std::time::Duration;

use super::{ApiError, Key, Kind, Object, WatchEvent};

/// What to follow.
#[derive(Clone, Debug)]
pub struct Source {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub labels: String,
    pub fields: String,
    /// The server is asked to end each watch after this long, so a longer silence means a dead link.
    pub renewal: Duration,
    /// Whether the link is of use even if the server does not have this kind, or will not list it.
    pub optional: bool,
    /// Whether the link is of use whatever becomes of this watch, even before it has first been answered.
    pub advisory: bool,
    /// Whether objects are sent without their spec and status.
    pub metadata_only: bool,
}

impl Source {
    /// Every object of a kind.
    pub fn all(kind: Kind) -> Self {
        Self {
            kind,
            namespace: None,
            labels: String::new(),
            fields: String::new(),
            renewal: Duration::from_secs(120),
            optional: false,
            advisory: false,
            metadata_only: false,
        }
    }

    /// Whether it may fail alone for as long as it likes, as a CRD does when its conversion webhook is down.
    pub(super) fn is_dispensable(&self) -> bool {
        self.advisory || self.optional && !self.kind.is_built_in()
    }

    /// What a failure of its watch means for the link.
    pub fn event_for_error(&self, error: ApiError) -> WatchEvent {
        match self.is_dispensable() || self.optional && error.is_denial() {
            true => WatchEvent::Unserved(error),
            false => WatchEvent::Lost(error),
        }
    }
}

#[derive(Debug)]
pub enum Change {
    Put(Box<Object>),
    Gone(Key),
}

impl Change {
    pub fn key(&self) -> &Key {
        match self {
            Self::Put(object) => &object.meta.key,
            Self::Gone(key) => key,
        }
    }

    pub fn into_object(self) -> Option<Object> {
        match self {
            Self::Put(object) => Some(*object),
            Self::Gone(_) => None,
        }
    }
}
