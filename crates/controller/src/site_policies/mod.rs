//! What the controller adds to the engine's rules for a site: the statuses of Budgets and Reservations, the spending
//! that survives a restart, and the count of waiting jobs.

mod budgets;
mod queued_jobs;
mod reservations;

pub use self::budgets::{Budgets, budget_status};
pub use self::queued_jobs::{NewJob, QueuedJobs};
pub use self::reservations::{reservation_status, reservation_write};
