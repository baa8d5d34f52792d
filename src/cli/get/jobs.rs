//! `roadstead jobs`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use roadstead_api::visibility::{JobState, QueuedJob};
use roadstead_model::cluster::Kind;
use roadstead_model::spelling::nearest;

use super::{Page, Printing, items, or_dash, style_of};
use crate::cli::table::Table;
use crate::cli::target::{Namespaces, Target};
use crate::visibility_client::{Failure, JobQuery, VisibilityClient, Within, shown};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    namespaces: Namespaces,
    /// Only the jobs with these labels, such as experiment=7.
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    selector: String,
    /// Only those in these states.
    #[arg(long, value_name = "STATE,...", value_delimiter = ',', ignore_case = true, value_parser = states())]
    state: Vec<JobState>,
    /// Only those in this LocalQueue or ClusterQueue.
    #[arg(short, long, value_name = "NAME", default_value = "", hide_default_value = true)]
    queue: String,
    /// Only those on this worker cluster.
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    on: String,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    target: Target,
}

fn states() -> impl TypedValueParser<Value = JobState> {
    let names = ["waiting", "held", "starting", "running", "stopping", "failed", "succeeded"];
    PossibleValuesParser::new(names).try_map(|name| {
        JobState::ALL.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(&name)).ok_or("no such state")
    })
}

pub async fn run(
    Args { namespaces, selector, state, queue, on, printing, target }: Args,
) -> anyhow::Result<()> {
    let inquiry = target.connect().await?;
    let within = namespaces.or_own(&inquiry);
    let query = JobQuery { labels: selector, states: state, queue, cluster: on, ..JobQuery::default() };
    let fetch = async || {
        let mut jobs = inquiry.all_jobs(&within, &query).await?;
        jobs.sort_by(|one, other| rank(one).cmp(&rank(other)));
        let advice = if jobs.is_empty() { mistyped(&inquiry, &within, &query).await? } else { None };
        Ok((jobs, advice.map(|meant| format!(" Did you mean {meant:?}?")).unwrap_or_default()))
    };
    let page = |(jobs, advice): &(Vec<_>, String), wide| match &within {
        _ if !jobs.is_empty() => Page::Table(table(jobs, within == Within::All, wide)),
        Within::Namespace(name) => Page::Empty(format!("No jobs found in namespace {name}.{advice}")),
        Within::All => Page::Empty(format!("No jobs found.{advice}")),
    };
    printing.show(fetch, |(jobs, _)| items(jobs), page).await
}

fn rank(job: &QueuedJob) -> impl Ord {
    let line = job.position.map_or((true, None, 0), |position| (false, job.cluster_queue.as_ref(), position));
    (job.state, line, job.metadata.creation_timestamp, &job.metadata.namespace, &job.job.name)
}

/// The name that was probably meant, if a queue, a worker or the namespace is not known.
async fn mistyped(
    inquiry: &VisibilityClient,
    within: &Within,
    query: &JobQuery,
) -> Result<Option<String>, Failure> {
    let other = |name: &str, known: Vec<String>| {
        nearest(name, known.iter().map(String::as_str)).filter(|meant| *meant != name).map(String::from)
    };
    Ok(if !query.queue.is_empty() {
        other(
            &query.queue,
            inquiry.queues(within, "").await?.into_iter().map(|it| it.metadata.name).collect(),
        )
    } else if !query.cluster.is_empty() {
        other(
            &query.cluster,
            inquiry.clusters(within, "").await?.into_iter().map(|it| it.metadata.name).collect(),
        )
    } else if let Within::Namespace(name) = within {
        other(name, inquiry.client.names(Kind::NAMESPACE, None).await.unwrap_or_default())
    } else {
        None
    })
}

fn table(jobs: &[QueuedJob], with_namespace: bool, wide: bool) -> Table {
    let usual = ["NAME", "KIND", "QUEUE", "STATE", "POSITION", "CLUSTER", "AGE", "STARTS", "REASON"];
    let more = ["CLUSTERQUEUE", "PRIORITY", "REQUESTS", "BASIS", "MESSAGE"].into_iter().filter(|_| wide);
    let (mut table, now) = (
        Table::new(with_namespace.then_some("NAMESPACE").into_iter().chain(usual).chain(more)),
        Timestamp::now(),
    );
    for job in jobs {
        let mut cells = Vec::from_iter(with_namespace.then(|| or_dash(job.metadata.namespace.as_ref())));
        cells.extend([
            job.job.name.clone(),
            job.job.kind.clone(),
            or_dash(Some(&job.local_queue)),
            job.state.to_string(),
            or_dash(job.position),
            or_dash(job.cluster.as_ref()),
            shown::age(job.metadata.creation_timestamp, now),
            or_dash(shown::starts(job, now)),
            or_dash(shown::has_telling_reason(job).then_some(&job.reason)),
        ]);
        if wide {
            let requests = or_dash(Some(shown::requests(&job.requests)));
            cells.extend([
                or_dash(job.cluster_queue.as_ref()),
                job.priority.to_string(),
                requests,
                or_dash(job.estimate.as_ref().map(|it| &it.reason)),
                job.message.clone(),
            ]);
        }
        table.row(cells).accent(&format!(" {} ", job.state), style_of(job.state));
    }
    table
}
