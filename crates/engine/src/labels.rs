//! Selectors, taints and tolerations, matched as Kubernetes matches them.

use std::collections::BTreeMap;

use crate::Name;

/// Labels, by key.
pub type Labels = BTreeMap<Name, Name>;

/// A requirement on one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
}

/// What a requirement asks of a label's value.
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
    /// Returns whether the labels satisfy the requirement.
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

    /// Returns whether a flavor's labels rule the requirement out. An absent label rules out nothing.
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

impl Taint {
    pub fn is_tolerated_by<'a>(&self, tolerations: impl IntoIterator<Item = &'a Toleration>) -> bool {
        tolerations.into_iter().any(|toleration| toleration.tolerates(self))
    }
}

/// A toleration. A field that is `None` matches anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Option<Name>,
    pub value: Option<Name>,
    pub effect: Option<Name>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        [(&self.key, &taint.key), (&self.value, &taint.value), (&self.effect, &taint.effect)]
            .into_iter()
            .all(|(wanted, found)| wanted.as_ref().is_none_or(|wanted| wanted == found))
    }
}
