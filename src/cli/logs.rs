//! `roadstead logs`.

use std::collections::HashSet;
use std::io::Write;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http_body_util::BodyExt;
use roadstead_api::visibility::{JobContainer, JobPod, JobPods, LogOptions};
use roadstead_client::describe;
use roadstead_model::spelling::advice;
use tokio::time::{Instant, sleep_until};

use super::remark;
use super::target::{Named, Target};
use crate::visibility_client::{JobRef, VisibilityClient};

/// How often a job that is being followed is asked for new pods.
const POLL: Duration = Duration::from_secs(2);
const MOST_FOLLOWED: usize = 100;
/// A longer line is printed in pieces.
const LONGEST_LINE: usize = 1 << 16;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: Named,
    /// Go on until the job has ended. If it has not started, wait for that.
    #[arg(short, long)]
    follow: bool,
    /// Only this pod.
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
    /// This container of each pod that has it [default: each pod's first, or the init container that
    /// holds it up].
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    /// Every container of each pod.
    #[arg(long, conflicts_with = "container")]
    all_containers: bool,
    /// Only so many of the latest lines of each.
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// Start each line with its time.
    #[arg(long)]
    timestamps: bool,
    /// The log from before each container's last restart.
    #[arg(short, long, conflicts_with = "follow")]
    previous: bool,
    #[command(flatten)]
    target: Target,
}

struct Reader {
    inquiry: VisibilityClient,
    job: JobRef,
    args: Args,
}

/// The log of one container.
struct Source {
    pod: JobPod,
    container: JobContainer,
    on_worker: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let inquiry = args.target.connect().await?;
    let reader = Reader { job: args.job.resolve(&inquiry)?, inquiry, args };
    let found = reader.inquiry.pods(&reader.job).await?;
    let failed = if reader.args.follow { reader.follow(found).await? } else { reader.read(found).await? };
    ensure!(failed == 0, "{failed} of its logs could not be read in full");
    Ok(())
}

/// Counts a log that broke off. Only a failure to print ends the command.
fn tally(result: anyhow::Result<()>) -> anyhow::Result<usize> {
    match result {
        Err(error) if !error.is::<std::io::Error>() => {
            remark(format!("warning: {error}"));
            Ok(1)
        }
        result => result.map(|()| 0),
    }
}

fn usual_container(JobPod { containers, .. }: &JobPod) -> Option<&JobContainer> {
    let first = containers.first()?;
    [first].into_iter().chain(containers.iter().rev()).find(|it| it.starts > 0).or(Some(first))
}

impl Reader {
    /// Those that are asked for, in the order of their pods' names.
    fn sources(&self, JobPods { cluster, pods, .. }: &JobPods) -> anyhow::Result<Vec<Source>> {
        let Args { pod: name, container, all_containers, .. } = &self.args;
        let chosen: Vec<_> =
            pods.iter().filter(|pod| name.as_ref().is_none_or(|name| *name == pod.name)).collect();
        let mut sources = Vec::new();
        for pod in &chosen {
            let source = |it: &JobContainer| Source {
                pod: (*pod).clone(),
                container: it.clone(),
                on_worker: cluster.is_some(),
            };
            match container {
                Some(name) => sources.extend(pod.containers.iter().find(|it| it.name == *name).map(source)),
                None if *all_containers => sources.extend(pod.containers.iter().map(source)),
                None => sources.extend(usual_container(pod).map(source)),
            }
        }
        let (what, name, known): (_, _, Vec<_>) = match (name, container) {
            _ if !sources.is_empty() || pods.is_empty() => return Ok(sources),
            (_, Some(name)) if !chosen.is_empty() => {
                ("container", name, chosen.iter().flat_map(|it| &it.containers).map(|it| &it.name).collect())
            }
            (Some(name), _) => ("pod", name, pods.iter().map(|pod| &pod.name).collect()),
            _ => return Ok(sources),
        };
        bail!(
            "the job has no {what} {name:?}: {}",
            advice(name, known.into_iter().map(String::as_str)).unwrap_or_default()
        )
    }

    /// Returns how many logs failed.
    async fn read(&self, found: JobPods) -> anyhow::Result<usize> {
        let sources = self.sources(&found)?;
        let started: Vec<_> = sources.iter().filter(|source| source.has_started()).collect();
        if started.is_empty() {
            bail!("{}", nothing_yet(&found, "Add --follow to wait for its logs."));
        }
        let mut failed = 0;
        for source in started {
            failed += tally(self.print(source, sources.len() > 1).await)?;
        }
        Ok(failed)
    }

    async fn follow(&self, mut found: JobPods) -> anyhow::Result<usize> {
        let (mut seen, mut open, mut failed) = (HashSet::new(), FuturesUnordered::new(), 0);
        if !self.sources(&found)?.iter().any(Source::has_started) {
            ensure!(found.unfinished, "{}", nothing_yet(&found, ""));
            remark(nothing_yet(&found, "Waiting for its logs."));
        }
        loop {
            let sources = self
                .sources(&found)
                .or_else(|error| if seen.is_empty() { Err(error) } else { Ok(Vec::new()) })?;
            let several = sources.len() > 1 || !seen.is_empty();
            for source in sources.into_iter().filter(|it| {
                it.has_started()
                    && seen.insert((it.pod.uid.clone(), it.container.name.clone(), it.container.starts))
            }) {
                open.push(async move { self.print(&source, several).await });
            }
            ensure!(
                open.len() <= MOST_FOLLOWED,
                "it has more than {MOST_FOLLOWED} logs to follow: choose one with --pod"
            );
            let next_look = Instant::now() + POLL;
            let looked = async {
                sleep_until(next_look).await;
                self.inquiry.pods(&self.job).await
            };
            let mut looked = std::pin::pin!(looked);
            found = loop {
                tokio::select! {
                    Some(result) = open.next() => failed += tally(result)?,
                    looked = &mut looked, if found.unfinished => match looked {
                        Err(failure) if failure.is_passing => break found,
                        looked => break looked?,
                    },
                    else => {
                        ensure!(!seen.is_empty(), "{}", nothing_yet(&found, ""));
                        return Ok(failed);
                    }
                }
            };
        }
    }

    /// With `labelled`, each line says where it is from.
    async fn print(
        &self,
        Source { pod, container: JobContainer { name: container, .. }, on_worker }: &Source,
        labelled: bool,
    ) -> anyhow::Result<()> {
        let Args { follow, timestamps, previous, tail: tail_lines, .. } = self.args;
        let (options, name) =
            (LogOptions { follow, timestamps, previous, tail_lines }, format!("{}/{container}", pod.name));
        let opened = self.inquiry.log(&self.job, *on_worker, [&pod.name, container], options).await;
        let mut log = opened.map_err(|error| anyhow!("{name}: {error}"))?;
        let mut printer = Printer { label: labelled.then(|| format!("[{name}] ")), partial: Vec::new() };
        while let Some(frame) = log.frame().await {
            let frame = frame.map_err(|error| anyhow!("{name}: it broke off: {}", describe(&error)))?;
            printer.take(&frame.into_data().unwrap_or_default())?;
        }
        Ok(printer.end_line()?)
    }
}

impl Source {
    fn has_started(&self) -> bool {
        self.container.starts > 0
    }
}

fn nothing_yet(JobPods { unfinished, message, .. }: &JobPods, advice: &str) -> String {
    match unfinished {
        true => format!("the job has no running pods. {message} {advice}"),
        false => format!("the job has no pods left. {message}"),
    }
}

/// Prints whole lines, so that those of several logs do not mix.
struct Printer {
    label: Option<String>,
    partial: Vec<u8>,
}

impl Printer {
    fn take(&mut self, data: &[u8]) -> std::io::Result<()> {
        if self.label.is_none() {
            return std::io::stdout().write_all(data).and_then(|()| std::io::stdout().flush());
        }
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            self.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.partial.len() > LONGEST_LINE {
                self.end_line()?;
            }
        }
        Ok(())
    }

    fn end_line(&mut self) -> std::io::Result<()> {
        let Some(label) = self.label.as_ref().filter(|_| !self.partial.is_empty()) else { return Ok(()) };
        let line = std::mem::take(&mut self.partial);
        std::io::stdout()
            .write_all(&[label.as_bytes(), line.strip_suffix(b"\n").unwrap_or(&line), b"\n"].concat())
    }
}
