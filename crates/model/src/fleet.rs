//! Converts MultiKueueConfigs, FleetPolicies and MultiKueueClusters to engine values and to settings for dispatch.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use roadstead_api::config::MultiKueue;
use roadstead_api::keys;
use roadstead_api::kueue::{ClusterQueueStatus, MultiKueueConfigSpec};
use roadstead_api::pod::TaintEffect;
use roadstead_api::policy::{ClusterAffinity, FleetPolicySpec, MIN_LEASE, OnWorkerLost, Scoring, Victims};
use roadstead_api::time::Duration;
use roadstead_api::validation::is_dns_label;
use roadstead_engine::{
    CapacityAmounts, CapacityKey, ClusterSpec, FleetMember, FleetSpec, Labels, LocalQueueId, Name,
    PodSetAssignment, Preference, ScoreWeights, WorkerQuotaView,
};

use super::messages::{Reason, list};
use super::queues::{hard_taints, labels, names, selector, selects, taint};
use super::resources::amount;
use crate::cluster::Meta;
use crate::dispatcher::DispatchStrategy;

/// The most namespaces that a worker may be limited to. Each namespace costs a watch for every kind of job.
pub const MAX_NAMESPACES: usize = 100;
const DEFAULT_KEEP_COPIES: SignedDuration = SignedDuration::from_hours(24);

/// The settings of one fleet that affect dispatch, with their defaults filled in.
#[derive(Clone, Copy)]
pub struct FleetSettings {
    pub dispatch: DispatchStrategy,
    pub on_lost: OnWorkerLost,
    pub lost_timeout: SignedDuration,
    pub fence_margin: SignedDuration,
    pub migrate_after: Option<SignedDuration>,
    pub keep_failed: SignedDuration,
    pub keep_succeeded: SignedDuration,
}

impl FleetSettings {
    pub fn new(policy: Option<&FleetPolicySpec>, config: &MultiKueue) -> Self {
        let duration = |field: fn(&FleetPolicySpec) -> Option<Duration>| Some(field(policy?)?.0);
        let migrate_after = duration(|policy| policy.migrate_after).unwrap_or(SignedDuration::from_mins(10));
        Self {
            dispatch: DispatchStrategy::new(policy, config),
            on_lost: policy.and_then(|policy| policy.on_worker_lost).unwrap_or_default(),
            lost_timeout: duration(|policy| policy.worker_lost_timeout)
                .unwrap_or(config.worker_lost_timeout()),
            fence_margin: duration(|policy| policy.fence_margin).unwrap_or(SignedDuration::from_secs(30)),
            migrate_after: (!migrate_after.is_zero()).then_some(migrate_after),
            keep_failed: duration(|policy| policy.keep_copies?.failed).unwrap_or(DEFAULT_KEEP_COPIES),
            keep_succeeded: duration(|policy| policy.keep_copies?.succeeded).unwrap_or(DEFAULT_KEEP_COPIES),
        }
    }

    /// Returns how long a job that is placed now may run without a lease renewal, if the fleet fences its jobs.
    pub fn lease_seconds(&self) -> Option<i64> {
        (self.on_lost == OnWorkerLost::Fence).then(|| self.lost_timeout.max(MIN_LEASE).as_secs())
    }
}

pub fn fleet(
    config: &MultiKueueConfigSpec,
    policy: Option<&FleetPolicySpec>,
    settings: &FleetSettings,
) -> FleetSpec {
    let default = FleetPolicySpec::default();
    let policy = policy.unwrap_or(&default);
    let preference = |affinity: &ClusterAffinity| Preference {
        weight: affinity.weight,
        selector: selector(&affinity.cluster_selector),
    };
    FleetSpec {
        members: config.clusters.iter().map(|name| member(name, policy)).collect(),
        selector: policy.cluster_selector.as_ref().map(selector).unwrap_or_default(),
        preferences: policy.affinity.iter().map(preference).collect(),
        weights: weights(policy.scoring.unwrap_or_default()),
        fenced: settings.on_lost == OnWorkerLost::Fence,
        first_to_admit: settings.dispatch.workers_compete(),
        victims_anywhere: policy.preemption.unwrap_or_default().victims == Victims::AnyCluster,
    }
}

/// Returns a warning if only `workerLostTimeout` is set. Under Kueue that is enough to rerun jobs, but not here.
pub fn timeout_advice(fleet: &str, policy: Option<&FleetPolicySpec>, config: &MultiKueue) -> Option<String> {
    let has_timeout =
        policy.and_then(|policy| policy.worker_lost_timeout).or(config.worker_lost_timeout).is_some();
    (has_timeout && policy.is_none_or(|policy| policy.on_worker_lost.is_none())).then(|| {
        format!(
            "workerLostTimeout is set, but the jobs of fleet {fleet:?} wait for a worker that is unreachable. To run \
             them elsewhere after the timeout, as Kueue does, set spec.onWorkerLost to Rerun in FleetPolicy {fleet:?}."
        )
    })
}

pub fn no_such_fleet(name: &str) -> Reason {
    Reason::new("MultiKueueConfigDoesNotExist", format!("MultiKueueConfig {name:?} does not exist."))
}

/// Returns a warning about a valid policy that is probably a mistake. `labels` returns the labels of a known worker.
pub fn policy_warning(
    policy: &FleetPolicySpec,
    fleet: &MultiKueueConfigSpec,
    labels: impl Fn(&str) -> Option<Labels>,
) -> Option<Reason> {
    let spread_over = policy.replicas.iter().flat_map(|rule| &rule.clusters).map(|share| &share.name);
    let named: BTreeSet<_> = policy.clusters.iter().map(|cluster| &cluster.name).chain(spread_over).collect();
    let unknown = named.into_iter().filter(|name| !fleet.clusters.contains(name));
    let unknown: Vec<_> = unknown.map(|name| format!("{name:?}")).collect();
    if !unknown.is_empty() {
        let names = list(unknown.iter(), ", ");
        let message =
            format!("These clusters are in spec.clusters or spec.replicas, but not in the fleet: {names}.");
        return Some(Reason::new("UnknownClusters", message));
    }
    let selector = policy.cluster_selector.as_ref()?;
    let may_match = |name: &String| labels(name).is_none_or(|labels| selects(Some(selector), &labels));
    let message = "The policy's spec.clusterSelector matches none of the fleet's MultiKueueClusters.";
    (!fleet.clusters.iter().any(may_match)).then(|| Reason::new("NoClusterSelected", message))
}

fn member(name: &str, policy: &FleetPolicySpec) -> FleetMember {
    let settings = policy.clusters.iter().find(|cluster| cluster.name == name);
    let taints = settings.map_or(&[][..], |settings| &settings.taints);
    let soft_taints = taints.iter().filter(|taint| taint.effect == TaintEffect::PreferNoSchedule);
    FleetMember {
        name: name.into(),
        taints: hard_taints(taints),
        soft_taints: soft_taints.map(taint).collect(),
        ignores_nodes: settings.is_some_and(|settings| settings.ignore_nodes),
    }
}

fn weights(Scoring { most_free, pack_tightly, preferred_order, affinity }: Scoring) -> ScoreWeights {
    let default = ScoreWeights::default();
    let overrides_most_free = pack_tightly.or(preferred_order).is_some();
    ScoreWeights {
        most_free: most_free.unwrap_or(if overrides_most_free { 0 } else { default.most_free }),
        pack_tightly: pack_tightly.unwrap_or(default.pack_tightly),
        preferred_order: preferred_order.unwrap_or(default.preferred_order),
        affinity: affinity.unwrap_or(default.affinity),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cordon {
    /// The worker gets no new jobs.
    Cordoned,
    /// The worker's jobs are evicted too.
    Draining,
    /// The worker's jobs are evicted even if the worker cannot be reached.
    Lost,
}

pub fn cordon(worker: &Meta) -> Option<Cordon> {
    match worker.annotation(keys::CORDON)? {
        "false" => None,
        keys::DRAIN => Some(Cordon::Draining),
        keys::LOST => Some(Cordon::Lost),
        _ => Some(Cordon::Cordoned),
    }
}

/// Returns the part of a worker's spec that comes from its MultiKueueCluster: labels, namespaces and cordon.
pub fn cluster(worker: &Meta) -> ClusterSpec {
    let mut labels = labels(&worker.labels);
    labels.insert(keys::CLUSTER_NAME.into(), worker.key.0.clone());
    let listed = namespaces(worker).unwrap_or_default();
    let namespaces = (!listed.is_empty()).then(|| names(&listed));
    ClusterSpec { labels, namespaces, cordoned: cordon(worker).is_some(), ..ClusterSpec::default() }
}

/// Sets the worker's LocalQueue that each LocalQueue of the manager maps to, if the worker's queues are visible.
pub fn with_aliases(mut worker: ClusterSpec, aliases: BTreeMap<LocalQueueId, LocalQueueId>) -> ClusterSpec {
    if let WorkerQuotaView::Visible(view) = &mut worker.quota_view {
        view.aliases = aliases;
    }
    worker
}

/// Returns the namespaces that a worker is limited to. An empty list means all namespaces.
pub fn namespaces(worker: &Meta) -> Result<Vec<String>, String> {
    let Some(text) = worker.annotation(keys::NAMESPACES) else { return Ok(Vec::new()) };
    let names: BTreeSet<_> = text.split([',', ' ', '\r', '\n']).filter(|name| !name.is_empty()).collect();
    if (1..=MAX_NAMESPACES).contains(&names.len()) && names.iter().all(|name| is_dns_label(name)) {
        return Ok(names.into_iter().map(String::from).collect());
    }
    let key = keys::NAMESPACES;
    Err(format!("Its annotation {key} must list 1 to {MAX_NAMESPACES} namespaces, with commas between them."))
}

/// Parses the lifetime of a token. Zero means that the token never expires.
pub fn read_token_lifetime(text: &str) -> Result<std::time::Duration, &'static str> {
    let allowed = SignedDuration::from_mins(10)..=SignedDuration::from_hours(365 * 24);
    match serde_json::from_value(text.into()) {
        Ok(Duration(length)) if length.is_zero() || allowed.contains(&length) => Ok(length.unsigned_abs()),
        _ => Err("write a time from 10m to 8760h, or 0s for a token that never expires"),
    }
}

/// Returns the lifetime of the tokens with which a worker is reached, if its MultiKueueCluster sets one.
pub fn token_lifetime(worker: &Meta) -> Result<Option<std::time::Duration>, String> {
    let read = worker.annotation(keys::TOKEN_LIFETIME).map(read_token_lifetime).transpose();
    read.map_err(|fix| format!("Its annotation {} is wrong: {fix}.", keys::TOKEN_LIFETIME))
}

/// Returns the capacity that a workload with these assignments uses in a worker's ClusterQueue.
pub fn usage_by_key(queue: &Name, pod_sets: &[PodSetAssignment]) -> CapacityAmounts {
    let mut usage = CapacityAmounts::new();
    for used in pod_sets.iter().flat_map(|pod_set| &pod_set.resources).filter(|used| used.amount > 0) {
        let key =
            CapacityKey { pool: queue.clone(), flavor: used.flavor.clone(), resource: used.resource.clone() };
        let total = usage.entry(key).or_default();
        *total = total.saturating_add(used.amount);
    }
    usage
}

/// Returns the quota that the status of a worker's ClusterQueue reports as reserved.
pub fn reserved(queue: &Name, status: &ClusterQueueStatus) -> CapacityAmounts {
    let mut reserved = CapacityAmounts::new();
    for flavor in &status.flavors_reservation {
        for used in &flavor.resources {
            let (flavor, resource) = (flavor.name.as_str().into(), used.name.as_str().into());
            let total = amount(&used.name, used.total);
            reserved
                .extend((total > 0).then(|| (CapacityKey { pool: queue.clone(), flavor, resource }, total)));
        }
    }
    reserved
}
