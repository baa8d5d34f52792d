//! The conditions and the finalizer that the reconcilers of several kinds set in the same way.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::meta::{ACTIVE, Condition, Conditions};
use roadstead_model::cluster::{Meta, Write};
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

/// Sets `Active`: true for `Ok`, and false for `Err`.
pub fn set_active_condition(
    conditions: &mut Conditions,
    state: Result<Reason, Reason>,
    meta: &Meta,
    now: Timestamp,
) {
    let (Ok(reason) | Err(reason)) = &state;
    conditions.set(condition(ACTIVE, state.is_ok(), reason.reason, &reason.message, meta, now));
}

/// Returns the write that keeps the finalizer on an object until it is both being deleted and no longer `in_use`.
pub fn in_use_finalizer(meta: &Meta, in_use: impl Fn() -> bool) -> Option<Write> {
    if meta.deleting && in_use() { None } else { Write::finalizer(meta, keys::IN_USE, !meta.deleting) }
}
