//! `roadstead run`: sets up logging and the runtime, and starts the controller.

use std::io::{IsTerminal, Read};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::thread::sleep;

use anyhow::{Context, Result};
use roadstead_client::Pace;
use roadstead_controller::jobs;
use roadstead_model::config::{self, LoadedConfig};
use roadstead_runtime::Controller;
use roadstead_runtime::workers::Allowlist;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Handle};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

#[derive(clap::Args)]
pub struct Args {
    /// A Kueue Configuration file, as YAML or JSON.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The cluster to run against [default: $KUBECONFIG, ~/.kube/config, or the pod's service account].
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Run beside a cluster on this machine: install the CRDs, and register webhooks on loopback.
    #[arg(long)]
    local: bool,
    /// Let workers' kubeconfigs run this program for their credentials, with any arguments and environment.
    #[arg(long, value_name = "PATH", value_parser = parse_absolute_path)]
    allow_kubeconfig_program: Vec<PathBuf>,
    /// Let workers' kubeconfigs read tokens, keys and certificates from this folder.
    #[arg(long, value_name = "PATH", value_parser = parse_absolute_path)]
    allow_kubeconfig_folder: Vec<PathBuf>,
    /// The address on which to accept tunnels from workers that the manager cannot reach, such as 0.0.0.0:9444.
    #[arg(long, value_name = "IP:PORT")]
    tunnel_address: Option<SocketAddr>,
    /// The address at which other replicas reach this one.
    #[arg(long, value_name = "IP", env = "POD_IP", default_value = "127.0.0.1")]
    own_ip: IpAddr,
    /// The log format. RUST_LOG sets the log level.
    #[arg(long, value_enum, default_value_t = LogFormat::Text)]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn parse_absolute_path(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text)).filter(|path| path.is_absolute()).ok_or("write an absolute path")
}

/// Runs the event loop and its connections on this thread, since passing a message to another thread costs more than
/// handling it. Only the HTTP servers run on `serving`.
pub fn run(args: Args, serving: Handle) -> Result<()> {
    let pace = Pace::default();
    let mut builder = Builder::new_current_thread();
    let idle_pace = pace.clone();
    let runtime = builder.on_thread_park(move || sleep(idle_pace.pause())).enable_all().build()?;
    let result = runtime.block_on(run_controller(args, serving, pace));
    // A forecast or a plug-in call may still be running, and is not worth waiting for.
    runtime.shutdown_background();
    result
}

async fn run_controller(args: Args, serving: Handle, pace: Pace) -> Result<()> {
    start_logging(args.log_format);
    let loaded = args.config.as_deref().map(read_config).transpose()?.unwrap_or_default();
    report_ignored(&loaded);
    raise_open_file_limit();
    let controller = Controller {
        config: loaded.config,
        raw_config: loaded.written,
        kube: super::target::load_kubeconfig(args.kubeconfig.as_deref(), None)?,
        local: args.local,
        tunnel_address: args.tunnel_address,
        own_ip: args.own_ip,
        server_runtime: serving,
        pace,
        allowlist: Allowlist {
            programs: args.allow_kubeconfig_program,
            folders: args.allow_kubeconfig_folder,
        },
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server = %controller.kube.cluster_url, "starting");
    controller.run(super::shutdown_signal()?).await?;
    tracing::info!("stopped");
    Ok(())
}

/// Raises the limit to its maximum, since each watch is a connection, and each namespace of each worker has several.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

fn start_logging(format: LogFormat) {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    let coloured = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(coloured)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => logs.with_target(false).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

fn read_config(path: &Path) -> Result<LoadedConfig> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(config::SIZE_LIMIT as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    config::parse(&path.display().to_string(), &bytes).map_err(anyhow::Error::msg)
}

fn report_ignored(LoadedConfig { config, ignored, .. }: &LoadedConfig) {
    for setting in ignored {
        tracing::warn!(setting, "{}", config::ignored_warning(setting));
    }
    for framework in jobs::kinds::unknown_frameworks(config) {
        tracing::warn!(framework, "this framework is ignored: its jobs are not queued");
    }
}
