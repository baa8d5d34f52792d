//! Cohort: an inner node of the quota tree.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quota::{FairSharing, FairSharingStatus, QuotaOwner, ResourceGroup, check_groups, check_weight};
use crate::schema;
use crate::validation::{FieldErrors, Validate};

/// The cohort's place in the tree, and the quota that it adds.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kueue.x-k8s.io", version = "v1beta2", kind = "Cohort", shortname = "co")]
#[kube(status = "CohortStatus")]
#[kube(doc = "A group of ClusterQueues and cohorts that lend each other idle quota.")]
#[serde(rename_all = "camelCase", default)]
pub struct CohortSpec {
    /// The cohort's parent. If cohorts form a cycle, the queues under the cycle admit nothing.
    #[schemars(transform = schema::object_name)]
    pub parent_name: Option<String>,
    /// Quota that all members share, on top of their own, and limits on borrowing from and lending to the parent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub resource_groups: Vec<ResourceGroup>,
    /// This cohort's weight when its parent's idle quota is shared out.
    pub fair_sharing: Option<FairSharing>,
}

/// The cohort's present state.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CohortStatus {
    /// The cohort's present share of its parent, when fair sharing is on.
    pub fair_sharing: Option<FairSharingStatus>,
}

impl Validate for CohortSpec {
    fn check(&self, errors: &mut FieldErrors) {
        let unset_parent = self.parent_name.is_none().then_some("spec.parentName");
        check_groups(errors, &self.resource_groups, QuotaOwner { unset_parent, has_children: true });
        check_weight(errors, self.fair_sharing.as_ref());
    }
}
