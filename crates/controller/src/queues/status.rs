//! The statuses of ClusterQueues, LocalQueues, Cohorts and QueuePolicies, and the finalizers of the objects they use.

use std::collections::BTreeSet;

use jiff::Timestamp;
use roadstead_api::kueue::{
    ClusterQueueSpec, ClusterQueueStatus, CohortStatus, FairSharingStatus, LocalFairSharingStatus,
    LocalQueueSpec, LocalQueueStatus, StopPolicy,
};
use roadstead_api::meta::{ACTIVE, Conditions, SETTINGS_IGNORED};
use roadstead_api::policy::{Per, QueuePolicySpec};
use roadstead_engine::{DominantResourceShare, Engine};
use roadstead_model::cluster::{Key, Kind, Lane, Meta, ObjectRef, Stored, Write};
use roadstead_model::ignored::Ignored;
use roadstead_model::messages::{Reason, no_such_queue};
use roadstead_model::queues::local_queue_id;
use roadstead_model::usage::by_flavor;
use roadstead_model::{ignored, messages, usage};

use super::Summaries;
use crate::conditions::{ConditionState, condition, from_state, in_use_finalizer, write_active};
use crate::config_cache::ConfigCache;
use crate::jobs::Jobs;

/// Sets `SettingsIgnored` if any settings are ignored, and removes the condition if none are.
fn set_ignored_condition(conditions: &mut Conditions, ignored: &[&str], meta: &Meta, now: Timestamp) {
    let Some(message) = ignored::warning(ignored) else {
        return conditions.retain(|type_| type_ != SETTINGS_IGNORED);
    };
    conditions.set(condition(SETTINGS_IGNORED, true, "NotSupported", &message, meta, now));
}

fn share_status(share: DominantResourceShare) -> FairSharingStatus {
    FairSharingStatus { weighted_share: share.rounded() }
}

fn count(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

pub(super) struct Statuses<'a> {
    pub cache: &'a ConfigCache,
    pub engine: &'a Engine,
    pub jobs: &'a Jobs,
    pub summaries: Summaries<'a>,
    pub now: Timestamp,
}

impl Statuses<'_> {
    pub fn next_write(&self, object @ ObjectRef { kind, key }: &ObjectRef) -> Option<Write> {
        match *kind {
            Kind::CLUSTER_QUEUE => self.cluster_queue(key),
            Kind::LOCAL_QUEUE => self.local_queue(key),
            Kind::COHORT => self.cohort(key),
            Kind::QUEUE_POLICY => self.policy(key),
            _ => finalizer_write(object, self.cache),
        }
    }

    fn cluster_queue(&self, key: &Key) -> Option<Write> {
        let Stored { meta, spec, status: stored } = self.cache.cluster_queues.get(key)?;
        let report = self.engine.queue_report(key.name());
        if let Some(write) = in_use_finalizer(meta, || report.reserving > 0) {
            return Some(write);
        }
        let mut status = ClusterQueueStatus {
            conditions: stored.conditions.clone(),
            pending_workloads: count(report.pending),
            reserving_workloads: count(report.reserving),
            admitted_workloads: count(report.admitted),
            flavors_reservation: by_flavor(&report.resources, |entry| entry.reserved, true),
            flavors_usage: by_flavor(&report.resources, |entry| entry.admitted, true),
            fair_sharing: self.engine.queue_share(key.name()).map(share_status),
            summary: self.summaries.cluster_queue(key.name(), &report),
        };
        let ready = Reason::new("Ready", "The ClusterQueue admits workloads.");
        let state = self.engine.inactive_reason(key.name()).map(messages::inactive).map_or(Ok(ready), Err);
        status.conditions.set(from_state(ACTIVE, &state, meta, self.now));
        set_ignored_condition(&mut status.conditions, &self.ignored_settings(spec), meta, self.now);
        (status != *stored).then(|| Write::replace_status(Lane::Status, meta, status))
    }

    fn ignored_settings(&self, spec: &ClusterQueueSpec) -> Vec<&'static str> {
        let (settings, mut ignored) = (self.engine.settings(), spec.ignored());
        if spec.fair_sharing.is_some() && settings.fair_sharing.is_none() {
            ignored.push("spec.fairSharing unless its Configuration has fairSharing");
        }
        if spec.is_usage_based() && settings.admission_fair_sharing.is_none() {
            ignored.push("spec.admissionScope unless its Configuration has admissionFairSharing");
        }
        ignored
    }

    fn local_queue(&self, key: &Key) -> Option<Write> {
        let Stored { meta, spec, status: stored } = self.cache.local_queues.get(key)?;
        let id = local_queue_id(key);
        let report = self.engine.local_queue_report(&id);
        let fair_sharing = self.engine.recent_usage(&id).map(usage::to_status).map(|mut recent| {
            for entry in &report.resources {
                recent.consumed_resources.entry(entry.resource.to_string()).or_default();
            }
            LocalFairSharingStatus { weighted_share: 0, admission_fair_sharing_status: Some(recent) }
        });
        let mut status = LocalQueueStatus {
            conditions: stored.conditions.clone(),
            pending_workloads: count(report.pending),
            reserving_workloads: count(report.reserving),
            admitted_workloads: count(report.admitted),
            flavors_reservation: by_flavor(&report.resources, |entry| entry.reserved, false),
            flavors_usage: by_flavor(&report.resources, |entry| entry.admitted, false),
            summary: self.summaries.local_queue(&id, &spec.cluster_queue, &report),
            fair_sharing,
        };
        let state = local_queue_state(spec, self.cache, self.engine);
        status.conditions.set(from_state(ACTIVE, &state, meta, self.now));
        let is_weight_unused = spec.fair_sharing.is_some() && status.fair_sharing.is_none();
        let ignored = is_weight_unused
            .then_some("spec.fairSharing unless its ClusterQueue uses admission fair sharing");
        set_ignored_condition(&mut status.conditions, ignored.as_slice(), meta, self.now);
        (status != *stored).then(|| Write::replace_status(Lane::Status, meta, status))
    }

    fn cohort(&self, key: &Key) -> Option<Write> {
        let Stored { meta, status: stored, .. } = self.cache.cohorts.get(key)?;
        let status = CohortStatus { fair_sharing: self.engine.cohort_share(key.name()).map(share_status) };
        (status != *stored).then(|| Write::replace_status(Lane::Status, meta, status))
    }

    fn policy(&self, key: &Key) -> Option<Write> {
        let policy = self.cache.queue_policies.get(key)?;
        let applies = format!("The policy applies to ClusterQueue {:?}", key.name());
        let state =
            match self.cache.cluster_queues.get(key).map(|queue| self.missing_names(&policy.spec, queue)) {
                Some(missing) if missing.is_empty() => Ok(Reason::new("Ready", format!("{applies}."))),
                Some(missing) => Ok(Reason::new(
                    "NamesNotFound",
                    format!("{applies}, but {}.", messages::list(missing.iter(), ", and ")),
                )),
                None => Err(no_such_queue(key.name())),
            };
        write_active(policy, state, self.now)
    }

    /// Says which of the resources, LocalQueues and priority classes that a policy names do not exist.
    fn missing_names(
        &self,
        policy: &QueuePolicySpec,
        queue: &Stored<ClusterQueueSpec, ClusterQueueStatus>,
    ) -> BTreeSet<String> {
        let is_covered = |resource| {
            queue.spec.resource_groups.iter().any(|group| group.covered_resources.contains(resource))
        };
        let resources =
            policy.limits.iter().flat_map(|limit| limit.resources.keys()).filter(|it| !is_covered(*it));
        let is_local = |name: &str| {
            self.cache.local_queues_of(queue.meta.key.name()).any(|key| *key.0 == *name || key.name() == name)
        };
        let local_queues =
            policy.limits.iter().filter(|limit| limit.per == Per::LocalQueue).flat_map(|limit| &limit.names);
        let classes = policy.priority.iter().flat_map(|priority| priority.allowed_classes.iter().flatten());
        (resources.map(|resource| format!("that queue has no quota for {resource}")))
            .chain(
                local_queues
                    .filter(|name| !is_local(name))
                    .map(|name| format!("no LocalQueue {name:?} points to that queue")),
            )
            .chain(
                classes
                    .filter(|name| !self.jobs.priorities.has_class(name))
                    .map(|name| format!("no priority class {name:?} exists")),
            )
            .collect()
    }
}

/// Returns `Ok` if a LocalQueue's jobs can be admitted, with the reason either way.
pub fn local_queue_state(spec: &LocalQueueSpec, cache: &ConfigCache, engine: &Engine) -> ConditionState {
    let queue = spec.cluster_queue.as_str();
    if spec.stop_policy != StopPolicy::None {
        Err(Reason::new("Stopped", "The LocalQueue is stopped by its spec.stopPolicy."))
    } else if !cache.cluster_queues.contains_key(queue) {
        Err(no_such_queue(queue))
    } else if let Some(cause) = engine.inactive_reason(queue) {
        let message = format!("ClusterQueue {queue:?} is inactive. {}", messages::inactive(cause).message);
        Err(Reason::new("ClusterQueueIsInactive", message))
    } else {
        Ok(Reason::new("Ready", format!("Jobs are queued in ClusterQueue {queue:?}.")))
    }
}

/// Keeps a flavor or admission check while a ClusterQueue names it, and a topology while a flavor names it.
fn finalizer_write(ObjectRef { kind, key }: &ObjectRef, cache: &ConfigCache) -> Option<Write> {
    let (meta, is_named_by): (_, fn(&ClusterQueueSpec, &str) -> bool) = match *kind {
        Kind::FLAVOR => {
            (&cache.flavors.get(key)?.meta, |queue, name| queue.flavors().any(|flavor| flavor == name))
        }
        Kind::ADMISSION_CHECK => {
            (&cache.checks.get(key)?.meta, |queue, name| queue.checks().iter().any(|rule| rule.name == name))
        }
        Kind::TOPOLOGY => {
            let is_named = || cache.flavors.keys().any(|it| cache.topology_of(it.name()) == Some(key.name()));
            return in_use_finalizer(&cache.topologies.get(key)?.meta, is_named);
        }
        _ => return None,
    };
    in_use_finalizer(meta, || cache.cluster_queues.values().any(|queue| is_named_by(&queue.spec, key.name())))
}
