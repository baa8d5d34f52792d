//! What a job's annotations ask of its worker cluster.

use roadstead_api::keys;
use roadstead_api::validation::{FieldError, is_label_value, is_qualified_name};
use roadstead_engine::{Name, Operator, Requirement, Toleration, Wishes};

use super::messages::excerpt;
use crate::cluster::Meta;

/// Far above any real selector.
const LENGTH_LIMIT: usize = 4096;
const SELECTOR: &str = "write a selector as for kubectl, such as region=eu,tier!=cloud,gpu in (a100,h100)";
const TOLERATIONS: &str = "write each taint as key or key=value, with commas between them";

/// `None` if they ask for nothing.
pub fn read(job: &Meta) -> Result<Option<Wishes>, FieldError> {
    let wishes = Wishes {
        selector: listed(job, keys::CLUSTER_SELECTOR, requirement, SELECTOR)?,
        preference: listed(job, keys::CLUSTER_PREFERENCE, requirement, SELECTOR)?,
        tolerations: listed(job, keys::CLUSTER_TOLERATIONS, toleration, TOLERATIONS)?,
        ..Wishes::default()
    };
    Ok((wishes != Wishes::default()).then_some(wishes))
}

/// For a job that got past the webhook with annotations that cannot be read. It must not run just anywhere.
pub fn unmeetable() -> Wishes {
    let never = Requirement { key: keys::CLUSTER_SELECTOR.into(), operator: Operator::In(Vec::new()) };
    Wishes { selector: vec![never], ..Wishes::default() }
}

/// A label selector, as kubectl takes it.
pub fn selector(text: &str) -> Result<Vec<Requirement>, String> {
    items(text, requirement, SELECTOR)
}

fn listed<T>(job: &Meta, key: &str, item: fn(&str) -> Option<T>, advice: &str) -> Result<Vec<T>, FieldError> {
    items(job.annotation(key).unwrap_or_default(), item, advice)
        .map_err(|problem| FieldError::new(format!("metadata.annotations[{key}]"), problem))
}

fn items<T>(text: &str, item: fn(&str) -> Option<T>, advice: &str) -> Result<Vec<T>, String> {
    if text.len() > LENGTH_LIMIT {
        return Err(format!("must be at most {LENGTH_LIMIT} bytes long"));
    }
    let mut in_brackets = false;
    let parts = text.split(|c| {
        in_brackets = c == '(' || in_brackets && c != ')';
        [',', '\n'].contains(&c) && !in_brackets
    });
    let read = |part| item(part).ok_or_else(|| format!("cannot read {:?}: {advice}", excerpt(part)));
    parts.map(str::trim).filter(|part| !part.is_empty()).map(read).collect()
}

fn requirement(text: &str) -> Option<Requirement> {
    let (key, operator) = if let Some((head, list)) = text.strip_suffix(')').and_then(|it| it.split_once('('))
    {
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

    fn wishes(key: &str, text: &str) -> Result<Option<Wishes>, FieldError> {
        read(&serde_json::from_value(json!({"annotations": {key: text}})).unwrap())
    }

    #[test]
    fn a_selector_reads_as_it_does_for_kubectl() {
        let text = "a=1, b == 2,c!=3\r\n d in (4, 5),e notin(6),f,!g,";
        let read = wishes(keys::CLUSTER_SELECTOR, text).unwrap().unwrap().selector;
        let read: Vec<_> = read.iter().map(|test| format!("{} {:?}", test.key, test.operator)).collect();
        let expected =
            r#"a In(["1"]); b In(["2"]); c NotIn(["3"]); d In(["4", "5"]); e NotIn(["6"]); f Exists"#;
        assert_eq!(read.join("; "), format!("{expected}; g DoesNotExist"));
        assert_eq!(wishes(keys::CLUSTER_SELECTOR, " "), Ok(None));
    }

    #[test]
    fn a_mistake_is_named() {
        for text in ["region: eu", "a in (b", "a on (b)", "a=b=c", "a;b", "(a)", &"a,".repeat(3000)] {
            let error = wishes(keys::CLUSTER_PREFERENCE, text).unwrap_err();
            assert_eq!(error.field, "metadata.annotations[roadstead.dev/cluster-preference]");
        }
        assert!(wishes(keys::CLUSTER_TOLERATIONS, "cloud, cost=high").is_ok());
        assert!(wishes(keys::CLUSTER_TOLERATIONS, "cost!=high").is_err());
    }
}
