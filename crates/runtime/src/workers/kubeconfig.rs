//! Validates workers' kubeconfigs, and inlines the files that they name.
//!
//! Whoever may write a kubeconfig must not be able to read the manager's files, or to run programs as the manager,
//! beyond those that its administrator has allowed.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::{AuthInfo, Cluster, ExecInteractiveMode, Kubeconfig};
use roadstead_client::{Client, Dialer, kubeconfig};
use roadstead_controller::multikueue::{Credentials, Route, TokenSource};
use roadstead_model::messages::{Reason, excerpt};
use roadstead_model::text;
use secrecy::ExposeSecret;

/// The folder in which Kueue allows kubeconfig files.
const KUBECONFIG_FOLDER: &str = "/etc/multikueue/kubeconfigs";
const SIZE_LIMIT: u64 = 1 << 20;

/// The exec plug-ins that a worker's kubeconfig may run, and the folders whose files it may name.
#[derive(Clone, Default)]
pub struct Allowlist {
    pub programs: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
}

/// A kubeconfig that names no file, and no program but an allowed one.
pub struct ResolvedKubeconfig {
    kubeconfig: Kubeconfig,
    /// The token that was removed from the kubeconfig, if the route's tokens are renewed.
    pub token: Option<String>,
    /// The contents of the files that were read, by which a change is detected.
    pub files: Vec<Vec<u8>>,
}

impl ResolvedKubeconfig {
    pub fn has_exec_plugin(&self) -> bool {
        let mut users = self.kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
        users.any(|user| user.exec.is_some())
    }

    pub fn config(&self) -> Result<kube::Config, Reason> {
        let config = kubeconfig::client_config(self.kubeconfig.clone(), None);
        config.map_err(|problem| bad_kubeconfig(format!("Its kubeconfig cannot be used: {problem}.")))
    }

    /// Creates a client. This runs the kubeconfig's exec plug-in, if it has one.
    pub fn client(&self, timeout: Duration, tunnel: Option<Dialer>) -> Result<Client, Reason> {
        let config = self.config()?;
        let client = match tunnel {
            Some(tunnel) => Client::with_dialer(&config, timeout, tunnel),
            None => Client::new(&config, timeout),
        };
        // The error is not quoted, because the plug-in's output may contain a token.
        client.map_err(|error| {
            bad_kubeconfig(match config.auth_info.exec.map(|exec| exec.command.unwrap_or_default()) {
                Some(command) => format!("{command:?} gave no credentials: run it yourself to see why."),
                None => format!("Its credentials are wrong: {error}."),
            })
        })
    }
}

struct Resolver<'a> {
    allowlist: &'a Allowlist,
    /// The administrator has named the program in the Configuration.
    allows_any_program: bool,
    files: Vec<Vec<u8>>,
}

fn bad_kubeconfig(message: impl Into<String>) -> Reason {
    Reason::new("BadKubeConfig", message)
}

fn insecure(field: &str, instead: &str) -> Reason {
    let message = format!("Its kubeconfig sets {field}, which is not allowed: {instead}.");
    Reason::new("InsecureKubeConfig", message)
}

pub fn resolve(route: &Route, allowlist: &Allowlist) -> Result<ResolvedKubeconfig, Reason> {
    let allows_any_program = matches!(route.credentials, Credentials::Profile(_));
    let mut resolver = Resolver { allowlist, allows_any_program, files: Vec::new() };
    let text = match &route.credentials {
        Credentials::Text(text) | Credentials::Profile(text) => text.clone(),
        Credentials::File(path) => resolver.kubeconfig_file(path)?,
    };
    // The parser's error quotes the text around the mistake, which may be a token.
    let mut kubeconfig = Kubeconfig::from_yaml(&text)
        .map_err(|_| bad_kubeconfig("Its kubeconfig is not valid: try it with kubectl."))?;
    let mut token = None;
    for user in kubeconfig.auth_infos.iter_mut().filter(|_| route.tokens != TokenSource::Kubeconfig) {
        let inline = user.auth_info.replace(AuthInfo::default()).and_then(|user| user.token);
        token = token.or(inline.map(|secret| secret.expose_secret().to_owned()));
    }
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        resolver.cluster(cluster)?;
    }
    for user in kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        resolver.user(user)?;
    }
    Ok(ResolvedKubeconfig { kubeconfig, token, files: resolver.files })
}

impl Resolver<'_> {
    fn kubeconfig_file(&mut self, path: &str) -> Result<String, Reason> {
        let folders = [&[KUBECONFIG_FOLDER.into()], &self.allowlist.folders[..]].concat();
        let text = self.read(path, &folders).and_then(|bytes| text::decode(&bytes).ok());
        let problem = format!("is not a readable file under {KUBECONFIG_FOLDER}, or an allowed folder");
        text.ok_or_else(|| bad_kubeconfig(format!("{path:?} {problem}.")))
    }

    fn cluster(&mut self, cluster: &mut Cluster) -> Result<(), Reason> {
        if !cluster.server.as_ref().is_some_and(|server| server.starts_with("https://")) {
            return Err(insecure("a server without TLS", "use an https:// address"));
        } else if cluster.insecure_skip_tls_verify == Some(true) {
            return Err(insecure("insecure-skip-tls-verify", "use certificate-authority-data"));
        }
        if let Some(bytes) = self.file_field("certificate-authority", cluster.certificate_authority.take())? {
            cluster.certificate_authority_data = Some(BASE64_STANDARD.encode(bytes));
        }
        Ok(())
    }

    fn user(&mut self, user: &mut AuthInfo) -> Result<(), Reason> {
        if user.auth_provider.is_some() {
            return Err(insecure("auth-provider", "use token"));
        } else if user.username.is_some() || user.password.is_some() {
            return Err(insecure("a username and password", "use token"));
        }
        if let Some(exec) = &mut user.exec {
            let command = exec.command.as_deref().unwrap_or_default();
            let is_listed = self.allowlist.programs.iter().any(|program| program.as_os_str() == command);
            if !is_listed && !self.allows_any_program {
                let field = format!("exec, with the command {:?}", excerpt(command));
                let instead = "use token, or run the manager with --allow-kubeconfig-program";
                return Err(insecure(&field, instead));
            }
            exec.interactive_mode = Some(ExecInteractiveMode::Never);
        }
        if let Some(bytes) = self.file_field("tokenFile", user.token_file.take())? {
            user.token = Some(text::decode(&bytes).unwrap_or_default().trim().into());
        }
        if let Some(bytes) = self.file_field("client-certificate", user.client_certificate.take())? {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(bytes));
        }
        if let Some(bytes) = self.file_field("client-key", user.client_key.take())? {
            user.client_key_data = Some(BASE64_STANDARD.encode(bytes).into());
        }
        Ok(())
    }

    /// Reads the file that a field names, if the field is set.
    fn file_field(&mut self, field: &str, path: Option<String>) -> Result<Option<Vec<u8>>, Reason> {
        let instead = "put its contents in the kubeconfig, or the file in a folder that the manager is \
                       given with --allow-kubeconfig-folder";
        path.map(|path| self.read(&path, &self.allowlist.folders).ok_or_else(|| insecure(field, instead)))
            .transpose()
    }

    /// Reads a file under one of `folders`. A failure gives no reason, which would reveal which files exist.
    fn read(&mut self, path: &str, folders: &[PathBuf]) -> Option<Vec<u8>> {
        let path = Path::new(path).canonicalize().ok().filter(|path| path.is_file())?;
        folders.iter().find(|folder| folder.canonicalize().is_ok_and(|folder| path.starts_with(folder)))?;
        let mut bytes = Vec::new();
        std::fs::File::open(path).ok()?.take(SIZE_LIMIT).read_to_end(&mut bytes).ok()?;
        self.files.push(bytes.clone());
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn route(kubeconfig: impl ToString) -> Route {
        let credentials = Credentials::Text(kubeconfig.to_string());
        Route { credentials, namespaces: Vec::new(), tokens: TokenSource::Kubeconfig, tunnel: None }
    }

    fn reason(cluster: Value, user: Value, allowlist: &Allowlist) -> Option<&'static str> {
        let mut base = json!({"server": "https://127.0.0.1:1"});
        json_patch::merge(&mut base, &cluster);
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": base}],
            "users": [{"name": "u", "user": user}],
        });
        resolve(&route(kubeconfig), allowlist).err().map(|error| error.reason)
    }

    #[test]
    fn by_default_only_a_self_contained_kubeconfig_is_used() {
        let reason = |cluster, user| reason(cluster, user, &Allowlist::default());
        assert_eq!(reason(json!({}), json!({"token": "t"})), None);
        for user in [
            json!({"exec": {"command": "true"}}),
            json!({"auth-provider": {"name": "oidc", "config": {}}}),
            json!({"tokenFile": "Cargo.toml"}),
            json!({"username": "u", "password": "p"}),
            json!({"client-certificate": "Cargo.toml"}),
            json!({"client-key": "Cargo.toml"}),
        ] {
            assert_eq!(reason(json!({}), user.clone()), Some("InsecureKubeConfig"), "{user}");
        }
        for cluster in [
            json!({"server": "http://127.0.0.1:1"}),
            json!({"insecure-skip-tls-verify": true}),
            json!({"certificate-authority": "Cargo.toml"}),
        ] {
            let actual = reason(cluster.clone(), json!({"token": "t"}));
            assert_eq!(actual, Some("InsecureKubeConfig"), "{cluster}");
        }
    }

    #[test]
    fn a_broken_kubeconfig_is_not_quoted() {
        let broken = route("users: [{name: u, user: {token: hunter2]");
        let error = resolve(&broken, &Allowlist::default()).err().unwrap();
        assert!(error.reason == "BadKubeConfig" && !error.message.contains("hunter2"));
    }

    #[test]
    fn the_allowlist_admits_only_what_it_names() {
        let root = tempfile::tempdir().unwrap();
        let (folder, outside) = (root.path().join("tokens"), root.path().join("outside"));
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join("east"), "inside").unwrap();
        std::fs::write(&outside, "outside").unwrap();
        std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
        let allowlist = Allowlist { programs: vec!["/bin/login".into()], folders: vec![folder.clone()] };
        let is_used = |user| reason(json!({}), user, &allowlist).is_none();
        let files =
            ["east", "../outside", "link"].map(|name| is_used(json!({"tokenFile": folder.join(name)})));
        assert_eq!(files, [true, false, false]);
        let programs =
            ["/bin/login", "login", "/bin/sh"].map(|command| is_used(json!({"exec": {"command": command}})));
        assert_eq!(programs, [true, false, false]);
    }
}
