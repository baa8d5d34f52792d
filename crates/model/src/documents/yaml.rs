//! From the bytes of a file to its documents, within limits.

use roadstead_api::validation::without_position;
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, Options};

use super::source_map::File;
use crate::messages::excerpt;
use crate::text;

/// Real manifests go about 20 levels deep.
const DEPTH_LIMIT: usize = 64;
/// What YAML aliases may add to a file: values, and bytes of text.
const ALIAS_VALUES: usize = 2_000_000;
const ALIAS_BYTES: usize = 64 << 20;

/// An error names the file, and the line if there is one.
pub fn read(name: &str, bytes: &[u8]) -> Result<(File, Vec<Value>), String> {
    let text = text::decode(bytes).map_err(|problem| format!("{name}: {problem}"))?;
    let (starts, documents) = match json(&text) {
        Some(Ok(documents)) => documents.into_iter().unzip(),
        // Flow style looks like JSON too. If it is neither, the JSON reader has the better things to say.
        Some(Err(error)) => (Vec::new(), yaml(name, &text).map_err(|_| explain_json(name, &error))?),
        None => (Vec::new(), yaml(name, &text)?),
    };
    if documents.iter().any(|document| is_deeper_than(document, DEPTH_LIMIT)) {
        return Err(format!("{name}: {}", too_deep()));
    }
    Ok((File::new(name, text, starts), documents))
}

/// One or more objects, each with the offset at which it starts.
fn json(text: &str) -> Option<Result<Vec<(usize, Value)>, serde_json::Error>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let documents = std::iter::from_fn(|| {
        let start = stream.byte_offset();
        Some(stream.next()?.map(|document| (start, document)))
    });
    text.trim_start().starts_with(['{', '[']).then(|| documents.collect())
}

fn explain_json(name: &str, error: &serde_json::Error) -> String {
    let problem = without_position(&error.to_string()).replace("recursion limit exceeded", &too_deep());
    format!("{name}:{}: it is not valid JSON: {problem}", error.line())
}

fn yaml(name: &str, text: &str) -> Result<Vec<Value>, String> {
    let documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, yaml_options(text)).map_err(|error| {
            let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
            format!("{name}{line}: {}", explain_yaml(error.without_snippet()))
        })?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

/// The file's size is limited already, so the only budgets are for nesting and for what aliases add.
pub fn yaml_options(text: &str) -> Options {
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
        // So that a queue called `y` or `no` keeps its name.
        strict_booleans: true,
        with_snippet: false,
    }
}

fn explain_yaml(error: &Error) -> String {
    let problem = error.to_string();
    let aliases = "its aliases expand to more than 2 million values or 64 MiB: write less through them";
    match error {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        _ if problem.contains("recursion limit") || problem.contains("Depth {") => too_deep(),
        _ if problem.contains("budget breached") || problem.contains("alias replay") => aliases.into(),
        _ => format!("it is not valid YAML: {}", text::plainly(&excerpt(without_position(&problem)))),
    }
}

fn too_deep() -> String {
    format!("it is nested more than {DEPTH_LIMIT} levels deep, which no manifest is")
}

fn is_deeper_than(value: &Value, levels: usize) -> bool {
    let inside = |child| levels == 0 || is_deeper_than(child, levels - 1);
    match value {
        Value::Object(fields) => fields.values().any(inside),
        Value::Array(items) => items.iter().any(inside),
        _ => false,
    }
}
