//! The pods of one Workload that has seats, and what has to change about those.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_api::kueue::{CheckState, PodSetAssignment, WorkloadStatus};
use roadstead_engine::{Name, Needs, Place, Repair};
use roadstead_model::cluster::{Key, Kind, WorkQueue};
use roadstead_model::messages::nodes::{awaited, lost};
use roadstead_model::topology::assignment;

use super::node_usage::NodeUsage;
use super::pod::Pod;
use super::ungater::Ungater;
use crate::workloads::{AssignmentSolver, TopologyReport, Workload};

/// The most that `status.unhealthyNodes` holds.
const MOST_UNHEALTHY: usize = 8;

#[derive(Default)]
pub struct WorkloadPods {
    pub pods: BTreeMap<Key, Pod>,
    pub report: Option<TopologyReport>,
}

pub fn awaits_seats(status: &WorkloadStatus) -> bool {
    status.assignments().iter().any(PodSetAssignment::awaits_topology)
}

/// How many pods are still to run in its stored topology assignments.
pub fn seat_count(status: &WorkloadStatus) -> usize {
    let running = status.reservation().filter(|_| status.is_admitted() && !status.is_evicted());
    let seated =
        running.iter().flat_map(|it| &it.pod_set_assignments).filter(|it| it.topology_assignment.is_some());
    seated
        .map(|it| {
            usize::try_from(it.count.unwrap_or(1).saturating_sub(status.reclaimable(&it.name))).unwrap_or(0)
        })
        .sum()
}

/// A seat that no pod will take again would only keep a healthy node from others.
fn needs_every_seat(Workload { meta, status, .. }: &Workload) -> bool {
    let is_owned_by_a_pod =
        meta.controller.iter().chain(meta.co_owners.values()).any(|it| it.is_a(Kind::POD));
    (!is_owned_by_a_pod || meta.annotation_is_true(keys::IS_GROUP))
        && status.reclaimable_pods.iter().all(|it| it.count == 0)
}

fn is_stored(place: &Place, status: &WorkloadStatus) -> bool {
    let is_as_found = |given: &PodSetAssignment| {
        assignment(place, &given.name).is_none_or(|found| Some(found) == given.topology_assignment)
    };
    !awaits_seats(status) && status.assignments().iter().all(is_as_found)
}

impl WorkloadPods {
    /// Whether a change among the nodes could matter to it now.
    pub fn is_unsettled(&self, status: &WorkloadStatus) -> bool {
        self.report.is_some() || self.has_waiting_pods() || self.pods.len() < seat_count(status)
    }

    fn has_waiting_pods(&self) -> bool {
        self.pods.values().any(|pod| !pod.is_bound())
    }

    /// A lost seat moves at once if there is room. If there is none, the job is evicted only once a pod needs that
    /// seat, so a job that is nearly done is not stopped for a node that it has no more use for.
    pub fn review(&mut self, key: &Key, solver: &mut AssignmentSolver, now: Timestamp) {
        let holder = solver.workload(key).map(|it| &it.status);
        let Some(status) = holder.filter(|it| it.reservation().is_some() && !it.is_evicted()) else {
            self.report = None;
            return self.pods.values_mut().for_each(|pod| pod.due = None);
        };
        if matches!(&self.report, Some(TopologyReport::Found(place, _)) if !is_stored(place, status)) {
            return;
        }
        self.report = None;
        if awaits_seats(status) && status.admission_checks.iter().all(|it| it.state == CheckState::Ready) {
            self.report = solver.find(key, now).map(|found| match found {
                Ok(place) => TopologyReport::Found(place.into(), None),
                Err(why) => TopologyReport::Awaited(awaited(&why)),
            });
        } else if status.is_admitted() && (self.is_unsettled(status) || !status.unhealthy_nodes.is_empty()) {
            let recovered =
                (!status.unhealthy_nodes.is_empty()).then(|| TopologyReport::Unhealthy(Vec::new()));
            self.report = self.repair(key, solver, now).or(recovered);
        }
    }

    /// If not every lost seat can move, moves one for each pod that has no seat.
    fn repair(&mut self, key: &Key, solver: &mut AssignmentSolver, now: Timestamp) -> Option<TopologyReport> {
        let mut at_work = HashMap::<_, u32>::new();
        for pod in self.pods.values().filter(|pod| pod.is_bound()) {
            *at_work
                .entry((pod.pod_set().to_owned(), pod.host().unwrap_or_default().to_owned()))
                .or_default() += 1;
        }
        let count =
            |pod_set: &str, host: &str| at_work.get(&(pod_set.into(), host.into())).copied().unwrap_or(0);
        let running = &|pod_set: &str, host: &str| count(pod_set, host) + count("", host);
        let promises = self.pods.iter().filter(|(_, pod)| pod.is_gated());
        let promised: HashMap<_, _> =
            promises.filter_map(|(key, pod)| Some((key.clone(), pod.due.clone()?))).collect();
        // Until a pod waits, what looks like an outsider may be a pod of this job that lacks our annotations.
        let needs = Needs { running, wanted: &|_| None, minds_outsiders: self.has_waiting_pods() };
        let all = solver.repair(key, needs, now);
        let unseated = self.seat_pods(solver.workload(key)?, all.as_ref().map_or(&[], |it| &it.nodes));
        let Repair { nodes, place } = all?;
        let is_wanted = self.has_waiting_pods() || needs_every_seat(solver.workload(key)?);
        if unseated.is_empty() && !(place.is_some() && is_wanted) {
            return Some(TopologyReport::Unhealthy(nodes.into_iter().take(MOST_UNHEALTHY).collect()));
        }
        // No pod is deleted before its new seat is stored, nor given another's while its own is on the move.
        for (_, pod) in self.pods.iter_mut().filter(|(key, pod)| pod.due != promised.get(*key).cloned()) {
            pod.due = None;
        }
        let wanted = &|pod_set: &str| Some(unseated.get(pod_set).copied().unwrap_or(0));
        Some(match place.or_else(|| solver.repair(key, Needs { wanted, ..needs }, now)?.place) {
            Some(place) => TopologyReport::Found(Arc::new(place), Some(lost(&nodes, true))),
            None => TopologyReport::Lost(lost(&nodes, false)),
        })
    }

    /// Says how many pods of each set are left without a seat, if any are.
    fn seat_pods(&mut self, Workload { spec, status, .. }: &Workload, lost: &[Name]) -> HashMap<String, u32> {
        let mut unseated = HashMap::new();
        for PodSetAssignment { name, topology_assignment, .. } in status.assignments() {
            let Some(assignment) = topology_assignment else { continue };
            let request =
                spec.pod_sets.iter().find(|it| it.name == *name).and_then(|it| it.topology_request.as_ref());
            let pods = self.pods.values_mut().filter(|pod| pod.may_be_of(name)).collect();
            let left = Ungater::new(assignment, lost).seat(pods, request);
            unseated.extend((left > 0).then(|| (name.clone(), left.try_into().unwrap_or(u32::MAX))));
        }
        unseated
    }

    /// A pod that has outlived its seat takes room as any other does. The pods of an evicted Workload count as
    /// terminating, because the watch may show their deletion only after the quota has gone back.
    pub fn count_strangers(
        &self,
        workload: Option<&Workload>,
        node_usage: &mut NodeUsage,
        work_queue: &mut WorkQueue,
    ) {
        let given = workload.map_or(&[][..], |it| it.status.assignments());
        let evicted =
            workload.map(|it| &it.status).filter(|it| it.is_evicted() && it.reservation().is_none());
        let released_at =
            evicted.and_then(|it| it.conditions.get(QUOTA_RESERVED)).map(|it| it.last_transition_time);
        for (key, pod) in &self.pods {
            let has_seat =
                given.iter().any(|it| it.name == pod.pod_set() && it.topology_assignment.is_some());
            let load = pod.load.as_ref().filter(|_| !has_seat);
            let terminating = load.zip(released_at).map(|(load, at)| load.clone().stopping_by(at));
            node_usage.set_load(key, terminating.as_ref().or(load), work_queue);
        }
    }
}
