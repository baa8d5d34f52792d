//! Reads the annotations by which a job waits for other jobs, such as `roadstead.dev/after: prepare,rayjob/tune`.

use roadstead_api::keys;
use roadstead_api::validation::{FieldError, is_dns_subdomain};
use roadstead_engine::{After, Requirement};

use crate::cluster::Meta;
use crate::cluster_constraints;
use crate::messages::excerpt;

pub const ANNOTATIONS: [(&str, After); 3] =
    [(keys::AFTER, After::Success), (keys::AFTER_FAILURE, After::Failure), (keys::AFTER_ANY, After::Any)];
const SELECTOR: &str = "selector:";
/// The most names in one annotation. A selector stands for any number of jobs.
const MAX_NAMES: usize = 1_000;

/// One name or selector in one of the annotations.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub condition: After,
    /// As it was written, without the spaces around it.
    pub text: String,
    pub jobs: Referenced,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Referenced {
    Named { kind: Option<String>, name: String },
    Selected(Vec<Requirement>),
}

pub fn has_any(job: &Meta) -> bool {
    ANNOTATIONS.iter().any(|(key, _)| job.annotation(key).is_some_and(|text| !text.trim().is_empty()))
}

pub fn read(job: &Meta) -> Result<Vec<Reference>, FieldError> {
    let mut references = Vec::new();
    for (key, condition) in ANNOTATIONS {
        let listed = parse(job.annotation(key).unwrap_or_default(), condition);
        references.extend(
            listed.map_err(|problem| FieldError::new(format!("metadata.annotations[{key}]"), problem))?,
        );
    }
    Ok(references)
}

/// A selector has commas of its own, so it takes the rest of the text.
fn parse(text: &str, condition: After) -> Result<Vec<Reference>, String> {
    let (names, selector) =
        text.split_once(SELECTOR).map_or((text, None), |(names, rest)| (names, Some(rest.trim())));
    let names = Vec::from_iter(names.split(',').map(str::trim).filter(|name| !name.is_empty()));
    if names.len() > MAX_NAMES {
        return Err(format!("names more than {MAX_NAMES} jobs: label them, and write {SELECTOR}key=value"));
    }
    let named =
        names.into_iter().map(|text| Ok(Reference { condition, text: text.into(), jobs: named(text)? }));
    let selected = selector.map(|text| match cluster_constraints::selector(text) {
        _ if text.contains(SELECTOR) => Err("has two selectors: give the jobs a label in common".into()),
        Ok(all) if all.is_empty() => Err(format!("has an empty selector: write {SELECTOR}key=value")),
        Ok(all) => {
            Ok(Reference { condition, text: format!("{SELECTOR}{text}"), jobs: Referenced::Selected(all) })
        }
        Err(problem) => Err(problem),
    });
    named.chain(selected).collect()
}

fn named(text: &str) -> Result<Referenced, String> {
    let (kind, name) = text.split_once('/').map_or((None, text), |(kind, name)| (Some(kind), name));
    if !is_dns_subdomain(name) || kind.is_some_and(|kind| !is_dns_subdomain(&kind.to_lowercase())) {
        let forms = format!("write name, kind/name or {SELECTOR}key=value, with commas between");
        return Err(format!("{:?} is not a job: {forms}", excerpt(text)));
    }
    Ok(Referenced::Named { kind: kind.map(String::from), name: name.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_first_and_a_selector_takes_the_rest() {
        for (text, expected) in [
            ("", Ok("")),
            (" prepare , RayJob/tune,\n", Ok("prepare|RayJob/tune")),
            ("a,selector: sweep=lr,step in (1,2)", Ok("a|selector:sweep=lr,step in (1,2)")),
            ("a b", Err("is not a job")),
            ("sweep=lr", Err("is not a job")),
            ("team/job/a", Err("is not a job")),
            ("selector:", Err("empty selector")),
            ("selector:a=1,selector:b=2", Err("two selectors")),
            (&"a,".repeat(MAX_NAMES + 1), Err("more than 1000")),
        ] {
            let found = parse(text, After::Any)
                .map(|all| Vec::from_iter(all.into_iter().map(|it| it.text)).join("|"));
            match expected {
                Ok(texts) => assert_eq!(found.as_deref(), Ok(texts)),
                Err(part) => assert!(found.as_ref().is_err_and(|it| it.contains(part)), "{text}: {found:?}"),
            }
        }
    }
}
