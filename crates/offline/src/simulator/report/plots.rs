//! Plots of usage and pending jobs over time, drawn as SVG.

use std::collections::BTreeMap;
use std::ops::Range;

use plotters::prelude::*;

use super::measure::Measure;
use crate::simulator::span::{DAY, HOUR, MINUTE};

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
pub struct TimeSeries {
    end: i64,
    means: Vec<f64>,
}

pub struct Plot {
    pub series: Vec<(String, TimeSeries)>,
    /// If set, the series are stacked, and this is drawn as a line above them.
    pub ceiling: Option<TimeSeries>,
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
    pub fn utilisation_levels(&self, end: i64) -> TimeSeries {
        let runs = self.results.runs.iter().map(|run| (run.started_at..run.ended_at, self.size(run.job)));
        let percent = |used: f64, capacity: f64| if capacity > 0.0 { 100.0 * used / capacity } else { 0.0 };
        TimeSeries::new(end, runs).combined(&self.capacity_levels(end), percent)
    }

    pub fn waiting_levels(&self, end: i64) -> TimeSeries {
        TimeSeries::new(end, self.results.runs.iter().map(|run| (run.queued_at..run.started_at, 1.0)))
    }

    pub fn usage_by_queue(&self, end: i64) -> Plot {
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

pub fn colour(index: usize) -> RGBColor {
    COLOURS[index % COLOURS.len()]
}

impl Plot {
    /// Draws the plot. The only text in it is that of the axes, so no name from the input needs escaping.
    pub fn svg(&self) -> Result<String, Error> {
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
