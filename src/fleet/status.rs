//! The `Active` conditions of MultiKueueClusters, and of the checks that send workloads to them.

use jiff::Timestamp;
use roadstead_api::kueue::MultiKueueConfigSpec;

use super::roster::Roster;
use crate::admission::{Declared, active_condition, ignored_condition};
use crate::cluster::{Key, Lane, Write};
use crate::model::ignored::Ignored;
use crate::model::words::{Words, list};

pub fn worker(roster: &Roster, cluster: &Key, now: Timestamp) -> Option<Write> {
    let stored = roster.clusters.get(cluster)?;
    let mut status = stored.status.clone();
    active_condition(&mut status.conditions, roster.state(cluster)?, &stored.meta, now);
    (status != stored.status).then(|| Write::replace_status(Lane::Status, &stored.meta, status))
}

pub fn check(roster: &Roster, declared: &Declared, check: &Key, now: Timestamp) -> Option<Write> {
    let stored = declared.checks.get(check).filter(|check| check.spec.is_multikueue())?;
    let fleet = declared.fleet_of(&stored.spec);
    let state = match (fleet, stored.spec.multikueue_config()) {
        (Some(fleet), _) => fleet_state(roster, fleet)?,
        (None, Some(name)) => {
            Err(Words::new("BadConfig", format!("MultiKueueConfig {name:?} does not exist.")))
        }
        (None, None) => Err(Words::new(
            "BadConfig",
            "Set spec.parameters to a MultiKueueConfig of apiGroup kueue.x-k8s.io.",
        )),
    };
    let mut status = stored.status.clone();
    active_condition(&mut status.conditions, state, &stored.meta, now);
    ignored_condition(
        &mut status.conditions,
        &fleet.map(Ignored::ignored).unwrap_or_default(),
        &stored.meta,
        now,
    );
    (status != stored.status).then(|| Write::replace_status(Lane::Status, &stored.meta, status))
}

/// `None` while it hangs on connections that are still being made, so that a restart does not stop the
/// queues.
fn fleet_state(roster: &Roster, fleet: &MultiKueueConfigSpec) -> Option<Result<Words, Words>> {
    let states: Vec<_> = fleet.clusters.iter().map(|name| (name, roster.state(&Key::global(name)))).collect();
    let faults = states
        .iter()
        .filter_map(|(name, state)| Some(format!("{name:?} ({})", state.as_ref()?.as_ref().err()?.reason)));
    let faults: Vec<_> = faults.collect();
    let unusable = list(faults.iter(), ", ");
    if !states.iter().any(|(_, state)| matches!(state, Some(Ok(_)))) {
        let message = format!("No worker cluster can be used: {unusable}.");
        return (faults.len() == states.len()).then(|| Err(Words::new("NoUsableClusters", message)));
    }
    Some(Ok(if faults.is_empty() {
        Words::new("Active", "Its worker clusters can be used.")
    } else {
        Words::new("SomeActiveClusters", format!("Some worker clusters cannot be used: {unusable}."))
    }))
}
