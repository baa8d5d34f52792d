//! `roadstead ce`: the BLAHP's contract for a batch system's scripts.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error};
use clap::Subcommand;
use roadstead_api::validation::{is_dns_label, is_dns_subdomain};
use roadstead_model::cluster::Key;

use super::say;
use super::target::Target;
use crate::ce::{Config, EntryPoint, Request, State};

/// The name by which the BLAHP knows us.
const SYSTEM: &str = "roadstead";
const SCRIPTS: [&str; 6] = ["submit", "status", "cancel", "hold", "resume", "ping"];

#[derive(clap::Args)]
pub struct Args {
    /// The site's settings.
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
        /// Its blah_libexec_directory.
        folder: PathBuf,
    },
    /// Queue a job, and print its id.
    Submit(Box<Request>),
    /// Say how jobs stand, and fetch the files of those that have ended.
    Status {
        /// Accepted, for the BLAHP's sake.
        #[arg(short, short_alias = 'n', hide = true, overrides_with = "worker")]
        worker: bool,
        /// As submit printed them.
        #[arg(required = true)]
        ids: Vec<String>,
    },
    /// Remove jobs.
    Cancel {
        /// As submit printed them.
        #[arg(required = true)]
        ids: Vec<String>,
    },
    /// Stop a job, and keep it out of the queue.
    Hold(One),
    /// Let it queue again.
    Resume(One),
    /// Say whether the cluster answers, and has the queues.
    Ping {
        #[arg(hide = true, allow_hyphen_values = true)]
        ignored: Vec<String>,
    },
}

#[derive(clap::Args)]
struct One {
    /// As submit printed it.
    id: String,
    /// Its present status, which the BLAHP adds.
    #[arg(hide = true)]
    status: Option<String>,
}

async fn open(config: &Path) -> Result<EntryPoint, String> {
    let config = Config::read(config)?;
    let target = Target::of(config.kubeconfig.clone(), config.context.clone());
    EntryPoint::new(config, target.connect().await.map_err(|error| error.to_string())?)
}

/// Some scripts are given it with our name in front, and some without.
fn job(id: &str) -> Result<Key, String> {
    match id.rsplit('/').collect::<Vec<_>>()[..] {
        [name, namespace] | [name, namespace, SYSTEM]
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

/// A code and one word, in which spaces are escaped.
fn verdict(outcome: Result<(), String>) -> String {
    let (code, text) = outcome.map_or_else(|problem| (1, one_line(&problem)), |()| (0, "No error".into()));
    format!(" {code} {}", text.replace('\\', "/").replace(' ', "\\ "))
}

fn advertise(job: &Key, state: State) -> String {
    let status = match state {
        State::Idle => "1".into(),
        State::Running => "2".into(),
        State::Removed => "3".into(),
        State::Completed(code) => format!("4;ExitCode={code}"),
        State::Held => "5".into(),
    };
    format!("0[BatchJobId=\"{}\";JobStatus={status};]", job.name())
}

/// But for a submission, a failure is told in what is printed, and not by the exit code.
pub async fn run(Args { config, command }: Args) -> anyhow::Result<()> {
    if let Command::Install { folder } = &command {
        return install(folder, &config);
    }
    let entry = open(&config).await;
    let both = |id: &str| Ok::<_, String>((entry.as_ref().map_err(String::clone)?, job(id)?));
    match command {
        Command::Install { .. } => {}
        Command::Submit(request) => {
            let job = entry.map_err(Error::msg)?.submit(&request).await.map_err(Error::msg)?;
            say(format!("BLAHP_JOBID_PREFIX{SYSTEM}/{job}"))?;
        }
        Command::Status { ids, .. } => {
            for id in ids {
                let line = async {
                    both(&id)
                        .map(async |(entry, job)| entry.status(&job).await.map(|it| advertise(&job, it)))?
                        .await
                };
                say(line.await.unwrap_or_else(|problem| format!("1ERROR: {}", one_line(&problem))))?;
            }
        }
        Command::Cancel { ids } => {
            for (index, id) in ids.iter().enumerate() {
                let outcome = async { both(id).map(async |(entry, job)| entry.cancel(&job).await)?.await };
                let place = if ids.len() > 1 { format!(".{index}") } else { String::new() };
                say(place + &verdict(outcome.await))?;
            }
        }
        Command::Hold(One { ref id, .. }) | Command::Resume(One { ref id, .. }) => {
            let is_held = matches!(command, Command::Hold(_));
            say(verdict(
                async { both(id).map(async |(entry, job)| entry.set_held(&job, is_held).await)?.await }.await,
            ))?;
        }
        Command::Ping { .. } => {
            let outcome = async { entry?.ping().await };
            say(outcome
                .await
                .map_or_else(|problem| format!("1 {}", one_line(&problem)), |()| "0 No error".into()))?;
        }
    }
    Ok(())
}

fn install(folder: &Path, config: &Path) -> anyhow::Result<()> {
    Config::read(config).map_err(Error::msg)?;
    let quoted = |path: PathBuf| anyhow::Ok(shlex::try_quote(&path.to_string_lossy())?.into_owned());
    let (program, config) = (quoted(std::env::current_exe()?)?, quoted(std::path::absolute(config)?)?);
    for name in SCRIPTS {
        let path = folder.join(format!("{SYSTEM}_{name}.sh"));
        std::fs::write(&path, format!("#!/bin/sh\nexec {program} ce --config {config} {name} \"$@\"\n"))
            .and_then(|()| std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(say(format!(
        "The scripts are in {}. Add {SYSTEM} to supported_lrms in blah.config.",
        folder.display()
    ))?)
}
