//! What comes back from a job, in its pod's log. The log says which file is which, and never where one goes.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::submission::{STDERR, STDOUT};

/// Encoded, all of it stays below the 10 MiB at which a kubelet starts a new log.
pub const STREAM_LIMIT: usize = 1 << 20;
pub const FILES_LIMIT: usize = 3 << 20;

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub exit_code: i32,
    /// By its place in the job's list, each with its whole size.
    files: BTreeMap<usize, (usize, Vec<u8>)>,
    notes: Vec<String>,
}

impl Outcome {
    pub fn without_output(exit_code: i32, why: &str) -> Self {
        Self { exit_code, notes: vec![format!("the job left no output. {why}")], ..Self::default() }
    }

    /// `None` if the log does not have all of it.
    pub fn read(log: &str) -> Option<Self> {
        let (_, rest) = log.rsplit_once("roadstead-ce exit ")?;
        let mut parts = rest.split_once("roadstead-ce end")?.0.split("roadstead-ce file ");
        let exit_code = parts.next()?.trim().parse().ok()?;
        let file = |part: &str| {
            let mut words = part.split_whitespace();
            let (index, size) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
            Some((index, (size, BASE64_STANDARD.decode(words.collect::<String>()).ok()?)))
        };
        Some(Self { exit_code, files: parts.map(file).collect::<Option<_>>()?, notes: Vec::new() })
    }

    /// Returns the exit code. A job whose files are lost has not succeeded, and its standard error says why.
    pub fn store(mut self, outputs: &[(String, PathBuf)]) -> Result<i32, String> {
        let is_stream = |name: &str| [STDOUT, STDERR].contains(&name);
        for (index, (name, path)) in outputs.iter().enumerate() {
            let bytes = match self.files.get(&index) {
                Some((size, bytes)) if *size == bytes.len() => bytes,
                Some((_, bytes)) if is_stream(name) => {
                    self.notes.push(format!(
                        "only the last {} bytes of {} came back.",
                        bytes.len(),
                        path.display()
                    ));
                    bytes
                }
                Some((size, _)) => {
                    self.notes.push(format!(
                        "{name} has {size} bytes, and only {FILES_LIMIT} of files can come back."
                    ));
                    self.exit_code = self.exit_code.max(1);
                    continue;
                }
                None if is_stream(name) => &Vec::new(),
                None => {
                    self.notes.push(format!("the job made no file {name}."));
                    continue;
                }
            };
            std::fs::write(path, bytes)
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
        if let Some((_, path)) = outputs.iter().rfind(|(name, _)| is_stream(name)) {
            let text: String = self.notes.iter().map(|note| format!("roadstead: {note}\n")).collect();
            let appended = std::fs::File::options()
                .append(true)
                .open(path)
                .and_then(|mut it| it.write_all(text.as_bytes()));
            appended.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
        Ok(self.exit_code)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn the_wrapper_brings_back_what_fits_and_says_what_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let [inputs, work, home] = ["inputs/files", "work", "home"].map(|name| folder.path().join(name));
        [&inputs, &work, &home].iter().for_each(|it| std::fs::create_dir_all(it).unwrap());
        std::fs::write(inputs.join(".hidden"), "0123456789").unwrap();
        let names = [STDOUT, STDERR, "-a $(b) *", "large", "missing"];
        let job = r#"cat .hidden; printf %s "$WORD" >"$0"; cp .hidden large"#;
        let mut wrapper = Command::new("sh");
        wrapper.args([
            "-c",
            include_str!("wrapper.sh"),
            "test",
            "../inputs",
            "12",
            "4",
            "0",
            STDERR,
            &names.join("\n"),
        ]);
        let log =
            wrapper.args(["WORD=`c`", "sh", "-c", job, names[2]]).current_dir(&work).output().unwrap().stdout;
        let log = String::from_utf8(log).unwrap();

        let outputs: Vec<_> = names
            .iter()
            .enumerate()
            .map(|(at, name)| (name.to_string(), home.join(at.to_string())))
            .collect();
        assert_eq!(Outcome::read(&log).unwrap().store(&outputs), Ok(1));
        let [out, errors, odd, large, missing] =
            [0, 1, 2, 3, 4].map(|at| std::fs::read_to_string(&outputs[at].1).ok());
        assert_eq!((out.as_deref(), odd.as_deref(), large, missing), (Some("6789"), Some("`c`"), None, None));
        for said in ["only the last 4 bytes", "large has 10 bytes", "made no file missing"] {
            assert!(errors.as_ref().unwrap().contains(said), "{errors:?}");
        }
        assert_eq!(Outcome::read(&log[..log.len() - 5]), None);
    }

    #[test]
    fn the_output_of_a_job_that_ignores_being_told_to_stop_comes_back() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("inputs/files")).unwrap();
        let settings = ["-c", include_str!("wrapper.sh"), "test", "inputs", "9", "9", "0", STDERR, STDOUT];
        let job = ["sh", "-c", "trap '' TERM; printf half; kill $PPID; exec sleep 999"];
        let log = Command::new("sh").args(settings).args(job).current_dir(&folder).output().unwrap().stdout;
        let outcome = Outcome::read(&String::from_utf8(log).unwrap()).unwrap();
        assert_eq!((outcome.exit_code, &outcome.files[&0].1[..]), (143, &b"half"[..]));
    }

    #[test]
    fn fuzzed_logs_are_read_or_refused() {
        let log = "roadstead-ce exit 7\nroadstead-ce file 0 3\nYWJj\nroadstead-ce end\n";
        crate::fuzz::fuzz(&[log], |log| drop(Outcome::read(log)));
    }
}
