//! Finds the line of a field. That takes a second parse of the file, which is done only if the file has a problem.

use std::cell::OnceCell;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::yaml_options;

pub struct File {
    pub name: String,
    text: String,
    /// The offset of each document, if the file is JSON. The YAML parser cannot tell where JSON documents end.
    json_starts: Vec<usize>,
    /// The outline of each document, with the number of lines before the text that it was parsed from.
    outlines: OnceCell<Vec<(u64, Spanned<Outline>)>>,
}

/// The structure of a value without its scalars: the key or index, the line and the outline of each member.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

impl File {
    pub fn new(name: &str, text: String, json_starts: Vec<usize>) -> Self {
        Self { name: name.into(), text, json_starts, outlines: OnceCell::new() }
    }

    /// Returns the line of a path such as `spec.podSets[0].count`, or of as much of the path as the document has.
    pub fn line_of(&self, document: usize, mut path: &str) -> Option<u64> {
        let (lines_before, root) = self.outlines.get_or_init(|| self.read_outlines()).get(document)?;
        let (mut line, mut outline) = (root.referenced.line(), &root.value);
        loop {
            let steps =
                outline.0.iter().filter_map(|(key, line, inner)| Some((strip_key(key, path)?, *line, inner)));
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

/// Returns the rest of a path that begins with `.key` or `[key]`. A key may contain dots.
fn strip_key<'p>(key: &str, path: &'p str) -> Option<&'p str> {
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
