//! Instants and durations as Kubernetes spells them.

use std::borrow::Cow;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An instant, to the second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Timestamp")]
#[schemars(with = "String", extend("format" = "date-time"))]
pub struct Time(Timestamp);

impl From<Timestamp> for Time {
    fn from(instant: Timestamp) -> Self {
        Self(Timestamp::from_second(instant.as_second()).unwrap_or(instant))
    }
}

impl From<Time> for Timestamp {
    fn from(time: Time) -> Self {
        time.0
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A length of time that is not negative, such as `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duration(pub SignedDuration);

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format!("{:#}", self.0).replace(' ', ""))
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let parsed = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok() };
        parsed.filter(|length| !length.is_negative()).map(Self).ok_or_else(|| {
            de::Error::custom(format!(
                "{text:?} is not a duration: write it with a unit of h, m or s, such as 30s, 1h30m or 48h"
            ))
        })
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    /// Allows only what is sure to parse: each unit once, the largest first, and a fraction only on the last.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let (whole, any) = ("[0-9]{1,6}", r"[0-9]{1,6}(\.[0-9]{1,6})?");
        let pattern = format!("^(0|{any}h|({whole}h)?{any}m|({whole}h)?({whole}m)?{any}s)$");
        let rule = format!("self.matches(r'{pattern}')");
        let message = "write it in hours, minutes and seconds, such as 90s, 15m or 1h30m";
        json_schema!({
            "type": "string",
            "maxLength": 64,
            "x-kubernetes-validations": [{"rule": rule, "message": message}],
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn times_drop_their_fraction_and_zone() {
        let time: Time = from_value(json!("2026-06-01T14:00:00.75+02:00")).unwrap();
        assert_eq!(json!(time), json!("2026-06-01T12:00:00Z"));
    }

    #[test]
    fn durations_need_a_unit() {
        for (text, seconds) in [("0", 0), ("20s", 20), ("1h30m", 5400), ("1.5h", 5400), ("15m0s", 900)] {
            assert_eq!(from_value::<Duration>(json!(text)).unwrap().0.as_secs(), seconds);
        }
        for text in ["15", "-1m", "soon", ""] {
            assert!(from_value::<Duration>(json!(text)).is_err(), "{text}");
        }
    }
}
