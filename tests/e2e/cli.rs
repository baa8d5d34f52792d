//! Errors that the commands report without a cluster.

use std::process::Command;

use crate::support::*;

/// Runs a command that must fail, with no kubeconfig, programs or cache, and returns its stderr.
fn failure(arguments: &str, files: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let mut command = Command::new(ROADSTEAD);
    command.args(arguments.split(' ')).current_dir(&folder).env_clear().env("HOME", folder.path());
    let output = command.output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_bad_configuration_stops_start_up_with_its_line_and_field() {
    let printed = failure(
        "run --config=config.yaml",
        &[("config.yaml", "kind: Configuration\nwebhook:\n  port: many\n")],
    );
    assert_contains(&printed, "error: config.yaml:3: webhook.port: invalid type");
    assert_contains(&failure("run --config=absent.yaml", &[]), "cannot read absent.yaml");
}

#[test]
fn with_no_cluster_a_command_says_how_to_get_one() {
    for command in ["run", "jobs", "explain job", "dashboard", "plan --live"] {
        let advice = "pass --kubeconfig, set KUBECONFIG, or start one with `roadstead sandbox`";
        assert_eq!(failure(command, &[]), format!("error: found no cluster: {advice}\n"));
    }
}

#[test]
fn a_sandbox_that_cannot_be_installed_says_what_to_install() {
    let printed = failure("sandbox", &[(".cache", "a file where the folder should be")]);
    assert_contains(&printed, "Install micromamba and try again. Or put etcd and Kubernetes");
}
