//! The dispatch strategies. No other code in the engine tells them apart.

use super::Workers;
use super::candidate::{Candidate, Score};
use crate::capacity::{PlacementRequest, TargetCluster};
use crate::{FleetSpec, PendingReason, Placement, Shape, Unavailable};

type Found = Result<Placement, PendingReason>;

pub trait Dispatcher {
    fn find(&self, workers: &Workers, fleet: &FleetSpec, request: PlacementRequest) -> Found;

    /// Returns why a worker cannot take a shape now.
    fn unavailability(&self, candidate: &Candidate, shape: &Shape) -> Option<Unavailable>;

    /// Returns whether a worker could take a shape once other workloads had left.
    fn could_fit(&self, candidate: &Candidate, shape: &Shape) -> bool;

    fn targets(&self, _: &Workers, _: &FleetSpec, _: &Shape) -> Option<Vec<TargetCluster>> {
        None
    }
}

pub fn dispatcher(fleet: &FleetSpec) -> &'static dyn Dispatcher {
    if fleet.first_to_admit { &FirstToAdmit } else { &BestScore }
}

/// The engine chooses the worker, in the same decision as the quota.
struct BestScore;

/// The workload is offered to the eligible workers, as by MultiKueue's dispatchers, so the placement names no worker.
struct FirstToAdmit;

impl Dispatcher for BestScore {
    fn find(&self, workers: &Workers, fleet: &FleetSpec, request: PlacementRequest) -> Found {
        let PlacementRequest { shape, target, .. } = request;
        let Some(target) = target else {
            let (best, fit) = select(workers.candidates(fleet), |candidate| candidate.evaluate(shape))?;
            return Ok(best.placement(shape, fit));
        };
        let candidate = workers.candidates(fleet).find(|candidate| candidate.member.name == target.cluster);
        let placement = candidate.and_then(|candidate| candidate.placement_at_target(shape, target));
        placement.ok_or(PendingReason::NoWorker(Vec::new()))
    }

    fn unavailability(&self, candidate: &Candidate, shape: &Shape) -> Option<Unavailable> {
        candidate.evaluate(shape).err()
    }

    fn could_fit(&self, candidate: &Candidate, shape: &Shape) -> bool {
        candidate.as_targets(shape).iter().any(Option::is_some)
    }

    fn targets(&self, workers: &Workers, fleet: &FleetSpec, shape: &Shape) -> Option<Vec<TargetCluster>> {
        let mut targets =
            Vec::from_iter(workers.candidates(fleet).flat_map(|it| it.as_targets(shape)).flatten());
        targets.sort_by_key(|(score, target)| (target.trial, *score));
        Some(targets.into_iter().map(|(_, target)| target).collect())
    }
}

impl Dispatcher for FirstToAdmit {
    fn find(&self, workers: &Workers, fleet: &FleetSpec, request: PlacementRequest) -> Found {
        select(workers.candidates(fleet), |candidate| Ok((candidate.eligibility(request.shape)?, ())))?;
        Ok(Placement::default())
    }

    fn unavailability(&self, candidate: &Candidate, shape: &Shape) -> Option<Unavailable> {
        candidate.eligibility(shape).err()
    }

    fn could_fit(&self, candidate: &Candidate, shape: &Shape) -> bool {
        candidate.eligibility(shape).is_ok()
    }
}

/// Returns the first of the candidates with the best score, or else why each candidate is unavailable.
fn select<'a, T>(
    candidates: impl Iterator<Item = Candidate<'a>>,
    evaluate: impl Fn(&Candidate<'a>) -> Result<(Score, T), Unavailable>,
) -> Result<(Candidate<'a>, T), PendingReason> {
    let (mut best, mut unavailable) = (None::<(Score, _)>, Vec::new());
    for candidate in candidates {
        match evaluate(&candidate) {
            Ok((score, _)) if best.as_ref().is_some_and(|(to_beat, _)| *to_beat <= score) => {}
            Ok((score, found)) => best = Some((score, (candidate, found))),
            Err(reason) => unavailable.push((candidate.member.name.clone(), reason)),
        }
    }
    best.map(|(_, best)| best).ok_or(PendingReason::NoWorker(unavailable))
}
