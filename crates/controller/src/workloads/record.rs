//! The scheduler's record of one Workload: what is stored, what is decided but not stored yet, and its timers.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::{AvoidedCluster, CheckState, Setback, WorkloadStatus, condition};
use roadstead_engine::{Backoff, Placement, QuotaReservation};
use roadstead_model::cluster::KubeEvent;
use roadstead_model::messages::Reason;
use roadstead_model::workload::grace_millis;

use super::deadlines::{after, forced_stop_at, retry_at, time_limit_warning};
use super::devices::has_claims;
use super::reconciler::next_dispatch_at;
use super::{JobReport, Shrink, Workload};
use crate::config_cache::ConfigCache;

/// How long a Workload stays out of the queue after the API server has refused to store its reservation.
const REFUSAL_BACKOFF: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(30));
/// How long a Workload may not preempt after it has failed to use its quota.
const NO_PREEMPTION: Backoff = Backoff::new(Duration::from_secs(40), Duration::from_hours(12)).growing_by(4);
/// How long after a forced stop a job is overdue. Preemptors no longer assume that an overdue job will exit.
const OVERDUE_AFTER: SignedDuration = SignedDuration::from_mins(1);

/// A number of failures, and the time of the latest.
type Failures = (u32, Timestamp);

pub struct WorkloadRecord {
    pub stored: Workload,
    /// The pods claim devices. This is kept, since it takes a search of the templates to find out.
    pub(super) has_claims: bool,
    /// How long the pods may take to stop. This is kept for the same reason.
    pub(super) grace_millis: i64,
    pub(super) assumed: Assumed,
    pub(super) preemption: VictimState,
    pub(super) shrink: Option<Box<Shrink>>,
    /// Set once the engine has chosen a worker for the Workload.
    pub(super) remote: Option<Box<RemotePlacement>>,
    /// See `JobProgress::needs_dry_run`.
    pub(super) needs_dry_run: bool,
    pub(super) validity: AdmissionValidity,
    /// A worker has refused the Workload for a reason that does not apply to others of its shape.
    pub(super) has_specific_refusal: bool,
    /// The API server's refusals to store a reservation for this generation of the spec.
    refusals: Option<Failures>,
}

/// What the engine counts for a Workload beyond its stored status, until the write that stores it is seen.
#[derive(Default)]
pub(super) enum Assumed {
    #[default]
    Nothing,
    Reservation(Box<QuotaReservation>),
    /// A running Workload with the larger admission that it has been granted.
    Expansion(Box<Workload>),
    /// The Workload needs a larger admission, but the quota for that is not free. Nothing is assumed.
    ExpansionDenied,
    /// The Workload as it will be once a copy that was found on a worker is recorded. A reservation that was assumed
    /// before the copy was found stays assumed, since its write may yet land.
    Adoption(Box<Workload>, Option<Box<QuotaReservation>>),
}

impl Assumed {
    pub fn reservation(&self) -> Option<&QuotaReservation> {
        match self {
            Self::Reservation(reservation) | Self::Adoption(_, Some(reservation)) => Some(reservation),
            _ => None,
        }
    }

    fn take_reservation(&mut self) -> Option<Box<QuotaReservation>> {
        match std::mem::take(self) {
            Self::Reservation(reservation) | Self::Adoption(_, Some(reservation)) => Some(reservation),
            _ => None,
        }
    }

    fn keep_only_reservation(&mut self) {
        *self = self.take_reservation().map_or(Self::Nothing, Self::Reservation);
    }

    pub fn adoption(&self) -> Option<&Workload> {
        if let Self::Adoption(adopted, _) = self { Some(adopted) } else { None }
    }

    pub fn set_adoption(&mut self, adopted: Option<Box<Workload>>) {
        match adopted {
            Some(adopted) => *self = Self::Adoption(adopted, self.take_reservation()),
            None if self.adoption().is_some() => self.keep_only_reservation(),
            None => {}
        }
    }
}

/// The progress of a Workload's preemption. In `Postponed` and `Evicting`, the engine expects the Workload to exit.
pub(super) enum VictimState {
    None,
    /// The Workload is not evicted until its preemptor is known to be able to start.
    Postponed,
    /// The eviction is retried until it is stored.
    Evicting(Box<PendingEviction>),
}

/// Whether a Workload may keep its stored admission.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AdmissionValidity {
    Valid,
    /// Another writer has admitted the Workload, and the engine has yet to check that the quota was free.
    Unverified,
    /// Another writer has admitted the Workload beyond the quota, so it will be evicted.
    OverQuota,
}

/// What is known about a Workload's placement on a worker, beyond its stored status.
pub struct RemotePlacement {
    /// The worker that the engine last chose, and the capacity that the Workload is expected to use there.
    pub predicted: Placement,
    /// That worker has queued or admitted the offer.
    pub is_queued: bool,
}

/// A preemption that has yet to be written to the victim's status.
pub struct PendingEviction {
    /// The preemptor's name is not stored, since the victim's owner may have no right to see it.
    pub preemptor_uid: String,
    pub reason: Reason,
    /// The event to record on the preemptor once the eviction is stored.
    pub preemptor_event: Option<KubeEvent>,
}

impl WorkloadRecord {
    pub fn new(stored: Workload) -> Self {
        Self {
            has_claims: has_claims(&stored),
            grace_millis: grace_millis(&stored.spec),
            stored,
            assumed: Assumed::Nothing,
            preemption: VictimState::None,
            shrink: None,
            remote: None,
            needs_dry_run: false,
            validity: AdmissionValidity::Valid,
            has_specific_refusal: false,
            refusals: None,
        }
    }

    /// Records the placement that the engine has chosen. A newly chosen worker needs a dry run of its own.
    pub(super) fn set_placement(&mut self, placement: &Placement) {
        let on_same_worker = self.remote.take().filter(|old| old.predicted.cluster == placement.cluster);
        if placement.cluster.is_some() {
            self.needs_dry_run |= on_same_worker.is_none();
            let is_queued = on_same_worker.is_some_and(|old| old.is_queued);
            self.remote = Some(RemotePlacement { predicted: placement.clone(), is_queued }.into());
        }
    }

    /// Stores a new version. No write that is based on an older version can land now, so assumptions may be dropped.
    pub fn update(&mut self, new: Workload) {
        if new.meta.generation != self.stored.meta.generation {
            (self.has_claims, self.grace_millis) = (has_claims(&new), grace_millis(&new.spec));
        }
        if new.meta.version == self.stored.meta.version {
            return;
        }
        let is_same_spec = new.meta.generation == self.stored.meta.generation;
        self.stored = new;
        self.shrink.take_if(|shrink| !shrink.retain_unreached(&self.stored));
        self.assumed.keep_only_reservation();
        if !(is_same_spec && self.wants_quota()) {
            self.assumed = Assumed::Nothing;
            self.refusals = None;
        }
        if self.stored.status.reservation().is_none() {
            self.validity = AdmissionValidity::Valid;
        }
        self.drop_stored_eviction();
    }

    fn drop_stored_eviction(&mut self) {
        let status = &self.stored.status;
        let is_obsolete =
            self.assumed.reservation().is_none() && (status.reservation().is_none() || status.is_evicted());
        if is_obsolete && matches!(self.preemption, VictimState::Evicting(_)) {
            self.preemption = VictimState::None;
        }
    }

    /// Drops an assumed reservation that the API server has refused to store, and starts a backoff.
    pub fn undo_reservation(&mut self, now: Timestamp) {
        if self.assumed.reservation().is_some() {
            self.assumed = Assumed::Nothing;
            self.refusals = Some((self.refusals.map_or(1, |(count, _)| count.saturating_add(1)), now));
            self.drop_stored_eviction();
        }
    }

    /// True if the Workload must release any quota that it has, and may not reserve more.
    pub(super) fn is_withdrawn(&self) -> bool {
        let Workload { meta, spec, status } = &self.stored;
        !spec.active
            || meta.deleting
            || status.conditions.is_true(condition::DEACTIVATION_TARGET)
            || status.admission_checks.iter().any(|check| check.state == CheckState::Rejected)
    }

    pub(super) fn wants_quota(&self) -> bool {
        let status = &self.stored.status;
        !self.is_withdrawn() && !status.is_finished() && status.reservation().is_none()
    }

    /// Returns the end of the backoff that keeps the Workload out of the queue, if one is still running.
    pub(super) fn backoff_end(&self, now: Timestamp) -> Option<Timestamp> {
        let status = &self.stored.status;
        let requeue_at = status.requeue_state.as_ref().and_then(|state| state.requeue_at);
        let after_refusal = self.refusals.map(|refusals| self.after_backoff(REFUSAL_BACKOFF, refusals));
        requeue_at.map(Timestamp::from).max(after_refusal).max(retry_at(status)).filter(|end| now < *end)
    }

    /// Returns when the Workload may preempt again. Preemption is wasted on a reservation that cannot be stored, or on
    /// a job that fails on its worker, so each such failure forbids it for longer.
    pub(super) fn no_preemption_until(&self) -> Option<Timestamp> {
        let failures = self.refusals.into_iter().chain(failures_on_workers(&self.stored.status));
        failures.map(|failures| self.after_backoff(NO_PREEMPTION, failures)).max()
    }

    fn after_backoff(&self, backoff: Backoff, (failures, last_at): Failures) -> Timestamp {
        last_at.checked_add(backoff.pause(failures, &self.stored.meta.uid)).unwrap_or(Timestamp::MAX)
    }

    pub(super) fn overdue_at(&self) -> Option<Timestamp> {
        forced_stop_at(&self.stored).map(|at| after(at, OVERDUE_AFTER))
    }

    /// True if editing a queue may affect the Workload or its copy in a way that the engine does not see.
    pub fn depends_on_queues(&self) -> bool {
        let status = &self.stored.status;
        if status.is_finished() {
            // The Workload may still have a copy on its worker.
            return status.placed_on().is_some();
        }
        status.reservation().is_some() || status.is_evicted()
    }

    pub(super) fn avoided_clusters(&self) -> impl Iterator<Item = &AvoidedCluster> {
        self.stored.status.placement.iter().flat_map(|placement| &placement.avoid)
    }

    pub(super) fn is_trial_offer(&self) -> bool {
        let is_trial = self.remote.as_ref().is_some_and(|remote| remote.predicted.trial);
        is_trial && self.stored.status.placed_on().is_none()
    }

    /// Returns when the Workload has to be reconciled again, even if nothing changes.
    pub(super) fn wake_at(&self, job: &JobReport, cache: &ConfigCache, now: Timestamp) -> Option<Timestamp> {
        let Workload { spec, status, .. } = &self.stored;
        let is_live = spec.active && !status.is_finished();
        let times = [
            self.backoff_end(now),
            self.no_preemption_until(),
            forced_stop_at(&self.stored),
            self.overdue_at(),
            self.shrink_deadline().map(|(at, _)| at),
            cache.deadlines.limit(spec, status, job).map(|(at, _)| at),
            time_limit_warning(spec, status).map(|(at, _)| at),
            cache.deadlines.expiry(&self.stored),
            cache.manager_leases.lease_deadline(&self.stored).filter(|_| is_live),
            cache.copy_kept_until(&self.stored),
            next_dispatch_at(&self.stored, now),
        ];
        let avoidance_ends = self.avoided_clusters().map(|avoided| avoided.until.into());
        times.into_iter().flatten().chain(avoidance_ends).filter(|at| now < *at).min()
    }
}

/// Returns the job's failures on workers, if the latest of them is why the Workload is pending.
fn failures_on_workers(status: &WorkloadStatus) -> Option<Failures> {
    let setback = status.placement.as_ref()?.setback.filter(|setback| *setback == Setback::FailedOnWorker)?;
    let mut evictions = status.scheduling_stats.iter().flat_map(|stats| &stats.evictions);
    let count = evictions.find(|eviction| eviction.underlying_cause == format!("{setback:?}"))?.count;
    let evicted = status.conditions.get_if_true(condition::EVICTED)?;
    Some((count.unsigned_abs(), evicted.last_transition_time.into()))
}
