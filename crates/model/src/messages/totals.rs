//! A queue's totals, as lines for `kubectl describe`.

use roadstead_engine::{Amount, ResourceReport};

use crate::resources::{format_amount, quantity};

/// Describes the use of one resource in one flavor. For a LocalQueue, `local` is what that queue itself uses.
pub fn quota(report: &ResourceReport, local: Option<Amount>) -> String {
    let ResourceReport { flavor, resource, quota, borrowed, lent, reserved, .. } = report;
    let shown = |amount: Amount| format_amount(resource, quantity(resource, amount).to_f64());
    let exchanged = [(borrowed, "borrowed"), (lent, "lent")].into_iter().filter(|(amount, _)| **amount > 0);
    let exchanged: String = exchanged.map(|(amount, how)| format!(", {} {how}", shown(*amount))).collect();
    let (used, nominal) = (shown(*reserved), shown(quota.nominal));
    match local.map(shown) {
        Some(local) => format!(
            "{resource} ({flavor}): {local} in use here, {used} of {nominal} in its ClusterQueue{exchanged}"
        ),
        None => format!("{resource} ({flavor}): {used} of {nominal} in use{exchanged}"),
    }
}

/// Explains a weighted share. `subject` is what the sentence calls the ClusterQueue.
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
