//! `roadstead demo`: applies the examples to a sandbox, and reports what its clusters then do.

mod story;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::story::Story;
use super::say;
use crate::cluster::{Change, Kind, Link, News, Sink, Source, WriteCounter};
use crate::sandbox::{MANAGER, Options, Sandbox};

/// Many times what the examples take.
const PATIENCE: Duration = Duration::from_secs(180);

pub async fn run() -> anyhow::Result<()> {
    let demo = async {
        say("Starting a manager and two workers. Their Kubernetes control planes are real.")?;
        say("Their nodes are simulated: no container runs, and each pod ends after a set time.")?;
        let sandbox = Sandbox::start(&Options { workers: 2, nodes: Vec::new(), bare: false }).await?;
        tokio::select! {
            result = show(&sandbox) => result,
            error = sandbox.broken() => Err(error.into()),
        }
    };
    super::unless_stopped(demo).await?.context("the demo was interrupted")
}

async fn show(sandbox: &Sandbox) -> anyhow::Result<()> {
    say("\nEach worker offers 8 GPUs. On the manager, two teams own 8 each, and may borrow each other's.\n")?;
    for worker in &sandbox.planes[1..] {
        kubectl(sandbox, &format!("--context {} apply -f examples/worker-queues.yaml", worker.name)).await?;
    }
    kubectl(sandbox, "apply -f examples/manager-queues.yaml").await?;
    kubectl(sandbox, "wait --for=condition=Active clusterqueues --all").await?;

    say("\nOrdinary Jobs, each with a queue label, ask for 28 GPUs in all.\n")?;
    let story = follow(sandbox, kubectl(sandbox, "apply -f examples/jobs.yaml")).await?;
    say("")?;
    kubectl(sandbox, "get jobs").await?;
    say(format!("\n{}", story.verdict().map_err(anyhow::Error::msg)?))?;
    Ok(say("To try it yourself with kubectl, run `roadstead sandbox`.")?)
}

/// Runs `submit`, and tells what the clusters report until every job has ended and been cleaned up.
async fn follow(
    sandbox: &Sandbox,
    submit: impl Future<Output = anyhow::Result<usize>>,
) -> anyhow::Result<Story> {
    let (sender, mut signals) = mpsc::channel(4096);
    let counter = WriteCounter::register(&prometheus::Registry::new())?;
    let open = |(index, plane): (usize, &crate::sandbox::Plane)| {
        let sink = Sink::new(sender.clone(), move |signal| (index, Instant::now(), signal));
        Link::open(
            plane.client.clone(),
            [Kind::JOB, Kind::WORKLOAD, Kind::POD].map(Source::all),
            sink,
            counter.clone(),
        )
    };
    let mut links: Vec<_> = sandbox.planes.iter().enumerate().map(open).collect();
    let start = Instant::now();
    let mut story = Story::new(submit.await?);
    say("")?;
    while !story.is_over() {
        let Ok(Some((index, at, signal))) = tokio::time::timeout_at(start + PATIENCE, signals.recv()).await
        else {
            bail!(
                "the jobs did not all finish, and leave their workers, within {} seconds",
                PATIENCE.as_secs()
            );
        };
        let Some(News::Changed(kind, change)) = links[index].receive(signal) else { continue };
        let cluster = sandbox.planes[index].name.as_str();
        let line = match change {
            Change::Put(object) => story.observe(cluster, cluster == MANAGER, kind, *object),
            Change::Gone(key) => story.forget(cluster, kind, &key),
        };
        if let Some((job, news)) = line {
            say(format!("{:5.1}s  {cluster:9} {job:11} {news}", (at - start).as_secs_f64()))?;
        }
    }
    Ok(story)
}

/// Shows a command and its output, and returns the number of lines in that.
async fn kubectl(sandbox: &Sandbox, arguments: &str) -> anyhow::Result<usize> {
    say(format!("$ kubectl {arguments}"))?;
    let mut command = Command::new(&sandbox.kubectl);
    command.args(arguments.split(' ')).current_dir(sandbox.folder()).kill_on_drop(true);
    command.env("KUBECONFIG", &sandbox.kubeconfig).env("KUBECACHEDIR", sandbox.folder().join("cache"));
    let output = command.output().await.context("cannot run kubectl")?;
    ensure!(output.status.success(), "kubectl failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    let text = String::from_utf8_lossy(&output.stdout);
    text.lines().try_for_each(|line| say(format!("  {line}")))?;
    Ok(text.lines().count())
}
