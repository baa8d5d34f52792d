//! Warns of submission times that are valid one by one, but look wrong together.

use std::ops::Range;

use roadstead_model::messages::counted;

use super::Row;
use crate::simulator::span::{DAY, SECOND, format_span};

/// A spreadsheet's serial numbers for the days from 1995 to 2063, when they are read as seconds.
const SERIAL_DATES: Range<i64> = 34_700 * SECOND..59_900 * SECOND;

pub fn check_times(rows: &[Row]) -> Option<String> {
    let mut times: Vec<_> = rows.iter().map(|row| row.submitted).collect();
    times.sort_unstable();
    let (first, last) = (*times.first()?, *times.last()?);
    let has_fractions = times.iter().any(|time| time % SECOND != 0);
    if SERIAL_DATES.contains(&first) && last - first < 1000 * SECOND && has_fractions {
        let advice = "if they are a spreadsheet's days, save them as dates such as 2026-06-01 12:00:00";
        return Some(format!("its times of submission are read as seconds: {advice}"));
    }
    // A single time of 0 among dates would stretch the simulation over decades.
    let (gap, before) = times.windows(2).map(|pair| pair[1] - pair[0]).zip(1..).max()?;
    (gap > 30 * DAY && gap / 10 > last - first - gap).then(|| {
        let (gap, before) = (format_span(gap), counted(before, "job"));
        format!("nothing is submitted for {gap} after the earliest {before}: check those times")
    })
}
