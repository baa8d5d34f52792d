//! Renders a report as one HTML page, with no script and nothing to fetch.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::style::RGBColor;

use super::measure::Measure;
use super::plots::{Error, Plot, TimeSeries, colour};
use super::{Report, ReportTable};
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
