//! Finding the cluster that a command is for, as kubectl does.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::cluster::Client;

const REQUEST_DEADLINE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Target {
    /// The kubeconfig to use [default: $KUBECONFIG, or ~/.kube/config].
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Its context to use [default: the current one].
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Target {
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let config = read(self.kubeconfig.as_deref(), self.context.clone()).await?;
        Ok(Client::new(&config, REQUEST_DEADLINE)?)
    }
}

pub async fn read(path: Option<&Path>, context: Option<String>) -> anyhow::Result<kube::Config> {
    if path.is_none() && context.is_none() {
        let advice =
            "found no cluster: pass --kubeconfig, set KUBECONFIG, or start one with `roadstead sandbox`";
        return kube::Config::infer().await.map_err(|_| anyhow!(advice));
    }
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let config = async {
        let kubeconfig = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
        kube::Config::from_custom_kubeconfig(kubeconfig, &options).await
    };
    let name = path.map(|path| format!(" {}", path.display())).unwrap_or_default();
    config.await.map_err(|error| anyhow!("cannot use the kubeconfig{name}: {error}"))
}
