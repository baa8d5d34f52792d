//! The engine's totals and averages, as the statuses of queues show them.

use roadstead_api::kueue::{FlavorUsage, RecentUsage, ResourceUsage};
use roadstead_api::quantity::Quantity;
use roadstead_engine::{Amount, Sample, SlotReport};

use super::resources::{quantity, units_per_whole};
use super::workload::{instant, timestamp};

/// One figure of each slot, as a queue's status lists it. Only a ClusterQueue shows what it `borrows`.
pub fn by_flavor(slots: &[SlotReport], figure: fn(&SlotReport) -> Amount, borrows: bool) -> Vec<FlavorUsage> {
    let mut flavors: Vec<FlavorUsage> = Vec::new();
    for slot in slots {
        if !flavors.iter().any(|flavor| *flavor.name == *slot.flavor) {
            flavors.push(FlavorUsage { name: slot.flavor.to_string(), resources: Vec::new() });
        }
        let borrowed = (figure(slot) - slot.quota.nominal).clamp(0, slot.borrowed);
        let entry = ResourceUsage {
            name: slot.resource.to_string(),
            total: quantity(&slot.resource, figure(slot)),
            borrowed: borrows.then(|| quantity(&slot.resource, borrowed)),
        };
        // An invalid queue may list a slot twice, which its status may not.
        let flavor = flavors.iter_mut().find(|flavor| *flavor.name == *slot.flavor);
        if let Some(flavor) =
            flavor.filter(|flavor| flavor.resources.iter().all(|other| other.name != entry.name))
        {
            flavor.resources.push(entry);
        }
    }
    flavors
}

pub fn recent(Sample { consumed, at }: &Sample) -> RecentUsage {
    let in_wholes = |resource: &str, average: f64| Quantity::from_f64(average / units_per_whole(resource));
    RecentUsage {
        consumed_resources: consumed
            .iter()
            .map(|(name, average)| (name.to_string(), in_wholes(name, *average)))
            .collect(),
        last_update: timestamp(*at).into(),
    }
}

pub fn sample(RecentUsage { consumed_resources, last_update }: &RecentUsage) -> Sample {
    let in_units = |resource: &str, average: Quantity| average.to_f64() * units_per_whole(resource);
    Sample {
        consumed: consumed_resources
            .iter()
            .map(|(name, average)| (name.as_str().into(), in_units(name, *average)))
            .collect(),
        at: instant(*last_update),
    }
}
