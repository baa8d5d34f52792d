//! Calendar periods and repeating windows. Both follow a time zone, so a day may have 23 or 25 hours.

use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned};

use crate::Instant;

const MILLIS_PER_DAY: i64 = 86_400_000;

/// A unit of the calendar. A week begins on Monday, and a quarter in January, April, July or October.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CalendarUnit {
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

/// A unit of the calendar in one time zone.
#[derive(Clone, Debug, PartialEq)]
pub struct Recurrence {
    pub unit: CalendarUnit,
    pub zone: TimeZone,
}

/// A window of time, which may repeat at the same time of day.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    pub start: Instant,
    pub millis: i64,
    pub repeat: Option<Recurrence>,
    /// No window starts after this time.
    pub until: Option<Instant>,
}

impl CalendarUnit {
    fn times(self, count: i64) -> Option<Span> {
        let span = match self {
            Self::Day => Span::new().try_days(count),
            Self::Week => Span::new().try_weeks(count),
            Self::Month => Span::new().try_months(count),
            Self::Quarter => Span::new().try_months(count.checked_mul(3)?),
            Self::Year => Span::new().try_years(count),
        };
        span.ok()
    }

    fn most_days(self) -> i64 {
        match self {
            Self::Day => 1,
            Self::Week => 7,
            Self::Month => 31,
            Self::Quarter => 92,
            Self::Year => 366,
        }
    }

    fn first_day(self, date: Date) -> Option<Date> {
        match self {
            Self::Day => Some(date),
            Self::Week => {
                date.checked_sub(Self::Day.times(date.weekday().to_monday_zero_offset().into())?).ok()
            }
            Self::Month => Some(date.first_of_month()),
            Self::Quarter => Date::new(date.year(), (date.month() - 1) / 3 * 3 + 1, 1).ok(),
            Self::Year => Some(date.first_of_year()),
        }
    }
}

impl Recurrence {
    fn zoned(&self, time: Instant) -> Option<Zoned> {
        Some(Timestamp::from_millisecond(time.0).ok()?.to_zoned(self.zone.clone()))
    }

    /// Returns the day, week, month, quarter or year in which a time lies.
    pub fn period_at(&self, time: Instant) -> Option<Range<Instant>> {
        let first = self.unit.first_day(self.zoned(time)?.date())?;
        let midnight = |date: Date| Some(instant(&date.to_zoned(self.zone.clone()).ok()?));
        Some(midnight(first)?..midnight(first.checked_add(self.unit.times(1)?).ok()?)?)
    }
}

impl Schedule {
    /// Returns the windows that have not ended by `now`, in order.
    pub fn windows(&self, now: Instant) -> impl Iterator<Item = Range<Instant>> {
        let past_days = now.0.saturating_sub(self.start.after(self.millis).0) / MILLIS_PER_DAY - 1;
        let surely_ended =
            self.repeat.as_ref().map_or(0, |repeat| past_days.max(0) / repeat.unit.most_days());
        let starts = (surely_ended..).map_while(|index| self.nth_start(index));
        let starts = starts.take_while(|start| self.until.is_none_or(|until| *start <= until));
        starts.map(|start| start..start.after(self.millis)).filter(move |window| now < window.end)
    }

    fn nth_start(&self, index: i64) -> Option<Instant> {
        if index == 0 {
            return Some(self.start);
        }
        let repeat = self.repeat.as_ref()?;
        Some(instant(&repeat.zoned(self.start)?.checked_add(repeat.unit.times(index)?).ok()?))
    }
}

fn instant(time: &Zoned) -> Instant {
    Instant(time.timestamp().as_millisecond())
}

#[cfg(test)]
mod tests {
    use super::CalendarUnit::*;
    use super::*;

    fn at(text: &str) -> Instant {
        Instant(text.parse::<Timestamp>().unwrap().as_millisecond())
    }

    fn in_zurich(unit: CalendarUnit) -> Recurrence {
        Recurrence { unit, zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap() }
    }

    #[test]
    fn a_period_runs_from_one_local_midnight_to_another() {
        for (unit, start, end) in [
            (Day, "2027-03-27T23:00Z", "2027-03-28T22:00Z"),
            (Week, "2027-03-21T23:00Z", "2027-03-28T22:00Z"),
            (Month, "2027-02-28T23:00Z", "2027-03-31T22:00Z"),
            (Quarter, "2026-12-31T23:00Z", "2027-03-31T22:00Z"),
            (Year, "2026-12-31T23:00Z", "2027-12-31T23:00Z"),
        ] {
            assert_eq!(
                in_zurich(unit).period_at(at("2027-03-28T12:00Z")),
                Some(at(start)..at(end)),
                "{unit:?}"
            );
        }
        assert_eq!(in_zurich(Day).period_at(Instant(i64::MAX)), None);
    }

    #[test]
    fn a_window_keeps_its_local_time_until_the_last_start() {
        let (start, until) = (at("2020-01-02T13:00Z"), Some(at("2027-04-01T12:00Z")));
        let weekly = Schedule { start, millis: 7_200_000, repeat: Some(in_zurich(Week)), until };
        let starts = Vec::from_iter(weekly.windows(at("2027-03-25T14:00Z")).map(|window| window.start));
        assert_eq!(starts, [at("2027-03-25T13:00Z"), at("2027-04-01T12:00Z")]);
        let once = Schedule { repeat: None, ..weekly };
        assert_eq!(once.windows(start).count(), 1);
        assert_eq!(once.windows(start.after(once.millis)).count(), 0);
    }
}
