//! `roadstead demo`: applies the examples to a sandbox, and reports what its clusters then do.

mod stage;
mod story;

use anyhow::{Context, ensure};
use roadstead_sandbox::{Options, Sandbox};
use tokio::process::Command;

use self::stage::Stage;
use super::say;

pub async fn run() -> anyhow::Result<()> {
    let demo = async {
        say("Starting a manager and two workers. Their Kubernetes control planes are real.")?;
        say("Their nodes are simulated: no container runs, and each pod ends after a set time.")?;
        let options = Options { workers: 2, nodes: Vec::new(), bare: false, has_ray: true };
        let sandbox = Sandbox::start(&options).await?;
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

    let mut stage = Stage::open(sandbox)?;
    queueing(sandbox, &mut stage).await?;
    other_kinds(sandbox, &mut stage).await?;
    preempting(sandbox, &mut stage).await?;
    Ok(say("To try it yourself with kubectl, run `roadstead sandbox`.")?)
}

async fn queueing(sandbox: &Sandbox, stage: &mut Stage) -> anyhow::Result<()> {
    say("\nOrdinary Jobs, each with a queue label, ask for 28 GPUs in all.\n")?;
    let submitted = kubectl(sandbox, "apply -f examples/jobs.yaml").await?;
    stage.follow_until("the jobs finished and freed their quota", |story| story.is_over(submitted)).await?;
    say("")?;
    kubectl(sandbox, "get jobs").await?;
    Ok(say(format!("\n{}", stage.story.verdict(submitted).map_err(anyhow::Error::msg)?))?)
}

async fn other_kinds(sandbox: &Sandbox, stage: &mut Stage) -> anyhow::Result<()> {
    say("\nThe same label queues a RayJob, and plain pods as a group. The sandbox plays Ray's operator.\n")?;
    let submitted = stage.story.count("completed") + 2;
    kubectl(sandbox, "apply -f examples/ray-and-pods.yaml").await?;
    stage.follow_until("the RayJob and the group finished", |story| story.is_over(submitted)).await?;
    say("")?;
    kubectl(sandbox, "get rayjobs,pods").await?;
    stage.story.verdict(submitted).map_err(anyhow::Error::msg)?;
    Ok(say(
        "\nEach ran on one worker. The pods here never lost their gates: they show the status of their copies.",
    )?)
}

async fn preempting(sandbox: &Sandbox, stage: &mut Stage) -> anyhow::Result<()> {
    say("\nNow each team may take back its own GPUs, and stop its own jobs for more urgent ones.\n")?;
    let policy =
        r#"{"spec":{"preemption":{"reclaimWithinCohort":"Any","withinClusterQueue":"LowerPriority"}}}"#;
    kubectl(sandbox, &format!("patch clusterqueues vision speech --type=merge --patch={policy}")).await?;
    let before = stage.story.count("ran");
    for (step, starts, view) in [
        ("borrow", 2, "Vision fills its own 8 GPUs, and borrows the 8 that speech leaves idle."),
        ("reclaim", 3, "Speech wants its GPUs back."),
        ("rush", 4, "Vision has an urgent job, and no GPU to spare."),
    ] {
        say(format!("\n{view}\n"))?;
        kubectl(sandbox, &format!("apply -f examples/preemption.yaml -l step={step}")).await?;
        stage.follow_until("the new jobs ran", |story| story.count("ran") >= before + starts).await?;
    }
    say("\nThe preempted jobs kept their place in the queue, and run again as GPUs come free.")?;
    stage.follow_until("the preempted jobs ran again", |story| story.count("ran") >= before + 6).await?;
    Ok(say(format!("\n{}", stage.story.preemption_verdict().map_err(anyhow::Error::msg)?))?)
}

/// Shows a command and its output, and returns the number of lines in that.
async fn kubectl(sandbox: &Sandbox, arguments: &str) -> anyhow::Result<usize> {
    let quoted = |word: &str| if word.contains('"') { format!("'{word}'") } else { word.to_owned() };
    say(format!("$ kubectl {}", arguments.split(' ').map(quoted).collect::<Vec<_>>().join(" ")))?;
    let mut command = Command::new(&sandbox.kubectl);
    command.args(arguments.split(' ')).current_dir(sandbox.folder()).kill_on_drop(true);
    command.env("KUBECONFIG", &sandbox.kubeconfig).env("KUBECACHEDIR", sandbox.folder().join("cache"));
    let output = command.output().await.context("cannot run kubectl")?;
    ensure!(output.status.success(), "kubectl failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    let text = String::from_utf8_lossy(&output.stdout);
    text.lines().try_for_each(|line| say(format!("  {line}")))?;
    Ok(text.lines().count())
}
