//! A program that goes on running, and ends with its test.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command};

use tempfile::TempDir;

use super::*;

pub struct Background {
    process: Child,
    folder: TempDir,
}

impl Background {
    /// It runs in a new folder, which has these files.
    pub fn start(command: &mut Command, files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let output = File::create(folder.path().join("output")).unwrap();
        let started = command.current_dir(&folder).stdout(output.try_clone().unwrap()).stderr(output).spawn();
        let missing =
            |error| panic!("cannot start {:?} ({error}): tests/run fetches it", command.get_program());
        Self { process: started.unwrap_or_else(missing), folder }
    }

    /// For one whose output is read from a pipe.
    pub fn of(process: Child) -> Self {
        Self { process, folder: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn output(&self) -> String {
        std::fs::read_to_string(self.path("output")).unwrap()
    }

    /// Waits until it has printed something that matches, and returns the pattern's first group, or else all.
    #[track_caller]
    pub fn until_printed(&self, pattern: &str) -> String {
        let pattern = regex::Regex::new(pattern).unwrap();
        let output = until(|| self.output(), |output| pattern.is_match(output));
        pattern.captures(&output).unwrap().iter().flatten().last().unwrap().as_str().into()
    }

    /// Waits for its end, and says whether that was a success.
    #[track_caller]
    #[must_use]
    pub fn succeeds(&mut self) -> bool {
        until(|| self.process.try_wait().unwrap(), Option::is_some).unwrap().success()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// It takes any status for an answer, and any certificate.
pub fn agent() -> ureq::Agent {
    let tls = tls().disable_verification(true).build();
    ureq::Agent::config_builder().proxy(None).http_status_as_error(false).tls_config(tls).build().into()
}

/// The status and the body.
pub fn fetch(address: &str, headers: &[(&str, &str)]) -> Result<(u16, String), ureq::Error> {
    let request =
        headers.iter().fold(agent().get(address), |request, (name, value)| request.header(*name, *value));
    let mut reply = request.call()?;
    Ok((reply.status().as_u16(), reply.body_mut().read_to_string()?))
}
