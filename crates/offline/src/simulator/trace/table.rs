//! The rows and cells of a trace, however they are set apart.

use super::alignment::Raggedness;
use super::fixed_width;

/// How many lines may come before the titles.
const MOST_BEFORE_TITLES: usize = 200;
/// Those of spreadsheets, which quote any cell that has one in it.
const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];

/// The fields of the Standard Workload Format. Its queues are the machine's, so a group stands for a team.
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
    /// That of the titles, from 1.
    pub line: usize,
    style: Style,
    /// What follows them.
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
    let mut draft = csv::ReaderBuilder::new();
    draft.delimiter(delimiter).has_headers(false).flexible(true).comment(Some(b'#'));
    draft.from_reader(text.as_bytes())
}

impl<'t> Table<'t> {
    /// Titles in a comment count only if there are no others.
    pub fn find(text: &'t str, is_header: impl Fn(&[String]) -> bool) -> Option<Self> {
        let is_remark = |line: &&str| line.trim().is_empty() || line.trim_start().starts_with([';', '#']);
        let fields: Vec<_> =
            text.lines().find(|line| !is_remark(line))?.split_whitespace().take(SWF.len() + 1).collect();
        let is_number = |field: &&&str| field.parse::<f64>().is_ok();
        if fields.iter().filter(is_number).count() > SWF.len() * 3 / 4 {
            return Some(Self {
                titles: SWF.map(String::from).into(),
                line: 0,
                style: Style::Swf { has_more_fields: fields.len() > SWF.len() },
                body: text,
            });
        }
        [false, true].into_iter().find_map(|in_comment| {
            let mut rest = text;
            (1..=MOST_BEFORE_TITLES).find_map(|line| {
                let first;
                (first, rest) = rest.split_once('\n').unwrap_or((rest, ""));
                (is_comment(first) == in_comment).then_some(())?;
                Self::under(first.trim_start_matches('#'), line, rest).find(|table| is_header(&table.titles))
            })
        })
    }

    /// Each way in which this line might be titles.
    fn under(first: &str, line: usize, body: &'t str) -> impl Iterator<Item = Self> {
        let delimited =
            DELIMITERS.into_iter().filter(|it| first.as_bytes().contains(it)).filter_map(move |delimiter| {
                let titles = reader(first, delimiter)
                    .records()
                    .next()?
                    .ok()?
                    .iter()
                    .map(|it| it.trim().into())
                    .collect();
                Some(Self { titles, line, style: Style::Delimited(delimiter), body })
            });
        let separator = only_separator(first).or(first.contains('|').then_some("|"));
        let unquoted = separator.map(|separator| {
            let titles = first.split(separator).map(|it| it.trim().into()).collect();
            Self { titles, line, style: Style::Unquoted(separator.into()), body }
        });
        let (rule, below) = body.split_once('\n').unwrap_or((body, ""));
        let ruled = fixed_width::widths(rule).and_then(|widths| {
            let titles = fixed_width::cells(first, &widths)?.into_iter().map(String::from).collect();
            Some(Self { titles, line: line + 1, style: Style::FixedWidth(widths), body: below })
        });
        let titles: Vec<_> = first.split_whitespace().map(String::from).collect();
        // A sentence is not a line of titles, whichever words it has.
        let is_matched =
            !first.contains([',', ';', '\t', '|']) && rule.split_whitespace().count() == titles.len();
        ruled.into_iter().chain(unquoted).chain(delimited).chain(is_matched.then_some(Self {
            titles,
            line,
            style: Style::Spaced,
            body,
        }))
    }

    pub fn has_decimal_commas(&self) -> bool {
        !matches!(self.style, Style::Delimited(b','))
    }

    pub fn is_swf(&self) -> bool {
        matches!(self.style, Style::Swf { .. })
    }

    pub fn raggedness(&self) -> Raggedness {
        let mut padding = None;
        self.for_each(|_, cells| {
            let extra = cells.unwrap_or_default().iter().skip(self.titles.len());
            let empty = extra.rev().take_while(|cell| cell.is_empty()).count();
            padding = Some(padding.unwrap_or(empty).min(empty));
        });
        Raggedness { has_quotes: matches!(self.style, Style::Delimited(_)), padding: padding.unwrap_or(0) }
    }

    /// Visits each row, with its line. Blank rows, comments and repeated titles are not rows.
    pub fn for_each(&self, mut visit: impl FnMut(usize, Result<&[&str], String>)) {
        let mut screen = |line: usize, cells: Result<&[&str], String>| match cells {
            Ok(cells)
                if cells.iter().all(|cell| cell.bytes().all(|byte| byte == b'-'))
                    || self.are_titles(cells) => {}
            cells => visit(self.line + line, cells),
        };
        let lines = (1..).zip(self.body.lines()).filter(|(_, text)| !is_comment(text));
        match &self.style {
            Style::Delimited(delimiter) => self.for_each_record(*delimiter, screen),
            Style::Unquoted(separator) => lines.for_each(|(line, text)| {
                screen(line, Ok(&Vec::from_iter(text.split(separator.as_str()).map(str::trim))));
            }),
            Style::FixedWidth(widths) => lines.for_each(|(line, text)| {
                let problem =
                    || "its cells do not lie under their titles: export it with sacct --parsable2".into();
                screen(line, fixed_width::cells(text, widths).as_deref().ok_or_else(problem));
            }),
            Style::Spaced => {
                lines.for_each(|(line, text)| screen(line, Ok(&Vec::from_iter(text.split_whitespace()))))
            }
            Style::Swf { has_more_fields } => {
                lines.for_each(|(line, text)| screen(line, Ok(&swf_cells(text, *has_more_fields))));
            }
        }
    }

    /// Comments that are as wide as rows may be rows: a spreadsheet's `#N/A`, or a job named `#42`.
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
            // A record's own position is that of any blank lines and comments before it.
            let breaks = record.as_slice().matches('\n').count();
            let has_end = self.body.as_bytes()[..reader.position().byte() as usize].ends_with(b"\n")
                && !record.as_slice().ends_with('\n');
            let line = reader.position().line() as usize - breaks - usize::from(has_end);
            let has_rows = |cell: &str| {
                cell.contains('\n')
                    && cell.bytes().filter(|it| *it == delimiter).count() + 1 >= self.titles.len()
            };
            let is_short = record.len() < self.titles.len() && !record.as_slice().trim().is_empty();
            match record.iter().position(has_rows) {
                Some(index) => visit(
                    line,
                    Err(format!("column {} opens a quote that swallows later rows: close it", index + 1)),
                ),
                // An export that was interrupted may end in the middle of a number.
                None if is_short && !has_end && !has_short_rows => visit(
                    line,
                    Err(format!("the file ends in column {}: finish this row, or remove it", record.len())),
                ),
                None => visit(line, Ok(&Vec::from_iter(record.iter().map(str::trim)))),
            }
            has_short_rows |= is_short;
        }
    }

    fn are_titles(&self, cells: &[&str]) -> bool {
        cells.len() == self.titles.len()
            && cells.iter().zip(&self.titles).all(|(cell, title)| cell.eq_ignore_ascii_case(title))
    }
}

/// What `sacct --delimiter` was given: the only text between titles that are all letters and digits.
fn only_separator(titles: &str) -> Option<&str> {
    let mut separators = titles.trim_end().split(char::is_alphanumeric).filter(|it| !it.is_empty());
    let first = separators.next()?;
    let is_a_spreadsheets = matches!(first.trim(), "" | "," | ";");
    (!is_a_spreadsheets && separators.all(|it| it == first)).then_some(first.trim())
}

/// A job's size is the processors that it was given, or else those that it asked for.
fn swf_cells(line: &str, has_more_fields: bool) -> Vec<&str> {
    let fields = line.split(';').next().unwrap_or_default().split_whitespace();
    let mut cells: Vec<_> = fields.take(if has_more_fields { SWF.len() } else { usize::MAX }).collect();
    if let [_, _, _, _, given @ "-1", _, _, asked, ..] = &mut cells[..] {
        *given = if *asked == "-1" { "0" } else { *asked };
    }
    cells
}
