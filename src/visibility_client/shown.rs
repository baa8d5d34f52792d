//! Figures as the commands and the page both show them.

use jiff::Timestamp;
use roadstead_api::kueue::condition::WORKER_UNREACHABLE;
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_api::time::Time;
use roadstead_api::visibility::{Explanation, HoldingJob, JobState, QueuedJob, QuotaUse, Room};
use roadstead_model::resources::{CPU, figure};

/// One resource in one flavor, as a bar.
pub struct Bar<'a> {
    pub flavor: &'a str,
    pub resource: &'a str,
    pub quota: f64,
    pub used: f64,
    /// The part of that which is borrowed, or on a worker, used by others.
    pub foreign: f64,
    pub lent: f64,
}

impl<'a> From<&'a QuotaUse> for Bar<'a> {
    fn from(QuotaUse { flavor, resource, quota, used, borrowed, lent }: &'a QuotaUse) -> Self {
        let [quota, used, foreign, lent] = [quota, used, borrowed, lent].map(|it| it.to_f64());
        Self { flavor, resource, quota, used, foreign, lent }
    }
}

impl<'a> From<&'a Room> for Bar<'a> {
    fn from(Room { flavor, resource, quota, ours, others }: &'a Room) -> Self {
        let [quota, ours, foreign] = [quota, ours, others].map(|it| it.to_f64());
        Self { flavor, resource, quota, used: ours + foreign, foreign, lent: 0.0 }
    }
}

impl Bar<'_> {
    fn fullness(&self) -> f64 {
        if self.used > 0.0 { self.used / self.quota } else { 0.0 }
    }

    /// The fractions of its length that are its own use, foreign, and lent.
    pub fn parts(&self) -> [f64; 3] {
        let length = self.quota.max(self.used + self.lent).max(f64::MIN_POSITIVE);
        [self.used - self.foreign, self.foreign, self.lent].map(|part| part.max(0.0) / length)
    }

    pub fn figures(&self) -> String {
        format!("{} of {}", figure(self.resource, self.used), figure(self.resource, self.quota))
    }

    /// What is foreign or lent, in words. `foreign` says what the first is.
    pub fn remarks(&self, foreign: &str) -> Vec<String> {
        let each =
            [(self.foreign, foreign), (self.lent, "lent")].into_iter().filter(|(amount, _)| *amount > 0.0);
        each.map(|(amount, how)| format!("{} {how}", figure(self.resource, amount))).collect()
    }
}

/// Those that matter most: the accelerators, or else the CPUs; and any that is fuller than all of those.
pub fn principal<'a>(bars: impl IntoIterator<Item = impl Into<Bar<'a>>>) -> Vec<Bar<'a>> {
    let mut bars: Vec<Bar> = bars.into_iter().map(Into::into).collect();
    let rank = |bar: &Bar| (bar.resource.contains('/') && bar.quota + bar.used > 0.0, bar.resource == CPU);
    let best = bars.iter().map(rank).max();
    let fullest = bars.iter().filter(|bar| Some(rank(bar)) == best).map(Bar::fullness).fold(0.0, f64::max);
    bars.retain(|bar| Some(rank(bar)) == best || bar.fullness() > fullest);
    bars
}

pub fn amount(resource: &str, amount: Quantity) -> String {
    format!("{} {resource}", figure(resource, amount.to_f64()))
}

pub fn requests(requests: &ResourceList) -> String {
    requests.iter().map(|(resource, each)| amount(resource, *each)).collect::<Vec<_>>().join(", ")
}

pub fn tenure(HoldingJob { priority, cluster, .. }: &HoldingJob) -> String {
    let place = cluster.as_ref().map(|cluster| format!(", on {cluster}")).unwrap_or_default();
    format!("priority {priority}{place}")
}

/// A weighted share, which is in thousandths.
pub fn share(thousandths: i64) -> String {
    if thousandths == i64::MAX {
        "share ∞".into()
    } else {
        format!("share {:.1}%", thousandths as f64 / 10.0)
    }
}

pub fn age(since: Option<Time>, now: Timestamp) -> String {
    since.map_or("-".into(), |since| span(now.duration_since(since.into()).as_secs().max(0)))
}

/// How long it is expected to wait, for a cell of a table.
pub fn starts(job: &QueuedJob, now: Timestamp) -> Option<String> {
    let wait = |time: Time| now.duration_until(time.into()).as_secs();
    let when = match job.estimate.as_ref()?.time.map(wait) {
        None => "unknown".into(),
        Some(..=0) => "soon".into(),
        Some(seconds) => format!("~{}", span(seconds)),
    };
    Some(if job.backfill_reservation.is_some() { format!("{when},reserved") } else { when })
}

/// What can be said of when it starts, in sentences.
pub fn outlook(QueuedJob { estimate, backfill_reservation, .. }: &QueuedJob) -> Vec<String> {
    let limit = backfill_reservation.as_ref().and_then(|it| it.starts_by);
    let limit =
        limit.map(|time| format!("Its reservation is met by {time}, if every job runs to its limit."));
    estimate.iter().map(|it| it.message.clone()).chain(limit).collect()
}

/// In its largest unit, once it has two of that.
fn span(seconds: i64) -> String {
    let (size, unit) = [(86_400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(size, _)| seconds >= 2 * size)
        .unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

/// Whether its reason says more than its state does.
pub fn has_telling_reason(job: &QueuedJob) -> bool {
    (job.state != JobState::Running || job.reason == WORKER_UNREACHABLE)
        && job.reason != job.state.to_string()
}

/// Where it stands, to follow its name.
pub fn headline(Explanation { job, line_length, .. }: &Explanation) -> String {
    let queue = job.cluster_queue.as_deref().unwrap_or_default();
    let place = job.cluster.as_ref().map(|cluster| format!(" on {cluster}")).unwrap_or_default();
    match (job.state, job.position.zip(*line_length)) {
        (JobState::Waiting, Some((position, length))) => {
            format!("is waiting, as number {position} of {length} in ClusterQueue {queue:?}.")
        }
        (JobState::Failed | JobState::Succeeded, _) => {
            format!("has {}{place}.", job.state.to_string().to_lowercase())
        }
        (state, _) => format!("is {}{place}.", state.to_string().to_lowercase()),
    }
}

pub const NEVER_FITS: &str = "It can never start as things are set up, even if nothing else runs.";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accelerators_are_shown_and_so_is_whatever_runs_out_first() {
        let bar = |resource, used| Bar { flavor: "any", resource, quota: 8.0, used, foreign: 0.0, lent: 0.0 };
        let shown = |bars: Vec<Bar<'static>>| Vec::from_iter(principal(bars).iter().map(|bar| bar.resource));
        assert_eq!(
            shown(vec![bar("cpu", 1.0), bar("memory", 6.0), bar("a.com/gpu", 4.0)]),
            ["memory", "a.com/gpu"]
        );
        assert_eq!(shown(vec![bar("cpu", 0.0), bar("memory", 0.0)]), ["cpu"]);
    }
}
