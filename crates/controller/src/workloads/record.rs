//! One Workload: what is stored, and what has been decided but is not stored yet.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::{AvoidedCluster, CheckState, Setback, WorkloadSpec, WorkloadStatus, condition};
use roadstead_api::visibility::{JobName, POD_GROUP};
use roadstead_engine::{
    self as engine, Backoff, Name, Place, Reservation, Runs, Shape, Tenure, Waiting, Wishes,
};
use roadstead_model::cluster::{Kind, KubeEvent, Stored, qualified};
use roadstead_model::messages::Reason;
use roadstead_model::workload::{WorkloadRequest, instant, priority, time_limit};

use super::blockers::blocker;
use super::deadlines::{after, forced_stop_at, retry_at};
use super::reconciler::next_round;
use super::{JobReport, Reports, TopologyReport};
use crate::config_cache::ConfigCache;

pub type Workload = Stored<WorkloadSpec, WorkloadStatus>;

/// The kind of what a worker would be sent for it.
pub fn job_kind(Workload { meta, .. }: &Workload) -> Option<Name> {
    match &meta.controller {
        Some(job) => Some(qualified(&job.api_version, &job.kind).into()),
        None => meta.annotation_is_true(keys::IS_GROUP).then(|| Kind::POD.name.into()),
    }
}

/// What its owner calls it.
pub fn job_name(Workload { meta, .. }: &Workload) -> JobName {
    let parent = || meta.co_owners.values().find(|owner| owner.is_a(Kind::STATEFUL_SET));
    let (kind, name) = match meta.controller.as_ref().or_else(parent) {
        Some(job) => (job.kind.as_str(), job.name.as_str()),
        None if meta.annotation_is_true(keys::IS_GROUP) => (POD_GROUP, meta.key.name()),
        None => (Kind::WORKLOAD.name, meta.key.name()),
    };
    JobName { kind: kind.into(), name: name.into() }
}

/// The names of its preemption gates that are not open.
pub(super) fn closed_gates(Workload { spec, status, .. }: &Workload) -> impl Iterator<Item = &str> {
    spec.preemption_gates.iter().map(|gate| gate.name.as_str()).filter(|name| !status.is_gate_open(name))
}

/// How often a job has failed on a worker, and when last, if that is why it waits now.
fn failures_on_workers(status: &WorkloadStatus) -> Option<(u32, Timestamp)> {
    let setback = status.placement.as_ref()?.setback.filter(|it| *it == Setback::FailedOnWorker)?;
    let mut evictions = status.scheduling_stats.iter().flat_map(|it| &it.evictions);
    let count = evictions.find(|it| it.underlying_cause == format!("{setback:?}"))?.count;
    Some((count.unsigned_abs(), status.conditions.holding(condition::EVICTED)?.last_transition_time.into()))
}

pub struct Record {
    pub stored: Workload,
    pub(super) assumed: Assumed,
    pub(super) preemption: VictimState,
    /// Set once the engine has given it room on a worker.
    pub(super) remote: Option<Box<RemotePlacement>>,
    /// See `Progress::start_is_unchecked`.
    pub(super) start_is_unchecked: bool,
    pub(super) validity: AdmissionValidity,
    /// Workers have refused it for reasons of its own.
    pub(super) is_refused_alone: bool,
    /// How often the API server has refused to store a reservation for this version of its spec, and when
    /// last.
    refusals: Option<(u32, Timestamp)>,
}

/// What the engine counts for a Workload beyond its stored status, until the write that stores it is seen.
#[derive(Default)]
pub(super) enum Assumed {
    #[default]
    Nothing,
    Reservation(Box<Reservation>),
    /// A running Workload with the larger admission that it has been granted.
    Expansion(Box<Workload>),
    /// Nothing, although the Workload needs a larger admission: the quota for that is not free.
    ExpansionDenied,
    /// The Workload as it will be once a copy that was found on a worker is recorded. A reservation that was assumed
    /// before the copy was found stays assumed, since its write may yet land.
    Adoption(Box<Workload>, Option<Box<Reservation>>),
}

impl Assumed {
    pub fn reservation(&self) -> Option<&Reservation> {
        match self {
            Self::Reservation(reservation) | Self::Adoption(_, Some(reservation)) => Some(reservation),
            _ => None,
        }
    }

    fn take_reservation(&mut self) -> Option<Box<Reservation>> {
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

/// How far the preemption of a Workload has come. The engine counts on the preemption in both of the later states.
pub(super) enum VictimState {
    None,
    /// The Workload is not evicted until its preemptor is known to be able to start.
    Chosen,
    /// The eviction is retried until it is stored.
    Evicting(Box<PendingEviction>),
}

/// Whether the quota that it is stored as holding is its to keep.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AdmissionValidity {
    Valid,
    /// Someone else has given it.
    Unverified,
    /// And it was not free.
    OverQuota,
}

/// How long a workload leaves its quota to others after such a refusal.
const PAUSE_AFTER_REFUSAL: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(30));
/// How long it may not preempt after it has failed to make use of its quota.
const NO_PREEMPTION: Backoff = Backoff::new(Duration::from_secs(40), Duration::from_hours(12)).growing_by(4);
/// How long after a forced stop preemptors no longer count on a job unasked.
const OVERDUE_AFTER: SignedDuration = SignedDuration::from_mins(1);

/// What is known of a Workload's room on a worker, beyond what is stored.
pub struct RemotePlacement {
    /// The worker on which the engine last gave it room, and how much.
    pub place: Place,
    /// That worker has it in line, or has admitted it.
    pub is_queued: bool,
}

/// What a victim is to be told.
pub struct PendingEviction {
    /// Its UID, since its name may not be for the victim's owner to know.
    pub preemptor: String,
    pub reason: Reason,
    /// For the preemptor, once the victim has been told.
    pub preemptor_event: Option<KubeEvent>,
}

impl Record {
    pub fn new(stored: Workload) -> Self {
        Self {
            stored,
            assumed: Assumed::Nothing,
            preemption: VictimState::None,
            remote: None,
            start_is_unchecked: false,
            validity: AdmissionValidity::Valid,
            is_refused_alone: false,
            refusals: None,
        }
    }

    pub(super) fn expect_at(&mut self, place: &Place) {
        let earlier = self.remote.as_ref().filter(|it| it.place.cluster == place.cluster);
        let in_line = earlier.is_some_and(|it| it.is_queued);
        self.start_is_unchecked |= earlier.is_none() && place.cluster.is_some();
        self.remote = place
            .cluster
            .is_some()
            .then(|| RemotePlacement { place: place.clone(), is_queued: in_line }.into());
    }

    /// The UID of the Workload for which an earlier run of the controller held its quota, if any.
    pub fn past_preemptor(&self) -> Option<&str> {
        let status = &self.stored.status;
        let stopping = status.reservation().is_some() && status.conditions.holds(condition::PREEMPTED);
        status.preempted_by.as_deref().filter(|_| stopping)
    }

    /// Once a newer version is seen, no write based on an older one can land, so an assumption may be
    /// dropped.
    pub fn update(&mut self, new: Workload) {
        if new.meta.version == self.stored.meta.version {
            return;
        }
        let same_request = new.meta.generation == self.stored.meta.generation;
        self.stored = new;
        self.assumed.keep_only_reservation();
        if !(same_request && self.wants_quota()) {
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
        let is_moot =
            self.assumed.reservation().is_none() && (status.reservation().is_none() || status.is_evicted());
        if is_moot && matches!(self.preemption, VictimState::Evicting(_)) {
            self.preemption = VictimState::None;
        }
    }

    pub fn undo(&mut self, now: Timestamp) {
        if self.assumed.reservation().is_some() {
            self.assumed = Assumed::Nothing;
            self.refusals = Some((self.refusals.map_or(1, |(count, _)| count.saturating_add(1)), now));
            self.drop_stored_eviction();
        }
    }

    /// Whether it is to give up any quota that it has, and get none.
    fn is_withdrawn(&self) -> bool {
        let Workload { meta, spec, status } = &self.stored;
        !spec.active
            || meta.deleting
            || status.conditions.holds(condition::DEACTIVATION_TARGET)
            || status.admission_checks.iter().any(|check| check.state == CheckState::Rejected)
    }

    pub(super) fn wants_quota(&self) -> bool {
        let status = &self.stored.status;
        !self.is_withdrawn() && !status.is_finished() && status.reservation().is_none()
    }

    pub fn paused_until(&self) -> Option<Timestamp> {
        let status = &self.stored.status;
        let requeue_at =
            status.requeue_state.as_ref().and_then(|state| state.requeue_at).map(Timestamp::from);
        let refused = self.refusals.map(|it| self.after_pause(PAUSE_AFTER_REFUSAL, it));
        requeue_at.max(refused).max(retry_at(status))
    }

    /// Preempting is in vain for a reservation that cannot be stored, or for a job that fails on its worker. So each
    /// such failure bars it for longer.
    fn disarmed_until(&self) -> Option<Timestamp> {
        let failures = self.refusals.into_iter().chain(failures_on_workers(&self.stored.status));
        failures.map(|it| self.after_pause(NO_PREEMPTION, it)).max()
    }

    fn after_pause(&self, backoff: Backoff, (failures, last_at): (u32, Timestamp)) -> Timestamp {
        last_at.checked_add(backoff.pause(failures, &self.stored.meta.uid)).unwrap_or(Timestamp::MAX)
    }

    fn overdue_at(&self) -> Option<Timestamp> {
        forced_stop_at(&self.stored).map(|at| after(at, OVERDUE_AFTER))
    }

    /// Whether it or its copy may have to change when a queue is edited, for a reason that the engine does
    /// not see.
    pub fn follows_queue_edits(&self) -> bool {
        let status = &self.stored.status;
        let may_have_a_copy = status.placed_on().is_some();
        if status.is_finished() {
            may_have_a_copy
        } else {
            status.reservation().is_some() || status.is_evicted()
        }
    }

    /// The Workload as the engine counts it.
    fn charged(&self) -> &Workload {
        match &self.assumed {
            Assumed::Expansion(workload) | Assumed::Adoption(workload, _) => workload,
            _ => &self.stored,
        }
    }

    /// Its job, if it has one, knows best how many pods it still needs.
    pub fn request<'a>(&'a self, job: &'a JobReport) -> WorkloadRequest<'a> {
        let request = WorkloadRequest::of(self.charged());
        let told = job.progress().filter(|_| self.stored.status.reservation().is_none());
        WorkloadRequest {
            reclaimable: told.map_or(request.reclaimable, |progress| &progress.reclaimable),
            ..request
        }
    }

    pub fn shape(&self, job: &JobReport, cache: &ConfigCache, now: Timestamp) -> Result<Shape, String> {
        let apart = self.is_refused_alone.then(|| self.stored.meta.key.0.clone());
        let shape = self.request(job).shape(job.runs(), &cache.effective_requests)?;
        let kind = (job.runs() != Runs::Here).then(|| job_kind(&self.stored)).flatten();
        let is_disarmed = self.disarmed_until().is_some_and(|end| now < end);
        let may_preempt = !is_disarmed && !self.stored.meta.annotation_is_true(keys::AWAITS_VICTIMS);
        let preemption_gated = closed_gates(&self.stored).next().is_some();
        Ok(Shape { kind, wishes: self.wishes(job, now), apart, may_preempt, preemption_gated, ..shape })
    }

    fn wishes(&self, job: &JobReport, now: Timestamp) -> Option<Arc<Wishes>> {
        let mut wishes = job.constraints().filter(|_| job.runs() != Runs::Here).cloned();
        for avoided in self.avoided().filter(|avoided| now < avoided.until.into()) {
            Arc::make_mut(wishes.get_or_insert_default()).avoided.push(avoided.name.as_str().into());
        }
        wishes
    }

    fn avoided(&self) -> impl Iterator<Item = &AvoidedCluster> {
        self.stored.status.placement.iter().flat_map(|placement| &placement.avoid)
    }

    pub(super) fn is_on_trial(&self) -> bool {
        self.stored.status.placed_on().is_none() && self.remote.as_ref().is_some_and(|it| it.place.trial)
    }

    /// What the engine expected it to take there stands until its worker says otherwise.
    fn place(&self, reports: &Reports, cache: &ConfigCache) -> Place {
        let [cluster] = self.charged().status.destinations().collect::<Vec<_>>()[..] else {
            return self.seats(reports, cache);
        };
        let expected = self
            .remote
            .as_ref()
            .map(|it| &it.place)
            .filter(|place| place.cluster.as_deref() == Some(cluster));
        let mut place =
            expected.cloned().unwrap_or(Place { cluster: Some(cluster.into()), ..Place::default() });
        if let Some(berths) = &reports.remote_usage {
            place.berths.clone_from(berths);
        }
        place.family = reports.job.constraints().and_then(|it| Some(it.spread.as_ref()?.family.clone()));
        place
    }

    /// New ones count from the moment that they are found.
    fn seats(&self, reports: &Reports, cache: &ConfigCache) -> Place {
        let has_topology = |flavor: &str| cache.topology_of(flavor).is_some();
        match &reports.topology {
            Some(TopologyReport::Found(place, _)) => Place::clone(place),
            _ => self.request(&reports.job).topology_placement(
                &self.stored.status,
                &cache.effective_requests,
                has_topology,
            ),
        }
    }

    /// Quota is counted from what is stored, so it is free for others only once that says so.
    pub fn for_engine(
        &self,
        reports: &Reports,
        cache: &ConfigCache,
        now: Timestamp,
    ) -> Option<engine::Workload> {
        let job = &reports.job;
        let tenure = self.tenure(job, cache, now);
        if let Some(holding) =
            self.request(job).reserved(&self.charged().status, self.place(reports, cache), tenure)
        {
            return Some(engine::Workload::Holding(holding));
        }
        let is_paused = self.paused_until().is_some_and(|end| now < end);
        if !self.wants_quota()
            || is_paused
            || job.ending().is_some()
            || blocker(&self.stored, reports).is_some()
        {
            return None;
        }
        Some(engine::Workload::Waiting(Waiting {
            shape: self.shape(job, cache, now).ok()?,
            since: tenure.since,
            time_limit: tenure.time_limit,
        }))
    }

    fn tenure(&self, job: &JobReport, cache: &ConfigCache, now: Timestamp) -> Tenure {
        let Workload { spec, status, .. } = &self.stored;
        let since = |type_| status.conditions.holding(type_).map(|each| instant(each.last_transition_time));
        Tenure {
            priority: priority(&self.stored),
            since: instant(cache.deadlines.queued_since(&self.stored)),
            time_limit: time_limit(spec, status),
            reserved_at: since(condition::QUOTA_RESERVED).unwrap_or_default(),
            admitted_at: since(condition::ADMITTED),
            starting: cache.deadlines.awaits_pods(status, job),
            leaving: status.is_evicted()
                || !matches!(self.preemption, VictimState::None)
                || self.validity == AdmissionValidity::OverQuota
                || self.is_withdrawn(),
            overdue: self.overdue_at().is_some_and(|at| at <= now),
        }
    }

    /// The next moment at which something is due, though nothing else may happen to it.
    pub(super) fn wake_at(&self, job: &JobReport, cache: &ConfigCache, now: Timestamp) -> Option<Timestamp> {
        let Workload { spec, status, .. } = &self.stored;
        let limit = cache.deadlines.limit(spec, status, job).map(|(at, _)| at);
        let expiry = cache.deadlines.expiry(&self.stored);
        let fenced =
            cache.manager_leases.fenced_at(&self.stored).filter(|_| spec.active && !status.is_finished());
        let times = [
            self.paused_until(),
            self.disarmed_until(),
            forced_stop_at(&self.stored),
            self.overdue_at(),
            limit,
            expiry,
            fenced,
            cache.copy_kept_until(&self.stored),
            next_round(&self.stored, now),
        ];
        let welcome_again = self.avoided().map(|avoided| avoided.until.into());
        times.into_iter().flatten().chain(welcome_again).filter(|at| now < *at).min()
    }
}
