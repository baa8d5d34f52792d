//! A report as tables, for the terminal and the page alike.

use indexmap::IndexMap;
use roadstead_model::resources::figure;

use super::{EstimateReport, Report, Totals, VariantReport};
use crate::simulator::span::shown;

pub struct Sheet {
    pub title: String,
    pub header: Vec<String>,
    /// How many of the columns say what a row is about. The rest are figures.
    pub labels: usize,
    pub rows: Vec<Vec<String>>,
}

const WAITS: [&str; 4] = ["JOBS", "MEDIAN WAIT", "95% WAIT", "WORST WAIT"];

fn time(seconds: Option<f64>) -> String {
    seconds.map_or("-".into(), |seconds| shown((seconds * 1000.0) as i64))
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
    pub fn sheets(&self) -> Vec<Sheet> {
        let all = [self.overall(), self.queues(), self.sizes(), self.clusters(), self.estimates()];
        all.into_iter().filter(|sheet| !sheet.rows.is_empty()).collect()
    }

    /// With a column for each variant. Rows for mishaps that none had are left out.
    fn overall(&self) -> Sheet {
        let row = |label: &str, cell: &dyn Fn(&VariantReport) -> String| {
            Vec::from_iter([label.to_owned()].into_iter().chain(self.variants.iter().map(cell)))
        };
        let any = |count: fn(&Totals) -> usize| self.variants.iter().any(|it| count(&it.totals) > 0);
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
        rows.extend(
            any(|it| it.out_of_time).then(|| row("Out of time", &|it| it.totals.out_of_time.to_string())),
        );
        rows.extend(
            any(|it| it.unfinished).then(|| row("Unfinished", &|it| it.totals.unfinished.to_string())),
        );
        rows.push(row("Last job ends", &|it| time(Some(it.last_end_seconds))));
        let title = format!("{}, measured in {}", self.scenario, self.resource);
        Sheet { title, header: row("VARIANT", &|it| it.name.clone()), labels: 1, rows }
    }

    /// Each subject has the rows of all variants together.
    fn side_by_side(
        &self,
        title: &str,
        header: &[&str],
        rows_of: impl Fn(&VariantReport) -> Vec<Vec<String>>,
    ) -> Sheet {
        let labels = if self.variants.len() > 1 { 2 } else { 1 };
        let with_variant = |mut row: Vec<String>, name: &str| {
            row.splice(1..1, (labels > 1).then(|| name.into()));
            row
        };
        let mut by_subject = IndexMap::<_, Vec<_>>::new();
        for (variant, mut row) in
            self.variants.iter().flat_map(|it| rows_of(it).into_iter().map(move |row| (it, row)))
        {
            let others = by_subject.entry(row[0].clone()).or_default();
            if !others.is_empty() {
                row[0].clear();
            }
            others.push(with_variant(row, &variant.name));
        }
        let header = with_variant(header.iter().map(|it| (*it).into()).collect(), "VARIANT");
        Sheet { title: title.into(), header, labels, rows: by_subject.into_values().flatten().collect() }
    }

    fn queues(&self) -> Sheet {
        let header =
            [&["QUEUE"][..], &WAITS, &["DEMAND", "SHARE", "ENTITLED", "PREEMPTED", "HOURS LOST"]].concat();
        self.side_by_side("By ClusterQueue", &header, |variant| {
            Vec::from_iter(variant.queues.iter().map(|it| {
                let parts = [it.demand, it.share, it.entitlement].map(percent);
                let losses = [it.totals.preemptions.to_string(), hours(it.totals.preempted_hours)];
                [&[it.name.clone()][..], &waits(&it.totals), &parts, &losses].concat()
            }))
        })
    }

    fn sizes(&self) -> Sheet {
        self.side_by_side("By size of job", &[&["SIZE"][..], &WAITS].concat(), |variant| {
            Vec::from_iter(variant.sizes.iter().map(|it| {
                let [smallest, largest] = [it.smallest, it.largest].map(|size| figure(&self.resource, size));
                let size = if smallest == largest { largest } else { format!("{smallest}-{largest}") };
                [&[size][..], &waits(&it.totals)].concat()
            }))
        })
    }

    fn clusters(&self) -> Sheet {
        self.side_by_side("By worker", &["WORKER", "STARTS", "HOURS", "UTILISATION"], |variant| {
            let rows = variant.clusters.iter();
            rows.map(|it| {
                vec![it.name.clone(), it.starts.to_string(), hours(it.hours), percent(it.utilisation)]
            })
            .collect()
        })
    }

    fn estimates(&self) -> Sheet {
        let row = |(name, it): (&String, &EstimateReport)| {
            let counts = [name.clone(), it.estimated.to_string(), it.not_estimated.to_string()];
            let times =
                [it.median_remaining_wait_seconds, it.median_error_seconds, it.p95_error_seconds].map(time);
            [&counts[..], &times, &[percent(it.within_factor_of_two)]].concat()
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
        let rows =
            self.variants.iter().filter_map(|it| Some((&it.name, it.estimates.as_ref()?))).map(row).collect();
        Sheet { title: "Start estimates".into(), header: header.map(String::from).into(), labels: 1, rows }
    }
}
