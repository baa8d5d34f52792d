//! Workloads as the engine wants them, and its decisions as a Workload records them.

use std::cmp::Reverse;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};
use roadstead_api::keys;
use roadstead_api::kueue::{
    self as api, Admission, DelayedTopology, ObservedRequests, PodSetAssignment, PodSetRequest,
    ReclaimablePods, WorkloadSpec, WorkloadStatus,
};
use roadstead_api::pod::PodSpec;
use roadstead_engine::{
    Amount, Assignment, Engine, Grant, Holding, Instant, Name, Operator, Place, PodSet, Requirement,
    Reservation, Runs, Shape, Tenure,
};

use super::effective_requests::{Charge, EffectiveRequests};
use super::queues::{exactly, local_queue_id, names, toleration};
use super::resources::{amount, quantity};
use super::topology;
use crate::cluster::{Key, Stored};

/// Each costs a search of the nodes.
const MOST_PREFERENCES: usize = 8;

pub fn instant(time: impl Into<Timestamp>) -> Instant {
    Instant(time.into().as_millisecond())
}

pub fn timestamp(Instant(millis): Instant) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

/// For how many milliseconds it may run from its latest admission, or from its next.
pub fn time_limit(spec: &WorkloadSpec, status: &WorkloadStatus) -> Option<i64> {
    let past = status.accumulated_past_execution_time_seconds.unwrap_or(0);
    Some(1000 * (i64::from(spec.maximum_execution_time_seconds?) - i64::from(past)).max(0))
}

/// The priority by which it is ordered and preempted: that of its spec, and any boost. A worker judges a manager's
/// offer by its spec alone, which is what the worker's own policies limit.
pub fn priority(Stored { meta, spec, .. }: &Stored<WorkloadSpec, WorkloadStatus>) -> i32 {
    let boost = meta.annotation(keys::PRIORITY_BOOST).filter(|_| meta.label(keys::ORIGIN).is_none());
    spec.priority.unwrap_or_default().saturating_add(boost.and_then(|it| it.parse().ok()).unwrap_or(0))
}

/// What a Workload asks for now.
pub struct WorkloadRequest<'a> {
    pub key: &'a Key,
    pub spec: &'a WorkloadSpec,
    pub priority: i32,
    pub reclaimable: &'a [ReclaimablePods],
    pub observed: Option<&'a ObservedRequests>,
}

impl<'a> WorkloadRequest<'a> {
    pub fn of(workload @ Stored { meta, spec, status }: &'a Stored<WorkloadSpec, WorkloadStatus>) -> Self {
        let observed =
            status.observed_requests.as_deref().filter(|it| it.observed_generation == meta.generation);
        Self {
            key: &meta.key,
            spec,
            priority: priority(workload),
            reclaimable: &status.reclaimable_pods,
            observed,
        }
    }

    /// An error names the field that cannot be read.
    pub fn shape(&self, runs: Runs, effective_requests: &EffectiveRequests) -> Result<Shape, String> {
        self.spec.topology_fault().map_or(Ok(()), |fault| Err(fault.to_string()))?;
        let (mut pod_sets, mut first_flaw) = (Vec::new(), None);
        for (index, each) in self.spec.pod_sets.iter().enumerate() {
            let read = self.pod_set(each, effective_requests);
            let (pod_set, flaw) =
                read.map_err(|problem| format!("spec.podSets[{index}].template.{problem}"))?;
            first_flaw = first_flaw.or(flaw.map(|flaw| format!("pod set {:?}, {flaw}", each.name).into()));
            pod_sets.push(pod_set);
        }
        Ok(Shape {
            local_queue: local_queue_id(&self.key.sibling(&self.spec.queue_name)),
            priority: self.priority,
            pod_sets,
            runs,
            kind: None,
            wishes: None,
            apart: None,
            flaw: first_flaw,
            may_preempt: true,
            preemption_gated: false,
        })
    }

    /// With its flaw, if it has one.
    fn pod_set(
        &self,
        pod_set: &api::PodSet,
        effective_requests: &EffectiveRequests,
    ) -> Result<(PodSet, Option<String>), String> {
        let pod = pod_set.template.spec()?;
        let node_affinity = required_affinity(&pod);
        let preferred_nodes =
            if effective_requests.topology.respects_preferred_nodes { preferences(&pod) } else { Vec::new() };
        let node_selector = exactly(&pod.node_selector).collect();
        let tolerations = pod.tolerations.iter().map(toleration).collect();
        let observed = self.observed.and_then(|it| it.pod_sets.get(&pod_set.name));
        let Charge { request, uncharged, flaw } =
            effective_requests.charge(self.key.namespace().unwrap_or_default(), pod, observed);
        let (name, min_count) = (pod_set.name.as_str().into(), pod_set.min_count.map(count));
        let count = self.pods_needed(pod_set);
        let closeness = pod_set
            .topology_request
            .as_ref()
            .and_then(|it| topology::closeness(it, effective_requests.topology));
        Ok((
            PodSet {
                name,
                count,
                min_count,
                request,
                uncharged,
                node_selector,
                node_affinity,
                preferred_nodes,
                tolerations,
                closeness,
            },
            flaw,
        ))
    }

    fn pods_needed(&self, pod_set: &api::PodSet) -> u32 {
        let reclaimed = self.reclaimable.iter().find(|each| each.name == pod_set.name);
        count(pod_set.count).saturating_sub(reclaimed.map_or(0, |each| count(each.count)))
    }

    /// What each readable pod set needs in all.
    pub fn totals(&self, effective_requests: &EffectiveRequests) -> Vec<PodSetRequest> {
        let request = |(pod_set, _): (PodSet, _)| {
            let total = |(name, each): &(Name, Amount)| {
                (name.to_string(), quantity(name, each * Amount::from(pod_set.count)))
            };
            PodSetRequest {
                name: pod_set.name.to_string(),
                resources: pod_set.request.iter().map(total).collect(),
            }
        };
        self.spec
            .pod_sets
            .iter()
            .filter_map(|each| self.pod_set(each, effective_requests).ok())
            .map(request)
            .collect()
    }

    /// The seats that it is recorded to have. `has_topology` is asked of flavors.
    pub fn topology_placement(
        &self,
        status: &WorkloadStatus,
        effective_requests: &EffectiveRequests,
        has_topology: impl Fn(&str) -> bool,
    ) -> Place {
        let seated = |given: &PodSetAssignment| {
            let assignment = given.topology_assignment.as_ref()?;
            let asked = self.spec.pod_sets.iter().find(|it| it.name == given.name)?;
            // One that asks for nothing has its seats in the flavor of its group.
            let flavors = [given].into_iter().chain(status.assignments()).flat_map(|it| it.flavors.values());
            let flavor = flavors.map(String::as_str).find(|it| has_topology(it)).unwrap_or_default();
            Some((
                topology::seating(&given.name, flavor, assignment),
                self.pod_set(asked, effective_requests).ok()?.0,
            ))
        };
        let (seatings, pod_sets): (Vec<_>, Vec<_>) = status.assignments().iter().filter_map(seated).unzip();
        Place::on_nodes(seatings.into_iter().zip(&pod_sets))
    }

    /// What it holds, if its status says that it holds anything.
    pub fn reserved(&self, status: &WorkloadStatus, place: Place, tenure: Tenure) -> Option<Holding> {
        let admission = status.reservation()?;
        Some(Holding {
            queue: admission.cluster_queue.as_str().into(),
            local_queue: local_queue_id(&self.key.sibling(&self.spec.queue_name)),
            pod_sets: admission.pod_set_assignments.iter().map(|given| self.assignment(given)).collect(),
            place,
            tenure,
        })
    }

    /// What was given, shrunk in proportion if fewer pods are needed now.
    pub fn assignment(&self, given: &PodSetAssignment) -> Assignment {
        let asked = self.spec.pod_sets.iter().find(|pod_set| pod_set.name == given.name);
        let admitted = count(given.count.or(asked.map(|asked| asked.count)).unwrap_or_default());
        let left = asked.map_or(admitted, |asked| self.pods_needed(asked).min(admitted));
        let grant = |(resource, used): (&String, &_)| {
            let (flavor, whole) = (given.flavors.get(resource)?.as_str().into(), amount(resource, *used));
            let amount =
                if left < admitted { whole / Amount::from(admitted) * Amount::from(left) } else { whole };
            Some(Grant { resource: resource.as_str().into(), flavor, amount })
        };
        Assignment {
            name: given.name.as_str().into(),
            count: left,
            grants: given.resource_usage.iter().filter_map(grant).collect(),
        }
    }
}

fn count(count: i32) -> u32 {
    count.try_into().unwrap_or_default()
}

/// A node has to satisfy all of one of these terms, if there are any.
pub fn required_affinity(pod: &PodSpec) -> Vec<Vec<Requirement>> {
    let required = &pod.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
    required.iter().flat_map(|required| &required.node_selector_terms).map(term).collect()
}

/// From the greatest weight down.
fn preferences(pod: &PodSpec) -> Vec<Vec<Requirement>> {
    let listed = &pod.affinity.node_affinity.preferred_during_scheduling_ignored_during_execution;
    let mut by_weight = Vec::from_iter(listed.iter().flatten());
    by_weight.sort_by_key(|it| Reverse(it.weight));
    by_weight.into_iter().take(MOST_PREFERENCES).map(|it| term(&it.preference)).collect()
}

fn term(term: &NodeSelectorTerm) -> Vec<Requirement> {
    term.match_expressions.iter().chain(&term.match_fields).flatten().map(requirement).collect()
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

pub fn admission(reservation: &Reservation, engine: &Engine) -> Admission {
    let awaits_nodes = |given: &Assignment| {
        given.count > 0 && given.grants.iter().any(|it| engine.awaits_nodes(&reservation.queue, &it.flavor))
    };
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
        topology_assignment: topology::assignment(&reservation.place, &given.name),
        delayed_topology_request: awaits_nodes(given).then_some(DelayedTopology::Pending),
    };
    Admission {
        cluster_queue: reservation.queue.to_string(),
        pod_set_assignments: reservation.pod_sets.iter().map(assignment).collect(),
    }
}
