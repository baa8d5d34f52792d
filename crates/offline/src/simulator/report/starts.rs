//! The CSV output: a row for every start of every job, for people who want to work out their own figures.

use super::measure::{Measure, seconds};
use crate::simulator::runner::Ending;
use crate::simulator::{Results, Simulation};

const TITLES: [&str; 12] = [
    "variant",
    "job",
    "localQueue",
    "clusterQueue",
    "pods",
    "size",
    "priority",
    "submittedSeconds",
    "startedSeconds",
    "endedSeconds",
    "cluster",
    "ending",
];

/// Returns the header, and then the starts in order. Jobs are numbered from 1 by arrival. Stuck jobs come last.
pub fn starts<'a>(simulation: &'a Simulation, results: &'a [Results]) -> impl Iterator<Item = Vec<String>> {
    let rows = Measure::of_all(simulation, results).into_iter().flat_map(|measure| {
        let Measure { variant, results, .. } = measure;
        let runs = results.runs.iter().map(|run| (run.job, Some(run)));
        runs.chain(results.stuck.iter().map(|(job, _)| (*job, None))).map(move |(job, run)| {
            let (class, time) = (measure.class(job), |millis| seconds(millis).to_string());
            let cluster = run.and_then(|run| results.clusters.get(run.cluster? as usize));
            vec![
                variant.name.clone(),
                (job + 1).to_string(),
                format!("{}/{}", class.shape.local_queue.namespace, class.shape.local_queue.name),
                class.cluster_queue.to_string(),
                class.shape.pod_sets.iter().map(|pod_set| pod_set.count).sum::<u32>().to_string(),
                measure.size(job).to_string(),
                class.shape.priority.to_string(),
                time(variant.jobs.list[job].at),
                run.map(|run| time(run.started_at)).unwrap_or_default(),
                run.map(|run| time(run.ended_at)).unwrap_or_default(),
                cluster.map(ToString::to_string).unwrap_or_default(),
                ending(run.map(|run| run.ending)).into(),
            ]
        })
    });
    [TITLES.map(String::from).into()].into_iter().chain(rows)
}

fn ending(ending: Option<Ending>) -> &'static str {
    match ending {
        Some(Ending::Finished) => "Finished",
        Some(Ending::OutOfTime) => "OutOfTime",
        Some(Ending::Preempted) => "Preempted",
        Some(Ending::WorkerLost) => "WorkerLost",
        None => "Unfinished",
    }
}
