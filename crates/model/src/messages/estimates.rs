//! Puts the estimate of a job's start time into words.

use roadstead_api::visibility::StartEstimate;
use roadstead_engine::{Estimate, EstimateBasis};

use crate::workload::timestamp;

/// Describes an estimate. `None` means that the forecast has not run for this job yet.
pub fn estimate(estimate: Option<Estimate>) -> StartEstimate {
    let unknown = |reason: &str, message: &str| StartEstimate {
        time: None,
        reason: reason.into(),
        message: message.into(),
    };
    match estimate {
        Some(Estimate::At(at, EstimateBasis { time_limits, run_times })) => {
            let (reason, basis) = match (time_limits, run_times) {
                (true, true) => ("TimeLimitsAndRunTimes", "declared time limits and recent run times"),
                (true, false) => ("TimeLimits", "declared time limits"),
                (false, true) => ("RunTimes", "recent run times"),
                (false, false) => ("PresentState", "what is free, stopping or open to preemption"),
            };
            let time = timestamp(at);
            let message = format!("Estimated start: {time:.0}, going by {basis}.");
            StartEstimate { time: Some(time.into()), reason: reason.into(), message }
        }
        Some(Estimate::NoBasis) => unknown(
            "NoBasis",
            "No basis for a start time: the jobs in the way have no time limits, and too few jobs have ended.",
        ),
        Some(Estimate::UnknownCapacity) => unknown(
            "UnseenRoom",
            "No basis for a start time: the worker cluster does not show when it will have capacity.",
        ),
        Some(Estimate::TooFarAhead) => {
            unknown("TooFarAhead", "No start time: the forecast did not get as far as this job.")
        }
        None => unknown("NotYetEstimated", "The start time has not been estimated yet."),
    }
}
