//! What is kept on the CE's own host about each job.
//!
//! Where its files go is kept here and not on its Job, or whoever may edit that could have them written anywhere.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_model::cluster::Key;
use serde::{Deserialize, Serialize};

/// How long the receipt of a job that has ended stays.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub container: String,
    /// Each one's name in the job's folder, and where it goes here.
    pub outputs: Vec<(String, PathBuf)>,
    /// Where the files go that the job did not list.
    #[serde(default)]
    pub folder: Option<PathBuf>,
    pub end: Option<End>,
    /// Since when its Job has ended without its files being within reach.
    #[serde(default)]
    pub unfetched_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum End {
    /// Its files have been stored.
    Exited(i32),
    Removed,
}

pub struct Receipts(PathBuf);

impl Receipts {
    /// Whoever could write there could have a job's files written over any of this user's.
    pub fn open(folder: PathBuf) -> Result<Self, String> {
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let found = made.and_then(|()| fs::metadata(&folder));
        let found = found.map_err(|error| {
            format!("cannot use {}: {error}. Set stateFolder to another", folder.display())
        })?;
        match found.uid() == rustix::process::getuid().as_raw() && found.mode() & 0o022 == 0 {
            true => Ok(Self(folder)),
            false => Err(format!("{} must be this user's, and closed to others' writing", folder.display())),
        }
    }

    fn path(&self, job: &Key) -> PathBuf {
        self.0.join(format!("{}_{}.json", job.namespace().unwrap_or_default(), job.name()))
    }

    pub fn read(&self, job: &Key) -> Result<Option<Receipt>, String> {
        let path = self.path(job);
        let read = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        match read {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| format!("cannot read {}: {error}", path.display())),
        }
    }

    /// It is replaced whole, so a crash leaves the old one or the new.
    pub fn write(&self, job: &Key, receipt: &Receipt) -> Result<(), String> {
        let write = || {
            let builder = tempfile::NamedTempFile::new_in(&self.0)?;
            serde_json::to_writer(&builder, receipt)?;
            builder.as_file().sync_all()?;
            builder.persist(self.path(job)).map(drop).map_err(|error| error.error)
        };
        write().map_err(|error| format!("cannot write in {}: {error}", self.0.display()))
    }

    pub fn remove(&self, job: &Key) {
        drop(fs::remove_file(self.path(job)));
    }

    pub fn sweep(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|at| at.elapsed().ok());
            let read = || serde_json::from_slice::<Receipt>(&fs::read(entry.path()).ok()?).ok()?.end;
            if age.is_some_and(|age| age > KEPT_FOR) && read().is_some() {
                drop(fs::remove_file(entry.path()));
            }
        }
    }
}
