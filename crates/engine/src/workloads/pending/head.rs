//! One pending workload, as a scheduling pass sees it.

use std::sync::Arc;

use super::Rank;
use crate::config::Queue;
use crate::rules::Payer;
use crate::{AdmissionTerms, Dependencies, Name, QueueRules, Shape, Submission};

/// A pending workload that is up for a decision.
#[derive(Clone)]
pub struct Head {
    pub rank: Rank,
    pub shape: Arc<Shape>,
    /// The workload's own limit, or else its queue's default.
    pub time_limit: Option<i64>,
    pub has_own_limit: bool,
    /// `None` stands for the default.
    pub submission: Option<Arc<Submission>>,
}

impl Head {
    pub fn name(&self) -> &Name {
        &self.rank.workload
    }

    pub fn user(&self) -> Option<&Name> {
        self.submission.as_ref()?.user.as_ref()
    }

    pub fn dependencies(&self) -> Option<&Dependencies> {
        self.submission.as_ref()?.dependencies.as_deref()
    }

    pub fn own_time_limit(&self) -> Option<i64> {
        self.time_limit.filter(|_| self.has_own_limit)
    }

    pub fn asks_for(&self, reservation: &Name) -> bool {
        self.shape.terms.reservation.as_ref() == Some(reservation)
    }

    /// Applies a queue's default time limit. Added pods have the limit of their job, whatever the default is now.
    pub fn with_default_time_limit(self, rules: &QueueRules) -> Self {
        let default =
            rules.default_time_limit.or(rules.max_time_limit).filter(|_| self.shape.grows().is_none());
        let left = self.submission.as_ref().and_then(|submission| submission.default_time_left);
        Self { time_limit: self.own_time_limit().or(default.map(|default| left.unwrap_or(default))), ..self }
    }

    pub fn payer<'a>(&'a self, queue: &'a Queue) -> Payer<'a> {
        let (local_queue, reservation) = (&self.shape.local_queue, self.shape.terms.reservation.as_ref());
        Payer { queue: &queue.cluster_queue, local_queue, user: self.user(), reservation }
    }

    /// Returns the terms on which the workload would get quota in this queue.
    pub fn terms(&self, queue: &Queue) -> AdmissionTerms {
        let (user, reservation) = (self.user().cloned(), self.shape.terms.reservation.clone());
        AdmissionTerms { user, reservation, is_opportunistic: queue.is_counterpart() }
    }
}
