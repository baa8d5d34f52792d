//! Filters and scores one worker of a fleet for one workload.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ordered_float::OrderedFloat;

use super::predicted_fit::PredictedFit;
use super::worker::Worker;
use crate::capacity::TargetCluster;
use crate::{
    FilterRejection, FleetMember, FleetSpec, Instant, Name, NoFitReason, Placement, Refusal, Requirement,
    ScoreWeights, Shape, Spread, Taint, Unavailable, lookup,
};

/// The weight, beside a fleet's preferences, of a job's own preference and of having no untolerated soft taint.
const JOB_PREFERENCE_WEIGHT: u32 = 100;

/// Lower is better. The fields are compared in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    /// The worker recently failed in a way that free capacity would not cure.
    is_unhealthy: bool,
    spread_order: i64,
    weighted_sum: Reverse<OrderedFloat<f64>>,
    trial: bool,
    refused_at: Option<Instant>,
    pods: u64,
}

pub struct Candidate<'a> {
    pub fleet: &'a FleetSpec,
    /// The worker's index among the fleet's members.
    pub position: usize,
    pub member: &'a FleetMember,
    pub worker: &'a Worker,
    /// Some member of the fleet has a soft taint.
    pub any_soft_taints: bool,
    /// The worker of each advance reservation that names one.
    pub reserved: &'a BTreeMap<Name, Name>,
}

impl<'a> Candidate<'a> {
    /// Returns the score and the predicted fit, if the worker can be offered the workload now.
    pub fn evaluate(&self, shape: &Shape) -> Result<(Score, PredictedFit<'a>), Unavailable> {
        self.filter(shape)?;
        // A refusal that free capacity would not cure says more than the worker being full.
        let offers = &self.worker.offers;
        offers.check(shape, false).or_else(|it| if it.is_contention() { Ok(None) } else { Err(it) })?;
        let fit = self.worker.predict_fit(shape)?;
        Ok((self.score(shape, &fit, offers.check(shape, fit.trial)?), fit))
    }

    /// Returns the score, if the worker could take the workload however full the worker is now.
    pub fn eligibility(&self, shape: &Shape) -> Result<Score, Unavailable> {
        Ok(self.score(shape, &self.fit_unless_full(shape)?, self.worker.offers.check(shape, false)?))
    }

    /// Returns the worker as a target that is sure to fit once others have left, and as a target for a trial offer.
    pub fn as_targets(&self, shape: &Shape) -> [Option<(Score, TargetCluster)>; 2] {
        let Ok(fit) = self.fit_unless_full(shape) else { return [None, None] };
        let is_visible = self.worker.spec().quota_view.visible().is_some();
        [false, true].map(|trial| {
            (is_visible || trial == fit.trial).then_some(())?;
            let score = self.score(shape, &fit, self.worker.offers.check(shape, trial).ok()?);
            Some((score, TargetCluster { cluster: self.member.name.clone(), trial }))
        })
    }

    /// Returns the placement on a target. The nodes and the offer limit were checked when the target was chosen.
    pub fn placement_at_target(&self, shape: &Shape, target: &TargetCluster) -> Option<Placement> {
        self.policy_rejection(shape).is_none().then_some(())?;
        let fit = self.worker.predict_fit(shape).ok()?;
        (target.trial || !fit.trial).then(|| self.placement(shape, fit))
    }

    pub fn placement(&self, shape: &Shape, fit: PredictedFit) -> Placement {
        let spread_group = shape.constraints().spread.as_ref().map(|spread| spread.group.clone());
        let (cluster, amounts) = (Some(self.member.name.clone()), fit.amounts());
        Placement { cluster, amounts, trial: fit.trial, spread_group, topology_assignments: Vec::new() }
    }

    fn fit_unless_full(&self, shape: &Shape) -> Result<PredictedFit<'a>, Unavailable> {
        self.filter(shape)?;
        match self.worker.predict_fit(shape) {
            Err(Unavailable::NoFlavor(_, NoFitReason::Insufficient { .. })) => {
                Ok(PredictedFit::unknown(false))
            }
            other => other,
        }
    }

    /// Runs the checks that no preemption can change.
    fn filter(&self, shape: &Shape) -> Result<(), Unavailable> {
        self.policy_rejection(shape).map_or(Ok(()), Err)?;
        if self.member.ignores_nodes { Ok(()) } else { self.worker.check_nodes(shape) }
    }

    fn policy_rejection(&self, shape: &Shape) -> Option<Unavailable> {
        use Unavailable::*;
        let (spec, constraints, name) = (self.worker.spec(), shape.constraints(), &self.member.name);
        let namespace = &shape.local_queue.namespace;
        let failed_key =
            |all: &[Requirement]| Some(all.iter().find(|test| !test.matches(&spec.labels))?.key.clone());
        let is_untolerated = |taint: &&Taint| !taint.is_tolerated_by(&constraints.tolerations);
        let is_unsupported = |kind: &_| spec.unsupported_kinds.contains(kind);
        let outage = || spec.outages.iter().find(|it| it.affects(namespace, shape.kind.as_ref()));
        let outage = || Some(outage()?.reason.clone());
        let runs_on = shape.pod_sets.first().and_then(|pod_set| pod_set.growth.as_ref()?.cluster.as_ref());
        let reserved_on =
            shape.terms.reservation.as_ref().and_then(|reservation| self.reserved.get(reservation));
        (runs_on.filter(|cluster| *cluster != name).map(|_| RunsElsewhere))
            .or_else(|| reserved_on.filter(|cluster| *cluster != name).map(|_| NotReserved))
            .or_else(|| failed_key(&self.fleet.selector).map(NotInFleet))
            .or_else(|| failed_key(&constraints.selector).map(NotSelected))
            .or_else(|| self.member.taints.iter().find(is_untolerated).cloned().map(Tainted))
            .or_else(|| spec.cordoned.then_some(Cordoned))
            .or_else(|| self.worker.is_closed.then_some(Maintenance))
            .or_else(|| (!spec.connected).then_some(Disconnected))
            .or_else(|| (self.fleet.fenced && !spec.fences).then_some(CannotFence))
            .or_else(|| constraints.avoided.contains(name).then_some(Avoided))
            .or_else(|| shape.kind.clone().filter(is_unsupported).map(UnsupportedKind))
            .or_else(|| (!spec.namespaces.as_ref()?.contains(namespace)).then_some(NoNamespace))
            .or_else(|| outage().map(|reason| Rejected(FilterRejection { reason, is_transient: true })))
            .or_else(|| constraints.prefilter_pending.then_some(PrefilterPending))
            .or_else(|| lookup(&constraints.rejections, name).cloned().map(Rejected))
            .or_else(|| self.reached_max_replicas(constraints.spread.as_ref()?).map(AtMaxReplicas))
    }

    fn reached_max_replicas(&self, spread: &Spread) -> Option<u32> {
        spread.share(&self.member.name).max.filter(|max| self.worker.replicas(&spread.group) >= *max)
    }

    fn score(&self, shape: &Shape, fit: &PredictedFit, refusal: Option<&(Refusal, Instant)>) -> Score {
        let fill_order =
            |spread: &Spread| spread.share(&self.member.name).fill_order(self.worker.replicas(&spread.group));
        Score {
            is_unhealthy: self.worker.spec().unresponsive
                || refusal.is_some_and(|(refusal, _)| !refusal.full),
            spread_order: shape.constraints().spread.as_ref().map_or(0, fill_order),
            weighted_sum: Reverse(self.weighted_sum(shape, fit.free_fraction).into()),
            trial: fit.trial,
            refused_at: refusal.map(|(_, at)| *at),
            pods: self.worker.pods(),
        }
    }

    /// Sums the weighted scores. A worker that is not known to have capacity scores nothing for how full it is.
    fn weighted_sum(&self, shape: &Shape, free_fraction: Option<f64>) -> f64 {
        let ScoreWeights { most_free, pack_tightly, preferred_order, affinity } = self.fleet.weights;
        let last = self.fleet.members.len().saturating_sub(1).max(1);
        let scores = [
            (most_free, free_fraction.unwrap_or(0.0)),
            (pack_tightly, free_fraction.map_or(0.0, |free| 1.0 - free)),
            (preferred_order, 1.0 - self.position as f64 / last as f64),
            (affinity, self.affinity(shape)),
        ];
        let bias =
            lookup(&shape.constraints().biases, &self.member.name).map_or(0.0, |bias| *bias as f64 / 1000.0);
        scores.iter().map(|(weight, score)| f64::from(*weight) * score).sum::<f64>() + bias
    }

    /// Returns the weighted fraction of all preferences that the worker meets.
    fn affinity(&self, shape: &Shape) -> f64 {
        let (constraints, weight) = (shape.constraints(), JOB_PREFERENCE_WEIGHT);
        let meets =
            |selector: &[Requirement]| selector.iter().all(|test| test.matches(&self.worker.spec().labels));
        let is_tolerated = |taint: &Taint| taint.is_tolerated_by(&constraints.tolerations);
        let of_fleet = self.fleet.preferences.iter().map(|it| (it.weight, meets(&it.selector)));
        let of_job = (!constraints.preference.is_empty()).then(|| (weight, meets(&constraints.preference)));
        let of_taints =
            self.any_soft_taints.then(|| (weight, self.member.soft_taints.iter().all(is_tolerated)));
        let (mut met, mut total) = (0.0, 0.0);
        for (weight, is_met) in of_fleet.chain(of_job).chain(of_taints) {
            (met, total) = (met + f64::from(if is_met { weight } else { 0 }), total + f64::from(weight));
        }
        if total > 0.0 { met / total } else { 0.0 }
    }
}
