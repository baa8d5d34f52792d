//! From a kubeconfig to the settings of a client, where kube alone would differ from kubectl.

use std::env;

use futures::FutureExt;
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::environment_proxy;

/// The files of `$KUBECONFIG` that exist, merged, or else `~/.kube/config`. It is `None` if there is no such file.
pub fn usual() -> Result<Option<Kubeconfig>, String> {
    let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let paths = match listed {
        Some(list) => Vec::from_iter(env::split_paths(&list)),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    let mut merged: Option<Kubeconfig> = None;
    for path in paths.iter().filter(|path| path.exists()) {
        let unusable = |error| format!("{}: {error}", path.display());
        let mut next = Kubeconfig::read_from(path).map_err(unusable)?;
        next.current_context.take_if(|name| name.is_empty());
        merged = Some(merged.unwrap_or_default().merge(next).map_err(unusable)?);
    }
    Ok(merged)
}

/// For one context, or else the current one.
pub fn settings(mut kubeconfig: Kubeconfig, context: Option<String>) -> Result<kube::Config, String> {
    let name = context.as_ref().or(kubeconfig.current_context.as_ref());
    let chosen =
        kubeconfig.contexts.iter().find(|it| Some(&it.name) == name).and_then(|it| it.context.as_ref());
    let cluster =
        chosen.and_then(|chosen| kubeconfig.clusters.iter_mut().find(|it| it.name == chosen.cluster));
    let mut has_own_proxy = false;
    if let Some(cluster) = cluster.and_then(|it| it.cluster.as_mut()) {
        has_own_proxy = cluster.proxy_url.as_ref().is_some_and(|url| !url.is_empty());
        cluster
            .server
            .iter_mut()
            .filter(|it| !it.contains("://"))
            .for_each(|it| it.insert_str(0, "https://"));
    }
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let read = kube::Config::from_custom_kubeconfig(kubeconfig, &options).now_or_never();
    let mut config = read.ok_or("it is not self-contained")?.map_err(|error| error.to_string())?;
    if !has_own_proxy {
        config.proxy_url = environment_proxy(&config.cluster_url);
    }
    Ok(config)
}
