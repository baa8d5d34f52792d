//! Finds the programs of a control plane, and installs them into the user's cache if they are not there.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::download::Releases;
use super::{Error, failed, spinner};

pub const KUBERNETES_VERSION: &str = "1.34.3";
/// The newest version that conda-forge has.
const CONDA_ETCD_VERSION: &str = "3.4.16";
pub const KUBERNETES_PROGRAMS: [&str; 4] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];

pub struct Tools {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    pub controller_manager: PathBuf,
    pub scheduler: PathBuf,
    pub kubectl: PathBuf,
}

impl Tools {
    pub fn find_or_install() -> Result<Self, Error> {
        let folders = ["KUBEBUILDER_ASSETS", "PATH"].into_iter().filter_map(env::var_os);
        let search_path =
            env::join_paths(folders.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>()))
                .map_err(failed)?;
        if let Some(tools) = Self::find(search_path) {
            return Ok(tools);
        }
        let prefix = cache_folder()?.join(format!("kubernetes-{KUBERNETES_VERSION}"));
        let damaged = || format!("{} is damaged: delete it", prefix.display());
        let installed =
            install_once(&prefix).and_then(|()| Self::find(prefix.join("bin").into()).ok_or_else(damaged));
        installed.map_err(|problem| {
            failed(format!(
                "cannot install Kubernetes:\n{problem}\nInstall micromamba and try again. Or put etcd and \
                 Kubernetes {KUBERNETES_VERSION} ({}) on PATH, or in the folder that \
                 KUBEBUILDER_ASSETS names.",
                KUBERNETES_PROGRAMS.join(", ")
            ))
        })
    }

    fn find(search_path: OsString) -> Option<Self> {
        let here = env::current_dir().ok()?;
        let find = |name| which::which_in(name, Some(&search_path), &here).ok().map(|path| here.join(path));
        let [api_server, controller_manager, scheduler, kubectl] = KUBERNETES_PROGRAMS.map(find);
        Some(Self {
            etcd: find("etcd")?,
            api_server: api_server?,
            controller_manager: controller_manager?,
            scheduler: scheduler?,
            kubectl: kubectl?,
        })
    }
}

fn cache_folder() -> Result<PathBuf, Error> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = named.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.ok_or_else(|| failed("there is no cache folder: set HOME or XDG_CACHE_HOME"))?.join("roadstead"))
}

/// Installs the programs once. The lock guards against a second sandbox, and the marker against an interrupted run.
fn install_once(prefix: &Path) -> Result<(), String> {
    let marker = prefix.join("installed");
    if marker.exists() {
        return Ok(());
    }
    let unwritable = |error| format!("cannot write to {}: {error}", prefix.display());
    fs::create_dir_all(prefix.parent().unwrap_or(prefix)).map_err(unwritable)?;
    let lock = File::create(prefix.with_added_extension("lock")).map_err(unwritable)?;
    lock.lock().map_err(unwritable)?;
    if !marker.exists() {
        let what = format!("Kubernetes {KUBERNETES_VERSION} and etcd");
        let _ =
            writeln!(std::io::stderr(), "Installing {what} into {}. This is done once.", prefix.display());
        install(prefix)?;
        fs::write(marker, "").map_err(unwritable)?;
    }
    Ok(())
}

/// Tries micromamba, conda and a direct download in turn. The error says why each failed.
fn install(prefix: &Path) -> Result<(), String> {
    let installers = ["micromamba", "conda"].into_iter().filter_map(|name| which::which(name).ok());
    let mut problems = Vec::new();
    for installer in installers.map(Some).chain([None]) {
        // Files from an earlier attempt would confuse the next. The folder need not exist.
        let _ = fs::remove_dir_all(prefix);
        let result = match &installer {
            Some(program) => with_conda(program, prefix),
            None => Releases::official().and_then(|releases| releases.download(&prefix.join("bin"))),
        };
        match result {
            Ok(()) => return Ok(()),
            Err(problem) => problems.push(format!("- {problem}")),
        }
    }
    Err(problems.join("\n"))
}

fn with_conda(program: &Path, prefix: &Path) -> Result<(), String> {
    let _spinner = spinner(format!("Running {}", program.display()));
    let mut command = Command::new(program);
    command
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix);
    command.args(["server", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES_VERSION}")));
    let output = command.arg(format!("etcd={CONDA_ETCD_VERSION}")).stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("{}: {error}", program.display()))?;
    if output.status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let last_line = stderr.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("failed");
    Err(format!("{}: {last_line}", program.display()))
}
