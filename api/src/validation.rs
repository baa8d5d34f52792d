//! Rules that a schema cannot express, with errors that name the field and the fix.

use std::fmt;

/// One thing wrong with an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    /// The path of the field, such as `spec.resourceGroups[0].flavors`.
    pub field: String,
    /// What is wrong, and how to put it right.
    pub problem: String,
}

/// Everything wrong with an object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldErrors(Vec<(FieldError, Rule)>);

/// Where Kueue has a rule. Its clients tell the two apart by the status of a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    /// In a CRD, so that the API server answers 422 Invalid.
    Schema,
    /// In a webhook, which answers 403 Forbidden.
    Webhook,
}

impl FieldError {
    /// A problem with a field.
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.problem)
    }
}

impl FieldErrors {
    /// Records a problem with a field.
    pub fn add(&mut self, field: impl Into<String>, problem: impl Into<String>) {
        self.0.push((FieldError::new(field, problem), Rule::Webhook));
    }

    /// Records a problem that Kueue's CRD would find. Ours leave these rules to the webhook, which can name the fix.
    pub fn add_invalid(&mut self, field: impl Into<String>, problem: impl Into<String>) {
        self.0.push((FieldError::new(field, problem), Rule::Schema));
    }

    /// Records whatever `check` finds, as by `add_invalid`.
    pub fn add_all_invalid(&mut self, check: impl FnOnce(&mut Self)) {
        let first = self.0.len();
        check(self);
        self.0.iter_mut().skip(first).for_each(|(_, rule)| *rule = Rule::Schema);
    }

    /// Records all the problems of `other`.
    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    /// Whether any was recorded by `add_invalid`.
    pub fn has_invalid(&self) -> bool {
        self.0.iter().any(|(_, rule)| *rule == Rule::Schema)
    }

    /// The problems, in the order in which they were found.
    pub fn iter(&self) -> impl Iterator<Item = &FieldError> {
        self.0.iter().map(|(error, _)| error)
    }

    /// Forgets the problems with those fields that `earlier` has one with too.
    pub fn forgive(&mut self, earlier: &Self) {
        self.0.retain(|(error, _)| earlier.iter().all(|old| old.field != error.field));
    }

    /// Forgets the problems with one field.
    pub fn forgive_field(&mut self, field: &str) {
        self.0.retain(|(error, _)| error.field != field);
    }

    /// An error if anything was recorded.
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

    /// Every rule that is broken, if any is.
    fn validate(&self) -> Result<(), FieldErrors> {
        let mut errors = FieldErrors::default();
        self.check(&mut errors);
        errors.into_result()
    }
}

/// A reader's error, less its place in text that the user never saw.
pub fn without_position(error: &str) -> &str {
    error.rsplit_once(" at line ").map_or(error, |(problem, _)| problem)
}

/// Whether this can be the name of an object.
pub fn is_dns_subdomain(name: &str) -> bool {
    let lower_case = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253 && name.split('.').all(|part| is_word(part, lower_case, "-"))
}

/// Whether this can be the name of a namespace.
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && is_dns_subdomain(name)
}

/// Whether this can be the value of a label.
pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || value.len() <= 63 && is_word(value, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Whether this can be the key of a label or taint, or the name of a resource.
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
        errors.add(
            field,
            format!("{value:?} is not a valid value: use up to 63 letters, digits, '-', '_' or '.'"),
        );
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
