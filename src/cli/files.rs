//! Finding and reading the files that people name, and telling them what is wrong with those.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use roadstead_offline::manifests::{Manifests, Problems, SIZE_LIMIT};

use super::table::printable;

/// How many errors, and how many warnings, are shown.
const SHOWN: usize = 20;

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

pub fn read(
    arguments: &[PathBuf],
    recursive: bool,
    namespace: &str,
    manifests: &mut Manifests,
) -> anyhow::Result<()> {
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
    let mut allowance = SIZE_LIMIT;
    for path in &paths {
        let name = name_of(path);
        let bytes = read_at_most(path, allowance).with_context(|| format!("cannot read {name}"))?;
        let bytes = bytes.with_context(|| {
            format!("{name}: the input is larger than {} MiB: export fewer objects", SIZE_LIMIT >> 20)
        })?;
        allowance -= bytes.len();
        manifests.read(&name, &bytes, namespace);
    }
    Ok(())
}

/// One file, of any kind.
pub fn bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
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
        let more = (problems.len() > SHOWN).then(|| format!("and {} more", problems.len() - SHOWN));
        for problem in problems.iter().take(SHOWN).chain(&more) {
            super::remark(format!("{level}: {}", printable(problem)));
        }
    }
}

fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// In the order of their names. Hidden files are editors' and tools' own, and links to folders may loop.
fn list(folder: &Path, recursive: bool) -> io::Result<Vec<PathBuf>> {
    let mut entries = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(|entry| entry.file_name());
    let mut found = Vec::new();
    for entry in entries {
        let path = entry.path();
        let wanted =
            |extension: &std::ffi::OsStr| EXTENSIONS.iter().any(|each| extension.eq_ignore_ascii_case(each));
        if recursive && entry.file_type()?.is_dir() {
            found.extend(list(&path, recursive)?);
        } else if !path.is_dir() && path.extension().is_some_and(wanted) {
            found.push(path);
        }
    }
    Ok(found)
}

/// `None` if there is more.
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
