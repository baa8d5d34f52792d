//! Chooses victims together with a placement, so that the victims free capacity where the preemptor will run.

use super::{FlavorAssignment, Mode};
use crate::capacity::{PlacementRequest, TargetCluster};
use crate::ledger::Ledger;
use crate::preemption::{Preemptor, Victim, VictimSearch, remove_all};
use crate::quota::{FlavorResource, Usage};
use crate::{Name, NoFitReason, PendingReason, Placement, PreemptionBlocked};

/// Completes an assignment whose flavors are chosen, with its nodes and the victims that free its quota and capacity.
pub fn find_victims_and_nodes(preemptor: &Preemptor, assignment: &mut FlavorAssignment, ledger: &mut Ledger) {
    let (queue, pod_sets) = (preemptor.queue, std::mem::take(&mut assignment.pod_sets));
    let (request, provider) =
        (PlacementRequest::new(queue, preemptor.shape, &pod_sets), ledger.provider(queue));
    // Nobody is evicted for capacity that terminating pods are about to free.
    let may_wait = preemptor.may_preempt() && provider.counts_terminating(request);
    assignment.assumes_terminated = may_wait && !(assignment.fits() && provider.fits(request));
    if assignment.assumes_terminated {
        ledger.with_rollback(|ledger| {
            ledger.assume_terminated(true);
            find_victims(preemptor, request, assignment, ledger);
        });
        // The workload waits for those pods, unless it has other flavors left to try or a closed preemption gate.
        let must_fit_now = !assignment.cursor.is_empty() || preemptor.shape.preemption_gated;
        if assignment.fits()
            && must_fit_now
            && let Err(reason) = ledger.provider(queue).find(request)
        {
            assignment.mode = Mode::NoFit(reason);
        }
    } else {
        find_victims(preemptor, request, assignment, ledger);
    }
    assignment.pod_sets = pod_sets;
}

fn find_victims(
    preemptor: &Preemptor,
    request: PlacementRequest,
    assignment: &mut FlavorAssignment,
    ledger: &mut Ledger,
) {
    let (queue, usage, has_quota) = (preemptor.queue, assignment.usage.without_zeros(), assignment.fits());
    let search = PlacementSearch { preemptor, request, usage: &usage, short_of_quota: &assignment.contested };
    // Most workloads have no way to get quota, and then it does not matter which worker is best.
    if !has_quota
        && !queue.assigns_topology()
        && (assignment.lacks_victims
            || VictimSearch::new(preemptor, &usage, &assignment.contested).victims(ledger).is_empty())
        && ledger.provider(queue).could_fit(request)
    {
        return note_blocked(assignment, preemptor.blocked());
    }
    let found = match ledger.provider(queue).find(request) {
        Ok(placement) if has_quota && !ledger.capacity().is_likely_refused(request.shape, &placement) => {
            // Nodes are kept until the workload is admitted. A worker is chosen again then.
            return assignment.nodes = if queue.uses_tas { placement } else { Placement::default() };
        }
        other => other,
    };
    let may_search = !has_quota || preemptor.may_preempt();
    let outcome = if may_search { search.run(found.is_ok(), ledger) } else { Outcome::NoPlacement };
    let lacks_capacity = has_quota || matches!(outcome, Outcome::NoPlacement);
    let elsewhere =
        matches!(outcome, Outcome::VictimsElsewhere).then_some(PreemptionBlocked::VictimsElsewhere);
    if let Outcome::Victims(target, victims) = outcome {
        (assignment.target, assignment.victims) = (target, victims);
    }
    let nodes = queue.uses_tas.then(|| nodes_after(&assignment.victims, request, ledger)).flatten();
    let is_entitled = nodes.is_some() || !assignment.victims.is_empty();
    assignment.nodes = nodes.unwrap_or_default();
    match found {
        _ if is_entitled && !has_quota => {}
        _ if is_entitled => {
            assignment.mode = Mode::Preempt(found.err().unwrap_or(PendingReason::NoWorker(Vec::new())))
        }
        Err(reason) if lacks_capacity => assignment.mode = Mode::NoFit(reason),
        // The workload waits for quota, or else is offered to the worker that will likely refuse it.
        _ => {}
    }
    note_blocked(assignment, preemptor.blocked().or(elsewhere));
}

/// Returns the nodes that a workload gets once its victims have left. With no victims, all our workloads count as gone.
fn nodes_after(victims: &[Victim], request: PlacementRequest, ledger: &mut Ledger) -> Option<Placement> {
    ledger.with_rollback(|ledger| {
        remove_all(victims, ledger);
        let provider = ledger.provider(request.queue);
        if victims.is_empty() { provider.find_if_empty(request) } else { provider.find(request).ok() }
    })
}

fn note_blocked(assignment: &mut FlavorAssignment, blocked: Option<PreemptionBlocked>) {
    if let Mode::Preempt(PendingReason::NoFlavor { preemption, .. }) = &mut assignment.mode {
        *preemption = blocked;
    }
}

/// Replaces a lack of free quota, which will pass, with the workers' reasons if no worker will ever fit the workload.
pub fn prefer_permanent_reason(preemptor: &Preemptor, reason: &mut PendingReason, ledger: &Ledger) {
    let PendingReason::NoFlavor { flavors, .. } = reason else { return };
    let (request, provider) =
        (PlacementRequest::new(preemptor.queue, preemptor.shape, &[]), ledger.provider(preemptor.queue));
    if flavors.iter().any(|(_, reason)| matches!(reason, NoFitReason::Insufficient { .. }))
        && !provider.could_fit(request)
        && let Err(PendingReason::NoWorker(workers)) = provider.find(request)
        && !workers.iter().any(|(_, reason)| reason.is_transient())
    {
        *reason = PendingReason::NoWorker(workers);
    }
}

enum Outcome {
    Victims(Option<TargetCluster>, Vec<Victim>),
    NoVictims,
    /// There are enough victims, but not on one worker.
    VictimsElsewhere,
    /// No placement would fit, whoever left.
    NoPlacement,
}

struct PlacementSearch<'a> {
    preemptor: &'a Preemptor<'a>,
    request: PlacementRequest<'a>,
    usage: &'a Usage,
    short_of_quota: &'a [FlavorResource],
}

impl PlacementSearch<'_> {
    fn run(&self, fits_now: bool, ledger: &mut Ledger) -> Outcome {
        let provider = ledger.provider(self.request.queue);
        match provider.targets(self.request) {
            None if fits_now || provider.could_fit(self.request) => match self.victims(None, false, ledger) {
                victims if victims.is_empty() => Outcome::NoVictims,
                victims => Outcome::Victims(None, victims),
            },
            Some(targets) if fits_now || !targets.is_empty() => self.on_best_target(&targets, ledger),
            _ => Outcome::NoPlacement,
        }
    }

    fn on_best_target(&self, targets: &[TargetCluster], ledger: &mut Ledger) -> Outcome {
        if let Some(outcome) = self.cheapest(targets, true, ledger) {
            return outcome;
        }
        match (!self.short_of_quota.is_empty()).then(|| self.cheapest(targets, false, ledger)).flatten() {
            Some(outcome) if self.request.queue.allows_victims_anywhere() => outcome,
            Some(_) => Outcome::VictimsElsewhere,
            None => Outcome::NoVictims,
        }
    }

    /// Picks the target whose victims cost least. Nobody is evicted for capacity that may not result, so a target that
    /// needs a trial offer is used only to get quota.
    fn cheapest(&self, targets: &[TargetCluster], only_there: bool, ledger: &mut Ledger) -> Option<Outcome> {
        let trials: &[bool] = if self.short_of_quota.is_empty() { &[false] } else { &[false, true] };
        trials.iter().find_map(|&trial| {
            let targets = targets.iter().filter(|target| target.trial == trial);
            let found = targets.map(|target| (target, self.victims(Some(target), only_there, ledger)));
            let (target, victims) = found.filter(|it| !it.1.is_empty()).min_by_key(|it| cost(&it.1))?;
            Some(Outcome::Victims(Some(target.clone()), victims))
        })
    }

    fn victims(&self, target: Option<&TargetCluster>, only_there: bool, ledger: &mut Ledger) -> Vec<Victim> {
        let request = self.request.at(target);
        let contested = self.contested(&ledger.provider(request.queue).scarce_resources(request));
        let search = VictimSearch::new(self.preemptor, self.usage, &contested);
        search.with_placement(request, only_there).victims_preferring_evicted(ledger)
    }

    /// Returns the flavor-resources to preempt for. Scarce capacity is contested as if it were quota of that resource.
    fn contested(&self, scarce: &[Name]) -> Vec<FlavorResource> {
        let interner = &self.preemptor.context.config.interner;
        let is_scarce = |fr: &FlavorResource| self.usage.has(*fr) && scarce.contains(interner.resource(*fr));
        let short_of_capacity = self.request.queue.flavor_resources().filter(is_scarce);
        let contested = Vec::from_iter(self.short_of_quota.iter().copied().chain(short_of_capacity));
        if contested.is_empty() { self.usage.keys().collect() } else { contested }
    }
}

/// Returns the highest priority among the victims that would have to be stopped, and then their number.
fn cost(victims: &[Victim]) -> (Option<i32>, usize) {
    let stopped = || victims.iter().map(|victim| victim.workload.state).filter(|state| !state.evicted);
    (stopped().map(|state| state.priority).max(), stopped().count())
}
