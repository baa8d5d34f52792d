//! Keeps one caller from using up what all of them share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::Semaphore;

pub struct Rations {
    each: usize,
    by_user: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Rations {
    pub fn new(each: usize) -> Self {
        Self { each, by_user: Mutex::default() }
    }

    /// It is forgotten once nobody holds it or a permit of it.
    pub fn of(&self, user: &str) -> Arc<Semaphore> {
        let mut by_user = self.by_user.lock().unwrap_or_else(PoisonError::into_inner);
        by_user.get(user).and_then(Weak::upgrade).unwrap_or_else(|| {
            let fresh = Arc::new(Semaphore::new(self.each));
            by_user.retain(|_, ration| ration.strong_count() > 0);
            by_user.insert(user.into(), Arc::downgrade(&fresh));
            fresh
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_users_permits_are_not_anothers() {
        let rations = Rations::new(1);
        let take = |user| rations.of(user).try_acquire_owned().ok();
        let held = take("ann");
        assert_eq!([held.is_some(), take("ann").is_some(), take("bob").is_some()], [true, false, true]);
        drop(held);
        assert!(take("ann").is_some());
    }
}
