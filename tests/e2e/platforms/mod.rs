//! Deployment environments: the chart, the image, kubeconfigs, proxies and versions of Kubernetes.

mod chart;
mod image;
mod kubeconfigs;
mod versions;

use std::path::Path;
use std::process::Command;

use crate::support::*;
