//! Parses numbers, times and lengths of time, as traces and spreadsheets write them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::simulator::span::{self, DAY, HOUR, MAX_SPAN, MINUTE, SECOND};

/// The end of a sentence that begins with the cell's text.
type Problem = &'static str;

pub const TRUNCATED: Problem = "which is cut short: export it with sacct --parsable2";

/// The formats that are read besides ISO 8601. Formats whose order of day and month varies by country are not.
const DATE_FORMATS: [&str; 5] =
    ["%Y/%m/%d %H:%M:%S", "%Y/%m/%d-%H:%M:%S", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M:%S", "%d.%m.%Y %H:%M"];
/// The latest time, in milliseconds. It is in the year 2286.
const LATEST: f64 = 1e13;

#[derive(Clone, Copy)]
pub struct CellParser {
    /// How many milliseconds the plain number 1 stands for.
    pub unit: i64,
    pub has_decimal_commas: bool,
}

fn is_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

pub fn is_never(text: &str) -> bool {
    is_any(text, &["None", "Unknown", "NaT"]) || text.parse() == Ok(-1.0)
}

pub fn is_unlimited(text: &str) -> bool {
    const WORDS: [&str; 9] =
        ["UNLIMITED", "INFINITE", "Partition_Limit", "Partition+", "INVALID", "NA", "N/A", "NaN", "null"];
    text.is_empty() || is_never(text) || is_any(text, &WORDS)
}

impl CellParser {
    fn number(&self, text: &str) -> Option<f64> {
        // A comma before three digits may be a thousands separator.
        let with_comma =
            || text.split_once(',').filter(|(_, fraction)| self.has_decimal_commas && fraction.len() != 3);
        let number =
            text.parse().ok().or_else(|| with_comma().and_then(|_| text.replace(',', ".").parse().ok()));
        number.filter(|number: &f64| number.is_finite())
    }

    pub fn whole(&self, text: &str) -> Result<i32, Problem> {
        let fits = |number: &f64| number.fract() == 0.0 && number.abs() <= f64::from(i32::MAX);
        self.number(text)
            .filter(fits)
            .map(|it| it as i32)
            .ok_or("which is not a whole number under 2 billion")
    }

    /// Parses a plain count, or the count of one entry in a TRES list such as `cpu=8,gres/gpu=2,node=1`.
    pub fn count(&self, text: &str, entry: &str) -> Result<u32, Problem> {
        if text.ends_with('+') {
            return Err(TRUNCATED);
        }
        if !text.contains('=') {
            return self.plain_count(text);
        }
        let listed = || text.split(',').filter_map(|entry| entry.split_once('='));
        // Without the total, there may still be entries by type, such as `gres/gpu:v100=2`.
        let mut typed =
            listed().filter(|(name, _)| name.split_once(':').is_some_and(|(name, _)| name == entry));
        match listed().find(|(name, _)| *name == entry) {
            Some((_, total)) => self.plain_count(total),
            None => typed.try_fold(0_u32, |sum, (_, count)| Ok(sum.saturating_add(self.plain_count(count)?))),
        }
    }

    /// Counts the GPUs in a GRES list such as `gpu:v100:4,mic:1`.
    pub fn gpus(&self, text: &str) -> Result<u32, Problem> {
        if text.ends_with('+') {
            return Err(TRUNCATED);
        }
        let mut counts = text.split(',').filter_map(|entry| entry.strip_prefix("gpu:")?.rsplit(':').next());
        counts.try_fold(0_u32, |sum, count| Ok(sum.saturating_add(self.plain_count(count)?)))
    }

    fn plain_count(&self, number: &str) -> Result<u32, Problem> {
        // Slurm abbreviates large counts, such as 2K for 2048.
        let count = match number.strip_suffix('K').and_then(|digits| self.number(digits)) {
            Some(..1.0) => return Err("which is rounded: export it without sacct's --units"),
            Some(thousands) => Some((thousands * 1024.0).round() as i32),
            None => self.whole(number).ok(),
        };
        let count = count.and_then(|count| count.try_into().ok());
        count.ok_or("which is not a number of pods: write a whole number, 0 or more")
    }

    pub fn time(&self, text: &str) -> Result<i64, Problem> {
        if let Some(number) = self.number(text) {
            let millis = Some(number * self.unit as f64).filter(|millis| (0.0..LATEST).contains(millis));
            return millis
                .map(|millis| millis.round() as i64)
                .ok_or("which is out of range: if the trace counts in milliseconds, set unit: 1ms");
        }
        let in_format = || DATE_FORMATS.iter().find_map(|format| DateTime::strptime(format, text).ok());
        let as_utc = || {
            TimeZone::UTC.to_timestamp(text.trim_end_matches(" UTC").parse().ok().or_else(in_format)?).ok()
        };
        let time = text.parse().ok().or_else(as_utc).map(Timestamp::as_millisecond);
        time.filter(|millis| (0..LATEST as i64).contains(millis))
            .ok_or("which is not a time: write a number, or a date such as 2026-06-01 12:00:00")
    }

    pub fn span(&self, text: &str) -> Result<i64, Problem> {
        let millis = self.number(text).map(|number| (number * self.unit as f64).round() as i64);
        let millis = millis.or_else(|| self.slurm_duration(text)).or_else(|| span::parse(text));
        millis
            .filter(|millis| (0..=MAX_SPAN).contains(millis))
            .ok_or("which is not a length of time: write a number, 01:30:00 or 1h30m")
    }

    /// Parses Slurm's formats: `MM:SS`, `HH:MM:SS` and `DAYS-HH[:MM[:SS]]`.
    fn slurm_duration(&self, text: &str) -> Option<i64> {
        let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
        let parts: Vec<_> = days.into_iter().chain(clock.split(':')).collect();
        let units: &[i64] = match (days, parts.len()) {
            (Some(_), ..=4) => &[DAY, HOUR, MINUTE, SECOND],
            (None, 3) => &[HOUR, MINUTE, SECOND],
            (None, 2) => &[MINUTE, SECOND],
            _ => return None,
        };
        let millis =
            |(part, unit): (&&str, &i64)| Some(self.number(part).filter(|it| *it >= 0.0)? * *unit as f64);
        parts.iter().zip(units).map(millis).sum::<Option<f64>>().map(|total| total.round() as i64)
    }
}
