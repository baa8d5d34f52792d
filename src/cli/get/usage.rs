//! `roadstead usage`: adds up resource-hours by day, queue, cluster or user, and lists the PilotPools.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use roadstead_api::policy::DailyUsage;
use roadstead_api::visibility::UsageSummary;
use roadstead_model::cluster::Stored;
use roadstead_model::resources::CPU;
use serde_json::{Value, json};

use super::{items, yaml};
use crate::cli::table::{STRONG, Table, escape_formula};
use crate::cli::target::{Namespaces, Target};
use crate::cli::{eprint, print};
use crate::visibility_client::{PilotPool, Scope};

const THIS_CLUSTER: &str = "(this cluster)";
/// Stands for jobs that have no user, and for the users whom the caller may not see.
const OTHERS: &str = "(others)";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    namespaces: Namespaces,
    /// The first day to count, in UTC: a date such as 2026-06-01, or how long ago, such as 7d, 12w or 3mo
    /// [default: 30 days before the last].
    #[arg(long, value_name = "WHEN", value_parser = parse_day)]
    since: Option<Date>,
    /// The last day to count [default: today].
    #[arg(long, value_name = "WHEN", value_parser = parse_day)]
    until: Option<Date>,
    /// What to group the rows by.
    #[arg(long, value_enum, value_name = "WHAT,...", value_delimiter = ',', default_value = "queue,cluster")]
    by: Vec<Dimension>,
    /// Count only this user's jobs.
    #[arg(short, long, value_name = "NAME")]
    user: Option<String>,
    /// The output format. Every format but the plain table also shows each extended resource.
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
enum Dimension {
    Day,
    Queue,
    Cluster,
    User,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Wide,
    Csv,
    Json,
    Yaml,
}

/// Hours by resource name.
type Hours<'a> = BTreeMap<&'a str, f64>;

struct Totals<'a> {
    dimensions: BTreeSet<Dimension>,
    rows: BTreeMap<Vec<String>, Hours<'a>>,
}

fn today() -> Date {
    Timestamp::now().to_zoned(TimeZone::UTC).date()
}

/// Parses a date or a time ago. Totals are daily, so a number of hours must be a whole number of days.
fn parse_day(text: &str) -> Result<Date, &'static str> {
    let is_in_days =
        |span: &Span| span.get_hours() % 24 == 0 && span.get_minutes() == 0 && span.get_seconds() == 0;
    let ago = || today().checked_sub(text.parse::<Span>().ok().filter(is_in_days)?.abs()).ok();
    text.parse()
        .ok()
        .or_else(ago)
        .ok_or("write a date such as 2026-06-01, or whole days ago, such as 7d, 12w or 3mo")
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let since = args.since.unwrap_or(args.until.unwrap_or_else(today).saturating_sub(Span::new().days(30)));
    // With no `--until`, a day also counts if this machine's clock has not reached it.
    let until = args.until.unwrap_or(Date::MAX);
    anyhow::ensure!(since <= until, "--until is before --since, which is {since}");
    let api = args.target.connect().await?;
    let scope = args.namespaces.or_all_visible(&api).await;
    let mut summaries =
        api.usage(&scope, since, args.user.is_some() || args.by.contains(&Dimension::User)).await?;
    summaries.retain(|it| args.user.is_none() || it.user == args.user);
    let pools = api.pilot_pools(&scope).await?;
    let totals = Totals::of(&summaries, args.by.into_iter().collect(), until);
    let mut report = totals.to_json();
    report["pilotPools"] = pools_to_json(&pools);
    match args.output {
        Format::Json => print(format!("{report:#}"))?,
        Format::Yaml => print(yaml(&report)?)?,
        Format::Csv => print(totals.csv()?.trim_end())?,
        _ if totals.rows.is_empty() => eprint(format!("No usage found since {since}.")),
        format => print(totals.table(format == Format::Wide).text())?,
    }
    if let Scope::Namespace(namespace) = &scope
        && !totals.rows.is_empty()
        && args.user.is_none()
        && !matches!(args.output, Format::Json | Format::Yaml)
    {
        eprint(format!(
            "These are totals of the ClusterQueues that namespace {namespace:?} uses, with other namespaces' jobs."
        ));
    }
    if !pools.is_empty() && matches!(args.output, Format::Table | Format::Wide) {
        print(format!("\n{}", pools_table(&pools).text()))?;
    }
    Ok(())
}

fn gpu_hours(hours: &Hours) -> f64 {
    let is_gpu =
        |name: &str| name.ends_with("/gpu") || ["gpu.intel.com/i915", "gpu.intel.com/xe"].contains(&name);
    hours.iter().filter(|(resource, _)| is_gpu(resource)).fold(0.0, |sum, (_, more)| sum + more)
}

/// Returns the hours of all GPUs, of CPUs, and then of each of `resources`.
fn hour_columns(hours: &Hours, resources: &BTreeSet<&str>) -> Vec<f64> {
    let of = |resource: &&str| hours.get(resource).copied().unwrap_or(0.0);
    [gpu_hours(hours), of(&CPU)].into_iter().chain(resources.iter().map(of)).collect()
}

impl Dimension {
    fn value(self, queue: &str, user: &str, day: &DailyUsage) -> String {
        match self {
            Self::Day => day.date.to_string(),
            Self::Queue => queue.into(),
            Self::Cluster => day.cluster.as_deref().unwrap_or(THIS_CLUSTER).into(),
            Self::User => user.into(),
        }
    }

    fn name(self) -> &'static str {
        ["day", "queue", "cluster", "user"][self as usize]
    }
}

impl<'a> Totals<'a> {
    fn of(summaries: &'a [UsageSummary], dimensions: BTreeSet<Dimension>, until: Date) -> Self {
        let mut rows = BTreeMap::<_, Hours>::new();
        let has_totals = summaries.iter().any(|summary| summary.user.is_none());
        for UsageSummary { metadata, user, days } in summaries {
            // A user's part is also in the queue's total, which is counted as that of the others.
            let moved = user.as_ref().filter(|_| has_totals).map(|_| (OTHERS, -1.0));
            for (user, sign) in [(user.as_deref().unwrap_or(OTHERS), 1.0)].into_iter().chain(moved) {
                for day in days.iter().filter(|day| day.date <= until) {
                    let hours = rows
                        .entry(dimensions.iter().map(|it| it.value(&metadata.name, user, day)).collect())
                        .or_default();
                    for (resource, seconds) in &day.resource_seconds {
                        *hours.entry(resource).or_default() += sign * seconds.to_f64() / 3600.0;
                    }
                }
            }
        }
        rows.values_mut().for_each(|hours| hours.retain(|_, hours| *hours > 1e-7));
        rows.retain(|_, hours| !hours.is_empty());
        Self { dimensions, rows }
    }

    /// Returns every resource but the CPU, since only CPUs and extended resources are metered.
    fn extended_resources(&self) -> BTreeSet<&'a str> {
        self.rows.values().flat_map(Hours::keys).copied().filter(|resource| *resource != CPU).collect()
    }

    fn to_json(&self) -> Value {
        let row = |(values, hours): (&Vec<String>, &Hours)| {
            let fields = self
                .dimensions
                .iter()
                .zip(values)
                .filter(|(_, value)| ![THIS_CLUSTER, OTHERS].contains(&value.as_str()));
            let fields = fields.map(|(dimension, value)| (dimension.name(), json!(value)));
            Value::from_iter(fields.chain([
                ("gpuHours", json!(gpu_hours(hours))),
                ("cpuHours", json!(hours.get(CPU).unwrap_or(&0.0))),
                ("hours", json!(hours)),
            ]))
        };
        items(&self.rows.iter().map(row).collect::<Vec<_>>())
    }

    fn csv(&self) -> anyhow::Result<String> {
        let (mut writer, extended) = (csv::Writer::from_writer(Vec::new()), self.extended_resources());
        let hours = ["gpu", CPU].iter().chain(&extended).map(|resource| format!("{resource}_hours"));
        let titles = self.dimensions.iter().map(|dimension| dimension.name().into()).chain(hours);
        writer.write_record(titles.map(|title| escape_formula(&title)))?;
        for (values, hours) in &self.rows {
            let cells = hour_columns(hours, &extended).into_iter().map(|hours| format!("{hours:.4}"));
            writer.write_record(values.iter().map(|value| escape_formula(value)).chain(cells))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }

    fn table(&self, wide: bool) -> Table {
        let (mut table, extended) =
            (Table::new([]), if wide { self.extended_resources() } else { BTreeSet::new() });
        let titles = self.dimensions.iter().map(|dimension| dimension.name().to_uppercase());
        let titles = titles.chain(["GPU-HOURS".into(), "CPU-HOURS".into()]);
        table.row(titles.chain(extended.iter().map(ToString::to_string)));
        let cells = |hours: &Hours| hour_columns(hours, &extended).into_iter().map(|it| format!("{it:.2}"));
        let mut all = Hours::new();
        for (values, hours) in &self.rows {
            table.row(values.iter().cloned().chain(cells(hours)));
            hours.iter().for_each(|(resource, hours)| *all.entry(resource).or_default() += hours);
        }
        let label =
            (0..self.dimensions.len()).map(|column| if column == 0 { "TOTAL".into() } else { String::new() });
        table.row(label.chain(cells(&all))).highlight("TOTAL", STRONG);
        table
    }
}

fn pools_to_json(pools: &[PilotPool]) -> Value {
    let pools = pools.iter().map(|Stored { meta, status, .. }| {
        json!({
            "namespace": meta.key.namespace(),
            "name": meta.key.name(),
            "demand": status.demand.as_ref().map(|demand| demand.idle_jobs),
            "waiting": status.waiting,
            "running": status.running,
            "gpuHours": status.gpu_hours,
            "cpuHours": status.cpu_hours,
        })
    });
    pools.collect()
}

fn pools_table(pools: &[PilotPool]) -> Table {
    let mut table =
        Table::new(["PILOT POOL", "DEMAND", "WAITING", "RUNNING", "GPU-HOURS EVER", "CPU-HOURS EVER"]);
    for Stored { meta, status, .. } in pools {
        let demand = status.demand.as_ref().map_or("-".into(), |demand| demand.idle_jobs.to_string());
        let (pilots, hours) = ([status.waiting, status.running], [status.gpu_hours, status.cpu_hours]);
        let cells =
            pilots.map(|count| count.to_string()).into_iter().chain(hours.map(|it| format!("{it:.2}")));
        table.row([meta.key.to_string(), demand].into_iter().chain(cells));
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_in_whole_days() {
        assert_eq!(
            ["7d", "48h", "3mo", "1h", "3m"].map(|it| parse_day(it).is_ok()),
            [true, true, true, false, false]
        );
    }

    #[test]
    fn users_parts_and_the_rest_add_up_to_the_total() {
        let item = |(user, seconds): (Option<&str>, &str)| {
            let days = [json!({"date": "2026-06-01", "resourceSeconds": {"cpu": seconds}})];
            serde_json::from_value(json!({"metadata": {"name": "lab"}, "user": user, "days": days})).unwrap()
        };
        let summaries = [(None, "10800"), (Some("ada"), "7200")].map(item);
        let csv = |summaries| Totals::of(summaries, [Dimension::User].into(), Date::MAX).csv().unwrap();
        assert_eq!(csv(&summaries), "user,gpu_hours,cpu_hours\n(others),0.0000,1.0000\nada,0.0000,2.0000\n");
        assert_eq!(csv(&summaries[1..]), "user,gpu_hours,cpu_hours\nada,0.0000,2.0000\n");
    }

    #[test]
    fn days_add_up_and_names_stay_text_in_a_spreadsheet() {
        let used = json!({"cpu": "1800", "amd.com/gpu": "3600", "nvidia.com/gpu": "900"});
        let day =
            |date, cluster: Option<&str>| json!({"date": date, "cluster": cluster, "resourceSeconds": used});
        let days = [
            day("2026-06-01", None),
            day("2026-06-02", None),
            day("2026-06-02", Some("a,b")),
            day("2026-06-03", None),
        ];
        let summaries =
            [serde_json::from_value(json!({"metadata": {"name": "=1+1"}, "days": days})).unwrap()];
        let until = "2026-06-02".parse().unwrap();
        let totals = Totals::of(&summaries, [Dimension::Queue, Dimension::Cluster].into(), until);
        let expected = "queue,cluster,gpu_hours,cpu_hours,amd.com/gpu_hours,nvidia.com/gpu_hours\n\
                        '=1+1,(this cluster),2.5000,1.0000,2.0000,0.5000\n\
                        '=1+1,\"a,b\",1.2500,0.5000,1.0000,0.2500\n";
        assert_eq!(totals.csv().unwrap(), expected);
    }
}
