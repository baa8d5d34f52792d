//! Rules that a schema cannot express, with errors that name the field and the fix.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::Value;

/// One thing wrong with an object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}{}{problem}", if field.is_empty() { "" } else { ": " })]
pub struct FieldError {
    /// The path of the field, such as `spec.resourceGroups[0].flavors`. It is empty for the whole object.
    pub field: String,
    /// What is wrong, and how to fix it.
    pub problem: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldErrors(Vec<(FieldError, Rule)>);

/// Where Kueue enforces a rule. Kueue's clients tell the two apart by the HTTP status of a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    /// In a CRD, so that the API server answers 422 Invalid.
    Schema,
    /// In a webhook, which answers 403 Forbidden.
    Webhook,
}

impl FieldError {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }
}

impl FieldErrors {
    /// Records a problem that Kueue's webhook would find.
    pub fn add(&mut self, field: impl Into<String>, problem: impl Into<String>) {
        self.0.push((FieldError::new(field, problem), Rule::Webhook));
    }

    /// Records a problem that Kueue's CRD would find. Our CRDs leave such rules to the webhook, which can name the fix.
    pub fn add_invalid(&mut self, field: impl Into<String>, problem: impl Into<String>) {
        self.0.push((FieldError::new(field, problem), Rule::Schema));
    }

    /// Records every problem that `check` finds as `add_invalid` would.
    pub fn add_all_invalid(&mut self, check: impl FnOnce(&mut Self)) {
        let first = self.0.len();
        check(self);
        self.0.iter_mut().skip(first).for_each(|(_, rule)| *rule = Rule::Schema);
    }

    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    /// True if any problem was recorded by `add_invalid`.
    pub fn has_invalid(&self) -> bool {
        self.0.iter().any(|(_, rule)| *rule == Rule::Schema)
    }

    /// Returns the problems, in the order in which they were found.
    pub fn iter(&self) -> impl Iterator<Item = &FieldError> {
        self.0.iter().map(|(error, _)| error)
    }

    /// Drops the problems with each field that already had a problem in `earlier`.
    pub fn ignore_existing(&mut self, earlier: &Self) {
        self.0.retain(|(error, _)| earlier.iter().all(|old| old.field != error.field));
    }

    pub fn ignore_field(&mut self, field: &str) {
        self.0.retain(|(error, _)| error.field != field);
    }

    pub fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }
}

impl fmt::Display for FieldErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        for (index, error) in self.iter().take(SHOWN).enumerate() {
            write!(f, "{}{error}", if index == 0 { "" } else { "; " })?;
        }
        if self.0.len() > SHOWN {
            write!(f, "; and {} more", self.0.len() - SHOWN)?;
        }
        Ok(())
    }
}

impl std::error::Error for FieldErrors {}

/// A spec with rules beyond its schema.
pub trait Validate {
    /// Records every rule that is broken.
    fn check(&self, errors: &mut FieldErrors);

    fn validate(&self) -> Result<(), FieldErrors> {
        let mut errors = FieldErrors::default();
        self.check(&mut errors);
        errors.into_result()
    }
}

/// Parses JSON text that the user never saw. So an error names the path of the field, and no line or column.
pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, FieldError> {
    // Tracking the path costs an allocation for each key, so only a failure pays for it.
    serde_json::from_str(text).map_err(|error| {
        let tracked = serde_json::from_str::<Value>(text).map(serde_path_to_error::deserialize::<_, T>);
        let Ok(Err(tracked)) = tracked else { return FieldError::new("", error.to_string()) };
        let field = Some(tracked.path().to_string()).filter(|path| path != ".");
        FieldError::new(field.unwrap_or_default(), tracked.inner().to_string())
    })
}

/// True if this can be the name of an object.
pub fn is_dns_subdomain(name: &str) -> bool {
    let lower_case = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253 && name.split('.').all(|part| is_word(part, lower_case, "-"))
}

/// True if this can be the name of a namespace.
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && is_dns_subdomain(name)
}

pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || value.len() <= 63 && is_word(value, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// True if this can be the key of a label or taint, or the name of a resource.
pub fn is_qualified_name(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

fn is_word(word: &str, letter: impl Fn(char) -> bool + Copy, inner: &str) -> bool {
    word.starts_with(letter) && word.ends_with(letter) && word.chars().all(|c| letter(c) || inner.contains(c))
}

pub(crate) fn check_key(errors: &mut FieldErrors, field: &str, key: &str) {
    if !is_qualified_name(key) {
        let form =
            "use up to 63 letters, digits, '-', '_' or '.', after an optional prefix such as example.com/";
        errors.add(field, format!("{key:?} is not a valid name: {form}"));
    }
}

pub(crate) fn check_label_value(errors: &mut FieldErrors, field: &str, value: &str) {
    if !is_label_value(value) {
        let form = "use up to 63 letters, digits, '-', '_' or '.'";
        errors.add(field, format!("{value:?} is not a valid value: {form}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_rules_of_kubernetes() {
        assert!(["a", "team-a.example.com", "0"].into_iter().all(is_dns_subdomain));
        assert!(!["", "A", "a_b", "-a", "a..b", "a/b", &"a".repeat(254)].into_iter().any(is_dns_subdomain));
        assert!(["cpu", "nvidia.com/gpu", "hugepages-2Mi"].into_iter().all(is_qualified_name));
        assert!(!["", "a/", "/a", "a/b/c", "a b"].into_iter().any(is_qualified_name));
    }
}
