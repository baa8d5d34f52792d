//! Workers' kubeconfigs. Whoever may write one must not gain the manager's files, or run programs as it,
//! beyond those that its administrator has allowed.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::{AuthInfo, Cluster, ExecInteractiveMode, Kubeconfig};
use roadstead_client::{Client, Opener, kubeconfig};
use roadstead_controller::multikueue::{Credentials, Route, TokenSource};
use roadstead_model::messages::{Reason, excerpt};
use roadstead_model::text;
use secrecy::ExposeSecret;

/// Where Kueue lets whole kubeconfigs be kept.
const KUBECONFIGS: &str = "/etc/multikueue/kubeconfigs";
const SIZE_LIMIT: u64 = 1 << 20;

/// What a kubeconfig may use beyond its own text.
#[derive(Clone, Default)]
pub struct Allowed {
    pub programs: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
}

/// A kubeconfig that names no file, and no program but an allowed one.
pub struct Resolved {
    kubeconfig: Kubeconfig,
    /// The token that was taken out of it, if the route's tokens are renewed.
    pub token: Option<String>,
    /// The contents of the files that went into it.
    pub files: Vec<Vec<u8>>,
}

impl Resolved {
    pub fn runs_a_program(&self) -> bool {
        self.kubeconfig
            .auth_infos
            .iter()
            .any(|user| user.auth_info.as_ref().is_some_and(|it| it.exec.is_some()))
    }

    pub fn config(&self) -> Result<kube::Config, Reason> {
        let config = kubeconfig::settings(self.kubeconfig.clone(), None);
        config.map_err(|problem| bad(format!("Its kubeconfig cannot be used: {problem}.")))
    }

    /// This runs the kubeconfig's program, if it has one.
    pub fn client(&self, deadline: Duration, tunnel: Option<Opener>) -> Result<Client, Reason> {
        let config = self.config()?;
        let client = match tunnel {
            Some(tunnel) => Client::through(&config, deadline, tunnel),
            None => Client::new(&config, deadline),
        };
        // What a program printed may be a token.
        client.map_err(|error| match &config.auth_info.exec {
            Some(exec) => bad(format!(
                "{:?} gave no credentials: try it with kubectl.",
                exec.command.as_deref().unwrap_or_default()
            )),
            None => bad(format!("Its credentials are wrong: {error}.")),
        })
    }
}

struct Resolver<'a> {
    allowed: &'a Allowed,
    files: Vec<Vec<u8>>,
}

fn bad(message: impl Into<String>) -> Reason {
    Reason::new("BadKubeConfig", message)
}

fn insecure(field: &str, instead: &str) -> Reason {
    Reason::new(
        "InsecureKubeConfig",
        format!("Its kubeconfig sets {field}, which is not allowed: {instead}."),
    )
}

pub fn resolve(route: &Route, allowed: &Allowed) -> Result<Resolved, Reason> {
    let mut resolver = Resolver { allowed, files: Vec::new() };
    let text = match &route.credentials {
        Credentials::Text(text) => text.clone(),
        Credentials::File(path) => resolver.whole_file(path)?,
    };
    // The reader's own error quotes the text around the fault, which may be a token.
    let mut kubeconfig =
        Kubeconfig::from_yaml(&text).map_err(|_| bad("Its kubeconfig is not valid: try it with kubectl."))?;
    let mut token = None;
    for user in kubeconfig.auth_infos.iter_mut().filter(|_| route.tokens != TokenSource::Kubeconfig) {
        let written = user.auth_info.replace(AuthInfo::default()).and_then(|it| it.token);
        token = token.or(written.map(|it| it.expose_secret().to_owned()));
    }
    kubeconfig
        .clusters
        .iter_mut()
        .filter_map(|it| it.cluster.as_mut())
        .try_for_each(|it| resolver.cluster(it))?;
    kubeconfig
        .auth_infos
        .iter_mut()
        .filter_map(|it| it.auth_info.as_mut())
        .try_for_each(|it| resolver.user(it))?;
    Ok(Resolved { kubeconfig, token, files: resolver.files })
}

impl Resolver<'_> {
    fn whole_file(&mut self, path: &str) -> Result<String, Reason> {
        let folders = [&[KUBECONFIGS.into()], &self.allowed.folders[..]].concat();
        let text = self.read(path, &folders).and_then(|bytes| text::decode(&bytes).ok());
        text.ok_or_else(|| {
            bad(format!("{path:?} is not a readable file under {KUBECONFIGS}, or an allowed folder."))
        })
    }

    fn cluster(&mut self, cluster: &mut Cluster) -> Result<(), Reason> {
        if !cluster.server.as_ref().is_some_and(|server| server.starts_with("https://")) {
            return Err(insecure("a server without TLS", "use an https:// address"));
        } else if cluster.insecure_skip_tls_verify == Some(true) {
            return Err(insecure("insecure-skip-tls-verify", "use certificate-authority-data"));
        }
        if let Some(bytes) = self.named("certificate-authority", cluster.certificate_authority.take())? {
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
            if !self.allowed.programs.iter().any(|program| program.as_os_str() == command) {
                let field = format!("exec, with the command {:?}", excerpt(command));
                return Err(insecure(
                    &field,
                    "use token, or run the manager with --allow-kubeconfig-program",
                ));
            }
            exec.interactive_mode = Some(ExecInteractiveMode::Never);
        }
        if let Some(bytes) = self.named("tokenFile", user.token_file.take())? {
            user.token = Some(text::decode(&bytes).unwrap_or_default().trim().into());
        }
        if let Some(bytes) = self.named("client-certificate", user.client_certificate.take())? {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(bytes));
        }
        if let Some(bytes) = self.named("client-key", user.client_key.take())? {
            user.client_key_data = Some(BASE64_STANDARD.encode(bytes).into());
        }
        Ok(())
    }

    /// The contents of the file that a field names, if it is set.
    fn named(&mut self, field: &str, path: Option<String>) -> Result<Option<Vec<u8>>, Reason> {
        let instead = "put its contents in the kubeconfig, or the file in a folder that the manager is \
                       given with --allow-kubeconfig-folder";
        path.map(|path| self.read(&path, &self.allowed.folders).ok_or_else(|| insecure(field, instead)))
            .transpose()
    }

    /// It does not say what is wrong, which would tell the writer of a kubeconfig what files there are.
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

    fn reason(cluster: Value, user: Value, allowed: &Allowed) -> Option<&'static str> {
        let mut base = json!({"server": "https://127.0.0.1:1"});
        json_patch::merge(&mut base, &cluster);
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": base}],
            "users": [{"name": "u", "user": user}],
        });
        resolve(&route(kubeconfig), allowed).err().map(|words| words.reason)
    }

    #[test]
    fn by_default_only_a_self_contained_kubeconfig_is_used() {
        let reason = |cluster, user| reason(cluster, user, &Allowed::default());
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
            assert_eq!(
                reason(cluster.clone(), json!({"token": "t"})),
                Some("InsecureKubeConfig"),
                "{cluster}"
            );
        }
    }

    #[test]
    fn a_broken_kubeconfig_is_not_quoted() {
        let broken = route("users: [{name: u, user: {token: hunter2]");
        let words = resolve(&broken, &Allowed::default()).err().unwrap();
        assert!(words.reason == "BadKubeConfig" && !words.message.contains("hunter2"));
    }

    #[test]
    fn what_is_allowed_lets_in_nothing_else() {
        let root = tempfile::tempdir().unwrap();
        let (folder, outside) = (root.path().join("tokens"), root.path().join("outside"));
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join("east"), "inside").unwrap();
        std::fs::write(&outside, "outside").unwrap();
        std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
        let allowed = Allowed { programs: vec!["/bin/login".into()], folders: vec![folder.clone()] };
        let is_used = |user| reason(json!({}), user, &allowed).is_none();
        let files =
            ["east", "../outside", "link"].map(|name| is_used(json!({"tokenFile": folder.join(name)})));
        assert_eq!(files, [true, false, false]);
        let programs = ["/bin/login", "login", "/bin/sh"].map(|it| is_used(json!({"exec": {"command": it}})));
        assert_eq!(programs, [true, false, false]);
    }
}
