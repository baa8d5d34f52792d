//! Charging a Workload for a copy that was found on a worker. The copy runs already, so it is charged whether or not
//! the quota has room for it.

use jiff::Timestamp;
use roadstead_api::kueue::{Admission, PodSetAssignment, ResourceGroup};
use roadstead_engine::{Amount, Engine, PODS, PodSet, SlotReport};
use roadstead_model::resources::quantity;

use super::status_builder::StatusBuilder;
use super::{Adoption, CopyReport, Record, Reports, Workload};
use crate::config_cache::ConfigCache;

/// The Workload as it will be once its adoption is stored, if one is due.
pub(super) fn adopting(
    record: &Record,
    reports: &Reports,
    cache: &ConfigCache,
    engine: &Engine,
    now: Timestamp,
) -> Option<Box<Workload>> {
    let CopyReport::Adoptable(adoption) = &reports.copy else { return None };
    let stored = &record.stored;
    let admission = match stored.status.reservation() {
        Some(held) => held.clone(),
        None => {
            let (queue, shape) = (cache.queue_of(stored)?, record.shape(&reports.job, cache, now).ok()?);
            let (groups, slots) =
                (&cache.cluster_queues.get(queue)?.spec.resource_groups, engine.queue_report(queue).slots);
            let assignments =
                shape.pod_sets.iter().map(|pod_set| assignment(pod_set, groups, &slots, adoption));
            Admission { cluster_queue: queue.into(), pod_set_assignments: assignments.collect() }
        }
    };
    let mut builder = StatusBuilder::new(stored, now);
    builder.adopt(adoption, &cache.checks_for(&admission), admission.clone());
    Some(Workload { status: builder.status, ..stored.clone() }.into())
}

fn assignment(
    pod_set: &PodSet,
    groups: &[ResourceGroup],
    slots: &[SlotReport],
    adoption: &Adoption,
) -> PodSetAssignment {
    let on_worker = adoption.assignments.iter().find(|it| *it.name == *pod_set.name);
    let count = pod_set.count;
    let each = pod_set.request.iter().map(|(resource, each)| (&**resource, *each)).chain([(PODS, 1)]);
    let totals = Vec::from_iter(each.map(|(resource, each)| (resource, each.saturating_mul(count.into()))));
    let mut given = PodSetAssignment {
        name: pod_set.name.to_string(),
        count: count.try_into().ok(),
        ..Default::default()
    };
    for group in groups {
        let is_covered =
            |(resource, _): &&(&str, Amount)| group.covered_resources.iter().any(|it| it == resource);
        let covered = Vec::from_iter(totals.iter().filter(is_covered));
        // The flavor that has the name of the worker's comes first, and then one that has room.
        let rank = |flavor: &&String| {
            let is_workers = on_worker.is_some_and(|it| it.flavors.values().any(|each| each == *flavor));
            (!is_workers, !covered.iter().all(|(resource, total)| has_room(slots, flavor, resource, *total)))
        };
        let Some(flavor) = group.flavors.iter().map(|it| &it.name).min_by_key(rank) else { continue };
        for (resource, total) in covered {
            given.flavors.insert(resource.to_string(), flavor.clone());
            given.resource_usage.insert(resource.to_string(), quantity(resource, *total));
        }
    }
    given
}

fn has_room(slots: &[SlotReport], flavor: &str, resource: &str, amount: Amount) -> bool {
    let slot = slots.iter().find(|it| *it.flavor == *flavor && *it.resource == *resource);
    slot.is_some_and(|it| it.reserved.saturating_add(amount) <= it.quota.nominal)
}
