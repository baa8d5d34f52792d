//! The conditions and the finalizer that the reconcilers of several kinds set in the same way.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::ActiveStatus;
use roadstead_api::meta::{ACTIVE, Condition};
use roadstead_model::cluster::{Lane, Meta, Stored, Write};
use roadstead_model::messages::Reason;

pub fn condition(
    type_: &str,
    is_true: bool,
    reason: &str,
    message: &str,
    meta: &Meta,
    now: Timestamp,
) -> Condition {
    Condition {
        type_: type_.into(),
        status: is_true.into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: now.into(),
        observed_generation: Some(meta.generation),
    }
}

/// Whether a condition is true (`Ok`) or false (`Err`), and why.
pub type ConditionState = Result<Reason, Reason>;

pub fn from_state(type_: &str, state: &ConditionState, meta: &Meta, now: Timestamp) -> Condition {
    let (Ok(reason) | Err(reason)) = state;
    condition(type_, state.is_ok(), reason.reason, &reason.message, meta, now)
}

/// Returns the write that sets an object's `Active` condition, unless the condition is up to date.
pub fn write_active<S>(of: &Stored<S, ActiveStatus>, state: ConditionState, now: Timestamp) -> Option<Write> {
    let mut status = of.status.clone();
    status.conditions.set(from_state(ACTIVE, &state, &of.meta, now));
    (status != of.status).then(|| Write::replace_status(Lane::Status, &of.meta, status))
}

/// Returns the write that keeps the finalizer on an object until it is both being deleted and no longer `in_use`.
pub fn in_use_finalizer(meta: &Meta, in_use: impl Fn() -> bool) -> Option<Write> {
    if meta.deleting && in_use() { None } else { Write::finalizer(meta, keys::IN_USE, !meta.deleting) }
}
