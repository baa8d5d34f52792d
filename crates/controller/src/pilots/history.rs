//! What a PilotPool remembers of its pilots after they are deleted: their claimed hours, and their failures.

use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::pilots::{Failures, PilotPoolStatus};
use roadstead_api::time::Time;
use roadstead_engine::Backoff;

use super::pool::health::AdvertisedPilot;

/// After this many failures in a row, pilots are tried one at a time.
const TOO_MANY_FAILURES: u32 = 3;
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(600));

#[derive(Default)]
pub struct History {
    pub cpu_hours: f64,
    pub gpu_hours: f64,
    pub counted_until: Option<Timestamp>,
    pub failures: Option<Failures>,
}

impl History {
    pub fn resume(status: &PilotPoolStatus) -> Self {
        let PilotPoolStatus { cpu_hours, gpu_hours, counted_until, failures, .. } = status.clone();
        Self { cpu_hours, gpu_hours, counted_until: counted_until.map(Timestamp::from), failures }
    }

    /// Adds the claimed hours since the previous probe. Each pilot comes with the time at which it started.
    pub fn add_claims<'a>(
        &mut self,
        running: impl Iterator<Item = (Timestamp, &'a AdvertisedPilot<'a>)>,
        now: Timestamp,
    ) {
        for (since, pilot) in running {
            let from = self.counted_until.map_or(since, |counted| counted.max(since));
            let [cpu, gpu] = pilot.hours(now.duration_since(from));
            (self.cpu_hours, self.gpu_hours) = (self.cpu_hours + cpu, self.gpu_hours + gpu);
        }
        self.counted_until = Some(now);
    }

    /// Records a failure. During a backoff, only pilots created since the last failure count, so a burst counts once.
    pub fn record_failure(&mut self, created_at: Timestamp, message: String, now: Timestamp) {
        let is_counted = self.backing_off().is_none_or(|it| Time::from(created_at) > it.last_at);
        let failures = self.failures.get_or_insert_default();
        failures.message = message;
        if is_counted {
            (failures.count, failures.last_at) = (failures.count.saturating_add(1), now.into());
        }
    }

    /// Clears the failures if a pilot that started after the last of them has run long enough.
    pub fn record_healthy(&mut self, started_at: Timestamp) {
        self.failures.take_if(|failures| started_at >= failures.last_at.into());
    }

    pub fn backing_off(&self) -> Option<&Failures> {
        self.failures.as_ref().filter(|failures| failures.count >= TOO_MANY_FAILURES)
    }

    pub fn retry_at(&self) -> Option<Timestamp> {
        let failures = self.backing_off()?;
        let last_at = Timestamp::from(failures.last_at);
        let pause = BACKOFF.pause(failures.count - TOO_MANY_FAILURES + 1, last_at);
        last_at.checked_add(pause).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pilots::probe::Slot;
    use crate::pilots::size::Size;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    #[test]
    fn a_claim_is_counted_once_across_probes_and_a_restart() {
        let slot = Slot { is_claimed: true, cpus: 4, gpus: 1, seconds: u32::MAX, ..Slot::default() };
        let pilot = AdvertisedPilot { size: Size { cpus: 4, memory_mib: 1, gpus: 1 }, slots: vec![&slot] };
        let mut history = History::default();
        for now in [1800, 4500] {
            history.add_claims([(at(900), &pilot)].into_iter(), at(now));
        }
        assert_eq!((history.cpu_hours, history.gpu_hours), (4.0, 1.0));
        let stored =
            PilotPoolStatus { cpu_hours: 4.0, counted_until: Some(at(4500).into()), ..Default::default() };
        let mut history = History::resume(&stored);
        history.add_claims([(at(900), &pilot)].into_iter(), at(8100));
        assert_eq!(history.cpu_hours, 8.0);
    }

    #[test]
    fn the_backoff_doubles_with_each_retry_and_ends_with_a_healthy_pilot() {
        let mut history = History::default();
        (0..50).for_each(|_| history.record_failure(at(0), String::new(), at(5)));
        let is_within = |history: &History, [from, to]: [i64; 2]| {
            (at(from)..=at(to)).contains(&history.retry_at().unwrap())
        };
        assert!(is_within(&history, [15, 17]));
        history.record_failure(at(17), String::new(), at(20));
        history.record_healthy(at(0));
        assert!(is_within(&history, [40, 44]));
        (1..99).for_each(|round| history.record_failure(at(round * 1000), String::new(), at(round * 1000)));
        assert!(is_within(&history, [98_600, 98_720]));
        history.record_healthy(at(98_720));
        assert_eq!(history.failures, None);
    }
}
