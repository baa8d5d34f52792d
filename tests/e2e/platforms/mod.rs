//! The chart, the image, kubeconfigs, networks and versions of Kubernetes, as sites have them.

mod chart;
mod image;
mod kubeconfigs;
mod versions;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
