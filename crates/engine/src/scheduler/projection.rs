//! The projection of a pass: the future in which every victim has stopped and every tentative admission has quota.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use indexmap::IndexMap;

use super::PassState;
use crate::config::Queue;
use crate::flavor_assigner::FlavorAssignment;
use crate::preemption::{Displacer, Role, Victim, remove_all};
use crate::workloads::{Footprint, Head, OpportunisticUsage, Part, ReservedInfo};
use crate::{Instant, Name, Placement, Preemption, ReservationState};

/// A workload that has quota in the projection.
pub struct TentativeAdmission<'a> {
    pub queue: &'a Queue,
    pub head: Head,
    pub workload: Arc<ReservedInfo>,
    /// The victims that come from the pass's own queues.
    pub victims: Vec<Victim>,
    /// The opportunistic victims of a regular workload.
    pub displaced: Vec<Victim>,
    /// The workload has waited for its own victims or for terminating pods.
    pub needs_pods_stopped: bool,
}

impl<'a> TentativeAdmission<'a> {
    pub fn new(
        queue: &'a Queue,
        head: Head,
        assignment: FlavorAssignment,
        placement: Placement,
        now: Instant,
    ) -> Self {
        let needs_pods_stopped = assignment.needs_pods_stopped();
        let FlavorAssignment { usage, pod_sets, victims, .. } = assignment;
        let state = ReservationState::new(&head.shape, head.rank.queued_at, head.time_limit, now);
        let workload = Arc::new(ReservedInfo {
            name: head.name().clone(),
            queue: queue.name.clone(),
            local_queue: head.shape.local_queue.clone(),
            footprint: Arc::new(Footprint { usage, placement, pod_sets }),
            // A workload that waits for pods to stop must not trigger `blockAdmission`.
            state: ReservationState { starting: !needs_pods_stopped, ..state },
            terms: head.terms(queue),
            is_tentative: true,
            part: if head.shape.grows().is_some() { Part::Growth } else { Part::Whole },
        });
        Self { queue, head, workload, victims, displaced: Vec::new(), needs_pods_stopped }
    }

    pub fn all_victims(&self) -> impl Iterator<Item = &Victim> + Clone {
        self.victims.iter().chain(&self.displaced)
    }

    pub fn placement(&self) -> &Placement {
        &self.workload.footprint.placement
    }
}

/// How the projection differs from the present.
#[derive(Default)]
pub struct Projection<'a> {
    /// In the order in which they were made.
    admissions: IndexMap<Name, TentativeAdmission<'a>>,
    /// By victim. A victim that another admission inherits still names the preemptor that was entitled to it.
    preemptions: IndexMap<Name, Preemption>,
}

impl<'a> Projection<'a> {
    pub fn has_preemptions(&self) -> bool {
        !self.preemptions.is_empty()
    }

    pub fn into_preemptions(self) -> impl Iterator<Item = Preemption> {
        self.preemptions.into_values()
    }

    /// Adds the admissions of one cycle. An inherited victim is put back if it still fits after all of them.
    pub fn add_all(&mut self, admissions: Vec<TentativeAdmission<'a>>, state: &mut PassState) {
        let added = admissions.into_iter().map(|it| (it.workload.name.clone(), self.add(it, state)));
        for (workload, mut inherited) in added.collect::<Vec<_>>() {
            inherited.retain(|victim| !self.fill_back(victim, state));
            self.admissions.entry(workload).and_modify(|admission| admission.victims.extend(inherited));
        }
    }

    /// Adds a workload and removes its victims. A victim that is itself only tentative becomes pending again, and the
    /// new admission inherits that victim's own victims, which are returned.
    fn add(&mut self, mut admission: TentativeAdmission<'a>, state: &mut PassState) -> Vec<Victim> {
        let mut inherited = Vec::new();
        for victim in take(&mut admission.victims) {
            remove_all([&victim], &mut state.ledger);
            state.remove_reserved(&victim.workload);
            if let Some(undone) = self.admissions.shift_remove(&victim.workload.name) {
                state.ledger.count_offer(&undone.head.shape, undone.placement(), -1);
                state.workloads.rules.drop_provisional(undone.head.name(), state.context.config);
                state.return_to_queue(undone.queue, undone.head);
                inherited.extend(undone.victims);
            } else {
                self.record_preemption(&victim, &admission.workload);
                admission.victims.push(victim);
            }
        }
        state.ledger.add(admission.queue.vertex, &admission.workload.footprint);
        state.ledger.count_offer(&admission.head.shape, admission.placement(), 1);
        state.workloads.pending.remove(&admission.workload.name);
        state.add_reserved(admission.workload.clone());
        self.admissions.insert(admission.workload.name.clone(), admission);
        inherited
    }

    fn record_preemption(&mut self, Victim { workload, role, .. }: &Victim, preemptor: &ReservedInfo) {
        if let (Role::Chosen(reason), false) = (*role, workload.state.evicted) {
            let [victim, preemptor, queue] =
                [&workload.name, &preemptor.name, &preemptor.queue].map(Name::clone);
            self.preemptions.insert(
                victim.clone(),
                Preemption { victim, preemptor, queue, reason, shrinks_to: BTreeMap::new() },
            );
        }
    }

    /// Puts a victim back if it fits, and returns whether it does.
    fn fill_back(&mut self, Victim { workload, queue, .. }: &Victim, state: &mut PassState) -> bool {
        let fits = state.ledger.is_free(*queue, &workload.footprint);
        if fits {
            state.ledger.add(*queue, &workload.footprint);
            state.add_reserved(workload.clone());
            self.preemptions.shift_remove(&workload.name);
        }
        fits
    }

    /// Counts the opportunistic workloads again, and gives each admission in turn the victims that it needs among them.
    pub fn displace(&mut self, displaceable: &[OpportunisticUsage], state: &mut PassState) {
        state.ledger.set_aside(&take(&mut state.opportunistic_usage));
        if displaceable.is_empty() {
            return;
        }
        state.ledger.assume_terminated(true);
        let mut admissions = take(&mut self.admissions);
        for admission in admissions.values_mut() {
            state.ledger.remove(admission.queue.vertex, &admission.workload.footprint);
            admission.displaced.retain(|it| state.workloads.reserved.get(&it.workload.name).is_some());
            remove_all(&admission.displaced, &mut state.ledger);
            admission.displaced.iter().for_each(|victim| state.remove_reserved(&victim.workload));
        }
        for admission in admissions.values_mut() {
            let TentativeAdmission { queue, head, workload, displaced, needs_pods_stopped, .. } = admission;
            let layers = state.advance.iter().flat_map(|plan| plan.active_layers(head));
            let kept = Vec::from_iter(layers.flat_map(|layer| layer.set_asides));
            state.ledger.set_aside(&kept);
            if !head.shape.preemption_gated {
                let displacer = Displacer { displaceable, reserved: &state.workloads.reserved };
                for victim in displacer.victims(queue.vertex, &workload.footprint, &mut state.ledger) {
                    state.remove_reserved(&victim.workload);
                    self.record_preemption(&victim, workload);
                    displaced.push(victim);
                    *needs_pods_stopped = true;
                }
            }
            state.ledger.waive(&kept);
            state.ledger.add(queue.vertex, &workload.footprint);
        }
        self.admissions = admissions;
    }

    /// Takes the admissions out, and marks their victims as evicted. The caller has to rewind the ledger.
    pub fn take_admissions(&mut self, state: &mut PassState) -> Vec<TentativeAdmission<'a>> {
        let admissions: Vec<_> = take(&mut self.admissions).into_values().collect();
        for admission in &admissions {
            state.ledger.count_offer(&admission.head.shape, admission.placement(), -1);
            state.remove_reserved(&admission.workload);
            for victim in admission.all_victims() {
                let mut workload = ReservedInfo::clone(&victim.workload);
                workload.state.evicted = true;
                state.add_reserved(Arc::new(workload));
            }
        }
        admissions
    }
}
