//! `roadstead sandbox`: starts local clusters, and prints how to use them.

use std::path::Path;

use roadstead_sandbox::{NodePool, Options, Sandbox};
use serde_json::json;

use super::print;

#[derive(clap::Args)]
pub struct Args {
    /// How many worker clusters to start beside the manager. Each cluster takes about 500 MiB.
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(..=8))]
    workers: u8,
    /// A pool of simulated nodes, such as 10,gpus=8 or worker-2:4,arch=arm64. May be repeated.
    ///
    /// The keys are cpu, memory, gpus, devices, model, racks, arch, label and taint, as in label=pool=spot. With
    /// racks=2, the nodes are shared between two values of the label roadstead.dev/rack. With devices=4,model=H100,
    /// each node publishes four GPUs of that model in the DeviceClass gpu.example.org. A pool that names no cluster
    /// goes in every one. A cluster may have 1000 nodes, and by default has
    /// 2,cpu=32,memory=256Gi,gpus=4.
    #[arg(long, value_name = "[CLUSTER:]COUNT[,KEY=VALUE]...")]
    nodes: Vec<NodePool>,
    /// Feature gates of Kubernetes to set, such as DRAPartitionableDevices=true.
    #[arg(long, value_name = "NAME=BOOL,...", value_delimiter = ',', value_parser = feature_gate)]
    feature_gates: Vec<String>,
    /// Start only Kubernetes and its nodes, so that you can run your own controller against them.
    #[arg(long)]
    bare: bool,
    /// Leave out the stand-in for Ray's operator and its CRDs, to run KubeRay itself.
    #[arg(long)]
    no_ray: bool,
    /// With --bare, still run the stand-in for Ray's operator.
    #[arg(long, requires = "bare", conflicts_with = "no_ray")]
    ray: bool,
    /// Once the sandbox is up, print one line of JSON with its paths, instead of instructions.
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
    /// Stop when standard input is closed, so that the sandbox ends with the program that started it.
    #[arg(long)]
    stop_with_stdin: bool,
}

fn feature_gate(text: &str) -> Result<String, &'static str> {
    let gate = text.split_once('=').filter(|(name, _)| name.chars().all(|it| it.is_ascii_alphanumeric()));
    let gate = gate.filter(|(name, value)| !name.is_empty() && value.parse::<bool>().is_ok());
    gate.map(|_| text.into()).ok_or("write a name, and =true or =false")
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let has_ray = args.ray || !args.bare && !args.no_ray;
    let Args { workers, nodes, bare, feature_gates, .. } = args;
    let options = Options { workers, nodes, bare, has_ray, feature_gates };
    let serve = async {
        let sandbox = Sandbox::start(&options).await?;
        match args.output {
            Some(_) => print(to_json(&sandbox))?,
            None => print(instructions(&sandbox, &options))?,
        }
        Err(sandbox.wait_for_failure().await.into())
    };
    let (mut input, mut sink) = (tokio::io::stdin(), tokio::io::sink());
    let serve_until_stdin_closes = async {
        tokio::select! {
            result = serve => result,
            _ = tokio::io::copy(&mut input, &mut sink), if args.stop_with_stdin => Ok(()),
        }
    };
    super::until_signal(serve_until_stdin_closes).await.map(drop)
}

fn to_json(sandbox: &Sandbox) -> serde_json::Value {
    let text = |path: &Path| path.display().to_string();
    let clusters = sandbox.planes.iter().map(|plane| {
        let metrics = format!("http://127.0.0.1:{}/metrics", plane.health_port);
        let tunnels = format!("127.0.0.1:{}", plane.tunnel_port);
        json!({"name": plane.name, "kubeconfig": text(&plane.kubeconfig), "metrics": metrics, "tunnels": tunnels})
    });
    json!({
        "kubeconfig": text(&sandbox.kubeconfig),
        "kubectl": text(&sandbox.kubectl),
        "bin": text(&sandbox.programs),
        "clusters": clusters.collect::<Vec<_>>(),
    })
}

fn shell_quote(path: &Path) -> String {
    let text = path.display().to_string();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

fn instructions(sandbox: &Sandbox, options: &Options) -> String {
    let names: Vec<_> = sandbox.planes.iter().map(|plane| plane.name.as_str()).collect();
    let example = |name: &str| shell_quote(&sandbox.examples.join(name));
    let mut commands = vec![
        format!("export KUBECONFIG={}", shell_quote(&sandbox.kubeconfig)),
        format!("export PATH={}:\"$PATH\"", shell_quote(&sandbox.programs)),
    ];
    match &names[1..] {
        _ if options.bare => commands.push("roadstead run --local".into()),
        [] => commands.extend([
            format!("kubectl apply -f {}", example("single-cluster.yaml")),
            "kubectl describe job hello".into(),
            "roadstead jobs".into(),
        ]),
        workers => {
            let for_worker =
                |worker| format!("kubectl --context {worker} apply -f {}", example("worker-queues.yaml"));
            commands.extend(workers.iter().map(for_worker));
            let with_ray = options.has_ray.then_some("ray-and-pods.yaml");
            let files = ["manager-queues.yaml", "jobs.yaml"].into_iter().chain(with_ray);
            commands.extend(files.map(|file| format!("kubectl apply -f {}", example(file))));
            commands.push("kubectl describe job vision-5".into());
            let subcommands = ["queues", "jobs", "explain vision-5", "logs -f vision-5", "dashboard"];
            commands.extend(subcommands.map(|subcommand| format!("roadstead {subcommand}")));
        }
    }
    format!(
        "The sandbox is up, with a kubectl context for each of: {}.\n\
         The control planes are real. The nodes are simulated: no container runs, and a pod succeeds\n\
         after the seconds in its annotation roadstead.dev/run-seconds, or 30.\n\n\
         In another terminal, try:\n\n    {}\n\n\
         Logs are in {}. Press Ctrl-C to stop everything and remove that folder.",
        names.join(", "),
        commands.join("\n    "),
        sandbox.folder().display(),
    )
}
