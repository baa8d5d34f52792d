//! Keeps a ClusterQueue's nominal quota at the sum of its workers' quotas, if the queue or its fleet asks for that.
//!
//! A queue that opts in by annotation has the annotation's value replaced by a fingerprint of the quotas that were
//! written. If the fingerprint stops matching, a person has edited the quotas, and the queue is left alone.

use roadstead_api::keys;
use roadstead_api::kueue::{ClusterQueueSpec, MultiKueueConfigSpec, QuotaManagement, ResourceGroup};
use roadstead_api::validation::Validate;
use roadstead_engine::{Amount, QueueSpec};
use roadstead_model::cluster::{Key, Lane, Meta, Now, Stored, Write};
use roadstead_model::messages::{Reason, excerpt, list};
use roadstead_model::queues::local_queue_id;
use roadstead_model::resources::{amount, quantity};
use roadstead_model::text::fingerprint;
use serde_json::{Value, json};

use super::registry::WorkerRegistry;
use super::status::set_condition;
use super::worker::{Worker, WorkerCache};
use crate::config_cache::ConfigCache;

const CONDITION: &str = "MultiKueueManagerQuotaAutomation";

/// Returns the next write to a ClusterQueue's quotas, or to the condition that reports on them.
pub fn next_write(registry: &WorkerRegistry, cache: &ConfigCache, queue: &Key, now: Now) -> Option<Write> {
    let Stored { meta, spec, status: stored } = cache.cluster_queues.get(queue)?;
    let fleet = cache.fleet_of_cluster_queue(spec).and_then(|name| cache.fleets.configs.get(name));
    let wanted = fleet.and_then(|fleet| {
        let sum = |()| WorkerQuotas::of(registry, cache, queue, &fleet.spec.clusters).apply_to(spec);
        Some(automation(meta, spec, fleet)?.and_then(sum))
    });
    let state = match wanted {
        Some(Ok((groups, _))) if let Some(patch) = patch(meta, spec, &groups) => {
            return Some(Write::merge(Lane::Cleanup, meta, patch));
        }
        Some(outcome) => Some(outcome.map(|(_, reason)| reason)),
        None if stored.conditions.get(CONDITION).is_none() => return None,
        None => None,
    };
    let mut status = stored.clone();
    set_condition(&mut status.conditions, CONDITION, state, meta, now);
    (status != *stored).then(|| Write::replace_status(Lane::Status, meta, status))
}

/// Returns `Ok` if the manager writes a queue's quotas, `Err` if it does not though a user might expect it to.
fn automation(
    queue: &Meta,
    spec: &ClusterQueueSpec,
    fleet: &Stored<MultiKueueConfigSpec>,
) -> Option<Result<(), Reason>> {
    let left_alone = |reason, why: &str| {
        let key = keys::QUOTA_FROM_WORKERS;
        let advice = format!("To have it follow the workers' quotas, set the annotation {key} to \"true\".");
        Some(Err(Reason::new(reason, format!("The quota stays as written, since {why}. {advice}"))))
    };
    let is_automated = fleet.spec.quota_management == Some(QuotaManagement::Automated);
    // On a MultiKueueConfig that `join` created, `Automated` covers only the queue that the same `join` created.
    let is_excluded =
        fleet.meta.label(keys::JOINED).is_some_and(|join| queue.label(keys::JOINED) != Some(join));
    match queue.annotation(keys::QUOTA_FROM_WORKERS) {
        Some("false") => None,
        Some(value) if value == "true" || value == fingerprint_of(&spec.resource_groups) => Some(Ok(())),
        Some(_) => left_alone("QuotaEdited", "it has been edited"),
        None if is_automated && is_excluded => {
            left_alone("NotRequested", "`roadstead join` created the fleet, but not this queue")
        }
        None => is_automated.then_some(Ok(())),
    }
}

fn fingerprint_of(groups: &[ResourceGroup]) -> String {
    let mut entries = Vec::new();
    for flavor in groups.iter().flat_map(|group| &group.flavors) {
        for quota in &flavor.resources {
            let nominal = amount(&quota.name, quota.nominal_quota);
            entries.push(format!("{} {} {nominal}", flavor.name, quota.name));
        }
    }
    fingerprint(&[&entries.join(",")], 12)
}

fn patch(queue: &Meta, spec: &ClusterQueueSpec, groups: &[ResourceGroup]) -> Option<Value> {
    let stored = queue.annotation(keys::QUOTA_FROM_WORKERS);
    // A queue from an earlier release's `join` has no annotation, and needs one for an edit to be noticed.
    let wanted = stored.or(queue.label(keys::JOINED)).map(|_| fingerprint_of(groups));
    (groups != spec.resource_groups || stored != wanted.as_deref()).then(|| {
        json!({"metadata": {"annotations": {keys::QUOTA_FROM_WORKERS: wanted}}, "spec": {"resourceGroups": groups}})
    })
}

struct WorkerQuotas<'a> {
    /// The workers' ClusterQueues that the home queue's LocalQueues lead to.
    queues: Vec<&'a QueueSpec>,
    /// The workers whose quota cannot be read now.
    unknown: Vec<&'a String>,
}

impl<'a> WorkerQuotas<'a> {
    /// Collects the workers' queues. An unreachable worker counts as it was last seen, since its jobs still have quota.
    fn of(registry: &'a WorkerRegistry, cache: &ConfigCache, queue: &Key, clusters: &'a [String]) -> Self {
        let at_home = cache.local_queues.iter().filter(|(_, local)| local.spec.cluster_queue == queue.name());
        let at_home: Vec<_> = at_home.map(|(key, _)| key).collect();
        let is_readable =
            |worker: &Worker| WorkerCache::QUOTA_KINDS.iter().all(|kind| worker.connection.can_list(*kind));
        let (mut queues, mut unknown) = (Vec::new(), Vec::new());
        for name in clusters {
            let worker = registry.workers.get(name.as_str());
            let remote =
                Vec::from_iter(at_home.iter().map(|key| local_queue_id(&cache.remote_queue(key, name))));
            queues.extend(worker.into_iter().flat_map(|worker| worker.cache.cluster_queues_behind(&remote)));
            unknown.extend((!worker.is_some_and(is_readable)).then_some(name));
        }
        Self { queues, unknown }
    }

    /// Returns the queue's resource groups with the sums as their quotas. While a sum is partial, it lowers no quota.
    fn apply_to(&self, spec: &ClusterQueueSpec) -> Result<(Vec<ResourceGroup>, Reason), Reason> {
        let mut wanted = spec.clone();
        for group in &mut wanted.resource_groups {
            let has_one_flavor = group.flavors.len() == 1;
            for flavor in &mut group.flavors {
                for quota in &mut flavor.resources {
                    let sum = self.sum(&quota.name, (!has_one_flavor).then_some(&flavor.name));
                    let current = amount(&quota.name, quota.nominal_quota);
                    if sum > current || sum < current && self.unknown.is_empty() {
                        quota.nominal_quota = quantity(&quota.name, sum);
                    }
                }
            }
        }
        wanted.validate().map_err(|errors| {
            let problem = excerpt(&errors.to_string());
            let message = format!("The workers' quotas would make this queue invalid: {problem}.");
            Reason::new("UnsupportedConfiguration", message)
        })?;
        Ok((wanted.resource_groups, Reason::new("QuotaAutomated", self.message())))
    }

    /// Sums a resource's nominal quota in the flavors of one name, or in all flavors.
    fn sum(&self, resource: &str, flavor: Option<&String>) -> Amount {
        let mut sum: Amount = 0;
        for group in self.queues.iter().flat_map(|queue| &queue.groups) {
            let Some(index) = group.resources.iter().position(|name| **name == *resource) else { continue };
            let flavors =
                group.flavors.iter().filter(|remote| flavor.is_none_or(|name| *remote.flavor == **name));
            let quotas = flavors.filter_map(|remote| remote.quotas.get(index));
            sum = quotas.fold(sum, |sum, quota| sum.saturating_add(quota.nominal.max(0)));
        }
        sum
    }

    fn message(&self) -> String {
        if self.unknown.is_empty() {
            return "The nominal quota is the sum of the workers' quotas.".into();
        }
        let names = list(self.unknown.iter().map(|name| format!("{name:?}")), ", ");
        format!(
            "The nominal quota follows the workers' quotas, but only upwards while that of {names} is unknown."
        )
    }
}
