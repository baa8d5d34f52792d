//! Parses the documents of a YAML or JSON file, within limits on nesting and on aliases. Each document has an
//! [`Origin`], so that a message can name the file and the line.

pub mod lenient;
mod source_map;

use std::fmt::Display;
use std::rc::Rc;

use roadstead_api::validation::FieldError;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{Error, ExternalMessageSource, Options};

use self::source_map::File;
use crate::messages::excerpt;
use crate::text;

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

/// Real manifests go about 20 levels deep.
const DEPTH_LIMIT: usize = 64;
/// The most that YAML aliases may add to a file, in values and in bytes of text.
const ALIAS_VALUES: usize = 2_000_000;
const ALIAS_BYTES: usize = 64 << 20;

#[derive(PartialEq, thiserror::Error, Debug)]
enum Problem {
    #[error("it is nested more than {DEPTH_LIMIT} levels deep, which no manifest is")]
    TooDeep,
    #[error("its aliases expand to more than 2 million values or 64 MiB: use fewer aliases")]
    TooManyAliases,
    #[error("it is not valid YAML: {0}")]
    Invalid(String),
}

/// Returns the documents of a file. An error names the file, and the line if there is one.
pub fn read(name: &str, bytes: &[u8]) -> Result<Vec<(Value, Origin)>, String> {
    let text = text::decode(bytes).map_err(|problem| format!("{name}: {problem}"))?;
    let (starts, documents): (_, Vec<Value>) = match json(&text) {
        Some(Ok(documents)) => documents.into_iter().unzip(),
        // YAML's flow style looks like JSON too. If the text is neither, the JSON parser has the more useful error.
        as_json => match (yaml(&text), as_json) {
            (Ok(documents), _) => (Vec::new(), documents),
            (Err((_, problem)), Some(Err(error))) if problem != Problem::TooDeep => {
                return Err(format!("{name}:{}: it is not valid JSON: {error}", error.line()));
            }
            (Err((Some(line), problem)), _) => return Err(format!("{name}:{line}: {problem}")),
            (Err((None, problem)), _) => return Err(format!("{name}: {problem}")),
        },
    };
    if documents.iter().any(|document| is_deeper_than(document, DEPTH_LIMIT)) {
        return Err(format!("{name}: {}", Problem::TooDeep));
    }
    let file = Rc::new(File::new(name, text, starts));
    let first = Origin { file, document: 0, prefix: String::new(), subject: String::new(), stored: false };
    let origins = (0..).map(|document| Origin { document, ..first.clone() });
    Ok(documents.into_iter().zip(origins).collect())
}

/// Parses JSON values, each with the offset at which it starts. Returns `None` if the text does not start like JSON.
fn json(text: &str) -> Option<Result<Vec<(usize, Value)>, serde_json::Error>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let documents = std::iter::from_fn(|| {
        let start = stream.byte_offset();
        Some(stream.next()?.map(|document| (start, document)))
    });
    text.trim_start().starts_with(['{', '[']).then(|| documents.collect())
}

/// Parses the YAML documents that are not empty. An error comes with its line, if it has one.
fn yaml(text: &str) -> Result<Vec<Value>, (Option<u64>, Problem)> {
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, yaml_options(text))
        .map_err(|error| (error.location().map(|at| at.line()), classify(&error)))?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

/// Returns the parser's options. A file's size is limited already, so only nesting and aliases have budgets.
fn yaml_options(text: &str) -> Options {
    let values = 2 * text.len() + ALIAS_VALUES;
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: DEPTH_LIMIT,
            max_events: 2 * values,
            max_nodes: values,
            max_total_scalar_bytes: 2 * text.len() + ALIAS_BYTES,
            max_documents: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: ALIAS_VALUES },
        // With this, a queue called `y` or `no` keeps its name.
        strict_booleans: true,
        with_snippet: false,
    }
}

fn classify(error: &Error) -> Problem {
    let is_nesting_limit = |source: &ExternalMessageSource| matches!(source, ExternalMessageSource::Parser(error) if *error.kind() == ErrorKind::RecursionLimitExceeded);
    match error {
        Error::AliasError { error, .. } | Error::WithSnippet { error, .. } => classify(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => Problem::TooDeep,
        Error::ExternalMessage { source, .. } if is_nesting_limit(source) => Problem::TooDeep,
        Error::Budget { .. }
        | Error::AliasReplayCounterOverflow { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => Problem::TooManyAliases,
        Error::DuplicateMappingKey { key, .. } => {
            let key = excerpt(key.as_deref().unwrap_or_default());
            let fix = if key == "apiVersion" {
                ": put a line of --- between two objects"
            } else {
                ", keep one of them"
            };
            Problem::Invalid(format!("duplicate mapping key: {}{fix}", key.escape_debug()))
        }
        _ => Problem::Invalid(excerpt(&error.to_string())),
    }
}

fn is_deeper_than(value: &Value, levels: usize) -> bool {
    let inside = |child| levels == 0 || is_deeper_than(child, levels - 1);
    match value {
        Value::Object(fields) => fields.values().any(inside),
        Value::Array(items) => items.iter().any(inside),
        _ => false,
    }
}
