//! The arguments that choose a cluster, a namespace and an object, which work as kubectl's do.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::config::Kubeconfig;
use roadstead_api::validation::{is_dns_label, is_dns_subdomain};
use roadstead_client::{Client, kubeconfig};
use roadstead_model::cluster::Key;
use roadstead_model::spelling::suggestion;

use crate::visibility_client::{JobRef, Scope, VisibilityClient};

pub const REQUEST_DEADLINE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Target {
    /// The kubeconfig to use [default: $KUBECONFIG, or ~/.kube/config].
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use [default: the current context].
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Impersonate this user.
    #[arg(long = "as", value_name = "USER")]
    impersonate: Option<String>,
}

impl Target {
    pub fn new(kubeconfig: Option<PathBuf>, context: Option<String>) -> Self {
        Self { kubeconfig, context, impersonate: None }
    }

    pub async fn connect(&self) -> Result<VisibilityClient> {
        let mut config = load_kubeconfig(self.kubeconfig.as_deref(), self.context.clone())?;
        config.auth_info.impersonate = self.impersonate.clone().or(config.auth_info.impersonate);
        let server = config.cluster_url.to_string().trim_end_matches('/').into();
        let client = Client::new(&config, REQUEST_DEADLINE)?.honouring_retry_after();
        Ok(VisibilityClient { client, server })
    }
}

pub fn parse_namespace(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.into()).ok_or("a namespace is 1 to 63 lower-case letters, digits or '-'")
}

#[derive(clap::Args)]
pub struct Namespaces {
    /// Show only this namespace.
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
    /// Show all namespaces.
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

impl Namespaces {
    fn explicit(&self) -> Option<Scope> {
        self.all_namespaces.then_some(Scope::All).or_else(|| self.namespace.clone().map(Scope::Namespace))
    }

    pub fn or_default_namespace(&self, api: &VisibilityClient) -> Scope {
        self.explicit().unwrap_or_else(|| Scope::Namespace(api.client.default_namespace().into()))
    }

    pub async fn or_all_visible(&self, api: &VisibilityClient) -> Scope {
        match self.explicit() {
            Some(explicit) => explicit,
            None => api.widest_scope().await,
        }
    }
}

/// The name of one object, in any form that kubectl accepts.
#[derive(clap::Args)]
pub struct ObjectName {
    /// NAME, KIND/NAME or KIND NAME, such as train or rayjob/tune.
    #[arg(value_name = "NAME", required = true, num_args = 1..=2)]
    words: Vec<String>,
    /// The object's namespace [default: the context's namespace].
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
}

impl ObjectName {
    pub fn resolve(&self, api: &VisibilityClient) -> Result<JobRef> {
        parse_name(&self.words, self.namespace.as_deref().unwrap_or(api.client.default_namespace()))
    }
}

pub fn parse_name(words: &[String], namespace: &str) -> Result<JobRef> {
    let joined = words.join("/");
    let (kind, name) = match joined.split('/').collect::<Vec<_>>()[..] {
        [name] => (None, name),
        [kind, name] => (Some(kind.into()), name),
        _ => bail!("{joined:?} is more than a kind and a name: give the namespace with --namespace"),
    };
    ensure!(is_dns_subdomain(name), "{name:?} is not a name: use lower-case letters, digits, '-' or '.'");
    Ok(JobRef { key: Key::new(namespace, name), kind })
}

/// Loads the settings for a context. With no kubeconfig at all, returns those of the pod's own cluster.
pub fn load_kubeconfig(path: Option<&Path>, context: Option<String>) -> Result<kube::Config> {
    let name = path.map(|path| format!(" {}", path.display())).unwrap_or_default();
    let unusable = |problem: String| anyhow!("cannot use the kubeconfig{name}: {problem}");
    let file = match path {
        Some(path) => Some(Kubeconfig::read_from(path).map_err(|error| unusable(error.to_string()))?),
        None => kubeconfig::load_default().map_err(unusable)?,
    };
    let Some(file) = file else {
        let advice =
            "found no cluster: pass --kubeconfig, set KUBECONFIG, or start one with `roadstead sandbox`";
        return kube::Config::incluster().ok().filter(|_| context.is_none()).context(advice);
    };
    let known = || file.contexts.iter().map(|it| it.name.as_str());
    if let Some(name) = context.as_deref().filter(|name| known().all(|it| it != *name)) {
        let advice = suggestion(name, known()).unwrap_or("it has none".into());
        return Err(unusable(format!("it has no context {name:?}: {advice}")));
    }
    kubeconfig::client_config(file, context).map_err(unusable)
}
