//! The annotation that says why a job waits or where it runs, for when the job's events have expired.
//!
//! The text comes from the Workload's stored conditions. It is not rewritten when only its figures change.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::condition::{ADMITTED, QUOTA_RESERVED, WORKER_UNREACHABLE};
use roadstead_api::visibility::Cause;
use roadstead_model::cluster::{Lane, Write};
use roadstead_model::messages::{equal_ignoring_numbers, truncate};
use serde_json::{Value, json};

use super::JobReconciler;
use crate::jobs::json::ANNOTATIONS;
use crate::jobs::{is_from_manager, json};
use crate::workloads::{Workload, stored};

/// How long a job waits for quota, or for admission checks, before it is annotated. A quick start saves the write.
const QUOTA_DELAY: SignedDuration = SignedDuration::from_secs(3);
const CHECKS_DELAY: SignedDuration = SignedDuration::from_secs(10);
/// The pods of larger groups are not annotated, since each change to a pod has its whole group evaluated.
const MAX_GROUP_SIZE: usize = 100;
const MAX_LENGTH: usize = 4000;
/// `kubectl describe` cuts each line of an annotation at 138 bytes.
const MAX_LINE_LENGTH: usize = 110;

pub fn text(reason: &str, message: &str) -> String {
    let mut lines = vec![format!("{reason}:")];
    for word in truncate(message, MAX_LENGTH).split_whitespace() {
        match lines.last_mut().filter(|line| line.len() + word.len() < MAX_LINE_LENGTH) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines.join("\n")
}

/// Returns the text for an admitted job. A job that runs in this cluster has none.
pub fn for_admitted(Workload { status, .. }: &Workload) -> Option<String> {
    if let Some(unreachable) = status.conditions.get_if_true(WORKER_UNREACHABLE) {
        return Some(text(&unreachable.reason, &unreachable.message));
    }
    let Cause { reason, message } = status.placed_on().map(|_| stored::admission_cause(status))?;
    Some(text(&reason, &message))
}

pub fn set(job: &mut Value, text: Option<String>) {
    json::set_or_remove(job, &json::entry(ANNOTATIONS, keys::EXPLANATION), text);
}

impl JobReconciler<'_> {
    /// True if the job is annotated at all. A copy on a worker is not, since the job at home has the annotation.
    pub(super) fn has_status_annotation(&self) -> bool {
        let meta = &self.job.meta;
        self.job.group_size().unwrap_or(1) <= MAX_GROUP_SIZE && !is_from_manager(meta) && !meta.deleting
    }

    /// Returns when the job's present wait will have lasted long enough to be annotated.
    pub fn status_annotation_due_at(&self) -> Option<Timestamp> {
        let status = &self.unfinished_workload().filter(|workload| !workload.status.is_admitted())?.status;
        let (condition, delay) = match status.reservation() {
            Some(_) => (status.conditions.get(QUOTA_RESERVED)?, CHECKS_DELAY),
            None => (status.conditions.get(ADMITTED)?, QUOTA_DELAY),
        };
        let due = Timestamp::from(condition.last_transition_time).checked_add(delay).ok();
        due.filter(|_| self.has_status_annotation())
    }

    /// Returns `None` if the annotation is to stay as it is, and `Some(None)` if it is to be removed.
    fn wanted_text(&self, now: Timestamp) -> Option<Option<String>> {
        if let Some(warning) = self.jobs.warning(self.job).filter(|_| self.job.ended.is_none()) {
            return Some(Some(text(warning.reason, &warning.message)));
        }
        let workload @ Workload { status, .. } = self.owned_workload()?;
        if status.is_admitted() || status.is_finished() {
            return (!status.is_evicted()).then(|| for_admitted(workload));
        }
        self.status_annotation_due_at().filter(|due| *due <= now)?;
        stored::cause_of(workload).map(|Cause { reason, message }| Some(text(&reason, &message)))
    }

    pub(super) fn update_status_annotation(&self, now: Timestamp) -> Option<Write> {
        let wanted = self.has_status_annotation().then(|| self.wanted_text(now))??;
        let stored = self.job.meta.annotation(keys::EXPLANATION).unwrap_or_default();
        let patch = || json!({"metadata": {"annotations": {keys::EXPLANATION: wanted}}});
        (!equal_ignoring_numbers(wanted.as_deref().unwrap_or_default(), stored))
            .then(|| Write::merge(Lane::Explanation, &self.job.meta, patch()))
    }
}
