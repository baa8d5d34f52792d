//! A compact map, for the few labels or amounts that each of very many objects has.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use litemap::LiteMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

/// A map that is stored as a sorted list, since a `BTreeMap`'s first node alone takes over 500 bytes. Unlike a bare
/// [`LiteMap`], it is serialized as a JSON object even when it is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(from = "BTreeMap<String, V>")]
#[schemars(inline, with = "BTreeMap<String, V>")]
pub struct SmallMap<V = String>(LiteMap<String, V>);

impl<V> SmallMap<V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<V> Deref for SmallMap<V> {
    type Target = LiteMap<String, V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<V> DerefMut for SmallMap<V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<V> FromIterator<(String, V)> for SmallMap<V> {
    fn from_iter<I: IntoIterator<Item = (String, V)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<V> From<BTreeMap<String, V>> for SmallMap<V> {
    fn from(entries: BTreeMap<String, V>) -> Self {
        entries.into_iter().collect()
    }
}

impl<V> From<SmallMap<V>> for BTreeMap<String, V> {
    fn from(SmallMap(entries): SmallMap<V>) -> Self {
        entries.into_iter().collect()
    }
}

impl<'a, V> IntoIterator for &'a SmallMap<V> {
    type Item = (&'a String, &'a V);
    type IntoIter = <&'a LiteMap<String, V> as IntoIterator>::IntoIter;

    fn into_iter(self) -> Self::IntoIter {
        (&self.0).into_iter()
    }
}

impl<V: Serialize> Serialize for SmallMap<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_is_a_json_object_even_when_empty() {
        for (read, written) in [("{}", "{}"), (r#"{"b":"1","a":"2"}"#, r#"{"a":"2","b":"1"}"#)] {
            let map: SmallMap = serde_json::from_str(read).unwrap();
            assert_eq!(serde_json::to_string(&map).unwrap(), written);
        }
    }
}
