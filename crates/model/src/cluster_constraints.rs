//! Parses the annotations with which a job constrains the choice of its worker cluster.

use roadstead_api::keys;
use roadstead_api::validation::{FieldError, is_label_value, is_qualified_name};
use roadstead_engine::{ClusterConstraints, Name, Operator, Requirement, Toleration};

use super::messages::excerpt;
use crate::cluster::Meta;

/// The most bytes in one annotation, which is far above any real selector.
const LENGTH_LIMIT: usize = 4096;
const SELECTOR_HINT: &str =
    "write a selector as for kubectl, such as region=eu,tier!=cloud,gpu in (a100,h100)";
const TOLERATIONS_HINT: &str = "write each taint as key or key=value, with commas between them";

/// Returns the constraints in a job's annotations, or `None` if there are none.
pub fn read(job: &Meta) -> Result<Option<ClusterConstraints>, FieldError> {
    let constraints = ClusterConstraints {
        selector: parse_annotation(job, keys::CLUSTER_SELECTOR, requirement, SELECTOR_HINT)?,
        preference: parse_annotation(job, keys::CLUSTER_PREFERENCE, requirement, SELECTOR_HINT)?,
        tolerations: parse_annotation(job, keys::CLUSTER_TOLERATIONS, toleration, TOLERATIONS_HINT)?,
        ..ClusterConstraints::default()
    };
    Ok((constraints != ClusterConstraints::default()).then_some(constraints))
}

/// Returns constraints that no cluster meets. They are for a job that got past the webhook with annotations that cannot
/// be parsed, since such a job must not run just anywhere.
pub fn unsatisfiable() -> ClusterConstraints {
    let never = Requirement { key: keys::CLUSTER_SELECTOR.into(), operator: Operator::In(Vec::new()) };
    ClusterConstraints { selector: vec![never], ..ClusterConstraints::default() }
}

/// Parses a label selector in kubectl's syntax.
pub fn selector(text: &str) -> Result<Vec<Requirement>, String> {
    parse_list(text, requirement, SELECTOR_HINT)
}

fn parse_annotation<T>(
    job: &Meta,
    key: &str,
    parse_item: fn(&str) -> Option<T>,
    hint: &str,
) -> Result<Vec<T>, FieldError> {
    parse_list(job.annotation(key).unwrap_or_default(), parse_item, hint)
        .map_err(|problem| FieldError::new(format!("metadata.annotations[{key}]"), problem))
}

fn parse_list<T>(text: &str, parse_item: fn(&str) -> Option<T>, hint: &str) -> Result<Vec<T>, String> {
    if text.len() > LENGTH_LIMIT {
        return Err(format!("must be at most {LENGTH_LIMIT} bytes long"));
    }
    let mut in_brackets = false;
    let parts = text.split(|c| {
        in_brackets = c == '(' || in_brackets && c != ')';
        [',', '\n'].contains(&c) && !in_brackets
    });
    let read = |part| parse_item(part).ok_or_else(|| format!("cannot read {:?}: {hint}", excerpt(part)));
    parts.map(str::trim).filter(|part| !part.is_empty()).map(read).collect()
}

fn requirement(text: &str) -> Option<Requirement> {
    let with_list = text.strip_suffix(')').and_then(|rest| rest.split_once('('));
    let (key, operator) = if let Some((head, list)) = with_list {
        let values = list.split(',').map(value).collect::<Option<_>>()?;
        match head.trim_end().rsplit_once(char::is_whitespace)? {
            (key, "in") => (key, Operator::In(values)),
            (key, "notin") => (key, Operator::NotIn(values)),
            _ => return None,
        }
    } else if let Some((key, unwanted)) = text.split_once("!=") {
        (key, Operator::NotIn(vec![value(unwanted)?]))
    } else if let Some((key, wanted)) = text.split_once("==").or(text.split_once('=')) {
        (key, Operator::In(vec![value(wanted)?]))
    } else {
        text.strip_prefix('!').map_or((text, Operator::Exists), |key| (key, Operator::DoesNotExist))
    };
    Some(Requirement { key: name(key)?, operator })
}

fn toleration(text: &str) -> Option<Toleration> {
    let (key, value) = match text.split_once('=') {
        Some((key, wanted)) => (key, Some(value(wanted)?)),
        None => (text, None),
    };
    Some(Toleration { key: Some(name(key)?), value, effect: None })
}

fn name(text: &str) -> Option<Name> {
    is_qualified_name(text.trim()).then(|| text.trim().into())
}

fn value(text: &str) -> Option<Name> {
    is_label_value(text.trim()).then(|| text.trim().into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn constraints(key: &str, text: &str) -> Result<Option<ClusterConstraints>, FieldError> {
        read(&serde_json::from_value(json!({"annotations": {key: text}})).unwrap())
    }

    #[test]
    fn a_selector_reads_as_it_does_for_kubectl() {
        let text = "a=1, b == 2,c!=3\r\n d in (4, 5),e notin(6),f,!g,";
        let read = constraints(keys::CLUSTER_SELECTOR, text).unwrap().unwrap().selector;
        let read: Vec<_> = read.iter().map(|test| format!("{} {:?}", test.key, test.operator)).collect();
        let expected =
            r#"a In(["1"]); b In(["2"]); c NotIn(["3"]); d In(["4", "5"]); e NotIn(["6"]); f Exists"#;
        assert_eq!(read.join("; "), format!("{expected}; g DoesNotExist"));
        assert_eq!(constraints(keys::CLUSTER_SELECTOR, " "), Ok(None));
    }

    #[test]
    fn a_mistake_is_named() {
        for text in ["region: eu", "a in (b", "a on (b)", "a=b=c", "a;b", "(a)", &"a,".repeat(3000)] {
            let error = constraints(keys::CLUSTER_PREFERENCE, text).unwrap_err();
            assert_eq!(error.field, "metadata.annotations[roadstead.dev/cluster-preference]");
        }
        assert!(constraints(keys::CLUSTER_TOLERATIONS, "cloud, cost=high").is_ok());
        assert!(constraints(keys::CLUSTER_TOLERATIONS, "cost!=high").is_err());
    }
}
