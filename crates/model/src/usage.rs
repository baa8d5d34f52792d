//! Converts the engine's usage figures to and from the statuses of queues.

use indexmap::IndexMap;
use roadstead_api::kueue::{FlavorUsage, RecentUsage, ResourceUsage};
use roadstead_api::quantity::Quantity;
use roadstead_engine::{Amount, ResourceReport, UsageSample};

use super::resources::{quantity, units_per_whole};
use super::workload::{instant, timestamp};

/// Lists one `figure` of each report, as a queue's status does. Only a ClusterQueue `shows_borrowed`.
pub fn by_flavor(
    reports: &[ResourceReport],
    figure: fn(&ResourceReport) -> Amount,
    shows_borrowed: bool,
) -> Vec<FlavorUsage> {
    let mut flavors = IndexMap::<&str, Vec<ResourceUsage>>::new();
    for report in reports {
        let resources = flavors.entry(&report.flavor).or_default();
        let borrowed = (figure(report) - report.quota.nominal).clamp(0, report.borrowed);
        // An invalid queue may list a flavor's resource twice, which its status may not.
        if resources.iter().all(|listed| *listed.name != *report.resource) {
            resources.push(ResourceUsage {
                name: report.resource.to_string(),
                total: quantity(&report.resource, figure(report)),
                borrowed: shows_borrowed.then(|| quantity(&report.resource, borrowed)),
            });
        }
    }
    flavors.into_iter().map(|(name, resources)| FlavorUsage { name: name.into(), resources }).collect()
}

/// Converts a LocalQueue's usage under admission fair sharing to the form that its status stores.
pub fn to_status(UsageSample { consumed, at }: &UsageSample) -> RecentUsage {
    let entry = |name: &str, average: f64| (name.into(), Quantity::from_f64(average / units_per_whole(name)));
    let consumed_resources = consumed.iter().map(|(name, average)| entry(name, *average)).collect();
    RecentUsage { consumed_resources, last_update: timestamp(*at).into() }
}

/// Reads that usage back from a LocalQueue's status.
pub fn from_status(RecentUsage { consumed_resources, last_update }: &RecentUsage) -> UsageSample {
    let entry = |name: &str, average: Quantity| (name.into(), average.to_f64() * units_per_whole(name));
    let consumed = consumed_resources.iter().map(|(name, average)| entry(name, *average)).collect();
    UsageSample { consumed, at: instant(*last_update) }
}
