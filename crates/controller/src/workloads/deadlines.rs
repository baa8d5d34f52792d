//! A Workload's timeouts and retention. Every deadline is computed from the stored status, so a restart neither loses
//! nor extends one.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::config::{
    Configuration, RequeuingStrategy, RequeuingTimestamp, WaitForPodsReady, WorkloadRetention,
};
use roadstead_api::keys;
use roadstead_api::kueue::condition::{ADMITTED, EVICTED, FINISHED, PODS_READY, REQUEUED};
use roadstead_api::kueue::{CheckState, CheckStatus, WorkloadSpec, WorkloadStatus};
use roadstead_api::meta::Condition;
use roadstead_api::time::{Duration, Time};

use roadstead_model::workload::{MAX_GRACE_SECONDS, limit_seconds};

use super::{JobReport, Workload};

pub const PODS_READY_TIMEOUT: &str = "PodsReadyTimeout";
pub const WAIT_FOR_START: &str = "WaitForStart";
pub const WAIT_FOR_RECOVERY: &str = "WaitForRecovery";
pub const EXECUTION_TIME_EXCEEDED: &str = "MaximumExecutionTimeExceeded";

/// The reason with which a job that has run for its time limit is evicted, and then fails.
pub const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";
/// The reason with which a job that has run for its time limit is evicted, to queue again.
pub const RUN_TIME_EXCEEDED: &str = "RunTimeExceeded";
/// How long an operator has to remove the pods of an evicted job, before the controller deletes them.
pub const STOP_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);
/// The longest grace period of a pod that a preemptor waits for.
pub const MAX_GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(MAX_GRACE_SECONDS);
/// The least and the most notice that a job gets of its time limit. In between, the notice is a tenth of the limit.
const MIN_NOTICE: SignedDuration = SignedDuration::from_secs(5);
const MAX_NOTICE: SignedDuration = SignedDuration::from_mins(15);

#[derive(Default)]
pub struct Deadlines {
    pods_ready: Option<WaitForPodsReady>,
    retention: WorkloadRetention,
}

/// A time limit on an admitted Workload: `maximumExecutionTimeSeconds`, or a timeout of `waitForPodsReady`.
pub enum Limit<'a> {
    Execution(SignedDuration),
    PodsReady { cause: &'static str, allowed: SignedDuration, requeuing: &'a RequeuingStrategy },
}

pub fn after(start: impl Into<Timestamp>, wait: SignedDuration) -> Timestamp {
    start.into().checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// Returns when an evicted Workload's job has run out of time to stop. That time includes its pods' grace period.
pub fn forced_stop_at(Workload { spec, status, .. }: &Workload) -> Option<Timestamp> {
    let evicted = status.reservation().and(status.conditions.get_if_true(EVICTED))?;
    let pods = spec.pod_sets.iter().filter_map(|pod_set| pod_set.template.spec().ok());
    let grace = pods.filter_map(|pod| pod.termination_grace_period_seconds).max().unwrap_or(0);
    let grace = SignedDuration::from_secs(grace).clamp(SignedDuration::ZERO, MAX_GRACE_PERIOD);
    Some(after(evicted.last_transition_time, STOP_TIMEOUT + grace))
}

/// Returns the `Evicted` condition if the controller deactivated the Workload, and it has not been requeued since.
pub fn deactivated_by_controller(status: &WorkloadStatus) -> Option<&Condition> {
    let evicted = status.conditions.get_if_true(EVICTED)?;
    (evicted.reason.starts_with("DeactivatedDueTo") && !status.conditions.is_true(REQUEUED))
        .then_some(evicted)
}

/// Returns the end of the longest backoff that an admission check in the state `Retry` asks for.
pub fn retry_at(status: &WorkloadStatus) -> Option<Timestamp> {
    let retries = status.admission_checks.iter().filter(|check| check.state == CheckState::Retry);
    let end = |check: &CheckStatus| {
        let backoff = SignedDuration::from_secs(check.requeue_after_seconds?.into());
        Some(after(check.last_transition_time, backoff))
    };
    retries.filter_map(end).max()
}

/// Adds the fraction of a second that a stored time may have lost, so that a job gets all the time that it is allowed.
fn at_least(wait: SignedDuration) -> SignedDuration {
    wait.saturating_add(SignedDuration::from_millis(999))
}

/// Returns when a running Workload will have run for its time limit, and that limit.
fn execution_end(spec: &WorkloadSpec, status: &WorkloadStatus) -> Option<(Timestamp, SignedDuration)> {
    let admitted =
        status.conditions.get_if_true(ADMITTED).filter(|_| status.is_admitted() && !status.is_evicted())?;
    let allowed = SignedDuration::from_secs(limit_seconds(spec, status)?.into());
    let past = SignedDuration::from_secs(status.accumulated_past_execution_time_seconds.unwrap_or(0).into());
    Some((after(admitted.last_transition_time, at_least(allowed - past)), allowed))
}

/// Returns when a running job that has not been warned yet is to be warned of its time limit, and when it will stop.
pub fn time_limit_warning(spec: &WorkloadSpec, status: &WorkloadStatus) -> Option<(Timestamp, Timestamp)> {
    let (end, allowed) =
        execution_end(spec, status).filter(|_| status.terms.as_ref().is_none_or(|it| !it.warned))?;
    Some((after(end, -(allowed / 10).clamp(MIN_NOTICE, MAX_NOTICE).min(allowed / 2)), end))
}

impl Deadlines {
    pub fn new(config: &Configuration) -> Self {
        Self {
            pods_ready: config.pods_ready().cloned(),
            retention: config.object_retention_policies.workloads.clone(),
        }
    }

    pub fn tracks_pods(&self) -> bool {
        self.pods_ready.is_some()
    }

    /// True if `waitForPodsReady` applies and the pods are not ready. A missing `PodsReady` condition counts as not
    /// ready, unless another controller manages the job's kind: then a controller that did not wait admitted it.
    pub fn awaits_pods(&self, status: &WorkloadStatus, job: &JobReport) -> bool {
        let ready = status.conditions.get(PODS_READY);
        self.tracks_pods() && ready.map_or(*job != JobReport::Unmanaged, |ready| !ready.is_true())
    }

    /// Returns the first limit that a running Workload will reach, and when.
    pub fn limit(
        &self,
        spec: &WorkloadSpec,
        status: &WorkloadStatus,
        job: &JobReport,
    ) -> Option<(Timestamp, Limit<'_>)> {
        let is_running = status.is_admitted() && !status.is_evicted();
        let admitted_at =
            status.conditions.get_if_true(ADMITTED).filter(|_| is_running)?.last_transition_time;
        let execution = execution_end(spec, status).map(|(end, allowed)| (end, Limit::Execution(allowed)));
        let pods = self.pods_limit(status, admitted_at).filter(|_| self.awaits_pods(status, job));
        execution.into_iter().chain(pods).min_by_key(|(at, _)| *at)
    }

    fn pods_limit(&self, status: &WorkloadStatus, admitted_at: Time) -> Option<(Timestamp, Limit<'_>)> {
        let config = self.pods_ready.as_ref()?;
        let (cause, since, allowed) = match status.conditions.get(PODS_READY) {
            Some(not_ready) if not_ready.reason == WAIT_FOR_RECOVERY => {
                (WAIT_FOR_RECOVERY, not_ready.last_transition_time, config.recovery_timeout()?)
            }
            _ => (WAIT_FOR_START, admitted_at, config.timeout()),
        };
        let limit = Limit::PodsReady { cause, allowed, requeuing: &config.requeuing_strategy };
        Some((after(since, at_least(allowed)), limit))
    }

    /// Returns when the Workload is to be deleted, if ever. An offer is left to its manager, which has to see its end.
    pub fn expiry(&self, Workload { meta, spec, status }: &Workload) -> Option<Timestamp> {
        let WorkloadRetention { after_finished, after_deactivated_by_kueue } = self.retention;
        let is_stopped = !spec.active && status.reservation().is_none();
        let deactivated =
            || deactivated_by_controller(status).filter(|_| is_stopped).zip(after_deactivated_by_kueue);
        let (since, Duration(retention)) = match status.conditions.get_if_true(FINISHED) {
            Some(finished) => (finished, after_finished?),
            None => deactivated()?,
        };
        (meta.label(keys::ORIGIN).is_none() && !meta.deleting)
            .then(|| after(since.last_transition_time, retention))
    }

    /// Returns the time that orders the Workload in its queue. A Workload that failed to use its quota goes last.
    pub fn queued_since(&self, Workload { meta, status, .. }: &Workload) -> Time {
        let by_eviction =
            |config: &WaitForPodsReady| config.requeuing_strategy.timestamp == RequeuingTimestamp::Eviction;
        let requeued_last =
            status.conditions.get_if_true(EVICTED).filter(|evicted| match evicted.reason.as_str() {
                PODS_READY_TIMEOUT => self.pods_ready.as_ref().is_some_and(by_eviction),
                RUN_TIME_EXCEEDED => true,
                reason => {
                    reason == "AdmissionCheck"
                        && status.placement.as_ref().is_none_or(|placement| placement.setback.is_none())
                }
            });
        requeued_last.map_or(meta.created, |evicted| evicted.last_transition_time)
    }
}
