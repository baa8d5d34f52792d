//! The parts of a QueuePolicy that are about its users: limits, run times and priorities.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quantity::ResourceList;
use crate::time::Duration;
use crate::validation::{FieldErrors, check_key, is_dns_label, is_dns_subdomain};

/// The most that each user, or each LocalQueue, may have in the ClusterQueue.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limit {
    /// Whether each `User` or each `LocalQueue` has this limit.
    pub per: Per,
    /// If set, the limit is only for these users, or for these LocalQueues, written `name` or `namespace/name`. For them
    /// it replaces the whole limit that has no names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10_000))]
    pub names: Vec<String>,
    /// The most of each resource that may be in use at once, in all flavors together.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub resources: ResourceList,
    /// The most jobs that may have quota at once.
    pub running_jobs: Option<u32>,
    /// The most jobs that may wait at once. One more is refused when it is created.
    pub queued_jobs: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Per {
    User,
    LocalQueue,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RunTime {
    /// The time limit of a job that has no label `kueue.x-k8s.io/max-exec-time-seconds`, such as `4h`. If this is not
    /// set, such a job gets `max`.
    pub default: Option<Duration>,
    /// The longest time limit that a job may ask for.
    pub max: Option<Duration>,
    /// What happens to a job that has run for its limit. With `Fail`, the default, it ends as failed. With `Requeue` it
    /// goes to the end of the queue, and with `Deactivate` it is held.
    pub when_exceeded: WhenExceeded,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenExceeded {
    #[default]
    Fail,
    Requeue,
    Deactivate,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PriorityRules {
    /// The WorkloadPriorityClasses and PriorityClasses that a job or its pods may name. An empty list allows none. A
    /// job that names no class is always allowed.
    #[schemars(length(max = 256))]
    pub allowed_classes: Option<Vec<String>>,
    /// Moves a job up the queue as it waits. This never changes whom the job may preempt.
    pub aging: Option<Aging>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Aging {
    /// How long a job waits for each step, such as `1h`.
    pub every: Duration,
    /// What each step adds to the priority.
    #[schemars(range(min = 1))]
    pub add: i32,
    /// The most that all the steps add together.
    #[schemars(range(min = 1))]
    pub max: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FairShareAmong {
    Users,
}

pub(super) fn check_limits(limits: &[Limit], errors: &mut FieldErrors) {
    let mut seen = BTreeSet::new();
    for (index, Limit { per, names, resources, running_jobs, queued_jobs }) in limits.iter().enumerate() {
        let field = format!("spec.limits[{index}]");
        check_amounts(resources, &format!("{field}.resources"), errors);
        if names.is_empty() && resources.is_empty() && running_jobs.or(*queued_jobs).is_none() {
            errors.add(&field, "limits nothing: set resources, runningJobs or queuedJobs");
        } else if names.is_empty() && !seen.insert((*per, None)) {
            errors.add(
                &field,
                format!("is a second limit for each {per:?}: merge the two, or give this one names"),
            );
        }
        for (position, name) in names.iter().enumerate() {
            let field = format!("{field}.names[{position}]");
            if !seen.insert((*per, Some(name))) {
                errors.add(field, format!("{name:?} has a limit already: list each name once"));
            } else if name.is_empty() || name == "*" {
                errors.add(field, "must be a name: leave names out to limit everyone");
            } else if *per == Per::LocalQueue && !is_dns_subdomain(name) && !is_local_queue(name) {
                errors.add(field, "must be a LocalQueue, written name or namespace/name");
            }
        }
    }
}

/// True for `namespace/name`.
pub(super) fn is_local_queue(text: &str) -> bool {
    text.split_once('/').is_some_and(|(namespace, name)| is_dns_label(namespace) && is_dns_subdomain(name))
}

pub(super) fn check_amounts(amounts: &ResourceList, field: &str, errors: &mut FieldErrors) {
    for (resource, amount) in amounts {
        check_key(errors, field, resource);
        if amount.is_negative() {
            errors.add(format!("{field}[{resource}]"), "must not be negative");
        }
    }
}

pub(super) fn check_at_least_a_second(duration: Option<Duration>, field: &str, errors: &mut FieldErrors) {
    if duration.is_some_and(|duration| duration.0.as_secs() < 1) {
        errors.add(field, "must be at least 1s");
    }
}

impl RunTime {
    pub(super) fn check(&self, errors: &mut FieldErrors) {
        for (field, limit) in [("spec.runTime.default", self.default), ("spec.runTime.max", self.max)] {
            check_at_least_a_second(limit, field, errors);
            if limit.is_some_and(|limit| limit.0.as_hours() > 500_000) {
                errors.add(field, "must be at most 500000h");
            }
        }
        if self.default.zip(self.max).is_some_and(|(default, max)| default.0 > max.0) {
            errors.add("spec.runTime.default", "must be at most spec.runTime.max");
        }
    }
}

impl PriorityRules {
    pub(super) fn check(&self, errors: &mut FieldErrors) {
        check_at_least_a_second(
            self.aging.as_ref().map(|aging| aging.every),
            "spec.priority.aging.every",
            errors,
        );
        for (index, _) in
            self.allowed_classes.iter().flatten().enumerate().filter(|it| !is_dns_subdomain(it.1))
        {
            let problem = "must be the name of a WorkloadPriorityClass or a PriorityClass";
            errors.add(format!("spec.priority.allowedClasses[{index}]"), problem);
        }
    }
}
