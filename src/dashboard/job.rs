//! One job's page: its state, why it is waiting, and its timeline.

use jiff::Timestamp;
use maud::{Markup, html};
use roadstead_api::time::Time;
use roadstead_api::visibility::{Explanation, QuotaHolder, TimelineEntry};
use roadstead_model::cluster::{Key, Kind, Object, Source};
use roadstead_model::messages::counted;
use roadstead_model::resources::format_amount;
use serde::Deserialize;

use super::{Site, badge, state_badge};
use crate::visibility_client::{Failure, JobRef, display};

/// Only the latest events are shown.
const MAX_EVENTS: usize = 100;

pub async fn render(site: &Site, workload: Key) -> Result<Markup, Failure> {
    let job_ref = JobRef { key: workload, kind: Some(Kind::WORKLOAD.name.into()) };
    let (explanation, events) = tokio::join!(site.api.explain(&job_ref), events(site, &job_ref.key));
    let explanation = explanation?;
    Ok(html! {
        section #standing data-live { (summary(&explanation)) }
        div.panels {
            section #obstacles data-live { (obstacles(&explanation)) }
            section #timeline data-live { (timeline(merge_events(explanation.timeline, events))) }
        }
    })
}

fn summary(explanation @ Explanation { job, never_fits, .. }: &Explanation) -> Markup {
    html! {
        h1 {
            span.faint { (job.metadata.namespace.as_deref().unwrap_or_default()) "/" } (job.job.name) " "
            (state_badge(job.state))
        }
        p { "This " (job.job.kind) " " (display::headline(explanation)) " " (job.message) }
        @if *never_fits { p.never { (display::NEVER_FITS) } }
        @for sentence in display::start_forecast(job) { p { (sentence) } }
        dl {
            dt { "LocalQueue" } dd { (job.local_queue) }
            @if let Some(queue) = &job.cluster_queue { dt { "ClusterQueue" } dd { (queue) } }
            dt { "Priority" } dd { (job.priority) }
            @if !job.requests.is_empty() { dt { "Requests" } dd { (display::requests(&job.requests)) } }
        }
    }
}

fn obstacles(Explanation { flavors, clusters, holders, preemption, remedies, .. }: &Explanation) -> Markup {
    let fit_item = |fits: bool, name: &str, message: &str| {
        html! { li { (if fits { badge("yes", "good") } else { badge("no", "bad") }) " " strong { (name) } " " (message) } }
    };
    let list = |title: &str, items: Vec<Markup>| {
        html! { @if !items.is_empty() { h2 { (title) } ul { @for it in items { (it) } } } }
    };
    let plain = |lines: &[String]| lines.iter().map(|line| html! { li { (line) } }).collect();
    let flavors = flavors
        .iter()
        .map(|fit| fit_item(fit.fits, &fit.flavor, &format!("for pod set {}: {}", fit.pod_set, fit.message)));
    html! {
        (list("What would let it start", plain(remedies)))
        (list("Flavors", flavors.collect()))
        (list("Worker clusters", clusters.iter().map(|it| fit_item(it.fits, &it.name, &it.message)).collect()))
        (list("Who holds the quota", holders.iter().map(holder).collect()))
        (list("Why it does not preempt", plain(preemption)))
    }
}

fn holder(
    QuotaHolder { cluster_queue, flavor, resource, amount, borrowed, job_count, jobs }: &QuotaHolder,
) -> Markup {
    html! {
        li {
            strong { (cluster_queue) } " has " (display::amount(resource, *amount))
            " in flavor " (flavor) ", for " (counted(*job_count, "job"))
            @if borrowed.to_f64() > 0.0 { ", of which " (format_amount(resource, borrowed.to_f64())) " borrowed" }
            @for it in jobs {
                div.faint {
                    (it.namespace) "/" (it.job.name) ": "
                    (display::amount(resource, it.amount)) ", " (display::priority_and_cluster(it))
                }
            }
        }
    }
}

/// Returns the Workload's Events, if the user may list them. They cover earlier attempts, until they expire.
async fn events(site: &Site, workload: &Key) -> Vec<TimelineEntry> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Event {
        last_timestamp: Time,
        reason: String,
        message: String,
    }
    let source = Source {
        namespace: workload.namespace().map(String::from),
        fields: format!("involvedObject.kind={},involvedObject.name={}", Kind::WORKLOAD, workload.name()),
        ..Source::all(Kind::EVENT)
    };
    let entry = |object: Object| {
        let Event { last_timestamp: time, reason, message } = object.read().ok()?;
        Some(TimelineEntry { time, reason, message })
    };
    let mut entries = Vec::new();
    drop(site.api.client.list(&source, |object| entries.extend(entry(object))).await);
    entries
}

/// Merges Events into the timeline. Drops an Event that repeats an entry, and any Event from before the first
/// entry, which belongs to an earlier Workload of the same name.
fn merge_events(entries: Vec<TimelineEntry>, mut events: Vec<TimelineEntry>) -> Vec<TimelineEntry> {
    let repeats = |event: &TimelineEntry, entry: &TimelineEntry| {
        let delay = Timestamp::from(event.time).duration_since(entry.time.into()).as_secs();
        (event.reason.starts_with(&entry.reason) || event.message == entry.message)
            && (0..=5).contains(&delay)
    };
    let start = entries.first().map(|first| first.time);
    events.retain(|event| Some(event.time) >= start && !entries.iter().any(|it| repeats(event, it)));
    let (queued, later) = entries.split_at(entries.len().min(1));
    let mut all = [queued, &events[events.len().saturating_sub(MAX_EVENTS)..], later].concat();
    all.sort_by_key(|entry| entry.time);
    all
}

fn timeline(entries: Vec<TimelineEntry>) -> Markup {
    html! {
        @if !entries.is_empty() {
            h2 { "Timeline" }
            ol.timeline {
                @for TimelineEntry { time, reason, message } in entries {
                    li {
                        strong { (reason) } " "
                        time.faint datetime=(time) { (Timestamp::from(time).strftime("%Y-%m-%d %H:%M:%S UTC")) }
                        div { (message) }
                    }
                }
            }
        }
    }
}
