//! The quota, fair sharing and summary fields that ClusterQueues, Cohorts and LocalQueues share.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quantity::Quantity;
use crate::schema;
use crate::validation::{FieldErrors, check_key};

/// Resources that a pod set must take from the same flavor, and the flavors that provide them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceGroup {
    /// The resources in this group, such as `cpu`, `memory` or `nvidia.com/gpu`. `pods` counts pods.
    #[schemars(length(min = 1, max = 64))]
    pub covered_resources: Vec<String>,
    /// The flavors that provide these resources, in the order in which they are tried.
    #[schemars(length(min = 1, max = 64), transform = schema::keyed_by_name)]
    pub flavors: Vec<FlavorQuotas>,
}

/// The quota in one flavor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlavorQuotas {
    /// The name of the ResourceFlavor.
    #[schemars(transform = schema::object_name)]
    pub name: String,
    /// One quota for each of `coveredResources`, in the same order.
    #[schemars(length(min = 1, max = 64), transform = schema::keyed_by_name)]
    pub resources: Vec<ResourceQuota>,
}

/// The quota for one resource in one flavor.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceQuota {
    /// The name of the resource.
    pub name: String,
    /// How much this queue or cohort owns. Other members of its cohort may borrow what is not in use.
    pub nominal_quota: Quantity,
    /// The most that may be borrowed from the cohort, on top of `nominalQuota`. Unset means no limit.
    pub borrowing_limit: Option<Quantity>,
    /// The most that other members of the cohort may borrow. Unset means that all idle quota is lent.
    pub lending_limit: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StopPolicy {
    #[default]
    None,
    Hold,
    HoldAndDrain,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FairSharing {
    /// The weight by which idle quota is shared, relative to the weights of its siblings. The default is 1.
    #[schemars(extend("default" = 1))]
    pub weight: Option<Quantity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FairSharingStatus {
    /// The largest fraction of the cohort's lendable quota that is borrowed of any resource, in thousandths, divided by
    /// the weight.
    pub weighted_share: i64,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    /// What the ClusterQueue's share of its cohort means, when fair sharing is on.
    pub fair_share: Option<String>,
    /// For each resource and flavor, how much of the quota is in use, and how much is borrowed or lent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub quota: Vec<String>,
    /// The first jobs that wait, in order, each with its reason and its estimated start.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<String>,
}

pub(super) fn check_weight(errors: &mut FieldErrors, fair_sharing: Option<&FairSharing>) {
    let Some(weight) = fair_sharing.and_then(|settings| settings.weight) else { return };
    if weight.is_negative() {
        errors.add("spec.fairSharing.weight", "must be 0 or more");
    } else if weight > Quantity::default() && weight <= Quantity::from_f64(1e-9) {
        errors.add("spec.fairSharing.weight", "must be 0, or above a billionth");
    }
}

/// The queue or cohort that owns some resource groups. Which limits are valid depends on the owner.
#[derive(Clone, Copy)]
pub(super) struct QuotaOwner {
    /// The field that would name the owner's cohort, if that field is not set.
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
        let limits = [("borrowingLimit", self.borrowing_limit), ("lendingLimit", self.lending_limit)];
        for (name, limit) in limits {
            if limit.is_some_and(Quantity::is_negative) {
                errors.add(format!("{field}.{name}"), "must be 0 or more");
            } else if let (Some(_), Some(parent)) = (limit, owner.unset_parent) {
                let is_in_schema = name == "borrowingLimit" && !owner.has_children;
                let add = if is_in_schema { FieldErrors::add_invalid } else { FieldErrors::add };
                let problem = format!("needs a cohort: set {parent}, or remove the limit");
                add(errors, format!("{field}.{name}"), problem);
            }
        }
        if !owner.has_children && self.lending_limit.is_some_and(|limit| limit > self.nominal_quota) {
            let problem = format!("must be at most nominalQuota, which is {}", self.nominal_quota);
            errors.add(format!("{field}.lendingLimit"), problem);
        }
    }
}
