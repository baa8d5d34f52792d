//! Fewer wake-ups while an API server is the bottleneck.
//!
//! A thread that wakes for each reply finds its caches cold every time, and that is most of what a write costs us.
//! So while several writes are in flight, it pauses before it looks for news, and then takes in a batch.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

/// With fewer writes in flight there is no batch to gather.
const BUSY_FROM: usize = 4;
/// A pause is this many times shorter than a write takes, so that the server still has work when it ends.
const PAUSES_IN_A_WRITE: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// Roughly how many writes the mean is taken over.
const MEMORY: u64 = 8;

/// One wire sets it, so that a distant or dead worker slows nothing at home.
#[derive(Clone, Default)]
pub struct Pace(Arc<Figures>);

#[derive(Default)]
struct Figures {
    in_flight: AtomicUsize,
    pause_nanos: AtomicU64,
}

/// A write counts as in flight for as long as this lives.
pub(super) struct Departure {
    pace: Pace,
    pub at: Instant,
}

impl Pace {
    pub(super) fn depart(&self) -> Departure {
        self.0.in_flight.fetch_add(1, Relaxed);
        Departure { pace: self.clone(), at: Instant::now() }
    }

    /// How long the thread should wait, once it has nothing to do, before it looks for more.
    pub fn pause(&self) -> Duration {
        let is_busy = self.0.in_flight.load(Relaxed) >= BUSY_FROM;
        Duration::from_nanos(if is_busy { self.0.pause_nanos.load(Relaxed) } else { 0 })
    }

    fn learn(&self, took: Duration) {
        let pause = (took / PAUSES_IN_A_WRITE).min(LONGEST_PAUSE).subsec_nanos();
        let earlier = self.0.pause_nanos.load(Relaxed);
        self.0.pause_nanos.store((earlier * (MEMORY - 1) + u64::from(pause)) / MEMORY, Relaxed);
    }
}

impl Drop for Departure {
    fn drop(&mut self) {
        self.pace.0.in_flight.fetch_sub(1, Relaxed);
        self.pace.learn(self.at.elapsed());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_pauses_only_while_busy_and_for_a_bounded_part_of_a_write() {
        let pace = Pace::default();
        let after = |milliseconds| {
            (0..200).for_each(|_| pace.learn(Duration::from_millis(milliseconds)));
            (pace.pause().as_secs_f64() * 1000.0).round()
        };
        let mut flights = Vec::from_iter((1..BUSY_FROM).map(|_| pace.depart()));
        assert_eq!(after(6), 0.0);
        flights.push(pace.depart());
        assert_eq!([after(6), after(30_000), after(0)], [2.0, 10.0, 0.0]);
        flights.pop();
        assert_eq!(after(6), 0.0);
    }
}
