//! Converts Workloads to engine values, and the engine's decisions to a Workload's status.

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};
use roadstead_api::devices::PodClaim;
use roadstead_api::keys;
use roadstead_api::kueue::{
    self as api, Admission, DelayedTopology, ObservedRequests, PodSetRequest, ReclaimablePods, WorkloadSpec,
    WorkloadStatus,
};
use roadstead_api::pod::PodSpec;
use roadstead_api::quantity::Quantity;
use roadstead_engine::{
    AdmissionTerms, Amount, DeviceClaims, Engine, Instant, Name, Operator, Placement, PodSet,
    PodSetAssignment, QuotaReservation, Requirement, ReservationState, ReservedWorkload, ResourceAssignment,
    Runs, Shape, ShapeTerms,
};

use super::devices::PodSetDevices;
use super::effective_requests::EffectiveRequests;
use super::nodes::NAME_FIELD;
use super::queues::{equality_requirements, local_queue_id, names, toleration};
use super::resources::{amount, amounts, quantity, sum};
use super::topology;
use crate::cluster::{Key, Stored};

/// The most preferred node affinity terms that count. Each term costs a search of the nodes.
const MAX_PREFERENCES: usize = 8;
const DEFAULT_GRACE_SECONDS: i64 = 30;
/// The longest grace period of a pod that a preemptor or a reservation waits for.
pub const MAX_GRACE_SECONDS: i64 = 15 * 60;

pub fn instant(time: impl Into<Timestamp>) -> Instant {
    Instant(time.into().as_millisecond())
}

pub fn timestamp(Instant(millis): Instant) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

/// Returns a workload's own time limit, or else the default that it was admitted with, for all its attempts together.
pub fn limit_seconds(spec: &WorkloadSpec, status: &WorkloadStatus) -> Option<i32> {
    let terms = status.terms.as_ref().filter(|_| status.admission.is_some());
    spec.maximum_execution_time_seconds.or(terms.and_then(|terms| terms.default_time_limit_seconds))
}

/// Returns how long the pods of a workload may take to stop, in milliseconds.
pub fn grace_millis(spec: &WorkloadSpec) -> i64 {
    let pods = spec.pod_sets.iter().filter_map(|pod_set| pod_set.template.spec().ok());
    pods.map(|pod| grace_of(&pod)).max().unwrap_or(0)
}

fn grace_of(pod: &PodSpec) -> i64 {
    1000 * pod.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS).clamp(0, MAX_GRACE_SECONDS)
}

/// Returns how many milliseconds a workload may run from its latest admission or, if it is pending, from its next.
pub fn time_limit(spec: &WorkloadSpec, status: &WorkloadStatus) -> Option<i64> {
    let past = status.accumulated_past_execution_time_seconds.unwrap_or(0);
    Some(1000 * (i64::from(limit_seconds(spec, status)?) - i64::from(past)).max(0))
}

/// Returns the priority by which a workload is ordered and preempted: that of its spec, plus any boost. A worker
/// ignores the boost on a manager's offer, since the worker's own policies can limit only the spec.
pub fn priority(Stored { meta, spec, .. }: &Stored<WorkloadSpec, WorkloadStatus>) -> i32 {
    let boost = meta.annotation(keys::PRIORITY_BOOST).filter(|_| meta.label(keys::ORIGIN).is_none());
    spec.priority.unwrap_or_default().saturating_add(boost.and_then(|text| text.parse().ok()).unwrap_or(0))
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
            status.observed_requests.as_deref().filter(|seen| seen.observed_generation == meta.generation);
        let priority = priority(workload);
        Self { key: &meta.key, spec, priority, reclaimable: &status.reclaimable_pods, observed }
    }

    /// Returns the workload's shape. An error names the field that cannot be read.
    pub fn shape(&self, runs: Runs, effective_requests: &EffectiveRequests) -> Result<Shape, String> {
        self.spec.topology_error().map_or(Ok(()), |error| Err(error.to_string()))?;
        let mut pod_sets = Vec::new();
        let mut first_problem = None;
        let priority_classes =
            Vec::from_iter(self.spec.priority_class_ref.iter().map(|class| Name::from(class.name.as_str())));
        let mut terms = ShapeTerms { priority_classes, ..ShapeTerms::default() };
        for (index, asked) in self.spec.pod_sets.iter().enumerate() {
            let pod = asked
                .template
                .spec()
                .map_err(|problem| format!("spec.podSets[{index}].template.{problem}"))?;
            let class = pod.priority_class_name.as_deref().filter(|name| !name.is_empty()).map(Name::from);
            terms.priority_classes.extend(class.filter(|class| !terms.priority_classes.contains(class)));
            terms.grace_millis = terms.grace_millis.max(grace_of(&pod));
            let (pod_set, problem) = self.convert(asked, pod, effective_requests);
            let problem = problem.map(|problem| format!("pod set {:?}, {problem}", asked.name).into());
            first_problem = first_problem.or(problem);
            pod_sets.push(pod_set);
        }
        Ok(Shape {
            local_queue: local_queue_id(&self.key.sibling(&self.spec.queue_name)),
            priority: self.priority,
            pod_sets,
            runs,
            kind: None,
            constraints: None,
            unique_name: None,
            invalid: first_problem,
            may_preempt: true,
            preemption_gated: false,
            terms,
        })
    }

    fn pod_set(
        &self,
        pod_set: &api::PodSet,
        effective_requests: &EffectiveRequests,
    ) -> Result<(PodSet, Option<String>), String> {
        Ok(self.convert(pod_set, pod_set.template.spec()?, effective_requests))
    }

    /// Converts a pod set, and also returns why the API server would refuse its pods, if it would.
    fn convert(
        &self,
        pod_set: &api::PodSet,
        pod: PodSpec,
        effective_requests: &EffectiveRequests,
    ) -> (PodSet, Option<String>) {
        let node_affinity = required_affinity(&pod);
        let preferred_nodes =
            if effective_requests.topology.respects_preferred_nodes { preferences(&pod) } else { Vec::new() };

        let tolerations = pod.tolerations.iter().map(toleration).collect();
        let observed = self.observed.and_then(|seen| seen.pod_sets.get(&pod_set.name));
        let devices = self.devices(pod_set, &pod.resource_claims, effective_requests);
        let on_claimed_node =
            |node: &Name| Requirement { key: NAME_FIELD.into(), operator: Operator::In(vec![node.clone()]) };
        let node_selector = equality_requirements(&pod.node_selector)
            .chain(devices.nodes.iter().map(on_claimed_node))
            .collect();
        // The engine looks for a resource among those that each pod requests, so a shared charge is listed there too.
        let listed = devices.shared.keys().map(|resource| (resource.clone(), Quantity::default())).collect();
        let charge =
            effective_requests.charge(self.namespace(), pod, &sum(listed, &devices.per_pod), observed);
        let topology = pod_set.topology_request.as_ref();
        let converted = PodSet {
            name: pod_set.name.as_str().into(),
            count: self.pods_needed(pod_set),
            min_count: pod_set.min_count.map(count),
            request: charge.request,
            node_request: charge.node_request,
            node_selector,
            node_affinity,
            preferred_nodes,
            tolerations,
            topology_request: topology
                .and_then(|request| topology::request(request, effective_requests.topology)),
            devices: device_claims(devices, effective_requests),
            follows: 0,
            growth: None,
        };
        (converted, charge.problem)
    }

    fn namespace(&self) -> &str {
        self.key.namespace().unwrap_or_default()
    }

    /// Adds up the claims of one pod set. A shared claim is charged to the first pod set that has pods and names it.
    fn devices(
        &self,
        pod_set: &api::PodSet,
        claims: &[PodClaim],
        requests: &EffectiveRequests,
    ) -> PodSetDevices {
        if claims.is_empty() {
            return PodSetDevices::default();
        }
        let earlier = self.spec.pod_sets.iter().take_while(|other| other.name != pod_set.name);
        let mut charged = Vec::from_iter(earlier.filter(|other| self.pods_needed(other) > 0));
        charged.extend((self.pods_needed(pod_set) == 0).then_some(pod_set));
        let charged = charged.iter().flat_map(|other| other.template.resource_claims());
        let charged = charged.filter_map(|claim| claim.resource_claim_name).collect();
        requests.devices.of_pod_set(self.namespace(), claims, &charged)
    }

    /// Returns the claims of each pod set that has any and needs pods, with that number of pods.
    pub fn claims(&self) -> impl Iterator<Item = (&'a api::PodSet, Vec<PodClaim>, u32)> {
        let all =
            self.spec.pod_sets.iter().map(|it| (it, it.template.resource_claims(), self.pods_needed(it)));
        all.filter(|(_, claims, pods)| !claims.is_empty() && *pods > 0)
    }

    /// Returns why the pods' claims cannot be charged or, for a job that `runs_here`, could never be allocated.
    pub fn device_problem(&self, runs_here: bool, requests: &EffectiveRequests) -> Option<String> {
        self.claims().find_map(|(pod_set, claims, _)| {
            let shortage =
                || requests.devices.shortage_at_home(self.namespace(), &claims).filter(|_| runs_here);
            let error = self.devices(pod_set, &claims, requests).problem.or_else(shortage)?;
            Some(format!("Pod set {:?}, {error}.", pod_set.name))
        })
    }

    fn pods_needed(&self, pod_set: &api::PodSet) -> u32 {
        let reclaimed = self.reclaimable.iter().find(|pods| pods.name == pod_set.name);
        count(pod_set.count).saturating_sub(reclaimed.map_or(0, |pods| count(pods.count)))
    }

    /// Returns the total request of each pod set that can be read.
    pub fn totals(&self, effective_requests: &EffectiveRequests) -> Vec<PodSetRequest> {
        let request = |(pod_set, _): (PodSet, _)| {
            let total = |(name, _): &(Name, Amount)| {
                (name.to_string(), quantity(name, pod_set.total(name, pod_set.count).unwrap_or(0)))
            };
            let resources = pod_set.request.iter().map(total).collect();
            PodSetRequest { name: pod_set.name.to_string(), resources }
        };
        let pod_sets = self.spec.pod_sets.iter();
        pod_sets.filter_map(|pod_set| self.pod_set(pod_set, effective_requests).ok()).map(request).collect()
    }

    /// Returns the topology assignments that the status records. `has_topology` takes the name of a flavor.
    pub fn topology_placement(
        &self,
        status: &WorkloadStatus,
        effective_requests: &EffectiveRequests,
        has_topology: impl Fn(&str) -> bool,
    ) -> Placement {
        let assigned = |stored: &api::PodSetAssignment| {
            let assignment = stored.topology_assignment.as_ref()?;
            let asked = self.spec.pod_sets.iter().find(|asked| asked.name == stored.name)?;
            // A pod set that requests no resources has no flavor of its own, and uses that of its group.
            let pod_sets = [stored].into_iter().chain(status.assignments());
            let flavors = pod_sets.flat_map(|pod_set| pod_set.flavors.values());
            let flavor = flavors.map(String::as_str).find(|name| has_topology(name)).unwrap_or_default();
            let (pod_set, _) = self.pod_set(asked, effective_requests).ok()?;
            Some((topology::from_stored(&stored.name, flavor, assignment), pod_set))
        };
        let (assignments, pod_sets): (Vec<_>, Vec<_>) =
            status.assignments().iter().filter_map(assigned).unzip();
        Placement::on_nodes(assignments.into_iter().zip(&pod_sets))
    }

    /// Returns the workload with its reserved quota, if the status says that it has any.
    pub fn reserved(
        &self,
        status: &WorkloadStatus,
        placement: Placement,
        state: ReservationState,
        terms: AdmissionTerms,
    ) -> Option<ReservedWorkload> {
        let admission = status.reservation()?;
        Some(ReservedWorkload {
            queue: admission.cluster_queue.as_str().into(),
            local_queue: local_queue_id(&self.key.sibling(&self.spec.queue_name)),
            pod_sets: admission.pod_set_assignments.iter().map(|stored| self.assignment(stored)).collect(),
            placement,
            state,
            terms,
        })
    }

    /// Converts a stored assignment, and shrinks it in proportion if fewer pods are needed now.
    pub fn assignment(&self, stored: &api::PodSetAssignment) -> PodSetAssignment {
        let asked = self.spec.pod_sets.iter().find(|pod_set| pod_set.name == stored.name);
        let admitted = count(stored.count.or(asked.map(|asked| asked.count)).unwrap_or_default());
        let remaining = asked.map_or(admitted, |asked| self.pods_needed(asked).min(admitted));
        let resource_assignment = |(resource, used): (&String, &_)| {
            let flavor = stored.flavors.get(resource)?.as_str().into();
            let full = amount(resource, *used);
            let shared = stored.shared_usage.get(resource).map_or(0, |it| amount(resource, *it).min(full));
            let scaled = || shared + (full - shared) / Amount::from(admitted) * Amount::from(remaining);
            let amount = if remaining < admitted { scaled() } else { full };
            let reused =
                stored.reused_usage.get(resource).map_or(0, |it| super::resources::amount(resource, *it));
            Some(ResourceAssignment { resource: resource.as_str().into(), flavor, amount, shared, reused })
        };
        PodSetAssignment {
            name: stored.name.as_str().into(),
            count: remaining,
            resources: stored.resource_usage.iter().filter_map(resource_assignment).collect(),
        }
    }
}

fn device_claims(devices: PodSetDevices, requests: &EffectiveRequests) -> Option<Arc<DeviceClaims>> {
    let claims = DeviceClaims {
        on_node: devices.on_node.into_iter().collect(),
        shared: amounts(&requests.counted(devices.shared)),
        shared_on_node: devices.shared_on_node.into_iter().collect(),
        shares_node_with_other_set: devices.shares_node_with_other_set,
    };
    (claims != DeviceClaims::default()).then(|| claims.into())
}

fn count(count: i32) -> u32 {
    count.try_into().unwrap_or_default()
}

/// Returns the terms of a pod's required node affinity. If there are any, a node has to satisfy all of one term.
pub fn required_affinity(pod: &PodSpec) -> Vec<Vec<Requirement>> {
    let required = &pod.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
    required.iter().flat_map(|required| &required.node_selector_terms).map(term).collect()
}

/// Returns the terms of a pod's preferred node affinity, from the greatest weight down.
fn preferences(pod: &PodSpec) -> Vec<Vec<Requirement>> {
    let listed = &pod.affinity.node_affinity.preferred_during_scheduling_ignored_during_execution;
    let mut by_weight = Vec::from_iter(listed.iter().flatten());
    by_weight.sort_by_key(|preferred| Reverse(preferred.weight));
    by_weight.into_iter().take(MAX_PREFERENCES).map(|preferred| term(&preferred.preference)).collect()
}

fn term(term: &NodeSelectorTerm) -> Vec<Requirement> {
    term.match_expressions.iter().chain(&term.match_fields).flatten().map(requirement).collect()
}

fn requirement(expression: &NodeSelectorRequirement) -> Requirement {
    let values = expression.values.as_deref().unwrap_or_default();
    let bound = values.first().and_then(|bound| bound.parse().ok());
    let operator = match (expression.operator.as_str(), bound) {
        ("In", _) => Operator::In(names(values)),
        ("NotIn", _) => Operator::NotIn(names(values)),
        ("Exists", _) => Operator::Exists,
        ("DoesNotExist", _) => Operator::DoesNotExist,
        ("Gt", Some(bound)) => Operator::GreaterThan(bound),
        ("Lt", Some(bound)) => Operator::LessThan(bound),
        // To kube-scheduler, a malformed expression matches no node.
        _ => Operator::In(Vec::new()),
    };
    Requirement { key: expression.key.as_str().into(), operator }
}

/// Converts the engine's decision to a Workload's `status.admission`.
pub fn admission(reservation: &QuotaReservation, engine: &Engine) -> Admission {
    let assignment = |assigned: &PodSetAssignment| {
        let resources = || assigned.resources.iter();
        let is_delayed = assigned.count > 0
            && resources().any(|used| engine.delays_topology(&reservation.queue, &used.flavor));
        let usage =
            |used: &ResourceAssignment, amount| (used.resource.to_string(), quantity(&used.resource, amount));
        api::PodSetAssignment {
            name: assigned.name.to_string(),
            count: assigned.count.try_into().ok(),
            flavors: resources().map(|used| (used.resource.to_string(), used.flavor.to_string())).collect(),
            resource_usage: resources().map(|used| usage(used, used.amount)).collect(),
            shared_usage: resources().filter(|it| it.shared > 0).map(|it| usage(it, it.shared)).collect(),
            reused_usage: resources().filter(|it| it.reused > 0).map(|it| usage(it, it.reused)).collect(),
            topology_assignment: topology::assignment(&reservation.placement, &assigned.name),
            delayed_topology_request: is_delayed.then_some(DelayedTopology::Pending),
        }
    };
    Admission {
        cluster_queue: reservation.queue.to_string(),
        pod_set_assignments: reservation.pod_sets.iter().map(assignment).collect(),
    }
}
