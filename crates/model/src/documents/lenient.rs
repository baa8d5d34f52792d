//! Reads a JSON value as a Rust type, strictly for the names of fields and leniently for quotes.
//!
//! Where the type wants text and finds a number, or wants a boolean and finds `yes`, the value is repaired in place. So
//! whatever reads the value afterwards sees a clean manifest.

use std::cell::Cell;

use roadstead_api::validation::FieldError;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Unexpected, Visitor};
use serde_json::{Error, Value};

use crate::messages::excerpt;
use crate::spelling::nearest;

/// Reads the value that is at `path` in its manifest. Unknown fields are an error only if `strict` is true.
pub fn read<T: DeserializeOwned>(value: &mut Value, path: &str, strict: bool) -> Result<T, FieldError> {
    let unknown = Cell::new(None);
    let deserializer = Lenient { value, unknown: strict.then_some(&unknown) };
    serde_path_to_error::deserialize(deserializer).map_err(|error| {
        let inside = Some(error.path().to_string()).filter(|inside| inside != ".");
        let steps = [Some(path.to_owned()).filter(|path| !path.is_empty()), inside, unknown.take()];
        let field = steps.into_iter().flatten().collect::<Vec<_>>().join(".");
        FieldError::new(field, excerpt(&error.inner().to_string()))
    })
}

struct Lenient<'a> {
    value: &'a mut Value,
    /// Receives the name of an unknown field, which the error's path lacks. It is `None` unless reading is strict.
    unknown: Option<&'a Cell<Option<String>>>,
}

impl<'de> Lenient<'de> {
    /// Hands the value to `visitor`. If the visitor refuses it, says what was `expected` without Rust's type names.
    fn expect<V: Visitor<'de>>(self, expected: &str, visitor: V) -> Result<V::Value, Error> {
        let value = &*self.value;
        value.deserialize_any(visitor).map_err(|_| match value {
            Value::Array(_) => Error::invalid_type(Unexpected::Other("list"), &expected),
            Value::Object(_) => Error::invalid_type(Unexpected::Map, &expected),
            Value::Number(_) => Error::invalid_value(Unexpected::Other(&value.to_string()), &expected),
            _ => Error::invalid_type(Unexpected::Other(&value.to_string()), &expected),
        })
    }
}

/// Declares the `Deserializer` methods for numbers that need no repair.
macro_rules! numbers {
    ($($method:ident: $expected:literal),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.expect($expected, visitor)
        }
    )*};
}

impl<'de> IntoDeserializer<'de, Error> for Lenient<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let inner = |value| Lenient { value, unknown: self.unknown };
        match self.value {
            Value::Object(fields) => visitor.visit_map(MapDeserializer::new(
                fields.iter_mut().map(|(key, value)| (key.as_str(), inner(value))),
            )),
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.iter_mut().map(inner))),
            scalar => (&*scalar).deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Some(fields) = self.value.as_object() else {
            let example = known.first().unwrap_or(&"name");
            return Err(Error::custom(format!("expected fields here, such as {example}")));
        };
        if let Some(unknown) = self.unknown
            && let Some(name) = fields.keys().find(|name| !known.contains(&name.as_str()))
        {
            unknown.set(Some(name.clone()));
            return Err(Error::custom(match nearest(name, known.iter().copied()) {
                Some(meant) => format!("unknown field: did you mean {meant:?}?"),
                None => "unknown field: check its indentation, or remove it".into(),
            }));
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_number() || self.value.is_boolean() {
            *self.value = self.value.to_string().into();
        }
        if self.value.is_array() { self.expect("a string", visitor) } else { self.deserialize_any(visitor) }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value.as_str().map(str::to_lowercase).as_deref() {
            Some("true" | "yes" | "y" | "on") => *self.value = true.into(),
            Some("false" | "no" | "n" | "off") => *self.value = false.into(),
            _ => {}
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_i64(visitor)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let whole = self.value.as_f64().filter(|number| self.value.is_f64() && number.fract() == 0.0);
        if let Some(whole) = whole.filter(|whole| whole.abs() < 1e15) {
            *self.value = (whole as i64).into();
        }
        self.expect("a whole number", visitor)
    }

    numbers!(
    deserialize_u16: "a whole number from 0 to 65535",
            deserialize_u32: "a whole number, 0 or more",
            deserialize_f64: "a number"
        );

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_array() { self.deserialize_any(visitor) } else { self.expect("a list", visitor) }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let value = &*self.value;
        let refusal =
            || Error::custom(format!("unknown value {value}, expected one of {}", variants.join(", ")));
        if !value.is_string() {
            return Err(refusal());
        }
        value.deserialize_enum(name, variants, visitor).map_err(|_| refusal())
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i128 u8 u64 u128 f32 char bytes byte_buf unit unit_struct tuple tuple_struct map identifier ignored_any
    }
}
