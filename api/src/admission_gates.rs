//! Validates the annotation `admission-gated-by`, which names the controllers that must agree before a job is queued.

use std::collections::BTreeSet;

use crate::keys;
use crate::validation::{FieldErrors, is_dns_subdomain};

const MAX_NAME_LENGTH: usize = 63;

pub fn names(value: Option<&str>) -> impl Iterator<Item = &str> {
    value.filter(|value| !value.is_empty()).into_iter().flat_map(|value| value.split(',')).map(str::trim)
}

/// Records what is wrong with the annotation of a new object.
pub fn check(value: Option<&str>, errors: &mut FieldErrors) {
    let mut seen = BTreeSet::new();
    for name in names(value) {
        if !is_domain_prefixed_path(name) || name.len() > MAX_NAME_LENGTH {
            let form = format!("use up to {MAX_NAME_LENGTH} characters in the form example.org/review");
            errors.add(field(), format!("{name:?} is not the name of a gate: {form}"));
        } else if !seen.insert(name) {
            errors.add(field(), format!("{name:?} is there twice: name each gate once"));
        }
    }
}

/// Records an error if an update adds a gate. The job may be admitted already, so gates can only be removed.
pub fn check_update(value: Option<&str>, old: Option<&str>, errors: &mut FieldErrors) {
    let before: BTreeSet<_> = names(old).collect();
    if let Some(name) = names(value).find(|name| !before.contains(name)) {
        errors.add(field(), format!("the gate {name:?} cannot be added: set it when the job is created"));
    }
}

fn field() -> String {
    format!("metadata.annotations[{}]", keys::ADMISSION_GATED_BY)
}

fn is_domain_prefixed_path(name: &str) -> bool {
    let is_in_path = |c: char| c.is_ascii_alphanumeric() || "/-._~%!$&'()*+;=:".contains(c);
    name.split_once('/').is_some_and(|(domain, path)| {
        is_dns_subdomain(domain) && !path.is_empty() && path.chars().all(is_in_path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gates_are_distinct_domain_prefixed_paths_that_can_only_be_removed() {
        let long = format!("a.org/{}", "x".repeat(58));
        for (old, new, expected) in [
            (None, "", ""),
            (None, "a.org/x, b.org/y/z", ""),
            (None, "review", "not the name of a gate"),
            (None, "a.org/x,", "not the name of a gate"),
            (None, "A.org/x", "not the name of a gate"),
            (None, "a.org/x y", "not the name of a gate"),
            (None, &long, "not the name of a gate"),
            (None, "a.org/x,a.org/x", "twice"),
            (Some("a.org/x,b.org/y"), "b.org/y", ""),
            (Some("a.org/x"), "", ""),
            (Some("a.org/x"), "b.org/y", "cannot be added"),
            (Some(""), "a.org/x", "cannot be added"),
        ] {
            let mut errors = FieldErrors::default();
            check(Some(new), &mut errors);
            old.into_iter().for_each(|old| check_update(Some(new), Some(old), &mut errors));
            let message = errors.to_string();
            assert!(
                message.contains(expected) && message.is_empty() == expected.is_empty(),
                "{new:?}: {message}"
            );
        }
    }
}
