//! `roadstead jobs`: lists queued jobs, by state and then by position.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use roadstead_api::visibility::{JobState, QueuedJob};
use roadstead_model::cluster::Kind;
use roadstead_model::spelling::nearest;

use super::{Page, Printing, items, or_dash, style_of};
use crate::cli::table::Table;
use crate::cli::target::{Namespaces, Target};
use crate::visibility_client::{Failure, JobQuery, Scope, VisibilityClient, display};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    namespaces: Namespaces,
    /// Show only jobs with these labels, such as experiment=7.
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    selector: String,
    /// Show only jobs in these states.
    #[arg(long, value_name = "STATE,...", value_delimiter = ',', ignore_case = true, value_parser = state_parser())]
    state: Vec<JobState>,
    /// Show only jobs in this LocalQueue or ClusterQueue.
    #[arg(short, long, value_name = "NAME", default_value = "", hide_default_value = true)]
    queue: String,
    /// Show only jobs on this worker cluster.
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    on: String,
    /// Show only this user's jobs.
    #[arg(short, long, value_name = "NAME", default_value = "", hide_default_value = true)]
    user: String,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    target: Target,
}

fn state_parser() -> impl TypedValueParser<Value = JobState> {
    let names = ["waiting", "held", "starting", "running", "stopping", "failed", "succeeded"];
    PossibleValuesParser::new(names).try_map(|name| {
        JobState::ALL.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(&name)).ok_or("no such state")
    })
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Args { namespaces, selector, state, queue, on, user, printing, target } = args;
    let api = target.connect().await?;
    let scope = namespaces.or_default_namespace(&api);
    let query = JobQuery { labels: selector, states: state, queue, cluster: on, user, ..JobQuery::default() };
    let fetch = async || {
        let mut jobs = api.all_jobs(&scope, &query).await?;
        jobs.sort_by(|one, other| sort_key(one).cmp(&sort_key(other)));
        let advice = if jobs.is_empty() { suggest_name(&api, &scope, &query).await? } else { None };
        Ok((jobs, advice.map(|meant| format!(" Did you mean {meant:?}?")).unwrap_or_default()))
    };
    let page = |(jobs, advice): &(Vec<_>, String), wide| match &scope {
        _ if !jobs.is_empty() => Page::Table(table(jobs, scope == Scope::All, wide)),
        Scope::Namespace(name) => Page::Empty(format!("No jobs found in namespace {name}.{advice}")),
        Scope::All => Page::Empty(format!("No jobs found.{advice}")),
    };
    printing.show(fetch, |(jobs, _)| items(jobs), page).await
}

fn sort_key(job: &QueuedJob) -> impl Ord {
    let position =
        job.position.map_or((true, None, 0), |position| (false, job.cluster_queue.as_ref(), position));
    (job.state, position, job.metadata.creation_timestamp, &job.metadata.namespace, &job.job.name)
}

/// Returns the name that was probably meant, if the queue, the worker or the namespace does not exist.
async fn suggest_name(
    api: &VisibilityClient,
    scope: &Scope,
    query: &JobQuery,
) -> Result<Option<String>, Failure> {
    let (name, known) = if !query.queue.is_empty() {
        (&query.queue, api.queues(scope, "").await?.into_iter().map(|it| it.metadata.name).collect())
    } else if !query.cluster.is_empty() {
        (&query.cluster, api.clusters(scope, "").await?.into_iter().map(|it| it.metadata.name).collect())
    } else if let Scope::Namespace(name) = scope {
        (name, api.client.list_names(Kind::NAMESPACE, None).await.unwrap_or_default())
    } else {
        return Ok(None);
    };
    Ok(nearest(name, known.iter().map(String::as_str)).filter(|meant| meant != name).map(String::from))
}

fn table(jobs: &[QueuedJob], with_namespace: bool, wide: bool) -> Table {
    let columns = ["NAME", "KIND", "QUEUE", "STATE", "POSITION", "CLUSTER", "AGE", "STARTS", "REASON"];
    let wide_columns =
        ["USER", "CLUSTERQUEUE", "PRIORITY", "REQUESTS", "BASIS", "MESSAGE"].into_iter().filter(|_| wide);
    let mut table =
        Table::new(with_namespace.then_some("NAMESPACE").into_iter().chain(columns).chain(wide_columns));
    let now = Timestamp::now();
    for job in jobs {
        let mut cells = Vec::from_iter(with_namespace.then(|| or_dash(job.metadata.namespace.as_ref())));
        cells.extend([
            job.job.name.clone(),
            job.job.kind.clone(),
            or_dash(Some(&job.local_queue)),
            job.state.to_string(),
            or_dash(job.position),
            or_dash(job.cluster.as_ref()),
            display::age(job.metadata.creation_timestamp, now),
            or_dash(display::starts(job, now)),
            or_dash(display::has_specific_reason(job).then_some(&job.reason)),
        ]);
        if wide {
            let requests = or_dash(Some(display::requests(&job.requests)));
            cells.extend([
                or_dash(job.user.as_ref()),
                or_dash(job.cluster_queue.as_ref()),
                job.priority.to_string(),
                requests,
                or_dash(job.estimate.as_ref().map(|it| &it.reason)),
                job.message.clone(),
            ]);
        }
        table.row(cells).highlight(&format!(" {} ", job.state), style_of(job.state));
    }
    table
}
