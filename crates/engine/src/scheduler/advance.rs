//! Keeps a head off what advance reservations have set aside.

use std::sync::Arc;

use super::PassState;
use crate::PendingReason;
use crate::advance::{AdvancePlan, Layer};
use crate::config::Queue;
use crate::flavor_assigner::{Cursor, FlavorAssignment};
use crate::workloads::Head;

impl PassState<'_> {
    /// Works out the set-asides again, for the usage as it is now.
    pub(super) fn replan_advance_reservations(&mut self) {
        if !self.context.config.advance.is_empty() {
            self.advance = Some(AdvancePlan::new(self.context, &self.workloads.reserved, &mut self.ledger))
                .filter(|plan| !plan.is_empty())
                .map(Arc::new);
        }
    }

    fn with_layers<T>(&mut self, layers: &[Layer], step: impl FnOnce(&mut Self) -> T) -> T {
        self.with_rollback(|state| {
            state.ledger.set_aside(layers.iter().flat_map(|layer| &layer.set_asides));
            step(state)
        })
    }

    /// Runs a step beside all that is kept from a workload that starts now.
    pub(super) fn beside_reservations<T>(
        &mut self,
        (queue, head, borrows): (&Queue, &Head, bool),
        step: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let Some(plan) = self.advance.clone() else { return step(self) };
        let layers = plan.layers(queue, head, borrows, self.context, self.ledger.quota());
        self.with_layers(&layers, step)
    }

    /// Runs a step beside what is kept from a workload by the windows that have begun.
    pub(super) fn beside_active_reservations<T>(
        &mut self,
        head: &Head,
        step: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let Some(plan) = self.advance.clone() else { return step(self) };
        self.with_layers(&plan.active_layers(head), step)
    }
}

/// Returns what `assign` gives a head beside the advance reservations. If only they keep the head from fitting, it is
/// rejected for the first that is in its way.
pub fn avoid_advance_reservations<'a>(
    state: &mut PassState<'a>,
    queue: &Queue,
    head: &Head,
    mut assign: impl FnMut(&mut PassState<'a>) -> FlavorAssignment,
) -> FlavorAssignment {
    let Some(plan) = state.advance.clone() else { return assign(state) };
    let [all, unless_borrowing] =
        [true, false].map(|borrows| plan.layers(queue, head, borrows, state.context, state.ledger.quota()));
    let mut beside = |layers: &[Layer], state: &mut PassState<'a>| {
        let assignment = state.with_layers(layers, &mut assign);
        let allows = |layer: &Layer| layer.allows_victims(queue, &assignment, &mut state.ledger);
        (assignment.is_admissible() && layers.iter().all(allows), assignment)
    };
    let count = |layers: &[Layer]| layers.iter().map(|layer| layer.set_asides.len()).sum::<usize>();
    let (is_allowed, assignment) = beside(&all, state);
    if is_allowed || all.is_empty() {
        return assignment;
    }
    if count(&unless_borrowing) < count(&all)
        && let (true, assignment @ FlavorAssignment { borrowing_level: 0, .. }) =
            beside(&unless_borrowing, state)
    {
        return assignment;
    }
    let (_, unreserved) = beside(&[], state);
    let in_the_way = match unreserved.rejection() {
        None => (1..all.len())
            .find(|count| !beside(&all[..*count], state).0)
            .map_or(all.last(), |it| all.get(it - 1)),
        Some(reason) => {
            all.iter().find(|layer| layer.rules_out(queue, reason, state.context, state.ledger.quota()))
        }
    };
    match in_the_way {
        Some(layer) => {
            let mut rejected = unreserved.rejected(PendingReason::Reserved(layer.reason.clone().into()));
            rejected.cursor = Cursor::default();
            rejected
        }
        None => unreserved,
    }
}
