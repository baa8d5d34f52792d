//! Selectors, taints and tolerations, matched as Kubernetes matches them.

use std::collections::BTreeMap;

use crate::Name;

/// Labels, by key.
pub type Labels = BTreeMap<Name, Name>;

/// A test on one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
}

/// How a label is tested.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    In(Vec<Name>),
    NotIn(Vec<Name>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

impl Requirement {
    /// Whether the labels pass this test.
    pub fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let number = || value.and_then(|text| text.parse::<i64>().ok());
        match &self.operator {
            Operator::In(values) => value.is_some_and(|value| values.contains(value)),
            Operator::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Operator::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }

    /// A flavor speaks only for the labels that it has, so a test on any other cannot rule it out.
    pub(crate) fn contradicts(&self, labels: &Labels) -> bool {
        labels.contains_key(&self.key) && !self.matches(labels)
    }
}

/// A taint that keeps away the pods that do not tolerate it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Name,
}

/// Matches taints. A part that is `None` matches anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Option<Name>,
    pub value: Option<Name>,
    pub effect: Option<Name>,
}

impl Toleration {
    /// Whether it matches this taint.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        [(&self.key, &taint.key), (&self.value, &taint.value), (&self.effect, &taint.effect)]
            .into_iter()
            .all(|(wanted, found)| wanted.as_ref().is_none_or(|wanted| wanted == found))
    }
}
