//! Runs the commands that need no cluster, such as `roadstead plan` and `roadstead simulate`.

use std::io::Write;
use std::process::{Command, Stdio};

use super::*;

/// Runs `roadstead` in a folder that contains `files`. The file named `-` is the standard input.
/// Returns the output and the warnings, or else the errors.
pub fn offline(arguments: &str, files: &[(&str, &[u8])]) -> Result<(String, String), String> {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(ROADSTEAD);
    command.args(arguments.split(' ')).current_dir(&folder).env_clear();
    for (path, bytes) in files.iter().map(|(name, bytes)| (folder.path().join(name), bytes)) {
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, bytes)).unwrap();
    }
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let input = files.iter().find(|(name, _)| *name == "-").map_or(&[][..], |(_, bytes)| bytes);
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let [printed, problems] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    match output.status.code() {
        Some(0) => Ok((printed, problems)),
        Some(1) if printed.is_empty() || problems.contains("not met") => Err(problems),
        _ => panic!("{}: {printed}{problems}", output.status),
    }
}

pub fn plan(arguments: &str, files: &[(&str, &[u8])]) -> Result<(String, String), String> {
    offline(&format!("plan {arguments}"), files)
}

/// Returns the plan for one input, as JSON.
#[track_caller]
pub fn planned(input: impl AsRef<[u8]>) -> Value {
    serde_json::from_str(&plan("-f - -o json", &[("-", input.as_ref())]).unwrap().0).unwrap()
}
