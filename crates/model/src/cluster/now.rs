//! The current time, as a value. The state machines read no clock, so tests can run them in virtual time.

use std::time::{Duration, Instant};

use jiff::Timestamp;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// The wall clock, for times that are stored.
    pub time: Timestamp,
    /// The monotonic clock, for waits that must not be cut short.
    pub steady: Instant,
}

impl Now {
    pub fn read() -> Self {
        Self { time: Timestamp::now(), steady: Instant::now() }
    }

    /// Returns when the wall clock will show `time`, but a minute from now at most, since the wall clock can be reset.
    pub fn steady_at(self, time: Timestamp) -> Instant {
        let wait = Duration::try_from(time.duration_since(self.time)).unwrap_or_default();
        self.steady + wait.min(Duration::from_secs(60))
    }

    pub fn time_at(self, steady: Instant) -> Timestamp {
        self.time.checked_add(steady.saturating_duration_since(self.steady)).unwrap_or(Timestamp::MAX)
    }
}
