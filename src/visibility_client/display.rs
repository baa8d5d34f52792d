//! Formats amounts, times and states, for both the commands and the dashboard.

use jiff::Timestamp;
use roadstead_api::kueue::condition::WORKER_UNREACHABLE;
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_api::time::Time;
use roadstead_api::visibility::{Explanation, JobState, JobUsage, QueuedJob, QuotaUse, WorkerQuota};
use roadstead_model::resources::{CPU, format_amount};

/// The usage of one resource in one flavor.
pub struct QuotaBar<'a> {
    pub flavor: &'a str,
    pub resource: &'a str,
    pub quota: f64,
    pub used: f64,
    /// The part of `used` that is borrowed, or on a worker, that others use.
    pub foreign: f64,
    pub lent: f64,
}

impl<'a> From<&'a QuotaUse> for QuotaBar<'a> {
    fn from(QuotaUse { flavor, resource, quota, used, borrowed, lent }: &'a QuotaUse) -> Self {
        let [quota, used, foreign, lent] = [quota, used, borrowed, lent].map(|it| it.to_f64());
        Self { flavor, resource, quota, used, foreign, lent }
    }
}

impl<'a> From<&'a WorkerQuota> for QuotaBar<'a> {
    fn from(WorkerQuota { flavor, resource, quota, ours, others }: &'a WorkerQuota) -> Self {
        let [quota, ours, foreign] = [quota, ours, others].map(|it| it.to_f64());
        Self { flavor, resource, quota, used: ours + foreign, foreign, lent: 0.0 }
    }
}

impl QuotaBar<'_> {
    fn utilization(&self) -> f64 {
        if self.used > 0.0 { self.used / self.quota } else { 0.0 }
    }

    /// Returns the fractions of the bar's length that are own usage, foreign usage, and lent quota.
    pub fn parts(&self) -> [f64; 3] {
        let length = self.quota.max(self.used + self.lent).max(f64::MIN_POSITIVE);
        [self.used - self.foreign, self.foreign, self.lent].map(|part| part.max(0.0) / length)
    }

    pub fn used_of_quota(&self) -> String {
        format!("{} of {}", format_amount(self.resource, self.used), format_amount(self.resource, self.quota))
    }

    /// Describes the foreign and lent amounts. `foreign_label` is the word for the first, such as "borrowed".
    pub fn notes(&self, foreign_label: &str) -> Vec<String> {
        let parts = [(self.foreign, foreign_label), (self.lent, "lent")];
        let parts = parts.into_iter().filter(|(amount, _)| *amount > 0.0);
        parts.map(|(amount, label)| format!("{} {label}", format_amount(self.resource, amount))).collect()
    }
}

/// Returns the bars of the accelerators, or else of the CPUs, and any bar that is fuller than all of those.
pub fn most_relevant<'a>(bars: impl IntoIterator<Item = impl Into<QuotaBar<'a>>>) -> Vec<QuotaBar<'a>> {
    let mut bars: Vec<QuotaBar> = bars.into_iter().map(Into::into).collect();
    let rank =
        |bar: &QuotaBar| (bar.resource.contains('/') && bar.quota + bar.used > 0.0, bar.resource == CPU);
    let best = bars.iter().map(rank).max();
    let fullest =
        bars.iter().filter(|bar| Some(rank(bar)) == best).map(QuotaBar::utilization).fold(0.0, f64::max);
    bars.retain(|bar| Some(rank(bar)) == best || bar.utilization() > fullest);
    bars
}

pub fn amount(resource: &str, amount: Quantity) -> String {
    format!("{} {resource}", format_amount(resource, amount.to_f64()))
}

pub fn requests(requests: &ResourceList) -> String {
    requests.iter().map(|(resource, total)| amount(resource, *total)).collect::<Vec<_>>().join(", ")
}

pub fn priority_and_cluster(JobUsage { priority, cluster, .. }: &JobUsage) -> String {
    let location = cluster.as_ref().map(|cluster| format!(", on {cluster}")).unwrap_or_default();
    format!("priority {priority}{location}")
}

/// Formats a fair sharing weighted share.
pub fn share(thousandths: i64) -> String {
    if thousandths == i64::MAX {
        "share ∞".into()
    } else {
        format!("share {:.1}%", thousandths as f64 / 10.0)
    }
}

pub fn age(since: Option<Time>, now: Timestamp) -> String {
    since.map_or("-".into(), |since| short_duration(now.duration_since(since.into()).as_secs().max(0)))
}

/// Formats a job's expected wait, for a table cell.
pub fn starts(job: &QueuedJob, now: Timestamp) -> Option<String> {
    let wait = |time: Time| now.duration_until(time.into()).as_secs();
    let when = match job.estimate.as_ref()?.time.map(wait) {
        None => "unknown".into(),
        Some(..=0) => "soon".into(),
        Some(seconds) => format!("~{}", short_duration(seconds)),
    };
    Some(if job.backfill_reservation.is_some() { format!("{when},reserved") } else { when })
}

/// Returns sentences about when a job is expected to start.
pub fn start_forecast(QueuedJob { estimate, backfill_reservation, .. }: &QueuedJob) -> Vec<String> {
    let limit = backfill_reservation.as_ref().and_then(|it| it.starts_by);
    let limit =
        limit.map(|time| format!("With its backfill reservation, the job should start by {time}, even if every running job uses its whole time limit."));
    estimate.iter().map(|it| it.message.clone()).chain(limit).collect()
}

/// Formats a duration in the largest unit that fits into it at least twice.
fn short_duration(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

/// Returns whether a job's reason says more than its state does.
pub fn has_specific_reason(job: &QueuedJob) -> bool {
    (job.state != JobState::Running || job.reason == WORKER_UNREACHABLE)
        && job.reason != job.state.to_string()
}

/// Describes a job's state, as the rest of a sentence that starts with the job's name.
pub fn headline(Explanation { job, line_length, .. }: &Explanation) -> String {
    let queue = job.cluster_queue.as_deref().unwrap_or_default();
    let location = job.cluster.as_ref().map(|cluster| format!(" on {cluster}")).unwrap_or_default();
    match (job.state, job.position.zip(*line_length)) {
        (JobState::Waiting, Some((position, length))) => {
            format!("is waiting, as number {position} of {length} in ClusterQueue {queue:?}.")
        }
        (JobState::Failed | JobState::Succeeded, _) => {
            format!("has {}{location}.", job.state.to_string().to_lowercase())
        }
        (state, _) => format!("is {}{location}.", state.to_string().to_lowercase()),
    }
}

pub const NEVER_FITS: &str =
    "The job can never start with the present quotas and clusters, even if nothing else runs.";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accelerators_are_shown_and_so_is_whatever_runs_out_first() {
        let bar =
            |resource, used| QuotaBar { flavor: "any", resource, quota: 8.0, used, foreign: 0.0, lent: 0.0 };
        let relevant =
            |bars: Vec<QuotaBar<'static>>| Vec::from_iter(most_relevant(bars).iter().map(|bar| bar.resource));
        assert_eq!(
            relevant(vec![bar("cpu", 1.0), bar("memory", 6.0), bar("a.com/gpu", 4.0)]),
            ["memory", "a.com/gpu"]
        );
        assert_eq!(relevant(vec![bar("cpu", 0.0), bar("memory", 0.0)]), ["cpu"]);
    }
}
