//! Turns a kubeconfig into a client's configuration, and works around the `kube` crate's differences from kubectl.

use std::env;

use futures::FutureExt;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::environment_proxy;

/// Merges the files of `$KUBECONFIG` that exist, or else reads `~/.kube/config`. Returns `None` if there is no file.
pub fn load_default() -> Result<Option<Kubeconfig>, String> {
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

/// Returns the client configuration for `context`, or else for the current context.
pub fn client_config(mut kubeconfig: Kubeconfig, context: Option<String>) -> Result<kube::Config, String> {
    let servers = kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()?.server.as_mut());
    servers.filter(|server| !server.contains("://")).for_each(|server| server.insert_str(0, "https://"));
    let has_own_proxy = proxy_url(&kubeconfig, context.as_ref()).is_some_and(|url| !url.is_empty());
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    // Loading is declared async, but reads its files synchronously, so one poll completes it.
    let loaded = kube::Config::from_custom_kubeconfig(kubeconfig, &options).now_or_never();
    let mut config =
        loaded.ok_or("it could not be loaded without waiting for I/O")?.map_err(|error| error.to_string())?;
    if !has_own_proxy {
        config.proxy_url = environment_proxy(&config.cluster_url);
    }
    Ok(config)
}

fn proxy_url<'a>(kubeconfig: &'a Kubeconfig, context: Option<&String>) -> Option<&'a String> {
    let name = context.or(kubeconfig.current_context.as_ref())?;
    let context = kubeconfig.contexts.iter().find(|context| context.name == *name)?.context.as_ref()?;
    let named = kubeconfig.clusters.iter().find(|cluster| cluster.name == context.cluster)?;
    named.cluster.as_ref()?.proxy_url.as_ref()
}

/// Uses the trimmed token if the token file has surrounding white space, which `kube` would send. That token is not
/// reloaded when the file changes.
pub(super) fn with_trimmed_token(config: &kube::Config) -> kube::Config {
    let mut config = config.clone();
    let token = config.auth_info.token_file.as_ref().and_then(|path| std::fs::read_to_string(path).ok());
    if let Some(token) = token.filter(|token| token.trim() != token) {
        config.auth_info.token = Some(token.trim().into());
    }
    config
}

/// Returns advice to append to an error of the config's exec plug-in, or nothing if the config has none.
pub(super) fn exec_plugin_hint(config: &kube::Config) -> String {
    let Some(plugin) = &config.auth_info.exec else { return String::new() };
    let [command, hint] =
        [&plugin.command, &plugin.install_hint].map(|text| text.as_deref().unwrap_or_default());
    format!(". Try running {command:?} yourself. {hint}").trim_end().into()
}
