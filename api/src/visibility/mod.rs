//! The responses of `visibility.roadstead.dev/v1alpha1`, and of Kueue's visibility API. They are computed on request,
//! and never stored. Their messages are for people, and may be reworded.

mod clusters;
mod jobs;
mod policies;
mod queues;
mod snapshot;

pub use clusters::*;
pub use jobs::*;
pub use policies::*;
pub use queues::*;
use serde::{Deserialize, Serialize};
pub use snapshot::*;

use crate::time::Time;

pub const GROUP: &str = "visibility.roadstead.dev";
pub const VERSION: &str = "v1alpha1";
pub const KUEUE_GROUP: &str = "visibility.kueue.x-k8s.io";

/// Names an item of a response, as the metadata of a stored object would.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ObjectName {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub creation_timestamp: Option<Time>,
}

/// One page of a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct List<T> {
    #[serde(default)]
    pub metadata: ListMeta,
    pub items: Vec<T>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ListMeta {
    /// The `continue` parameter for the next page, if there is one.
    #[serde(rename = "continue", skip_serializing_if = "String::is_empty")]
    pub next: String,
    pub remaining_item_count: Option<usize>,
}

impl<T> From<Vec<T>> for List<T> {
    fn from(items: Vec<T>) -> Self {
        Self { metadata: ListMeta::default(), items }
    }
}
