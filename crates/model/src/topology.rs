//! Converts topology requests to engine values, and topology assignments between a Workload and the engine.

use std::sync::Arc;

use roadstead_api::config::TopologyOptions;
use roadstead_api::keys;
use roadstead_api::kueue::{self as api, AssignedDomain};
use roadstead_engine::{
    DomainAssignment, Name, Placement, Slice, TopologyAssignment, TopologyMode, TopologyRequest,
};

use super::queues::names;

pub fn levels(spec: &api::TopologySpec) -> Vec<Name> {
    spec.levels.iter().map(|level| level.node_label.as_str().into()).collect()
}

/// Returns `None` if the request asks for no topology.
pub fn request(request: &api::TopologyRequest, options: TopologyOptions) -> Option<Arc<TopologyRequest>> {
    let name = |text: &Option<String>| text.as_deref().map(Name::from);
    let required = name(&request.required).map(TopologyMode::Required);
    let preferred = name(&request.preferred).map(TopologyMode::Preferred);
    let slice =
        |(level, size): (&str, i32)| Slice { level: level.into(), size: size.try_into().unwrap_or(1) };
    request.is_requested().then(|| {
        Arc::new(TopologyRequest {
            is_balanced: options.balances && required.is_none() && preferred.is_some(),
            mode: required.or(preferred).unwrap_or_default(),
            slices: request.slices().map(slice).collect(),
            group: name(&request.pod_set_group_name),
        })
    })
}

/// True if a pod with these annotations is covered by its Workload's topology assignment. Kueue marks pods the same way.
pub fn has_topology_assignment<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> bool {
    annotation(keys::WORKLOAD).is_some() && api::TopologyRequest::is_in_annotations(annotation)
}

/// Converts the topology assignment that a Workload stores for one pod set.
pub fn from_stored(pod_set: &str, flavor: &str, stored: &api::TopologyAssignment) -> TopologyAssignment {
    let domain = |AssignedDomain { values, count }| DomainAssignment {
        values: names(&values),
        count: count.try_into().unwrap_or(0),
    };
    TopologyAssignment {
        pod_set: pod_set.into(),
        flavor: flavor.into(),
        levels: names(&stored.levels),
        domains: stored.domains().map(domain).collect(),
    }
}

/// Returns one pod set's topology assignment, as a Workload stores it. Neighbouring ranks in one domain are joined,
/// since the stored form is read as a single domain if all its entries are alike.
pub fn assignment(placement: &Placement, pod_set: &str) -> Option<api::TopologyAssignment> {
    let assigned = placement.topology_assignments.iter().find(|assigned| *assigned.pod_set == *pod_set)?;
    let texts = |names: &[Name]| names.iter().map(ToString::to_string).collect();
    let domains = assigned.domains.chunk_by(|a, b| a.values == b.values).map(|same| AssignedDomain {
        values: texts(&same[0].values),
        count: same.iter().map(|domain| u64::from(domain.count)).sum::<u64>().try_into().unwrap_or(i32::MAX),
    });
    Some(api::TopologyAssignment::new(texts(&assigned.levels), &Vec::from_iter(domains)))
}
