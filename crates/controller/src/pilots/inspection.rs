//! Requests for the runtime to read about a pilot or a probe: its log, or why its pod does not start.

use roadstead_model::cluster::Key;

pub struct Inspection {
    pub pool: Key,
    pub job: Key,
    /// The worker cluster that runs the Job, if any, and the Job's name there.
    pub location: (Option<Key>, Key),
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
