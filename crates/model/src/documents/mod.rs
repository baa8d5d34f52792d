//! The documents of a YAML or JSON file. Each knows where it was read, so that a message can name the file and line.

pub mod lenient;
mod source_map;
mod yaml;

use std::fmt::Display;
use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use self::source_map::File;
use crate::messages::excerpt;

/// Where an object was read.
#[derive(Clone)]
pub struct Origin {
    file: Rc<File>,
    document: usize,
    /// Its path in the document, such as `items[3].`, if it is part of a list.
    prefix: String,
    /// Its kind and name, as far as they are known.
    subject: String,
    /// Whether it has been through an API server, which may be newer than we are.
    pub stored: bool,
}

impl Origin {
    /// Reads a value that stands at `path`, with no unknown fields.
    pub fn read<T: DeserializeOwned>(&self, value: &mut Value, path: &str) -> Result<T, String> {
        lenient::read(value, path, true).map_err(|Fault { field, problem }| self.about(&field, problem))
    }

    /// That of a manifest which stands at `path` inside this one.
    pub fn inside(&self, path: &str) -> Self {
        Self { prefix: format!("{}{path}.", self.prefix), ..self.clone() }
    }

    /// Returns this origin for the object with the kind and name in `subject`.
    pub fn of_object(&self, subject: String, stored: bool) -> Self {
        Self { subject, stored, ..self.clone() }
    }

    /// A message about one of its fields, or about all of it if `field` is empty.
    pub fn about(&self, field: &str, problem: impl Display) -> String {
        let line = self.file.line_of(self.document, &format!("{}{field}", self.prefix));
        let place = line.map_or_else(|| self.file.name.clone(), |line| format!("{}:{line}", self.file.name));
        let parts = [place, self.subject.clone(), excerpt(field), problem.to_string()];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
    }
}

/// What is wrong with one field.
pub struct Fault {
    pub field: String,
    pub problem: String,
}

impl Fault {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }
}

/// The documents of a file. An error names the file, and the line if there is one.
pub fn read(name: &str, bytes: &[u8]) -> Result<Vec<(Value, Origin)>, String> {
    let (file, values) = yaml::read(name, bytes)?;
    let file = Rc::new(file);
    let origin = |document| {
        let (prefix, subject) = Default::default();
        Origin { file: file.clone(), document, prefix, subject, stored: false }
    };
    Ok(values.into_iter().zip((0..).map(origin)).collect())
}
