//! Scans a queue's flavors in order, to choose one for each resource group of each pod set.

use super::rating::{FitMode, FlavorFit, Need, Rating, rate};
use super::stages::StageQuota;
use super::{FlavorAssignment, Mode};
use crate::config::{Flavor, FlavorGroup};
use crate::ledger::Ledger;
use crate::preemption::Preemptor;
use crate::{
    Amount, NoFitReason, PendingReason, PodSet, PodSetAssignment, ResourceAssignment, TopologyMismatch,
};

/// Assigns flavors on quota alone, with up to `reduction` pods dropped from each pod set. If a pod set fits no flavor,
/// the assignment has only the earlier pod sets.
pub fn assign_quota(
    preemptor: &Preemptor,
    scope: FlavorScope,
    reduction: u32,
    ledger: &mut Ledger,
) -> FlavorAssignment {
    let mut scan = Scan {
        preemptor,
        scope,
        ledger,
        assignment: FlavorAssignment::default(),
        stages: StageQuota::default(),
    };
    let mut pod_sets = preemptor.shape.pod_sets.iter().enumerate();
    let assign = |(index, set)| scan.assign(index, set, set.reduced_count(reduction));
    if let Err(reason) = pod_sets.try_for_each(assign) {
        scan.assignment.mode = Mode::NoFit(reason);
    }
    scan.assignment
}

struct Scan<'a, 'l> {
    preemptor: &'a Preemptor<'a>,
    scope: FlavorScope<'a>,
    ledger: &'a mut Ledger<'l>,
    assignment: FlavorAssignment,
    stages: StageQuota,
}

/// What one pod set requests from one resource group.
struct GroupRequest<'a> {
    id: ScanId,
    pod_set: &'a PodSet,
    group: &'a FlavorGroup,
    /// The amount of each requested resource, by the resource's index in the resource group.
    amounts: Vec<(usize, Amount)>,
    /// The TAS flavor that the pod set or its pod set group already has.
    tas_flavor: Option<&'a Flavor>,
}

struct Choice<'a> {
    request: GroupRequest<'a>,
    flavor: &'a Flavor,
    fit: FlavorFit,
    /// Where the next scan would start, if this scan stopped early.
    resume_at: Option<usize>,
    /// What is wrong with each flavor that was tried.
    reason: PendingReason,
}

impl<'a> Scan<'a, '_> {
    fn assign(&mut self, index: usize, pod_set: &'a PodSet, count: u32) -> Result<(), PendingReason> {
        let queue = self.preemptor.queue;
        if let Some(resource) = queue.uncovered(pod_set, count) {
            let (pod_set, resource) = (pod_set.name.clone(), resource.clone());
            return Err(PendingReason::Uncovered { pod_set, resource });
        }
        let (mut choices, mut tas_flavor) = (Vec::new(), self.tas_flavor_of_pod_set_group(pod_set));
        for (position, group) in queue.flavor_groups.iter().enumerate() {
            let (id, amounts) = ((index, position), group.requests(pod_set, count));
            if !amounts.is_empty() {
                let choice = self.choose(GroupRequest { id, pod_set, group, amounts, tas_flavor })?;
                tas_flavor = tas_flavor.or(choice.flavor.is_tas().then_some(choice.flavor));
                choices.push(choice);
            }
        }
        let needs_own_nodes =
            pod_set.topology_request.is_some() && pod_set.pod_set_group().is_none() && count > 0;
        if needs_own_nodes && tas_flavor.is_none() && queue.assigns_topology() {
            let reason = NoFitReason::Mismatch(TopologyMismatch::NoResource);
            let flavors = queue.flavors().map(|flavor| (flavor.name.clone(), reason.clone()));
            return Err(PendingReason::no_flavor(&pod_set.name, flavors.collect()));
        }

        let mut resources: Vec<_> = choices.into_iter().flat_map(|choice| self.record(choice)).collect();
        resources.sort_by(|a, b| a.resource.cmp(&b.resource));
        self.assignment.pod_sets.push(PodSetAssignment { name: pod_set.name.clone(), count, resources });
        Ok(())
    }

    fn tas_flavor_of_pod_set_group(&self, pod_set: &PodSet) -> Option<&'a Flavor> {
        let earlier = self.preemptor.shape.pod_sets.iter().zip(&self.assignment.pod_sets);
        let mut in_group = earlier.filter(|(other, _)| other.is_grouped_with(pod_set));
        in_group.find_map(|(_, assigned)| self.preemptor.queue.tas_flavor(assigned))
    }

    /// Picks the first flavor at which `whenCanBorrow` and `whenCanPreempt` stop, or else the earliest of the best.
    fn choose(&mut self, request: GroupRequest<'a>) -> Result<Choice<'a>, PendingReason> {
        let (fungibility, scope, group) = (self.preemptor.queue.spec.fungibility, self.scope, request.group);
        let (mut best, mut reasons, mut resume_at) = (None::<(&Flavor, FlavorFit)>, Vec::new(), None);
        let flavors = group.flavors.iter().enumerate();
        let (preemptor, pod_set) = (self.preemptor, request.pod_set);
        let flavors = flavors.filter(|(_, it)| {
            pod_set.may_use(&it.name, &group.resources) && preemptor.may_use(&it.name, group)
        });
        for (index, flavor) in flavors.filter(|(index, _)| scope.allows(request.id, group, *index)) {
            let mut fit = self.rate(&request, flavor);
            reasons.extend(fit.reason.take().map(|reason| (flavor.name.clone(), reason)));
            if fit.rating.ends_scan(fungibility) {
                (best, resume_at) =
                    (Some((flavor, fit)), Some(index + 1).filter(|next| *next < group.flavors.len()));
                break;
            }
            if fit.rating.beats(best.as_ref().map_or(Rating::NO_FIT, |(_, best)| best.rating), fungibility) {
                best = Some((flavor, fit));
            }
        }
        let reason = PendingReason::no_flavor(&request.pod_set.name, reasons);
        let Some((flavor, fit)) = best else { return Err(reason) };
        Ok(Choice { request, flavor, fit, resume_at, reason })
    }

    fn rate(&mut self, request: &GroupRequest, flavor: &Flavor) -> FlavorFit {
        let need = |&(column, amount): &(usize, Amount)| {
            let (resource, fr) = (&request.group.resources[column], flavor.columns[column]);
            let reused =
                self.stages.available(request.pod_set, fr).min(amount - request.pod_set.shared(resource));
            Need { resource, fr, amount: amount - reused + self.assignment.usage.get(fr) }
        };
        let needs: Vec<_> = request.amounts.iter().map(need).collect();
        let other = request.tas_flavor.filter(|other| flavor.is_tas() && other.name != flavor.name);
        let other =
            other.map(|other| NoFitReason::Mismatch(TopologyMismatch::OtherFlavor(other.name.clone())));
        let mismatch = self.preemptor.queue.mismatch(request.group, flavor, request.pod_set).or(other);
        rate(self.preemptor, mismatch, &needs, self.ledger)
    }

    /// Adds a choice to the assignment, and returns its resources.
    fn record(&mut self, choice: Choice) -> Vec<ResourceAssignment> {
        let Choice { request, flavor, fit, resume_at, reason } = choice;
        let assignment = &mut self.assignment;
        assignment.borrowing_level = assignment.borrowing_level.max(fit.highest_level);
        assignment.cursor.0.extend(resume_at.map(|next| (request.id, next)));
        if !fit.contested.is_empty() {
            assignment.contested.extend(fit.contested);
            assignment.lacks_victims =
                assignment.contested.len() == 1 && fit.rating.mode == FitMode::NoVictims;
            if assignment.fits() {
                assignment.mode = Mode::Preempt(reason);
            }
        }
        let reuses_quota = self.preemptor.queue.spec.reuses_quota;
        let assign = |(column, amount): (usize, Amount)| {
            let (fr, resource) = (flavor.columns[column], request.group.resources[column].clone());
            let shared = request.pod_set.shared(&resource);
            let reused = if reuses_quota {
                self.stages.pass_on(request.id.0, request.pod_set, fr, amount - shared)
            } else {
                0
            };
            assignment.usage.add(fr, amount - reused);
            ResourceAssignment {
                resource,
                flavor: flavor.name.clone(),
                amount: amount - reused,
                shared,
                reused,
            }
        };
        request.amounts.into_iter().map(assign).collect()
    }
}

/// The index of a pod set, and the index of a resource group.
type ScanId = (usize, usize);

/// The next flavor to try, for each scan that stopped early. Does the job of Kueue's last tried flavor index.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cursor(Vec<(ScanId, usize)>);

impl Cursor {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Which flavors an assignment may try.
#[derive(Clone, Copy, Default)]
pub enum FlavorScope<'a> {
    #[default]
    All,
    From(&'a Cursor),
    /// The flavors of an earlier assignment.
    Only(&'a [PodSetAssignment]),
}

impl FlavorScope<'_> {
    fn allows(self, scan @ (pod_set, _): ScanId, group: &FlavorGroup, flavor: usize) -> bool {
        match self {
            Self::All => true,
            Self::From(cursor) => cursor.0.iter().all(|(id, next)| *id != scan || flavor >= *next),
            Self::Only(earlier) => {
                let mut assigned = earlier.get(pod_set).into_iter().flat_map(|earlier| &earlier.resources);
                let in_group = assigned.find(|assigned| group.resources.contains(&assigned.resource));
                in_group.is_none_or(|assigned| assigned.flavor == group.flavors[flavor].name)
            }
        }
    }
}
