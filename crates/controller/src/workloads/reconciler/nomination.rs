//! Sets `status.nominatedClusterNames`: the workers that a Workload is offered to, until it is placed on one.

use jiff::Timestamp;
use roadstead_api::kueue::CheckState;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_engine::{QuotaReservation, Runs};
use roadstead_model::dispatcher::ROUND;
use roadstead_model::fleet::FleetSettings;

use super::WorkloadReconciler;
use crate::workloads::deadlines::after;
use crate::workloads::status_builder::StatusBuilder;
use crate::workloads::terms::ends_by;
use crate::workloads::{AttemptState, Workload};

const QUEUE_CHANGED: &str = "The ClusterQueue has changed where it runs its jobs.";

/// Returns when the incremental dispatcher's first round began, and how many rounds have ended since.
fn elapsed_rounds(Workload { status, .. }: &Workload, now: Timestamp) -> Option<(Timestamp, i32)> {
    let start = status.conditions.get_if_true(QUOTA_RESERVED)?.last_transition_time.into();
    Some((start, (now.duration_since(start).as_secs().max(0) / ROUND.as_secs()).try_into().ok()?))
}

/// Returns when the incremental dispatcher would nominate more workers for a Workload that has been offered.
pub fn next_dispatch_at(workload: &Workload, now: Timestamp) -> Option<Timestamp> {
    workload.status.nominated_cluster_names.first()?;
    let (start, elapsed) = elapsed_rounds(workload, now)?;
    Some(after(start, ROUND.checked_mul(elapsed.checked_add(1)?)?))
}

impl WorkloadReconciler<'_> {
    pub(super) fn fleet_settings(&self) -> FleetSettings {
        self.cache.fleet_settings_for(&self.record.stored)
    }

    /// Offers a preemptor to the worker of its deferred admission. Returns true if that changes the nomination.
    pub(super) fn offer_before_quota(&self, builder: &mut StatusBuilder) -> bool {
        let may_offer = !self.is_refused() && self.reports.slice.is_current();
        let deferred = self.engine.deferred_admission(&self.record.stored.meta.key.0).filter(|_| may_offer);
        let cluster = deferred.and_then(|deferred| self.cache.worker_offered_before_quota(deferred));
        match cluster {
            _ if self.is_nominated_to(cluster) => return false,
            Some(_) => builder.begin_attempt(cluster, &self.fleet_settings()),
            None => builder.status.nominated_cluster_names.clear(),
        }
        true
    }

    /// Offers a Workload that has just reserved quota. An earlier offer stays, to keep its place in the worker's queue.
    pub(super) fn offer_with_quota(
        &self,
        builder: &mut StatusBuilder,
        check: &str,
        quota: &QuotaReservation,
    ) {
        let cluster = quota.placement.cluster.as_deref();
        if cluster.is_none() || !self.is_nominated_to(cluster) || self.is_refused() {
            builder.begin_attempt(cluster, &self.fleet_settings());
        }
        self.nominate(builder, check, &quota.queue);
    }

    /// Places the Workload once a worker has accepted it. An error is the message with which to release the quota.
    pub(super) fn advance_offers(
        &self,
        builder: &mut StatusBuilder,
        check: Option<&str>,
        queue: &str,
    ) -> Result<(), String> {
        let runs = self.reports.job.runs();
        let offer_count = self.record.stored.status.nominated_cluster_names.len();
        let matches_queue = match check {
            Some(_) => {
                runs != Runs::Here && (offer_count == 1 || self.fleet_settings().dispatch.workers_compete())
            }
            None => runs != Runs::OnWorkers && offer_count == 0,
        };
        match (check, &self.reports.attempt) {
            _ if !matches_queue => return Err(QUEUE_CHANGED.into()),
            (None, _) => {}
            (Some(check), Some(AttemptState::Accepted(cluster))) => builder.place(check, cluster),
            (Some(check), Some(AttemptState::Refused(message))) => {
                builder.set_check(check, CheckState::Pending, message);
                return Err(message.clone());
            }
            (Some(check), _) if !self.nominate(builder, check, queue) => {
                return Err("No worker cluster could take the job any more.".into());
            }
            (Some(_), _) => {}
        }
        Ok(())
    }

    /// Nominates the workers that are to compete for the Workload, if its fleet has them compete, and lists the offers
    /// in the admission check's message. Returns false if no worker could take the Workload.
    fn nominate(&self, builder: &mut StatusBuilder, check: &str, queue: &str) -> bool {
        let strategy = self.fleet_settings().dispatch;
        let nominated = builder.status.nominated_cluster_names.clone();
        let awaits_prefilter = self.reports.job.constraints().is_some_and(|it| it.prefilter_pending);
        if !strategy.workers_compete() || awaits_prefilter {
            builder.describe_offers(check, &nominated);
            return true;
        }
        let shape = self.record.shape(&self.reports.job, self.cache, self.now);
        let ends_by = ends_by(&self.record.stored, self.now);
        let eligible =
            shape.map(|shape| self.engine.eligible_workers(queue, &shape, ends_by)).unwrap_or_default();
        let rounds =
            elapsed_rounds(&self.record.stored, self.now).and_then(|(_, elapsed)| elapsed.try_into().ok());
        let competitors = strategy.competitors(&eligible, &nominated, rounds.unwrap_or(0));
        builder.describe_offers(check, &competitors);
        if !strategy.is_external() {
            builder.status.nominated_cluster_names = competitors;
        }
        !eligible.is_empty()
    }

    fn is_nominated_to(&self, cluster: Option<&str>) -> bool {
        self.record.stored.status.nominated_cluster_names.iter().map(String::as_str).eq(cluster)
    }

    fn is_refused(&self) -> bool {
        matches!(self.reports.attempt, Some(AttemptState::Refused(_)))
    }
}
