//! A pod set's topology request, as a field of a Workload and as annotations on a pod template.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::keys;
use crate::validation::is_qualified_name;

const MAX_LAYERS: usize = 3;

/// How close together a pod set's pods have to be. A level is named by its node label.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyRequest {
    /// All the pods must be in one domain of this level.
    pub required: Option<String>,
    /// All the pods should be in one domain of this level, if any domain can take them.
    pub preferred: Option<String>,
    /// The pods need capacity on nodes, but may be in any domains.
    pub unconstrained: Option<bool>,
    /// The pod label that gives each pod's rank.
    pub pod_index_label: Option<String>,
    /// The pod label that gives the rank of each pod's subgroup.
    pub sub_group_index_label: Option<String>,
    /// How many subgroups there are.
    pub sub_group_count: Option<i32>,
    /// Pod sets with the same group name are placed together.
    pub pod_set_group_name: Option<String>,
    /// The pods of each slice must be in one domain of this level.
    pub pod_set_slice_required_topology: Option<String>,
    /// How many pods are in a slice.
    pub pod_set_slice_size: Option<i32>,
    /// Slices within slices, from the widest level to the narrowest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3))]
    pub podset_slice_required_topology_constraints: Vec<SliceConstraint>,
}

/// One layer of slices.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SliceConstraint {
    /// The pods of each slice must be in one domain of this level.
    pub topology: String,
    /// How many pods are in a slice.
    pub size: i32,
}

/// One setting of a topology request, by its name in a Workload's `topologyRequest` and on a pod template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopologySetting {
    pub field: &'static str,
    pub annotation: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopologyError {
    pub setting: TopologySetting,
    pub problem: String,
}

const REQUIRED: TopologySetting = setting("required", keys::REQUIRED_TOPOLOGY);
const PREFERRED: TopologySetting = setting("preferred", keys::PREFERRED_TOPOLOGY);
const UNCONSTRAINED: TopologySetting = setting("unconstrained", keys::UNCONSTRAINED_TOPOLOGY);
const GROUP: TopologySetting = setting("podSetGroupName", keys::POD_SET_GROUP);
const SLICE_LEVEL: TopologySetting = setting("podSetSliceRequiredTopology", keys::SLICE_TOPOLOGY);
const SLICE_SIZE: TopologySetting = setting("podSetSliceSize", keys::SLICE_SIZE);
const LAYERS: TopologySetting = setting("podsetSliceRequiredTopologyConstraints", keys::SLICE_LAYERS);

const fn setting(field: &'static str, annotation: &'static str) -> TopologySetting {
    TopologySetting { field, annotation }
}

impl TopologySetting {
    fn error(self, problem: &str) -> TopologyError {
        TopologyError { setting: self, problem: problem.into() }
    }

    fn require(self, is_met: bool, problem: &str) -> Result<(), TopologyError> {
        if is_met { Ok(()) } else { Err(self.error(problem)) }
    }

    fn require_label(self, level: &str) -> Result<(), TopologyError> {
        self.require(is_qualified_name(level), "must be the node label of a level, such as example.com/rack")
    }
}

impl TopologyRequest {
    /// True if a pod or a template with these annotations requests a topology.
    pub fn is_in_annotations<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> bool {
        let settings = [REQUIRED, PREFERRED, UNCONSTRAINED, SLICE_LEVEL, LAYERS];
        settings.iter().any(|setting| annotation(setting.annotation).is_some())
    }

    /// Fills in the request from a pod template's annotations. The fields that rank the pods stay as they are.
    pub fn with_annotations<'a>(
        self,
        annotation: impl Fn(&str) -> Option<&'a str>,
    ) -> Result<Self, TopologyError> {
        let text = |setting: TopologySetting| annotation(setting.annotation);
        let as_flag =
            |text: &str| text.to_lowercase().parse().or(Err(UNCONSTRAINED.error("must be \"true\"")));
        let as_size = |text: &str| text.parse().or(Err(SLICE_SIZE.error("must be a number of pods")));
        let example = r#"must be a JSON list, such as [{"topology": "example.com/rack", "size": 8}]"#;
        let as_layers = |text: &str| {
            let layers = serde_json::from_str(text).ok().filter(|layers: &Vec<_>| !layers.is_empty());
            layers.ok_or(LAYERS.error(example))
        };
        Ok(Self {
            required: text(REQUIRED).map(String::from),
            preferred: text(PREFERRED).map(String::from),
            unconstrained: text(UNCONSTRAINED).map(as_flag).transpose()?,
            pod_set_group_name: text(GROUP).map(String::from),
            pod_set_slice_required_topology: text(SLICE_LEVEL).map(String::from),
            pod_set_slice_size: text(SLICE_SIZE).map(as_size).transpose()?,
            podset_slice_required_topology_constraints: text(LAYERS).map_or(Ok(Vec::new()), as_layers)?,
            ..self
        })
    }

    /// True if any topology is requested. Kueue fills in the fields that rank the pods even if none is.
    pub fn is_requested(&self) -> bool {
        self.level().is_some() || self.unconstrained.is_some() || self.slices().next().is_some()
    }

    /// Returns the level and the size of each layer of slices, from the widest.
    pub fn slices(&self) -> impl Iterator<Item = (&str, i32)> {
        let layers = &self.podset_slice_required_topology_constraints;
        let only = self.pod_set_slice_required_topology.as_deref().zip(self.pod_set_slice_size);
        let listed = layers.iter().map(|layer| (layer.topology.as_str(), layer.size));
        listed.chain(only.filter(|_| layers.is_empty()))
    }

    fn level(&self) -> Option<&String> {
        self.required.as_ref().or(self.preferred.as_ref())
    }

    fn check(&self, count: i32) -> Result<(), TopologyError> {
        let only_one = "keep only one of required, preferred and unconstrained";
        PREFERRED.require(self.required.is_none() || self.preferred.is_none(), only_one)?;
        UNCONSTRAINED.require(self.unconstrained != Some(true) || self.level().is_none(), only_one)?;
        self.required.iter().try_for_each(|level| REQUIRED.require_label(level))?;
        self.preferred.iter().try_for_each(|level| PREFERRED.require_label(level))?;
        if self.pod_set_group_name.is_some() {
            GROUP.require(self.level().is_some(), "give the pod set a required or a preferred level too")?;
        }
        self.check_slices(count)
    }

    fn check_slices(&self, count: i32) -> Result<(), TopologyError> {
        let (level, size) = (&self.pod_set_slice_required_topology, self.pod_set_slice_size);
        SLICE_SIZE.require(level.is_none() || size.is_some(), "say how many pods make a slice")?;
        SLICE_LEVEL.require(size.is_none() || level.is_some(), "name the level that holds each slice")?;
        let layers = self.podset_slice_required_topology_constraints.len();
        LAYERS.require(layers == 0 || level.is_none(), "remove it, or the single slice level and size")?;
        LAYERS.require(layers <= MAX_LAYERS, "list 3 layers at most")?;
        let (of_level, of_size) = if layers > 0 { (LAYERS, LAYERS) } else { (SLICE_LEVEL, SLICE_SIZE) };
        let mut wider = None;
        for (level, size) in self.slices() {
            of_level.require_label(level)?;
            let fits = size > 0 && (size <= count || count == 0);
            of_size.require(fits, &format!("a slice must have from 1 to the pod set's {count} pods"))?;
            let divides = wider.is_none_or(|wider: i32| wider % size == 0);
            of_size.require(divides, "each size must divide the one before it")?;
            wider = Some(size);
        }
        Ok(())
    }

    /// Validates this pod set's group. `all` has the request and the count of every pod set of the workload.
    fn check_group<'a>(&self, all: impl Iterator<Item = (&'a Self, i32)>) -> Result<(), TopologyError> {
        let Some(name) = &self.pod_set_group_name else { return Ok(()) };
        let members: Vec<_> =
            all.filter(|(request, _)| request.pod_set_group_name.as_ref() == Some(name)).collect();
        let [(one, one_count), (other, other_count)] = members[..] else {
            return Err(GROUP.error(&format!("give it to exactly 2 pod sets, not {}", members.len())));
        };
        GROUP.require(
            one_count == 1 || other_count == 1,
            "one of the group's two pod sets must have a single pod",
        )?;
        let agree = (&one.required, &one.preferred) == (&other.required, &other.preferred);
        GROUP.require(agree, "both of the group's pod sets must ask for the same level in the same way")
    }
}

/// Returns the first invalid request among pod sets, with its index. Each request comes with its count of pods. Groups
/// are checked only if the pod sets are all those of a workload.
pub fn topology_error<'a>(
    pod_sets: impl Iterator<Item = (Option<&'a TopologyRequest>, i32)> + Clone,
    is_whole_workload: bool,
) -> Option<(usize, TopologyError)> {
    let requests = || pod_sets.clone().filter_map(|(request, count)| Some((request?, count)));
    pod_sets.clone().enumerate().find_map(|(index, (request, count))| {
        let request = request?;
        let check_group = |()| if is_whole_workload { request.check_group(requests()) } else { Ok(()) };
        Some((index, request.check(count).and_then(check_group).err()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pod set is its count, and then annotations as `END-OF-KEY=VALUE`.
    fn error(pod_sets: &[(i32, &[&str])]) -> Option<String> {
        let read = |written: &[&str]| {
            TopologyRequest::default().with_annotations(|key| {
                let key = key.strip_prefix("kueue.x-k8s.io/podset-").unwrap();
                written.iter().find_map(|entry| entry.strip_prefix(key)?.strip_prefix('='))
            })
        };
        let all =
            pod_sets.iter().map(|(count, keys)| Ok((read(keys)?, *count))).collect::<Result<Vec<_>, _>>();
        let error = match all {
            Ok(all) => topology_error(all.iter().map(|(request, count)| (Some(request), *count)), true)?.1,
            Err(error) => error,
        };
        Some(format!("{}: {}", error.setting.field, error.problem))
    }

    #[test]
    fn each_mistake_is_named() {
        let layers =
            r#"slice-required-topology-constraints=[{"topology":"a","size":4},{"topology":"b","size":3}]"#;
        for (annotations, start) in [
            (&["required-topology=rack", "preferred-topology=rack"][..], "preferred: keep only one"),
            (&["required-topology=a rack"], "required: must be the node label"),
            (&["unconstrained-topology=yes"], "unconstrained: must be"),
            (&["slice-required-topology=rack"], "podSetSliceSize: say how many"),
            (&["slice-required-topology=rack", "slice-size=9"], "podSetSliceSize: a slice must have"),
            (&["slice-required-topology=rack", "slice-size=0"], "podSetSliceSize: a slice must have"),
            (&[layers], "podsetSliceRequiredTopologyConstraints: each size must divide"),
            (&["group-name=a"], "podSetGroupName: give the pod set a required"),
            (&["group-name=a", "required-topology=rack"], "podSetGroupName: give it to exactly 2"),
        ] {
            assert!(error(&[(8, annotations)]).unwrap().starts_with(start), "{annotations:?}");
        }
    }

    #[test]
    fn a_group_is_a_leader_and_its_workers() {
        let rack = ["group-name=a", "required-topology=rack"];
        let block = ["group-name=a", "required-topology=block"];
        assert_eq!(error(&[(1, &rack), (8, &rack), (2, &[])]), None);
        assert!(error(&[(2, &rack), (8, &rack)]).unwrap().contains("a single pod"));
        assert!(error(&[(1, &rack), (8, &block)]).unwrap().contains("the same level"));
    }
}
