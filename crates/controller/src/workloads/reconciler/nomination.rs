//! Which workers a Workload is on offer to, until one of them is stored as its place.

use jiff::Timestamp;
use roadstead_api::kueue::CheckState;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_engine::Runs;
use roadstead_model::dispatcher::ROUND;
use roadstead_model::fleet::FleetSettings;

use super::WorkloadReconciler;
use crate::workloads::deadlines::after;
use crate::workloads::status_builder::StatusBuilder;
use crate::workloads::{AttemptState, Workload};

fn rounds_over(Workload { status, .. }: &Workload, now: Timestamp) -> Option<(Timestamp, i32)> {
    let start = status.conditions.holding(QUOTA_RESERVED)?.last_transition_time.into();
    Some((start, (now.duration_since(start).as_secs().max(0) / ROUND.as_secs()).try_into().ok()?))
}

/// When a Workload that is on offer would be nominated to more workers, were its dispatcher incremental.
pub fn next_round(workload: &Workload, now: Timestamp) -> Option<Timestamp> {
    workload.status.nominated_cluster_names.first()?;
    let (start, over) = rounds_over(workload, now)?;
    Some(after(start, ROUND.checked_mul(over.checked_add(1)?)?))
}

impl WorkloadReconciler<'_> {
    pub(super) fn terms(&self) -> FleetSettings {
        self.cache.settings_for(&self.record.stored)
    }

    /// Nominates the worker on which room is held for a preemptor, and says whether that is a change.
    pub(super) fn offer_early(&self, builder: &mut StatusBuilder) -> bool {
        let held = self.engine.hold(&self.record.stored.meta.key.0).filter(|_| !self.is_refused());
        let cluster = held.and_then(|held| self.cache.early_offer(held));
        match cluster {
            _ if self.is_nominated_to(cluster) => return false,
            Some(_) => builder.begin_attempt(cluster, &self.terms()),
            None => builder.status.nominated_cluster_names.clear(),
        }
        true
    }

    /// An offer that was made early goes on, and so keeps its place in the worker's line.
    pub(super) fn offer_with_quota(
        &self,
        builder: &mut StatusBuilder,
        check: &str,
        queue: &str,
        cluster: Option<&str>,
    ) {
        if cluster.is_none() || !self.is_nominated_to(cluster) || self.is_refused() {
            builder.begin_attempt(cluster, &self.terms());
        }
        self.nominate(builder, check, queue);
    }

    /// Places it, or gives the reason for which its quota goes back.
    pub(super) fn advance_offers(
        &self,
        builder: &mut StatusBuilder,
        check: Option<&str>,
        queue: &str,
    ) -> Result<(), String> {
        let (stored, runs) = (&self.record.stored, self.reports.job.runs());
        let offers = stored.status.nominated_cluster_names.len();
        let is_as_decided = match check {
            Some(_) => runs != Runs::Here && (offers == 1 || self.terms().dispatch.workers_compete()),
            None => runs != Runs::OnWorkers && offers == 0,
        };
        match (check, &self.reports.attempt) {
            _ if !is_as_decided => return Err("Its queue has changed where it runs its jobs.".into()),
            (None, _) => {}
            (Some(check), Some(AttemptState::Accepted(cluster))) => builder.place(check, cluster),
            (Some(check), Some(AttemptState::Refused(message))) => {
                builder.answer_check(check, CheckState::Pending, message);
                return Err(message.clone());
            }
            (Some(check), _) if !self.nominate(builder, check, queue) => {
                return Err("No worker cluster could take it any more.".into());
            }
            (Some(_), _) => {}
        }
        Ok(())
    }

    /// Nominates the workers that are to compete for the Workload, if its fleet has them compete, and lists the offers
    /// in the admission check's message. Returns false if no worker could take the Workload.
    fn nominate(&self, builder: &mut StatusBuilder, check: &str, queue: &str) -> bool {
        let (strategy, nominated) = (self.terms().dispatch, builder.status.nominated_cluster_names.clone());
        let awaits_prefilter = self.reports.job.constraints().is_some_and(|it| it.awaits_verdicts);
        if !strategy.workers_compete() || awaits_prefilter {
            builder.announce_offers(check, &nominated);
            return true;
        }
        let shape = self.record.shape(&self.reports.job, self.cache, self.now);
        let eligible = shape.map(|shape| self.engine.bidders(queue, &shape)).unwrap_or_default();
        let rounds = rounds_over(&self.record.stored, self.now).and_then(|(_, over)| over.try_into().ok());
        let competitors = strategy.competitors(&eligible, &nominated, rounds.unwrap_or(0));
        builder.announce_offers(check, &competitors);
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
