//! Lengths of virtual time, which are counted in milliseconds.

use jiff::SpanRelativeTo;
use roadstead_model::messages::excerpt;
use serde::Deserialize;

pub const SECOND: i64 = 1000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
/// No span is longer, so that no sum of them overflows.
pub const MAX_SPAN: i64 = 36_500 * DAY;

/// A length of time, written as `90s`, `1h30m` or `14d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub i64);

/// One span, or a minimum and a maximum with a dash between them.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct SpanRange(pub i64, pub i64);

pub fn parse(text: &str) -> Option<i64> {
    let span = if text == "0" { jiff::Span::new() } else { text.parse().ok()? };
    let millis = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_millis();
    i64::try_from(millis).ok().filter(|millis| (0..=MAX_SPAN).contains(millis))
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let advice = "write it with a unit, such as 90s, 1h30m or 14d, and keep it under 100 years";
        parse(text.trim())
            .map(Self)
            .ok_or_else(|| format!("{:?} is not a length of time: {advice}", excerpt(&text)))
    }
}

impl TryFrom<String> for SpanRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (min, max) =
            text.split_once(['-', '–']).filter(|(min, _)| !min.is_empty()).unwrap_or((&text, &text));
        match (Span::try_from(min.to_owned())?.0, Span::try_from(max.to_owned())?.0) {
            (min, max) if min == max || (1..max).contains(&min) => Ok(Self(min, max)),
            _ => Err("a range goes from above 0 upwards, such as 10m-2h".into()),
        }
    }
}

/// Formats a length of time in its two largest units, such as `3h05m`.
pub fn format_span(millis: i64) -> String {
    match millis.saturating_add(SECOND / 2) / SECOND {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}
