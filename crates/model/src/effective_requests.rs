//! Computes what a pod is charged. The request is completed as the API server would complete it, from LimitRanges and
//! RuntimeClasses, and is then mapped to the resources that quota counts.

use std::collections::BTreeMap;

use roadstead_api::config::{self, Transformation, TransformationStrategy};
use roadstead_api::pod::{Container, PodSpec, Resources};
use roadstead_api::pod_defaults::{LimitRangeItem, LimitRangeSpec, RuntimeClass};
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_engine::{Amount, Name};

use super::resources::{amounts, pod_request, raise_to, sum};
use crate::cluster::Key;
use crate::devices::{Devices, claimed_resource};

#[derive(Default)]
pub struct EffectiveRequests {
    rules: config::Resources,
    pub topology: config::TopologyOptions,
    pub limit_ranges: BTreeMap<Key, LimitRangeSpec>,
    pub runtime_classes: BTreeMap<Key, RuntimeClass>,
    pub devices: Devices,
}

pub struct Charge {
    pub request: Vec<(Name, Amount)>,
    /// What the pod requests of its node, if that differs from `request`.
    pub node_request: Option<Vec<(Name, Amount)>>,
    /// Why the API server would refuse the pod, if it would.
    pub problem: Option<String>,
}

/// The name of a LimitRange, and one of its entries.
type NamedLimit<'a> = (&'a str, &'a LimitRangeItem);

impl EffectiveRequests {
    pub fn new(config: &config::Configuration) -> Self {
        let devices = Devices::new(config.resources.device_class_mappings.0.clone());
        Self {
            rules: config.resources.clone(),
            topology: config.topology_options(),
            devices,
            ..Self::default()
        }
    }

    /// True if a job is not charged for the resources that its ClusterQueue does not cover.
    pub fn ignores_uncovered(&self) -> bool {
        self.rules.quota_check_strategy == config::QuotaCheckStrategy::IgnoreUndeclared
    }

    /// Returns what one pod is charged. `claimed` is the charge for its own claims. `observed` is what pods of this
    /// template have really requested, where that is more.
    pub fn charge(
        &self,
        namespace: &str,
        mut pod: PodSpec,
        claimed: &ResourceList,
        observed: Option<&ResourceList>,
    ) -> Charge {
        let for_containers: Vec<_> = self.limits(namespace, "Container").collect();
        self.apply_defaults(&mut pod, &for_containers);
        let mut request = pod_request(&pod);
        let check_range = |limit| out_of_range("the pod's request", &request, limit);
        let problem = container_problem(&pod, &for_containers)
            .or_else(|| above_limit(&pod.resources).map(|problem| format!("spec.resources: {problem}")))
            .or_else(|| self.limits(namespace, "Pod").find_map(check_range))
            .or_else(|| self.devices.extended_problem(&request));
        request = sum(request, claimed);
        observed.into_iter().for_each(|observed| raise_to(&mut request, observed));

        let counted = self.counted(self.devices.map_extended(request.clone(), |_| false));
        request.retain(|resource, _| claimed_resource(resource).is_none());
        let node_request = (counted != request).then(|| amounts(&request));
        Charge { request: amounts(&counted), node_request, problem }
    }

    /// Returns what a pod of this template will request, once the API server has completed it.
    pub fn request(&self, namespace: &str, mut pod: PodSpec) -> ResourceList {
        self.apply_defaults(&mut pod, &Vec::from_iter(self.limits(namespace, "Container")));
        pod_request(&pod)
    }

    /// Maps a request to the resources that quota counts.
    pub fn counted(&self, mut request: ResourceList) -> ResourceList {
        let claimed = request.extract_if(.., |resource, _| claimed_resource(resource).is_some());
        let claimed =
            claimed.filter_map(|(name, amount)| Some((claimed_resource(&name)?.into(), amount))).collect();
        let excluded = &self.rules.exclude_resource_prefixes;
        request.retain(|resource, _| !excluded.iter().any(|prefix| resource.starts_with(prefix)));
        sum(self.transform(request), &claimed)
    }

    fn limits<'a>(&'a self, namespace: &'a str, type_: &'a str) -> impl Iterator<Item = NamedLimit<'a>> {
        let from_here = self.limit_ranges.range(Key::new(namespace, "")..);
        let ranges = from_here.take_while(move |(key, _)| key.namespace() == Some(namespace));
        let entries = ranges.flat_map(|(key, range)| range.limits.iter().map(|limit| (key.name(), limit)));
        entries.filter(move |(_, limit)| limit.type_ == type_)
    }

    /// A RuntimeClass that does not exist adds nothing: the API server will refuse the pods and say why.
    fn apply_defaults(&self, pod: &mut PodSpec, limits: &[NamedLimit]) {
        let class = pod.runtime_class_name.as_deref().and_then(|name| self.runtime_classes.get(name));
        if let Some(class) = class.filter(|_| pod.overhead.is_empty()) {
            pod.overhead.clone_from(&class.overhead.pod_fixed);
        }
        for container in pod.containers.iter_mut().chain(&mut pod.init_containers) {
            for (_, limit) in limits {
                fill(&mut container.resources.limits, &limit.default);
                fill(&mut container.resources.requests, &limit.default_request);
            }
        }
    }

    /// Applies all transformations to the original request, so that none applies to another's output.
    fn transform(&self, request: ResourceList) -> ResourceList {
        let (mut kept, mut produced) = (request.clone(), ResourceList::new());
        for Transformation { input, strategy, multiply_by, outputs } in &self.rules.transformations.0 {
            let Some(&asked) = request.get(input) else { continue };
            let multiplier = multiply_by.as_ref().and_then(|other| request.get(other));
            let base = multiplier.map_or(asked, |multiplier| asked * *multiplier);
            let scaled = outputs.iter().map(|(output, factor)| (output.clone(), base * *factor));
            produced = sum(produced, &scaled.collect());
            if *strategy == TransformationStrategy::Replace {
                kept.remove(input);
            }
        }
        // A negative factor is a discount on other outputs, and never a credit.
        produced.values_mut().for_each(|total| *total = Quantity::default().max(*total));
        sum(kept, &produced)
    }
}

fn fill(amounts: &mut ResourceList, defaults: &ResourceList) {
    for (resource, default) in defaults {
        amounts.entry(resource.clone()).or_insert(*default);
    }
}

/// Returns the first reason for which the API server would refuse one of the pod's containers.
fn container_problem(pod: &PodSpec, limits: &[NamedLimit]) -> Option<String> {
    for (list, containers) in [("initContainers", &pod.init_containers), ("containers", &pod.containers)] {
        for (index, Container { resources, .. }) in containers.iter().enumerate() {
            let check_range = |limit: &NamedLimit| {
                out_of_range("its request", &resources.requests, *limit)
                    .or_else(|| out_of_range("its limit", &resources.limits, *limit))
            };
            if let Some(problem) = above_limit(resources).or_else(|| limits.iter().find_map(check_range)) {
                return Some(format!("spec.{list}[{index}]: {problem}"));
            }
        }
    }
    None
}

fn above_limit(resources: &Resources) -> Option<String> {
    resources.requests.iter().find_map(|(resource, request)| {
        let limit = resources.limits.get(resource).filter(|limit| request > limit)?;
        Some(format!("its request for {request} {resource} is above its limit of {limit}"))
    })
}

fn out_of_range(what: &str, amounts: &ResourceList, (name, limit): NamedLimit) -> Option<String> {
    amounts.iter().find_map(|(resource, asked)| {
        let (side, bound) = match (limit.max.get(resource), limit.min.get(resource)) {
            (Some(max), _) if asked > max => ("above the maximum", max),
            (_, Some(min)) if asked < min => ("below the minimum", min),
            _ => return None,
        };
        Some(format!("{what} of {asked} {resource} is {side} of {bound} in LimitRange {name:?}"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn charge(rules: &EffectiveRequests, namespace: &str, pod: Value) -> (String, Option<String>) {
        let Charge { request, problem, .. } =
            rules.charge(namespace, from_value(pod).unwrap(), &ResourceList::new(), None);
        let amounts = request.iter().map(|(resource, amount)| format!("{resource}={amount}"));
        (Vec::from_iter(amounts).join(" "), problem)
    }

    #[test]
    fn a_runtime_class_adds_its_overhead_unless_the_pod_states_one() {
        let mut rules = EffectiveRequests::default();
        let class = from_value(json!({"overhead": {"podFixed": {"cpu": "250m"}}})).unwrap();
        rules.runtime_classes.insert(Key::global("kata"), class);
        let mut pod =
            json!({"runtimeClassName": "kata", "containers": [{"resources": {"limits": {"cpu": 1}}}]});
        assert_eq!(charge(&rules, "team", pod.clone()).0, "cpu=1250");
        pod["overhead"] = json!({"cpu": "100m"});
        assert_eq!(charge(&rules, "team", pod).0, "cpu=1100");
    }

    #[test]
    fn a_limit_range_applies_in_its_own_namespace_and_names_itself() {
        let mut rules = EffectiveRequests::default();
        let range =
            json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": 2}, "max": {"cpu": 4}}]});
        rules.limit_ranges.insert(Key::new("team", "sizes"), from_value(range).unwrap());
        assert_eq!(charge(&rules, "team", json!({"containers": [{}]})), ("cpu=2000".into(), None));
        assert_eq!(charge(&rules, "tea", json!({"containers": [{}]})), (String::new(), None));
        let large = json!({"containers": [{}, {"resources": {"limits": {"cpu": 5}}}]});
        assert_eq!(
            charge(&rules, "team", large).1.unwrap(),
            r#"spec.containers[1]: its limit of 5 cpu is above the maximum of 4 in LimitRange "sizes""#
        );
    }
}
