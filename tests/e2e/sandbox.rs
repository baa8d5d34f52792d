//! `roadstead sandbox` and `roadstead demo`.

use std::process::Command;

use crate::support::*;

#[test]
#[ignore = "slow"]
fn nothing_is_left_behind_however_the_sandbox_is_stopped() {
    for name in ["INT", "KILL"] {
        let mut sandbox = Sandbox::start("--workers=0 --nodes=30,gpus=8,arch=arm64");
        let nodes = sandbox.manager.list("Node", "");
        assert_eq!(nodes.len(), 30);
        assert_eq!(nodes[0]["status"]["allocatable"]["nvidia.com/gpu"], "8");
        assert_eq!(nodes[0]["metadata"]["labels"]["kubernetes.io/arch"], "arm64");
        let working_there = || {
            let folders = std::fs::read_dir("/proc")
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(|process| process.path().join("cwd").read_link().ok());
            folders.filter(|folder| folder.starts_with(&sandbox.folder)).count()
        };
        assert_eq!(working_there(), if cfg!(target_os = "linux") { 5 } else { 0 });

        signal(&sandbox.process, name);
        assert_eq!(until_some(|| sandbox.process.try_wait().unwrap()).success(), name == "INT");
        until_eq(|| (working_there(), sandbox.folder.exists()), (0, false));
    }
}

#[test]
#[ignore = "slow"]
fn the_demo_runs_jobs_on_both_workers_from_any_folder() {
    let output = Command::new(ROADSTEAD).arg("demo").current_dir(std::env::temp_dir()).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{printed}");
    for expected in [
        "nodes are simulated",
        "waits: it needs 4 nvidia.com/gpu",
        "placed on worker-1",
        "placed on worker-2",
        "All 7 jobs finished",
        "has ended: The RayJob is complete",
        "has ended: 2 of its 2 pods succeeded",
        "Preempted by Job default/speech-own",
        "Preempted by Job default/deadline",
        "Both run again",
    ] {
        assert_contains(&printed, expected);
    }
}

#[test]
fn the_single_cluster_example_runs_with_one_kubectl_apply() {
    let (cluster, example) = (&fleet().manager, fleet().folder.join("examples/single-cluster.yaml"));
    cluster.kubectl_ok(&format!("apply -f {}", example.display()));
    until(|| state(&cluster.get("Job", "default/hello"), "Complete"), |state| state.starts_with("True"));
}
