//! `roadstead logs`: prints or follows the logs of a job's pods, in this cluster or on a worker.

use std::collections::HashSet;
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http_body_util::BodyExt;
use roadstead_api::visibility::{JobContainer, JobPod, JobPods, LogOptions};
use roadstead_client::root_cause;
use roadstead_model::spelling::suggestion;
use tokio::time::sleep;

use super::eprint;
use super::target::{ObjectName, Target};
use crate::visibility_client::{JobRef, VisibilityClient};

/// How often `--follow` looks for new pods.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_FOLLOWED_LOGS: usize = 100;
/// A longer line is printed in pieces.
const MAX_LINE_LENGTH: usize = 1 << 16;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: ObjectName,
    /// Stream the logs until the job ends. If it has not started, wait for it.
    #[arg(short, long)]
    follow: bool,
    /// Show only this pod.
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
    /// Show this container of each pod that has it [default: the first container, or the init container that the pod is
    /// waiting for].
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    /// Show every container of each pod.
    #[arg(long, conflicts_with = "container")]
    all_containers: bool,
    /// Show only this many of the last lines of each log.
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// Start each line with its timestamp.
    #[arg(long)]
    timestamps: bool,
    /// Show the log from before each container's last restart.
    #[arg(short, long, conflicts_with = "follow")]
    previous: bool,
    #[command(flatten)]
    target: Target,
}

struct Reader {
    api: VisibilityClient,
    job: JobRef,
    args: Args,
}

struct ContainerLog {
    pod: JobPod,
    container: JobContainer,
    on_worker: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let api = args.target.connect().await?;
    let reader = Reader { job: args.job.resolve(&api)?, api, args };
    let found = reader.api.pods(&reader.job).await?;
    let failed = if reader.args.follow { reader.follow(found).await? } else { reader.read(found).await? };
    ensure!(failed == 0, "{failed} of the job's logs could not be read in full");
    Ok(())
}

/// Returns 1, after a warning, if a log could not be read. Only a failure to print ends the command.
fn count_failure(result: Result<()>) -> Result<usize> {
    match result {
        Err(error) if !error.is::<std::io::Error>() => {
            eprint(format!("warning: {error}"));
            Ok(1)
        }
        result => result.map(|()| 0),
    }
}

/// Returns the default container if it has started, or else the last listed container that has: an init container.
fn default_container(JobPod { containers, .. }: &JobPod) -> Option<&JobContainer> {
    let first = containers.first()?;
    [first].into_iter().chain(containers.iter().rev()).find(|it| it.starts > 0).or(Some(first))
}

impl Reader {
    /// Returns the logs that the flags select, in the order of their pods' names.
    fn logs(&self, JobPods { cluster, pods, .. }: &JobPods) -> Result<Vec<ContainerLog>> {
        let Args { pod: name, container, all_containers, .. } = &self.args;
        let selected =
            Vec::from_iter(pods.iter().filter(|pod| name.as_ref().is_none_or(|name| *name == pod.name)));
        let (mut logs, on_worker) = (Vec::new(), cluster.is_some());
        for &pod in &selected {
            let log_of =
                |it: &JobContainer| ContainerLog { pod: pod.clone(), container: it.clone(), on_worker };
            match container {
                Some(name) => logs.extend(pod.containers.iter().find(|it| it.name == *name).map(log_of)),
                None if *all_containers => logs.extend(pod.containers.iter().map(log_of)),
                None => logs.extend(default_container(pod).map(log_of)),
            }
        }
        let containers = selected.iter().flat_map(|pod| &pod.containers).map(|container| &container.name);
        let (what, name, known): (_, _, Vec<_>) = match (name, container) {
            _ if !logs.is_empty() || pods.is_empty() => return Ok(logs),
            (_, Some(name)) if !selected.is_empty() => ("container", name, containers.collect()),
            (Some(name), _) => ("pod", name, pods.iter().map(|pod| &pod.name).collect()),
            _ => return Ok(logs),
        };
        let advice = suggestion(name, known.into_iter().map(String::as_str)).unwrap_or_default();
        bail!("the job has no {what} {name:?}: {advice}")
    }

    /// Prints each log once, and returns how many could not be read.
    async fn read(&self, found: JobPods) -> Result<usize> {
        let logs = self.logs(&found)?;
        let started: Vec<_> = logs.iter().filter(|log| log.container.starts > 0).collect();
        ensure!(!started.is_empty(), "{}", no_logs_message(&found, "Add --follow to wait for its logs."));
        let mut failed = 0;
        for log in started {
            failed += count_failure(self.print(log, logs.len() > 1).await)?;
        }
        Ok(failed)
    }

    /// Streams the logs, and those of new pods, until the job has ended. Returns how many could not be read.
    async fn follow(&self, mut found: JobPods) -> Result<usize> {
        let (mut seen, mut streams, mut failed) = (HashSet::new(), FuturesUnordered::new(), 0);
        if !self.logs(&found)?.iter().any(|log| log.container.starts > 0) {
            ensure!(found.unfinished, "{}", no_logs_message(&found, ""));
            eprint(no_logs_message(&found, "Waiting for its logs."));
        }
        loop {
            let logs = match self.logs(&found) {
                // The pod that `--pod` names may have been deleted since its log was opened.
                Err(_) if !seen.is_empty() => Vec::new(),
                logs => logs?,
            };
            let with_prefix = logs.len() > 1 || !seen.is_empty();
            for log in logs.into_iter().filter(|log| log.container.starts > 0) {
                if seen.insert((log.pod.uid.clone(), log.container.name.clone(), log.container.starts)) {
                    streams.push(async move { self.print(&log, with_prefix).await });
                }
            }
            ensure!(
                streams.len() <= MAX_FOLLOWED_LOGS,
                "the job has more than {MAX_FOLLOWED_LOGS} logs to follow: choose one with --pod"
            );
            let mut polled = std::pin::pin!(async {
                sleep(POLL_INTERVAL).await;
                self.api.pods(&self.job).await
            });
            found = loop {
                tokio::select! {
                    Some(result) = streams.next() => failed += count_failure(result)?,
                    polled = &mut polled, if found.unfinished => match polled {
                        Err(failure) if failure.is_transient => break found,
                        polled => break polled?,
                    },
                    else => {
                        ensure!(!seen.is_empty(), "{}", no_logs_message(&found, ""));
                        return Ok(failed);
                    }
                }
            };
        }
    }

    /// Prints one log. With `with_prefix`, each line starts with the names of the pod and the container.
    async fn print(&self, log: &ContainerLog, with_prefix: bool) -> Result<()> {
        let ContainerLog { pod, container: JobContainer { name: container, .. }, on_worker } = log;
        let Args { follow, timestamps, previous, tail: tail_lines, .. } = self.args;
        let options = LogOptions { follow, timestamps, previous, tail_lines };
        let name = format!("{}/{container}", pod.name);
        let opened = self.api.log(&self.job, *on_worker, [&pod.name, container], options).await;
        let mut log = opened.map_err(|error| anyhow!("{name}: {error}"))?;
        let mut printer =
            LinePrinter { prefix: with_prefix.then(|| format!("[{name}] ")), partial: Vec::new() };
        while let Some(frame) = log.frame().await {
            let frame =
                frame.map_err(|error| anyhow!("{name}: the log broke off: {}", root_cause(&error)))?;
            printer.write(&frame.into_data().unwrap_or_default())?;
        }
        Ok(printer.end_line()?)
    }
}

fn no_logs_message(JobPods { unfinished, message, .. }: &JobPods, advice: &str) -> String {
    match unfinished {
        true => format!("the job has no running pods. {message} {advice}"),
        false => format!("the job has no pods left. {message}"),
    }
}

/// Prints only whole lines if there is a prefix, so that the lines of several logs do not mix.
struct LinePrinter {
    prefix: Option<String>,
    partial: Vec<u8>,
}

impl LinePrinter {
    fn write(&mut self, data: &[u8]) -> std::io::Result<()> {
        if self.prefix.is_none() {
            return std::io::stdout().write_all(data).and_then(|()| std::io::stdout().flush());
        }
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            self.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.partial.len() > MAX_LINE_LENGTH {
                self.end_line()?;
            }
        }
        Ok(())
    }

    fn end_line(&mut self) -> std::io::Result<()> {
        let Some(prefix) = self.prefix.as_ref().filter(|_| !self.partial.is_empty()) else { return Ok(()) };
        let line = std::mem::take(&mut self.partial);
        std::io::stdout()
            .write_all(&[prefix.as_bytes(), line.strip_suffix(b"\n").unwrap_or(&line), b"\n"].concat())
    }
}
