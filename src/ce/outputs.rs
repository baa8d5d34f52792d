//! Parses a job's exit code and output files, which `wrapper.sh` prints to the pod's log, and stores the files.
//!
//! The log never decides where a file goes. A file that the job did not list is stored in the job's folder, and only
//! under a plain name that is not taken. A note to the user names each file that does not come back.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::submission::{STDERR, STDOUT};

/// With these limits, the encoded output stays below the 10 MiB at which a kubelet rotates a log.
pub const STREAM_LIMIT: usize = 1 << 20;
pub const FILES_LIMIT: usize = 3 << 20;

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub exit_code: i32,
    /// The files that the job listed, by their index in its list.
    files: BTreeMap<usize, Output>,
    /// The other files that the job created, by name.
    unlisted: BTreeMap<String, Output>,
    notes: Vec<String>,
}

#[derive(Debug, PartialEq)]
struct Output {
    /// The file's size in the pod, or `None` for a folder.
    size: Option<usize>,
    bytes: Vec<u8>,
}

fn is_stream(name: &str) -> bool {
    [STDOUT, STDERR].contains(&name)
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
}

fn cannot_write(path: &Path) -> impl Fn(std::io::Error) -> String {
    move |error| format!("cannot write {}: {error}", path.display())
}

impl Output {
    fn read(size: &str, encoded: &str) -> Option<Self> {
        let size = if size == "folder" { None } else { Some(size.parse().ok()?) };
        Some(Self { size, bytes: decode(encoded)? })
    }

    /// Returns the content, or the reason why it is incomplete.
    fn complete_bytes(&self) -> Result<&[u8], String> {
        match self.size {
            Some(size) if size == self.bytes.len() => Ok(&self.bytes),
            Some(size) => Err(format!("has {size} bytes, and only {FILES_LIMIT} of files can come back")),
            None => Err("is a folder, and only files can come back".into()),
        }
    }
}

impl Outcome {
    pub fn without_output(exit_code: i32, why: &str) -> Self {
        Self { exit_code, notes: vec![format!("the job left no output. {why}")], ..Self::default() }
    }

    /// Parses a pod's log. Returns `None` if the log is incomplete.
    pub fn read(log: &str) -> Option<Self> {
        let (body, count) = log.rsplit_once("roadstead-ce exit ")?.1.split_once("roadstead-ce end")?;
        let mut parts = body.split("roadstead-ce ");
        let mut outcome = Self { exit_code: parts.next()?.trim().parse().ok()?, ..Self::default() };
        for (head, rest) in parts.map(|part| part.split_once('\n').unwrap_or((part, ""))) {
            match head.split_whitespace().collect::<Vec<_>>()[..] {
                ["file", index, size] => outcome.files.insert(index.parse().ok()?, Output::read(size, rest)?),
                ["other", size] => {
                    let (name, rest) = rest.split_once('.')?;
                    let name = String::from_utf8_lossy(&decode(name)?).into();
                    outcome.unlisted.insert(name, Output::read(size, rest)?)
                }
                _ => return None,
            };
        }
        let more = count.trim().parse().unwrap_or(0_usize).saturating_sub(outcome.unlisted.len());
        if more > 0 {
            outcome.notes.push(format!("{more} more files that the job did not list are lost."));
        }
        Some(outcome)
    }

    /// Stores the files and the notes, and returns the exit code. That is not 0 if a listed file could not come back.
    /// `listed` has each listed file's name in the pod, and its path here. Other files go in `folder`.
    pub fn store(
        mut self,
        job: &str,
        listed: &[(String, PathBuf)],
        folder: Option<&Path>,
    ) -> Result<i32, String> {
        self.store_listed(listed)?;
        for (name, output) in &self.unlisted {
            if let Err(why) = store_unlisted(name, output, folder) {
                self.notes.push(format!("{name:?}, which the job did not list, is lost: it {why}."));
            }
        }
        let stream = listed.iter().rfind(|(name, _)| is_stream(name)).map(|(_, path)| path.clone());
        let path = stream.or_else(|| Some(folder?.join(format!("roadstead-{job}.txt"))));
        if let Some(path) = path.filter(|_| !self.notes.is_empty()) {
            let text: String = self.notes.iter().map(|note| format!("roadstead: {note}\n")).collect();
            let opened = File::options().append(true).create(true).open(&path);
            opened.and_then(|mut it| it.write_all(text.as_bytes())).map_err(cannot_write(&path))?;
        }
        Ok(self.exit_code)
    }

    fn store_listed(&mut self, outputs: &[(String, PathBuf)]) -> Result<(), String> {
        for (index, (name, path)) in outputs.iter().enumerate() {
            let bytes = match self.files.get(&index).map(|file| (file.complete_bytes(), &file.bytes[..])) {
                Some((Ok(bytes), _)) => bytes,
                Some((_, tail)) if is_stream(name) => {
                    let (size, path) = (tail.len(), path.display());
                    self.notes.push(format!("only the last {size} bytes of {path} came back."));
                    tail
                }
                Some((Err(why), _)) => {
                    self.notes.push(format!("{name} {why}."));
                    self.exit_code = self.exit_code.max(1);
                    continue;
                }
                None if is_stream(name) => &[],
                None => {
                    self.notes.push(format!("the job made no file {name}."));
                    continue;
                }
            };
            std::fs::write(path, bytes).map_err(cannot_write(path))?;
        }
        Ok(())
    }
}

fn store_unlisted(name: &str, output: &Output, folder: Option<&Path>) -> Result<(), String> {
    let (bytes, is_plain) = (output.complete_bytes()?, !name.starts_with('.') && !name.contains('/'));
    let path = folder.filter(|_| is_plain).ok_or("has no place to go")?.join(name);
    match File::create_new(&path).and_then(|mut file| file.write_all(bytes)) {
        Err(_) if std::fs::read(&path).is_ok_and(|stored| stored == bytes) => Ok(()),
        written => written.map_err(|error| format!("cannot be stored as {}: {error}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn the_wrapper_returns_the_files_that_fit_and_names_the_others() {
        let folder = tempfile::tempdir().unwrap();
        let [inputs, work, home] = ["inputs/files", "work", "home"].map(|name| folder.path().join(name));
        [&inputs, &work, &home].iter().for_each(|it| std::fs::create_dir_all(it).unwrap());
        std::fs::write(inputs.join(".hidden"), "0123456789").unwrap();
        let names = [STDOUT, STDERR, "-a $(b) *", "large", "missing"];
        let job = r#"cat .hidden; printf %s "$WORD" >"$0"; cp .hidden large; mkdir out
            printf 1 >extra; printf 2 >taken; cp .hidden "bulky one""#;
        std::fs::write(home.join("taken"), "the user's").unwrap();
        let mut wrapper = Command::new("sh");
        wrapper.args(["-c", include_str!("wrapper.sh"), "test"]);
        wrapper.args(["../inputs", "12", "4", "0", STDERR, &names.join("\n")]);
        let log =
            wrapper.args(["WORD=`c`", "sh", "-c", job, names[2]]).current_dir(&work).output().unwrap().stdout;
        let log = String::from_utf8(log).unwrap();

        let output = |(index, name): (usize, &&str)| (name.to_string(), home.join(index.to_string()));
        let outputs: Vec<_> = names.iter().enumerate().map(output).collect();
        assert_eq!(Outcome::read(&log).unwrap().store("j", &outputs, Some(&home)), Ok(1));
        let [extra, taken] = ["extra", "taken"].map(|name| std::fs::read_to_string(home.join(name)).unwrap());
        assert_eq!((&*extra, &*taken), ("1", "the user's"));
        let [out, errors, odd, large, missing] =
            [0, 1, 2, 3, 4].map(|index| std::fs::read_to_string(&outputs[index].1).ok());
        assert_eq!((out.as_deref(), odd.as_deref(), large, missing), (Some("6789"), Some("`c`"), None, None));
        for expected in [
            "only the last 4 bytes",
            "large has 10 bytes",
            "made no file missing",
            "\"bulky one\", which",
            "is a folder",
            "\"taken\", which",
        ] {
            assert!(errors.as_ref().unwrap().contains(expected), "{errors:?}");
        }
        assert_eq!(Outcome::read(&log[..log.len() - 7]), None);
    }

    #[test]
    fn the_output_of_a_job_that_ignores_sigterm_is_returned() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("inputs/files")).unwrap();
        let settings = ["-c", include_str!("wrapper.sh"), "test", "inputs", "9", "9", "0", STDERR, STDOUT];
        let job = ["sh", "-c", "trap '' TERM; printf half; kill $PPID; exec sleep 999"];
        let log = Command::new("sh").args(settings).args(job).current_dir(&folder).output().unwrap().stdout;
        let outcome = Outcome::read(&String::from_utf8(log).unwrap()).unwrap();
        assert_eq!((outcome.exit_code, &outcome.files[&0].bytes[..]), (143, &b"half"[..]));
    }

    #[test]
    fn without_streams_notes_go_to_a_file_and_no_name_escapes_the_folder() {
        let folder = tempfile::tempdir().unwrap();
        let other = |name: &str| format!("roadstead-ce other 0\n{}\n.\n", BASE64_STANDARD.encode(name));
        let log = format!("roadstead-ce exit 0\n{}{}roadstead-ce end 5\n", other("../up"), other(".profile"));
        assert_eq!(Outcome::read(&log).unwrap().store("grid-a", &[], Some(folder.path())), Ok(0));
        let notes = std::fs::read_to_string(folder.path().join("roadstead-grid-a.txt")).unwrap();
        assert!(
            notes.contains("3 more files") && notes.matches("has no place to go").count() == 2,
            "{notes}"
        );
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
    }

    const LOG: &str = "roadstead-ce exit 7\nroadstead-ce file 0 3\nYWJj\nroadstead-ce other 1\nYQ==\n.\nYQ==\nroadstead-ce end 1\n";

    proptest::proptest! {
        #[test]
        fn a_damaged_log_causes_no_panic(log in roadstead_model::fuzz::damaged(&[LOG])) {
            drop(Outcome::read(&log));
        }
    }
}
