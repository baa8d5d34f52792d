//! Reading a pool's idle jobs, with a pod that runs `condor_q`.
//!
//! Only numbers and known phrases are taken from its log, so nothing that it prints can reach a status.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use roadstead_api::pilots::{Mode, PilotPoolSpec};
use tokio::time::timeout;

use super::manifests::PROBE;
use super::size::{IdleJobs, Size};
use crate::cluster::{ApiError, Key, Kind, Object, Source, describe};
use crate::fleet::Means;
use crate::model::words::excerpt;

/// From each schedd. That is far more than any pool's limit on pilots could serve.
const MOST_JOBS: &str = "20000";
const LOG_LIMIT: usize = 4 << 20;
const FOR_A_LOG: Duration = Duration::from_secs(60);
const SILENT_SCHEDD: &str = "Failed to fetch ads";
const SILENT_COLLECTOR: &str = "its collector cannot be reached, or does not take the token";
const COMPLAINTS: [(&str, &str); 4] = [
    ("Couldn't contact the condor_collector", SILENT_COLLECTOR),
    ("Error: communication error", SILENT_COLLECTOR),
    ("Parse error in constraint", "spec.demand.constraint is no ClassAd expression"),
    (SILENT_SCHEDD, "a schedd cannot be reached, or does not take the token"),
];

/// Where demand does not matter, it asks only whether the collector answers, and takes the token.
pub fn command(spec: &PilotPoolSpec) -> Vec<&str> {
    if spec.mode == Mode::Backfill {
        return vec!["condor_status", "-collector", "-limit", "1", "-af", "MyType"];
    }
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

/// A probe that has ended, and whose log is wanted.
pub struct Reading {
    pub pool: Key,
    pub probe: Key,
    /// Its worker, if it has one, and the name that it has where it ran.
    pub place: (Option<Key>, Key),
    pub has_succeeded: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Sighting {
    pub idle: IdleJobs,
    /// Some schedds answered, and others did not.
    pub is_partial: bool,
}

impl Reading {
    /// An error says why the pool could not be read.
    pub async fn carry_out(self, means: Arc<Means>) -> (Self, Result<Sighting, String>) {
        let log = timeout(FOR_A_LOG, self.log(&means))
            .await
            .unwrap_or(Err(ApiError::NoAnswer("it does not end".into())));
        let log =
            log.map_err(|error| format!("the probe's log cannot be read: {}", excerpt(&error.to_string())));
        let sighting = log.and_then(|log| parse(&log, self.has_succeeded));
        (self, sighting)
    }

    async fn log(&self, means: &Means) -> Result<String, ApiError> {
        let ((cluster, job), absent) = (&self.place, |what: &str| ApiError::NoAnswer(what.into()));
        let client = cluster.as_ref().map_or(Some(means.home.clone()), |it| means.switchboard.client(it));
        let client = client.ok_or_else(|| absent("its worker is not connected"))?;
        let (namespace, labels) = (job.namespace().map(String::from), format!("job-name={}", job.name()));
        let mut pod = None;
        let take = |it: Object| {
            pod = it
                .meta
                .controller
                .filter(|owner| owner.name == job.name())
                .and(Some(it.meta.key))
                .or(pod.take())
        };
        client.list(&Source { namespace, labels, ..Source::all(Kind::POD) }, take).await?;
        let pod = pod.ok_or_else(|| absent("its pod has gone"))?;
        let body = client
            .stream(format!("{}/log?container={PROBE}&limitBytes={LOG_LIMIT}", Kind::POD.path(&pod)))
            .await?;
        let bytes =
            Limited::new(body, 2 * LOG_LIMIT).collect().await.map_err(|error| absent(&describe(&*error)))?;
        Ok(String::from_utf8_lossy(&bytes.to_bytes()).into())
    }
}

fn job(line: &str) -> Option<Size> {
    let number = |word: &str| match word {
        "undefined" | "error" => Some(0),
        _ => word.parse::<f64>().ok().filter(|number| number.is_finite()).map(|number| number.ceil() as u32),
    };
    let numbers: Option<Vec<_>> = line.split_whitespace().take(4).map(number).collect();
    let [cpus, memory_mib, gpus] = numbers?.try_into().ok()?;
    Some(Size { cpus, memory_mib, gpus })
}

/// No jobs and a complaint is a failure, and never "no demand".
fn parse(log: &str, has_succeeded: bool) -> Result<Sighting, String> {
    let mut idle = IdleJobs::new();
    log.lines().filter_map(job).for_each(|size| *idle.entry(size).or_default() += 1);
    match COMPLAINTS.iter().find(|(phrase, _)| log.contains(phrase)) {
        Some((SILENT_SCHEDD, _)) if !idle.is_empty() => Ok(Sighting { idle, is_partial: true }),
        Some((_, meaning)) => Err((*meaning).into()),
        None if has_succeeded => Ok(Sighting { idle, is_partial: false }),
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

    #[test]
    fn fuzzed_logs_are_read_or_refused() {
        crate::fuzz::fuzz(&["1 2048 undefined\n8 16384.0 1\n"], |log| drop(parse(log, true)));
    }
}
