//! `roadstead join` and `roadstead leave`: their arguments, steps and output. The logic is in `crate::join`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use roadstead_api::keys;
use roadstead_client::Client;
use roadstead_model::messages::{counted, list};
use serde_json::{Value, json};

use super::target::{self, REQUEST_DEADLINE};
use super::{cordon, eprint, parse_duration, print, table};
use crate::join::{Cluster, Join, Leave, Options, TOKEN_PLACEHOLDER, TokenTrust, parse_name};
use crate::visibility_client::VisibilityClient;

#[derive(clap::Args)]
struct Contexts {
    /// The kubeconfig context of the cluster that jobs are submitted to.
    manager: String,
    /// The context of the cluster that runs the jobs. It may be the manager's.
    worker: String,
    /// The manager's name for the worker [default: derived from the worker's context].
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// The kubeconfig that has both contexts [default: $KUBECONFIG, or ~/.kube/config].
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(after_help = "For a first job:\n  roadstead join home east --queues\n\n\
                        Running join again adds to the earlier settings. With --prune, it replaces them.")]
pub struct Args {
    #[command(flatten)]
    contexts: Contexts,
    #[command(flatten)]
    options: Options,
    /// How long to wait for the manager to reach the worker.
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    /// Change nothing, and print the objects.
    #[arg(long)]
    dry_run: bool,
    /// The format of the printed objects.
    #[arg(short, long, value_enum, value_name = "FORMAT", requires = "dry_run")]
    output: Option<Format>,
    /// Print the objects of one cluster only.
    #[arg(long, value_enum, value_name = "SIDE", requires = "dry_run")]
    only: Option<Side>,
}

impl Contexts {
    async fn connect(&self, context: &str) -> Result<Cluster> {
        let config = target::load_kubeconfig(self.kubeconfig.as_deref(), Some(context.into()))?;
        let client = Client::new(&config, REQUEST_DEADLINE)?.honouring_retry_after();
        Cluster::connect(context, client, config, |line| drop(print(table::sanitize(&line)))).await
    }

    /// Returns `--name`, or else the last part of the worker's context, which in a cloud is the cluster's name.
    fn worker_name(&self) -> Result<String> {
        let last = self.worker.rsplit(['/', '@']).next().unwrap_or_default().to_lowercase();
        let derived = last.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let invalid = |_| anyhow!("no name can be made of context {:?}: give a --name", self.worker);
        self.name.clone().map_or_else(|| parse_name(derived.trim_matches('-')).map_err(invalid), Ok)
    }
}

pub async fn run(args: Args) -> Result<()> {
    let manager = args.contexts.connect(&args.contexts.manager).await?;
    let worker = args.contexts.connect(&args.contexts.worker).await?;
    let join = Join::prepare(manager, worker, args.contexts.worker_name()?, args.options).await?;
    if args.dry_run {
        return print_manifests(&join, args.output, args.only).await;
    }
    let obsolete = join.apply().await?;
    if let Err(problem) = join.wait_until_connected(args.timeout).await {
        let advice = connection_advice(&join)?;
        bail!("{problem}\n{advice}\nThe objects stay. Run join again to check, or leave to remove them.");
    }
    join.wait_until_renewed(args.timeout).await?;
    join.delete(obsolete).await?;
    print_summary(&join).await
}

#[derive(clap::Args)]
pub struct LeaveArgs {
    #[command(flatten)]
    contexts: Contexts,
    /// First evict the worker's jobs, which are requeued for other workers.
    #[arg(long)]
    drain: bool,
    /// How long to wait for the drain, such as 90s or 10m [default: no limit].
    #[arg(long, requires = "drain", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Change only the manager, as when the worker no longer exists.
    #[arg(long)]
    manager_only: bool,
}

/// Drains a worker if asked to, and then undoes its join.
pub async fn leave(LeaveArgs { contexts, drain, timeout, manager_only }: LeaveArgs) -> Result<()> {
    let manager = contexts.connect(&contexts.manager).await?;
    let advice = |error| anyhow!("{error}\nIf the worker is gone for good, add --manager-only.");
    let worker =
        if manager_only { None } else { Some(contexts.connect(&contexts.worker).await.map_err(advice)?) };
    let leave = Leave { manager, worker, name: contexts.worker_name()? };
    let Leave { manager, name, .. } = &leave;
    let was_joined = leave.is_joined().await?;
    if was_joined {
        let jobs = leave.job_count().await?;
        let advice = "wait, or add --drain, which stops running jobs and queues them again";
        ensure!(drain || jobs == 0, "{name} has {}: {advice}", counted(jobs, "job"));
        // Drain even with no jobs, since one may be placed between the count and the cordon.
        if !leave.is_lost().await? {
            let (client, server) = (manager.client.clone(), manager.config.cluster_url.to_string());
            cordon::annotate(&VisibilityClient { client, server }, name, Some(keys::DRAIN)).await?;
        }
        if leave.job_count().await? > 0 {
            cordon::wait_until_drained(&manager.client, name, timeout).await?;
        }
    }
    leave.apply().await?;
    let manager = &manager.name;
    Ok(print(match was_joined {
        true => format!("\n{name:?} has left {manager:?}."),
        false => {
            format!("{manager:?} has no worker named {name:?}. If join was given a --name, give the same.")
        }
    })?)
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Side {
    Manager,
    Worker,
}

async fn print_manifests(join: &Join, format: Option<Format>, only: Option<Side>) -> Result<()> {
    let sides = [
        (Side::Worker, "worker", &join.worker, join.worker_objects().await?),
        (Side::Manager, "manager", &join.manager, join.manager_objects(None).await?),
    ];
    for (_, role, cluster, objects) in
        sides.into_iter().filter(|(side, ..)| only.is_none_or(|it| it == *side))
    {
        let items: Vec<Value> = objects.into_iter().map(|object| object.manifest).collect();
        if format == Some(Format::Json) {
            print(format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": items})))?;
            continue;
        }
        for item in items {
            let yaml = serde_saphyr::to_string(&item)?;
            print(format!("---\n# For the {role}, {cluster}.\n{}", yaml.trim_end()))?;
        }
    }
    match &join.trust {
        Some(trust) => eprint(authentication_advice(join, trust)?),
        None if only == Some(Side::Worker) => {}
        None => eprint(format!(
            "The manager's Secret has {TOKEN_PLACEHOLDER} where the token goes. Once the worker has its objects, {}.",
            join.token_advice()
        )),
    }
    if join.settings.tunnel.is_some() {
        eprint(
            "The tunnel's Secrets hold its private key, so keep them out of plain Git. Take both from one run.",
        );
    }
    Ok(())
}

fn authentication_advice(Join { worker, .. }: &Join, trust: &TokenTrust) -> Result<String> {
    let entry = serde_saphyr::to_string(&json!({"jwt": [trust.authenticator]}))?;
    Ok(format!("The API server of {worker} needs this in its --authentication-config file:\n\n{entry}"))
}

/// Says what to check if the manager cannot connect to the worker.
fn connection_advice(join: &Join) -> Result<String> {
    Ok(match (&join.trust, &join.settings.tunnel) {
        (Some(trust), _) => authentication_advice(join, trust)?,
        (_, Some(address)) => format!("The worker has to reach the manager's --tunnel-address at {address}."),
        _ => {
            "If the manager knows the worker by another address, give it as --server. If it cannot call the \
              worker at all, use --tunnel."
                .into()
        }
    })
}

async fn print_summary(join @ Join { manager, worker, settings, .. }: &Join) -> Result<()> {
    print(format!(
        "\n{:?} is connected, as worker {:?} of {:?} in fleet {:?}.",
        worker.name, settings.name, manager.name, settings.fleet
    ))?;
    let queues = join.fleet_queues().await?;
    let mut usable = Vec::new();
    for (queue, problem) in &queues {
        match problem {
            Some(why) => eprint(format!(
                "warning: jobs of LocalQueue {queue} cannot go to this worker yet: {why}, or use --queues."
            )),
            None => usable.push(queue),
        }
    }
    if let Some(first) = usable.first() {
        let (all, label, name) = (list(usable.iter(), ", "), keys::QUEUE_NAME, first.name());
        print(format!(
            "The worker takes the jobs of LocalQueue {all}. Give a job the label {label}: {name}."
        ))?;
    }
    let has_queue = |namespace: &str| queues.iter().any(|(queue, _)| queue.namespace() == Some(namespace));
    let without_queue = Vec::from_iter(settings.namespaces.iter().filter(|namespace| !has_queue(namespace)));
    if !without_queue.is_empty() {
        print(format!(
            "No queue of namespace {} sends jobs to this worker yet. Create a LocalQueue in that namespace, for a \
             ClusterQueue that has the fleet's AdmissionCheck.",
            list(without_queue.iter(), ", ")
        ))?;
    }
    Ok(())
}
