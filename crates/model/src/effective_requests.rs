//! What a pod is charged: its request as the cluster will complete it, in the resources that quota counts.

use std::collections::BTreeMap;

use roadstead_api::config::{self, Transformation, TransformationStrategy};
use roadstead_api::pod::{PodSpec, Resources};
use roadstead_api::pod_defaults::{Limit, LimitRangeSpec, RuntimeClass};
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_engine::{Amount, Name};

use super::resources::{amount, pod_request, raise, sum};
use crate::cluster::Key;

#[derive(Default)]
pub struct EffectiveRequests {
    rules: config::Resources,
    pub topology: config::TopologyOptions,
    pub limit_ranges: BTreeMap<Key, LimitRangeSpec>,
    pub runtime_classes: BTreeMap<Key, RuntimeClass>,
}

pub struct Charge {
    pub request: Vec<(Name, Amount)>,
    /// What it asks of its node, if that is something else.
    pub uncharged: Option<Vec<(Name, Amount)>>,
    /// Why the API server would refuse the pod, if it would.
    pub flaw: Option<String>,
}

/// An entry of the LimitRange of this name.
type NamedLimit<'a> = (&'a str, &'a Limit);

impl EffectiveRequests {
    pub fn new(config: &config::Configuration) -> Self {
        Self { rules: config.resources.clone(), topology: config.topology_options(), ..Self::default() }
    }

    /// Whether a resource that a job's ClusterQueue does not cover is left uncharged.
    pub fn ignores_uncovered(&self) -> bool {
        self.rules.quota_check_strategy == config::QuotaCheckStrategy::IgnoreUndeclared
    }

    /// `observed` is what pods of this template have turned out to request, where that is more.
    pub fn charge(&self, namespace: &str, mut pod: PodSpec, observed: Option<&ResourceList>) -> Charge {
        let for_containers: Vec<_> = self.limits(namespace, "Container").collect();
        self.fill_in(&mut pod, &for_containers);
        let mut request = pod_request(&pod);
        let flaw = container_flaw(&pod, &for_containers)
            .or_else(|| above_limit(&pod.resources).map(|problem| format!("spec.resources: {problem}")))
            .or_else(|| {
                self.limits(namespace, "Pod")
                    .find_map(|limit| out_of_range("the pod's request", &request, limit))
            });
        observed.into_iter().for_each(|observed| raise(&mut request, observed));
        let amounts = |list: &ResourceList| {
            list.iter().map(|(name, each)| (name.as_str().into(), amount(name, *each))).collect()
        };
        let counted = self.counted(request.clone());
        Charge {
            request: amounts(&counted),
            uncharged: (counted != request).then(|| amounts(&request)),
            flaw,
        }
    }

    /// What a pod of this template will request, once the API server has completed it.
    pub fn request(&self, namespace: &str, mut pod: PodSpec) -> ResourceList {
        self.fill_in(&mut pod, &Vec::from_iter(self.limits(namespace, "Container")));
        pod_request(&pod)
    }

    /// A request, in the resources that quota counts.
    pub fn counted(&self, request: ResourceList) -> ResourceList {
        self.transform(self.without_excluded(request))
    }

    fn limits<'a>(&'a self, namespace: &'a str, type_: &'a str) -> impl Iterator<Item = NamedLimit<'a>> {
        let from_here = self.limit_ranges.range(Key::new(namespace, "")..);
        let ranges = from_here.take_while(move |(key, _)| key.namespace() == Some(namespace));
        let entries = ranges.flat_map(|(key, range)| range.limits.iter().map(|limit| (key.name(), limit)));
        entries.filter(move |(_, limit)| limit.type_ == type_)
    }

    /// A RuntimeClass that does not exist adds nothing: the API server will refuse the pods and say why.
    fn fill_in(&self, pod: &mut PodSpec, limits: &[NamedLimit]) {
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

    fn without_excluded(&self, mut request: ResourceList) -> ResourceList {
        request.retain(|resource, _| {
            !self.rules.exclude_resource_prefixes.iter().any(|prefix| resource.starts_with(prefix))
        });
        request
    }

    /// All at once, so that none applies to another's output.
    fn transform(&self, request: ResourceList) -> ResourceList {
        let (mut kept, mut made) = (request.clone(), ResourceList::new());
        for Transformation { input, strategy, multiply_by, outputs } in &self.rules.transformations.0 {
            let Some(&asked) = request.get(input) else { continue };
            let base = multiply_by
                .as_ref()
                .and_then(|other| request.get(other))
                .map_or(asked, |times| asked * *times);
            made =
                sum(made, &outputs.iter().map(|(output, factor)| (output.clone(), base * *factor)).collect());
            if *strategy == TransformationStrategy::Replace {
                kept.remove(input);
            }
        }
        // A negative factor is a discount on other outputs, and never a credit.
        made.values_mut().for_each(|total| *total = Quantity::default().max(*total));
        sum(kept, &made)
    }
}

fn fill(amounts: &mut ResourceList, defaults: &ResourceList) {
    for (resource, default) in defaults {
        amounts.entry(resource.clone()).or_insert(*default);
    }
}

fn container_flaw(pod: &PodSpec, limits: &[NamedLimit]) -> Option<String> {
    let flaw = |resources: &Resources| {
        let in_range = |limit: &NamedLimit| {
            out_of_range("its request", &resources.requests, *limit)
                .or_else(|| out_of_range("its limit", &resources.limits, *limit))
        };
        above_limit(resources).or_else(|| limits.iter().find_map(in_range))
    };
    [("initContainers", &pod.init_containers), ("containers", &pod.containers)].into_iter().find_map(
        |(list, containers)| {
            let mut each = containers.iter().enumerate();
            each.find_map(|(index, container)| {
                Some(format!("spec.{list}[{index}]: {}", flaw(&container.resources)?))
            })
        },
    )
}

fn above_limit(resources: &Resources) -> Option<String> {
    resources.requests.iter().find_map(|(resource, request)| {
        let limit = resources.limits.get(resource).filter(|limit| request > limit)?;
        Some(format!("its request for {request} {resource} is above its limit of {limit}"))
    })
}

fn out_of_range(what: &str, amounts: &ResourceList, (name, limit): NamedLimit) -> Option<String> {
    amounts.iter().find_map(|(resource, asked)| {
        let above =
            limit.max.get(resource).filter(|most| asked > most).map(|most| ("above the maximum", most));
        let below = || {
            limit.min.get(resource).filter(|least| asked < least).map(|least| ("below the minimum", least))
        };
        let (side, bound) = above.or_else(below)?;
        Some(format!("{what} of {asked} {resource} is {side} of {bound} in LimitRange {name:?}"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn charge(
        effective_requests: &EffectiveRequests,
        namespace: &str,
        pod: Value,
    ) -> (String, Option<String>) {
        let Charge { request, flaw, .. } =
            effective_requests.charge(namespace, from_value(pod).unwrap(), None);
        (
            request
                .iter()
                .map(|(resource, amount)| format!("{resource}={amount}"))
                .collect::<Vec<_>>()
                .join(" "),
            flaw,
        )
    }

    #[test]
    fn a_runtime_class_adds_its_overhead_unless_the_pod_states_one() {
        let mut effective_requests = EffectiveRequests::default();
        let class = from_value(json!({"overhead": {"podFixed": {"cpu": "250m"}}})).unwrap();
        effective_requests.runtime_classes.insert(Key::global("kata"), class);
        let mut pod =
            json!({"runtimeClassName": "kata", "containers": [{"resources": {"limits": {"cpu": 1}}}]});
        assert_eq!(charge(&effective_requests, "team", pod.clone()).0, "cpu=1250");
        pod["overhead"] = json!({"cpu": "100m"});
        assert_eq!(charge(&effective_requests, "team", pod).0, "cpu=1100");
    }

    #[test]
    fn a_limit_range_applies_in_its_own_namespace_and_names_itself() {
        let mut effective_requests = EffectiveRequests::default();
        let range =
            json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": 2}, "max": {"cpu": 4}}]});
        effective_requests.limit_ranges.insert(Key::new("team", "sizes"), from_value(range).unwrap());
        assert_eq!(
            charge(&effective_requests, "team", json!({"containers": [{}]})),
            ("cpu=2000".into(), None)
        );
        assert_eq!(charge(&effective_requests, "tea", json!({"containers": [{}]})), (String::new(), None));
        let large = json!({"containers": [{}, {"resources": {"limits": {"cpu": 5}}}]});
        assert_eq!(
            charge(&effective_requests, "team", large).1.unwrap(),
            r#"spec.containers[1]: its limit of 5 cpu is above the maximum of 4 in LimitRange "sizes""#
        );
    }
}
