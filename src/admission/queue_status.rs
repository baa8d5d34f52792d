//! The statuses of ClusterQueues and LocalQueues.

use jiff::Timestamp;
use roadstead_api::kueue::{
    ClusterQueueSpec, ClusterQueueStatus, LocalQueueSpec, LocalQueueStatus, StopPolicy,
};
use roadstead_api::meta::{ACTIVE, Condition, Conditions, SETTINGS_IGNORED};
use roadstead_engine::{Engine, Report};

use super::declared::{Declared, in_use_finalizer};
use crate::cluster::{Lane, Meta, Stored, Write};
use crate::model::ignored::{self, Ignored};
use crate::model::queues::usage;
use crate::model::words::{self, Words};

pub(super) fn condition(
    type_: &str,
    holds: bool,
    reason: &str,
    message: &str,
    meta: &Meta,
    now: Timestamp,
) -> Condition {
    Condition {
        type_: type_.into(),
        status: holds.into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: now.into(),
        observed_generation: Some(meta.generation),
    }
}

/// Sets `Active`: true for `Ok`, and false for `Err`.
pub fn active_condition(
    conditions: &mut Conditions,
    state: Result<Words, Words>,
    meta: &Meta,
    now: Timestamp,
) {
    let (Ok(words) | Err(words)) = &state;
    conditions.set(condition(ACTIVE, state.is_ok(), words.reason, &words.message, meta, now));
}

/// Sets `SettingsIgnored` if any are, and removes it if none are.
pub fn ignored_condition(conditions: &mut Conditions, ignored: &[&str], meta: &Meta, now: Timestamp) {
    match ignored::sentence(ignored) {
        Some(message) => {
            conditions.set(condition(SETTINGS_IGNORED, true, "NotSupported", &message, meta, now))
        }
        None => conditions.retain(|type_| type_ != SETTINGS_IGNORED),
    }
}

fn count(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

pub(super) fn cluster_queue(
    queue: &Stored<ClusterQueueSpec, ClusterQueueStatus>,
    engine: &Engine,
    now: Timestamp,
) -> Option<Write> {
    let Stored { meta, spec, status: stored } = queue;
    let report = engine.queue_report(meta.key.name());
    if let Some(write) = in_use_finalizer(meta, || report.reserving > 0) {
        return Some(write);
    }
    let mut status = ClusterQueueStatus {
        conditions: stored.conditions.clone(),
        pending_workloads: count(report.pending),
        reserving_workloads: count(report.reserving),
        admitted_workloads: count(report.admitted),
        flavors_reservation: usage(&report.slots, |slot| slot.reserved, true),
        flavors_usage: usage(&report.slots, |slot| slot.admitted, true),
        fair_sharing: None,
    };
    let ready = Words::new("Ready", "It admits workloads.");
    let state = engine.inactive(meta.key.name()).map(words::inactive).map_or(Ok(ready), Err);
    active_condition(&mut status.conditions, state, meta, now);
    ignored_condition(&mut status.conditions, &spec.ignored(), meta, now);
    (status != *stored).then(|| Write::replace_status(Lane::Status, meta, status))
}

pub(super) fn local_queue(
    queue: &Stored<LocalQueueSpec, LocalQueueStatus>,
    report: &Report,
    declared: &Declared,
    engine: &Engine,
    now: Timestamp,
) -> Option<Write> {
    let Stored { meta, spec, status: stored } = queue;
    let mut status = LocalQueueStatus {
        conditions: stored.conditions.clone(),
        pending_workloads: count(report.pending),
        reserving_workloads: count(report.reserving),
        admitted_workloads: count(report.admitted),
        flavors_reservation: usage(&report.slots, |slot| slot.reserved, false),
        flavors_usage: usage(&report.slots, |slot| slot.admitted, false),
        fair_sharing: None,
    };
    active_condition(&mut status.conditions, local_queue_state(spec, declared, engine), meta, now);
    ignored_condition(&mut status.conditions, &spec.ignored(), meta, now);
    (status != *stored).then(|| Write::replace_status(Lane::Status, meta, status))
}

fn local_queue_state(spec: &LocalQueueSpec, declared: &Declared, engine: &Engine) -> Result<Words, Words> {
    let queue = spec.cluster_queue.as_str();
    if spec.stop_policy != StopPolicy::None {
        Err(Words::new("Stopped", "It is stopped by its spec.stopPolicy."))
    } else if !declared.queues.contains_key(queue) {
        Err(Words::new("ClusterQueueDoesNotExist", format!("ClusterQueue {queue:?} does not exist.")))
    } else if let Some(cause) = engine.inactive(queue) {
        let message = format!("ClusterQueue {queue:?} is inactive. {}", words::inactive(cause).message);
        Err(Words::new("ClusterQueueIsInactive", message))
    } else {
        Ok(Words::new("Ready", format!("It feeds ClusterQueue {queue:?}.")))
    }
}
