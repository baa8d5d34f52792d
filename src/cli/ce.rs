//! `roadstead ce`: the scripts that the BLAHP calls, with their arguments and output formats. The BLAHP is the program
//! through which HTCondor submits jobs to another batch system.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};
use clap::Subcommand;
use roadstead_api::validation::{is_dns_label, is_dns_subdomain};
use roadstead_model::cluster::Key;

use super::print;
use super::target::Target;
use crate::ce::{Config, EntryPoint, Request, State};

/// The name by which the BLAHP knows Roadstead.
const BATCH_SYSTEM: &str = "roadstead";
const SCRIPTS: [&str; 6] = ["submit", "status", "cancel", "hold", "resume", "ping"];

#[derive(clap::Args)]
pub struct Args {
    /// The site's configuration file.
    #[arg(
        long,
        value_name = "FILE",
        env = "ROADSTEAD_CE_CONFIG",
        default_value = "/etc/roadstead/ce.yaml",
        global = true
    )]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write the scripts that the BLAHP calls.
    Install {
        /// The BLAHP's blah_libexec_directory.
        folder: PathBuf,
    },
    /// Queue a job, and print its id.
    Submit(Box<Request>),
    /// Print the status of jobs, and fetch the output files of those that have ended.
    Status {
        /// Ignored. The BLAHP passes it.
        #[arg(short, short_alias = 'n', hide = true, overrides_with = "worker")]
        worker: bool,
        /// The job ids, as submit printed them.
        #[arg(required = true)]
        ids: Vec<String>,
    },
    /// Remove jobs.
    Cancel {
        /// The job ids, as submit printed them.
        #[arg(required = true)]
        ids: Vec<String>,
    },
    /// Stop a job, and keep it out of the queue.
    Hold(JobId),
    /// Return a held job to the queue.
    Resume(JobId),
    /// Check that the cluster answers, and has the configured LocalQueues.
    Ping {
        #[arg(hide = true, allow_hyphen_values = true)]
        ignored: Vec<String>,
    },
}

#[derive(clap::Args)]
struct JobId {
    /// The job id, as submit printed it.
    id: String,
    /// The job's current status, which the BLAHP passes. It is ignored.
    #[arg(hide = true)]
    status: Option<String>,
}

async fn connect(config: &Path) -> Result<EntryPoint, String> {
    let config = Config::read(config)?;
    let target = Target::new(config.kubeconfig.clone(), config.context.clone());
    EntryPoint::new(config, target.connect().await.map_err(|error| error.to_string())?)
}

/// Parses a job id. The BLAHP passes it to some scripts with `roadstead/` in front, and to others without.
fn parse_job_id(id: &str) -> Result<Key, String> {
    match id.rsplit('/').collect::<Vec<_>>()[..] {
        [name, namespace] | [name, namespace, BATCH_SYSTEM]
            if is_dns_label(namespace) && is_dns_subdomain(name) =>
        {
            Ok(Key::new(namespace, name))
        }
        _ => Err(format!("{id:?} is not the id of a job")),
    }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Formats a result as the BLAHP expects: a code, and a message whose spaces are escaped.
fn status_line(outcome: Result<(), String>) -> String {
    let (code, text) = outcome.map_or_else(|problem| (1, one_line(&problem)), |()| (0, "No error".into()));
    format!(" {code} {}", text.replace('\\', "/").replace(' ', "\\ "))
}

fn class_ad(job: &Key, state: State) -> String {
    let status = match state {
        State::Idle => "1".into(),
        State::Running => "2".into(),
        State::Removed => "3".into(),
        State::Completed(code) => format!("4;ExitCode={code}"),
        State::Held => "5".into(),
    };
    format!("0[BatchJobId=\"{}\";JobStatus={status};]", job.name())
}

/// Runs one script. Only `submit` reports a failure by its exit code. The others print the failure.
pub async fn run(Args { config, command }: Args) -> Result<()> {
    if let Command::Install { folder } = &command {
        return install(folder, &config);
    }
    let entry = connect(&config).await;
    let entry_point = || entry.as_ref().map_err(String::clone);
    match &command {
        Command::Install { .. } => {}
        Command::Submit(request) => {
            let job = entry_point().map_err(Error::msg)?.submit(request).await.map_err(Error::msg)?;
            print(format!("BLAHP_JOBID_PREFIX{BATCH_SYSTEM}/{job}"))?;
        }
        Command::Status { ids, .. } => {
            for id in ids {
                let line = async {
                    let (entry, job) = (entry_point()?, parse_job_id(id)?);
                    entry.status(&job).await.map(|state| class_ad(&job, state))
                };
                print(line.await.unwrap_or_else(|problem| format!("1ERROR: {}", one_line(&problem))))?;
            }
        }
        Command::Cancel { ids } => {
            for (index, id) in ids.iter().enumerate() {
                let result = async { entry_point()?.cancel(&parse_job_id(id)?).await };
                let prefix = if ids.len() > 1 { format!(".{index}") } else { String::new() };
                print(prefix + &status_line(result.await))?;
            }
        }
        Command::Hold(JobId { id, .. }) | Command::Resume(JobId { id, .. }) => {
            let is_held = matches!(command, Command::Hold(_));
            let result = async { entry_point()?.set_held(&parse_job_id(id)?, is_held).await };
            print(status_line(result.await))?;
        }
        Command::Ping { .. } => match async { entry_point()?.ping().await }.await {
            Ok(()) => print("0 No error")?,
            Err(problem) => print(format!("1 {}", one_line(&problem)))?,
        },
    }
    Ok(())
}

fn install(folder: &Path, config: &Path) -> Result<()> {
    Config::read(config).map_err(Error::msg)?;
    let quoted = |path: PathBuf| anyhow::Ok(shlex::try_quote(&path.to_string_lossy())?.into_owned());
    let (program, config) = (quoted(std::env::current_exe()?)?, quoted(std::path::absolute(config)?)?);
    for name in SCRIPTS {
        let path = folder.join(format!("{BATCH_SYSTEM}_{name}.sh"));
        std::fs::write(&path, format!("#!/bin/sh\nexec {program} ce --config {config} {name} \"$@\"\n"))
            .and_then(|()| std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let folder = folder.display();
    Ok(print(format!("The scripts are in {folder}. Add {BATCH_SYSTEM} to supported_lrms in blah.config."))?)
}
