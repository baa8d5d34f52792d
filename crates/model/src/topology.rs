//! Requests for a topology as the engine wants them, and its seats as a Workload records them.

use std::sync::Arc;

use roadstead_api::config::TopologyOptions;
use roadstead_api::keys;
use roadstead_api::kueue::{AssignedDomain, TopologyAssignment, TopologyRequest, TopologySpec};
use roadstead_engine::{Closeness, Extent, Name, Place, Seating, Seats, Slice};

use super::queues::names;

pub fn levels(spec: &TopologySpec) -> Vec<Name> {
    spec.levels.iter().map(|level| level.node_label.as_str().into()).collect()
}

pub fn closeness(request: &TopologyRequest, options: TopologyOptions) -> Option<Arc<Closeness>> {
    let level = |level: &Option<String>| level.as_deref().map(Name::from);
    let extent = level(&request.required).map(Extent::Required);
    let extent = extent.or_else(|| level(&request.preferred).map(Extent::Preferred)).unwrap_or_default();
    let slice =
        |(level, size): (&str, i32)| Slice { level: level.into(), size: size.try_into().unwrap_or(1) };
    request.asks().then(|| {
        let (slices, group) = (request.slices().map(slice).collect(), level(&request.pod_set_group_name));
        let is_balanced = options.balances && matches!(extent, Extent::Preferred(_));
        Closeness { extent, slices, group, is_balanced }.into()
    })
}

/// Whether a pod with these annotations is in a seat that its Workload holds. Kueue marks them alike.
pub fn has_topology_assignment<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> bool {
    annotation(keys::WORKLOAD).is_some() && TopologyRequest::is_in(annotation)
}

pub fn seating(pod_set: &str, flavor: &str, assignment: &TopologyAssignment) -> Seating {
    let seats =
        |it: AssignedDomain| Seats { values: names(&it.values), count: it.count.try_into().unwrap_or(0) };
    Seating {
        pod_set: pod_set.into(),
        flavor: flavor.into(),
        levels: names(&assignment.levels),
        seats: assignment.domains().map(seats).collect(),
    }
}

/// What a place has for one pod set.
pub fn assignment(place: &Place, pod_set: &str) -> Option<TopologyAssignment> {
    let Seating { levels, seats, .. } = place.seatings.iter().find(|it| *it.pod_set == *pod_set)?;
    let texts = |names: &[Name]| names.iter().map(ToString::to_string).collect();
    let domain = |it: &Seats| AssignedDomain {
        values: texts(&it.values),
        count: it.count.try_into().unwrap_or(i32::MAX),
    };
    Some(TopologyAssignment::new(texts(levels), &Vec::from_iter(seats.iter().map(domain))))
}
