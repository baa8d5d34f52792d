//! A stand-in for KubeRay 1.7, the operator of RayJobs and RayClusters.
//!
//! Quota depends on which pods exist, and on what the operator reports while they do. So the stand-in creates and
//! deletes the same objects as KubeRay, in the same order, and keeps the behaviour that is awkward for a queue. For
//! example, a RayJob is reported as suspended while its pods are still terminating.
//!
//! No Ray runs. Where KubeRay asks Ray's dashboard about a job, the stand-in reads the head pod's annotations.

mod cache;
mod cluster;
mod deletion;
mod group;
mod job;
mod labels;
mod manifests;
mod operator;
mod validation;

use jiff::{SignedDuration, Timestamp};
use roadstead_client::Client;
use roadstead_model::cluster::Kind;
use serde_json::Value;

pub use self::labels::ray_job_of;
pub use self::operator::Operator;
use super::{Error, failed};

const RAY_JOB: Kind = Kind::new("ray.io/v1", "RayJob", "rayjobs");
const RAY_CLUSTER: Kind = Kind::new("ray.io/v1", "RayCluster", "rayclusters");

pub async fn install(client: &Client) -> Result<(), Error> {
    for definition in serde_saphyr::from_multiple::<Value>(include_str!("crds.yaml")).map_err(failed)? {
        client.apply(Kind::CRD, definition).await?;
    }
    Ok(())
}

fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// Returns the items of a list. Any other value has none.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn timestamp(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

fn seconds_after(start: Timestamp, seconds: i64) -> Option<Timestamp> {
    start.checked_add(SignedDuration::from_secs(seconds)).ok()
}
