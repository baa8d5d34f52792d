//! The status of a Reservation: its next window, and what is wrong with it.

use jiff::Timestamp;
use roadstead_api::meta::ACTIVE;
use roadstead_api::policy::{FREE, OVERLAPS, ReservationSpec, ReservationStatus, ReservedQuota};
use roadstead_api::validation::Validate;
use roadstead_engine::{
    AdvanceReservationReport as Report, Overlap, ReservationObstacle, ReservationProblem,
};
use roadstead_model::cluster::{Key, Lane, Stored, Write};
use roadstead_model::messages::{Reason, list, no_such_queue};
use roadstead_model::resources::quantity;
use roadstead_model::workload::{instant, timestamp};

use crate::conditions::{ConditionState, from_state};
use crate::workloads::Scheduler;

type Reservation = Stored<ReservationSpec, ReservationStatus>;

pub fn reservation_write(key: &Key, scheduler: &Scheduler, now: Timestamp) -> Option<Write> {
    let reservation = scheduler.cache().reservations.get(key)?;
    let status = reservation_status(reservation, scheduler, now);
    (status != reservation.status).then(|| Write::replace_status(Lane::Status, &reservation.meta, status))
}

pub fn reservation_status(
    Stored { meta, spec, status }: &Reservation,
    scheduler: &Scheduler,
    now: Timestamp,
) -> ReservationStatus {
    let report = scheduler.engine().advance_reservation_report(&meta.key.0).unwrap_or_default();
    let has_begun = report.window.as_ref().is_some_and(|window| window.contains(&instant(now)));
    let mut conditions = status.conditions.clone();
    let states = [
        (ACTIVE, Some(active_state(spec, &report, has_begun, scheduler))),
        (OVERLAPS, overlaps(&report.overlaps).map(Ok)),
        (FREE, has_begun.then(|| free_state(report.obstacle))),
    ];
    for (type_, state) in states {
        match state {
            Some(state) => conditions.set(from_state(type_, &state, meta, now)),
            None => conditions.retain(|other| other != type_),
        }
    }
    let quota = report.quota.iter().map(|(flavor, resource, amount)| ReservedQuota {
        flavor: flavor.to_string(),
        resource: resource.to_string(),
        amount: quantity(resource, *amount),
    });
    ReservationStatus {
        conditions,
        start: report.window.as_ref().map(|window| timestamp(window.start).into()),
        end: report.window.as_ref().map(|window| timestamp(window.end).into()),
        quota: quota.collect(),
        used: report
            .used
            .iter()
            .map(|(resource, amount)| (resource.to_string(), quantity(resource, *amount)))
            .collect(),
    }
}

fn active_state(
    spec: &ReservationSpec,
    report: &Report,
    has_begun: bool,
    scheduler: &Scheduler,
) -> ConditionState {
    spec.validate()
        .map_err(|errors| Reason::new("InvalidSpec", format!("Its spec is invalid: {errors}.")))?;
    let (fleets, cluster) = (&scheduler.cache().fleets, spec.cluster.as_deref().unwrap_or_default());
    if let Some(problem) = &report.problem {
        return Err(describe_problem(spec, problem));
    } else if spec.maintenance && !fleets.configs.keys().any(|fleet| fleets.has_worker(fleet.name(), cluster))
    {
        return Err(Reason::new(
            "ClusterNotFound",
            format!("No MultiKueueConfig lists the worker cluster {cluster:?}."),
        ));
    }
    let Some(window) = &report.window else {
        let lost =
            overlaps(&report.overlaps).filter(|_| report.overlaps.iter().any(|overlap| overlap.loses_window));
        return Err(lost.unwrap_or_else(|| Reason::new("Ended", "Its last window has ended.")));
    };
    let (start, end) = (timestamp(window.start), timestamp(window.end));
    let mut state = match has_begun {
        true => Reason::new("InProgress", format!("The window began at {start:.0}, and ends at {end:.0}.")),
        false => Reason::new("Scheduled", format!("The next window is from {start:.0} until {end:.0}.")),
    };
    if report.is_worker_hidden {
        state.message += &format!(
            " Only quota is kept, since worker cluster {cluster:?} does not show its own quota now."
        );
    }
    Ok(state)
}

fn describe_problem(spec: &ReservationSpec, problem: &ReservationProblem) -> Reason {
    let text = |name: &Option<String>| format!("{:?}", name.as_deref().unwrap_or_default());
    let scope = spec
        .cohort
        .as_ref()
        .map_or(format!("ClusterQueue {}", text(&spec.cluster_queue)), |it| format!("Cohort {it:?}"));
    match problem {
        ReservationProblem::NoScope => match &spec.cluster_queue {
            Some(queue) => no_such_queue(queue),
            None => Reason::new("CohortNotFound", format!("{scope} does not exist.")),
        },
        ReservationProblem::NoFlavor => {
            Reason::new("FlavorNotFound", format!("{scope} has no quota in flavor {}.", text(&spec.flavor)))
        }
        ReservationProblem::NoWorker => Reason::new(
            "ClusterNotFound",
            format!("{scope} sends no jobs to a worker cluster {}.", text(&spec.cluster)),
        ),
        ReservationProblem::TooLarge { resource, needed, max, on_worker } => {
            let owner = if *on_worker { format!("Worker cluster {}", text(&spec.cluster)) } else { scope };
            let (needed, max) = (quantity(resource, *needed), quantity(resource, *max));
            Reason::new(
                "NeverFits",
                format!(
                    "{owner} has {max} {resource} at most, so a reservation of {needed} could never fit."
                ),
            )
        }
    }
}

fn overlaps(all: &[Overlap]) -> Option<Reason> {
    let describe = |Overlap { other, at, loses_window }: &Overlap| {
        let effect = if *loses_window { ", and goes without that window, since both do not fit" } else { "" };
        format!("It overlaps Reservation {other:?} at {:.0}{effect}.", timestamp(*at))
    };
    (!all.is_empty()).then(|| Reason::new(OVERLAPS, list(all.iter().map(describe), " ")))
}

fn free_state(obstacle: Option<ReservationObstacle>) -> ConditionState {
    match obstacle {
        None => Ok(Reason::new("Free", "No other job uses what is reserved.")),
        Some(ReservationObstacle::Stopping) => {
            Err(Reason::new("JobsStopping", "Other jobs are in the way, and are being stopped."))
        }
        Some(ReservationObstacle::NotEvictable) => Err(Reason::new(
            "InUse",
            "Jobs that cannot be stopped are in the way: those on an unreachable worker cluster, a worker's own, or those of a \
             queue that the reservation borrows from.",
        )),
    }
}
