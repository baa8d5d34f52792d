//! The flags that say how two clusters are joined. The doc comments on the fields are the `--help` texts.

use std::time::Duration;

use roadstead_api::quantity::Quantity;
use roadstead_api::validation::{is_dns_label, is_dns_subdomain, is_label_value};
use roadstead_model::fleet::read_token_lifetime;
use roadstead_runtime::server::tunnel::is_address;

use crate::cli::parse_namespace;

#[derive(Default, clap::Args)]
pub struct Options {
    /// The namespaces whose jobs may run on the worker, separated by commas [default: the namespace of the manager's
    /// context].
    #[arg(short, long, value_parser = parse_namespace, value_delimiter = ',')]
    pub namespace: Vec<String>,
    /// The MultiKueueConfig that the worker is added to [default: fleet].
    #[arg(long, value_parser = parse_name)]
    pub fleet: Option<String>,
    /// Create a queue on the worker for all the manager's jobs, and a queue on the manager if the fleet is new.
    #[arg(long)]
    pub queues: bool,
    /// Like --queues, with this quota, such as cpu=64,memory=256Gi,nvidia.com/gpu=8 [default: all the worker's nodes].
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_parser = parse_quota, value_delimiter = ',')]
    pub quota: Vec<(String, Quantity)>,
    /// Send all jobs to this LocalQueue on the worker [default: the one with the same name as on the manager].
    #[arg(long, value_name = "NAME", value_parser = parse_queue, conflicts_with_all = ["queues", "quota"])]
    pub local_queue: Option<String>,
    /// Copy the Secrets that jobs use to the worker, if they have the annotation roadstead.dev/follow: "true".
    #[arg(long)]
    pub secrets: bool,
    /// Add a suffix to the names of jobs on the worker, so that they cannot clash with the worker's own jobs.
    #[arg(long)]
    pub rename_copies: bool,
    /// Do not let the manager read the worker's ClusterQueues, flavors and nodes.
    #[arg(long)]
    pub hide_room: bool,
    /// Have the worker trust the manager's own short-lived tokens, instead of storing a token of the worker's.
    #[arg(long)]
    pub trust_tokens: bool,
    /// The lifetime of the manager's token for the worker, which the manager renews. 0s never expires [default: 24h].
    #[arg(long, value_name = "DURATION", value_parser = read_token_lifetime, conflicts_with = "trust_tokens")]
    pub token_lifetime: Option<Duration>,
    /// Have the worker connect to the manager at this address, where the manager listens with --tunnel-address.
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    pub tunnel: Option<String>,
    /// The address at which the manager reaches the worker's API server [default: the one in the worker's context].
    #[arg(long, value_name = "URL")]
    pub server: Option<http::Uri>,
    /// The proxy through which the manager reaches the worker, or '' to unset it [default: the manager's HTTPS_PROXY].
    #[arg(long, value_name = "URL", conflicts_with = "tunnel", value_parser = parse_proxy)]
    pub proxy_url: Option<Proxy>,
    /// The controller's namespace, in both clusters [default: kueue-system].
    #[arg(long, value_name = "NAME", value_parser = parse_namespace)]
    pub controller_namespace: Option<String>,
    /// Remove the namespaces, permissions and queues that an earlier join set up and these flags do not ask for.
    #[arg(long)]
    pub prune: bool,
}

pub fn parse_name(text: &str) -> Result<String, &'static str> {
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
