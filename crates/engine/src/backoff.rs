//! Exponential backoff with deterministic jitter. Every retry in Roadstead takes its pauses from here.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::Duration;

/// A pause that grows with each failure in a row, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    factor: u32,
}

impl Backoff {
    /// Returns a backoff whose pause doubles.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, factor: 2 }
    }

    /// Multiplies the pause by `factor` instead of doubling it.
    pub const fn growing_by(self, factor: u32) -> Self {
        Self { factor, ..self }
    }

    /// Raises the limit so that `count` subjects together try at most once in each `interval`.
    pub fn shared_by(self, count: usize, interval: Duration) -> Self {
        let share = interval.saturating_mul(count.try_into().unwrap_or(u32::MAX));
        Self { longest: self.longest.max(share), ..self }
    }

    /// Returns whether this many failures have brought the pause to its limit.
    pub fn is_at_limit(self, failures: u32) -> bool {
        self.without_jitter(failures) == self.longest
    }

    /// Returns the pause after this many failures in a row, from 1. Jitter adds up to a fifth, so that subjects
    /// that failed together do not retry together. The jitter is a hash, so the same input gives the same pause.
    pub fn pause(self, failures: u32, subject: impl Hash) -> Duration {
        let pause = self.without_jitter(failures);
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((subject, failures));
        pause.saturating_add(pause / 5000 * (hash % 1000) as u32)
    }

    fn without_jitter(self, failures: u32) -> Duration {
        self.first.saturating_mul(self.factor.saturating_pow(failures.saturating_sub(1))).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

    #[test]
    fn pauses_grow_to_their_limit_and_jitter_spreads_them_over_a_fifth_more() {
        for (backoff, failures, seconds) in [
            (BACKOFF, 1, 1),
            (BACKOFF, 3, 4),
            (BACKOFF, u32::MAX, 30),
            (BACKOFF.growing_by(4), 3, 16),
            (BACKOFF.shared_by(10, Duration::from_millis(100)), 99, 30),
            (BACKOFF.shared_by(1000, Duration::from_millis(100)), 99, 100),
        ] {
            let least = Duration::from_secs(seconds);
            let pauses = BTreeSet::from_iter((0..100).map(|subject| backoff.pause(failures, subject)));
            assert!(
                pauses.len() > 80 && pauses.iter().all(|it| (least..least * 6 / 5).contains(it)),
                "{pauses:?}"
            );
        }
    }
}
