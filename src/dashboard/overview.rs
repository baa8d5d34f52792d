//! The front page: queues, workers, and the first jobs.

use jiff::Timestamp;
use maud::{Markup, html};
use roadstead_api::visibility::{ClusterSummary, JobList, JobState, QueueSummary, QueueType, QueuedJob};
use roadstead_model::cluster::escape;
use serde::Deserialize;

use super::{Site, badge, bar, state_badge};
use crate::visibility_client::{Failure, JobQuery, display};

/// These limits keep the page small in a cluster of any size.
const MAX_JOBS: usize = 100;
const MAX_QUEUES: usize = 200;
const MAX_INDENT: usize = 8;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    state: Option<JobState>,
    queue: String,
    search: String,
}

impl Filter {
    fn link(&self) -> String {
        let state = self.state.map(|state| format!("&state={state}")).unwrap_or_default();
        format!("?queue={}&search={}{state}", escape(&self.queue), escape(&self.search))
    }
}

pub async fn render(site: &Site, filter: &Filter) -> Result<Markup, Failure> {
    let Site { api, scope, .. } = site;
    let (queue, search) = (filter.queue.clone(), filter.search.trim().to_lowercase());
    let query = JobQuery { states: filter.state.into_iter().collect(), queue, search, ..JobQuery::default() };
    let (queues, clusters, jobs) = tokio::try_join!(
        api.queues(scope, ""),
        api.clusters(scope, ""),
        api.first_jobs(scope, &query, MAX_JOBS)
    )?;
    Ok(html! {
        div.panels {
            section #queues data-live { (queue_tree(&queues, filter)) }
            section #fleet data-live { (fleet(&clusters)) }
        }
        section {
            div.heading {
                h2 { "Jobs" }
                nav #states data-live aria-label="States" { (state_tabs(&jobs, filter)) }
                form role="search" {
                    input type="hidden" name="queue" value=(filter.queue);
                    @if let Some(state) = filter.state { input type="hidden" name="state" value=(state); }
                    input type="search" name="search" value=(filter.search) placeholder="Find a job" aria-label="Find a job";
                }
            }
            div #jobs data-live { (job_table(site, &jobs)) }
        }
    })
}

/// Renders the tree of queues. A large tree is shown without its LocalQueues.
fn queue_tree(queues: &[QueueSummary], filter: &Filter) -> Markup {
    let is_shown = |it: &&QueueSummary| queues.len() <= MAX_QUEUES || it.type_ != QueueType::LocalQueue;
    let shown: Vec<_> = queues.iter().filter(is_shown).collect();
    html! {
        h2 { "Queues" }
        @if queues.is_empty() { p.faint { "There are no queues." } } @else {
            div.scroll { table {
                thead { tr { th { "Name" } th.number { "Waiting" } th.number { "Running" } th { "Quota" } } }
                tbody { @for queue in shown.iter().take(MAX_QUEUES) { (queue_row(queue, filter)) } }
            } }
        }
        @if shown.len() > MAX_QUEUES {
            p.faint { "And " (shown.len() - MAX_QUEUES) " more, which " code { "roadstead queues" } " lists." }
        }
    }
}

fn queue_row(queue: &QueueSummary, filter: &Filter) -> Markup {
    let QueueSummary {
        metadata, type_, depth, inactive, waiting, reserving, weighted_share, resources, ..
    } = queue;
    let link = Filter { queue: metadata.name.clone(), ..filter.clone() }.link();
    html! {
        tr.(format!("{type_:?}")) {
            td.name {
                @for _ in 0..MAX_INDENT.min(*depth) { span.indent {} }
                @if *type_ == QueueType::Cohort { (metadata.name) } @else {
                    a href=(link) { @if let Some(namespace) = &metadata.namespace { (namespace) "/" } (metadata.name) }
                }
                span.kind { (format!("{type_:?}")) }
                @if let Some(share) = weighted_share.filter(|share| *share > 0) { span.kind { (display::share(share)) } }
                @if let Some(cause) = inactive { span title=(cause.message) { (badge(&cause.reason, "bad")) } }
            }
            td.number { (waiting) }
            td.number { (reserving) }
            td { @for usage in display::most_relevant(resources) { (bar(&usage, "borrowed")) } }
        }
    }
}

fn fleet(clusters: &[ClusterSummary]) -> Markup {
    html! {
        h2 { "Fleet" }
        @if clusters.is_empty() { p.faint { "There are no worker clusters, so jobs run in this one." } }
        div.scroll {
            @for ClusterSummary { metadata, health, connected, placed, offered, room, .. } in clusters {
                @let is_ready = health.reason == "Ready";
                div.worker {
                    div {
                        strong { (metadata.name) } " "
                        (badge(&health.reason, if is_ready { "good" } else if *connected { "pending" } else { "bad" }))
                        span.kind { (placed) " placed" @if *offered > 0 { ", " (offered) " on offer" } }
                    }
                    @if !is_ready { p.faint { (health.message) } } @else if room.is_none() { p.faint { "It hides its quota." } }
                    @for usage in display::most_relevant(room.iter().flatten()) { (bar(&usage, "by others")) }
                }
            }
        }
    }
}

fn state_tabs(jobs: &JobList, filter: &Filter) -> Markup {
    let tab = |state: Option<JobState>, count: usize| {
        html! {
            a href=(Filter { state, ..filter.clone() }.link()) aria-current=[(state == filter.state).then_some("true")] {
                @match state { Some(state) => (state), None => "All" } " " span.count { (count) }
            }
        }
    };
    html! {
        (tab(None, jobs.states.values().sum()))
        @for state in JobState::ALL.into_iter().filter(|it| jobs.states.contains_key(it) || filter.state == Some(*it)) {
            (tab(Some(state), jobs.states.get(&state).copied().unwrap_or(0)))
        }
        @if !filter.queue.is_empty() {
            a.chip href=(Filter { queue: String::new(), ..filter.clone() }.link()) title="Show all queues" {
                "in " (filter.queue) " ×"
            }
        }
    }
}

fn job_table(site: &Site, JobList { list, .. }: &JobList) -> Markup {
    html! {
        @if list.items.is_empty() { p.faint { "There are no such jobs." } } @else {
            table {
                thead { tr {
                    th { "Job" } th { "Queue" } th { "State" } th.number { "Position" } th { "Cluster" }
                    th.number { "Age" } th.number { "Starts" } th { "Why" }
                } }
                tbody { @for job in &list.items { (job_row(site, job)) } }
            }
        }
        @if let Some(more) = list.metadata.remaining_item_count.filter(|more| *more > 0) {
            p.faint { "And " (more) " more. Search, or choose a queue or a state." }
        }
    }
}

fn job_row(site: &Site, job: &QueuedJob) -> Markup {
    let namespace = job.metadata.namespace.as_deref().unwrap_or_default();
    html! {
        tr {
            td.name {
                a href={ (site.root) "jobs/" (escape(namespace)) "/" (escape(&job.metadata.name)) } {
                    span.faint { (namespace) "/" } (job.job.name)
                }
                span.kind { (job.job.kind) }
            }
            td.name { (job.local_queue) }
            td { (state_badge(job.state)) }
            td.number { @if let Some(position) = job.position { (position) } }
            td.name { (job.cluster.as_deref().unwrap_or_default()) }
            td.number { (display::age(job.metadata.creation_timestamp, Timestamp::now())) }
            td.number title=[job.estimate.as_ref().map(|it| &it.message)] {
                (display::starts(job, Timestamp::now()).unwrap_or_default())
            }
            td.why { @if display::has_specific_reason(job) { (job.message) } }
        }
    }
}
