//! A bounded cache of a pure function's results, which is filled through a shared reference.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Far more than the different requests for devices in a real cluster.
const MAX_ENTRIES: usize = 1024;

pub struct Memo<K, V>(Mutex<BTreeMap<K, V>>);

impl<K: Ord + Clone, V: Clone> Memo<K, V> {
    pub fn get_or(&self, key: &K, compute: impl FnOnce() -> V) -> V {
        let known = self.entries().get(key).cloned();
        known.unwrap_or_else(|| {
            let (value, mut entries) = (compute(), self.entries());
            if entries.len() >= MAX_ENTRIES {
                entries.pop_first();
            }
            entries.entry(key.clone()).or_insert(value).clone()
        })
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<K, V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// An owner is cloned in order to be changed, so its copy starts empty.
impl<K, V> Clone for Memo<K, V> {
    fn clone(&self) -> Self {
        Self::default()
    }
}
