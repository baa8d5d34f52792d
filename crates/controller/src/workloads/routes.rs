//! Which LocalQueues lead to a fleet, and whether there is a default priority class. The webhook has to know as a
//! job is created, and cannot ask the loop.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use roadstead_engine::Runs;
use roadstead_model::cluster::Key;

use super::ConfigCache;

#[derive(Clone, Default)]
pub struct Routes {
    local_queues: Arc<RwLock<HashMap<Key, Runs>>>,
    has_default_priority: Arc<AtomicBool>,
}

impl Routes {
    pub(super) fn publish(&self, cache: &ConfigCache) {
        let known = cache.local_queues.keys().filter_map(|key| Some((key.clone(), cache.runs(key)?)));
        *self.local_queues.write().unwrap_or_else(PoisonError::into_inner) = known.collect();
    }

    pub fn publish_default_priority(&self, exists: bool) {
        self.has_default_priority.store(exists, Ordering::Relaxed);
    }

    /// A job that comes before this is known gets the class all the same, without the label.
    pub fn has_default_priority(&self) -> bool {
        self.has_default_priority.load(Ordering::Relaxed)
    }

    pub fn runs(&self, local_queue: &Key) -> Option<Runs> {
        self.local_queues.read().unwrap_or_else(PoisonError::into_inner).get(local_queue).copied()
    }
}
