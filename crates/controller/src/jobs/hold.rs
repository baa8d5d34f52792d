//! Lets a job's owner hold and release it by annotating the job, with no right over Workloads.
//!
//! The Workload gets the same annotation when its owner's hold deactivates it. A Workload that is inactive without that
//! annotation was held by an administrator, and its owner cannot release it.

use roadstead_api::keys;
use roadstead_model::cluster::{Lane, Meta, Write};
use serde_json::{Value, json};

use super::is_from_manager;
use crate::workloads::Workload;
use crate::workloads::deadlines::deactivated_by_controller;

/// Returns what a new Workload takes from these annotations of its job.
pub(super) fn initial_state(job: &Meta) -> Value {
    let hold = job.annotation_is_true(keys::HOLD).then_some("true");
    let mut state = json!({"metadata": {"annotations": {keys::HOLD: hold, keys::RELEASE: job.annotation(keys::RELEASE)}}});
    hold.inspect(|_| json_patch::merge(&mut state, &json!({"spec": {"active": false}})));
    state
}

/// Returns the write that holds or releases a Workload as the annotations of its job ask.
pub(super) fn sync(job: &Meta, Workload { meta, spec, status }: &Workload) -> Option<Write> {
    let (is_wanted, is_held) = (job.annotation_is_true(keys::HOLD), meta.annotation_is_true(keys::HOLD));
    let (release, was_stopped) = (job.annotation(keys::RELEASE), deactivated_by_controller(status).is_some());
    let (annotations, active) = if status.is_finished() || is_from_manager(meta) {
        return None;
    } else if is_wanted && !is_held && spec.active {
        (json!({keys::HOLD: "true"}), false)
    } else if is_held && !is_wanted {
        (json!({keys::HOLD: null}), true)
    } else if release.is_some() && release != meta.annotation(keys::RELEASE) {
        (json!({keys::RELEASE: release}), spec.active || was_stopped && !is_wanted)
    } else {
        return None;
    };
    Some(Write::merge(
        Lane::Lifecycle,
        meta,
        json!({"metadata": {"annotations": annotations}, "spec": {"active": active}}),
    ))
}
