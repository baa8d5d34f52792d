//! A concurrency limit for each key, so that one user or worker cannot use up what all of them share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::Semaphore;

use crate::lock;

/// Gives each key `PERMITS` permits.
#[derive(Default)]
pub struct KeyedLimiter<const PERMITS: usize>(Mutex<HashMap<String, Weak<Semaphore>>>);

impl<const PERMITS: usize> KeyedLimiter<PERMITS> {
    /// Returns the key's semaphore. The semaphore is freed once no reference to it and no permit is left.
    pub fn semaphore(&self, key: &str) -> Arc<Semaphore> {
        let mut semaphores = lock(&self.0);
        semaphores.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Arc::new(Semaphore::new(PERMITS));
            semaphores.retain(|_, semaphore| semaphore.strong_count() > 0);
            semaphores.insert(key.into(), Arc::downgrade(&new));
            new
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_its_own_permits() {
        let limiter = KeyedLimiter::<1>::default();
        let take = |user| limiter.semaphore(user).try_acquire_owned().ok();
        let permit = take("ann");
        assert_eq!([permit.is_some(), take("ann").is_some(), take("bob").is_some()], [true, false, true]);
        drop(permit);
        assert!(take("ann").is_some());
    }
}
