//! Says why a rule of the site keeps a job waiting, and what would end the wait.

use jiff::SignedDuration;
use roadstead_api::keys;
use roadstead_engine::{
    Amount, BudgetShortfall, DependencyWait, Excess, Ineligibility, Instant, JobOutcome, Name, Renewal,
    ReservationWait, ReservedFor, Tenant,
};

use super::{Reason, counted, excerpt, list};
use crate::resources::{format_amount, quantity};
use crate::site_policy::hours;
use crate::workload::timestamp;

/// The reason with which a job ends whose dependencies can no longer be met.
pub const DEPENDENCY_FAILED: &str = "DependencyFailed";

fn time(at: Instant) -> String {
    format!("{:.0}", timestamp(at))
}

pub fn duration(millis: i64) -> String {
    format!("{:#}", SignedDuration::from_secs(millis / 1000)).replace(' ', "")
}

pub fn ineligible(why: &Ineligibility, queue: &str) -> Reason {
    match why {
        Ineligibility::Dependency(wait) => dependency(wait),
        Ineligibility::PriorityClass { class, allowed } => Reason::new(
            "PriorityClassNotAllowed",
            format!(
                "ClusterQueue {queue:?} does not allow the priority class {class:?}: {}.",
                class_advice(allowed)
            ),
        ),
        Ineligibility::TimeLimit { requested, max } => Reason::new(
            "ExceedsMaxRunTime",
            format!(
                "The job asks for {} of run time, and ClusterQueue {queue:?} allows {} at most.",
                duration(*requested),
                duration(*max)
            ),
        ),
        Ineligibility::Reservation(name, wait) => reservation(name, wait, queue),
        Ineligibility::Limit(tenant, excess) => limit(tenant, excess, queue),
        Ineligibility::Budget(shortfall) => budget(shortfall),
    }
}

pub fn class_advice(allowed: &[Name]) -> String {
    match allowed {
        [] => "name no class".into(),
        _ => {
            format!("name no class, or one of {}", list(allowed.iter().map(|name| format!("{name:?}")), ", "))
        }
    }
}

fn dependency(wait: &DependencyWait) -> Reason {
    match wait {
        DependencyWait::Unfinished { job, others } => {
            let others =
                if *others == 0 { String::new() } else { format!(" and {}", counted(*others, "other job")) };
            Reason::new("WaitingForDependencies", format!("Waiting for {job}{others} to end."))
        }
        DependencyWait::Unresolved(message) => Reason::new("WaitingForDependencies", &**message),
        DependencyWait::Cycle(jobs) => Reason::new(
            "DependencyCycle",
            format!(
                "Its dependencies lead to a cycle, in which each job waits for the next: {}.",
                list(jobs.iter(), ", ")
            ),
        ),
        DependencyWait::Unmet { job, outcome } => Reason::new(
            DEPENDENCY_FAILED,
            match outcome {
                JobOutcome::Failed => {
                    format!("It depends on the success of {job}, which has failed or was deleted.")
                }
                JobOutcome::Succeeded => format!(
                    "The job was to run after a failure, and {job} has succeeded, as have any others."
                ),
            },
        ),
    }
}

/// Returns the limit, such as `4 nvidia.com/gpu`, and a sentence on how the job would pass it.
fn excess(Excess { resource, needed, used, max }: &Excess) -> (String, String) {
    let Some(resource) = resource else {
        return (counted(*max as usize, "running job"), format!("{used} have started."));
    };
    let [needed_text, used, max_text] = [needed, used, max].map(|amount| quantity(resource, *amount));
    let figures = match needed > max {
        true => format!("This job alone needs {needed_text} of it."),
        false => format!("Other jobs take {used} of it, and this job needs {needed_text} more."),
    };
    (format!("{max_text} {resource}"), figures)
}

pub fn tenant(tenant: &Tenant) -> String {
    match tenant {
        Tenant::User(user) => format!("user {:?}", excerpt(&user.name)),
        Tenant::LocalQueue(id) => format!("LocalQueue {:?}", id.name),
    }
}

fn limit(whose: &Tenant, by: &Excess, queue: &str) -> Reason {
    let reason = match whose {
        Tenant::User(_) => "UserLimit",
        Tenant::LocalQueue(_) => "LocalQueueLimit",
    };
    let (max, figures) = excess(by);
    Reason::new(reason, format!("ClusterQueue {queue:?} allows {} {max} at once. {figures}", tenant(whose)))
}

fn reservation(name: &str, wait: &ReservationWait, queue: &str) -> Reason {
    let (reason, state) = match wait {
        ReservationWait::StartsAt(start) => ("WaitingForReservation", format!("starts at {}.", time(*start))),
        ReservationWait::Full(by) => {
            let (max, figures) = excess(by);
            ("ReservationFull", format!("has {max} in all. {figures}"))
        }
        ReservationWait::NotFound => ("ReservationUnusable", "does not exist.".into()),
        ReservationWait::NotAllowed => {
            ("ReservationUnusable", "is not for this job's namespace or user.".into())
        }
        ReservationWait::OtherQueue => ("ReservationUnusable", format!("is not for ClusterQueue {queue:?}.")),
        ReservationWait::OtherResources => {
            ("ReservationUnusable", "keeps nothing that this job asks for.".into())
        }
        ReservationWait::Inactive => {
            ("ReservationUnusable", "is not active. `roadstead reservations` says why.".into())
        }
        ReservationWait::Ended => ("ReservationUnusable", "has ended.".into()),
    };
    Reason::new(reason, format!("Reservation {name:?} {state}"))
}

pub fn budget(short @ BudgetShortfall { budget, user, resource, .. }: &BudgetShortfall) -> Reason {
    let figure = |charge: Amount| format_amount(resource, hours(resource, charge.max(0)));
    let whose = user.as_ref().map(|user| format!(" of user {:?}", excerpt(user))).unwrap_or_default();
    let total = format!("{} {resource} hours", figure(short.total));
    let (reason, state) = match short.renewal {
        Renewal::EndedAt(end) => ("BudgetSpent", format!("was a grant that ended at {}", time(end))),
        _ if short.is_spent() => {
            ("BudgetSpent", format!("is spent: {} used of its {total}", figure(short.spent)))
        }
        _ => (
            "BudgetTooLow",
            format!(
                "has {} left of its {total}, and other jobs may yet use {} of that. This job's time limit needs {} more",
                figure(short.total - short.spent),
                figure(short.committed),
                figure(short.needed),
            ),
        ),
    };
    let renewal = if let Renewal::At(at) = short.renewal {
        format!(" It is renewed at {}.", time(at))
    } else {
        String::new()
    };
    Reason::new(reason, format!("Budget {budget:?}{whose} {state}.{renewal}"))
}

pub fn reserved(ReservedFor { reservation, maintenance, starts_at, ends_at }: &ReservedFor) -> Reason {
    let (reason, what) = match maintenance {
        Some(cluster) => {
            ("Maintenance", format!("Worker cluster {cluster:?} has the maintenance window {reservation:?}"))
        }
        None => ("Reserved", format!("What this job needs is kept for Reservation {reservation:?}")),
    };
    let when = match starts_at {
        Some(start) => format!(
            "from {} until {}, and this job is not certain to end before then",
            time(*start),
            time(*ends_at)
        ),
        None => format!("until {}", time(*ends_at)),
    };
    Reason::new(reason, format!("{what} {when}."))
}

pub fn remedy_for_reserved(reserved: &ReservedFor) -> String {
    let wait = format!("Wait until {}", time(reserved.ends_at));
    match reserved.starts_at {
        Some(start) => format!(
            "{wait}, or set the label {} so that the job ends by {}.",
            keys::MAX_EXEC_TIME,
            time(start)
        ),
        None => format!("{wait}, or until other jobs have freed enough."),
    }
}

pub fn remedy(why: &Ineligibility) -> String {
    let annotation =
        format!("the job's annotation {}, or {} or {}", keys::AFTER, keys::AFTER_FAILURE, keys::AFTER_ANY);
    match why {
        Ineligibility::Dependency(DependencyWait::Unfinished { .. }) => {
            format!("Wait, or edit {annotation}.")
        }
        Ineligibility::Dependency(DependencyWait::Unresolved(_)) => {
            format!("Create the missing job, or edit {annotation}.")
        }
        Ineligibility::Dependency(_) => format!("Edit {annotation}."),
        Ineligibility::PriorityClass { .. } => {
            format!("Change the label {}, or the pods' priorityClassName.", keys::PRIORITY_CLASS)
        }
        Ineligibility::TimeLimit { max, .. } => {
            format!("Set the label {} to {} at most.", keys::MAX_EXEC_TIME, max / 1000)
        }
        Ineligibility::Reservation(..) if why.is_transient() => {
            format!("Wait, or remove the label {} to queue as other jobs do.", keys::RESERVATION)
        }
        Ineligibility::Reservation(..) => {
            format!("Remove the label {} to queue as other jobs do.", keys::RESERVATION)
        }
        Ineligibility::Limit(whose, _) if why.is_transient() => {
            format!("Wait until a job of {} ends, or ask an administrator to raise the limit.", tenant(whose))
        }
        Ineligibility::Limit(..) => "Ask for less, or ask an administrator to raise the limit.".into(),
        Ineligibility::Budget(short) if short.is_spent() => {
            format!("Ask an administrator to raise spec.hours of Budget {:?}.", short.budget)
        }
        Ineligibility::Budget(short) => format!(
            "Set a shorter time limit with the label {}, or ask an administrator to raise spec.hours of Budget {:?}.",
            keys::MAX_EXEC_TIME,
            short.budget
        ),
    }
}
