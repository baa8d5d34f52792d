//! The annotation that says why a job waits or where it runs, for when its events have expired.
//!
//! It follows the Workload's stored conditions, so it changes with the kind of reason and not with its
//! figures.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::condition::{ADMITTED, QUOTA_RESERVED, WORKER_UNREACHABLE};
use roadstead_api::visibility::Cause;
use roadstead_model::cluster::{Lane, Write};
use roadstead_model::messages::{cut, same_but_for_figures};
use serde_json::{Value, json};

use super::JobReconciler;
use crate::jobs::json;
use crate::jobs::templates::ANNOTATIONS;
use crate::workloads::{Workload, job_state};

/// Most jobs that start sooner than this are spared the write.
const FOR_QUOTA: SignedDuration = SignedDuration::from_secs(3);
const FOR_CHECKS: SignedDuration = SignedDuration::from_secs(10);
/// Each change to a pod has its whole group looked over.
const LARGEST_GROUP: usize = 100;
const LONGEST: usize = 4000;
/// `kubectl describe` cuts each line of an annotation at 138 bytes.
const WIDEST: usize = 110;

fn text(reason: &str, message: &str) -> String {
    let mut lines = vec![format!("{reason}:")];
    for word in cut(message, LONGEST).split_whitespace() {
        match lines.last_mut().filter(|line| line.len() + word.len() < WIDEST) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines.join("\n")
}

/// What a job that has been admitted says.
pub fn of_admitted(Workload { status, .. }: &Workload) -> Option<String> {
    if let Some(unreachable) = status.conditions.holding(WORKER_UNREACHABLE) {
        return Some(text(&unreachable.reason, &unreachable.message));
    }
    let Cause { reason, message } = status.placed_on().map(|_| job_state::admission(status))?;
    Some(text(&reason, &message))
}

pub fn of_stopped(cause: &str) -> String {
    text("Stopped", cause)
}

/// Puts it in a job's document, or takes it out.
pub fn set(job: &mut Value, remark: Option<String>) {
    let path = json::entry(ANNOTATIONS, keys::EXPLANATION);
    match remark {
        Some(remark) => json::set(job, &path, remark),
        None => drop(json::remove(job, &path)),
    }
}

impl JobReconciler<'_> {
    /// A copy on a worker is explained at home.
    pub(super) fn takes_remarks(&self) -> bool {
        let size = self.job.member.as_ref().and_then(|member| member.size).unwrap_or(1);
        size <= LARGEST_GROUP && self.job.meta.label(keys::ORIGIN).is_none() && !self.job.meta.deleting
    }

    /// When its present wait will have lasted long enough to be remarked on.
    pub fn remark_due_at(&self) -> Option<Timestamp> {
        let status = &self.owned().filter(|it| !it.status.is_finished() && !it.status.is_admitted())?.status;
        let (since, patience) = match status.reservation() {
            Some(_) => (status.conditions.get(QUOTA_RESERVED)?, FOR_CHECKS),
            None => (status.conditions.get(ADMITTED)?, FOR_QUOTA),
        };
        Timestamp::from(since.last_transition_time)
            .checked_add(patience)
            .ok()
            .filter(|_| self.takes_remarks())
    }

    /// `None` if it is to stay as it is.
    fn wanted_remark(&self, now: Timestamp) -> Option<Option<String>> {
        if let Some(complaint) = self.jobs.warning(self.job).filter(|_| self.job.ended.is_none()) {
            return Some(Some(text(complaint.reason, &complaint.message)));
        }
        let workload = self.owned()?;
        let status = &workload.status;
        if status.is_admitted() || status.is_finished() {
            return (!status.is_evicted()).then(|| of_admitted(workload));
        }
        self.remark_due_at().filter(|due| *due <= now)?;
        job_state::cause_of(workload).map(|Cause { reason, message }| Some(text(&reason, &message)))
    }

    pub(super) fn remark(&self, now: Timestamp) -> Option<Write> {
        let wanted = self.takes_remarks().then(|| self.wanted_remark(now))??;
        let patch = || json!({"metadata": {"annotations": {keys::EXPLANATION: wanted}}});
        let [new, old] = [wanted.as_deref(), self.job.meta.annotation(keys::EXPLANATION)];
        (!same_but_for_figures(new.unwrap_or_default(), old.unwrap_or_default()))
            .then(|| Write::merge(Lane::Explanation, &self.job.meta, patch()))
    }
}
