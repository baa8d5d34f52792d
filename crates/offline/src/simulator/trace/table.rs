//! Finds a trace's header, and splits its rows into cells, whatever separates them.

use super::alignment::RowFormat;

/// How many lines are searched for the header.
const MAX_HEADER_LINE: usize = 200;
/// The delimiters of spreadsheets, which quote any cell that contains the delimiter.
const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];

/// The fields of the Standard Workload Format (SWF). Its queues belong to the machine, so a group stands for a team.
const SWF: [&str; 18] = [
    "job",
    "submit",
    "wait",
    "runtime",
    "size",
    "cpu_time",
    "used_memory",
    "requested_processors",
    "requested_time",
    "requested_memory",
    "status",
    "user",
    "group",
    "executable",
    "queue_number",
    "partition",
    "preceding_job",
    "think_time",
];

pub struct Table<'t> {
    pub titles: Vec<String>,
    /// The number of the header's last line, from 1. It is 0 if there is no header.
    pub line: usize,
    style: Style,
    /// The text after the header.
    body: &'t str,
}

enum Style {
    Delimited(u8),
    /// As `sacct` prints with `--parsable`. It quotes nothing, and the name of a job may begin with a quote.
    Unquoted(String),
    /// As `sacct` prints by default, with a rule of dashes under the titles.
    FixedWidth(Vec<usize>),
    Spaced,
    /// Some archives add fields of their own at the end.
    Swf {
        has_more_fields: bool,
    },
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with('#')
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).comment(Some(b'#'));
    builder.from_reader(text.as_bytes())
}

impl<'t> Table<'t> {
    /// Finds the header. A header in a comment counts only if there is no other.
    pub fn find(text: &'t str, is_header: impl Fn(&[String]) -> bool) -> Option<Self> {
        let is_ignored = |line: &&str| line.trim().is_empty() || line.trim_start().starts_with([';', '#']);
        let fields: Vec<_> =
            text.lines().find(|line| !is_ignored(line))?.split_whitespace().take(SWF.len() + 1).collect();
        let is_number = |field: &&&str| field.parse::<f64>().is_ok();
        if fields.iter().filter(is_number).count() > SWF.len() * 3 / 4 {
            let style = Style::Swf { has_more_fields: fields.len() > SWF.len() };
            return Some(Self { titles: SWF.map(String::from).into(), line: 0, style, body: text });
        }
        [false, true].into_iter().find_map(|in_comment| {
            let mut rest = text;
            (1..=MAX_HEADER_LINE).find_map(|line| {
                let first;
                (first, rest) = rest.split_once('\n').unwrap_or((rest, ""));
                (is_comment(first) == in_comment).then_some(())?;
                Self::candidates(first.trim_start_matches('#'), line, rest)
                    .find(|table| is_header(&table.titles))
            })
        })
    }

    /// Returns a table for each style in which `first` could be a header.
    fn candidates(first: &str, line: usize, body: &'t str) -> impl Iterator<Item = Self> {
        let delimiters = DELIMITERS.into_iter().filter(|delimiter| first.as_bytes().contains(delimiter));
        let delimited = delimiters.filter_map(move |delimiter| {
            let header = reader(first, delimiter).records().next()?.ok()?;
            let titles = header.iter().map(|title| title.trim().into()).collect();
            Some(Self { titles, line, style: Style::Delimited(delimiter), body })
        });
        let separator = only_separator(first).or(first.contains('|').then_some("|"));
        let unquoted = separator.map(|separator| {
            let titles = first.split(separator).map(|title| title.trim().into()).collect();
            Self { titles, line, style: Style::Unquoted(separator.into()), body }
        });
        let (rule, below) = body.split_once('\n').unwrap_or((body, ""));
        let ruled = rule_widths(rule).and_then(|widths| {
            let titles = fixed_width_cells(first, &widths)?.into_iter().map(String::from).collect();
            Some(Self { titles, line: line + 1, style: Style::FixedWidth(widths), body: below })
        });
        let titles: Vec<_> = first.split_whitespace().map(String::from).collect();
        // The next line must have as many words, so that a sentence is not taken for a header.
        let is_spaced =
            !first.contains([',', ';', '\t', '|']) && rule.split_whitespace().count() == titles.len();
        let spaced = is_spaced.then_some(Self { titles, line, style: Style::Spaced, body });
        ruled.into_iter().chain(unquoted).chain(delimited).chain(spaced)
    }

    pub fn has_decimal_commas(&self) -> bool {
        !matches!(self.style, Style::Delimited(b','))
    }

    pub fn is_swf(&self) -> bool {
        matches!(self.style, Style::Swf { .. })
    }

    pub fn row_format(&self) -> RowFormat {
        let mut padding = None;
        self.for_each(|_, cells| {
            let extra = cells.unwrap_or_default().iter().skip(self.titles.len());
            let empty = extra.rev().take_while(|cell| cell.is_empty()).count();
            padding = Some(padding.unwrap_or(empty).min(empty));
        });
        RowFormat { has_quotes: matches!(self.style, Style::Delimited(_)), padding: padding.unwrap_or(0) }
    }

    /// Visits each row, with its line number. Skips blank rows, rules, comments and repeated headers.
    pub fn for_each(&self, mut visit: impl FnMut(usize, Result<&[&str], String>)) {
        let is_rule = |cells: &[&str]| cells.iter().all(|cell| cell.bytes().all(|byte| byte == b'-'));
        let mut emit = |line: usize, cells: Result<&[&str], String>| match cells {
            Ok(cells) if is_rule(cells) || self.are_titles(cells) => {}
            cells => visit(self.line + line, cells),
        };
        let lines = (1..).zip(self.body.lines()).filter(|(_, text)| !is_comment(text));
        match &self.style {
            Style::Delimited(delimiter) => self.for_each_record(*delimiter, emit),
            Style::Unquoted(separator) => lines.for_each(|(line, text)| {
                emit(line, Ok(&Vec::from_iter(text.split(separator.as_str()).map(str::trim))));
            }),
            Style::FixedWidth(widths) => lines.for_each(|(line, text)| {
                let problem =
                    || "its cells do not lie under their titles: export it with sacct --parsable2".into();
                emit(line, fixed_width_cells(text, widths).as_deref().ok_or_else(problem));
            }),
            Style::Spaced => {
                lines.for_each(|(line, text)| emit(line, Ok(&Vec::from_iter(text.split_whitespace()))))
            }
            Style::Swf { has_more_fields } => {
                lines.for_each(|(line, text)| emit(line, Ok(&swf_cells(text, *has_more_fields))));
            }
        }
    }

    /// Counts the comments that are as wide as rows. They may be rows: a spreadsheet's `#N/A`, or a job named `#42`.
    pub fn rows_in_comments(&self) -> usize {
        let width = |line: &str| match &self.style {
            Style::Delimited(delimiter) => line.split(char::from(*delimiter)).count(),
            Style::Unquoted(separator) => line.split(separator.as_str()).count(),
            _ => line.split_whitespace().count(),
        };
        self.body.lines().filter(|line| is_comment(line) && width(line) >= self.titles.len()).count()
    }

    fn for_each_record(&self, delimiter: u8, mut visit: impl FnMut(usize, Result<&[&str], String>)) {
        let (mut reader, mut record) = (reader(self.body, delimiter), csv::StringRecord::new());
        let mut has_short_rows = false;
        while reader.read_record(&mut record).unwrap_or(false) {
            // A record's own position is that of the blank lines and comments before it, so count back from its end.
            let breaks = record.as_slice().matches('\n').count();
            let has_newline = self.body.as_bytes()[..reader.position().byte() as usize].ends_with(b"\n")
                && !record.as_slice().ends_with('\n');
            let line = reader.position().line() as usize - breaks - usize::from(has_newline);
            let has_rows = |cell: &str| {
                cell.contains('\n')
                    && cell.bytes().filter(|byte| *byte == delimiter).count() + 1 >= self.titles.len()
            };
            let is_short = record.len() < self.titles.len() && !record.as_slice().trim().is_empty();
            if let Some(index) = record.iter().position(has_rows) {
                let column = index + 1;
                visit(line, Err(format!("column {column} opens a quote that swallows later rows: close it")));
            } else if is_short && !has_newline && !has_short_rows {
                // An export that was interrupted may end in the middle of a number.
                let column = record.len();
                visit(line, Err(format!("the file ends in column {column}: finish this row, or remove it")));
            } else {
                visit(line, Ok(&Vec::from_iter(record.iter().map(str::trim))));
            }
            has_short_rows |= is_short;
        }
    }

    fn are_titles(&self, cells: &[&str]) -> bool {
        cells.len() == self.titles.len()
            && cells.iter().zip(&self.titles).all(|(cell, title)| cell.eq_ignore_ascii_case(title))
    }
}

/// Detects the argument of `sacct --delimiter`: the only text between titles that are all letters and digits.
fn only_separator(titles: &str) -> Option<&str> {
    let mut separators = titles.trim_end().split(char::is_alphanumeric).filter(|text| !text.is_empty());
    let first = separators.next()?;
    let is_spreadsheet_delimiter = matches!(first.trim(), "" | "," | ";");
    (!is_spreadsheet_delimiter && separators.all(|separator| separator == first)).then_some(first.trim())
}

/// Splits an SWF line. A job's size is the processors that it was allocated, or else those that it requested.
fn swf_cells(line: &str, has_more_fields: bool) -> Vec<&str> {
    let fields = line.split(';').next().unwrap_or_default().split_whitespace();
    let mut cells: Vec<_> = fields.take(if has_more_fields { SWF.len() } else { usize::MAX }).collect();
    if let [_, _, _, _, allocated @ "-1", _, _, requested, ..] = &mut cells[..] {
        *allocated = if *requested == "-1" { "0" } else { *requested };
    }
    cells
}

/// Returns the width of each column, if the line is a rule of dashes such as `sacct` prints under its titles.
fn rule_widths(rule: &str) -> Option<Vec<usize>> {
    let is_rule =
        rule.starts_with('-') && rule.contains("- -") && rule.bytes().all(|byte| b"- ".contains(&byte));
    is_rule.then(|| rule.trim_end().split(' ').map(str::len).collect())
}

/// Splits a line into cells. Returns `None` if the cells do not line up with the dashes.
///
/// `sacct` pads by bytes. If the file was not saved as UTF-8, each of those bytes is now one character, so a line that
/// does not line up by bytes is measured by characters.
fn fixed_width_cells<'t>(line: &'t str, widths: &[usize]) -> Option<Vec<&'t str>> {
    let bytes = |rest: &str, count: usize| count.min(rest.len());
    let characters =
        |rest: &str, count| rest.char_indices().nth(count).map_or(rest.len(), |(offset, _)| offset);
    split_row(line, widths, bytes).or_else(|| split_row(line, widths, characters))
}

fn split_row<'t>(line: &'t str, widths: &[usize], length: fn(&str, usize) -> usize) -> Option<Vec<&'t str>> {
    let (mut rest, mut cells) = (line, Vec::new());
    for width in widths {
        let (mut cell, mut after) = rest.split_at_checked(length(rest, *width))?;
        // `sacct` truncates text to fit. A number or a time overflows instead, and shifts the cells after it.
        if cell.starts_with(|first: char| first.is_ascii_digit()) && !cell.contains(' ') {
            (cell, after) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
        }
        rest = if after.is_empty() { after } else { after.strip_prefix(' ')? };
        cells.push(cell.trim());
    }
    rest.trim().is_empty().then_some(cells)
}
