//! Workers' kubeconfigs. Whoever may write one must not gain the manager's files, or run programs as it.

use std::io::Read;
use std::path::Path;

use futures::FutureExt;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::model::text;
use crate::model::words::Words;

const FOLDER: &str = "/etc/multikueue/kubeconfigs";
const SIZE_LIMIT: u64 = 1 << 20;

pub fn read_file(location: &str) -> Result<String, Words> {
    read_under(Path::new(FOLDER), location)
}

fn read_under(folder: &Path, location: &str) -> Result<String, Words> {
    let inside = |path: &Path| folder.canonicalize().is_ok_and(|folder| path.starts_with(folder));
    let read = || {
        let path = Path::new(location).canonicalize().ok().filter(|path| inside(path) && path.is_file())?;
        let mut bytes = Vec::new();
        std::fs::File::open(path).ok()?.take(SIZE_LIMIT).read_to_end(&mut bytes).ok()?;
        text::decode(&bytes).ok()
    };
    read().ok_or_else(|| bad(format!("{location:?} is not a readable file under {}.", folder.display())))
}

fn bad(message: impl Into<String>) -> Words {
    Words::new("BadKubeConfig", message)
}

pub fn parse(text: &str) -> Result<kube::Config, Words> {
    // The reader's own error quotes the text around the fault, which may be a token.
    let kubeconfig =
        Kubeconfig::from_yaml(text).map_err(|_| bad("Its kubeconfig is not valid: try it with kubectl."))?;
    if let Some((field, instead)) = unsafe_field(&kubeconfig) {
        return Err(Words::new(
            "InsecureKubeConfig",
            format!("Its kubeconfig sets {field}, which is not allowed: use {instead}."),
        ));
    }
    if kubeconfig
        .clusters
        .iter()
        .filter_map(|each| each.cluster.as_ref())
        .any(|cluster| cluster.proxy_url.is_some())
    {
        return Err(bad("Its kubeconfig sets proxy-url, which is not supported."));
    }
    // With no file to read and no program to run, there is nothing for this to wait for.
    match kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).now_or_never() {
        Some(Ok(config)) => Ok(config),
        Some(Err(error)) => Err(bad(format!("Its kubeconfig cannot be used: {error}."))),
        None => Err(bad("Its kubeconfig is not self-contained.")),
    }
}

/// The first field that is refused, and what to use instead.
fn unsafe_field(kubeconfig: &Kubeconfig) -> Option<(&'static str, &'static str)> {
    let clusters = kubeconfig.clusters.iter().filter_map(|each| each.cluster.as_ref()).flat_map(|cluster| {
        let plain = !cluster.server.as_ref().is_some_and(|server| server.starts_with("https://"));
        [
            (plain, "a server without TLS", "an https:// address"),
            (
                cluster.insecure_skip_tls_verify == Some(true),
                "insecure-skip-tls-verify",
                "certificate-authority-data",
            ),
            (cluster.certificate_authority.is_some(), "certificate-authority", "certificate-authority-data"),
        ]
    });
    let users = kubeconfig.auth_infos.iter().filter_map(|each| each.auth_info.as_ref()).flat_map(|user| {
        [
            (user.exec.is_some(), "exec", "token"),
            (user.auth_provider.is_some(), "auth-provider", "token"),
            (user.token_file.is_some(), "tokenFile", "token"),
            (user.username.is_some() || user.password.is_some(), "a username and password", "token"),
            (user.client_certificate.is_some(), "client-certificate", "client-certificate-data"),
            (user.client_key.is_some(), "client-key", "client-key-data"),
        ]
    });
    clusters.chain(users).find(|(set, ..)| *set).map(|(_, field, instead)| (field, instead))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn reason(cluster: Value, user: Value) -> Option<&'static str> {
        let mut base = json!({"server": "https://127.0.0.1:1"});
        json_patch::merge(&mut base, &cluster);
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": base}],
            "users": [{"name": "u", "user": user}],
        });
        parse(&kubeconfig.to_string()).err().map(|words| words.reason)
    }

    #[test]
    fn only_a_self_contained_kubeconfig_is_used() {
        assert_eq!(reason(json!({}), json!({"token": "t"})), None);
        for user in [
            json!({"exec": {"command": "true"}}),
            json!({"auth-provider": {"name": "oidc", "config": {}}}),
            json!({"tokenFile": "token"}),
            json!({"username": "u", "password": "p"}),
            json!({"client-certificate": "tls.crt"}),
            json!({"client-key": "tls.key"}),
        ] {
            assert_eq!(reason(json!({}), user.clone()), Some("InsecureKubeConfig"), "{user}");
        }
        for cluster in [
            json!({"server": "http://127.0.0.1:1"}),
            json!({"insecure-skip-tls-verify": true}),
            json!({"certificate-authority": "ca.crt"}),
        ] {
            assert_eq!(
                reason(cluster.clone(), json!({"token": "t"})),
                Some("InsecureKubeConfig"),
                "{cluster}"
            );
        }
    }

    #[test]
    fn a_broken_kubeconfig_is_not_quoted() {
        let words = parse("users: [{name: u, user: {token: hunter2]").unwrap_err();
        assert!(words.reason == "BadKubeConfig" && !words.message.contains("hunter2"));
    }

    #[test]
    fn a_path_may_not_lead_out_of_the_folder() {
        let root = tempfile::tempdir().unwrap();
        let (folder, outside) = (root.path().join("kubeconfigs"), root.path().join("outside"));
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join("east"), "inside").unwrap();
        std::fs::write(&outside, "outside").unwrap();
        std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
        let read = |name: &str| read_under(&folder, folder.join(name).to_str().unwrap()).ok();
        assert_eq!([read("east"), read("../outside"), read("link")], [Some("inside".into()), None, None]);
    }
}
