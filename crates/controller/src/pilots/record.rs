//! What is remembered of a pool's pilots after they have gone: their hours, and their failures.

use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::pilots::{Failures, PilotPoolStatus};
use roadstead_api::time::Time;
use roadstead_engine::Backoff;

use super::claims::Advertised;

/// So many in a row, and pilots are tried one at a time.
const TOO_MANY_FAILURES: u32 = 3;
const AFTER_FAILURES: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(600));

#[derive(Default)]
pub struct Record {
    pub cpu_hours: f64,
    pub gpu_hours: f64,
    pub counted_until: Option<Timestamp>,
    pub failures: Option<Failures>,
}

impl Record {
    pub fn resume(status: &PilotPoolStatus) -> Self {
        let PilotPoolStatus { cpu_hours, gpu_hours, counted_until, failures, .. } = status.clone();
        Self { cpu_hours, gpu_hours, counted_until: counted_until.map(Timestamp::from), failures }
    }

    /// Adds the claims of the pilots that run, each with its start, as far as an earlier reading has not counted them.
    pub fn count<'a>(
        &mut self,
        running: impl Iterator<Item = (Timestamp, &'a Advertised<'a>)>,
        now: Timestamp,
    ) {
        for (since, pilot) in running {
            let from = self.counted_until.map_or(since, |counted| counted.max(since));
            let [cpu, gpu] = pilot.hours(now.duration_since(from));
            (self.cpu_hours, self.gpu_hours) = (self.cpu_hours + cpu, self.gpu_hours + gpu);
        }
        self.counted_until = Some(now);
    }

    /// Many that fail together count as few, so the pause grows only with each new try.
    pub fn failed(&mut self, created_at: Timestamp, message: String, now: Timestamp) {
        let is_counted = self.backing_off().is_none_or(|it| Time::from(created_at) > it.last_at);
        let failures = self.failures.get_or_insert_default();
        failures.message = message;
        if is_counted {
            (failures.count, failures.last_at) = (failures.count.saturating_add(1), now.into());
        }
    }

    /// Hears of a pilot that began then, and has lasted.
    pub fn proved_healthy(&mut self, began_at: Timestamp) {
        self.failures.take_if(|failures| began_at >= failures.last_at.into());
    }

    pub fn backing_off(&self) -> Option<&Failures> {
        self.failures.as_ref().filter(|failures| failures.count >= TOO_MANY_FAILURES)
    }

    pub fn retry_at(&self) -> Option<Timestamp> {
        let Failures { count, last_at, .. } = self.backing_off()?;
        let pause = AFTER_FAILURES.pause(count - TOO_MANY_FAILURES + 1, Timestamp::from(*last_at));
        Timestamp::from(*last_at).checked_add(pause).ok()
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
    fn a_claim_is_counted_once_through_readings_and_a_restart() {
        let slot = Slot { is_claimed: true, cpus: 4, gpus: 1, seconds: u32::MAX, ..Slot::default() };
        let pilot = Advertised { size: Size { cpus: 4, memory_mib: 1, gpus: 1 }, slots: vec![&slot] };
        let mut record = Record::default();
        for now in [1800, 4500] {
            record.count([(at(900), &pilot)].into_iter(), at(now));
        }
        assert_eq!((record.cpu_hours, record.gpu_hours), (4.0, 1.0));
        let stored =
            PilotPoolStatus { cpu_hours: 4.0, counted_until: Some(at(4500).into()), ..Default::default() };
        let mut record = Record::resume(&stored);
        record.count([(at(900), &pilot)].into_iter(), at(8100));
        assert_eq!(record.cpu_hours, 8.0);
    }

    #[test]
    fn the_pause_doubles_with_each_try_and_ends_with_a_pilot_that_lasts() {
        let mut record = Record::default();
        (0..50).for_each(|_| record.failed(at(0), String::new(), at(5)));
        let is_within =
            |record: &Record, [from, to]: [i64; 2]| (at(from)..=at(to)).contains(&record.retry_at().unwrap());
        assert!(is_within(&record, [15, 17]));
        record.failed(at(17), String::new(), at(20));
        record.proved_healthy(at(0));
        assert!(is_within(&record, [40, 44]));
        (1..99).for_each(|round| record.failed(at(round * 1000), String::new(), at(round * 1000)));
        assert!(is_within(&record, [98_600, 98_720]));
        record.proved_healthy(at(98_720));
        assert_eq!(record.failures, None);
    }
}
