//! The parts that ClusterQueues, Cohorts and LocalQueues share.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quantity::Quantity;
use crate::schema;
use crate::validation::{FieldErrors, check_key};

/// Resources that a pod set must take from one flavor together, and the flavors on offer for them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceGroup {
    /// The resources in this group, such as `cpu`, `memory` or `nvidia.com/gpu`. `pods` counts pods.
    #[schemars(length(min = 1, max = 64))]
    pub covered_resources: Vec<String>,
    /// The flavors on offer, in the order in which they are tried.
    #[schemars(length(min = 1, max = 64), transform = schema::keyed_by_name)]
    pub flavors: Vec<FlavorQuotas>,
}

/// The quota in one flavor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlavorQuotas {
    /// The ResourceFlavor.
    #[schemars(transform = schema::object_name)]
    pub name: String,
    /// One quota for each of `coveredResources`, in the same order.
    #[schemars(length(min = 1, max = 64), transform = schema::keyed_by_name)]
    pub resources: Vec<ResourceQuota>,
}

/// The quota for one resource in one flavor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceQuota {
    /// The resource.
    pub name: String,
    /// How much is owned here. Others in the cohort may borrow what is not in use.
    pub nominal_quota: Quantity,
    /// The most that may be borrowed from the cohort, on top of what is owned. Unset is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub borrowing_limit: Option<Quantity>,
    /// The most that others in the cohort may borrow from here. Unset lends everything that is idle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lending_limit: Option<Quantity>,
}

/// Whether a queue is paused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StopPolicy {
    #[default]
    None,
    Hold,
    HoldAndDrain,
}

/// Settings for fair sharing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FairSharing {
    /// The size of this claim on spare quota, relative to its siblings'. Unset is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = 1))]
    pub weight: Option<Quantity>,
}

/// Where this stands in fair sharing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FairSharingStatus {
    /// The largest fraction that it borrows of any resource, in thousandths, divided by its weight.
    pub weighted_share: i64,
}

/// How a queue stands, in words for `kubectl describe`. Programs should ask the visibility API.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    /// What its share of its cohort means, when fair sharing is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fair_share: Option<String>,
    /// For each resource and flavor, what is in use of the quota, and what is borrowed or lent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub quota: Vec<String>,
    /// The first jobs that wait, in order, each with its reason and its estimated start.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<String>,
}

impl FairSharing {
    pub(super) fn check(&self, errors: &mut FieldErrors) {
        if self.weight.is_some_and(Quantity::is_negative) {
            errors.add("spec.fairSharing.weight", "must be 0 or more");
        } else if self.weight.is_some_and(|it| it > Quantity::default() && it <= Quantity::from_f64(1e-9)) {
            errors.add("spec.fairSharing.weight", "must be 0, or above a billionth");
        }
    }
}

/// What owns some resource groups, which decides the limits that they may set.
#[derive(Clone, Copy)]
pub(super) struct QuotaOwner {
    /// The field that names its parent, if that is not set.
    pub unset_parent: Option<&'static str>,
    /// A cohort can also lend what its children own; a queue has only its nominal quota.
    pub has_children: bool,
}

pub(super) fn check_groups(errors: &mut FieldErrors, groups: &[ResourceGroup], owner: QuotaOwner) {
    let (mut resources, mut flavors) = (BTreeSet::new(), BTreeSet::new());
    for (index, group) in groups.iter().enumerate() {
        let field = format!("spec.resourceGroups[{index}]");
        for (index, resource) in group.covered_resources.iter().enumerate() {
            let field = format!("{field}.coveredResources[{index}]");
            check_key(errors, &field, resource);
            if !resources.insert(resource) {
                errors.add(field, format!("{resource:?} is already covered: list each resource once"));
            }
        }
        for (index, flavor) in group.flavors.iter().enumerate() {
            let field = format!("{field}.flavors[{index}]");
            if !flavors.insert(&flavor.name) {
                let problem =
                    format!("{:?} is already listed: use each flavor in one group, once", flavor.name);
                errors.add(format!("{field}.name"), problem);
            }
            if !flavor.resources.iter().map(|quota| &quota.name).eq(&group.covered_resources) {
                let expected = group.covered_resources.join(", ");
                let problem =
                    format!("must give a quota for each of coveredResources, in its order: {expected}");
                let is_complete = flavor.resources.len() == group.covered_resources.len();
                let add = if is_complete { FieldErrors::add } else { FieldErrors::add_invalid };
                add(errors, format!("{field}.resources"), problem);
            }
            for (index, quota) in flavor.resources.iter().enumerate() {
                quota.check(errors, &format!("{field}.resources[{index}]"), owner);
            }
        }
    }
}

impl ResourceQuota {
    fn check(&self, errors: &mut FieldErrors, field: &str, owner: QuotaOwner) {
        if self.nominal_quota.is_negative() {
            errors.add(format!("{field}.nominalQuota"), "must be 0 or more");
        }
        for (name, limit) in [("borrowingLimit", self.borrowing_limit), ("lendingLimit", self.lending_limit)]
        {
            if limit.is_some_and(Quantity::is_negative) {
                errors.add(format!("{field}.{name}"), "must be 0 or more");
            } else if let (Some(_), Some(parent)) = (limit, owner.unset_parent) {
                let is_in_schema = name == "borrowingLimit" && !owner.has_children;
                let add = if is_in_schema { FieldErrors::add_invalid } else { FieldErrors::add };
                add(
                    errors,
                    format!("{field}.{name}"),
                    format!("needs a cohort: set {parent}, or remove the limit"),
                );
            }
        }
        if !owner.has_children && self.lending_limit.is_some_and(|limit| limit > self.nominal_quota) {
            let problem = format!("must be at most nominalQuota, which is {}", self.nominal_quota);
            errors.add(format!("{field}.lendingLimit"), problem);
        }
    }
}
