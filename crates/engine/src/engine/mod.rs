//! The engine: applies events, notes what they affect, and schedules only the affected scheduling groups.

mod apply;
mod decide;
mod diagnose;
mod dirty;
mod group_order;
mod partial_copy;
mod queries;
mod reports;
mod what_if;

use self::dirty::Dirty;
use self::group_order::GroupOrder;
pub use self::partial_copy::PartialCopy;
pub use self::reports::{CohortReport, Report, ResourceReport};
use crate::Settings;
use crate::backfill::BackfillReservations;
use crate::config::Config;
use crate::ledger::Accounts;
use crate::scheduler::Timers;
use crate::workloads::{DeferredAdmissions, Workloads};

/// The admission engine. Reports and reasons are those of the latest call to [`Engine::decide`].
#[derive(Default)]
pub struct Engine {
    config: Config,
    accounts: Accounts,
    workloads: Workloads,
    deferred: DeferredAdmissions,
    backfill: BackfillReservations,
    dirty: Dirty,
    timers: Timers,
    group_order: GroupOrder,
}

impl Engine {
    /// Returns an engine that knows of no queues or workloads yet.
    pub fn new(settings: Settings) -> Self {
        Self { config: Config { settings, ..Config::default() }, ..Self::default() }
    }

    pub fn settings(&self) -> &Settings {
        &self.config.settings
    }
}
