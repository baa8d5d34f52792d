//! The probe: a pod that asks a pool for our pilots' slots, and for its idle jobs.
//!
//! Only numbers, known phrases and our own pilots' names are taken from its log, so nothing that it prints can reach
//! a status.

use roadstead_api::pilots::{Mode, PilotPoolSpec};

use super::environment::{PILOT_ATTRIBUTE, POOL_ATTRIBUTE};
use super::size::{IdleJobs, Size};

/// From each schedd. That is far more than any pool's limit on pilots could serve.
const MOST_JOBS: &str = "20000";
/// The first word of each line about a slot.
const SLOT: &str = "slot";
/// The script is fixed. It runs its first so many arguments as one command, and then the rest as another.
const IN_TURN: &str = r#""$1" "$2" "$3" "$4" "$5" "$6" "$7" "$8" "$9" "${10}" "${11}" "${12}" "${13}" && shift 13 && exec "$@""#;
const SILENT_SCHEDD: &str = "Failed to fetch ads";
const SILENT_COLLECTOR: &str = "its collector cannot be reached, or does not take the token";
const COMPLAINTS: [(&str, &str); 4] = [
    ("Couldn't contact the condor_collector", SILENT_COLLECTOR),
    ("Error: communication error", SILENT_COLLECTOR),
    ("Parse error in constraint", "spec.demand.constraint is no ClassAd expression"),
    (SILENT_SCHEDD, "a schedd cannot be reached, or does not take the token"),
];

/// Where demand does not matter, it asks only for the slots.
pub fn command(spec: &PilotPoolSpec, pool_uid: &str) -> Vec<String> {
    let (ours, mark) = (format!("{POOL_ATTRIBUTE} =?= {pool_uid:?}"), format!("{SLOT:?}"));
    let slots: [&str; 13] = [
        "condor_status",
        "-constraint",
        &ours,
        "-af",
        &mark,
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
        Mode::Demand => [&["sh", "-c", IN_TURN, "probe"], &slots[..], &idle_jobs(spec)].concat(),
    };
    words.into_iter().map(String::from).collect()
}

fn idle_jobs(spec: &PilotPoolSpec) -> Vec<&str> {
    let idle = ["-constraint", "JobStatus == 1 && JobUniverse == 5"];
    let own =
        spec.demand.constraint.iter().filter(|it| !it.trim().is_empty()).flat_map(|it| ["-constraint", it]);
    let columns = ["-af", "RequestCpus", "RequestMemory", "RequestGPUs"];
    ["condor_q", "-global", "-allusers", "-limit", MOST_JOBS]
        .into_iter()
        .chain(idle)
        .chain(own)
        .chain(columns)
        .collect()
}

#[derive(Debug, Default, PartialEq)]
pub struct Sighting {
    pub idle: IdleJobs,
    pub slots: Vec<Slot>,
    /// Some schedds answered, and others did not.
    pub is_partial: bool,
}

/// One slot of a pilot, as the collector has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slot {
    pub pilot: String,
    pub is_claimed: bool,
    pub cpus: u32,
    pub gpus: u32,
    /// How long it has been claimed, or unclaimed.
    pub seconds: u32,
    /// How many jobs its pilot has started.
    pub jobs_started: u32,
    /// Whether a connection broker has taken it on.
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

fn slot(line: &str) -> Option<Slot> {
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

fn job(line: &str) -> Option<Size> {
    let numbers: Option<Vec<_>> = line.split_whitespace().take(4).map(number).collect();
    let [cpus, memory_mib, gpus] = numbers?.try_into().ok()?;
    Some(Size { cpus, memory_mib, gpus })
}

/// No jobs and a complaint is a failure, and never "no demand".
pub fn parse(log: &str, has_succeeded: bool) -> Result<Sighting, String> {
    let mut idle = IdleJobs::new();
    log.lines().filter_map(job).for_each(|size| *idle.entry(size).or_default() += 1);
    let slots = log.lines().filter_map(slot).collect();
    match COMPLAINTS.iter().find(|(phrase, _)| log.contains(phrase)) {
        Some((SILENT_SCHEDD, _)) if !idle.is_empty() => Ok(Sighting { idle, slots, is_partial: true }),
        Some((_, meaning)) => Err((*meaning).into()),
        None if has_succeeded => Ok(Sighting { idle, slots, is_partial: false }),
        None => Err("the probe's command failed".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_pool_is_told_from_one_that_cannot_be_read() {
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
