//! The probe's command, which asks an HTCondor pool for our pilots' slots and for its idle jobs, and the log's parser.
//!
//! Only numbers, known phrases and our pilots' names are taken from the log, so no other text reaches a status.

use roadstead_api::pilots::{Mode, PilotPoolSpec};

use super::environment::{PILOT_ATTRIBUTE, POOL_ATTRIBUTE};
use super::size::{IdleJobs, Size};

/// The most jobs to read from each schedd. This is far more than any PilotPool's limit on pilots could serve.
const MAX_JOBS: &str = "20000";
/// The first word of each line about a slot.
const SLOT: &str = "slot";
/// Runs the first 13 arguments as one command, and the rest as another. User input is never part of the script.
const RUN_BOTH: &str = r#""$1" "$2" "$3" "$4" "$5" "$6" "$7" "$8" "$9" "${10}" "${11}" "${12}" "${13}" && shift 13 && exec "$@""#;
const SCHEDD_ERROR: &str = "Failed to fetch ads";
const COLLECTOR_UNREACHABLE: &str = "its collector cannot be reached, or does not take the token";
const KNOWN_ERRORS: [(&str, &str); 4] = [
    ("Couldn't contact the condor_collector", COLLECTOR_UNREACHABLE),
    ("Error: communication error", COLLECTOR_UNREACHABLE),
    ("Parse error in constraint", "spec.demand.constraint is not a ClassAd expression"),
    (SCHEDD_ERROR, "a schedd cannot be reached, or does not take the token"),
];

/// Returns the probe's command. In `Backfill` mode it asks only for the slots.
pub fn command(spec: &PilotPoolSpec, pool_uid: &str) -> Vec<String> {
    let (constraint, prefix) = (format!("{POOL_ATTRIBUTE} =?= {pool_uid:?}"), format!("{SLOT:?}"));
    let slots: [&str; 13] = [
        "condor_status",
        "-constraint",
        &constraint,
        "-af",
        &prefix,
        PILOT_ATTRIBUTE,
        r#"State =?= "Claimed""#,
        "Cpus",
        "GPUs",
        "time() - EnteredCurrentState",
        "JobStarts",
        r#"regexp("CCBID=", MyAddress)"#,
        "Start =?= false",
    ];
    let words = match spec.mode {
        Mode::Backfill => slots.into(),
        Mode::Demand => [&["sh", "-c", RUN_BOTH, "probe"], &slots[..], &idle_jobs(spec)].concat(),
    };
    words.into_iter().map(String::from).collect()
}

fn idle_jobs(spec: &PilotPoolSpec) -> Vec<&str> {
    let mut command = vec!["condor_q", "-global", "-allusers", "-limit", MAX_JOBS];
    command.extend(["-constraint", "JobStatus == 1 && JobUniverse == 5"]);
    if let Some(constraint) = spec.demand.constraint.as_deref().filter(|text| !text.trim().is_empty()) {
        command.extend(["-constraint", constraint]);
    }
    command.extend(["-af", "RequestCpus", "RequestMemory", "RequestGPUs"]);
    command
}

#[derive(Debug, Default, PartialEq)]
pub struct ProbeOutput {
    pub idle: IdleJobs,
    pub slots: Vec<Slot>,
    /// Some schedds answered, and others did not.
    pub is_partial: bool,
}

/// One slot of a pilot, from its ad in the collector.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slot {
    pub pilot: String,
    pub is_claimed: bool,
    pub cpus: u32,
    pub gpus: u32,
    /// How long the slot has been in its current state.
    pub seconds: u32,
    /// How many jobs its pilot has started.
    pub jobs_started: u32,
    /// Whether the slot is registered with a connection broker (CCB).
    pub has_broker: bool,
    /// Whether its `START` is false for every job.
    pub refuses_all: bool,
}

fn number(word: &str) -> Option<u32> {
    match word {
        "undefined" | "error" => Some(0),
        _ => word.parse::<f64>().ok().filter(|number| number.is_finite()).map(|number| number.ceil() as u32),
    }
}

fn parse_slot(line: &str) -> Option<Slot> {
    let [SLOT, pilot, claimed, cpus, gpus, seconds, started, broker, refuses] =
        Vec::from_iter(line.split_whitespace().take(10))[..]
    else {
        return None;
    };
    Some(Slot {
        pilot: pilot.into(),
        is_claimed: claimed == "true",
        cpus: number(cpus)?,
        gpus: number(gpus)?,
        seconds: number(seconds)?,
        jobs_started: number(started)?,
        has_broker: broker == "true",
        refuses_all: refuses == "true",
    })
}

fn parse_job(line: &str) -> Option<Size> {
    let numbers: Option<Vec<_>> = line.split_whitespace().take(4).map(number).collect();
    let [cpus, memory_mib, gpus] = numbers?.try_into().ok()?;
    Some(Size { cpus, memory_mib, gpus })
}

/// Parses a probe's log. An error message with no jobs is a failure, and never means that there is no demand.
pub fn parse(log: &str, has_succeeded: bool) -> Result<ProbeOutput, String> {
    let mut idle = IdleJobs::new();
    log.lines().filter_map(parse_job).for_each(|size| *idle.entry(size).or_default() += 1);
    let slots = log.lines().filter_map(parse_slot).collect();
    match KNOWN_ERRORS.iter().find(|(phrase, _)| log.contains(phrase)) {
        Some((SCHEDD_ERROR, _)) if !idle.is_empty() => Ok(ProbeOutput { idle, slots, is_partial: true }),
        Some((_, meaning)) => Err((*meaning).into()),
        None if has_succeeded => Ok(ProbeOutput { idle, slots, is_partial: false }),
        None => Err("the probe's command failed".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_pool_differs_from_an_unreadable_pool() {
        let jobs = |log, has_succeeded| {
            parse(log, has_succeeded).map(|it| (it.idle.values().sum::<u32>(), it.is_partial))
        };
        assert_eq!(jobs("All queues are empty\n", true), Ok((0, false)));
        assert_eq!(jobs("1 64 undefined\r\n1 64.5 1\n1 2\n1 2 3 4\nnan 1 1\n", true), Ok((2, false)));
        assert_eq!(jobs("1 64 undefined\n-- Failed to fetch ads from: <a>\n", false), Ok((1, true)));
        for (log, has_succeeded) in
            [("-- Failed to fetch ads from: <a>", true), ("secret text", false), ("", false)]
        {
            assert!(jobs(log, has_succeeded).is_err_and(|problem| !problem.contains("secret")));
        }
    }

    const LOG: &str = "1 2048 undefined\n8 16384.0 1\nslot a true 1 undefined 9 1 true false\n";

    proptest::proptest! {
        #[test]
        fn a_damaged_log_causes_no_panic(log in roadstead_model::fuzz::damaged(&[LOG])) {
            drop(parse(&log, true));
        }
    }
}
