//! What happens to a Workload through time alone. Every deadline is worked out from the stored status, so a
//! restart neither loses nor extends one.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::config::{
    Configuration, RequeuingStrategy, RequeuingTimestamp, WaitForPodsReady, WorkloadRetention,
};
use roadstead_api::keys;
use roadstead_api::kueue::condition::{ADMITTED, EVICTED, FINISHED, PODS_READY, REQUEUED};
use roadstead_api::kueue::{CheckState, CheckStatus, WorkloadSpec, WorkloadStatus};
use roadstead_api::meta::Condition;
use roadstead_api::time::{Duration, Time};

use super::{JobReport, Workload};

pub const PODS_READY_TIMEOUT: &str = "PodsReadyTimeout";
pub const WAIT_FOR_START: &str = "WaitForStart";
pub const WAIT_FOR_RECOVERY: &str = "WaitForRecovery";
pub const OUT_OF_TIME: &str = "MaximumExecutionTimeExceeded";

/// How long an operator has to remove the pods of an evicted job, before they are deleted for it.
pub const TIME_TO_STOP: SignedDuration = SignedDuration::from_mins(1);
/// The most of a pod's grace period that a preemptor waits for.
pub const LONGEST_GRACE: SignedDuration = SignedDuration::from_mins(15);

pub struct Deadlines {
    pods_ready: Option<WaitForPodsReady>,
    retention: WorkloadRetention,
}

/// A limit that an admitted workload runs into.
pub enum Limit<'a> {
    Execution(SignedDuration),
    Pods { cause: &'static str, allowed: SignedDuration, requeuing: &'a RequeuingStrategy },
}

pub fn after(start: impl Into<Timestamp>, wait: SignedDuration) -> Timestamp {
    start.into().checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// When an evicted Workload's job has had its time to stop, which includes its pods' grace period.
pub fn forced_stop_at(Workload { spec, status, .. }: &Workload) -> Option<Timestamp> {
    let evicted = status.reservation().and(status.conditions.holding(EVICTED))?;
    let pods = spec.pod_sets.iter().filter_map(|pod_set| pod_set.template.spec().ok());
    let grace = pods.filter_map(|pod| pod.termination_grace_period_seconds).max().unwrap_or(0);
    let grace = SignedDuration::from_secs(grace).clamp(SignedDuration::ZERO, LONGEST_GRACE);
    Some(after(evicted.last_transition_time, TIME_TO_STOP + grace))
}

/// The eviction by which the controller took a workload out of the queue, unless it has been back since.
pub fn deactivated_by_us(status: &WorkloadStatus) -> Option<&Condition> {
    let evicted =
        status.conditions.holding(EVICTED).filter(|evicted| evicted.reason.starts_with("DeactivatedDueTo"));
    evicted.filter(|_| !status.conditions.holds(REQUEUED))
}

/// The end of the longest pause that a check asks for.
pub fn retry_at(status: &WorkloadStatus) -> Option<Timestamp> {
    let retries = status.admission_checks.iter().filter(|check| check.state == CheckState::Retry);
    let end = |check: &CheckStatus| {
        Some(after(
            check.last_transition_time,
            SignedDuration::from_secs(check.requeue_after_seconds?.into()),
        ))
    };
    retries.filter_map(end).max()
}

/// Stored times have lost their fraction of a second, which must not come off what a job is allowed.
fn at_least(wait: SignedDuration) -> SignedDuration {
    wait.saturating_add(SignedDuration::from_millis(999))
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

    /// Each reservation that we make for another controller's job says that its pods are not ready yet. A Workload
    /// that says nothing of them was admitted by a controller that did not wait for pods, and is left to run.
    pub fn awaits_pods(&self, status: &WorkloadStatus, job: &JobReport) -> bool {
        self.tracks_pods()
            && status.conditions.get(PODS_READY).map_or(*job != JobReport::Foreign, |ready| !ready.holds())
    }

    /// The first limit that it will run into, and when.
    pub fn limit(
        &self,
        spec: &WorkloadSpec,
        status: &WorkloadStatus,
        job: &JobReport,
    ) -> Option<(Timestamp, Limit<'_>)> {
        let running = status.is_admitted() && !status.is_evicted();
        let admitted_at = status.conditions.holding(ADMITTED).filter(|_| running)?.last_transition_time;
        let execution = spec.maximum_execution_time_seconds.map(|seconds| {
            let allowed = SignedDuration::from_secs(seconds.into());
            let past =
                SignedDuration::from_secs(status.accumulated_past_execution_time_seconds.unwrap_or(0).into());
            (after(admitted_at, at_least(allowed - past)), Limit::Execution(allowed))
        });
        let pods = self.pods_limit(status, admitted_at).filter(|_| self.awaits_pods(status, job));
        execution.into_iter().chain(pods).min_by_key(|(at, _)| *at)
    }

    fn pods_limit(&self, status: &WorkloadStatus, admitted_at: Time) -> Option<(Timestamp, Limit<'_>)> {
        let config = self.pods_ready.as_ref()?;
        let (cause, since, allowed) = match status.conditions.get(PODS_READY) {
            Some(lost) if lost.reason == WAIT_FOR_RECOVERY => {
                (WAIT_FOR_RECOVERY, lost.last_transition_time, config.recovery_timeout()?)
            }
            _ => (WAIT_FOR_START, admitted_at, config.timeout()),
        };
        Some((
            after(since, at_least(allowed)),
            Limit::Pods { cause, allowed, requeuing: &config.requeuing_strategy },
        ))
    }

    /// When it is to be deleted, if ever. A manager collects its own offers, once it has seen their end.
    pub fn expiry(&self, Workload { meta, spec, status }: &Workload) -> Option<Timestamp> {
        let WorkloadRetention { after_finished, after_deactivated_by_kueue } = self.retention;
        let stopped = !spec.active && status.reservation().is_none();
        let deactivated = || deactivated_by_us(status).filter(|_| stopped).zip(after_deactivated_by_kueue);
        let (since, Duration(kept)) = match status.conditions.holding(FINISHED) {
            Some(finished) => (finished, after_finished?),
            None => deactivated()?,
        };
        (meta.label(keys::ORIGIN).is_none() && !meta.deleting)
            .then(|| after(since.last_transition_time, kept))
    }

    /// From when its age in the queue counts. One that could not make use of its turn goes to the back.
    pub fn queued_since(&self, Workload { meta, status, .. }: &Workload) -> Time {
        let by_eviction =
            |config: &WaitForPodsReady| config.requeuing_strategy.timestamp == RequeuingTimestamp::Eviction;
        let sent_back = status.conditions.holding(EVICTED).filter(|evicted| match evicted.reason.as_str() {
            PODS_READY_TIMEOUT => self.pods_ready.as_ref().is_some_and(by_eviction),
            reason => {
                reason == "AdmissionCheck" && status.placement.as_ref().is_none_or(|it| it.setback.is_none())
            }
        });
        sent_back.map_or(meta.created, |evicted| evicted.last_transition_time)
    }
}
