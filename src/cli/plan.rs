//! `roadstead plan`: runs the engine on manifests or on a cluster's state, and prints its decisions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::{PodSetAssignment, TopologyAssignment};
use roadstead_api::visibility::Snapshot;
use roadstead_controller::config_cache::ConfigCache;
use roadstead_controller::multikueue::parse_snapshot;
use roadstead_controller::topology::Topology;
use roadstead_model::cluster::{Key, Kind, Object, Source};
use roadstead_model::devices::Devices;
use roadstead_model::messages::list;
use roadstead_offline::manifests::Manifests;
use roadstead_offline::plan::{Admitted, Explained, Plan, Workers, plan};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::table::Table;
use super::target::{Target, parse_namespace};
use super::{files, parse_time};
use crate::visibility_client::{Scope, VisibilityClient};

#[derive(clap::Args)]
#[command(
    after_help = "To try a change against what a cluster has now:\n  roadstead plan --live --changes -f new-quota.yaml"
)]
pub struct Args {
    /// Files or folders of YAML or JSON, or - for standard input. A later manifest of an object replaces an
    /// earlier one.
    #[arg(short = 'f', long = "filename", value_name = "FILE", required_unless_present = "live", num_args = 1..)]
    files: Vec<PathBuf>,
    /// Start from the cluster's current state, and apply the files on top of it.
    #[arg(long)]
    live: bool,
    /// With --live, show only the jobs whose outcome the files would change.
    #[arg(long, requires = "live", requires = "files")]
    changes: bool,
    /// Read subfolders too.
    #[arg(short = 'R', long)]
    recursive: bool,
    /// The namespace of objects that name none [default: "default", or with --live the context's namespace].
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
    /// The time to plan for, such as 2026-06-01T12:00:00Z [default: now].
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    now: Option<Timestamp>,
    /// The output format.
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
}

pub async fn run(args: Args) -> Result<()> {
    let (mut manifests, mut workers, mut namespace) =
        (Default::default(), Default::default(), "default".to_owned());
    if args.live {
        let api = args.target.connect().await?;
        (manifests, workers) = read_live(&api).await?;
        namespace = api.client.default_namespace().into();
    }
    let now = args.now.unwrap_or_else(Timestamp::now);
    let unchanged = args.changes.then(|| plan(manifests.clone(), workers.clone(), now).0).flatten();
    files::read(&args.files, args.recursive, &args.namespace.unwrap_or(namespace), &mut manifests)?;
    let nothing_read = manifests.objects.is_empty();
    let (plan, problems) = plan(manifests, workers, now);
    files::report(&problems);
    let mut plan = plan.context("no plan was made")?;
    unchanged.inspect(|unchanged| plan.retain_changes(unchanged));
    // Empty input is more often a failed export than a real question.
    ensure!(!nothing_read, "found no queues, Workloads or queued Jobs: is it the right input?");
    let text = match args.output {
        Format::Table => tables(&plan, args.changes),
        Format::Json => format!("{:#}", to_json(&plan)),
        Format::Yaml => serde_saphyr::to_string(&to_json(&plan))?.trim_end().into(),
    };
    super::print(text).context("cannot write the plan")
}

/// The kinds that a plan needs besides `ConfigCache::KINDS`.
const OTHER_KINDS: [Kind; 4] =
    [Kind::MULTIKUEUE_CLUSTER, Kind::JOB_KIND, Kind::POD_PRIORITY, Kind::WORKLOAD_PRIORITY];

/// Reads from a cluster everything that its controller bases decisions on.
async fn read_live(api: &VisibilityClient) -> Result<(Manifests, Workers)> {
    let Snapshot { configuration, job_kinds, workers } = api.snapshot().await?;
    let config: Option<_> =
        serde_json::from_value(configuration).context("cannot read the controller's Configuration")?;
    let mut manifests = Manifests { config: config.unwrap_or_default(), ..Manifests::default() };
    let kinds = job_kinds.iter().map(|job| Kind::dynamic(&job.api_version, &job.kind, &job.plural));
    let queued = |kind| Source { labels: keys::QUEUE_NAME.into(), ..Source::all(kind) };
    let jobs = kinds.filter(|kind| *kind != Kind::POD).map(queued);
    let sources = ConfigCache::KINDS.into_iter().chain(OTHER_KINDS).map(Source::all).chain(jobs);
    for source in
        sources.chain([Source::all(Kind::WORKLOAD)]).chain(Topology::sources()).chain(Devices::sources())
    {
        let has_topology = || manifests.objects.keys().any(|object| object.kind == Kind::TOPOLOGY);
        if Topology::KINDS.contains(&source.kind) && !has_topology() {
            continue;
        }
        let mut items = Vec::new();
        let collect = |object: Object| items.extend(object.read::<Box<RawValue>>());
        match api.client.list(&source, collect).await {
            Ok(_) => {}
            Err(error) if source.optional && error.code() == Some(404) => {}
            Err(error) if source.optional && error.is_denial() => {
                let plural = source.kind.plural;
                manifests.problems.warnings.push(format!("you may not list {plural}, so the plan has none"));
            }
            Err(error) => return Err(api.diagnose(error, &Scope::All).await.into()),
        }
        let (Kind { api_version, name, plural }, items) = (source.kind, serde_json::to_string(&items)?);
        let name = if source.kind == Kind::POD_ON_NODE { Kind::POD.name } else { name };
        let list = format!(r#"{{"apiVersion": {api_version:?}, "kind": "{name}List", "items": {items}}}"#);
        manifests.read(&format!("the cluster's {plural}"), list.as_bytes(), "default");
    }
    let read = |(name, worker): (&String, _)| {
        let parsed =
            parse_snapshot(worker).map_err(|problem| anyhow!("cannot read worker {name:?}: {problem}"));
        Ok((name.clone(), parsed?))
    };
    Ok((manifests, workers.iter().map(read).collect::<Result<_>>()?))
}

fn to_json(plan: &Plan) -> Value {
    let admitted = |Admitted { admission, cluster, checks, .. }: &Admitted| {
        let pod_sets: Value =
            admission.pod_set_assignments.iter().map(|it| (&it.name, pod_set(it))).collect();
        let mut entry = json!({"clusterQueue": admission.cluster_queue, "podSets": pod_sets});
        let checks = Some(checks).filter(|checks| !checks.is_empty());
        json_patch::merge(&mut entry, &json!({"cluster": cluster, "checks": checks}));
        entry
    };
    let explanation =
        |Explained { reason, .. }: &Explained| json!({"reason": reason.reason, "message": reason.message});
    json!({
        "admitted": by_name(&plan.admitted, admitted),
        "preempted": by_name(&plan.preempted, |entry| entry.reason.reason.into()),
        "pending": plan.pending.keys().map(Key::to_string).collect::<Vec<_>>(),
        "explanations": by_name(plan.preempted.iter().chain(&plan.pending), explanation),
    })
}

fn pod_set(PodSetAssignment { count, flavors, topology_assignment, .. }: &PodSetAssignment) -> Value {
    let mut entry = json!({"count": count, "flavors": flavors});
    let mut domains = Vec::from_iter(topology_assignment.iter().flat_map(TopologyAssignment::domains));
    domains.sort_by(|one, other| one.values.cmp(&other.values));
    json_patch::merge(&mut entry, &json!({"domains": topology_assignment.as_ref().and(Some(domains))}));
    entry
}

fn by_name<'a, T: 'a>(
    entries: impl IntoIterator<Item = (&'a Key, &'a T)>,
    value: impl Fn(&T) -> Value,
) -> Value {
    entries.into_iter().map(|(key, entry)| (key.to_string(), value(entry))).collect()
}

fn tables(Plan { admitted, preempted, pending, running }: &Plan, only_changes: bool) -> String {
    let explained = |entries: &BTreeMap<Key, Explained>| {
        let row = |(key, Explained { queue, reason }): (&Key, &Explained)| {
            let queue = queue.as_deref().unwrap_or("-");
            vec![key.to_string(), queue.into(), reason.reason.into(), reason.message.clone()]
        };
        entries.iter().map(row).collect()
    };
    let victims = match preempted.len() {
        0 => "none".into(),
        count => format!("{count} of the {running} with quota"),
    };
    let summary = format!(
        "{}{} would be admitted, {} would wait, and {victims} would be preempted.",
        if only_changes { "Of the jobs that the files affect, " } else { "" },
        admitted.len(),
        pending.len()
    );
    let admitted_rows = admitted.iter().map(|(key, admitted)| admitted_row(key, admitted)).collect();
    let sections = [
        table(["ADMITTED", "CLUSTERQUEUE", "PODS", "FLAVORS", "STARTS"], admitted_rows),
        table(["PREEMPTED", "CLUSTERQUEUE", "REASON", "MESSAGE"], explained(preempted)),
        table(["WAITING", "CLUSTERQUEUE", "REASON", "MESSAGE"], explained(pending)),
        Some(summary),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

fn admitted_row(key: &Key, Admitted { admission, cluster, checks, after_victims }: &Admitted) -> Vec<String> {
    let assignments = &admission.pod_set_assignments;
    let pods: i64 = assignments.iter().filter_map(|entry| entry.count).map(i64::from).sum();
    let flavors: BTreeSet<_> =
        assignments.iter().flat_map(|entry| entry.flavors.values()).map(String::as_str).collect();
    let domains =
        assignments.iter().flat_map(|set| &set.topology_assignment).flat_map(TopologyAssignment::domains);
    let domains: BTreeSet<_> = domains.map(|domain| domain.values.join("/")).collect();
    let conditions = [
        after_victims.then(|| "once others have stopped".to_owned()),
        cluster.as_ref().map(|cluster| format!("on {cluster}")),
        (!domains.is_empty()).then(|| format!("on {}", list(domains.iter(), ", "))),
        (!checks.is_empty()).then(|| format!("after check {}", checks.join(", "))),
    ];
    let starts = conditions.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let or = |text: String, otherwise: &str| if text.is_empty() { otherwise.into() } else { text };
    let flavors = or(Vec::from_iter(flavors).join(","), "-");
    vec![key.to_string(), admission.cluster_queue.clone(), pods.to_string(), flavors, or(starts, "at once")]
}

fn table<const COLUMNS: usize>(header: [&'static str; COLUMNS], rows: Vec<Vec<String>>) -> Option<String> {
    (!rows.is_empty()).then(|| Table::new(header).with_rows(rows).text())
}
