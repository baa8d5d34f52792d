//! Numbers, times and lengths of time, as traces and spreadsheets write them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::simulator::span;
use crate::simulator::span::{DAY, HOUR, LONGEST, MINUTE, SECOND};

/// To follow what the cell has.
type Problem = &'static str;

pub const CUT_SHORT: Problem = "which is cut short: export it with sacct --parsable2";

/// Beside ISO 8601. An order of day and month that differs between countries is not guessed at.
const DATE_FORMATS: [&str; 5] =
    ["%Y/%m/%d %H:%M:%S", "%Y/%m/%d-%H:%M:%S", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M:%S", "%d.%m.%Y %H:%M"];
/// It is in the year 2286.
const LATEST: f64 = 1e13;

#[derive(Clone, Copy)]
pub struct Cells {
    /// How many milliseconds a bare 1 stands for.
    pub unit: i64,
    pub has_decimal_commas: bool,
}

fn is_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

pub fn says_never(text: &str) -> bool {
    is_any(text, &["None", "Unknown", "NaT"]) || text.parse() == Ok(-1.0)
}

pub fn says_unlimited(text: &str) -> bool {
    says_never(text)
        || is_any(
            text,
            &[
                "",
                "UNLIMITED",
                "INFINITE",
                "Partition_Limit",
                "Partition+",
                "INVALID",
                "NA",
                "N/A",
                "NaN",
                "null",
            ],
        )
}

impl Cells {
    fn number(&self, text: &str) -> Option<f64> {
        // With three digits after it, a comma may as well set off thousands.
        let with_comma =
            || text.split_once(',').filter(|(_, fraction)| self.has_decimal_commas && fraction.len() != 3);
        let number =
            text.parse().ok().or_else(|| with_comma().and_then(|_| text.replace(',', ".").parse().ok()));
        number.filter(|number: &f64| number.is_finite())
    }

    pub fn whole(&self, text: &str) -> Result<i32, Problem> {
        let fits = |number: &f64| number.fract() == 0.0 && number.abs() <= f64::from(i32::MAX);
        self.number(text).filter(fits).map(|it| it as i32).ok_or("which is no whole number under 2 billion")
    }

    /// A plain number, or that of one entry of a list such as `cpu=8,gres/gpu=2,node=1`.
    pub fn count(&self, text: &str, entry: &str) -> Result<u32, Problem> {
        if text.ends_with('+') {
            return Err(CUT_SHORT);
        }
        if !text.contains('=') {
            return self.plain_count(text);
        }
        let listed = || text.split(',').filter_map(|it| it.split_once('='));
        // Without the total, there may still be entries by type, such as `gres/gpu:v100=2`.
        let mut typed =
            listed().filter(|(name, _)| name.split_once(':').is_some_and(|(name, _)| name == entry));
        match listed().find(|(name, _)| *name == entry) {
            Some((_, total)) => self.plain_count(total),
            None => typed.try_fold(0_u32, |sum, (_, it)| Ok(sum.saturating_add(self.plain_count(it)?))),
        }
    }

    /// The GPUs in a list such as `gpu:v100:4,mic:1`.
    pub fn gpus(&self, text: &str) -> Result<u32, Problem> {
        if text.ends_with('+') {
            return Err(CUT_SHORT);
        }
        let mut counts = text.split(',').filter_map(|it| it.strip_prefix("gpu:")?.rsplit(':').next());
        counts.try_fold(0_u32, |sum, count| Ok(sum.saturating_add(self.plain_count(count)?)))
    }

    fn plain_count(&self, number: &str) -> Result<u32, Problem> {
        // Slurm shortens large counts.
        let count = match number.strip_suffix('K').and_then(|digits| self.number(digits)) {
            Some(..1.0) => return Err("which is rounded: export it without sacct's --units"),
            Some(thousands) => Some((thousands * 1024.0).round() as i32),
            None => self.whole(number).ok(),
        };
        count
            .and_then(|count| count.try_into().ok())
            .ok_or("which is no number of pods: write a whole number, 0 or more")
    }

    pub fn time(&self, text: &str) -> Result<i64, Problem> {
        if let Some(number) = self.number(text) {
            let millis = Some(number * self.unit as f64).filter(|millis| (0.0..LATEST).contains(millis));
            return millis
                .map(|it| it.round() as i64)
                .ok_or("which is out of range: if the trace counts in milliseconds, set unit: 1ms");
        }
        let in_format = || DATE_FORMATS.iter().find_map(|format| DateTime::strptime(format, text).ok());
        let as_utc = || {
            TimeZone::UTC.to_timestamp(text.trim_end_matches(" UTC").parse().ok().or_else(in_format)?).ok()
        };
        let time = text.parse().ok().or_else(as_utc).map(Timestamp::as_millisecond);
        time.filter(|millis| (0..LATEST as i64).contains(millis))
            .ok_or("which is no time: write a number, or a date such as 2026-06-01 12:00:00")
    }

    pub fn span(&self, text: &str) -> Result<i64, Problem> {
        let millis = self.number(text).map(|it| (it * self.unit as f64).round() as i64);
        let millis = millis.or_else(|| self.on_a_clock(text)).or_else(|| span::parse(text));
        millis
            .filter(|it| (0..=LONGEST).contains(it))
            .ok_or("which is no length of time: write a number, 01:30:00 or 1h30m")
    }

    /// As Slurm writes it: `MM:SS`, `HH:MM:SS`, or after `DAYS-` from the hours on.
    fn on_a_clock(&self, text: &str) -> Option<i64> {
        let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
        let parts: Vec<_> = days.into_iter().chain(clock.split(':')).collect();
        let units: &[i64] = match (days, parts.len()) {
            (Some(_), ..=4) => &[DAY, HOUR, MINUTE, SECOND],
            (None, 3) => &[HOUR, MINUTE, SECOND],
            (None, 2) => &[MINUTE, SECOND],
            _ => return None,
        };
        let each = parts
            .iter()
            .zip(units)
            .map(|(part, unit)| Some(self.number(part).filter(|it| *it >= 0.0)? * *unit as f64));
        each.sum::<Option<f64>>().map(|millis| millis.round() as i64)
    }
}
