//! The units of the calendar, and time zones, for budgets and reservations.

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validation::FieldErrors;

/// The time zone of this IANA name, or UTC if there is no name.
pub fn time_zone(name: Option<&str>) -> Option<TimeZone> {
    name.map_or(Some(TimeZone::UTC), |name| TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()))
}

pub(super) fn check_time_zone(name: Option<&str>, errors: &mut FieldErrors) {
    if time_zone(name).is_none() {
        errors.add("spec.timeZone", "is not known: write a name such as Europe/Zurich or UTC");
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Period {
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Repeat {
    Daily,
    Weekly,
    Monthly,
}
