//! Kubernetes quantities, stored exactly.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Mul};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub type ResourceList = BTreeMap<String, Quantity>;

const NANOS_PER_UNIT: i128 = 1_000_000_000;
const NANOS_PER_MILLI: i128 = 1_000_000;
const MAX_NANOS: i128 = i64::MAX as i128 * NANOS_PER_UNIT;
/// Each suffix is a thousand times the one before, from a billionth up.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Each suffix is 1024 times the one before.
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An amount such as `500m`, `1.5Gi` or `2e3`.
///
/// As in Kubernetes, anything finer than a billionth is rounded away from zero, and magnitudes are capped
/// at 2^63 - 1. Two quantities are equal if their values are, however they were spelled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    binary: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity: write a number with an optional suffix, such as 2, 500m or 1.5Gi")]
pub struct ParseQuantityError(String);

impl Quantity {
    pub fn from_units(units: i128) -> Self {
        Self::from_nanos(units.saturating_mul(NANOS_PER_UNIT))
    }

    pub fn from_millis(millis: i128) -> Self {
        Self::from_nanos(millis.saturating_mul(NANOS_PER_MILLI))
    }

    /// Returns the quantity nearest to a figure that was never exact, such as an average.
    pub fn from_f64(units: f64) -> Self {
        Self::from_nanos((units * NANOS_PER_UNIT as f64).round() as i128)
    }

    /// Returns an inexact value, which is for ranking and never for counting.
    pub fn to_f64(self) -> f64 {
        self.nanos as f64 / NANOS_PER_UNIT as f64
    }

    fn from_nanos(nanos: i128) -> Self {
        Self { nanos: nanos.clamp(-MAX_NANOS, MAX_NANOS), binary: false }
    }

    /// Returns the same value, to be formatted with `Ki`, `Mi` and so on where that is shorter.
    pub fn as_bytes(self) -> Self {
        Self { binary: true, ..self }
    }

    pub fn ceil_units(self) -> i128 {
        -(-self.nanos).div_euclid(NANOS_PER_UNIT)
    }

    pub fn ceil_millis(self) -> i128 {
        -(-self.nanos).div_euclid(NANOS_PER_MILLI)
    }

    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }

    fn binary_text(self) -> Option<String> {
        let whole = (self.nanos % NANOS_PER_UNIT == 0).then_some(self.nanos / NANOS_PER_UNIT)?;
        let (mantissa, steps) = factor_out(whole, 1024, BINARY_SUFFIXES.len());
        Some(format!("{mantissa}{}", BINARY_SUFFIXES[steps.checked_sub(1)?]))
    }
}

/// Divides by `base` as often as it goes evenly, up to `max_steps` times.
fn factor_out(mut value: i128, base: i128, max_steps: usize) -> (i128, usize) {
    let mut steps = 0;
    while steps < max_steps && value % base == 0 {
        value /= base;
        steps += 1;
    }
    (value, steps)
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.pad("0");
        }
        let (mantissa, steps) = factor_out(self.nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
        let decimal = format!("{mantissa}{}", DECIMAL_SUFFIXES[steps]);
        let binary = self.binary_text().filter(|text| self.binary && text.len() <= decimal.len());
        f.pad(&binary.unwrap_or(decimal))
    }
}

impl FromStr for Quantity {
    type Err = ParseQuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text.trim()).ok_or_else(|| ParseQuantityError(text.chars().take(64).collect()))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let suffix_at = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(suffix_at);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let (power_of_two, power_of_ten) = parse_suffix(suffix)?;

    // The mantissa is kept as decimal digits, because it may be longer than any integer type.
    let mut digits: Vec<u8> = whole.bytes().chain(fraction.bytes()).rev().map(|byte| byte - b'0').collect();
    multiply(&mut digits, 1 << power_of_two);
    let magnitude = shift_rounding_up(&digits, power_of_ten + 9 - i64::try_from(fraction.len()).ok()?);
    let nanos = if text.starts_with('-') { -magnitude } else { magnitude };
    Some(Quantity { binary: power_of_two > 0, ..Quantity::from_nanos(nanos) })
}

/// Returns the powers of two and of ten that a suffix stands for.
fn parse_suffix(suffix: &str) -> Option<(u32, i64)> {
    if let Some((_, power)) = BINARY_SUFFIXES.into_iter().zip(1..).find(|(known, _)| *known == suffix) {
        return Some((10 * power, 0));
    }
    if let Some((_, power)) = DECIMAL_SUFFIXES.into_iter().zip(-3..).find(|(known, _)| *known == suffix) {
        return Some((0, 3 * power));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((0, exponent.into()))
}

/// Multiplies decimal `digits`, which start with the least significant.
fn multiply(digits: &mut Vec<u8>, factor: u128) {
    let mut carry = 0;
    for digit in digits.iter_mut() {
        carry += u128::from(*digit) * factor;
        *digit = (carry % 10) as u8;
        carry /= 10;
    }
    while carry > 0 {
        digits.push((carry % 10) as u8);
        carry /= 10;
    }
}

/// Returns `digits` times ten to the `power`, rounded up and saturating.
fn shift_rounding_up(digits: &[u8], power: i64) -> i128 {
    let dropped = usize::try_from(-power).unwrap_or(0).min(digits.len());
    let (below, kept) = digits.split_at(dropped);
    let value =
        kept.iter().rev().fold(0_i128, |sum, &digit| sum.saturating_mul(10).saturating_add(digit.into()));
    let scale = 10_i128.saturating_pow(power.clamp(0, 40) as u32);
    value.saturating_mul(scale).saturating_add(below.iter().any(|&digit| digit != 0).into())
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { binary: self.binary || other.binary, ..Self::from_nanos(self.nanos + other.nanos) }
    }
}

impl Mul for Quantity {
    type Output = Self;

    /// Multiplies, and rounds anything finer than a billionth away from zero.
    fn mul(self, other: Self) -> Self {
        let (one, another) = (self.nanos.abs(), other.nanos.abs());
        let of_units = (one / NANOS_PER_UNIT).saturating_mul(another);
        let of_fraction = (one % NANOS_PER_UNIT * another + NANOS_PER_UNIT - 1) / NANOS_PER_UNIT;
        Self::from_nanos(of_units.saturating_add(of_fraction) * self.nanos.signum() * other.nanos.signum())
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(QuantityVisitor)
    }
}

struct QuantityVisitor;

impl de::Visitor<'_> for QuantityVisitor {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity, such as 2, 500m or 1.5Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, units: i64) -> Result<Quantity, E> {
        Ok(Quantity::from_units(units.into()))
    }

    fn visit_u64<E: de::Error>(self, units: u64) -> Result<Quantity, E> {
        Ok(Quantity::from_units(units.into()))
    }

    /// Parses the shortest decimal that reads back as this float, which is what its author typed.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&format!("{number:e}"))
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_is_exact() {
        for (text, nanos) in [
            ("0", 0),
            ("+1", NANOS_PER_UNIT),
            ("-1.5", -1_500_000_000),
            ("5.", 5 * NANOS_PER_UNIT),
            (".5", 500_000_000),
            ("007", 7 * NANOS_PER_UNIT),
            ("3n", 3),
            ("3u", 3_000),
            ("100m", 100_000_000),
            ("2k", 2_000 * NANOS_PER_UNIT),
            ("1E", 10_i128.pow(27)),
            ("1E3", 1_000 * NANOS_PER_UNIT),
            ("12e-2", 120_000_000),
            ("1e+2", 100 * NANOS_PER_UNIT),
            ("1.1Gi", 1_181_116_006_400_000_000),
            ("0.5Ki", 512 * NANOS_PER_UNIT),
            ("7Ei", (7 << 60) * NANOS_PER_UNIT),
            ("9007199254740993", 9_007_199_254_740_993 * NANOS_PER_UNIT),
            ("1.00000000000000000000000000000000000000000000000", NANOS_PER_UNIT),
        ] {
            assert_eq!(quantity(text).nanos, nanos, "{text}");
        }
    }

    #[test]
    fn a_quantity_that_is_too_fine_rounds_away_from_zero() {
        assert_eq!(quantity("0.1n").nanos, 1);
        assert_eq!(quantity("-1e-2000000000").nanos, -1);
        assert_eq!(quantity("1.00000000000000000000000000000000000000000000001").nanos, NANOS_PER_UNIT + 1);
        assert_eq!(quantity("1.1Gi").ceil_units(), 1_181_116_007);
        assert_eq!(quantity("100u").ceil_millis(), 1);
    }

    #[test]
    fn a_quantity_that_is_too_large_is_capped() {
        for text in ["8Ei", "1e2000000000", &"9".repeat(500)] {
            assert_eq!(quantity(text).ceil_units(), i64::MAX.into(), "{text}");
        }
        assert_eq!(quantity("0e2000000000").nanos, 0);
    }

    #[test]
    fn products_are_exact() {
        for (one, other, product) in [
            ("0.1", "30", "3"),
            ("1.5Gi", "-2", "-3Gi"),
            ("1n", "0.5", "1n"),
            ("7Ei", "7Ei", "8Ei"),
            ("0", "7Ei", "0"),
        ] {
            assert_eq!(quantity(one) * quantity(other), quantity(product), "{one} × {other}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in
            ["", ".", "-", "Gi", "1K", "1ki", "1GB", "1.2.3", "1 Gi", "1e", "1e1.5", "--1", "1,5", "٣"]
        {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_quantity_is_formatted_as_kubernetes_formats_it() {
        for (text, shown) in [
            ("0Gi", "0"),
            ("1.5", "1500m"),
            ("2000", "2k"),
            ("1024", "1024"),
            ("1.5Gi", "1536Mi"),
            ("1e3", "1k"),
        ] {
            assert_eq!(quantity(text).to_string(), shown);
        }
        assert_eq!(quantity("11G").as_bytes().to_string(), "11G");
        assert_eq!(Quantity::from_units(3 << 30).as_bytes().to_string(), "3Gi");
    }

    #[test]
    fn json_numbers_read_as_they_were_typed() {
        for text in ["0.1", "3", "-3", "1e3", "9007199254740993"] {
            assert_eq!(serde_json::from_str::<Quantity>(text).unwrap(), quantity(text));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn formatting_and_parsing_changes_nothing(
            value: i64,
            scale in 0_u32..10,
            doublings in 0_u32..40,
            binary: bool,
        ) {
            let nanos = (i128::from(value >> doublings) << doublings) * 10_i128.pow(scale);
            let original = Quantity { binary, ..Quantity::from_nanos(nanos) };
            prop_assert_eq!(quantity(&original.to_string()), original);
        }

        #[test]
        fn no_text_panics(text in "[-+0-9.eEiKmé ]{0,60}") {
            if let Ok(read) = text.parse::<Quantity>() {
                prop_assert!(read.nanos.abs() <= MAX_NANOS);
            }
        }
    }
}
