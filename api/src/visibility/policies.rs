//! The state of Budgets and Reservations, for `roadstead budgets` and `roadstead reservations`.

use serde::{Deserialize, Serialize};

use super::{Cause, ObjectName};
use crate::policy::{BudgetSubject, ReservationSpec, ReservationStatus, WhenSpent};
use crate::time::Time;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BudgetSummary {
    pub metadata: ObjectName,
    pub subject: BudgetSubject,
    pub when_spent: WhenSpent,
    pub period_start: Option<Time>,
    pub period_end: Option<Time>,
    /// Why the budget does not apply, if it does not.
    pub inactive: Option<Cause>,
    pub balances: Vec<BudgetHours>,
}

/// The hours of one resource, up to this moment.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BudgetHours {
    /// Set if each user has the whole budget.
    pub user: Option<String>,
    pub resource: String,
    pub total: f64,
    pub spent: f64,
    pub left: f64,
    /// What running jobs would yet spend, if each ran until its time limit.
    pub committed: f64,
    /// When nothing will be left at the present rate, if that is within the period.
    pub runs_out_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReservationSummary {
    pub metadata: ObjectName,
    /// A caller who sees one namespace finds only that namespace and their own name in the lists.
    pub spec: ReservationSpec,
    /// True if the reservation is only for some namespaces or users.
    pub restricted: bool,
    pub status: ReservationStatus,
}
