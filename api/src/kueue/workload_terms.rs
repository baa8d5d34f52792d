//! What a Workload's status records for the site's rules: the terms of its admission, and its dependencies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;
use crate::time::Time;

#[serde_with::skip_serializing_none]
#[serde_with::apply(bool => #[serde(skip_serializing_if = "std::ops::Not::not")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = schema::atomic)]
pub struct AdmissionTerms {
    /// The time limit that the QueuePolicy has given to a workload with none of its own. It is for all attempts together.
    pub default_time_limit_seconds: Option<i32>,
    /// The Reservation in which the workload runs.
    pub reservation: Option<String>,
    /// A Budget was spent, so the workload runs on idle capacity only, and is not charged.
    pub opportunistic: bool,
    /// The job has been warned that its time limit is near.
    pub warned: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = schema::atomic)]
pub struct DependencyStatus {
    /// The dependencies have been met once, and are not looked at again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub met: bool,
    /// What could not be found out again from the jobs themselves.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<DependencyRecord>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DependencyRecord {
    /// The name or the selector, as the job's annotation has it.
    pub dependency: String,
    /// A selector stands for the matching jobs that were created up to this time.
    pub selected_until: Option<Time>,
    /// A job that has been deleted. Of a selector's jobs, one that has failed is recorded before one that has succeeded.
    pub deleted_job: Option<String>,
    /// Whether that job has failed, or was deleted before its end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
}
