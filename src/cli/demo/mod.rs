//! `roadstead demo`: applies the examples to a sandbox, and reports what its clusters then do.

mod history;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use roadstead_client::{Driver, Sink, WriteMetrics};
use roadstead_model::cluster::{Change, Connection, IoEvent, Kind, Notification, Now, Source};
use roadstead_sandbox::{ControlPlane, MANAGER, Options, Sandbox};
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::history::{History, Step};
use super::print;

pub async fn run() -> Result<()> {
    let demo = async {
        print("Starting a manager and two workers. Their Kubernetes control planes are real.")?;
        print("Their nodes are simulated: no container runs, and each pod ends after a set time.")?;
        let options =
            Options { workers: 2, nodes: Vec::new(), bare: false, has_ray: true, feature_gates: Vec::new() };
        let sandbox = Sandbox::start(&options).await?;
        tokio::select! {
            result = run_scenes(&sandbox) => result,
            error = sandbox.wait_for_failure() => Err(error.into()),
        }
    };
    super::until_signal(demo).await?.context("the demo was interrupted")
}

async fn run_scenes(sandbox: &Sandbox) -> Result<()> {
    print(
        "\nEach worker offers 8 GPUs. On the manager, two teams own 8 each, and may borrow each other's.\n",
    )?;
    for worker in &sandbox.planes[1..] {
        kubectl(sandbox, &format!("--context {} apply -f examples/worker-queues.yaml", worker.name)).await?;
    }
    kubectl(sandbox, "apply -f examples/manager-queues.yaml").await?;
    kubectl(sandbox, "wait --for=condition=Active clusterqueues --all").await?;

    let mut watcher = Watcher::start(sandbox)?;
    queueing(sandbox, &mut watcher).await?;
    other_kinds(sandbox, &mut watcher).await?;
    preempting(sandbox, &mut watcher).await?;
    Ok(print("To try it yourself with kubectl, run `roadstead sandbox`.")?)
}

async fn queueing(sandbox: &Sandbox, watcher: &mut Watcher) -> Result<()> {
    print("\nOrdinary Jobs, each with a queue label, ask for 28 GPUs in all.\n")?;
    let submitted = kubectl(sandbox, "apply -f examples/jobs.yaml").await?;
    let goal = "the jobs finished and freed their quota";
    watcher.watch_until(goal, |seen| seen.all_finished(submitted)).await?;
    print("")?;
    kubectl(sandbox, "get jobs").await?;
    Ok(print(format!("\n{}", watcher.history.check_queueing(submitted)?))?)
}

async fn other_kinds(sandbox: &Sandbox, watcher: &mut Watcher) -> Result<()> {
    print(
        "\nThe same label queues a RayJob, and plain pods as a group. The sandbox plays Ray's operator.\n",
    )?;
    let submitted = watcher.history.count(Step::Completed) + 2;
    kubectl(sandbox, "apply -f examples/ray-and-pods.yaml").await?;
    watcher.watch_until("the RayJob and the group finished", |seen| seen.all_finished(submitted)).await?;
    print("")?;
    kubectl(sandbox, "get rayjobs,pods").await?;
    watcher.history.check_queueing(submitted)?;
    Ok(print(
        "\nEach ran on one worker. The pods here never lost their gates: they show the status of their copies.",
    )?)
}

async fn preempting(sandbox: &Sandbox, watcher: &mut Watcher) -> Result<()> {
    print("\nNow each team may take back its own GPUs, and stop its own jobs for more urgent ones.\n")?;
    let policy =
        r#"{"spec":{"preemption":{"reclaimWithinCohort":"Any","withinClusterQueue":"LowerPriority"}}}"#;
    kubectl(sandbox, &format!("patch clusterqueues vision speech --type=merge --patch={policy}")).await?;
    let before = watcher.history.count(Step::Ran);
    for (step, starts, caption) in [
        ("borrow", 2, "Vision fills its own 8 GPUs, and borrows the 8 that speech leaves idle."),
        ("reclaim", 3, "Speech wants its GPUs back."),
        ("rush", 4, "Vision has an urgent job, and no GPU to spare."),
    ] {
        print(format!("\n{caption}\n"))?;
        kubectl(sandbox, &format!("apply -f examples/preemption.yaml -l step={step}")).await?;
        watcher.watch_until("the new jobs ran", |seen| seen.count(Step::Ran) >= before + starts).await?;
    }
    print("\nThe preempted jobs kept their place in the queue, and run again as GPUs come free.")?;
    watcher.watch_until("the preempted jobs ran again", |seen| seen.count(Step::Ran) >= before + 6).await?;
    Ok(print(format!("\n{}", watcher.history.check_preemptions()?))?)
}

/// Runs kubectl, and prints the command and its output. Returns the number of lines of output.
async fn kubectl(sandbox: &Sandbox, arguments: &str) -> Result<usize> {
    let quoted = |word: &str| if word.contains('"') { format!("'{word}'") } else { word.to_owned() };
    print(format!("$ kubectl {}", arguments.split(' ').map(quoted).collect::<Vec<_>>().join(" ")))?;
    let mut command = Command::new(&sandbox.kubectl);
    command.args(arguments.split(' ')).current_dir(sandbox.folder()).kill_on_drop(true);
    command.env("KUBECONFIG", &sandbox.kubeconfig).env("KUBECACHEDIR", sandbox.folder().join("cache"));
    let output = command.output().await.context("cannot run kubectl")?;
    ensure!(output.status.success(), "kubectl failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    let text = String::from_utf8_lossy(&output.stdout);
    text.lines().try_for_each(|line| print(format!("  {line}")))?;
    Ok(text.lines().count())
}

/// Many times longer than any step of the demo takes.
const TIMEOUT: Duration = Duration::from_secs(180);

/// Watches every cluster of a sandbox, and prints a line when something happens to a job.
struct Watcher {
    history: History,
    /// Each cluster's name, with its watches.
    clusters: Vec<(String, Connection, Driver)>,
    events: mpsc::Receiver<(usize, Instant, IoEvent)>,
    start: Instant,
}

impl Watcher {
    fn start(sandbox: &Sandbox) -> Result<Self> {
        let (sender, events) = mpsc::channel(4096);
        let metrics = WriteMetrics::register(&prometheus::Registry::new())?;
        let watch = |(index, plane): (usize, &ControlPlane)| {
            let sink = Sink::new(sender.clone(), move |event| (index, Instant::now(), event));
            let mut connection =
                Connection::open([Kind::JOB, Kind::WORKLOAD, Kind::POD].map(Source::all), Now::read());
            let mut driver = Driver::new(plane.client.clone(), sink, metrics.clone());
            driver.execute(connection.take_commands());
            (plane.name.clone(), connection, driver)
        };
        let clusters = sandbox.planes.iter().enumerate().map(watch).collect();
        Ok(Self { history: History::default(), clusters, events, start: Instant::now() })
    }

    /// Prints what happens until `reached` is true. `goal` describes that condition, for the error on a timeout.
    async fn watch_until(&mut self, goal: &str, reached: impl Fn(&History) -> bool) -> Result<()> {
        print("")?;
        let deadline = Instant::now() + TIMEOUT;
        while !reached(&self.history) {
            let Ok(Some((index, at, event))) = tokio::time::timeout_at(deadline, self.events.recv()).await
            else {
                bail!("{} seconds passed before {goal}", TIMEOUT.as_secs());
            };
            let (cluster, connection, _) = &mut self.clusters[index];
            let Some(Notification::Changed(kind, change)) = connection.receive(event, Now::read()) else {
                continue;
            };
            let line = match change {
                Change::Applied(object) => self.history.observe(cluster, cluster == MANAGER, kind, *object),
                Change::Deleted(key) => self.history.observe_deletion(cluster, kind, &key),
            };
            if let Some((job, message)) = line {
                print(format!("{:5.1}s  {cluster:9} {job:11} {message}", (at - self.start).as_secs_f64()))?;
            }
        }
        Ok(())
    }
}
