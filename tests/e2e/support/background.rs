//! Programs that run in the background until their test ends, and an HTTP client to call them.

use std::fs::File;
use std::process::{Child, Command};

use tempfile::TempDir;

use super::*;

pub struct Background {
    process: Child,
    folder: TempDir,
}

impl Background {
    /// Starts `command` in a new folder that contains `files`.
    pub fn start(command: &mut Command, files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let output = File::create(folder.path().join("output")).unwrap();
        let started = command.current_dir(&folder).stdout(output.try_clone().unwrap()).stderr(output).spawn();
        let missing =
            |error| panic!("cannot start {:?} ({error}): tests/run fetches it", command.get_program());
        Self { process: started.unwrap_or_else(missing), folder }
    }

    /// Takes over a process whose output the caller reads from a pipe.
    pub fn of(process: Child) -> Self {
        Self { process, folder: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn output(&self) -> String {
        std::fs::read_to_string(self.path("output")).unwrap()
    }

    /// Waits until the output matches `pattern`. Returns the pattern's group, or the whole match if it has none.
    #[track_caller]
    pub fn until_printed(&self, pattern: &str) -> String {
        let pattern = regex::Regex::new(pattern).unwrap();
        let output = until(|| self.output(), |output| pattern.is_match(output));
        pattern.captures(&output).unwrap().iter().flatten().last().unwrap().as_str().into()
    }

    /// Waits for the program to exit, and returns whether it succeeded.
    #[track_caller]
    #[must_use]
    pub fn succeeds(&mut self) -> bool {
        until_some(|| self.process.try_wait().unwrap()).success()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Returns an HTTP client that accepts any certificate.
pub fn agent() -> ureq::Agent {
    agent_with(tls().disable_verification(true))
}

/// Returns an HTTP client that uses no proxy, and treats no HTTP status as an error.
pub fn agent_with(tls: ureq::tls::TlsConfigBuilder) -> ureq::Agent {
    ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .tls_config(tls.build())
        .build()
        .into()
}

/// Sends a GET request, and returns the status and the body.
pub fn fetch(address: &str, headers: &[(&str, &str)]) -> Result<(u16, String), ureq::Error> {
    let request =
        headers.iter().fold(agent().get(address), |request, (name, value)| request.header(*name, *value));
    let mut reply = request.config().timeout_global(Some(super::TIMEOUT)).build().call()?;
    Ok((reply.status().as_u16(), reply.body_mut().read_to_string()?))
}
