//! What a watch lists, and the changes that it reports.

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
