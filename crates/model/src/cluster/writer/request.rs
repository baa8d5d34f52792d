//! Sends one write, and decides from the reply how long the object stays busy, and what failure is reported.
//!
//! A write that commits quota and gets no answer may still land for `LANDING_TIME`. Once that time has passed, the
//! writer reads the object to learn whether the write landed.

use std::time::Duration;

use super::permits::Permit;
use super::{Lane, State, Writer};
use crate::cluster::write::Purpose;
use crate::cluster::{Action, ApiError, ErrorClass, Kind, KubeEvent, Notification, ObjectRef, Write};

/// A queue's status changes with every workload, so a status is written at most this often.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// How long to wait for the watch to show a write. A stalled watch is noticed well within this time.
const WATCH_TIMEOUT: Duration = Duration::from_secs(300);
/// The reply to a deletion has no version to wait for, so the object stays busy for this long instead.
const DELETION_WAIT: Duration = Duration::from_millis(250);
/// After this many unanswered writes that commit quota, the writer sends no more until it has read the object.
const MAX_UNANSWERED: u32 = 3;

pub struct Request {
    pub action: Action,
    /// The object, under the name that the API server stores it by.
    pub target: ObjectRef,
    pub context: RequestContext,
}

/// What the writer needs to handle a reply. The driver hands it back with the request's result.
pub struct RequestContext {
    pub object: ObjectRef,
    pub lane: Lane,
    /// The `resourceVersion` that the object must still have.
    pub based_on: Option<u64>,
    pub request_type: RequestType,
    pub(super) purpose: Purpose,
    pub(super) permit: Permit,
    /// The version that the watch had reached when the request was sent.
    watch_version: u64,
    removes: bool,
    commits_quota: bool,
    events: Vec<KubeEvent>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RequestType {
    Write,
    DryRun,
    Read,
}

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
    /// True if this write, or an earlier write that was based on the same version, got no answer and may have landed.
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

impl Writer {
    /// Sends a write. If earlier writes that commit quota got no answer and can no longer land, reads the object instead.
    pub(super) fn send(&mut self, object: ObjectRef, write: Write) {
        tracing::debug!(%object, lane = write.lane.name(), "writing");
        let mut request_type = if write.is_dry_run { RequestType::DryRun } else { RequestType::Write };
        if let Some(unanswered) = self.retries.unanswered(&object) {
            if unanswered.based_on != write.based_on {
                // A newer version has been seen, so no write that was based on the older version can land.
                self.retries.take_unanswered(&object);
            } else if write.commits_quota && unanswered.expires_at <= self.now.steady {
                request_type = RequestType::Read;
            }
        }
        self.start_request(request_type, object, write);
    }

    pub(super) fn start_request(&mut self, request_type: RequestType, object: ObjectRef, write: Write) {
        let purpose = write.purpose();
        let Write { lane, based_on, events, removes, action, stored_as, commits_quota, .. } = write;
        let permit = self.permits.acquire(lane, self.flow_of(&object), self.now.steady);
        let mut watch_version = 0;
        if object.kind != Kind::EVENT {
            watch_version = self.progress.of(&object).version;
            self.states.insert(object.clone(), State::InFlight);
        }
        self.outbox.push(Request {
            action: if request_type == RequestType::Read { Action::Read } else { action },
            target: stored_as.unwrap_or_else(|| object.clone()),
            context: RequestContext {
                object,
                lane,
                based_on,
                request_type,
                purpose,
                permit,
                watch_version,
                removes,
                commits_quota,
                events,
            },
        });
    }

    /// Handles the result of a request, which on success is the object's version.
    pub(crate) fn complete(
        &mut self,
        sent: RequestContext,
        result: Result<u64, ApiError>,
    ) -> Option<Notification> {
        let retry_after = result.as_ref().err().and_then(ApiError::retry_after);
        self.permits.release(sent.permit, retry_after, self.now.steady);
        match (sent.request_type, result) {
            _ if sent.object.kind == Kind::EVENT => None,
            (_, Err(error)) if sent.based_on.is_some() && error.is_conflict() => {
                let backoff = self.retries.record_conflict(&sent.object);
                self.keep_busy(sent.object, backoff, None);
                None
            }
            (_, Err(error)) => Some(Notification::Failed(self.fail(sent, error))),
            (RequestType::Write, Ok(version)) => self.succeed(sent, version),
            (RequestType::DryRun, Ok(_)) => {
                self.retries.record_success(&sent.object, sent.purpose);
                self.release(sent.object.clone());
                Some(Notification::DryRunPassed(sent.object))
            }
            (RequestType::Read, Ok(version)) => {
                let unanswered = self.retries.take_unanswered(&sent.object);
                if sent.based_on != Some(version) {
                    self.keep_busy_after_success(sent.object, sent.lane, Some(version));
                    return None;
                }
                // The object is unchanged, so none of the unanswered writes has landed.
                let message = unanswered.map(|writes| writes.error.to_string()).unwrap_or_default();
                Some(Notification::Failed(self.fail(sent, ApiError::unavailable(message))))
            }
        }
    }

    fn succeed(&mut self, sent: RequestContext, version: u64) -> Option<Notification> {
        let is_unchanged = sent.based_on == Some(version);
        // Without a backoff, a write that the server undoes would be repeated as fast as the server can answer.
        if is_unchanged && !sent.removes {
            let error = ApiError::Refused { code: 422, message: "the write changed nothing".into() };
            return Some(Notification::Failed(self.fail(sent, error)));
        }
        let RequestContext { object, lane, purpose, watch_version, removes, events, .. } = sent;
        let version = Some(version).filter(|version| *version != 0 && !is_unchanged);
        self.retries.take_unanswered(&object);
        self.retries.record_success(&object, purpose);
        events.into_iter().for_each(|event| self.record_event(event));
        self.keep_busy_after_success(object, lane, version);
        // A new version that the watch had already passed means that etcd was restored from a backup.
        version.filter(|version| !removes && *version <= watch_version).map(|_| Notification::Rewound)
    }

    fn fail(&mut self, sent: RequestContext, error: ApiError) -> WriteFailure {
        let now = self.now.steady;
        let streak = self.retries.record_failure(&sent, &error, now);
        let may_have_landed = error.class() == ErrorClass::MayHaveLanded;
        if sent.request_type == RequestType::Write && may_have_landed {
            self.retries.record_unanswered(&sent, &error, now);
        }
        let RequestContext { object, request_type, commits_quota, .. } = sent;
        let unanswered = self.retries.unanswered(&object);
        let in_doubt = unanswered.is_some();
        match unanswered.filter(|_| may_have_landed) {
            Some(writes) if commits_quota && writes.count >= MAX_UNANSWERED => {
                self.keep_busy(object.clone(), writes.expires_at.max(streak.retry_at) - now, None)
            }
            Some(_) => self.keep_busy(object.clone(), streak.retry_at - now, None),
            None => self.release(object.clone()),
        }
        let is_dry_run = request_type == RequestType::DryRun;
        let failing_for = now.saturating_duration_since(streak.since);
        let failures = streak.failures;
        WriteFailure { object, error, is_dry_run, commits_quota, in_doubt, failures, failing_for }
    }

    fn keep_busy_after_success(&mut self, object: ObjectRef, lane: Lane, version: Option<u64>) {
        match version {
            _ if lane == Lane::Status => self.keep_busy(object, STATUS_INTERVAL, None),
            None => self.keep_busy(object, DELETION_WAIT, None),
            Some(version) if version <= self.progress.of(&object).version => self.release(object),
            Some(version) => self.keep_busy(object, WATCH_TIMEOUT, Some(version)),
        }
    }
}
