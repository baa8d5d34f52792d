//! The documents of a YAML or JSON file. Each has an [`Origin`], so that a message can name the file and the line.

pub mod lenient;
mod source_map;
mod yaml;

use std::fmt::Display;
use std::rc::Rc;

use roadstead_api::validation::FieldError;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::source_map::File;
use crate::messages::excerpt;

/// Where an object was read.
#[derive(Clone)]
pub struct Origin {
    file: Rc<File>,
    document: usize,
    /// The object's path in the document, such as `items[3].`, if the object is part of a list.
    prefix: String,
    /// The object's kind and name, as far as they are known.
    subject: String,
    /// True if the object comes from an API server, which may know fields that Roadstead does not.
    pub stored: bool,
}

impl Origin {
    /// Reads the value that is at `path` in the object. Unknown fields are an error.
    pub fn read<T: DeserializeOwned>(&self, value: &mut Value, path: &str) -> Result<T, String> {
        lenient::read(value, path, true)
            .map_err(|FieldError { field, problem }| self.message(&field, problem))
    }

    /// Returns the origin of a manifest that is at `path` inside this object.
    pub fn inside(&self, path: &str) -> Self {
        Self { prefix: format!("{}{path}.", self.prefix), ..self.clone() }
    }

    /// Returns this origin for the object with the kind and name in `subject`.
    pub fn of_object(&self, subject: String, stored: bool) -> Self {
        Self { subject, stored, ..self.clone() }
    }

    /// Returns a message about one field of the object, or about the whole object if `field` is empty.
    pub fn message(&self, field: &str, problem: impl Display) -> String {
        let line = self.file.line_of(self.document, &format!("{}{field}", self.prefix));
        let place = line.map_or_else(|| self.file.name.clone(), |line| format!("{}:{line}", self.file.name));
        let parts = [place, self.subject.clone(), excerpt(field), problem.to_string()];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
    }
}

/// Returns the documents of a file. An error names the file, and the line if there is one.
pub fn read(name: &str, bytes: &[u8]) -> Result<Vec<(Value, Origin)>, String> {
    let (file, values) = yaml::read(name, bytes)?;
    let file = Rc::new(file);
    let origin = |document| {
        let (prefix, subject) = Default::default();
        Origin { file: file.clone(), document, prefix, subject, stored: false }
    };
    Ok(values.into_iter().zip((0..).map(origin)).collect())
}
