//! Converts the parts of the Configuration that the engine acts on.

use jiff::SignedDuration;
use roadstead_api::config::{self, Configuration, PreemptionStrategy};
use roadstead_engine::{AdmissionFairSharing, FairSharingStrategy, Settings};

use super::resources::{CPU, units_per_whole};

pub fn settings(config: &Configuration) -> Settings {
    let strategy = |strategy: &PreemptionStrategy| match strategy {
        PreemptionStrategy::LessThanOrEqualToFinalShare => FairSharingStrategy::LessThanOrEqualToFinalShare,
        PreemptionStrategy::LessThanInitialShare => FairSharingStrategy::LessThanInitialShare,
    };
    let strategies = config.fair_sharing.as_ref().map(|fair| &fair.preemption_strategies.0);
    Settings {
        fair_sharing: strategies.map(|listed| listed.iter().map(strategy).collect()),
        admission_fair_sharing: config.admission_fair_sharing.as_ref().map(admission_fair_sharing),
        block_admission: config.pods_ready().is_some_and(|wait| wait.block_admission),
    }
}

fn admission_fair_sharing(config: &config::AdmissionFairSharing) -> AdmissionFairSharing {
    let listed = config.resource_weights.iter().map(|(resource, weight)| (resource.as_str(), weight.0));
    let weights = [(CPU, 1.0)].into_iter().chain(listed);
    let per_unit = |(resource, weight): (&str, f64)| (resource.into(), weight / units_per_whole(resource));
    AdmissionFairSharing {
        half_life_millis: config.usage_half_life_time.map_or(0, |half_life| millis(half_life.0)),
        interval_millis: millis(config.sampling_interval()),
        weights: weights.map(per_unit).collect(),
    }
}

pub fn millis(duration: SignedDuration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
