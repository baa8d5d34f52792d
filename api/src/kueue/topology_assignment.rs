//! A pod set's topology assignment, in a packed form that keeps a Workload small however many nodes it uses.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validation::FieldErrors;

/// How many pods go to each lowest domain of a topology. The domains are in the order of the pods' ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TopologyAssignment {
    /// The node labels whose values name a domain. `kubernetes.io/hostname` is enough by itself.
    #[schemars(length(min = 1, max = 16))]
    pub levels: Vec<String>,
    /// The domains, in runs.
    #[schemars(length(max = 1000))]
    pub slices: Vec<DomainRun>,
}

/// A run of domains, with what their names have in common written once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DomainRun {
    /// How many domains are in the run.
    #[schemars(range(min = 1))]
    pub domain_count: i32,
    /// The domains' label values, with one entry for each of the `levels`.
    #[schemars(length(min = 1, max = 16))]
    pub values_per_level: Vec<LevelValues>,
    /// How many pods go to each domain. Exactly one of the fields is set.
    pub pod_counts: PodCounts,
}

/// The values that a run's domains have at one level. Exactly one of the fields is set.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LevelValues {
    /// The value that all the domains share.
    pub universal: Option<String>,
    /// The value of each domain, which is the prefix, the domain's root and the suffix.
    pub individual: Option<IndividualValues>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IndividualValues {
    /// What all the values start with.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
    /// What all the values end with.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub suffix: String,
    /// The rest of the value, for each domain.
    pub roots: Vec<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PodCounts {
    /// The number of pods, if it is the same in every domain.
    pub universal: Option<i32>,
    /// The number of pods in each domain.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub individual: Vec<i32>,
}

/// One domain, unpacked, and how many pods go to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedDomain {
    /// The domain's label value at each level.
    pub values: Vec<String>,
    pub count: i32,
}

impl TopologyAssignment {
    pub fn new(levels: Vec<String>, domains: &[AssignedDomain]) -> Self {
        let column = |level: usize| {
            let values = domains.iter().map(|domain| domain.values.get(level).map_or("", String::as_str));
            LevelValues::new(values.collect())
        };
        let run = domains.first().map(|first| {
            let counts = || domains.iter().map(|domain| domain.count);
            let universal = counts().all(|count| count == first.count).then_some(first.count);
            let individual = counts().filter(|_| universal.is_none()).collect();
            DomainRun {
                domain_count: domains.len().try_into().unwrap_or(i32::MAX),
                values_per_level: (0..levels.len()).map(column).collect(),
                pod_counts: PodCounts { universal, individual },
            }
        });
        Self { levels, slices: run.into_iter().collect() }
    }

    /// Unpacks the domains, as far as the assignment really lists them.
    pub fn domains(&self) -> impl Iterator<Item = AssignedDomain> {
        self.slices.iter().flat_map(|run| (0..run.len()).map_while(|index| run.domain(index)))
    }

    pub(super) fn check(&self, errors: &mut FieldErrors, field: &str) {
        for (index, run) in self.slices.iter().enumerate() {
            let field = format!("{field}.slices[{index}]");
            let is_one_each = |length: usize| run.domain_count.try_into() == Ok(length);
            let has_values = |level: &LevelValues| match &level.individual {
                Some(values) => level.universal.is_none() && is_one_each(values.roots.len()),
                None => level.universal.is_some(),
            };
            let values = &run.values_per_level;
            if values.len() != self.levels.len() || !values.iter().all(has_values) {
                let fix = "give each level either a universal value, or domainCount individual roots";
                errors.add_invalid(format!("{field}.valuesPerLevel"), fix);
            }
            let PodCounts { universal, individual } = &run.pod_counts;
            if !universal.map_or_else(|| is_one_each(individual.len()), |_| individual.is_empty()) {
                let fix = "give either a universal count, or domainCount individual ones";
                errors.add_invalid(format!("{field}.podCounts"), fix);
            }
        }
    }
}

impl DomainRun {
    /// Returns `domainCount`, capped by what the run lists. Otherwise a short text could unpack to any amount of
    /// memory.
    fn len(&self) -> usize {
        let individual = self.values_per_level.iter().filter_map(|level| level.individual.as_ref());
        let listed = individual.map(|values| values.roots.len());
        let most = listed.chain([self.pod_counts.individual.len(), 1]).max().unwrap_or(1);
        most.min(self.domain_count.try_into().unwrap_or(0))
    }

    fn domain(&self, index: usize) -> Option<AssignedDomain> {
        let count = self.pod_counts.universal.or(self.pod_counts.individual.get(index).copied())?;
        let values = self.values_per_level.iter().map(|level| level.value(index)).collect::<Option<_>>()?;
        Some(AssignedDomain { values, count })
    }
}

impl LevelValues {
    fn new(values: Vec<&str>) -> Self {
        let first = values.first().copied().unwrap_or_default();
        if values.iter().all(|value| *value == first) {
            return Self { universal: Some(first.into()), individual: None };
        }
        let shared =
            |value: &&str| first.bytes().zip(value.bytes()).take_while(|(one, other)| one == other).count();
        let prefix = &first[..first.floor_char_boundary(values.iter().map(shared).min().unwrap_or(0))];
        let roots = values.iter().map(|value| value.strip_prefix(prefix).unwrap_or(value).into()).collect();
        let individual = IndividualValues { prefix: prefix.into(), suffix: String::new(), roots };
        Self { universal: None, individual: Some(individual) }
    }

    fn value(&self, index: usize) -> Option<String> {
        self.universal.clone().or_else(|| {
            let IndividualValues { prefix, roots, suffix } = self.individual.as_ref()?;
            Some(format!("{prefix}{}{suffix}", roots.get(index)?))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn unpacked(run: serde_json::Value) -> serde_json::Value {
        let assignment: TopologyAssignment = from_value(json!({"levels": ["a"], "slices": [run]})).unwrap();
        json!(Vec::from_iter(assignment.domains()))
    }

    #[test]
    fn a_prefix_that_domains_share_is_written_once() {
        let domains: Vec<_> = from_value(
            json!([{"values": ["b", "rack-1"], "count": 4}, {"values": ["b", "rack-12"], "count": 2}]),
        )
        .unwrap();
        let packed = TopologyAssignment::new(vec!["block".into(), "rack".into()], &domains);
        let values = json!([{"universal": "b"}, {"individual": {"prefix": "rack-1", "roots": ["", "2"]}}]);
        let run = json!({"domainCount": 2, "valuesPerLevel": values, "podCounts": {"individual": [4, 2]}});
        assert_eq!(json!(packed.slices), json!([run]));
        assert_eq!(Vec::from_iter(packed.domains()), domains);
    }

    #[test]
    fn a_suffix_is_read_and_an_inflated_domain_count_is_ignored() {
        let named = json!([{"individual": {"prefix": "n", "suffix": ".lan", "roots": ["1"]}}]);
        for (values, name) in [(named, "n1.lan"), (json!([{"universal": "n"}]), "n")] {
            let run =
                json!({"domainCount": i32::MAX, "valuesPerLevel": values, "podCounts": {"universal": 3}});
            assert_eq!(unpacked(run), json!([{"values": [name], "count": 3}]));
        }
    }
}
