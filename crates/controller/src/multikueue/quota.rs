//! Keeps a manager's queue at the sum of its workers' quotas, where the queue or its fleet asks for that.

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
use super::worker::WorkerCache;
use crate::config_cache::ConfigCache;

const CONDITION: &str = "MultiKueueManagerQuotaAutomation";

/// The next write to a ClusterQueue's quotas, or to the condition that speaks of them.
pub fn next_write(registry: &WorkerRegistry, cache: &ConfigCache, queue: &Key, now: Now) -> Option<Write> {
    let Stored { meta, spec, status: stored } = cache.cluster_queues.get(queue)?;
    let fleet = cache.fleet_name(spec).and_then(|name| cache.fleets.configs.get(name));
    let follow = |fleet: &Stored<MultiKueueConfigSpec>| {
        let tally = || Tally::take(registry, cache, queue, &fleet.spec.clusters).apply_to(spec);
        Some(automation(meta, spec, fleet)?.and_then(|()| tally()))
    };
    let state = match fleet.and_then(follow) {
        Some(Ok((groups, _))) if let Some(patch) = patch(meta, spec, &groups) => {
            return Some(Write::merge(Lane::Cleanup, meta, patch));
        }
        Some(outcome) => Some(outcome.map(|(_, words)| words)),
        None if stored.conditions.get(CONDITION).is_none() => return None,
        None => None,
    };
    let mut status = stored.clone();
    set_condition(&mut status.conditions, CONDITION, state, meta, now);
    (status != *stored).then(|| Write::replace_status(Lane::Status, meta, status))
}

/// Whether a queue's quotas are ours to write, or why they are not though that might be expected.
fn automation(
    queue: &Meta,
    spec: &ClusterQueueSpec,
    fleet: &Stored<MultiKueueConfigSpec>,
) -> Option<Result<(), Reason>> {
    let left_alone = |reason, why: &str| {
        let key = keys::QUOTA_FROM_WORKERS;
        let advice = format!("To have it follow its workers', set the annotation {key} to \"true\".");
        Some(Err(Reason::new(reason, format!("Its quota stays as written, since {why}. {advice}"))))
    };
    let is_automated = fleet.spec.quota_management == Some(QuotaManagement::Automated);
    // `join` used to ask for that on behalf of the whole fleet, and meant only the queue that it made.
    let is_anothers =
        fleet.meta.label(keys::JOINED).is_some_and(|label| queue.label(keys::JOINED) != Some(label));
    match queue.annotation(keys::QUOTA_FROM_WORKERS) {
        Some("false") => None,
        Some(mark) if mark == "true" || mark == fingerprint_of(&spec.resource_groups) => Some(Ok(())),
        Some(_) => left_alone("QuotaEdited", "it has been edited"),
        None if is_automated && is_anothers => {
            left_alone("NotRequested", "join made the fleet and not this queue")
        }
        None => is_automated.then_some(Ok(())),
    }
}

fn fingerprint_of(groups: &[ResourceGroup]) -> String {
    let flavors = groups.iter().flat_map(|group| &group.flavors);
    let each = flavors.flat_map(|flavor| {
        flavor
            .resources
            .iter()
            .map(|it| format!("{} {} {}", flavor.name, it.name, amount(&it.name, it.nominal_quota)))
    });
    fingerprint(&[&Vec::from_iter(each).join(",")], 12)
}

fn patch(queue: &Meta, spec: &ClusterQueueSpec, groups: &[ResourceGroup]) -> Option<Value> {
    let stored = queue.annotation(keys::QUOTA_FROM_WORKERS);
    // A queue that an earlier `join` made has no mark, and needs one for an edit to be noticed.
    let mark = stored.or(queue.label(keys::JOINED)).map(|_| fingerprint_of(groups));
    (groups != spec.resource_groups || stored != mark.as_deref()).then(|| {
        json!({"metadata": {"annotations": {keys::QUOTA_FROM_WORKERS: mark}}, "spec": {"resourceGroups": groups}})
    })
}

struct Tally<'a> {
    /// The workers' ClusterQueues that the manager's one leads to.
    queues: Vec<&'a QueueSpec>,
    /// The workers whose quota is not known.
    unknown: Vec<&'a String>,
}

impl<'a> Tally<'a> {
    /// A worker that is out of reach counts as it was last seen, since its jobs still hold quota.
    fn take(registry: &'a WorkerRegistry, cache: &ConfigCache, queue: &Key, clusters: &'a [String]) -> Self {
        let feeding = cache.local_queues.iter().filter(|(_, each)| each.spec.cluster_queue == queue.name());
        let feeding: Vec<_> = feeding.map(|(key, _)| key).collect();
        let mut tally = Self { queues: Vec::new(), unknown: Vec::new() };
        for name in clusters {
            let worker = registry.workers.get(name.as_str());
            let entered: Vec<_> =
                feeding.iter().map(|it| local_queue_id(&cache.remote_queue(it, name))).collect();
            tally.queues.extend(worker.into_iter().flat_map(|worker| worker.cache.fed_by(&entered)));
            let is_current =
                worker.is_some_and(|it| WorkerCache::QUOTA.iter().all(|kind| it.connection.lists(*kind)));
            tally.unknown.extend((!is_current).then_some(name));
        }
        tally
    }

    /// While the sum is only a part, no quota is lowered to it.
    fn apply_to(&self, spec: &ClusterQueueSpec) -> Result<(Vec<ResourceGroup>, Reason), Reason> {
        let mut wanted = spec.clone();
        for group in &mut wanted.resource_groups {
            let has_one_flavor = group.flavors.len() == 1;
            for flavor in &mut group.flavors {
                for quota in &mut flavor.resources {
                    let sum = self.sum(&quota.name, (!has_one_flavor).then_some(&flavor.name));
                    let present = amount(&quota.name, quota.nominal_quota);
                    if sum > present || sum < present && self.unknown.is_empty() {
                        quota.nominal_quota = quantity(&quota.name, sum);
                    }
                }
            }
        }
        wanted.validate().map_err(|errors| {
            let problem = excerpt(&errors.to_string());
            Reason::new(
                "UnsupportedConfiguration",
                format!("Its workers' quota would make it invalid: {problem}."),
            )
        })?;
        Ok((wanted.resource_groups, self.words()))
    }

    /// In all flavors, or in that of one name.
    fn sum(&self, resource: &str, flavor: Option<&String>) -> Amount {
        let groups = self.queues.iter().flat_map(|queue| &queue.groups);
        let columns =
            groups.filter_map(|it| Some((it, it.resources.iter().position(|each| **each == *resource)?)));
        let quotas = columns.flat_map(|(group, column)| {
            let counted =
                group.flavors.iter().filter(move |each| flavor.is_none_or(|name| *each.flavor == **name));
            counted.filter_map(move |each| each.quotas.get(column))
        });
        quotas.fold(0, |sum, quota| sum.saturating_add(quota.nominal.max(0)))
    }

    fn words(&self) -> Reason {
        let unknown = list(self.unknown.iter().map(|name| format!("{name:?}")), ", ");
        let message = match self.unknown.is_empty() {
            true => "Its nominal quota is the sum of its workers'.".into(),
            false => format!(
                "Its nominal quota follows its workers', but only upwards while that of {unknown} is unknown."
            ),
        };
        Reason::new("QuotaAutomated", message)
    }
}
