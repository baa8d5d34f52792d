//! The rows and cells of a trace, however they are set apart.

use std::ops::Range;

/// How many lines may come before the titles.
const MOST_BEFORE_TITLES: usize = 200;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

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
    /// As `sacct` prints by default, with a rule of dashes under the titles. The ranges count characters.
    Ruled(Vec<Range<usize>>),
    Spaced,
    Swf,
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with('#')
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    // Slurm quotes nothing, and the name of a job may begin with a quote.
    let mut builder = csv::ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .quoting(delimiter != b'|')
        .comment(Some(b'#'));
    builder.from_reader(text.as_bytes())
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
                style: Style::Swf,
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
        let (rule, below) = body.split_once('\n').unwrap_or((body, ""));
        let ruled = ruled_columns(rule).map(|columns| {
            let titles = cut_at(first, &columns).into_iter().map(String::from).collect();
            Self { titles, line: line + 1, style: Style::Ruled(columns), body: below }
        });
        let titles: Vec<_> = first.split_whitespace().map(String::from).collect();
        // A sentence is not a line of titles, whichever words it has.
        let is_matched =
            !first.contains(DELIMITERS.map(char::from)) && rule.split_whitespace().count() == titles.len();
        ruled.into_iter().chain(delimited).chain(is_matched.then_some(Self {
            titles,
            line,
            style: Style::Spaced,
            body,
        }))
    }

    pub fn has_decimal_commas(&self) -> bool {
        !matches!(self.style, Style::Delimited(b','))
    }

    /// Visits each row, with its line. Blank rows, comments and repeated titles are not rows.
    pub fn for_each(&self, mut visit: impl FnMut(usize, Result<&[&str], String>)) {
        let mut screen = |line: usize, cells: Result<&[&str], String>| match cells {
            Ok(cells)
                if cells.iter().all(|cell| cell.bytes().all(|byte| byte == b'-'))
                    || self.are_titles(cells) => {}
            cells => visit(self.line + line, cells.and_then(|cells| self.aligned(cells))),
        };
        let lines = (1..).zip(self.body.lines()).filter(|(_, text)| !is_comment(text));
        match &self.style {
            Style::Delimited(delimiter) => self.for_each_record(*delimiter, screen),
            Style::Ruled(columns) => lines.for_each(|(line, text)| screen(line, Ok(&cut_at(text, columns)))),
            Style::Spaced => {
                lines.for_each(|(line, text)| screen(line, Ok(&Vec::from_iter(text.split_whitespace()))))
            }
            Style::Swf => lines.for_each(|(line, text)| screen(line, Ok(&swf_cells(text)))),
        }
    }

    /// Comments that are as wide as rows may be rows: a spreadsheet's `#N/A`, or a job named `#42`.
    pub fn rows_in_comments(&self) -> usize {
        let width = |line: &str| match self.style {
            Style::Delimited(delimiter) => line.split(char::from(delimiter)).count(),
            _ => line.split_whitespace().count(),
        };
        self.body.lines().filter(|line| is_comment(line) && width(line) >= self.titles.len()).count()
    }

    fn for_each_record(&self, delimiter: u8, mut visit: impl FnMut(usize, Result<&[&str], String>)) {
        let (mut reader, mut record) = (reader(self.body, delimiter), csv::StringRecord::new());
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
            match record.iter().position(has_rows) {
                Some(index) => visit(
                    line,
                    Err(format!("column {} opens a quote that swallows later rows: close it", index + 1)),
                ),
                None => visit(line, Ok(&Vec::from_iter(record.iter().map(str::trim)))),
            }
        }
    }

    fn are_titles(&self, cells: &[&str]) -> bool {
        cells.len() == self.titles.len()
            && cells.iter().zip(&self.titles).all(|(cell, title)| cell.eq_ignore_ascii_case(title))
    }

    /// A row of another length may have its cells under the wrong titles.
    fn aligned<'c>(&self, cells: &'c [&'c str]) -> Result<&'c [&'c str], String> {
        let expected = self.titles.len();
        match cells.iter().skip(expected).position(|cell| !cell.is_empty()) {
            Some(extra) => Err(format!(
                "column {} has no title: quote any cell that has the separator in it",
                expected + extra + 1
            )),
            None if cells.len() < expected && matches!(self.style, Style::Spaced | Style::Swf) => {
                Err(format!(
                    "column {} ({}) is missing: a row has {expected}",
                    cells.len() + 1,
                    self.titles[cells.len()]
                ))
            }
            None => Ok(cells),
        }
    }
}

fn ruled_columns(rule: &str) -> Option<Vec<Range<usize>>> {
    (rule.contains("- -") && rule.bytes().all(|byte| b"- ".contains(&byte))).then_some(())?;
    let column = |start: &mut usize, dashes: &str| {
        Some(*start..*start + dashes.len()).inspect(|it| *start = it.end + 1)
    };
    Some(rule.split(' ').scan(0, column).filter(|range| !range.is_empty()).collect())
}

fn cut_at<'t>(line: &'t str, columns: &[Range<usize>]) -> Vec<&'t str> {
    let offsets: Vec<_> = line.char_indices().map(|(offset, _)| offset).collect();
    let offset = |character: usize| offsets.get(character).copied().unwrap_or(line.len());
    columns.iter().map(|range| line[offset(range.start)..offset(range.end)].trim()).collect()
}

/// A job's size is the processors that it was given, or else those that it asked for.
fn swf_cells(line: &str) -> Vec<&str> {
    let mut cells: Vec<_> = line.split(';').next().unwrap_or_default().split_whitespace().collect();
    if let [_, _, _, _, given @ "-1", _, _, asked, ..] = &mut cells[..] {
        *given = if *asked == "-1" { "0" } else { *asked };
    }
    cells
}
