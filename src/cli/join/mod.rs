//! `roadstead join` and `roadstead leave`.

mod leave;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Error, anyhow};
use roadstead_api::quantity::Quantity;
use roadstead_api::validation::{is_dns_label, is_dns_subdomain, is_label_value};
use roadstead_client::Client;
use roadstead_model::fleet::read_token_lifetime;
use roadstead_runtime::server::tunnel::is_address;

pub use self::leave::{Leave, leave};
use super::cordon::duration;
use super::target::{self, REQUEST_DEADLINE, namespace};
use super::{say, table};
use crate::join::{Entrance, Joining, Request, Side};

#[derive(clap::Args)]
struct Pair {
    /// The kubeconfig context of the cluster that jobs are submitted to.
    manager: String,
    /// That of the cluster that runs them. It may be the same.
    worker: String,
    /// What the manager calls the worker [default: from its context].
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// The kubeconfig that has both contexts [default: $KUBECONFIG, or ~/.kube/config].
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(after_help = "For a first job:\n  roadstead join home east --queues\n\n\
                        To join again adds to what the earlier join set up. With --prune, it replaces that.")]
pub struct Join {
    #[command(flatten)]
    pair: Pair,
    /// The namespaces whose jobs may go there, with commas between them [default: that of the manager's context].
    #[arg(short, long, value_parser = namespace, value_delimiter = ',')]
    namespace: Vec<String>,
    /// The MultiKueueConfig that the worker is added to [default: fleet].
    #[arg(long, value_parser = name)]
    fleet: Option<String>,
    /// Make a queue on the worker for all the manager's jobs, and one at home if the fleet is new.
    #[arg(long)]
    queues: bool,
    /// The same, and lend only so much, such as cpu=64,memory=256Gi,nvidia.com/gpu=8 [default: all its nodes].
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_parser = quota, value_delimiter = ',')]
    quota: Vec<(String, Quantity)>,
    /// Send all jobs to this LocalQueue of the worker's [default: the one of the same name as at home].
    #[arg(long, value_name = "NAME", value_parser = queue, conflicts_with_all = ["queues", "quota"])]
    local_queue: Option<String>,
    /// Let Secrets follow their jobs, if they have the annotation roadstead.dev/follow: "true".
    #[arg(long)]
    secrets: bool,
    /// Add a suffix to the names of jobs on the worker, so that namesakes there are not in their way.
    #[arg(long)]
    rename_copies: bool,
    /// Do not let the manager read the worker's ClusterQueues, flavors and nodes.
    #[arg(long)]
    hide_room: bool,
    /// Have the worker trust the manager's short-lived tokens, in place of a stored one.
    #[arg(long)]
    trust_tokens: bool,
    /// How long each token lasts that the worker gives the manager, which renews it. 0s is for ever [default: 24h].
    #[arg(long, value_name = "DURATION", value_parser = read_token_lifetime, conflicts_with = "trust_tokens")]
    token_lifetime: Option<Duration>,
    /// Have the worker call the manager at this address, where that listens with --tunnel-address.
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    tunnel: Option<String>,
    /// The worker's API server, as the manager is to call it [default: that of its context].
    #[arg(long, value_name = "URL")]
    server: Option<http::Uri>,
    /// The proxy through which the manager is to call it, or '' for none of its own [default: the manager's HTTPS_PROXY].
    #[arg(long, value_name = "URL", conflicts_with = "tunnel", value_parser = proxy)]
    proxy_url: Option<Proxy>,
    /// The namespace of the two controllers [default: kueue-system].
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    controller_namespace: Option<String>,
    /// Remove the namespaces, rights and queues that an earlier join set up and these flags do not ask for.
    #[arg(long)]
    prune: bool,
    /// How long to wait for the manager to reach the worker.
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    timeout: Duration,
    /// Change nothing, and print the objects.
    #[arg(long)]
    dry_run: bool,
    /// How to print them.
    #[arg(short, long, value_enum, value_name = "FORMAT", requires = "dry_run")]
    output: Option<report::Format>,
    /// Print those of one cluster only.
    #[arg(long, value_enum, value_name = "SIDE", requires = "dry_run")]
    only: Option<report::Only>,
}

fn name(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.into()).ok_or("use 1 to 63 lower-case letters, digits or '-'")
}

fn queue(text: &str) -> Result<String, &'static str> {
    let is_valid = is_dns_subdomain(text) && is_label_value(text);
    is_valid.then(|| text.into()).ok_or("use 1 to 63 lower-case letters, digits, '-' or '.'")
}

fn address(text: &str) -> Result<String, &'static str> {
    is_address(text).then(|| text.into()).ok_or("write a host and a port, such as manager.example.org:9444")
}

fn quota(text: &str) -> Result<(String, Quantity), String> {
    let (resource, amount) = text.split_once('=').ok_or("write each as cpu=64, with commas between them")?;
    let (resource, amount) =
        (resource.trim(), amount.trim().parse::<Quantity>().map_err(|error| error.to_string())?);
    let is_own = ["cpu", "memory", "ephemeral-storage", "pods"].contains(&resource)
        || resource.starts_with("hugepages-");
    match is_own
        || resource
            .split_once('/')
            .is_some_and(|(domain, name)| is_dns_subdomain(domain) && is_label_value(name))
    {
        _ if amount.is_negative() => Err("an amount cannot be negative".into()),
        true => Ok((resource.into(), amount)),
        false => Err("name a resource as pods do, such as cpu, memory or nvidia.com/gpu".into()),
    }
}

/// An alias, since clap would take `Option<Option<_>>` for a flag whose value may be left out.
type Proxy = Option<http::Uri>;

fn proxy(url: &str) -> Result<Proxy, &'static str> {
    let has_scheme = |it: &http::Uri| matches!(it.scheme_str(), Some("http" | "https" | "socks5"));
    let parsed = || url.parse().ok().filter(has_scheme).ok_or("start it with http://, https:// or socks5://");
    (!url.is_empty()).then(parsed).transpose()
}

impl Pair {
    async fn open(&self, context: &str) -> anyhow::Result<Side> {
        let config = target::read(self.kubeconfig.as_deref(), Some(context.into()))?;
        let client = Client::new(&config, REQUEST_DEADLINE)?.honouring_retry_after();
        Side::open(context, client, config).await.map_err(Error::msg)
    }

    /// A cloud's contexts have long names, which end in that of the cluster.
    fn name(&self) -> anyhow::Result<String> {
        let last = self.worker.rsplit(['/', '@']).next().unwrap_or_default().to_lowercase();
        let derived = last.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let unfit = |_| anyhow!("no name can be made of context {:?}: give a --name", self.worker);
        self.name.clone().map_or_else(|| name(derived.trim_matches('-')).map_err(unfit), Ok)
    }
}

fn progress(line: String) {
    drop(say(table::printable(&line)));
}

impl Join {
    fn request(&self) -> Request {
        let new = (self.queues || !self.quota.is_empty())
            .then(|| Entrance::New(self.quota.iter().cloned().collect()));
        Request {
            fleet: self.fleet.clone(),
            namespaces: self.namespace.iter().cloned().collect(),
            system_namespace: self.controller_namespace.clone(),
            entrance: self.local_queue.clone().map(Entrance::Existing).or(new),
            secrets: self.secrets,
            hide_room: self.hide_room,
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

pub async fn join(args: Join) -> anyhow::Result<()> {
    let (manager, worker) =
        (args.pair.open(&args.pair.manager).await?, args.pair.open(&args.pair.worker).await?);
    let joining =
        Joining::prepare(manager, worker, args.pair.name()?, args.request()).await.map_err(Error::msg)?;
    if args.dry_run {
        return report::manifests(&joining, args.output, args.only).await;
    }
    let leftovers = joining.carry_out(&progress).await.map_err(Error::msg)?;
    report::until_connected(&joining, args.timeout).await?;
    joining.until_renewed(args.timeout).await.map_err(Error::msg)?;
    joining.remove(leftovers, &progress).await.map_err(Error::msg)?;
    report::outcome(&joining).await
}
