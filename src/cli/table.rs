//! Tables and colours, in the style of kubectl.

use std::io::IsTerminal;

use anstyle::{AnsiColor, Style};
use comfy_table::presets;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const PENDING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const FAINT: Style = Style::new().dimmed();
pub const STRONG: Style = Style::new().bold();

/// Applies a style, if standard output is a terminal and `NO_COLOR` is not set.
pub fn paint(text: &str, style: Style) -> String {
    let enabled = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    if enabled && std::io::stdout().is_terminal() { format!("{style}{text}{style:#}") } else { text.into() }
}

/// Replaces control characters, so that text from a file or a cluster cannot drive the terminal.
pub fn sanitize(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// Puts a quote before text that a spreadsheet would take for a formula. An integer stays as it is.
pub fn escape_formula(text: &str) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<i64>().is_err();
    if is_formula { format!("'{text}") } else { text.into() }
}

pub struct Table {
    header: Vec<&'static str>,
    rows: Vec<Row>,
}

pub struct Row {
    cells: Vec<String>,
    /// Text in the row that is printed in a style.
    highlight: Option<(String, Style)>,
}

/// A printed row.
pub struct Line {
    pub text: String,
    /// The cells, with the columns that change by time alone left blank. `--watch` compares these.
    pub stable_cells: Vec<String>,
}

impl Row {
    pub fn highlight(&mut self, text: &str, style: Style) {
        self.highlight = Some((text.into(), style));
    }
}

impl Table {
    /// Creates a table. With an empty header, it only aligns its rows.
    pub fn new(header: impl IntoIterator<Item = &'static str>) -> Self {
        Self { header: header.into_iter().collect(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) -> &mut Row {
        self.rows
            .push_mut(Row { cells: cells.into_iter().map(|cell| sanitize(&cell)).collect(), highlight: None })
    }

    pub fn with_rows(mut self, rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        rows.into_iter().for_each(|cells| _ = self.row(cells));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn lines(self) -> Vec<Line> {
        let header =
            Row { cells: self.header.iter().map(|title| (*title).into()).collect(), highlight: None };
        let rows: Vec<_> =
            Some(header).filter(|_| !self.header.is_empty()).into_iter().chain(self.rows).collect();
        let mut table = comfy_table::Table::new();
        table.load_preset(presets::NOTHING).add_rows(rows.iter().map(|row| &row.cells));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
        let line = |(text, Row { cells: mut stable_cells, highlight }): (String, Row)| {
            let text = text.trim_end();
            for (cell, title) in stable_cells.iter_mut().zip(&self.header) {
                if ["AGE", "STARTS"].contains(title) {
                    cell.clear();
                }
            }
            let painted = highlight.map(|(part, style)| text.replacen(&part, &paint(&part, style), 1));
            Line { text: painted.unwrap_or_else(|| text.into()), stable_cells }
        };
        table.lines().zip(rows).map(line).collect()
    }

    pub fn text(self) -> String {
        self.lines().into_iter().map(|line| line.text).collect::<Vec<_>>().join("\n")
    }
}
