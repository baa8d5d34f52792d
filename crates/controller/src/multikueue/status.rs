//! Writes the conditions of MultiKueueClusters, FleetPolicies and MultiKueue's AdmissionChecks.

use roadstead_api::kueue::MultiKueueConfigSpec;
use roadstead_api::meta::{ACTIVE, Conditions};
use roadstead_api::policy::{FleetPolicySpec, OnWorkerLost};
use roadstead_api::validation::Validate;
use roadstead_model::cluster::{Key, Kind, Lane, Meta, Now, ObjectRef, Write};
use roadstead_model::fleet::{self, Cordon};
use roadstead_model::messages::{Reason, counted, excerpt, list};

use super::prefilter::Prefilter;
use super::registry::WorkerRegistry;
use super::report::JobCounts;
use super::worker::{Worker, WorkerCache};
use super::{MultiKueue, quota};
use crate::conditions::{ConditionState, from_state, write_active};
use crate::config_cache::ConfigCache;
use crate::reconcilers::ManagerView;

/// The condition of a MultiKueueCluster that gets no new jobs.
pub const CORDONED: &str = "Cordoned";
/// The reason of `Cordoned` once the worker has no jobs left.
pub const DRAINED: &str = "Drained";
/// The reason of `Cordoned` once the worker has been given up, and its jobs have queued again.
pub const LOST: &str = "Lost";
/// The condition of a connected worker that takes no jobs, or only some. It is present only while it is false.
pub const TAKES_JOBS: &str = "TakesJobs";
/// The condition of a worker that has strays.
pub const STRAY_JOBS: &str = "StrayJobs";

/// Sets a condition to true for `Ok` and to false for `Err`, or removes it.
pub fn set_condition(to: &mut Conditions, type_: &str, state: Option<ConditionState>, meta: &Meta, now: Now) {
    match state {
        Some(state) => to.set(from_state(type_, &state, meta, now.time)),
        None => to.retain(|other| other != type_),
    }
}

impl MultiKueue {
    /// Returns the next write to a MultiKueueCluster, an AdmissionCheck, a FleetPolicy or a ClusterQueue at home.
    pub fn config_write(&self, object: &ObjectRef, home: ManagerView, now: Now) -> Option<Write> {
        let (cache, key) = (home.scheduler.cache(), &object.key);
        match object.kind {
            Kind::MULTIKUEUE_CLUSTER => self.cluster_write(key, home, now),
            Kind::ADMISSION_CHECK => check_write(&self.registry, cache, key, now),
            Kind::FLEET_POLICY => self.policy_write(cache, key, now),
            Kind::CLUSTER_QUEUE => quota::next_write(&self.registry, cache, key, now),
            _ => None,
        }
    }

    /// Returns the next write to a MultiKueueCluster's status. A condition that is unknown for now keeps its last value.
    fn cluster_write(&self, cluster: &Key, home: ManagerView, now: Now) -> Option<Write> {
        let (registry, strays) = (&self.registry, self.strays(cluster, now).count());
        let jobs = || self.job_counts(home).get(cluster).copied().unwrap_or_default();
        let (stored, worker) = registry.clusters.get(cluster).zip(registry.workers.get(cluster))?;
        let (mut status, meta) = (stored.status.clone(), &stored.meta);
        let (reachability, problem) = (registry.reachability(cluster), registry.problem(cluster, now));
        let is_unreachable = matches!(reachability, Some(Err(_)));
        let of_all_jobs = problem.as_ref().filter(|problem| problem.affects_all_jobs);
        if let Some(state) = of_all_jobs.map(|problem| Err(problem.reason.clone())).or(reachability) {
            status.conditions.set(from_state(ACTIVE, &state, meta, now.time));
        }
        let mut set = |type_, state| set_condition(&mut status.conditions, type_, state, meta, now);
        set(CORDONED, registry.cordon(cluster).map(|cordon| Ok(cordon_reason(cordon, cluster, jobs))));
        set(TAKES_JOBS, problem.map(|problem| Err(problem.reason)));
        if worker.is_synced() {
            let has_strays = || Ok(Reason::new("NoRecordAtHome", stray_advice(cluster.name(), strays)));
            set(STRAY_JOBS, (strays > 0).then(has_strays));
        }
        if worker.is_synced() || is_unreachable {
            set("RoomVisible", (!is_unreachable).then(|| capacity_visibility(worker)));
        }
        let fencing = registry.fencing(cluster, now);
        if fencing.is_some() || is_unreachable || !worker.lease.is_wanted() {
            set("Fencing", fencing);
        }
        (status != stored.status).then(|| Write::replace_status(Lane::Status, meta, status))
    }

    fn policy_write(&self, cache: &ConfigCache, key: &Key, now: Now) -> Option<Write> {
        let policy = cache.fleets.policies.get(key)?;
        let state = match (policy.spec.validate(), cache.fleets.configs.get(key)) {
            (Err(errors), _) => Err(Reason::new("InvalidSpec", format!("{}.", excerpt(&errors.to_string())))),
            (_, None) => Err(fleet::no_such_fleet(key.name())),
            _ if let Some(reason) = failing_plugins(&self.prefilter, key, &policy.spec) => Ok(reason),
            (_, Some(fleet)) => Ok(self.policy_reason(&policy.spec, &fleet.spec, now)),
        };
        write_active(policy, state, now.time)
    }

    fn policy_reason(&self, policy: &FleetPolicySpec, fleet: &MultiKueueConfigSpec, now: Now) -> Reason {
        let registry = &self.registry;
        let cannot_fence = |name: &&String| matches!(registry.fencing(&Key::global(name), now), Some(Err(_)));
        let unfenced =
            Vec::from_iter(fleet.clusters.iter().filter(cannot_fence).map(|name| format!("{name:?}")));
        if policy.on_worker_lost == Some(OnWorkerLost::Fence) && !unfenced.is_empty() {
            let message =
                format!("These workers cannot fence, and get no jobs: {}.", list(unfenced.iter(), ", "));
            return Reason::new("SomeCannotFence", message);
        }
        let labels = |name: &str| Some(fleet::cluster(&registry.clusters.get(name)?.meta).labels);
        fleet::policy_warning(policy, fleet, labels).unwrap_or_else(|| {
            Reason::new("Ready", "The policy applies to the MultiKueueConfig of its name.")
        })
    }
}

pub fn stray_advice(cluster: &str, count: usize) -> String {
    let jobs = counted(count, "job");
    format!("The worker has {jobs} of which this cluster has no record: see `roadstead strays {cluster}`.")
}

pub fn cordon_reason(cordon: Cordon, cluster: &Key, jobs: impl Fn() -> JobCounts) -> Reason {
    if cordon == Cordon::Cordoned {
        return Reason::new(CORDONED, "The worker gets no new jobs.");
    }
    let JobCounts { offered, placed, unreachable } = jobs();
    let mut message = match offered + placed {
        0 if cordon == Cordon::Lost => {
            let message = "The worker has been given up as lost, and its jobs have queued again.";
            return Reason::new(LOST, message);
        }
        0 => return Reason::new(DRAINED, "The worker gets no new jobs, and has none."),
        1 => "The worker gets no new jobs, and 1 has yet to leave.".into(),
        left => format!("The worker gets no new jobs, and {left} have yet to leave."),
    };
    if unreachable > 0 && cordon == Cordon::Draining {
        message += &format!(
            " The worker is unreachable. If it is gone for good, run `roadstead cordon {cluster} --lost`."
        );
    }
    Reason::new("Draining", message)
}

fn capacity_visibility(worker: &Worker) -> ConditionState {
    let hidden: Vec<_> = worker.hidden_kinds().map(|kind| kind.plural).collect();
    if hidden.is_empty() {
        let message = "The manager watches the worker's queues, nodes and pending pods.";
        return Ok(Reason::new("Visible", message));
    }
    let message = format!("The manager cannot list the worker's {}", list(hidden.iter(), ", "));
    match WorkerCache::QUOTA_KINDS.iter().any(|kind| hidden.contains(&kind.plural)) {
        true => Err(Reason::new("QuotaHidden", format!("{message}, so it finds capacity by trial offers."))),
        false => Ok(Reason::new("PartlyVisible", format!("{message}."))),
    }
}

fn failing_plugins(prefilter: &Prefilter, fleet: &Key, policy: &FleetPolicySpec) -> Option<Reason> {
    let sentences = Vec::from_iter(policy.plugins.iter().filter_map(|plugin| {
        let error = prefilter.plugin_error(fleet.name(), &plugin.name)?;
        Some(format!("When last asked, plug-in {:?} {error}.", plugin.name))
    }));
    (!sentences.is_empty()).then(|| Reason::new("PluginFailing", sentences.join(" ")))
}

fn check_write(registry: &WorkerRegistry, cache: &ConfigCache, key: &Key, now: Now) -> Option<Write> {
    let check = cache.checks.get(key).filter(|check| check.spec.is_multikueue())?;
    let advice = "Set spec.parameters to a MultiKueueConfig of apiGroup kueue.x-k8s.io.";
    let state = match (cache.fleets.of_check(&check.spec), check.spec.multikueue_config()) {
        (Some(fleet), _) => fleet_state(registry, fleet)?,
        (None, Some(name)) => Err(Reason { reason: "BadConfig", ..fleet::no_such_fleet(name) }),
        (None, None) => Err(Reason::new("BadConfig", advice)),
    };
    write_active(check, state, now.time)
}

/// Returns whether a fleet has a usable worker. That stays unknown while it depends on connections that are still being
/// made, so that a restart does not stop the queues.
fn fleet_state(registry: &WorkerRegistry, fleet: &MultiKueueConfigSpec) -> Option<ConditionState> {
    let (mut has_usable, mut unusable) = (false, Vec::new());
    for name in &fleet.clusters {
        match registry.reachability(&Key::global(name)) {
            Some(Ok(_)) => has_usable = true,
            Some(Err(Reason { reason, .. })) => unusable.push(format!("{name:?} ({reason})")),
            None => {}
        }
    }
    let names = list(unusable.iter(), ", ");
    if !has_usable {
        let message = format!("No worker cluster can be used: {names}.");
        return (unusable.len() == fleet.clusters.len())
            .then(|| Err(Reason::new("NoUsableClusters", message)));
    }
    Some(Ok(if unusable.is_empty() {
        Reason::new("Active", "The fleet's worker clusters can be used.")
    } else {
        Reason::new("SomeActiveClusters", format!("Some worker clusters cannot be used: {names}."))
    }))
}
