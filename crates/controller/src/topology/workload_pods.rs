//! Reconciles one TAS Workload: its delayed topology assignment, the ungating of its pods, and node replacement.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_api::kueue::{CheckState, PodSetAssignment, WorkloadStatus};
use roadstead_engine::{Name, NodeReplacement, Placement, ReplacementRequest, TopologyAssignment};
use roadstead_model::cluster::{Key, Kind, WorkQueue};
use roadstead_model::messages::nodes::{awaiting_provisioning, nodes_failed};
use roadstead_model::topology::assignment;

use super::node_usage::NodeUsage;
use super::ungater::{Domain, Pod, Ungater};
use crate::workloads::slices::is_slice;
use crate::workloads::{AssignmentSolver, TopologyReport, Workload, is_for_pod_group};

/// The API's limit on `status.unhealthyNodes`.
const MAX_UNHEALTHY_NODES: usize = 8;

#[derive(Default)]
pub struct TasPods {
    pub pods: BTreeMap<Key, Pod>,
    pub report: Option<TopologyReport>,
    /// The Workload that the report is about. The pods of an elastic job pass from one Workload to the next.
    pub reported_on: Option<Key>,
}

pub fn has_delayed_topology(status: &WorkloadStatus) -> bool {
    status.assignments().iter().any(PodSetAssignment::awaits_topology)
}

/// Counts the pods that are still to run in a Workload's stored topology assignments.
pub fn expected_pod_count(status: &WorkloadStatus) -> usize {
    let admission = status.reservation().filter(|_| status.is_admitted() && !status.is_evicted());
    let pod_sets = admission.iter().flat_map(|admission| &admission.pod_set_assignments);
    let assigned = pod_sets.filter(|pod_set| pod_set.topology_assignment.is_some());
    let counts = assigned.map(|it| it.count.unwrap_or(1).saturating_sub(status.reclaimable(&it.name)));
    counts.map(|count| usize::try_from(count).unwrap_or(0)).sum()
}

/// Whether the job replaces every lost pod. If not, a replacement node might be kept from other jobs for nothing.
fn replaces_every_pod(Workload { meta, status, .. }: &Workload) -> bool {
    let is_owned_by_a_pod =
        meta.controller.iter().chain(meta.co_owners.values()).any(|owner| owner.is_a(Kind::POD));
    (!is_owned_by_a_pod || is_for_pod_group(meta)) && status.reclaimable_pods.iter().all(|it| it.count == 0)
}

/// Whether the status has all the topology assignments of this placement.
fn is_stored(placement: &Placement, status: &WorkloadStatus) -> bool {
    let is_unchanged = |assigned: &PodSetAssignment| {
        assignment(placement, &assigned.name).is_none_or(|found| match &assigned.topology_assignment {
            Some(stored) => found == *stored,
            None => found.domains().next().is_none(),
        })
    };
    !has_delayed_topology(status) && status.assignments().iter().all(is_unchanged)
}

impl TasPods {
    /// Whether a change to a node could affect the Workload now.
    pub fn depends_on_nodes(&self, status: &WorkloadStatus) -> bool {
        self.report.is_some() || self.has_waiting_pods() || self.pods.len() < expected_pod_count(status)
    }

    fn has_waiting_pods(&self) -> bool {
        self.pods.values().any(|pod| !pod.is_bound())
    }

    /// Updates the report and the pods' actions. An unhealthy node is replaced at once if there is capacity. If not,
    /// the job is evicted only when a pod needs that node, so that a job that is nearly done can finish.
    pub fn reconcile(&mut self, solver: &mut AssignmentSolver) {
        let status = solver.workload().map(|workload| &workload.status);
        let Some(status) = status.filter(|status| status.reservation().is_some() && !status.is_evicted())
        else {
            self.report = None;
            return self.pods.values_mut().for_each(|pod| pod.action = None);
        };
        if matches!(&self.report, Some(TopologyReport::Assigned(placement, _)) if !is_stored(placement, status))
        {
            return;
        }
        self.report = None;
        let has_passed_checks = status.admission_checks.iter().all(|check| check.state == CheckState::Ready);
        let has_unhealthy_nodes = !status.unhealthy_nodes.is_empty();
        if has_delayed_topology(status) && has_passed_checks {
            self.report = solver.assign().map(|found| match found {
                Ok(placement) => TopologyReport::Assigned(placement.into(), None),
                Err(reason) => TopologyReport::WaitingForNodes(awaiting_provisioning(&reason)),
            });
        } else if let Some(placement) = self.without_unneeded_places(solver) {
            self.report = Some(TopologyReport::Assigned(placement.into(), None));
        } else if status.is_admitted() && (self.depends_on_nodes(status) || has_unhealthy_nodes) {
            let recovered = has_unhealthy_nodes.then(|| TopologyReport::Unhealthy(Vec::new()));
            self.report = self.replace_nodes(solver).or(recovered);
        }
    }

    /// Returns the placement of a slice that has shrunk. Places that no pod has are dropped, from the last rank back.
    fn without_unneeded_places(&self, solver: &AssignmentSolver) -> Option<Placement> {
        let Workload { spec, .. } = solver.workload().filter(|it| is_slice(it) && it.status.is_admitted())?;
        solver.edited(|assignment| {
            let count =
                spec.pod_sets.iter().find(|it| *it.name == *assignment.pod_set).map_or(0, |it| it.count);
            let places: u64 = assignment.domains.iter().map(|domain| u64::from(domain.count)).sum();
            let unneeded = places.saturating_sub(count.try_into().unwrap_or(0));
            unneeded > 0 && self.drop_free_places(assignment, unneeded)
        })
    }

    /// Drops up to `unneeded` places that no pod has, and returns whether there were any.
    fn drop_free_places(&self, assignment: &mut TopologyAssignment, unneeded: u64) -> bool {
        let levels = Vec::from_iter(assignment.levels.iter().map(ToString::to_string));
        let key = |values: &[Name]| {
            Domain::from_iter(levels.iter().cloned().zip(values.iter().map(ToString::to_string)))
        };
        let mut free = HashMap::<Domain, u32>::new();
        assignment.domains.iter().for_each(|it| *free.entry(key(&it.values)).or_default() += it.count);
        let pods = self.pods.values().filter(|pod| pod.may_belong_to(&assignment.pod_set));
        for domain in pods.filter_map(|pod| pod.domain(&levels)) {
            free.entry(domain).and_modify(|free| *free = free.saturating_sub(1));
        }
        let mut left = unneeded;
        for domain in assignment.domains.iter_mut().rev() {
            let free = free.entry(key(&domain.values)).or_default();
            let dropped = domain.count.min(*free).min(left.try_into().unwrap_or(u32::MAX));
            (domain.count, *free, left) =
                (domain.count - dropped, *free - dropped, left - u64::from(dropped));
        }
        assignment.domains.retain(|domain| domain.count > 0);
        left < unneeded
    }

    /// Ungates pods, and replaces unhealthy nodes. If not all can be replaced, finds places only for the waiting pods.
    fn replace_nodes(&mut self, solver: &mut AssignmentSolver) -> Option<TopologyReport> {
        let mut bound = HashMap::<_, u32>::new();
        for pod in self.pods.values().filter(|pod| pod.is_bound()) {
            let key = (pod.pod_set().to_owned(), pod.host().unwrap_or_default().to_owned());
            *bound.entry(key).or_default() += 1;
        }
        let count =
            |pod_set: &str, host: &str| bound.get(&(pod_set.into(), host.into())).copied().unwrap_or(0);
        let running = &|pod_set: &str, host: &str| count(pod_set, host) + count("", host);
        let gated = self.pods.iter().filter(|(_, pod)| pod.is_gated());
        let old_actions: HashMap<_, _> =
            gated.filter_map(|(key, pod)| Some((key.clone(), pod.action.clone()?))).collect();
        // Until a pod waits, usage that seems to overfill a node may be this job's own pod, without TAS annotations.
        let needs = ReplacementRequest {
            running,
            wanted: &|_| None,
            includes_overcommitted: self.has_waiting_pods(),
        };
        let replacement = solver.replace_nodes(needs);
        let unplaced =
            self.assign_domains(solver.workload()?, replacement.as_ref().map_or(&[], |it| &it.nodes));
        let NodeReplacement { nodes, placement: place } = replacement?;
        let needs_replacement = self.has_waiting_pods() || replaces_every_pod(solver.workload()?);
        if unplaced.is_empty() && !(place.is_some() && needs_replacement) {
            return Some(TopologyReport::Unhealthy(nodes.into_iter().take(MAX_UNHEALTHY_NODES).collect()));
        }
        // Drop the new actions: no pod is failed, or given another pod's place, before the new assignment is stored.
        for (_, pod) in self.pods.iter_mut().filter(|(key, pod)| pod.action != old_actions.get(*key).cloned())
        {
            pod.action = None;
        }
        let wanted = &|pod_set: &str| Some(unplaced.get(pod_set).copied().unwrap_or(0));
        let for_waiting_pods = ReplacementRequest { wanted, ..needs };
        Some(match place.or_else(|| solver.replace_nodes(for_waiting_pods)?.placement) {
            Some(place) => TopologyReport::Assigned(Arc::new(place), Some(nodes_failed(&nodes, true))),
            None => TopologyReport::NodeLost(nodes_failed(&nodes, false)),
        })
    }

    /// Runs the ungater for each pod set. Returns the pod sets with pods left without a domain, and how many.
    fn assign_domains(&mut self, workload: &Workload, unhealthy: &[Name]) -> HashMap<String, u32> {
        let Workload { spec, status, .. } = workload;
        let mut unplaced = HashMap::new();
        for PodSetAssignment { name, topology_assignment, .. } in status.assignments() {
            let Some(assignment) = topology_assignment else { continue };
            let request =
                spec.pod_sets.iter().find(|it| it.name == *name).and_then(|it| it.topology_request.as_ref());
            let pods = self.pods.values_mut().filter(|pod| pod.may_belong_to(name)).collect();
            let left = Ungater::new(assignment, unhealthy).assign(pods, request);
            unplaced.extend((left > 0).then(|| (name.clone(), left.try_into().unwrap_or(u32::MAX))));
        }
        unplaced
    }

    /// Counts the pods that have outlived their topology assignment as non-TAS usage. The pods of an evicted Workload
    /// count as terminating, because the watch may show their deletion only after the quota is released.
    pub fn count_unassigned(
        &self,
        workload: Option<&Workload>,
        node_usage: &mut NodeUsage,
        work_queue: &mut WorkQueue,
    ) {
        let assigned = workload.map_or(&[][..], |workload| workload.status.assignments());
        let status = workload.map(|workload| &workload.status);
        let evicted = status.filter(|status| status.is_evicted() && status.reservation().is_none());
        let released = evicted.and_then(|status| status.conditions.get(QUOTA_RESERVED));
        let released_at = released.map(|condition| condition.last_transition_time);
        for (key, pod) in &self.pods {
            let has_domain =
                assigned.iter().any(|it| it.name == pod.pod_set() && it.topology_assignment.is_some());
            let usage = pod.usage.as_ref().filter(|_| !has_domain);
            let terminating = usage.zip(released_at).map(|(usage, at)| usage.clone().stopping_by(at));
            node_usage.set_usage(key, terminating.as_ref().or(usage), work_queue);
        }
    }
}
