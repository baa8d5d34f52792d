//! The time, as it is handed to everything that has no clock of its own.

use std::time::{Duration, Instant};

use jiff::Timestamp;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// By the wall clock, for what is stored.
    pub time: Timestamp,
    /// By a clock that is never set, for waits that must not be cut short.
    pub steady: Instant,
}

impl Now {
    pub fn read() -> Self {
        Self { time: Timestamp::now(), steady: Instant::now() }
    }

    /// When the wall clock will show `time`. It can be set, so a long wait is cut short and measured again.
    pub fn steady_at(self, time: Timestamp) -> Instant {
        let wait = Duration::try_from(time.duration_since(self.time)).unwrap_or_default();
        self.steady + wait.min(Duration::from_secs(60))
    }

    pub fn time_at(self, steady: Instant) -> Timestamp {
        self.time.checked_add(steady.saturating_duration_since(self.steady)).unwrap_or(Timestamp::MAX)
    }
}
