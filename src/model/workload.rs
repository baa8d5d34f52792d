//! Workloads as the engine wants them, and its decisions as a Workload records them.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};
use roadstead_api::kueue::{
    self as api, Admission, PodSetAssignment, PodSetRequest, WorkloadSpec, WorkloadStatus,
};
use roadstead_engine::{
    Assignment, Grant, Holding, Instant, Name, Operator, Place, PodSet, Requirement, Reservation, Runs, Shape,
};

use super::queues::{exactly, local_queue_id, names, toleration};
use super::resources::{amount, pod_request, quantity};
use crate::cluster::Key;

pub fn instant(time: impl Into<Timestamp>) -> Instant {
    Instant(time.into().as_millisecond())
}

/// An error names the field that cannot be read.
pub fn shape(key: &Key, spec: &WorkloadSpec, runs: Runs) -> Result<Shape, String> {
    let read =
        |(index, each)| pod_set(each).map_err(|problem| format!("spec.podSets[{index}].template.{problem}"));
    Ok(Shape {
        local_queue: local_queue_id(&key.sibling(&spec.queue_name)),
        priority: spec.priority.unwrap_or_default(),
        pod_sets: spec.pod_sets.iter().enumerate().map(read).collect::<Result<_, _>>()?,
        runs,
        apart: None,
    })
}

pub fn pod_set(pod_set: &api::PodSet) -> Result<PodSet, String> {
    let pod = pod_set.template.spec()?;
    let request =
        pod_request(&pod).into_iter().map(|(name, each)| (Name::from(name.as_str()), amount(&name, each)));
    let required = pod.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
    Ok(PodSet {
        name: pod_set.name.as_str().into(),
        count: count(pod_set.count),
        request: request.collect(),
        node_selector: exactly(&pod.node_selector).collect(),
        node_affinity: required.iter().flat_map(|required| &required.node_selector_terms).map(term).collect(),
        tolerations: pod.tolerations.iter().map(toleration).collect(),
    })
}

fn count(count: i32) -> u32 {
    count.try_into().unwrap_or_default()
}

/// `matchFields` name single nodes, of which a flavor knows nothing.
fn term(term: &NodeSelectorTerm) -> Vec<Requirement> {
    term.match_expressions.iter().flatten().map(requirement).collect()
}

fn requirement(test: &NodeSelectorRequirement) -> Requirement {
    let values = test.values.as_deref().unwrap_or_default();
    let bound = values.first().and_then(|bound| bound.parse().ok());
    let operator = match (test.operator.as_str(), bound) {
        ("In", _) => Operator::In(names(values)),
        ("NotIn", _) => Operator::NotIn(names(values)),
        ("Exists", _) => Operator::Exists,
        ("DoesNotExist", _) => Operator::DoesNotExist,
        ("Gt", Some(bound)) => Operator::GreaterThan(bound),
        ("Lt", Some(bound)) => Operator::LessThan(bound),
        // To the scheduler, a malformed test matches no node.
        _ => Operator::In(Vec::new()),
    };
    Requirement { key: test.key.as_str().into(), operator }
}

/// What a Workload holds, if its status says that it holds anything.
pub fn holding(key: &Key, spec: &WorkloadSpec, status: &WorkloadStatus) -> Option<Holding> {
    let admission = status.reservation()?;
    let assignment = |given: &PodSetAssignment| {
        let grant = |(resource, used): (&String, _)| {
            let flavor = given.flavors.get(resource)?.as_str().into();
            Some(Grant { resource: resource.as_str().into(), flavor, amount: amount(resource, used) })
        };
        let asked =
            || spec.pod_sets.iter().find(|pod_set| pod_set.name == given.name).map(|pod_set| pod_set.count);
        Assignment {
            name: given.name.as_str().into(),
            count: count(given.count.or_else(asked).unwrap_or_default()),
            grants: given
                .resource_usage
                .iter()
                .map(|(resource, used)| (resource, *used))
                .filter_map(grant)
                .collect(),
        }
    };
    Some(Holding {
        queue: admission.cluster_queue.as_str().into(),
        local_queue: local_queue_id(&key.sibling(&spec.queue_name)),
        pod_sets: admission.pod_set_assignments.iter().map(assignment).collect(),
        place: Place { cluster: status.destination().map(Name::from) },
        admitted: status.is_admitted(),
    })
}

pub fn admission(reservation: &Reservation) -> Admission {
    let assignment = |given: &Assignment| PodSetAssignment {
        name: given.name.to_string(),
        count: given.count.try_into().ok(),
        flavors: given
            .grants
            .iter()
            .map(|grant| (grant.resource.to_string(), grant.flavor.to_string()))
            .collect(),
        resource_usage: (given.grants.iter())
            .map(|grant| (grant.resource.to_string(), quantity(&grant.resource, grant.amount)))
            .collect(),
        ..PodSetAssignment::default()
    };
    Admission {
        cluster_queue: reservation.queue.to_string(),
        pod_set_assignments: reservation.pod_sets.iter().map(assignment).collect(),
    }
}

/// What each readable pod set needs in all.
pub fn requests(spec: &WorkloadSpec) -> Vec<PodSetRequest> {
    let request = |pod_set: PodSet| {
        let total = |(name, each): &(Name, i128)| {
            (name.to_string(), quantity(name, each * i128::from(pod_set.count)))
        };
        PodSetRequest {
            name: pod_set.name.to_string(),
            resources: pod_set.request.iter().map(total).collect(),
        }
    };
    spec.pod_sets.iter().filter_map(|each| pod_set(each).ok()).map(request).collect()
}
