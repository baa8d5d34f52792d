//! Budget: a limit on the hours for which resources are used.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calendar::{Period, check_time_zone};
use super::queue_rules::{check_amounts, is_local_queue};
use crate::meta::Conditions;
use crate::quantity::{Quantity, ResourceList};
use crate::schema;
use crate::time::Time;
use crate::validation::{FieldErrors, Validate, is_dns_subdomain};

/// The `spec.subject.user` of a budget that each user has in full.
pub const EACH_USER: &str = "*";
/// The type of the condition that is true once nothing is left of some resource.
pub const SPENT: &str = "Spent";
const MAX_WEIGHT: f64 = 1_000.0;

/// Whose jobs are charged, for which period, and how many hours they have.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "roadstead.dev", version = "v1alpha1", kind = "Budget", status = "BudgetStatus")]
#[kube(doc = "The hours for which a queue, a cohort or a user may use resources in a period.")]
#[serde(rename_all = "camelCase")]
pub struct BudgetSpec {
    /// Whose jobs are charged. Set exactly one field.
    pub subject: BudgetSubject,
    /// The budget is renewed each `Day`, `Week`, `Month`, `Quarter` or `Year`. A week begins on Monday.
    pub period: Option<Period>,
    /// The start of a grant, which is a budget that is never renewed. Set `from` and `until` instead of `period`.
    pub from: Option<Time>,
    /// The end of a grant. Afterwards it counts as spent, unless the same subject has another budget.
    pub until: Option<Time>,
    /// The time zone in which a period begins at midnight, such as `Europe/Zurich`. The default is UTC.
    pub time_zone: Option<String>,
    /// The hours of each resource. Two GPUs for three hours cost 6.
    pub hours: ResourceList,
    /// What an hour in a flavor costs, from 0 to 1000. A flavor that is not listed costs 1.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub flavor_weights: BTreeMap<String, Quantity>,
    /// What happens to a job that the budget does not cover. With `Hold`, the default, it waits. With `Opportunistic`
    /// it runs on idle capacity only. `Drain` is as `Hold`, and also stops running jobs once nothing is left.
    #[serde(default)]
    pub when_spent: WhenSpent,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BudgetSubject {
    /// The name of a ClusterQueue.
    pub cluster_queue: Option<String>,
    /// The name of a cohort. All the ClusterQueues under it share the budget.
    pub cohort: Option<String>,
    /// A LocalQueue, written `namespace/name`.
    pub local_queue: Option<String>,
    /// The name of a user, in all queues. With `"*"`, each user has the whole budget, unless a budget for that user
    /// lists one of the same resources.
    pub user: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenSpent {
    #[default]
    Hold,
    Opportunistic,
    Drain,
}

/// What has been spent in the present period.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BudgetStatus {
    /// `Active` says whether the budget applies, and `Spent` whether it has run out.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// When the present period began.
    pub period_start: Option<Time>,
    /// When the present period ends.
    pub period_end: Option<Time>,
    /// The figures include all usage up to this time.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub counted_until: Option<Timestamp>,
    /// The hours that have been spent. If each user has the whole budget, this is the sum of all users.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub spent: ResourceList,
    /// The hours that are left. This is not set if each user has the whole budget.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub left: ResourceList,
    /// When the first resource will run out at the present rate, if that is within the period.
    pub runs_out_at: Option<Time>,
    /// If each user has the whole budget, the hours that each has spent, by resource and then by user.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = schema::atomic)]
    pub spent_by_user: BTreeMap<String, BTreeMap<String, Quantity>>,
}

impl Validate for BudgetSpec {
    fn check(&self, errors: &mut FieldErrors) {
        self.subject.check(errors);
        match (self.period, self.from, self.until) {
            (Some(_), None, None) => {}
            (Some(_), ..) => errors.add("spec.period", "remove it, or remove from and until"),
            (None, Some(from), Some(until)) if until <= from => {
                errors.add("spec.until", "must be after spec.from")
            }
            (None, Some(_), Some(_)) => {}
            (None, ..) => errors.add("spec.period", "set it, or set both from and until for a grant"),
        }
        check_time_zone(self.time_zone.as_deref(), errors);
        check_amounts(&self.hours, "spec.hours", errors);
        if self.hours.is_empty() {
            errors.add("spec.hours", "list a resource with its hours, such as nvidia.com/gpu: 5000");
        }
        for (flavor, _) in
            self.flavor_weights.iter().filter(|it| !(0.0..=MAX_WEIGHT).contains(&it.1.to_f64()))
        {
            errors.add(format!("spec.flavorWeights[{flavor}]"), format!("must be from 0 to {MAX_WEIGHT}"));
        }
    }
}

impl BudgetSubject {
    fn check(&self, errors: &mut FieldErrors) {
        let Self { cluster_queue, cohort, local_queue, user } = self;
        if [cluster_queue, cohort, local_queue, user].into_iter().flatten().count() != 1 {
            errors.add("spec.subject", "set exactly one of clusterQueue, cohort, localQueue and user");
        }
        for (field, name) in [("spec.subject.clusterQueue", cluster_queue), ("spec.subject.cohort", cohort)] {
            if name.as_deref().is_some_and(|name| !is_dns_subdomain(name)) {
                errors.add(field, "must be a name: use lower-case letters, digits, '-' or '.'");
            }
        }
        if local_queue.as_deref().is_some_and(|text| !is_local_queue(text)) {
            errors.add("spec.subject.localQueue", "write it as namespace/name");
        }
        if user.as_deref() == Some("") {
            errors.add("spec.subject.user", "name a user, or write \"*\" for each user");
        }
    }
}

/// Writes the subject as kubectl would name it, such as `clusterqueue/vision`.
impl std::fmt::Display for BudgetSubject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { cluster_queue, cohort, local_queue, user } = self;
        let all = [
            ("clusterqueue", cluster_queue),
            ("cohort", cohort),
            ("localqueue", local_queue),
            ("user", user),
        ];
        let mut set = all.into_iter().filter_map(|(kind, name)| Some((kind, name.as_ref()?)));
        set.next().map_or(Ok(()), |(kind, name)| write!(f, "{kind}/{name}"))
    }
}
