//! The conditions of MultiKueueClusters, of FleetPolicies, and of the checks that send workloads to workers.

use roadstead_api::kueue::MultiKueueConfigSpec;
use roadstead_api::meta::Conditions;
use roadstead_api::policy::{FleetPolicySpec, OnWorkerLost};
use roadstead_api::validation::Validate;
use roadstead_model::cluster::{Key, Lane, Meta, Now, Write};
use roadstead_model::fleet;
use roadstead_model::fleet::Cordon;
use roadstead_model::messages::{Reason, counted, excerpt, list};

use super::prefilter::Prefilter;
use super::registry::{State, WorkerRegistry};
use super::report::JobCounts;
use super::worker::{Worker, WorkerCache};
use crate::conditions::{active_condition, condition};
use crate::config_cache::ConfigCache;

/// The condition of a MultiKueueCluster that gets no new jobs.
pub const CORDONED: &str = "Cordoned";
/// Its reason once the worker has been emptied.
pub const DRAINED: &str = "Drained";
/// The same for a worker that has been given up.
pub const LOST: &str = "Lost";
/// The condition of one that is connected, and takes no jobs or only some. It is there only while it is false.
pub const TAKES_JOBS: &str = "TakesJobs";
/// The condition of one that has strays.
pub const STRAY_JOBS: &str = "StrayJobs";

/// Sets it to true for `Ok` and false for `Err`, or removes it.
pub fn set_condition(conditions: &mut Conditions, type_: &str, state: State, meta: &Meta, now: Now) {
    match &state {
        Some(state @ (Ok(words) | Err(words))) => {
            conditions.set(condition(type_, state.is_ok(), words.reason, &words.message, meta, now.time))
        }
        None => conditions.retain(|each| each != type_),
    }
}

/// What is being found out stays as it was last said.
pub fn worker(
    registry: &WorkerRegistry,
    cluster: &Key,
    jobs: impl Fn() -> JobCounts,
    strays: usize,
    now: Now,
) -> Option<Write> {
    let (stored, worker) = registry.clusters.get(cluster).zip(registry.workers.get(cluster))?;
    let (mut status, meta, trouble) = (stored.status.clone(), &stored.meta, registry.trouble(cluster, now));
    let of_all_jobs = trouble.clone().filter(|(_, concerns_all)| *concerns_all).map(|(words, _)| Err(words));
    if let Some(it) = of_all_jobs.or_else(|| registry.state(cluster)) {
        active_condition(&mut status.conditions, it, meta, now.time);
    }
    let mut set = |type_, state| set_condition(&mut status.conditions, type_, state, meta, now);
    set(CORDONED, registry.cordon(cluster).map(|cordon| Ok(cordoned(cordon, cluster, jobs))));
    set(TAKES_JOBS, trouble.map(|(words, _)| Err(words)));
    if worker.is_synced() {
        set(
            STRAY_JOBS,
            (strays > 0).then(|| Ok(Reason::new("NoRecordAtHome", stray_advice(cluster.name(), strays)))),
        );
    }
    let is_cut_off = matches!(registry.state(cluster), Some(Err(_)));
    if worker.is_synced() || is_cut_off {
        set("RoomVisible", (!is_cut_off).then(|| visibility(worker)));
    }
    let fencing = registry.fencing(cluster, now);
    if fencing.is_some() || is_cut_off || !worker.lease.is_wanted() {
        set("Fencing", fencing);
    }
    (status != stored.status).then(|| Write::replace_status(Lane::Status, meta, status))
}

pub fn stray_advice(cluster: &str, count: usize) -> String {
    format!(
        "It has {} of which this cluster has no record: see `roadstead strays {cluster}`.",
        counted(count, "job")
    )
}

pub fn cordoned(cordon: Cordon, cluster: &Key, jobs: impl Fn() -> JobCounts) -> Reason {
    let Some(JobCounts { offered, placed, unreachable }) = (cordon != Cordon::Closed).then(jobs) else {
        return Reason::new(CORDONED, "It gets no new jobs.");
    };
    let advice = match unreachable > 0 && cordon == Cordon::Draining {
        true => {
            format!(" It is out of reach. If it is gone for good, run `roadstead cordon {cluster} --lost`.")
        }
        false => String::new(),
    };
    match offered + placed {
        0 if cordon == Cordon::Lost => {
            Reason::new(LOST, "It has been given up as lost, and its jobs have queued again.")
        }
        0 => Reason::new(DRAINED, "It gets no new jobs, and has none."),
        1 => Reason::new("Draining", format!("It gets no new jobs, and 1 has yet to leave.{advice}")),
        left => {
            Reason::new("Draining", format!("It gets no new jobs, and {left} have yet to leave.{advice}"))
        }
    }
}

fn visibility(worker: &Worker) -> Result<Reason, Reason> {
    let hidden: Vec<_> = worker.hidden().map(|kind| kind.plural).collect();
    if hidden.is_empty() {
        return Ok(Reason::new("Visible", "The manager watches its queues, its nodes and its pending pods."));
    }
    let message = format!("The manager cannot list its {}", list(hidden.iter(), ", "));
    match WorkerCache::QUOTA.iter().any(|kind| hidden.contains(&kind.plural)) {
        true => Err(Reason::new("QuotaHidden", format!("{message}, so it learns of room by trial offers."))),
        false => Ok(Reason::new("PartlyVisible", format!("{message}."))),
    }
}

pub fn policy(
    registry: &WorkerRegistry,
    prefilter: &Prefilter,
    cache: &ConfigCache,
    policy: &Key,
    now: Now,
) -> Option<Write> {
    let stored = cache.fleets.policies.get(policy)?;
    let state = match (stored.spec.validate(), cache.fleets.configs.get(policy)) {
        (Err(errors), _) => Err(Reason::new("InvalidSpec", format!("{}.", excerpt(&errors.to_string())))),
        (_, None) => Err(fleet::no_such_fleet(policy.name())),
        (_, Some(fleet)) => Ok(failing_plugins(prefilter, policy, &stored.spec)
            .unwrap_or_else(|| policy_state(registry, &stored.spec, &fleet.spec, now))),
    };
    let mut status = stored.status.clone();
    active_condition(&mut status.conditions, state, &stored.meta, now.time);
    (status != stored.status).then(|| Write::replace_status(Lane::Status, &stored.meta, status))
}

fn failing_plugins(prefilter: &Prefilter, fleet: &Key, policy: &FleetPolicySpec) -> Option<Reason> {
    let each =
        policy.plugins.iter().filter_map(|it| Some((&it.name, prefilter.trouble(fleet.name(), &it.name)?)));
    let each: Vec<_> =
        each.map(|(name, trouble)| format!("When last asked, plug-in {name:?} {trouble}.")).collect();
    (!each.is_empty()).then(|| Reason::new("PluginFailing", each.join(" ")))
}

fn policy_state(
    registry: &WorkerRegistry,
    policy: &FleetPolicySpec,
    fleet: &MultiKueueConfigSpec,
    now: Now,
) -> Reason {
    let cannot_fence = |name: &&String| matches!(registry.fencing(&Key::global(name), now), Some(Err(_)));
    let unfenced = fleet
        .clusters
        .iter()
        .filter(|_| policy.on_worker_lost == Some(OnWorkerLost::Fence))
        .filter(cannot_fence);
    let unfenced: Vec<_> = unfenced.map(|name| format!("{name:?}")).collect();
    if !unfenced.is_empty() {
        let names = list(unfenced.iter(), ", ");
        return Reason::new("SomeCannotFence", format!("These cannot fence, and get no jobs: {names}."));
    }
    let labels = |name: &str| Some(fleet::cluster(&registry.clusters.get(name)?.meta).labels);
    fleet::policy_warning(policy, fleet, labels)
        .unwrap_or_else(|| Reason::new("Ready", "It applies to the MultiKueueConfig of its name."))
}

pub fn check(registry: &WorkerRegistry, cache: &ConfigCache, check: &Key, now: Now) -> Option<Write> {
    let stored = cache.checks.get(check).filter(|check| check.spec.is_multikueue())?;
    let fleet = cache.fleets.of_check(&stored.spec);
    let state = match (fleet, stored.spec.multikueue_config()) {
        (Some(fleet), _) => fleet_state(registry, fleet)?,
        (None, Some(name)) => Err(Reason { reason: "BadConfig", ..fleet::no_such_fleet(name) }),
        (None, None) => Err(Reason::new(
            "BadConfig",
            "Set spec.parameters to a MultiKueueConfig of apiGroup kueue.x-k8s.io.",
        )),
    };
    let mut status = stored.status.clone();
    active_condition(&mut status.conditions, state, &stored.meta, now.time);
    (status != stored.status).then(|| Write::replace_status(Lane::Status, &stored.meta, status))
}

/// `None` while it hangs on connections that are still being made, so that a restart does not stop the
/// queues.
fn fleet_state(registry: &WorkerRegistry, fleet: &MultiKueueConfigSpec) -> Option<Result<Reason, Reason>> {
    let states: Vec<_> =
        fleet.clusters.iter().map(|name| (name, registry.state(&Key::global(name)))).collect();
    let faults = states
        .iter()
        .filter_map(|(name, state)| Some(format!("{name:?} ({})", state.as_ref()?.as_ref().err()?.reason)));
    let faults: Vec<_> = faults.collect();
    let unusable = list(faults.iter(), ", ");
    if !states.iter().any(|(_, state)| matches!(state, Some(Ok(_)))) {
        let message = format!("No worker cluster can be used: {unusable}.");
        return (faults.len() == states.len()).then(|| Err(Reason::new("NoUsableClusters", message)));
    }
    Some(Ok(if faults.is_empty() {
        Reason::new("Active", "Its worker clusters can be used.")
    } else {
        Reason::new("SomeActiveClusters", format!("Some worker clusters cannot be used: {unusable}."))
    }))
}
