//! Where the pods of a set go, in a packed form that keeps a Workload small however many nodes it has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validation::FieldErrors;

/// How many pods go to each lowest domain of a topology. The domains are in the order of the pods' ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TopologyAssignment {
    /// The node labels that name a domain. `kubernetes.io/hostname` needs no others.
    #[schemars(length(min = 1, max = 16))]
    pub levels: Vec<String>,
    /// Runs of domains.
    #[schemars(length(max = 1000))]
    pub slices: Vec<DomainRun>,
}

/// Some domains, with what their names have in common written once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DomainRun {
    /// How many domains.
    #[schemars(range(min = 1))]
    pub domain_count: i32,
    /// Their values, for each of the `levels`.
    #[schemars(length(min = 1, max = 16))]
    pub values_per_level: Vec<LevelValues>,
    /// How many pods go to each.
    pub pod_counts: PodCounts,
}

/// The values that some domains have at one level. One of the fields is set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LevelValues {
    /// The value of them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub universal: Option<String>,
    /// The value of each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub individual: Option<IndividualValues>,
}

/// Values that are each the prefix, a root and the suffix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IndividualValues {
    /// What they all start with.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
    /// What they all end with.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub suffix: String,
    /// One for each domain.
    pub roots: Vec<String>,
}

/// The numbers of pods in some domains. One of the fields is set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PodCounts {
    /// The number in every one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub universal: Option<i32>,
    /// The number in each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub individual: Vec<i32>,
}

/// So many pods in one domain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedDomain {
    /// One for each level.
    pub values: Vec<String>,
    /// How many pods.
    pub count: i32,
}

impl TopologyAssignment {
    /// Packs some domains.
    pub fn new(levels: Vec<String>, domains: &[AssignedDomain]) -> Self {
        let column = |level: usize| {
            LevelValues::new(
                domains.iter().map(|it| it.values.get(level).map_or("", String::as_str)).collect(),
            )
        };
        let run = domains.first().map(|first| {
            let universal = Some(first.count).filter(|count| domains.iter().all(|it| it.count == *count));
            let individual = domains.iter().map(|it| it.count).filter(|_| universal.is_none()).collect();
            DomainRun {
                domain_count: domains.len().try_into().unwrap_or(i32::MAX),
                values_per_level: (0..levels.len()).map(column).collect(),
                pod_counts: PodCounts { universal, individual },
            }
        });
        Self { levels, slices: run.into_iter().collect() }
    }

    /// Unpacks them, as far as they are spelt out.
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
            if run.values_per_level.len() != self.levels.len() || !run.values_per_level.iter().all(has_values)
            {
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
    /// A count that nothing in the run bears out would cost memory that its text does not.
    fn len(&self) -> usize {
        let listed = self.values_per_level.iter().filter_map(|it| Some(it.individual.as_ref()?.roots.len()));
        let most = listed.chain([self.pod_counts.individual.len(), 1]).max().unwrap_or(1);
        most.min(self.domain_count.try_into().unwrap_or(0))
    }

    fn domain(&self, index: usize) -> Option<AssignedDomain> {
        let count = self.pod_counts.universal.or(self.pod_counts.individual.get(index).copied())?;
        let values = self.values_per_level.iter().map(|it| it.value(index)).collect::<Option<_>>()?;
        Some(AssignedDomain { values, count })
    }
}

impl LevelValues {
    fn new(values: Vec<&str>) -> Self {
        let first = values.first().copied().unwrap_or_default();
        if values.iter().all(|it| *it == first) {
            return Self { universal: Some(first.into()), individual: None };
        }
        let shared =
            |it: &&str| first.bytes().zip(it.bytes()).take_while(|(one, other)| one == other).count();
        let prefix = &first[..first.floor_char_boundary(values.iter().map(shared).min().unwrap_or(0))];
        let roots = values.iter().map(|it| it.strip_prefix(prefix).unwrap_or(it).into()).collect();
        Self {
            universal: None,
            individual: Some(IndividualValues { prefix: prefix.into(), suffix: String::new(), roots }),
        }
    }

    fn value(&self, index: usize) -> Option<String> {
        let own = |it: &IndividualValues| Some(format!("{}{}{}", it.prefix, it.roots.get(index)?, it.suffix));
        self.universal.clone().or_else(|| own(self.individual.as_ref()?))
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
    fn what_domains_share_is_written_once() {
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
    fn a_suffix_is_read_and_a_false_count_is_not_believed() {
        let named = json!([{"individual": {"prefix": "n", "suffix": ".lan", "roots": ["1"]}}]);
        for (values, name) in [(named, "n1.lan"), (json!([{"universal": "n"}]), "n")] {
            let run =
                json!({"domainCount": i32::MAX, "valuesPerLevel": values, "podCounts": {"universal": 3}});
            assert_eq!(unpacked(run), json!([{"values": [name], "count": 3}]));
        }
    }
}
