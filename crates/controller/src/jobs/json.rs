//! Reads and edits a job's raw JSON, by pointer or by a JobKind's field paths and tests. No unexpected shape panics.

use jiff::Timestamp;
use roadstead_api::job_kind::{EVERY, FieldPath, FieldTest};
use roadstead_api::time::Time;
use roadstead_api::validation::FieldError;
use serde_json::{Map, Value, json};

pub const LABELS: &str = "/metadata/labels";
pub const ANNOTATIONS: &str = "/metadata/annotations";

/// Sets a field, and creates any parent objects that are missing.
pub fn set(root: &mut Value, pointer: &str, value: impl Into<Value>) {
    let Some((parent, field)) = pointer.rsplit_once('/') else { return };
    if !root.pointer(parent).is_some_and(Value::is_object) {
        set(root, parent, Map::new());
    }
    if let Some(object) = root.pointer_mut(parent).and_then(Value::as_object_mut) {
        object.insert(unescape(field), value.into());
    }
}

pub fn remove(root: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, field) = pointer.rsplit_once('/')?;
    root.pointer_mut(parent)?.as_object_mut()?.remove(&unescape(field))
}

pub fn set_or_remove(root: &mut Value, pointer: &str, value: Option<impl Into<Value>>) {
    match value {
        Some(value) => set(root, pointer, value),
        None => drop(remove(root, pointer)),
    }
}

/// Removes an entry of a map. An emptied map is removed too, as the API server would remove it.
pub fn remove_entry(root: &mut Value, map: &str, key: &str) {
    remove(root, &entry(map, key));
    if root.pointer(map).and_then(Value::as_object).is_some_and(Map::is_empty) {
        remove(root, map);
    }
}

/// Returns the pointer to an entry of a map. The key may have slashes.
pub fn entry(map: &str, key: &str) -> String {
    format!("{map}/{}", key.replace('~', "~0").replace('/', "~1"))
}

fn unescape(field: &str) -> String {
    field.replace("~1", "/").replace("~0", "~")
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn pointer(path: &FieldPath) -> String {
    path.steps().flat_map(|step| ["/", step]).collect()
}

/// Returns a JSON pointer as people write it, such as `spec.roles[0].template`.
pub fn field_name(pointer: &str) -> String {
    let format_step =
        |step: &str| if step.parse::<usize>().is_ok() { format!("[{step}]") } else { format!(".{step}") };
    pointer.split('/').skip(1).map(format_step).collect::<String>().trim_start_matches('.').into()
}

pub fn error_at(pointer: &str, problem: impl Into<String>) -> FieldError {
    FieldError::new(field_name(pointer), problem)
}

/// Returns the items of a list, or the values of a map.
pub fn items(collection: &Value) -> impl Iterator<Item = &Value> {
    let map_values = collection.as_object().into_iter().flat_map(|map| map.values());
    collection.as_array().into_iter().flatten().chain(map_values)
}

/// Reads a number of pods, or returns `default` if the job leaves it out.
pub fn count(job: &Value, pointer: &str, default: impl Into<Option<i32>>) -> Result<i32, FieldError> {
    let count = match job.pointer(pointer).filter(|value| !value.is_null()) {
        Some(value) => value.as_u64().and_then(|count| count.try_into().ok()),
        None => default.into(),
    };
    count.ok_or_else(|| error_at(pointer, format!("must be a whole number, from 0 to {}", i32::MAX)))
}

pub fn product(count: i32, factor: i32, pointer: &str) -> Result<i32, FieldError> {
    count.checked_mul(factor).ok_or_else(|| error_at(pointer, format!("makes more than {} pods", i32::MAX)))
}

pub fn conditions(job: &Value) -> impl Iterator<Item = &Value> {
    job["status"]["conditions"].as_array().into_iter().flatten()
}

pub fn true_condition<'a>(job: &'a Value, type_: &str) -> Option<&'a Value> {
    conditions(job).find(|condition| condition["type"] == type_ && condition["status"] == "True")
}

/// Makes a condition true.
pub fn set_condition(job: &mut Value, type_: &str, reason: &str, message: &str, now: Timestamp) {
    let time = Time::from(now);
    let new = json!({"type": type_, "status": "True", "reason": reason, "message": message, "lastTransitionTime": time});
    let all = Value::from_iter(conditions(job).filter(|other| other["type"] != type_).cloned().chain([new]));
    set(job, "/status/conditions", all);
}

pub fn passes_any(tests: &[FieldTest], job: &Value) -> bool {
    tests.iter().any(|test| passes(test, job))
}

pub fn passes(test: &FieldTest, job: &Value) -> bool {
    match (&test.condition, &test.field) {
        (Some(type_), _) => true_condition(job, type_).is_some(),
        (None, Some(path)) => passes_at(job, path.steps(), test),
        (None, None) => false,
    }
}

fn passes_at<'a>(value: &Value, mut steps: impl Iterator<Item = &'a str> + Clone, test: &FieldTest) -> bool {
    let Some(step) = steps.next() else { return value_passes(test, value) };
    let item_passes = |item| passes_at(item, steps.clone(), test);
    match step {
        EVERY if test.every => items(value).next().is_some() && items(value).all(item_passes),
        EVERY => items(value).any(item_passes),
        _ => item_passes(&value[step]),
    }
}

fn value_passes(FieldTest { in_, not_in, .. }: &FieldTest, value: &Value) -> bool {
    let text = || match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    match (in_.is_empty(), not_in.is_empty()) {
        (false, _) => in_.contains(&text()),
        (true, false) => !not_in.contains(&text()),
        (true, true) => is_set(value),
    }
}

/// True for anything but null, false, 0, or an empty string, list or map.
pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        collection => items(collection).next().is_some(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_reads_any_item_and_takes_what_is_missing_as_empty() {
        let job =
            json!({"status": {"phase": "Up", "roles": {"a": {"pods": 0}, "b": {"pods": 2, "ok": true}}}});
        for (test, expected) in [
            (json!({"field": "status.roles.*.pods"}), true),
            (json!({"field": "status.roles.*.pods", "every": true}), false),
            (json!({"field": "status.none.*", "every": true}), false),
            (json!({"field": "status.roles.a.pods"}), false),
            (json!({"field": "status.roles.*.ok", "in": ["true"]}), true),
            (json!({"field": "status.phase", "notIn": ["", "Down"]}), true),
            (json!({"field": "status.phase.deeper", "notIn": ["", "Down"]}), false),
            (json!({"field": "status.none.*", "notIn": ["x"]}), false),
            (json!({"condition": "Ready"}), false),
        ] {
            assert_eq!(passes(&serde_json::from_value(test.clone()).unwrap(), &job), expected, "{test}");
        }
    }
}
