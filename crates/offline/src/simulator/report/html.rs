//! Renders a report as one HTML page, with no script and nothing to fetch. Its plots of usage and pending jobs are SVG.

use std::collections::BTreeMap;
use std::ops::Range;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::prelude::*;

use super::measure::Measure;
use super::{Report, ReportTable};
use crate::simulator::span::{DAY, HOUR, MINUTE};
use crate::simulator::{Results, Simulation};

pub fn html(simulation: &Simulation, results: &[Results], report: &Report) -> Result<String, Error> {
    let plots = plots(simulation, results);
    let plots = plots.iter().map(|(title, plot)| figure(title, plot)).collect::<Result<Vec<_>, _>>()?;
    let tables = report.tables();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (report.scenario) " · Roadstead simulation" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (report.scenario) }
                p { (report.description) }
                @for note in &report.notes { p.faint { (note) } }
                @for warning in report.warnings() { p.bad { (warning) } }
                (expectations(report))
                @for content in tables.iter().take(1) { (table(content)) }
                @for plot in plots { (plot) }
                @for content in tables.iter().skip(1) { (table(content)) }
                p.faint { "Simulated by Roadstead, with seed " (report.seed) "." }
            }
        }
    };
    Ok(page.into_string())
}

fn plots(simulation: &Simulation, results: &[Results]) -> Vec<(String, Plot)> {
    let measures = Measure::of_all(simulation, results);
    let end = results.iter().flat_map(|variant| &variant.runs).map(|run| run.ended_at).max().unwrap_or(0);
    let comparison = |levels: &dyn Fn(&Measure) -> TimeSeries| Plot {
        series: measures.iter().map(|measure| (measure.variant.name.clone(), levels(measure))).collect(),
        ceiling: None,
    };
    let compared = [
        ("Utilisation, in percent".into(), comparison(&|measure| measure.utilisation_levels(end))),
        ("Jobs waiting".into(), comparison(&|measure| measure.waiting_levels(end))),
    ];
    let title = |name: &str| {
        format!("{name}: {} in use by each ClusterQueue, under the capacity", simulation.resource)
    };
    let by_queue = measures.iter().map(|measure| (title(&measure.variant.name), measure.usage_by_queue(end)));
    compared.into_iter().chain(by_queue).collect()
}

fn figure(title: &str, plot: &Plot) -> Result<Markup, Error> {
    let swatch = |RGBColor(red, green, blue)| format!("background: rgb({red} {green} {blue})");
    Ok(html! {
        section {
            h2 { (title) }
            div.plot role="img" aria-label=(title) { (PreEscaped(plot.svg()?)) }
            ul.legend { @for (index, (name, _)) in plot.series.iter().enumerate() { li { span style=(swatch(colour(index))) {} (name) } } }
        }
    })
}

fn table(ReportTable { title, header, labels, rows }: &ReportTable) -> Markup {
    html! {
        section {
            h2 { (title) }
            table {
                thead { tr { @for (index, cell) in header.iter().enumerate() { th.number[index >= *labels] { (cell) } } } }
                tbody { @for row in rows { tr { @for (index, cell) in row.iter().enumerate() { td.number[index >= *labels] { (cell) } } } } }
            }
        }
    }
}

fn expectations(report: &Report) -> Markup {
    html! {
        @for verdict in &report.expectations {
            p {
                @if verdict.met { strong.good { "Met: " } } @else { strong.bad { "Not met: " } }
                (verdict.says) " " span.faint { "(" (verdict.finding) ")" }
            }
        }
    }
}

const POINTS: usize = 360;
const SIZE: (u32, u32) = (960, 280);
/// The most queues that a plot shows. The last band stands for all the rest.
const MAX_BANDS: usize = 12;
/// These can be told apart on both light and dark pages.
const COLOURS: [RGBColor; MAX_BANDS] = [
    RGBColor(47, 116, 216),
    RGBColor(230, 140, 20),
    RGBColor(40, 160, 110),
    RGBColor(210, 70, 90),
    RGBColor(140, 100, 210),
    RGBColor(30, 170, 200),
    RGBColor(170, 160, 30),
    RGBColor(220, 110, 180),
    RGBColor(150, 105, 70),
    RGBColor(120, 190, 80),
    RGBColor(100, 110, 170),
    RGBColor(140, 145, 155),
];
const GREY: RGBColor = RGBColor(128, 136, 148);

#[derive(Debug, thiserror::Error)]
#[error("cannot draw a plot: {0}")]
pub struct Error(#[from] DrawingAreaErrorKind<std::io::Error>);

/// The mean level in each of `POINTS` equal steps of time, from 0 to `end`.
#[derive(Clone)]
struct TimeSeries {
    end: i64,
    means: Vec<f64>,
}

struct Plot {
    series: Vec<(String, TimeSeries)>,
    /// If set, the series are stacked, and this is drawn as a line above them.
    ceiling: Option<TimeSeries>,
}

impl TimeSeries {
    fn new(end: i64, intervals: impl Iterator<Item = (Range<i64>, f64)>) -> Self {
        let mut levels = Self { end: end.max(1), means: vec![0.0; POINTS] };
        intervals.for_each(|(time, level)| levels.add(time, level));
        levels
    }

    fn add(&mut self, time: Range<i64>, level: f64) {
        let [from, to] =
            [time.start, time.end].map(|at| at.min(self.end) as f64 / self.end as f64 * POINTS as f64);
        for (step, mean) in self.means.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
            *mean += level * (to.min(step as f64 + 1.0) - from.max(step as f64));
        }
    }

    fn combined(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        let means = self.means.iter().zip(&other.means).map(|(a, b)| combine(*a, *b)).collect();
        Self { end: self.end, means }
    }

    fn points(&self, unit: i64) -> impl Iterator<Item = (f64, f64)> {
        let step = self.end as f64 / unit as f64 / POINTS as f64;
        (0..).zip(&self.means).map(move |(index, mean)| ((f64::from(index) + 0.5) * step, *mean))
    }
}

impl Measure<'_> {
    fn capacity_levels(&self, end: i64) -> TimeSeries {
        TimeSeries::new(end, self.periods().map(|(period, time)| (time, self.capacity(period))))
    }

    /// Returns the utilisation in percent.
    fn utilisation_levels(&self, end: i64) -> TimeSeries {
        let runs = self.results.runs.iter().map(|run| (run.started_at..run.ended_at, self.size(run.job)));
        let percent = |used: f64, capacity: f64| if capacity > 0.0 { 100.0 * used / capacity } else { 0.0 };
        TimeSeries::new(end, runs).combined(&self.capacity_levels(end), percent)
    }

    fn waiting_levels(&self, end: i64) -> TimeSeries {
        TimeSeries::new(end, self.results.runs.iter().map(|run| (run.queued_at..run.started_at, 1.0)))
    }

    fn usage_by_queue(&self, end: i64) -> Plot {
        let mut queues = BTreeMap::new();
        for run in &self.results.runs {
            let queue = &self.class(run.job).cluster_queue;
            let levels = queues.entry(queue).or_insert_with(|| TimeSeries::new(end, [].into_iter()));
            levels.add(run.started_at..run.ended_at, self.size(run.job));
        }
        let mut series: Vec<_> =
            queues.into_iter().map(|(name, levels)| (name.to_string(), levels)).collect();
        if series.len() > MAX_BANDS {
            let rest = series.drain(MAX_BANDS - 1..).map(|(_, levels)| levels);
            let rest = rest.reduce(|sum, levels| sum.combined(&levels, |a, b| a + b));
            series.extend(rest.map(|rest| ("the others".into(), rest)));
        }
        Plot { series, ceiling: Some(self.capacity_levels(end)) }
    }
}

fn colour(index: usize) -> RGBColor {
    COLOURS[index % COLOURS.len()]
}

impl Plot {
    /// Draws the plot. The only text in it is that of the axes, so no name from the input needs escaping.
    fn svg(&self) -> Result<String, Error> {
        let mut drawn: Vec<_> = self.series.iter().map(|(_, levels)| levels.clone()).collect();
        for index in (1..drawn.len()).filter(|_| self.ceiling.is_some()) {
            drawn[index] = drawn[index].combined(&drawn[index - 1], |own, below| own + below);
        }
        let all = || drawn.iter().chain(&self.ceiling);
        let end = all().map(|levels| levels.end).max().unwrap_or(1);
        let top = all().flat_map(|levels| &levels.means).copied().fold(1.0, f64::max);
        let long_unit = [(DAY, "days"), (HOUR, "hours")].into_iter().find(|(unit, _)| end >= 3 * unit);
        let (unit, unit_name) = long_unit.unwrap_or((MINUTE, "minutes"));

        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin(8).x_label_area_size(38).y_label_area_size(52);
        let mut chart = builder.build_cartesian_2d(0.0..end as f64 / unit as f64, 0.0..1.05 * top)?;
        let font = ("sans-serif", 15).into_font().color(&GREY);
        let label = |value: &f64| format!("{}", (value * 100.0).round() / 100.0);
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).bold_line_style(GREY.mix(0.2)).axis_style(GREY).label_style(font).y_labels(6);
        mesh.x_desc(unit_name).x_label_formatter(&label).y_label_formatter(&label).draw()?;
        for (index, levels) in drawn.iter().enumerate().rev() {
            match self.ceiling {
                Some(_) => chart.draw_series(AreaSeries::new(levels.points(unit), 0.0, colour(index)))?,
                None => {
                    chart.draw_series(LineSeries::new(levels.points(unit), colour(index).stroke_width(2)))?
                }
            };
        }
        if let Some(ceiling) = &self.ceiling {
            chart.draw_series(LineSeries::new(ceiling.points(unit), GREY.stroke_width(2)))?;
        }
        area.present()?;
        drop((chart, area));
        Ok(svg)
    }
}
