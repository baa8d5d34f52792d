//! The two dispatch strategies, which no other code in the engine tells apart. Normally the engine chooses the worker
//! with the best score, in the same decision as the quota. Under `first_to_admit` the workload is offered to the
//! eligible workers, as by MultiKueue's dispatchers, so the placement names no worker.

use super::Workers;
use super::candidate::{Candidate, Score};
use crate::capacity::{PlacementRequest, Provider, TargetCluster};
use crate::{Name, PendingReason, Placement, Shape, Unavailable};

impl Provider for Workers {
    fn find(&self, request: PlacementRequest) -> Result<Placement, PendingReason> {
        let PlacementRequest { queue, shape, target, .. } = request;
        let Some(fleet) = &queue.fleet else { return Ok(Placement::default()) };
        let mut candidates = self.candidates(fleet);
        if fleet.first_to_admit {
            select(candidates, |candidate| Ok((candidate.eligibility(shape)?, ())))?;
            Ok(Placement::default())
        } else if let Some(target) = target {
            let candidate = candidates.find(|candidate| candidate.member.name == target.cluster);
            let placement = candidate.and_then(|candidate| candidate.placement_at_target(shape, target));
            placement.ok_or(PendingReason::NoWorker(Vec::new()))
        } else {
            let (best, fit) = select(candidates, |candidate| candidate.evaluate(shape))?;
            Ok(best.placement(shape, fit))
        }
    }

    fn could_fit(&self, PlacementRequest { queue, shape, .. }: PlacementRequest) -> bool {
        let Some(fleet) = &queue.fleet else { return true };
        self.candidates(fleet).any(|candidate| match fleet.first_to_admit {
            true => candidate.eligibility(shape).is_ok(),
            false => candidate.as_targets(shape).iter().any(Option::is_some),
        })
    }

    fn targets(&self, PlacementRequest { queue, shape, .. }: PlacementRequest) -> Option<Vec<TargetCluster>> {
        let candidates = self.candidates(queue.fleet.as_ref().filter(|fleet| !fleet.first_to_admit)?);
        let mut targets = Vec::from_iter(candidates.flat_map(|worker| worker.as_targets(shape)).flatten());
        targets.sort_by_key(|(score, target)| (target.trial, *score));
        Some(targets.into_iter().map(|(_, target)| target).collect())
    }

    fn scarce_resources(&self, PlacementRequest { shape, target, .. }: PlacementRequest) -> Vec<Name> {
        let queue = target.and_then(|target| self.get(&target.cluster)?.queue_for(shape).ok()?);
        queue.map(|queue| queue.scarce_resources(shape)).unwrap_or_default()
    }
}

impl Candidate<'_> {
    /// Returns why the worker cannot take a shape now.
    pub fn unavailability(&self, shape: &Shape) -> Option<Unavailable> {
        if self.fleet.first_to_admit { self.eligibility(shape).err() } else { self.evaluate(shape).err() }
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
