//! Reading a value as a type: strict about the names of fields, and lenient about quotes.
//!
//! Where the type wants text and finds a number, or wants a boolean and finds `yes`, the value is mended in
//! place, so that whatever reads it afterwards sees a clean manifest.

use std::cell::Cell;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::{Error, Value};

use super::Fault;
use crate::messages::excerpt;
use crate::spelling::nearest;
use crate::text::plainly;

/// Reads the value that stands at `path`. Unless it is `strict`, unknown fields are passed over.
pub fn read<T: DeserializeOwned>(value: &mut Value, path: &str, strict: bool) -> Result<T, Fault> {
    let unknown = Cell::new(None);
    serde_path_to_error::deserialize(Lenient { value, unknown: strict.then_some(&unknown) }).map_err(
        |error| {
            let inside = Some(error.path().to_string()).filter(|inside| inside != ".");
            let steps = [Some(path.to_owned()).filter(|path| !path.is_empty()), inside, unknown.take()];
            let field = steps.into_iter().flatten().collect::<Vec<_>>().join(".");
            Fault::new(field, plainly(&excerpt(&error.inner().to_string())))
        },
    )
}

struct Lenient<'a> {
    value: &'a mut Value,
    /// Where to leave the name of an unknown field, which is no part of the error's path.
    unknown: Option<&'a Cell<Option<String>>>,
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
            return Err(Error::custom(format!(
                "expected fields here, such as {}",
                known.first().unwrap_or(&"name")
            )));
        };
        if let Some((slot, name)) =
            self.unknown.zip(fields.keys().find(|name| !known.contains(&name.as_str())))
        {
            slot.set(Some(name.clone()));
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
        self.deserialize_any(visitor)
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
        self.deserialize_any(visitor)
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
        if !self.value.is_string() {
            return Err(Error::custom(format!("expected one of {}", variants.join(", "))));
        }
        (&*self.value).deserialize_enum(name, variants, visitor)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i128 u8 u16 u32 u64 u128 f32 f64 char bytes byte_buf unit unit_struct seq tuple
        tuple_struct map identifier ignored_any
    }
}
