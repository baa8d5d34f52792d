//! The line on which a field stands. A file is read for this a second time, and only if it has a problem.

use std::cell::OnceCell;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::yaml::yaml_options;

pub struct File {
    pub name: String,
    text: String,
    /// Where each document starts, if they are JSON, which has no separator that YAML knows.
    json_starts: Vec<usize>,
    /// Each with the number of lines before the text from which it was read.
    outlines: OnceCell<Vec<(u64, Spanned<Outline>)>>,
}

/// A value, less its scalars. Each member has its key or index, and its line.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

impl File {
    pub fn new(name: &str, text: String, json_starts: Vec<usize>) -> Self {
        Self { name: name.into(), text, json_starts, outlines: OnceCell::new() }
    }

    /// The line of as much of a path, such as `spec.podSets[0].count`, as the document has.
    pub fn line_of(&self, document: usize, mut path: &str) -> Option<u64> {
        let (lines_before, root) = self.outlines.get_or_init(|| self.read_outlines()).get(document)?;
        let (mut line, mut outline) = (root.referenced.line(), &root.value);
        loop {
            let steps =
                outline.0.iter().filter_map(|(key, line, inner)| Some((after(key, path)?, *line, inner)));
            let Some(step) = steps.min_by_key(|(rest, ..)| rest.len()) else {
                return Some(lines_before + line);
            };
            (path, line, outline) = step;
        }
    }

    fn read_outlines(&self) -> Vec<(u64, Spanned<Outline>)> {
        let ends = self.json_starts.iter().skip(1).copied().chain([self.text.len()]);
        let (mut outlines, mut start, mut lines_before) = (Vec::new(), 0, 0);
        for end in ends {
            let part = &self.text[start..end];
            let Ok(read) = serde_saphyr::from_multiple_with_options(part, yaml_options(part)) else { break };
            outlines.extend(read.into_iter().map(|outline| (lines_before, outline)));
            (start, lines_before) = (end, lines_before + part.matches('\n').count() as u64);
        }
        outlines
    }
}

/// What is left of a path that begins with this key, as `.key` or `[key]`. Keys may have dots of their own.
fn after<'p>(key: &str, path: &'p str) -> Option<&'p str> {
    let path = path.strip_prefix('.').unwrap_or(path);
    match path.strip_prefix('[') {
        Some(inside) => inside.strip_prefix(key)?.strip_prefix(']'),
        None => path.strip_prefix(key).filter(|rest| rest.is_empty() || rest.starts_with(['.', '['])),
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! skip_scalars {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E: Error>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    skip_scalars!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((self.0.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, inner)) = fields.next_entry::<Spanned<String>, Self>()? {
            self.0.push((key.value, key.referenced.line(), inner));
        }
        Ok(self)
    }
}
