//! Batches the event loop's wake-ups while an API server is the bottleneck.
//!
//! A thread that wakes for each response finds its CPU caches cold every time, and that is most of the CPU cost of a
//! write. So while several writes are in flight, the thread pauses before it polls for I/O, and then handles a batch.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

/// With fewer writes in flight than this, there is no batch to gather.
const MIN_IN_FLIGHT: usize = 4;
/// A pause is this many times shorter than a write, so that the server still has work when the pause ends.
const PAUSES_PER_WRITE: u32 = 3;
const MAX_PAUSE: Duration = Duration::from_millis(10);
/// Roughly how many writes the moving average of the pause covers.
const WINDOW: u64 = 8;

/// Only the home cluster's driver reports to this, so that a distant or dead worker slows nothing at home.
#[derive(Clone, Default)]
pub struct Pace(Arc<Stats>);

#[derive(Default)]
struct Stats {
    in_flight: AtomicUsize,
    pause_nanos: AtomicU64,
}

/// A write counts as in flight until this guard is dropped.
pub(super) struct InFlightWrite {
    pace: Pace,
    pub sent_at: Instant,
}

impl Pace {
    pub(super) fn start_write(&self) -> InFlightWrite {
        self.0.in_flight.fetch_add(1, Relaxed);
        InFlightWrite { pace: self.clone(), sent_at: Instant::now() }
    }

    /// Returns how long the thread should sleep, once it is idle, before it polls for I/O.
    pub fn pause(&self) -> Duration {
        let is_busy = self.0.in_flight.load(Relaxed) >= MIN_IN_FLIGHT;
        Duration::from_nanos(if is_busy { self.0.pause_nanos.load(Relaxed) } else { 0 })
    }

    fn record_latency(&self, latency: Duration) {
        let pause = (latency / PAUSES_PER_WRITE).min(MAX_PAUSE).subsec_nanos();
        let average = self.0.pause_nanos.load(Relaxed);
        self.0.pause_nanos.store((average * (WINDOW - 1) + u64::from(pause)) / WINDOW, Relaxed);
    }
}

impl Drop for InFlightWrite {
    fn drop(&mut self) {
        self.pace.0.in_flight.fetch_sub(1, Relaxed);
        self.pace.record_latency(self.sent_at.elapsed());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_only_while_busy_and_for_a_bounded_part_of_a_write() {
        let pace = Pace::default();
        let after = |milliseconds| {
            (0..200).for_each(|_| pace.record_latency(Duration::from_millis(milliseconds)));
            (pace.pause().as_secs_f64() * 1000.0).round()
        };
        let mut writes = Vec::from_iter((1..MIN_IN_FLIGHT).map(|_| pace.start_write()));
        assert_eq!(after(6), 0.0);
        writes.push(pace.start_write());
        assert_eq!([after(6), after(30_000), after(0)], [2.0, 10.0, 0.0]);
        writes.pop();
        assert_eq!(after(6), 0.0);
    }
}
