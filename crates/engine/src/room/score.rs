//! Which of the workers that pass the filter is the best.

use std::cmp::Reverse;

use ordered_float::OrderedFloat;

use super::cluster::Cluster;
use super::prospect::Prospect;
use crate::Instant;
use crate::fleet::{FleetMember, FleetSpec, Weights, of_worker};
use crate::labels::Requirement;
use crate::why::Refusal;
use crate::workload::Shape;

/// What a job's own preference, and each taint that it would rather avoid, weighs beside a fleet's
/// preferences.
const JOBS_OWN: u32 = 100;

/// Lower is better. The fields are compared in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    /// Whether it has lately failed in a way that room would not cure.
    suspect: bool,
    /// How well it is served with the workload's family already.
    lateness: i64,
    score: Reverse<OrderedFloat<f64>>,
    trial: bool,
    refused_at: Option<Instant>,
    pods: u64,
}

pub struct Candidate<'a> {
    pub fleet: &'a FleetSpec,
    /// Its index among the fleet's members.
    pub position: usize,
    pub member: &'a FleetMember,
    pub cluster: &'a Cluster,
    /// Whether any of the fleet's members has a soft taint.
    pub among_tainted: bool,
}

impl Candidate<'_> {
    pub fn standing(
        &self,
        shape: &Shape,
        prospect: &Prospect,
        refusal: Option<&(Refusal, Instant)>,
    ) -> Standing {
        Standing {
            suspect: self.cluster.spec.silent || refusal.is_some_and(|(refusal, _)| !refusal.full),
            lateness: shape.wishes().spread.as_ref().map_or(0, |spread| {
                spread.portion(&self.member.name).lateness(self.cluster.members_of(&spread.family))
            }),
            score: Reverse(self.score(shape, prospect.headroom).into()),
            trial: prospect.trial,
            refused_at: refusal.map(|(_, at)| *at),
            pods: self.cluster.pods,
        }
    }

    /// A worker that is not known to have room gets nothing for how full it is.
    fn score(&self, shape: &Shape, headroom: Option<f64>) -> f64 {
        let Weights { most_free, pack_tightly, preferred_order, affinity } = self.fleet.weights;
        let last = self.fleet.members.len().saturating_sub(1).max(1);
        let scores = [
            (most_free, headroom.unwrap_or(0.0)),
            (pack_tightly, headroom.map_or(0.0, |free| 1.0 - free)),
            (preferred_order, 1.0 - self.position as f64 / last as f64),
            (affinity, self.affinity(shape)),
        ];
        let bias = of_worker(&shape.wishes().biases, &self.member.name).map_or(0.0, |it| *it as f64 / 1000.0);
        scores.iter().map(|(weight, score)| f64::from(*weight) * score).sum::<f64>() + bias
    }

    /// The part of all preferences that it meets. To have no taint that the job would rather avoid is one.
    fn affinity(&self, shape: &Shape) -> f64 {
        let wishes = shape.wishes();
        let meets = |tests: &[Requirement]| tests.iter().all(|test| test.matches(&self.cluster.spec.labels));
        let tolerated = |taint| wishes.tolerations.iter().any(|each| each.tolerates(taint));
        let of_fleet = self.fleet.preferences.iter().map(|each| (each.weight, meets(&each.selector)));
        let of_job = (!wishes.preference.is_empty()).then(|| (JOBS_OWN, meets(&wishes.preference)));
        let of_taints = self.among_tainted.then(|| (JOBS_OWN, self.member.soft_taints.iter().all(tolerated)));
        let (met, all) =
            of_fleet.chain(of_job).chain(of_taints).fold((0.0, 0.0), |(met, all), (weight, holds)| {
                (met + f64::from(if holds { weight } else { 0 }), all + f64::from(weight))
            });
        if all > 0.0 { met / all } else { 0.0 }
    }
}
