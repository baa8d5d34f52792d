//! The sandbox's processes and files. They are removed when this process ends, however it ends.
//!
//! All children share a process group. A small shell outside that group waits on a pipe from us. The kernel
//! closes the pipe even if we are killed, and the shell then kills the group and removes the folder.

use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::{Error, failed};

const REAPER: &str = r#"
    trap '' HUP INT TERM
    read -r _
    kill -s KILL -- "-$GROUP"
    rm -rf "$FOLDER" || { sleep 1; rm -rf "$FOLDER"; }
"#;

pub struct Processes {
    pub folder: PathBuf,
    /// The leader of the process group. It keeps the group's ID from being reused.
    leader: Child,
    reaper: Child,
    /// Each child, with the path of its log.
    children: Mutex<Vec<(Child, PathBuf)>>,
}

fn quiet_in_new_group(program: &str) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    command
}

impl Processes {
    pub fn new() -> io::Result<Self> {
        let private = std::fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("roadstead-").permissions(private).tempdir()?;
        let leader = quiet_in_new_group("sleep").arg(i32::MAX.to_string()).spawn()?;
        let mut reaper = quiet_in_new_group("sh");
        reaper.args(["-c", REAPER]).env("GROUP", leader.id().to_string()).env("FOLDER", folder.path());
        let reaper = reaper.stdin(Stdio::piped()).spawn()?;
        Ok(Self { folder: folder.keep(), leader, reaper, children: Mutex::default() })
    }

    pub fn spawn(&self, mut command: Command, log: PathBuf) -> Result<(), Error> {
        let output = File::create(&log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        command.process_group(self.leader.id().try_into().map_err(failed)?);
        let child = command
            .spawn()
            .map_err(|error| failed(format!("cannot start {}: {error}", command.get_program().display())))?;
        self.children.lock().unwrap_or_else(PoisonError::into_inner).push((child, log));
        Ok(())
    }

    /// Waits until a child exits. The error has its exit status and the end of its log.
    pub async fn wait_for_any_exit(&self) -> Error {
        loop {
            if let Some(error) = self.first_exit() {
                return error;
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    fn first_exit(&self) -> Option<Error> {
        let mut children = self.children.lock().unwrap_or_else(PoisonError::into_inner);
        let (status, log) =
            children.iter_mut().find_map(|(child, log)| Some((child.try_wait().ok()??, log)))?;
        let text = std::fs::read_to_string(&log).unwrap_or_default();
        let lines: Vec<_> = text.lines().collect();
        let name = log.strip_prefix(&self.folder).unwrap_or(log).with_extension("");
        let tail = lines[lines.len().saturating_sub(10)..].join("\n");
        Some(failed(format!("{} ended ({status}). The end of its log:\n{tail}", name.display())))
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        let children = self.children.get_mut().unwrap_or_else(PoisonError::into_inner);
        // `wait` closes the reaper's standard input, which makes the reaper kill the group. Failures have no remedy.
        let _ = self.reaper.wait();
        for child in children.iter_mut().map(|(child, _)| child).chain([&mut self.leader]) {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
