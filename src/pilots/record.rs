//! What is remembered of a pool's pilots after they have gone: their hours, and their failures.

use std::collections::HashMap;

use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::pilots::{Failures, PilotPoolStatus};
use roadstead_api::time::Time;
use roadstead_engine::Backoff;

use super::size::Size;
use crate::cluster::Key;

/// So many in a row, and pilots are tried one at a time.
const TOO_MANY_FAILURES: u32 = 3;
const AFTER_FAILURES: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(600));

#[derive(Default)]
pub struct Record {
    pub cpu_hours: f64,
    pub gpu_hours: f64,
    pub counted_until: Option<Timestamp>,
    /// Those that ran then.
    running: HashMap<Key, (Size, Timestamp)>,
    pub failures: Option<Failures>,
}

impl Record {
    pub fn resume(status: &PilotPoolStatus) -> Self {
        let PilotPoolStatus { cpu_hours, gpu_hours, counted_until, failures, .. } = status.clone();
        Self {
            cpu_hours,
            gpu_hours,
            counted_until: counted_until.map(Timestamp::from),
            failures,
            ..Self::default()
        }
    }

    /// Hears which pilots run now, and since when. Any that has ended since the last time has just done so.
    pub fn count(&mut self, running: HashMap<Key, (Size, Timestamp)>, now: Timestamp) {
        let ended = self.running.iter().filter(|(pilot, _)| !running.contains_key(*pilot));
        for (_, (size, since)) in ended.chain(&running) {
            let from = self.counted_until.map_or(*since, |counted| counted.max(*since));
            let hours = now.duration_since(from).as_secs_f64().max(0.0) / 3600.0;
            self.cpu_hours += hours * f64::from(size.cpus);
            self.gpu_hours += hours * f64::from(size.gpus);
        }
        (self.running, self.counted_until) = (running, Some(now));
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

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    #[test]
    fn hours_are_counted_once_through_an_end_and_a_restart() {
        let pilot = |name, since| (Key::global(name), (Size { cpus: 4, memory_mib: 1, gpus: 1 }, at(since)));
        let mut record = Record::default();
        record.count([pilot("a", 0)].into(), at(1800));
        record.count([pilot("b", 2700)].into(), at(3600));
        assert_eq!((record.cpu_hours, record.gpu_hours), (5.0, 1.25));
        let stored =
            PilotPoolStatus { cpu_hours: 5.0, counted_until: Some(at(3600).into()), ..Default::default() };
        let mut record = Record::resume(&stored);
        record.count([pilot("b", 2700)].into(), at(7200));
        assert_eq!(record.cpu_hours, 9.0);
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
