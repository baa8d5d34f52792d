//! Finding the cluster that a command is for, as kubectl does.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use kube::config::Kubeconfig;
use roadstead_api::validation::{is_dns_label, is_dns_subdomain};
use roadstead_client::{Client, kubeconfig};
use roadstead_model::cluster::Key;
use roadstead_model::spelling::advice;

use crate::visibility_client::{JobRef, VisibilityClient, Within};

pub const REQUEST_DEADLINE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Target {
    /// The kubeconfig to use [default: $KUBECONFIG, or ~/.kube/config].
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Its context to use [default: the current one].
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Act as this user.
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
}

impl Target {
    pub fn of(kubeconfig: Option<PathBuf>, context: Option<String>) -> Self {
        Self { kubeconfig, context, user: None }
    }

    pub async fn connect(&self) -> anyhow::Result<VisibilityClient> {
        let mut config = read(self.kubeconfig.as_deref(), self.context.clone())?;
        config.auth_info.impersonate = self.user.clone().or(config.auth_info.impersonate);
        let server = config.cluster_url.to_string().trim_end_matches('/').into();
        Ok(VisibilityClient {
            client: Client::new(&config, REQUEST_DEADLINE)?.honouring_retry_after(),
            server,
        })
    }
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.into()).ok_or("a namespace is 1 to 63 lower-case letters, digits or '-'")
}

#[derive(clap::Args)]
pub struct Namespaces {
    /// Only what concerns this namespace.
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// All namespaces.
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

impl Namespaces {
    fn chosen(&self) -> Option<Within> {
        self.all_namespaces.then_some(Within::All).or_else(|| self.namespace.clone().map(Within::Namespace))
    }

    pub fn or_own(&self, inquiry: &VisibilityClient) -> Within {
        self.chosen().unwrap_or_else(|| Within::Namespace(inquiry.client.default_namespace().into()))
    }

    pub async fn or_widest(&self, inquiry: &VisibilityClient) -> Within {
        match self.chosen() {
            Some(chosen) => chosen,
            None => inquiry.widest().await,
        }
    }
}

/// One object, in any of the ways in which kubectl takes one.
#[derive(clap::Args)]
pub struct Named {
    /// NAME, KIND/NAME or KIND NAME, such as train or rayjob/tune.
    #[arg(value_name = "NAME", required = true, num_args = 1..=2)]
    words: Vec<String>,
    /// Its namespace [default: that of the context].
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
}

impl Named {
    pub fn resolve(&self, inquiry: &VisibilityClient) -> anyhow::Result<JobRef> {
        let written = self.words.join("/");
        let (kind, name) = match written.split('/').collect::<Vec<_>>()[..] {
            [name] => (None, name),
            [kind, name] => (Some(kind.into()), name),
            _ => bail!("{written:?} is more than a kind and a name: give the namespace with --namespace"),
        };
        ensure!(is_dns_subdomain(name), "{name:?} is not a name: use lower-case letters, digits, '-' or '.'");
        let namespace = self.namespace.as_deref().unwrap_or(inquiry.client.default_namespace());
        Ok(JobRef { key: Key::new(namespace, name), kind })
    }
}

/// With no kubeconfig at all, it is the cluster of the pod in which this runs.
pub fn read(path: Option<&Path>, context: Option<String>) -> anyhow::Result<kube::Config> {
    let name = path.map(|path| format!(" {}", path.display())).unwrap_or_default();
    let unusable = |problem: String| anyhow!("cannot use the kubeconfig{name}: {problem}");
    let found = match path {
        Some(path) => Some(Kubeconfig::read_from(path).map_err(|error| unusable(error.to_string()))?),
        None => kubeconfig::usual().map_err(unusable)?,
    };
    let Some(found) = found else {
        let advice =
            "found no cluster: pass --kubeconfig, set KUBECONFIG, or start one with `roadstead sandbox`";
        return kube::Config::incluster().ok().filter(|_| context.is_none()).context(advice);
    };
    let known = || found.contexts.iter().map(|it| it.name.as_str());
    if let Some(name) = context.as_deref().filter(|name| known().all(|it| it != *name)) {
        let advice = advice(name, known()).unwrap_or("it has none".into());
        return Err(unusable(format!("it has no context {name:?}: {advice}")));
    }
    kubeconfig::settings(found, context).map_err(unusable)
}
