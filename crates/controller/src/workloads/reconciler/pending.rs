//! The next step for a Workload that holds no quota.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::StopPolicy;
use roadstead_api::kueue::condition::REQUEUED;
use roadstead_engine::{Reservation, Why};
use roadstead_model::cluster::Lane;
use roadstead_model::messages::{PendingWorkload, Reason, excerpt};
use roadstead_model::{self, messages};

use super::WorkloadReconciler;
use crate::workloads::blockers::blocker;
use crate::workloads::deadlines::deactivated_by_us;
use crate::workloads::record::closed_gates;
use crate::workloads::status_builder::StatusBuilder;
use crate::workloads::{JobReport, Workload};

impl WorkloadReconciler<'_> {
    pub(super) fn advance_pending(&self, builder: &mut StatusBuilder) -> Lane {
        self.requeue_if_due(builder);
        if let Some(progress) = self.reports.job.progress() {
            builder.follow_reclaimable(&progress.reclaimable);
            builder
                .follow_replacements(progress.awaits_replacements && self.record.stored.status.is_evicted());
            builder.await_start(false);
        }
        if blocker(&self.record.stored, self.reports).is_none() {
            builder.clear_admission_gates();
        }
        builder.list_preemption_gates();
        if let Some(reservation) = self.record.assumed.reservation() {
            self.reserve(builder, reservation);
            return Lane::Decision;
        }
        if let Some(words) = self.explanation() {
            builder.explain(
                &words,
                self.record.request(&self.reports.job).totals(&self.cache.effective_requests),
            );
        }
        if self.engine.why(&self.record.stored.meta.key.0) == Some(&Why::PreemptionGated) {
            builder.block_on_preemption_gates();
        }
        if self.offer_early(builder) { Lane::Decision } else { Lane::Explanation }
    }

    fn reserve(&self, builder: &mut StatusBuilder, reservation: &Reservation) {
        let admission = roadstead_model::workload::admission(reservation, self.engine);
        let (checks, cluster) = (self.cache.checks_for(&admission), reservation.place.cluster.as_deref());
        builder.reserve(admission);
        builder.await_start(self.cache.deadlines.tracks_pods() && self.reports.job != JobReport::None);
        builder.follow_checks(&checks);
        match (self.fleet_check(&checks), cluster) {
            (Some(check), _) => self.offer_with_quota(builder, check, &reservation.queue, cluster),
            (None, None) => builder.status.nominated_cluster_names.clear(),
            // The queue has changed since the decision. The next step gives the quota back.
            (None, Some(_)) => return builder.begin_attempt(cluster, &self.terms()),
        }
        builder.admit_if_checked(None);
    }

    /// Puts an evicted workload back in the queue once what kept it out has passed.
    pub(super) fn requeue_if_due(&self, builder: &mut StatusBuilder) {
        let Some(out) = self.record.stored.status.conditions.get(REQUEUED).filter(|it| !it.holds()) else {
            return;
        };
        let (reason, held) = match out.reason.as_str() {
            "LocalQueueStopped" => ("LocalQueueRestarted", self.local_queue_policy() != StopPolicy::None),
            "ClusterQueueStopped" => {
                ("ClusterQueueRestarted", self.cluster_queue_policy(self.cluster_queue()) != StopPolicy::None)
            }
            other if other.starts_with("Deactivated") => ("Reactivated", false),
            _ => ("BackoffFinished", self.pause().is_some()),
        };
        if !held && self.record.stored.spec.active {
            builder.requeue(reason);
        }
    }

    fn pause(&self) -> Option<Timestamp> {
        self.record.paused_until().filter(|end| self.now < *end)
    }

    /// Why it waits, if it does.
    pub fn explanation(&self) -> Option<Reason> {
        let Workload { meta, spec, status } = &self.record.stored;
        if !spec.active {
            let cause =
                deactivated_by_us(status).map(|evicted| format!("{} ", evicted.message)).unwrap_or_default();
            let message = format!("{cause}It is out of the queue until the Workload's spec.active is true.");
            return Some(Reason::new("Deactivated", message));
        }
        if let Some(end) = self.pause() {
            return Some(Reason::new("PendingEvaluation", format!("It queues again at {end:.0}.")));
        }
        let Some(why) = self.engine.why(&meta.key.0) else {
            if let Some(obstacle) = blocker(&self.record.stored, self.reports) {
                return status.reservation().is_none().then_some(obstacle);
            }
            let problem = self.record.shape(&self.reports.job, self.cache, self.now).err()?;
            return Some(Reason::new(
                "Misconfigured",
                format!("It cannot be queued: {}.", excerpt(&problem)),
            ));
        };
        Some(self.with_pending(|waiter| messages::waiting(why, waiter)))
    }

    pub fn with_pending<T>(&self, speak: impl FnOnce(&PendingWorkload) -> T) -> T {
        let Workload { meta, spec, status } = &self.record.stored;
        speak(&PendingWorkload {
            namespace: meta.key.namespace().unwrap_or_default(),
            local_queue: &spec.queue_name,
            cluster_queue: self.cluster_queue(),
            awaited: &self.engine.awaited(&meta.key.0).collect::<Vec<_>>(),
            booking: self.engine.booking_of(&meta.key.0),
            avoided: status.placement.as_ref().map_or(&[], |placement| &placement.avoid),
            limit: &|flavor, misfit| self.engine.limit(self.cluster_queue(), flavor, misfit),
            first_pod_set: spec.pod_sets.first().map_or("", |pod_set| &pod_set.name),
            awaits_victims: meta.annotation_is_true(keys::AWAITS_VICTIMS),
            closed_gates: &closed_gates(&self.record.stored).collect::<Vec<_>>(),
            is_offer: meta.label(keys::ORIGIN).is_some(),
            has_job: matches!(self.reports.job, JobReport::Present { .. }),
        })
    }
}
