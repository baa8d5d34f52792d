//! The phases of starting and stopping. A job's phase is read from the job alone, so it survives a restart.

use roadstead_api::keys;
use roadstead_model::cluster::Meta;
use serde_json::Value;

use super::kind::{JobKind, PodSetLocation};
use super::{Job, templates};

/// Whether a job is suspended, and whether its templates have pod set info (see `podset_info`). A pod is suspended
/// while it has the admission scheduling gate.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// The job is suspended, with the templates that its user wrote.
    Suspended,
    /// The job is suspended, and its templates have yet to be restored.
    Stopping,
    Running,
    /// Kueue or an earlier release has started the job, so the Workload's pod sets may differ from the job's.
    Inherited,
    /// As `Inherited`, but the templates have no pod set info.
    InheritedWithoutInfo,
}

impl Phase {
    pub fn of(kind: &dyn JobKind, job: &Value, meta: &Meta, locations: &[PodSetLocation]) -> Self {
        let has_info =
            meta.annotation(keys::STOPPING).is_some() || templates::have_podset_info(job, locations);
        match (kind.is_suspended(job), kind.can_be_suspended_again()) {
            (true, true) if has_info => Self::Stopping,
            (true, _) => Self::Suspended,
            (false, false) => Self::Running,
            _ if templates::have_annotation(job, locations, keys::ADMITTED_REQUESTS) => Self::Running,
            _ if has_info => Self::Inherited,
            _ => Self::InheritedWithoutInfo,
        }
    }
}

impl Job {
    pub fn is_suspended(&self) -> bool {
        matches!(self.phase, Phase::Suspended | Phase::Stopping)
    }

    /// True if the job's templates may still have what a start added to them.
    pub fn has_podset_info(&self) -> bool {
        matches!(self.phase, Phase::Stopping | Phase::Running | Phase::Inherited)
    }

    pub(super) fn is_inherited(&self) -> bool {
        matches!(self.phase, Phase::Inherited | Phase::InheritedWithoutInfo)
    }

    /// True if the job is suspended, has its original templates and no pods, and no write in doubt can start it.
    pub(super) fn is_stopped(&self) -> bool {
        self.phase == Phase::Suspended && !self.in_doubt && !self.active
    }

    /// Returns the job as the webhook would store it.
    pub fn into_suspended(mut self) -> Self {
        self.phase = if self.has_podset_info() { Phase::Stopping } else { Phase::Suspended };
        self
    }
}
