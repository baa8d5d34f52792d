//! `roadstead join`, and the arguments that it shares with `roadstead leave`.

pub mod leave;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use roadstead_api::quantity::Quantity;
use roadstead_api::validation::{is_dns_label, is_dns_subdomain, is_label_value};
use roadstead_client::Client;
use roadstead_model::fleet::read_token_lifetime;
use roadstead_runtime::server::tunnel::is_address;

use super::target::{self, REQUEST_DEADLINE, parse_namespace};
use super::{parse_duration, print, table};
use crate::join::{Cluster, Join, Options, RemoteQueue};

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
    /// The namespaces whose jobs may run on the worker, separated by commas [default: the namespace of the manager's
    /// context].
    #[arg(short, long, value_parser = parse_namespace, value_delimiter = ',')]
    namespace: Vec<String>,
    /// The MultiKueueConfig that the worker is added to [default: fleet].
    #[arg(long, value_parser = parse_name)]
    fleet: Option<String>,
    /// Create a queue on the worker for all the manager's jobs, and a queue on the manager if the fleet is new.
    #[arg(long)]
    queues: bool,
    /// Like --queues, with this quota, such as cpu=64,memory=256Gi,nvidia.com/gpu=8 [default: all the worker's nodes].
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_parser = parse_quota, value_delimiter = ',')]
    quota: Vec<(String, Quantity)>,
    /// Send all jobs to this LocalQueue on the worker [default: the one with the same name as on the manager].
    #[arg(long, value_name = "NAME", value_parser = parse_queue, conflicts_with_all = ["queues", "quota"])]
    local_queue: Option<String>,
    /// Copy the Secrets that jobs use to the worker, if they have the annotation roadstead.dev/follow: "true".
    #[arg(long)]
    secrets: bool,
    /// Add a suffix to the names of jobs on the worker, so that they cannot clash with the worker's own jobs.
    #[arg(long)]
    rename_copies: bool,
    /// Do not let the manager read the worker's ClusterQueues, flavors and nodes.
    #[arg(long)]
    hide_room: bool,
    /// Have the worker trust the manager's own short-lived tokens, instead of storing a token of the worker's.
    #[arg(long)]
    trust_tokens: bool,
    /// The lifetime of the manager's token for the worker, which the manager renews. 0s never expires [default: 24h].
    #[arg(long, value_name = "DURATION", value_parser = read_token_lifetime, conflicts_with = "trust_tokens")]
    token_lifetime: Option<Duration>,
    /// Have the worker connect to the manager at this address, where the manager listens with --tunnel-address.
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    tunnel: Option<String>,
    /// The address at which the manager reaches the worker's API server [default: the one in the worker's context].
    #[arg(long, value_name = "URL")]
    server: Option<http::Uri>,
    /// The proxy through which the manager reaches the worker, or '' to unset it [default: the manager's HTTPS_PROXY].
    #[arg(long, value_name = "URL", conflicts_with = "tunnel", value_parser = parse_proxy)]
    proxy_url: Option<Proxy>,
    /// The controller's namespace, in both clusters [default: kueue-system].
    #[arg(long, value_name = "NAME", value_parser = parse_namespace)]
    controller_namespace: Option<String>,
    /// Remove the namespaces, permissions and queues that an earlier join set up and these flags do not ask for.
    #[arg(long)]
    prune: bool,
    /// How long to wait for the manager to reach the worker.
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    /// Change nothing, and print the objects.
    #[arg(long)]
    dry_run: bool,
    /// The format of the printed objects.
    #[arg(short, long, value_enum, value_name = "FORMAT", requires = "dry_run")]
    output: Option<report::Format>,
    /// Print the objects of one cluster only.
    #[arg(long, value_enum, value_name = "SIDE", requires = "dry_run")]
    only: Option<report::Side>,
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.into()).ok_or("use 1 to 63 lower-case letters, digits or '-'")
}

fn parse_queue(text: &str) -> Result<String, &'static str> {
    let is_valid = is_dns_subdomain(text) && is_label_value(text);
    is_valid.then(|| text.into()).ok_or("use 1 to 63 lower-case letters, digits, '-' or '.'")
}

fn parse_address(text: &str) -> Result<String, &'static str> {
    is_address(text).then(|| text.into()).ok_or("write a host and a port, such as manager.example.org:9444")
}

fn parse_quota(text: &str) -> Result<(String, Quantity), String> {
    let (resource, amount) = text.split_once('=').ok_or("write each as cpu=64, with commas between them")?;
    let resource = resource.trim();
    let amount = amount.trim().parse::<Quantity>().map_err(|error| error.to_string())?;
    let is_standard = ["cpu", "memory", "ephemeral-storage", "pods"].contains(&resource)
        || resource.starts_with("hugepages-");
    let is_extended = |(domain, name)| is_dns_subdomain(domain) && is_label_value(name);
    if amount.is_negative() {
        Err("an amount cannot be negative".into())
    } else if is_standard || resource.split_once('/').is_some_and(is_extended) {
        Ok((resource.into(), amount))
    } else {
        Err("name a resource as pods do, such as cpu, memory or nvidia.com/gpu".into())
    }
}

/// An alias, since clap would take `Option<Option<_>>` for a flag whose value may be left out.
type Proxy = Option<http::Uri>;

fn parse_proxy(url: &str) -> Result<Proxy, &'static str> {
    let has_scheme = |it: &http::Uri| matches!(it.scheme_str(), Some("http" | "https" | "socks5"));
    let parsed = || url.parse().ok().filter(has_scheme).ok_or("start it with http://, https:// or socks5://");
    (!url.is_empty()).then(parsed).transpose()
}

impl Contexts {
    async fn connect(&self, context: &str) -> Result<Cluster> {
        let config = target::load_kubeconfig(self.kubeconfig.as_deref(), Some(context.into()))?;
        let client = Client::new(&config, REQUEST_DEADLINE)?.honouring_retry_after();
        Cluster::connect(context, client, config).await
    }

    /// Returns `--name`, or else the last part of the worker's context, which in a cloud is the cluster's name.
    fn worker_name(&self) -> Result<String> {
        let last = self.worker.rsplit(['/', '@']).next().unwrap_or_default().to_lowercase();
        let derived = last.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let invalid = |_| anyhow!("no name can be made of context {:?}: give a --name", self.worker);
        self.name.clone().map_or_else(|| parse_name(derived.trim_matches('-')).map_err(invalid), Ok)
    }
}

fn progress(line: String) {
    drop(print(table::sanitize(&line)));
}

impl Args {
    fn options(&self) -> Options {
        let new = (self.queues || !self.quota.is_empty())
            .then(|| RemoteQueue::New(self.quota.iter().cloned().collect()));
        Options {
            fleet: self.fleet.clone(),
            namespaces: self.namespace.iter().cloned().collect(),
            system_namespace: self.controller_namespace.clone(),
            remote_queue: self.local_queue.clone().map(RemoteQueue::Existing).or(new),
            secrets: self.secrets,
            hide_capacity: self.hide_room,
            rename_copies: self.rename_copies,
            trust_tokens: self.trust_tokens,
            token_lifetime: self.token_lifetime,
            tunnel: self.tunnel.clone(),
            server: self.server.clone(),
            proxy_url: self.proxy_url.clone(),
            prune: self.prune,
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let manager = args.contexts.connect(&args.contexts.manager).await?;
    let worker = args.contexts.connect(&args.contexts.worker).await?;
    let join = Join::prepare(manager, worker, args.contexts.worker_name()?, args.options()).await?;
    if args.dry_run {
        return report::print_manifests(&join, args.output, args.only).await;
    }
    let obsolete = join.apply(&progress).await?;
    if let Err(problem) = join.wait_until_connected(args.timeout).await {
        let advice = report::connection_advice(&join)?;
        bail!("{problem}\n{advice}\nThe objects stay. Run join again to check, or leave to remove them.");
    }
    join.wait_until_renewed(args.timeout).await?;
    join.delete(obsolete, &progress).await?;
    report::print_summary(&join).await
}
