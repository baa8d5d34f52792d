//! Reading a job by the paths and tests of a JobKind.

use roadstead_api::job_kind::{EVERY, FieldPath, FieldTest};
use roadstead_api::validation::FieldError;
use serde_json::Value;

pub fn pointer(path: &FieldPath) -> String {
    path.steps().flat_map(|step| ["/", step]).collect()
}

/// A pointer as people write it, such as `spec.roles[0].template`.
pub fn field_name(pointer: &str) -> String {
    let spell =
        |step: &str| if step.parse::<usize>().is_ok() { format!("[{step}]") } else { format!(".{step}") };
    pointer.split('/').skip(1).map(spell).collect::<String>().trim_start_matches('.').into()
}

pub fn problem(pointer: &str, problem: impl Into<String>) -> FieldError {
    FieldError::new(field_name(pointer), problem)
}

/// The items of a list or a map.
pub fn items(collection: &Value) -> impl Iterator<Item = &Value> {
    let of_map = collection.as_object().into_iter().flat_map(|map| map.values());
    collection.as_array().into_iter().flatten().chain(of_map)
}

/// A number of pods, or `default` if the job leaves it out.
pub fn count(job: &Value, pointer: &str, default: impl Into<Option<i32>>) -> Result<i32, FieldError> {
    let count = match job.pointer(pointer).filter(|value| !value.is_null()) {
        Some(value) => value.as_u64().and_then(|count| count.try_into().ok()),
        None => default.into(),
    };
    count.ok_or_else(|| problem(pointer, format!("must be a whole number, from 0 to {}", i32::MAX)))
}

pub fn product(count: i32, factor: i32, pointer: &str) -> Result<i32, FieldError> {
    count.checked_mul(factor).ok_or_else(|| problem(pointer, format!("makes more than {} pods", i32::MAX)))
}

pub fn conditions(job: &Value) -> impl Iterator<Item = &Value> {
    job["status"]["conditions"].as_array().into_iter().flatten()
}

/// The condition of this type, if it is true.
pub fn holding<'a>(job: &'a Value, type_: &str) -> Option<&'a Value> {
    conditions(job).find(|condition| condition["type"] == type_ && condition["status"] == "True")
}

pub fn holds(test: &FieldTest, job: &Value) -> bool {
    match (&test.condition, &test.field) {
        (Some(type_), _) => holding(job, type_).is_some(),
        (None, Some(path)) => holds_at(job, path.steps(), test),
        (None, None) => false,
    }
}

fn holds_at<'a>(value: &Value, mut steps: impl Iterator<Item = &'a str> + Clone, test: &FieldTest) -> bool {
    let Some(step) = steps.next() else { return passes(test, value) };
    let of_item = |item| holds_at(item, steps.clone(), test);
    match step {
        EVERY if test.every => items(value).next().is_some() && items(value).all(of_item),
        EVERY => items(value).any(of_item),
        _ => of_item(&value[step]),
    }
}

fn passes(FieldTest { in_, not_in, .. }: &FieldTest, value: &Value) -> bool {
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

/// Whether it is anything but null, false, 0 or empty.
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
    use serde_json::json;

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
            assert_eq!(holds(&serde_json::from_value(test.clone()).unwrap(), &job), expected, "{test}");
        }
    }
}
