//! From a kubeconfig to the settings of a client, where kube alone would differ from kubectl.

use std::env;

use futures::FutureExt;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::environment_proxy;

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
    let servers = kubeconfig.clusters.iter_mut().filter_map(|it| it.cluster.as_mut()?.server.as_mut());
    servers.filter(|server| !server.contains("://")).for_each(|server| server.insert_str(0, "https://"));
    let name = context.as_ref().or(kubeconfig.current_context.as_ref());
    let chosen =
        kubeconfig.contexts.iter().find(|it| Some(&it.name) == name).and_then(|it| it.context.as_ref());
    let cluster = chosen.and_then(|chosen| kubeconfig.clusters.iter().find(|it| it.name == chosen.cluster));
    let own_proxy = cluster.and_then(|it| it.cluster.as_ref()?.proxy_url.as_ref());
    let has_own_proxy = own_proxy.is_some_and(|url| !url.is_empty());
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let read = kube::Config::from_custom_kubeconfig(kubeconfig, &options).now_or_never();
    let mut config = read.ok_or("it is not self-contained")?.map_err(|error| error.to_string())?;
    if !has_own_proxy {
        config.proxy_url = environment_proxy(&config.cluster_url);
    }
    Ok(config)
}

/// kube would send the newline that ends a token file which a person has written. Such a file is read only once.
pub(super) fn with_trimmed_token(config: &kube::Config) -> kube::Config {
    let mut config = config.clone();
    let written = config.auth_info.token_file.as_ref().and_then(|path| std::fs::read_to_string(path).ok());
    if let Some(written) = written.filter(|it| it.trim() != it) {
        config.auth_info.token = Some(written.trim().into());
    }
    config
}

/// What to add to the error of a config's credential plug-in, if it has one.
pub(super) fn plugin_advice(config: &kube::Config) -> String {
    let Some(plugin) = &config.auth_info.exec else { return String::new() };
    let [command, hint] = [&plugin.command, &plugin.install_hint].map(|it| it.as_deref().unwrap_or_default());
    format!(". Try running {command:?} yourself. {hint}").trim_end().into()
}
