//! What the writer reports about a failed write, and when a failure counts as persistent.

use std::time::Duration;

use crate::cluster::{ApiError, ErrorClass, ObjectRef};

/// How long failures that may be transient must go on before they count as persistent.
const TRANSIENT_FOR: Duration = Duration::from_secs(1);
const OVERLOAD_TRANSIENT_FOR: Duration = Duration::from_secs(20);

/// A write that failed for another reason than a conflict.
#[derive(Clone, Debug)]
pub struct WriteFailure {
    pub object: ObjectRef,
    pub error: ApiError,
    pub is_dry_run: bool,
    pub commits_quota: bool,
    /// True if this write, or an earlier write that was based on the same version, may yet land.
    pub in_doubt: bool,
    /// How many writes have failed in a row, counting this one.
    pub failures: u32,
    /// How long ago the first of those writes was sent.
    pub failing_for: Duration,
}

impl WriteFailure {
    /// True if the writes have failed for too long to be transient. An overloaded server is given longer.
    pub fn is_persistent(&self) -> bool {
        let threshold = match self.error.class() {
            ErrorClass::Refused => Duration::ZERO,
            _ if self.error.is_overload() => OVERLOAD_TRANSIENT_FOR,
            _ => TRANSIENT_FOR,
        };
        self.failures >= 2 && self.failing_for >= threshold
    }

    /// True if the object cannot be created until someone changes something. The first few "already exists" replies do
    /// not count: the object may be ours, from a lost reply or from before a restart, and about to appear.
    pub fn is_final(&self) -> bool {
        self.error.class() == ErrorClass::Refused && (self.error.code() != Some(409) || self.failures > 3)
    }
}
