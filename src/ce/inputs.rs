//! The files that go with a job. They travel in one ConfigMap or Secret.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

/// An object may have 1 MiB.
const LIMIT: u64 = 900 << 10;

/// By name in the job's folder, each with whether it is executable.
#[derive(Default)]
pub struct Inputs(BTreeMap<String, (Vec<u8>, bool)>);

impl Inputs {
    /// Under its own name, which it returns.
    pub fn add(&mut self, path: &Path) -> Result<String, String> {
        let name = path.file_name().and_then(|name| name.to_str()).filter(|name| !name.starts_with(".."));
        let name = name.ok_or_else(|| format!("{} cannot be sent under that name", path.display()))?;
        self.add_as(name, path).map(|()| name.into())
    }

    pub fn add_as(&mut self, name: &str, path: &Path) -> Result<(), String> {
        let unreadable = |error| format!("cannot read {}: {error}", path.display());
        let metadata = path.metadata().map_err(unreadable)?;
        if metadata.is_dir() {
            return Err(format!("{} is a folder: only files can be sent, so pack it", path.display()));
        }
        let others =
            self.0.iter().filter(|(other, _)| *other != name).map(|(_, (bytes, _))| bytes.len() as u64);
        let (left, mut bytes) = (LIMIT - others.sum::<u64>(), Vec::new());
        std::fs::File::open(path)
            .and_then(|file| file.take(left + 1).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        if bytes.len() as u64 > left {
            return Err(format!(
                "with {}, the job's files pass {} KiB: have it fetch large ones itself",
                path.display(),
                LIMIT >> 10
            ));
        }
        match self.0.insert(name.into(), (bytes.clone(), metadata.permissions().mode() & 0o111 != 0)) {
            Some((earlier, _)) if earlier != bytes => {
                Err(format!("the job has two input files named {name:?}"))
            }
            _ => Ok(()),
        }
    }

    pub fn make_executable(&mut self, name: &str) {
        self.0.entry(name.into()).and_modify(|(_, is_executable)| *is_executable = true);
    }

    /// A key may have few characters, so files are numbered.
    pub fn data(&self) -> Value {
        self.0
            .values()
            .enumerate()
            .map(|(index, (bytes, _))| (index.to_string(), BASE64_STANDARD.encode(bytes)))
            .collect()
    }

    /// What a volume needs to give them their names back.
    pub fn items(&self) -> Value {
        let each = self.0.iter().enumerate().map(|(index, (name, (_, is_executable)))| {
            json!({"key": index.to_string(), "path": format!("files/{name}"), "mode": if *is_executable { 0o755 } else { 0o644 }})
        });
        each.collect()
    }
}
