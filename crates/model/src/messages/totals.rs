//! A queue's totals, as lines for `kubectl describe`.

use roadstead_engine::{Amount, SlotReport};

use crate::resources::{figure, quantity};

/// A LocalQueue also gives what it has `here`.
pub fn quota(slot: &SlotReport, here: Option<Amount>) -> String {
    let SlotReport { flavor, resource, quota, borrowed, lent, reserved, .. } = slot;
    let shown = |amount: Amount| figure(resource, quantity(resource, amount).to_f64());
    let traded = [(borrowed, "borrowed"), (lent, "lent")].into_iter().filter(|(amount, _)| **amount > 0);
    let traded: String = traded.map(|(amount, how)| format!(", {} {how}", shown(*amount))).collect();
    let (used, nominal) = (shown(*reserved), shown(quota.nominal));
    match here.map(shown) {
        Some(here) => format!(
            "{resource} ({flavor}): {here} in use here, {used} of {nominal} in its ClusterQueue{traded}"
        ),
        None => format!("{resource} ({flavor}): {used} of {nominal} in use{traded}"),
    }
}

/// `subject` is the ClusterQueue.
pub fn share(subject: &str, thousandths: i64) -> String {
    match thousandths {
        0 => format!("{subject} borrows nothing, so it is among the first for spare quota."),
        i64::MAX => format!("{subject} borrows with a weight of 0, so it is the last for spare quota."),
        _ => format!(
            "{subject} borrows {:.1}% of what its cohort can lend, for each unit of weight. Lower shares go first.",
            thousandths as f64 / 10.0
        ),
    }
}
