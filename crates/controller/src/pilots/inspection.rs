//! What a pool asks the runtime to read about one of its Jobs: a log, or why its pod does not start.

use roadstead_model::cluster::Key;

/// Something that is wanted about one of a pool's Jobs.
pub struct Inspection {
    pub pool: Key,
    pub job: Key,
    /// Its worker, if it has one, and the name that it has there.
    pub place: (Option<Key>, Key),
    pub subject: InspectionKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum InspectionKind {
    /// The log of a probe that has ended.
    Probe { has_succeeded: bool },
    /// The log of a pilot that has failed.
    FailedPilot,
    /// Why the pod of a pilot that has quota does not run.
    StuckPilot,
}
