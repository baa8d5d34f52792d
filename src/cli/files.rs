//! Reads the files and folders that are named on the command line, and prints the problems found in them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use roadstead_offline::manifests::{Manifests, Problems, SIZE_LIMIT};

use super::table::sanitize;

/// How many errors are printed, and how many warnings.
const MAX_SHOWN: usize = 20;

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

pub fn read(
    arguments: &[PathBuf],
    recursive: bool,
    namespace: &str,
    manifests: &mut Manifests,
) -> Result<()> {
    let mut paths = Vec::new();
    for argument in arguments {
        if argument.is_dir() {
            let found =
                list(argument, recursive).with_context(|| format!("cannot read {}", argument.display()))?;
            ensure!(!found.is_empty(), "{} has no .yaml, .yml or .json files", argument.display());
            paths.extend(found);
        } else {
            paths.push(argument.clone());
        }
    }
    let mut bytes_left = SIZE_LIMIT;
    for path in &paths {
        let name = name_of(path);
        let bytes = read_at_most(path, bytes_left).with_context(|| format!("cannot read {name}"))?;
        let bytes = bytes.with_context(|| {
            format!("{name}: the input is larger than {} MiB: export fewer objects", SIZE_LIMIT >> 20)
        })?;
        bytes_left -= bytes.len();
        manifests.read(&name, &bytes, namespace);
    }
    Ok(())
}

/// Reads one file, or standard input for `-`.
pub fn bytes(path: &Path) -> Result<Vec<u8>> {
    let bytes = read_at_most(path, SIZE_LIMIT).with_context(|| format!("cannot read {}", name_of(path)))?;
    bytes.with_context(|| {
        format!("{} is larger than {} MiB: use a part of it", name_of(path), SIZE_LIMIT >> 20)
    })
}

pub fn name_of(path: &Path) -> String {
    if is_standard_input(path) { "standard input".into() } else { path.display().to_string() }
}

pub fn report(Problems { errors, warnings }: &Problems) {
    for (level, problems) in [("warning", warnings), ("error", errors)] {
        let more = (problems.len() > MAX_SHOWN).then(|| format!("and {} more", problems.len() - MAX_SHOWN));
        for problem in problems.iter().take(MAX_SHOWN).chain(&more) {
            super::eprint(format!("{level}: {}", sanitize(problem)));
        }
    }
}

fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// Lists a folder's manifests by name. Skips hidden files, which are tools', and links to folders, which may loop.
fn list(folder: &Path, recursive: bool) -> io::Result<Vec<PathBuf>> {
    let mut entries = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(|entry| entry.file_name());
    let mut found = Vec::new();
    for entry in entries {
        let path = entry.path();
        let is_manifest = |extension: &std::ffi::OsStr| {
            EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
        };
        if recursive && entry.file_type()?.is_dir() {
            found.extend(list(&path, recursive)?);
        } else if !path.is_dir() && path.extension().is_some_and(is_manifest) {
            found.push(path);
        }
    }
    Ok(found)
}

/// Returns `None` if the file is larger than `limit`.
fn read_at_most(path: &Path, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let source: Box<dyn Read> = if is_standard_input(path) {
        Box::new(io::stdin())
    } else if path.metadata()?.len() > limit as u64 {
        return Ok(None);
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() <= limit).then_some(bytes))
}
