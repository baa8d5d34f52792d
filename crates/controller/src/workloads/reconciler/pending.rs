//! The next step for a Workload that has no quota: requeue it, store its reservation, or say why it is pending.

use roadstead_api::keys;
use roadstead_api::kueue::StopPolicy;
use roadstead_api::kueue::condition::REQUEUED;
use roadstead_engine::{PendingReason, QuotaReservation};
use roadstead_model::cluster::Lane;
use roadstead_model::messages::{PendingContext, Reason, excerpt};
use roadstead_model::{messages, workload};

use super::WorkloadReconciler;
use crate::workloads::deadlines::deactivated_by_controller;
use crate::workloads::slices::SliceRole;
use crate::workloads::status_builder::{INADMISSIBLE, StatusBuilder};
use crate::workloads::stored::{DEACTIVATED, closed_preemption_gates, is_offer};
use crate::workloads::{JobReport, Workload, terms};

impl WorkloadReconciler<'_> {
    pub(super) fn advance_pending(&self, builder: &mut StatusBuilder) -> Lane {
        self.requeue_if_due(builder);
        if let Some(progress) = self.reports.job.progress() {
            builder.set_reclaimable(&progress.reclaimable);
            let is_evicted = self.record.stored.status.is_evicted();
            builder.set_awaits_replacements(progress.awaits_replacements && is_evicted);
            builder.reset_pods_ready(false);
        }
        if self.record.blocker(self.reports, self.cache).is_none() {
            builder.report_admission_gates_cleared();
        }
        builder.set_inadmissible(self.record.device_blocker(self.cache));
        builder.list_preemption_gates();
        let recorded = builder.status.dependencies.clone();
        self.reports
            .job
            .dependencies()
            .inspect(|it| builder.set_dependencies(it, self.record.assumed.reservation().is_some()));
        if let Some(reservation) = self.record.assumed.reservation() {
            self.reserve(builder, reservation);
            return Lane::Decision;
        }
        if let Some(reason) = self.pending_reason() {
            let requests = self.record.request(&self.reports.job).totals(&self.cache.effective_requests);
            builder.set_pending_reason(&reason, requests);
        }
        if self.engine.pending_reason(&self.record.stored.meta.key.0) == Some(&PendingReason::PreemptionGated)
        {
            builder.block_on_preemption_gates();
        }
        match self.offer_before_quota(builder) {
            true => Lane::Decision,
            // A job that is being deleted is kept until its outcome is recorded here.
            false if builder.status.dependencies != recorded => Lane::Lifecycle,
            false => Lane::Explanation,
        }
    }

    /// Writes the assumed reservation as `status.admission`. With no admission checks, the same write sets `Admitted`.
    fn reserve(&self, builder: &mut StatusBuilder, reservation: &QuotaReservation) {
        let admission = workload::admission(reservation, self.engine);
        let checks = self.cache.checks_for(&admission);
        let cluster = reservation.placement.cluster.as_deref();
        builder.reserve(admission);
        builder.status.terms = match &self.reports.slice {
            SliceRole::Replacement { terms, .. } => terms.clone(),
            _ => terms::to_store(reservation, &self.record.stored),
        };
        builder.reset_pods_ready(self.cache.deadlines.tracks_pods() && self.reports.job != JobReport::None);
        builder.sync_checks(&checks);
        match (self.multikueue_check(&checks), cluster) {
            (Some(check), _)
                if let SliceRole::Replacement { placement: Some(placement), .. } = &self.reports.slice =>
            {
                builder.inherit_placement(check, placement)
            }
            (Some(check), _) => self.offer_with_quota(builder, check, reservation),
            (None, None) => builder.status.nominated_cluster_names.clear(),
            // The ClusterQueue has changed since the decision. The next reconcile releases the quota.
            (None, Some(_)) => return builder.begin_attempt(cluster, &self.fleet_settings()),
        }
        builder.admit_if_ready(None);
    }

    /// Requeues an evicted Workload once the cause of the eviction has passed.
    pub(super) fn requeue_if_due(&self, builder: &mut StatusBuilder) {
        let Workload { spec, status, .. } = &self.record.stored;
        let Some(requeued) = status.conditions.get(REQUEUED).filter(|it| !it.is_true()) else { return };
        let (reason, is_due) = match requeued.reason.as_str() {
            "LocalQueueStopped" => ("LocalQueueRestarted", self.local_stop_policy() == StopPolicy::None),
            "ClusterQueueStopped" => {
                ("ClusterQueueRestarted", self.stop_policy_of(self.cluster_queue()) == StopPolicy::None)
            }
            INADMISSIBLE => return,
            other if other.starts_with(DEACTIVATED) => ("Reactivated", true),
            _ => ("BackoffFinished", self.record.backoff_end(self.now).is_none()),
        };
        if is_due && spec.active {
            builder.requeue(reason);
        }
    }

    /// Returns why the Workload is pending, if it is.
    pub fn pending_reason(&self) -> Option<Reason> {
        let mut reason = self.cause_of_wait()?;
        if matches!(self.reports.slice, SliceRole::Replacement { .. }) {
            reason.message.insert_str(0, "The job waits to add pods. ");
        }
        Some(reason)
    }

    fn cause_of_wait(&self) -> Option<Reason> {
        let Workload { meta, spec, status } = &self.record.stored;
        if !spec.active {
            let evicted = deactivated_by_controller(status);
            let cause = evicted.map(|evicted| format!("{} ", evicted.message)).unwrap_or_default();
            let until = match evicted.is_some() || meta.annotation_is_true(keys::HOLD) {
                true => "The job is out of the queue until it is released with `roadstead release`.",
                false => "The Workload is out of the queue until its spec.active is true.",
            };
            let message = format!("{cause}{until}");
            return Some(Reason::new(DEACTIVATED, message));
        }
        if let Some(end) = self.record.backoff_end(self.now) {
            return Some(Reason::new("PendingEvaluation", format!("The job queues again at {end:.0}.")));
        }
        if let Some(reason) = self.engine.pending_reason(&meta.key.0) {
            return Some(self.with_message_context(|context| messages::why_pending(reason, context)));
        }
        if let Some(blocker) = self.record.blocker(self.reports, self.cache) {
            return status.reservation().is_none().then_some(blocker);
        }
        let error = self.record.shape(&self.reports.job, self.cache, self.now).err()?;
        Some(Reason::new("Misconfigured", format!("The job cannot be queued: {}.", excerpt(&error))))
    }

    /// Calls `describe` with the facts that messages about a pending Workload need.
    pub fn with_message_context<T>(&self, describe: impl FnOnce(&PendingContext) -> T) -> T {
        let Workload { meta, spec, status } = &self.record.stored;
        describe(&PendingContext {
            namespace: meta.key.namespace().unwrap_or_default(),
            local_queue: &spec.queue_name,
            cluster_queue: self.cluster_queue(),
            victims: &self.engine.awaited(&meta.key.0).collect::<Vec<_>>(),
            backfill_reservation: self.engine.backfill_reservation_of(&meta.key.0),
            avoided: status.placement.as_ref().map_or(&[], |placement| &placement.avoid),
            spent_budget: self.engine.opportunistic_cause(&meta.key.0, workload::instant(self.now)),
            limit: &|flavor, no_fit| self.engine.limit(self.cluster_queue(), flavor, no_fit),
            first_pod_set: spec.pod_sets.first().map_or("", |pod_set| &pod_set.name),
            awaits_victims: meta.annotation_is_true(keys::AWAITS_VICTIMS),
            grows_back: matches!(self.reports.slice, SliceRole::Replacement { grows_back: true, .. }),
            closed_gates: &closed_preemption_gates(&self.record.stored).collect::<Vec<_>>(),
            is_offer: is_offer(&self.record.stored),
            has_job: matches!(self.reports.job, JobReport::Present { .. }),
        })
    }
}
