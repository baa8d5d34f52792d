//! A job's input files, which travel in one ConfigMap or Secret.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

/// Kubernetes limits an object to 1 MiB.
const SIZE_LIMIT: u64 = 900 << 10;

/// The content of each file and whether it is executable, by the file's name in the job's folder.
#[derive(Default)]
pub struct Inputs(BTreeMap<String, (Vec<u8>, bool)>);

impl Inputs {
    /// Adds a file under its own name, and returns that name.
    pub fn add(&mut self, path: &Path) -> Result<String, String> {
        let name = path.file_name().and_then(|name| name.to_str()).filter(|name| !name.starts_with(".."));
        let name = name.ok_or_else(|| format!("{} cannot be sent under that name", path.display()))?;
        self.add_as(name, path).map(|()| name.into())
    }

    pub fn add_as(&mut self, name: &str, path: &Path) -> Result<(), String> {
        let unreadable = |error| format!("cannot read {}: {error}", path.display());
        let metadata = path.metadata().map_err(unreadable)?;
        let shown = path.display();
        if metadata.is_dir() {
            return Err(format!("{shown} is a folder: only files can be sent, so put it in an archive"));
        }
        let others =
            self.0.iter().filter(|(other, _)| *other != name).map(|(_, (bytes, _))| bytes.len() as u64);
        let (bytes_left, mut bytes) = (SIZE_LIMIT - others.sum::<u64>(), Vec::new());
        std::fs::File::open(path)
            .and_then(|file| file.take(bytes_left + 1).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        if bytes.len() as u64 > bytes_left {
            let limit = SIZE_LIMIT >> 10;
            return Err(format!(
                "with {shown}, the job's files pass {limit} KiB: have it fetch large ones itself"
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

    /// Returns the object's data. The keys are numbers, since a key allows fewer characters than a file name.
    pub fn data(&self) -> Value {
        let encoded = self.0.values().map(|(bytes, _)| BASE64_STANDARD.encode(bytes));
        encoded.enumerate().map(|(index, text)| (index.to_string(), text)).collect()
    }

    /// Returns the volume's `items`, which give the files their names and modes back.
    pub fn items(&self) -> Value {
        let items = self.0.iter().enumerate().map(|(index, (name, (_, is_executable)))| {
            json!({"key": index.to_string(), "path": format!("files/{name}"), "mode": if *is_executable { 0o755 } else { 0o644 }})
        });
        items.collect()
    }
}
