//! Fleets and their workers, as the engine and dispatch want them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use roadstead_api::config::MultiKueue;
use roadstead_api::keys;
use roadstead_api::kueue::{ClusterQueueStatus, MultiKueueConfigSpec, ResourceUsage};
use roadstead_api::pod::TaintEffect;
use roadstead_api::policy::{
    ClusterAffinity, FleetPolicySpec, OnWorkerLost, SHORTEST_LEASE, Scoring, Victims,
};
use roadstead_api::time::Duration;
use roadstead_api::validation::is_dns_label;
use roadstead_engine::{
    Assignment, Berth, Berths, ClusterSpec, FleetMember, FleetSpec, Insight, Labels, LocalQueueId, Name,
    Preference, Weights,
};

use super::messages::{Reason, list};
use super::queues::{binding_taints, labels, names, selector, taint};
use super::resources::amount;
use crate::cluster::Meta;
use crate::dispatcher::DispatchStrategy;

/// Each costs a watch for every kind of job.
pub const MOST_NAMESPACES: usize = 100;
const COPIES_KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

/// The settings of one fleet that bear on dispatch, with their defaults.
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
        let set = |field: fn(&FleetPolicySpec) -> Option<Duration>| Some(field(policy?)?.0);
        let migrate_after = set(|it| it.migrate_after).unwrap_or(SignedDuration::from_mins(10));
        Self {
            dispatch: DispatchStrategy::new(policy, config),
            on_lost: policy.and_then(|it| it.on_worker_lost).unwrap_or_default(),
            lost_timeout: set(|it| it.worker_lost_timeout).unwrap_or(config.worker_lost_timeout()),
            fence_margin: set(|it| it.fence_margin).unwrap_or(SignedDuration::from_secs(30)),
            migrate_after: (!migrate_after.is_zero()).then_some(migrate_after),
            keep_failed: set(|it| it.keep_copies?.failed).unwrap_or(COPIES_KEPT_FOR),
            keep_succeeded: set(|it| it.keep_copies?.succeeded).unwrap_or(COPIES_KEPT_FOR),
        }
    }

    /// How long a job that is placed now may run with no word from the manager, if it is to be fenced.
    pub fn lease_seconds(&self) -> Option<i64> {
        (self.on_lost == OnWorkerLost::Fence).then(|| self.lost_timeout.max(SHORTEST_LEASE).as_secs())
    }
}

pub fn fleet(
    config: &MultiKueueConfigSpec,
    policy: Option<&FleetPolicySpec>,
    terms: &FleetSettings,
) -> FleetSpec {
    let none = FleetPolicySpec::default();
    let policy = policy.unwrap_or(&none);
    let preference = |each: &ClusterAffinity| Preference {
        weight: each.weight,
        selector: selector(&each.cluster_selector),
    };
    FleetSpec {
        members: config.clusters.iter().map(|name| member(name, policy)).collect(),
        selector: policy.cluster_selector.as_ref().map(selector).unwrap_or_default(),
        preferences: policy.affinity.iter().map(preference).collect(),
        weights: weights(policy.scoring.unwrap_or_default()),
        fenced: terms.on_lost == OnWorkerLost::Fence,
        by_bidding: terms.dispatch.workers_compete(),
        victims_anywhere: policy.preemption.unwrap_or_default().victims == Victims::AnyCluster,
    }
}

/// What to tell someone who has set only a timeout, as is enough for Kueue to run jobs elsewhere.
pub fn timeout_advice(fleet: &str, policy: Option<&FleetPolicySpec>, config: &MultiKueue) -> Option<String> {
    let has_timeout = policy.and_then(|it| it.worker_lost_timeout).or(config.worker_lost_timeout).is_some();
    (has_timeout && policy.is_none_or(|it| it.on_worker_lost.is_none())).then(|| {
        format!(
            "workerLostTimeout is set, but the jobs of fleet {fleet:?} wait for a worker that is out of reach. To run \
             them elsewhere after the timeout, as Kueue does, set spec.onWorkerLost to Rerun in FleetPolicy {fleet:?}."
        )
    })
}

pub fn no_such_fleet(name: &str) -> Reason {
    Reason::new("MultiKueueConfigDoesNotExist", format!("MultiKueueConfig {name:?} does not exist."))
}

/// What a valid policy says that is probably a mistake. `labels` gives those of each known worker.
pub fn policy_warning(
    policy: &FleetPolicySpec,
    fleet: &MultiKueueConfigSpec,
    labels: impl Fn(&str) -> Option<Labels>,
) -> Option<Reason> {
    let spread_over = policy.replicas.iter().flat_map(|rule| &rule.clusters).map(|each| &each.name);
    let named: BTreeSet<_> = policy.clusters.iter().map(|each| &each.name).chain(spread_over).collect();
    let strangers = named.into_iter().filter(|name| !fleet.clusters.contains(name));
    let strangers: Vec<_> = strangers.map(|name| format!("{name:?}")).collect();
    if !strangers.is_empty() {
        let message = format!(
            "These are in spec.clusters or spec.replicas, but not in the fleet: {}.",
            list(strangers.iter(), ", ")
        );
        return Some(Reason::new("UnknownClusters", message));
    }
    let tests = selector(policy.cluster_selector.as_ref()?);
    let may_match = |name: &String| labels(name).is_none_or(|it| tests.iter().all(|test| test.matches(&it)));
    (!fleet.clusters.iter().any(may_match)).then(|| {
        Reason::new(
            "NoClusterSelected",
            "Its spec.clusterSelector matches none of the fleet's MultiKueueClusters.",
        )
    })
}

fn member(name: &str, policy: &FleetPolicySpec) -> FleetMember {
    let settings = policy.clusters.iter().find(|each| each.name == name);
    let taints = settings.map_or(&[][..], |settings| &settings.taints);
    FleetMember {
        name: name.into(),
        taints: binding_taints(taints),
        soft_taints: taints
            .iter()
            .filter(|it| it.effect == TaintEffect::PreferNoSchedule)
            .map(taint)
            .collect(),
        ignores_nodes: settings.is_some_and(|settings| settings.ignore_nodes),
    }
}

fn weights(Scoring { most_free, pack_tightly, preferred_order, affinity }: Scoring) -> Weights {
    let usual = Weights::default();
    let has_own_aim = pack_tightly.or(preferred_order).is_some();
    Weights {
        most_free: most_free.unwrap_or(if has_own_aim { 0 } else { usual.most_free }),
        pack_tightly: pack_tightly.unwrap_or(usual.pack_tightly),
        preferred_order: preferred_order.unwrap_or(usual.preferred_order),
        affinity: affinity.unwrap_or(usual.affinity),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cordon {
    /// It gets no new jobs.
    Closed,
    /// It loses those that it has, too.
    Draining,
    /// It loses them even if it cannot be reached.
    Lost,
}

/// That of a MultiKueueCluster.
pub fn cordon(worker: &Meta) -> Option<Cordon> {
    match worker.annotation(keys::CORDON)? {
        "false" => None,
        keys::DRAIN => Some(Cordon::Draining),
        keys::LOST => Some(Cordon::Lost),
        _ => Some(Cordon::Closed),
    }
}

/// What a MultiKueueCluster itself says of its worker.
pub fn cluster(worker: &Meta) -> ClusterSpec {
    let mut labels = labels(&worker.labels);
    labels.insert(keys::CLUSTER_NAME.into(), worker.key.0.clone());
    let namespaces = namespaces(worker).ok().filter(|it| !it.is_empty()).map(|it| names(&it));
    ClusterSpec { labels, namespaces, cordoned: cordon(worker).is_some(), ..ClusterSpec::default() }
}

pub fn with_aliases(mut worker: ClusterSpec, aliases: BTreeMap<LocalQueueId, LocalQueueId>) -> ClusterSpec {
    if let Insight::Seen(seen) = &mut worker.insight {
        seen.aliases = aliases;
    }
    worker
}

/// The only namespaces to be used on a worker, or none if all are.
pub fn namespaces(worker: &Meta) -> Result<Vec<String>, String> {
    let Some(text) = worker.annotation(keys::NAMESPACES) else { return Ok(Vec::new()) };
    let names: BTreeSet<_> = text.split([',', ' ', '\r', '\n']).filter(|it| !it.is_empty()).collect();
    match (1..=MOST_NAMESPACES).contains(&names.len()) && names.iter().all(|name| is_dns_label(name)) {
        true => Ok(names.into_iter().map(String::from).collect()),
        false => Err(format!(
            "Its annotation {} must list 1 to {MOST_NAMESPACES} namespaces, with commas between them.",
            keys::NAMESPACES
        )),
    }
}

/// Reads the lifetime of a token. Zero is for one that never expires.
pub fn read_token_lifetime(text: &str) -> Result<std::time::Duration, &'static str> {
    let read = serde_json::from_value::<Duration>(text.into()).ok().map(|it| it.0);
    let allowed = SignedDuration::from_mins(10)..=SignedDuration::from_hours(365 * 24);
    let valid = read.filter(|it| it.is_zero() || allowed.contains(it));
    valid
        .map(SignedDuration::unsigned_abs)
        .ok_or("write a time from 10m to 8760h, or 0s for a token that never expires")
}

/// That of the tokens with which a worker is reached, if its MultiKueueCluster says.
pub fn token_lifetime(worker: &Meta) -> Result<Option<std::time::Duration>, String> {
    let read = worker.annotation(keys::TOKEN_LIFETIME).map(read_token_lifetime).transpose();
    read.map_err(|fix| format!("Its annotation {} is wrong: {fix}.", keys::TOKEN_LIFETIME))
}

/// What a workload that holds these in a worker's `queue` takes up there.
pub fn usage_by_key(queue: &Name, pod_sets: &[Assignment]) -> Berths {
    let mut berths = Berths::new();
    for grant in pod_sets.iter().flat_map(|each| &each.grants).filter(|grant| grant.amount > 0) {
        let berth =
            Berth { pool: queue.clone(), flavor: grant.flavor.clone(), resource: grant.resource.clone() };
        let total = berths.entry(berth).or_default();
        *total = total.saturating_add(grant.amount);
    }
    berths
}

/// What a worker's ClusterQueue says is reserved in it.
pub fn reserved(queue: &Name, status: &ClusterQueueStatus) -> Berths {
    let entries =
        status.flavors_reservation.iter().flat_map(|it| it.resources.iter().map(|each| (&it.name, each)));
    let entry = |(flavor, used): (&String, &ResourceUsage)| {
        let (flavor, resource) = (flavor.as_str().into(), used.name.as_str().into());
        (Berth { pool: queue.clone(), flavor, resource }, amount(&used.name, used.total))
    };
    entries.map(entry).filter(|(_, amount)| *amount > 0).collect()
}
