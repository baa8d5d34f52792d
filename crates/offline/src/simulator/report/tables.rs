//! Lays the results out as tables: a report for the terminal and the HTML page, and every start of every job as CSV.

use indexmap::IndexMap;
use roadstead_model::resources::format_amount;

use super::measure::{Measure, seconds};
use super::{ClusterReport, EstimateReport, Report, Totals, VariantReport};
use crate::simulator::span::format_span;
use crate::simulator::{Results, Simulation};

pub struct ReportTable {
    pub title: String,
    pub header: Vec<String>,
    /// How many leading columns are labels. The others are figures.
    pub labels: usize,
    pub rows: Vec<Vec<String>>,
}

/// The JSON output has all users.
const MAX_USERS: usize = 20;
const WAITS: [&str; 4] = ["JOBS", "MEDIAN WAIT", "95% WAIT", "WORST WAIT"];

fn time(seconds: Option<f64>) -> String {
    seconds.map_or("-".into(), |seconds| format_span((seconds * 1000.0) as i64))
}

fn percent(fraction: Option<f64>) -> String {
    fraction.map_or("-".into(), |fraction| format!("{:.1}%", 100.0 * fraction))
}

fn hours(hours: f64) -> String {
    if hours < 100.0 { format!("{hours:.1}") } else { format!("{hours:.0}") }
}

fn waits(totals: &Totals) -> [String; 4] {
    let count = match totals.unfinished {
        0 => totals.jobs.to_string(),
        unfinished => format!("{} ({unfinished} unfinished)", totals.jobs),
    };
    [count, time(totals.median_wait_seconds), time(totals.p95_wait_seconds), time(totals.worst_wait_seconds)]
}

impl Report {
    pub fn tables(&self) -> Vec<ReportTable> {
        let all =
            [self.overall(), self.queues(), self.users(), self.sizes(), self.clusters(), self.estimates()];
        all.into_iter().filter(|table| !table.rows.is_empty()).collect()
    }

    /// Returns the summary, with a column for each variant. Rows about problems that no variant had are left out.
    fn overall(&self) -> ReportTable {
        let row = |label: &str, cell: &dyn Fn(&VariantReport) -> String| {
            Vec::from_iter([label.to_owned()].into_iter().chain(self.variants.iter().map(cell)))
        };
        let any =
            |count: fn(&Totals) -> usize| self.variants.iter().any(|variant| count(&variant.totals) > 0);
        let mut rows = vec![
            row("Jobs", &|it| it.totals.jobs.to_string()),
            row("Utilisation", &|it| percent(it.utilisation)),
            row("Measured over", &|it| time(Some(it.window_to_seconds - it.window_from_seconds))),
            row("Median wait", &|it| time(it.totals.median_wait_seconds)),
            row("95% wait", &|it| time(it.totals.p95_wait_seconds)),
            row("Worst wait", &|it| time(it.totals.worst_wait_seconds)),
            row("Preemptions", &|it| it.totals.preemptions.to_string()),
            row("Hours lost to them", &|it| hours(it.totals.preempted_hours)),
        ];
        if any(|it| it.outage_losses) {
            rows.push(row("Jobs hit by outages", &|it| it.totals.outage_losses.to_string()));
            rows.push(row("Hours lost to outages", &|it| hours(it.totals.outage_hours)));
        }
        if any(|it| it.out_of_time) {
            rows.push(row("Out of time", &|it| it.totals.out_of_time.to_string()));
        }
        if any(|it| it.unfinished) {
            rows.push(row("Unfinished", &|it| it.totals.unfinished.to_string()));
        }
        rows.push(row("Last job ends", &|it| time(Some(it.last_end_seconds))));
        let title = format!("{}, measured in {}", self.scenario, self.resource);
        ReportTable { title, header: row("VARIANT", &|it| it.name.clone()), labels: 1, rows }
    }

    /// Builds a table that groups the rows of all variants by their first cell, such as a queue's name.
    fn side_by_side(
        &self,
        title: &str,
        header: &[&str],
        rows_of: impl Fn(&VariantReport) -> Vec<Vec<String>>,
    ) -> ReportTable {
        let labels = if self.variants.len() > 1 { 2 } else { 1 };
        let with_variant = |mut row: Vec<String>, name: &str| {
            row.splice(1..1, (labels > 1).then(|| name.into()));
            row
        };
        let mut by_subject = IndexMap::<_, Vec<_>>::new();
        for variant in &self.variants {
            for mut row in rows_of(variant) {
                let group = by_subject.entry(row[0].clone()).or_default();
                if !group.is_empty() {
                    row[0].clear();
                }
                group.push(with_variant(row, &variant.name));
            }
        }
        let header = with_variant(header.iter().map(|title| (*title).into()).collect(), "VARIANT");
        let rows = by_subject.into_values().flatten().collect();
        ReportTable { title: title.into(), header, labels, rows }
    }

    fn queues(&self) -> ReportTable {
        let header =
            [&["QUEUE"][..], &WAITS, &["DEMAND", "SHARE", "ENTITLED", "PREEMPTED", "HOURS LOST"]].concat();
        self.side_by_side("By ClusterQueue", &header, |variant| {
            Vec::from_iter(variant.queues.iter().map(|queue| {
                let parts = [queue.demand, queue.share, queue.entitlement].map(percent);
                let losses = [queue.totals.preemptions.to_string(), hours(queue.totals.preempted_hours)];
                [&[queue.name.clone()][..], &waits(&queue.totals), &parts, &losses].concat()
            }))
        })
    }

    fn users(&self) -> ReportTable {
        self.side_by_side("By user", &[&["USER"][..], &WAITS, &["DEMAND", "SHARE"]].concat(), |variant| {
            Vec::from_iter(variant.users.iter().take(MAX_USERS).map(|user| {
                [&[user.name.clone()][..], &waits(&user.totals), &[user.demand, user.share].map(percent)]
                    .concat()
            }))
        })
    }

    fn sizes(&self) -> ReportTable {
        self.side_by_side("By size of job", &[&["SIZE"][..], &WAITS].concat(), |variant| {
            Vec::from_iter(variant.sizes.iter().map(|group| {
                let [smallest, largest] =
                    [group.smallest, group.largest].map(|size| format_amount(&self.resource, size));
                let size = if smallest == largest { largest } else { format!("{smallest}-{largest}") };
                [&[size][..], &waits(&group.totals)].concat()
            }))
        })
    }

    fn clusters(&self) -> ReportTable {
        self.side_by_side("By worker", &["WORKER", "STARTS", "HOURS", "UTILISATION"], |variant| {
            let row = |it: &ClusterReport| {
                vec![it.name.clone(), it.starts.to_string(), hours(it.hours), percent(it.utilisation)]
            };
            variant.clusters.iter().map(row).collect()
        })
    }

    fn estimates(&self) -> ReportTable {
        let row = |(name, report): (&String, &EstimateReport)| {
            let counts = [name.clone(), report.estimated.to_string(), report.not_estimated.to_string()];
            let times =
                [report.median_remaining_wait_seconds, report.median_error_seconds, report.p95_error_seconds]
                    .map(time);
            [&counts[..], &times, &[percent(report.within_factor_of_two)]].concat()
        };
        let header = [
            "VARIANT",
            "ESTIMATED",
            "NO ESTIMATE",
            "MEDIAN WAIT LEFT",
            "MEDIAN ERROR",
            "95% ERROR",
            "WITHIN 2X",
        ];
        let header = header.map(String::from).into();
        let rows =
            self.variants.iter().filter_map(|it| Some((&it.name, it.estimates.as_ref()?))).map(row).collect();
        ReportTable { title: "Start estimates".into(), header, labels: 1, rows }
    }
}

const CSV_TITLES: [&str; 12] = [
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

/// Returns the CSV header, and a row for each start. Jobs are numbered from 1 by arrival. Stuck jobs come last.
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
                run.map_or("Unfinished".into(), |run| format!("{:?}", run.ending)),
            ]
        })
    });
    [CSV_TITLES.map(String::from).into()].into_iter().chain(rows)
}
