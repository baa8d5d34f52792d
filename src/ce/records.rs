//! The record of each job, kept as a file on the CE's own host.
//!
//! The paths of a job's output files are kept here and not on its Job. Otherwise anyone who may edit the Job could have
//! files written anywhere on this host.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_model::cluster::Key;
use serde::{Deserialize, Serialize};

/// How long the record of a job that has ended is kept.
const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobRecord {
    pub container: String,
    /// Each output file's name in the job's folder, and its path on this host.
    pub outputs: Vec<(String, PathBuf)>,
    /// The folder for output files that the job did not list.
    #[serde(default)]
    pub folder: Option<PathBuf>,
    pub end: Option<End>,
    /// When the output files of the ended Job first could not be fetched.
    #[serde(default)]
    pub unfetched_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum End {
    /// The job ended with this exit code, and its output files are stored.
    Exited(i32),
    Removed,
}

pub struct JobRecords(PathBuf);

impl JobRecords {
    /// Opens the folder, which only this user may write to. Another writer could have this user's files overwritten.
    pub fn open(folder: PathBuf) -> Result<Self, String> {
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let metadata = created.and_then(|()| fs::metadata(&folder));
        let metadata = metadata.map_err(|error| {
            format!("cannot use {}: {error}. Set stateFolder to another", folder.display())
        })?;
        match metadata.uid() == rustix::process::getuid().as_raw() && metadata.mode() & 0o022 == 0 {
            true => Ok(Self(folder)),
            false => Err(format!("{} must be this user's, and closed to others' writing", folder.display())),
        }
    }

    fn path(&self, job: &Key) -> PathBuf {
        self.0.join(format!("{}_{}.json", job.namespace().unwrap_or_default(), job.name()))
    }

    pub fn read(&self, job: &Key) -> Result<Option<JobRecord>, String> {
        let path = self.path(job);
        let read = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        match read {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| format!("cannot read {}: {error}", path.display())),
        }
    }

    /// Replaces a record atomically, so that a crash leaves either the old one or the new one.
    pub fn write(&self, job: &Key, record: &JobRecord) -> Result<(), String> {
        let write = || {
            let file = tempfile::NamedTempFile::new_in(&self.0)?;
            serde_json::to_writer(&file, record)?;
            file.as_file().sync_all()?;
            file.persist(self.path(job)).map(drop).map_err(|error| error.error)
        };
        write().map_err(|error| format!("cannot write in {}: {error}", self.0.display()))
    }

    pub fn remove(&self, job: &Key) {
        drop(fs::remove_file(self.path(job)));
    }

    pub fn delete_expired(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|at| at.elapsed().ok());
            let read = || serde_json::from_slice::<JobRecord>(&fs::read(entry.path()).ok()?).ok()?.end;
            if age.is_some_and(|age| age > RETENTION) && read().is_some() {
                drop(fs::remove_file(entry.path()));
            }
        }
    }
}
