//! Helpers for scenarios, with one resource (`cpu`) and one namespace unless a test says otherwise.

use std::collections::BTreeMap;

use roadstead_engine::FairSharingStrategy::{LessThanInitialShare, LessThanOrEqualToFinalShare};
use roadstead_engine::*;

#[derive(Default)]
pub struct World {
    pub engine: Engine,
    pub now: i64,
    arrivals: i64,
    pub fleet: FleetSpec,
    pub submitted: BTreeMap<Name, PendingWorkload>,
    /// What each workload was last given.
    pub given: BTreeMap<Name, ReservedWorkload>,
}

pub fn owning(nominal: Amount) -> Quota {
    Quota { nominal, ..Quota::default() }
}

pub fn groups(flavors: &[(&str, Quota)]) -> Vec<ResourceGroup> {
    let flavors =
        flavors.iter().map(|(name, quota)| FlavorQuota { flavor: (*name).into(), quotas: vec![*quota] });
    vec![ResourceGroup { resources: vec!["cpu".into()], flavors: flavors.collect() }]
}

pub fn queue(cpu: Amount) -> QueueSpec {
    let groups = groups(&[("any", owning(cpu))]);
    QueueSpec { groups, namespace_selector: Some(Vec::new()), ..QueueSpec::default() }
}

pub fn member(cohort: &str, cpu: Amount) -> QueueSpec {
    QueueSpec { cohort: Some(cohort.into()), ..queue(cpu) }
}

/// Returns a queue in the cohort `all`.
pub fn preempting(cpu: Amount, within_queue: Preempts, reclaim: Preempts) -> QueueSpec {
    let preemption = PreemptionPolicy { within_queue, reclaim, ..Default::default() };
    QueueSpec { preemption, ..member("all", cpu) }
}

pub fn pointing_to(queue: &str) -> LocalQueueSpec {
    LocalQueueSpec { cluster_queue: queue.into(), stopped: false, weight: Weight::default() }
}

pub fn local_queue(name: &str) -> LocalQueueId {
    LocalQueueId { namespace: "team".into(), name: name.into() }
}

pub fn shape(queue: &str, cpu: Amount) -> Shape {
    let pod_set =
        PodSet { name: "main".into(), count: 1, request: vec![("cpu".into(), cpu)], ..PodSet::default() };
    Shape {
        local_queue: local_queue(queue),
        priority: 0,
        pod_sets: vec![pod_set],
        runs: Runs::Here,
        kind: None,
        constraints: None,
        unique_name: None,
        invalid: None,
        may_preempt: true,
        preemption_gated: false,
        terms: ShapeTerms::default(),
    }
}

pub fn ranked(queue: &str, cpu: Amount, priority: i32) -> Shape {
    Shape { priority, ..shape(queue, cpu) }
}

pub fn fair_sharing() -> Settings {
    let strategies = vec![LessThanOrEqualToFinalShare, LessThanInitialShare];
    Settings { fair_sharing: Some(strategies), ..Settings::default() }
}

/// Returns what a controller reports once it has stored a quota reservation.
pub fn as_reserved(given: QuotaReservation, pending: &PendingWorkload, now: Instant) -> ReservedWorkload {
    let QuotaReservation { queue, pod_sets, placement, time_limit, terms, .. } = given;
    let PendingWorkload { shape: Shape { priority, local_queue, .. }, queued_at, .. } = pending.clone();
    let state = ReservationState {
        priority,
        queued_at,
        time_limit,
        reserved_at: now,
        admitted_at: Some(now),
        grace_millis: pending.shape.terms.grace_millis,
        ..ReservationState::default()
    };
    ReservedWorkload { queue, local_queue, pod_sets, placement, state, terms }
}

impl World {
    pub fn with(settings: Settings) -> Self {
        Self { engine: Engine::new(settings), ..Self::default() }
    }

    /// Declares a ClusterQueue, its flavors, and a LocalQueue of the same name.
    pub fn declare(&mut self, name: &str, spec: QueueSpec) -> &mut Self {
        for each in spec.groups.iter().flat_map(|group| &group.flavors) {
            self.engine.apply(Event::Flavor(each.flavor.clone(), Some(FlavorSpec::default())));
        }
        self.apply(Event::Queue(name.into(), Some(spec)))
            .apply(Event::LocalQueue(local_queue(name), Some(pointing_to(name))))
    }

    pub fn cohort(&mut self, name: &str, parent: Option<&str>, cpu: Amount) -> &mut Self {
        let spec =
            CohortSpec { parent: parent.map(Name::from), groups: queue(cpu).groups, ..Default::default() };
        self.apply(Event::Cohort(name.into(), Some(spec)))
    }

    pub fn apply(&mut self, event: Event) -> &mut Self {
        self.engine.apply(event);
        self
    }

    /// Submits a workload that is younger than all earlier workloads.
    pub fn submit(&mut self, name: &str, shape: Shape) -> &mut Self {
        self.arrivals += 1;
        let pending = PendingWorkload {
            shape,
            queued_at: Instant(self.arrivals),
            time_limit: None,
            submission: Submission::default(),
        };
        self.submitted.insert(name.into(), pending);
        self.stop(name)
    }

    /// Submits a workload with a time limit.
    pub fn submit_for(&mut self, name: &str, shape: Shape, millis: i64) -> &mut Self {
        self.submit(name, shape).submitted.get_mut(name).unwrap().time_limit = Some(millis);
        self.stop(name)
    }

    pub fn at(&mut self, now: i64) -> &mut Self {
        self.now = now;
        self
    }

    /// Submits `name0`, `name1` and so on.
    pub fn submit_many(&mut self, name: &str, count: usize, shape: Shape) -> &mut Self {
        (0..count).fold(self, |world, index| world.submit(&format!("{name}{index}"), shape.clone()))
    }

    /// Reports each of these workloads as pending, with any quota released.
    pub fn stop(&mut self, names: &str) -> &mut Self {
        for name in names.split_whitespace() {
            self.apply(Event::Workload(name.into(), Some(Workload::Pending(self.submitted[name].clone()))));
        }
        self
    }

    /// Reports a workload as admitted, with any change to its state.
    pub fn report(&mut self, name: &str, change: impl FnOnce(&mut ReservationState)) -> &mut Self {
        change(&mut self.given.get_mut(name).unwrap().state);
        self.apply(Event::Workload(name.into(), Some(Workload::Reserved(self.given[name].clone()))))
    }

    pub fn finish(&mut self, name: &str) -> &mut Self {
        self.apply(Event::Workload(name.into(), None))
    }

    pub fn reason(&self, workload: &str) -> Option<&PendingReason> {
        self.engine.pending_reason(workload)
    }

    pub fn preemption_blocked(&self, workload: &str) -> Option<PreemptionBlocked> {
        let PendingReason::NoFlavor { preemption, .. } = self.reason(workload)? else { return None };
        *preemption
    }

    /// Returns what is wrong with a workload's first flavor.
    pub fn first_no_fit(&self, workload: &str) -> &NoFitReason {
        let Some(PendingReason::NoFlavor { flavors, .. }) = self.reason(workload) else {
            panic!("it lacks no flavor")
        };
        &flavors[0].1
    }

    pub fn decide(&mut self) -> Outcome {
        let outcome = self.engine.decide(Instant(self.now));
        for each in &outcome.reservations {
            let reserved = as_reserved(each.clone(), &self.submitted[&each.workload], Instant(self.now));
            self.given.insert(each.workload.clone(), reserved);
        }
        outcome
    }

    /// Decides, and lists the admitted workloads in order, as `name` or `name@cluster`, and then each `preemptor>victim`.
    pub fn admitted(&mut self) -> String {
        let describe = |each: &QuotaReservation| match &each.placement.cluster {
            Some(cluster) => format!("{}@{cluster}", each.workload),
            None => each.workload.to_string(),
        };
        let Outcome { reservations, preemptions, .. } = self.decide();
        let evictions = preemptions.iter().map(|each| format!("{}>{}", each.preemptor, each.victim));
        reservations.iter().map(describe).chain(evictions).collect::<Vec<_>>().join(" ")
    }
}
