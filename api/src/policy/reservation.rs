//! Reservation: quota that is kept for some jobs at a known time, or a worker's maintenance window.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calendar::{Repeat, check_time_zone};
use super::queue_rules::{check_amounts, check_at_least_a_second};
use crate::meta::Conditions;
use crate::quantity::{Quantity, ResourceList};
use crate::time::{Duration, Time};
use crate::validation::{FieldErrors, Validate, is_dns_label, is_dns_subdomain};

/// The type of the condition that says, during a window, whether all that is reserved is free for the reservation.
pub const FREE: &str = "Free";
/// The type of the condition that is true if another Reservation has a window at the same time.
pub const OVERLAPS: &str = "Overlaps";

/// What is kept, when, and for whom.
#[serde_with::skip_serializing_none]
#[serde_with::apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "roadstead.dev", version = "v1alpha1", kind = "Reservation", status = "ReservationStatus")]
#[kube(doc = "Quota that is kept for some jobs during a window of time, or a worker's maintenance window.")]
#[serde(rename_all = "camelCase")]
pub struct ReservationSpec {
    /// The ClusterQueue whose quota is kept. Set this or `cohort`.
    pub cluster_queue: Option<String>,
    /// The cohort whose quota is kept. The jobs of any ClusterQueue under it can use the reservation.
    pub cohort: Option<String>,
    /// When the first window begins, such as `2027-01-14T13:00:00Z`.
    pub start: Time,
    /// How long each window lasts, such as `2h`.
    pub duration: Duration,
    /// Repeats the window `Daily`, `Weekly` or `Monthly`, at the same local time.
    pub repeat: Option<Repeat>,
    /// The time zone of that local time, such as `Europe/Zurich`. The default is UTC.
    pub time_zone: Option<String>,
    /// No window begins after this time.
    pub until: Option<Time>,
    /// What is kept. The reservation's jobs together get no more than this.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub resources: ResourceList,
    /// The flavor in which the quota is kept. By default it is the first that has enough.
    pub flavor: Option<String>,
    /// The worker cluster on which capacity is kept too, and on which the reservation's jobs run.
    pub cluster: Option<String>,
    /// The namespaces whose jobs may use the reservation. With neither `namespaces` nor `users`, every job may.
    #[schemars(length(max = 1_000))]
    pub namespaces: Vec<String>,
    /// The users who may use the reservation, in any namespace.
    #[schemars(length(max = 10_000))]
    pub users: Vec<String>,
    /// If true, all of `cluster` is kept empty, and no job may use the reservation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub maintenance: bool,
}

/// The present or the next window.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ReservationStatus {
    /// `Active` says whether the reservation has a window, `Overlaps` names other reservations at the same time, and
    /// `Free` says during a window whether other jobs are out of the way.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// When the present or the next window begins.
    pub start: Option<Time>,
    /// When that window ends.
    pub end: Option<Time>,
    /// The quota that is kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub quota: Vec<ReservedQuota>,
    /// What the reservation's jobs use now.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub used: ResourceList,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReservedQuota {
    /// The name of the ResourceFlavor.
    pub flavor: String,
    /// The name of the resource.
    pub resource: String,
    /// How much is kept.
    pub amount: Quantity,
}

impl Validate for ReservationSpec {
    fn check(&self, errors: &mut FieldErrors) {
        self.check_schedule(errors);
        let names =
            [("clusterQueue", &self.cluster_queue), ("cohort", &self.cohort), ("flavor", &self.flavor)];
        for (field, name) in names.into_iter().chain([("cluster", &self.cluster)]) {
            if name.as_deref().is_some_and(|name| !is_dns_subdomain(name)) {
                errors.add(
                    format!("spec.{field}"),
                    "must be a name: use lower-case letters, digits, '-' or '.'",
                );
            }
        }
        if !self.maintenance {
            return self.check_resources(errors);
        }
        if self.cluster.is_none() {
            errors.add("spec.cluster", "name the worker cluster that is due for maintenance");
        }
        let lists = [
            ("resources", self.resources.len()),
            ("namespaces", self.namespaces.len()),
            ("users", self.users.len()),
        ];
        let fields = names.map(|(field, name)| (field, name.iter().len())).into_iter().chain(lists);
        for (field, _) in fields.filter(|(_, length)| *length > 0) {
            errors.add(format!("spec.{field}"), "maintenance takes all of a worker, for no job: remove it");
        }
    }
}

impl ReservationSpec {
    fn check_schedule(&self, errors: &mut FieldErrors) {
        check_at_least_a_second(Some(self.duration), "spec.duration", errors);
        check_time_zone(self.time_zone.as_deref(), errors);
        // A day on which the clocks go forward has 23 hours.
        let most_hours = self.repeat.map(|repeat| match repeat {
            Repeat::Daily => 23,
            Repeat::Weekly => 7 * 24 - 1,
            Repeat::Monthly => 28 * 24 - 1,
        });
        if let Some(hours) = most_hours.filter(|hours| self.duration.0.as_secs() > hours * 3600) {
            errors.add(
                "spec.duration",
                format!("must be at most {hours}h, so that a window ends before the next begins"),
            );
        }
        match self.until {
            Some(_) if self.repeat.is_none() => {
                errors.add("spec.until", "ends the repeats: set repeat, or remove it")
            }
            Some(until) if until < self.start => errors.add("spec.until", "must not be before spec.start"),
            _ => {}
        }
    }

    fn check_resources(&self, errors: &mut FieldErrors) {
        if self.cluster_queue.is_some() == self.cohort.is_some() {
            errors.add("spec.clusterQueue", "set exactly one of clusterQueue and cohort");
        }
        check_amounts(&self.resources, "spec.resources", errors);
        if self.resources.values().all(|amount| *amount == Quantity::default()) {
            errors.add("spec.resources", "list what to keep, such as nvidia.com/gpu: 16");
        }
        for (index, _) in self.namespaces.iter().enumerate().filter(|(_, name)| !is_dns_label(name)) {
            errors.add(format!("spec.namespaces[{index}]"), "must be the name of a namespace");
        }
    }
}
