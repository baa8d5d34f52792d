//! What the writer reports of a failed write, and when such a failure counts as lasting.

use std::time::Duration;

use crate::cluster::{ApiError, ErrorClass, ObjectRef};

/// How long failures that may pass go on before they count as persistent.
const PATIENCE: Duration = Duration::from_secs(1);
const OVERLOAD_PATIENCE: Duration = Duration::from_secs(20);

/// A write that failed for some other reason than being out of date.
#[derive(Clone, Debug)]
pub struct Failure {
    pub object: ObjectRef,
    pub error: ApiError,
    pub is_dry_run: bool,
    pub commits_quota: bool,
    /// Whether this write, or an earlier one that was based on the same version, may yet land.
    pub in_doubt: bool,
    /// How many have failed in a row, counting this one.
    pub failures: u32,
    /// How long ago the first of those was sent.
    pub failing_for: Duration,
}

impl Failure {
    /// Whether it has lasted too long to be an accident. A server that asks for a pause is given longer.
    pub fn is_persistent(&self) -> bool {
        let patience = match self.error.class() {
            ErrorClass::Refused => Duration::ZERO,
            _ if self.error.is_overload() => OVERLOAD_PATIENCE,
            _ => PATIENCE,
        };
        self.failures >= 2 && self.failing_for >= patience
    }

    /// Whether an object cannot be created until someone changes something. One that "already exists" at first may be
    /// our own, from a lost reply or from before a restart, and is about to be seen.
    pub fn is_final(&self) -> bool {
        self.error.class() == ErrorClass::Refused && (self.error.code() != Some(409) || self.failures > 3)
    }
}
