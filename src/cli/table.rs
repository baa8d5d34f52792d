//! Tables and colours, in the manner of kubectl.

use std::io::IsTerminal;

use anstyle::{AnsiColor, Style};
use comfy_table::presets;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const PENDING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const FAINT: Style = Style::new().dimmed();
pub const STRONG: Style = Style::new().bold();

/// Only a terminal gets colours, and only without `NO_COLOR`.
pub fn paint(text: &str, style: Style) -> String {
    let is_wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    if is_wanted && std::io::stdout().is_terminal() { format!("{style}{text}{style:#}") } else { text.into() }
}

/// Text from a file or a cluster must not be able to drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// A spreadsheet would take such text for a formula, unless it is a whole number.
pub fn inert(text: &str) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<i64>().is_err();
    if is_formula { format!("'{text}") } else { text.into() }
}

pub struct Table {
    header: Vec<&'static str>,
    rows: Vec<Row>,
}

pub struct Row {
    cells: Vec<String>,
    /// Text in the row that is to stand out.
    accent: Option<(String, Style)>,
}

/// A printed row, with what it says apart from what changes with time alone.
pub struct Line {
    pub text: String,
    pub substance: Vec<String>,
}

impl Row {
    pub fn accent(&mut self, text: &str, style: Style) {
        self.accent = Some((text.into(), style));
    }
}

impl Table {
    /// Without a header, it only lines its cells up.
    pub fn new(header: impl IntoIterator<Item = &'static str>) -> Self {
        Self { header: header.into_iter().collect(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) -> &mut Row {
        self.rows
            .push_mut(Row { cells: cells.into_iter().map(|cell| printable(&cell)).collect(), accent: None })
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn lines(self) -> Vec<Line> {
        let header = Row { cells: self.header.iter().map(|title| (*title).into()).collect(), accent: None };
        let rows: Vec<_> =
            Some(header).filter(|_| !self.header.is_empty()).into_iter().chain(self.rows).collect();
        let mut table = comfy_table::Table::new();
        table.load_preset(presets::NOTHING).add_rows(rows.iter().map(|row| &row.cells));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
        let passing = || (0..).zip(&self.header).filter(|(_, title)| ["AGE", "STARTS"].contains(title));
        let line = |(text, Row { cells: mut substance, accent }): (String, Row)| {
            let text = text.trim_end();
            passing().for_each(|(column, _)| {
                substance.get_mut::<usize>(column).into_iter().for_each(String::clear)
            });
            let painted = accent.map(|(part, style)| text.replacen(&part, &paint(&part, style), 1));
            Line { text: painted.unwrap_or_else(|| text.into()), substance }
        };
        table.lines().zip(rows).map(line).collect()
    }

    pub fn text(self) -> String {
        self.lines().into_iter().map(|line| line.text).collect::<Vec<_>>().join("\n")
    }
}
