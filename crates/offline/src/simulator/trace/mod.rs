//! Reads job traces: CSV, `sacct` output or SWF. Each is split into a `table`, whose `columns` are found by title.

mod alignment;
mod cells;
mod columns;
mod row_filter;
mod table;

use std::collections::BTreeMap;
use std::ops::Range;

use roadstead_engine::Name;
use roadstead_model::cluster::Key;
use roadstead_model::messages::{counted, truncate};
use roadstead_model::text;

use self::alignment::Alignment;
use self::cells::{CellParser, TRUNCATED};
use self::columns::{Column, Layout, normalize};
use self::row_filter::{IdStyle, RowFilter, UNFINISHED};
use self::table::Table;
use super::scenario::{Source, Trace};
use super::span::{DAY, MAX_SPAN, MINUTE, SECOND, format_span};

/// Times are in milliseconds.
pub struct Row {
    pub submitted: i64,
    pub duration: i64,
    pub time_limit: Option<i64>,
    pub pods: u32,
    pub queue: Key,
    pub priority: Option<i32>,
    pub user: Option<Name>,
}

pub struct ParsedTrace {
    pub rows: Vec<Row>,
    /// An error for each unreadable row, with its line and column.
    pub unreadable: Vec<String>,
    /// Says what was read from which column, and how many rows were left out.
    pub note: String,
}

/// Why a row is not a job.
enum Reject {
    /// The row is valid, but is left out. The text describes such rows in the summary.
    Skipped(&'static str),
    Unreadable(String),
}

/// Returns the LocalQueue for a value of the queue column.
type Router<'a> = &'a dyn Fn(Option<&str>) -> Option<Key>;

pub fn read(
    name: &str,
    bytes: Vec<u8>,
    source: &Source,
    trace: &Trace,
    route: Router,
) -> Result<ParsedTrace, String> {
    let text = text::decode(&bytes).map_err(|problem| format!("{name}: {problem}"))?;
    drop(bytes);
    // The readers below expect `\n`. Windows ends lines with `\r\n`, and Excel on a Mac with `\r`.
    let text = if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text };
    let table = Table::find(&text, |titles| columns::is_header(titles, &trace.columns))
        .ok_or_else(|| format!("{name}: {}", columns::missing_header_error(&text, &trace.columns)))?;
    let layout =
        Layout::new(&table, source, trace).map_err(|problem| format!("{name}:{}: {problem}", table.line))?;
    if layout.queue.is_none() && route(None).is_none() {
        let problem = "no column names a queue: set columns.queue, or a queue for all its jobs";
        return Err(format!("{name}:{}: {problem}", table.line));
    }
    let unit = trace.unit.map_or(SECOND, |unit| unit.0);
    let cells = CellParser { unit, has_decimal_commas: table.has_decimal_commas() };
    let (mut rows, mut unreadable, mut skipped) = (Vec::new(), Vec::new(), BTreeMap::<_, usize>::new());
    let alignment = Alignment::new(&table.titles, layout.used(), table.row_format());
    let mut filter = RowFilter::new(&layout, &id_style(&table, &layout, &alignment));
    table.for_each(|line, row| {
        let row = row.and_then(|row| alignment.align(row)).map_err(Reject::Unreadable);
        let job = row.and_then(|row| {
            RowReader { row: &row, layout: &layout, cells: &cells, trace }.job(&mut filter, route)
        });
        match job {
            Ok(job) => rows.push(job),
            Err(Reject::Skipped(reason)) => *skipped.entry(reason).or_default() += 1,
            Err(Reject::Unreadable(problem)) => unreadable.push(format!("{name}:{line}: {problem}")),
        }
    });
    skipped.insert("that cannot be read", unreadable.len());
    skipped.insert("beginning with #", table.rows_in_comments());
    let file = name.rsplit('/').next().unwrap_or(name);
    let note = format!("{file} has {}: {}", counted(rows.len(), "job"), describe(&table, &layout, &skipped));
    Ok(ParsedTrace { note, rows, unreadable })
}

fn id_style(table: &Table, layout: &Layout, alignment: &Alignment) -> IdStyle {
    let mut id_style = IdStyle::default();
    if let Some(column) = &layout.id {
        table.for_each(|_, row| {
            let row = row.and_then(|row| alignment.align(row)).unwrap_or_default();
            row.get(column.index).inspect(|id| id_style.add(id));
        });
    }
    id_style
}

/// Summarises what was read from which column, and how many rows were left out for each reason.
fn describe(table: &Table, layout: &Layout, skipped: &BTreeMap<&str, usize>) -> String {
    let unused = Some(layout.unused(&table.titles)).filter(|titles| !titles.is_empty());
    let unused = unused.map(|titles| format!("Not read: {titles}."));
    let left_out = skipped.iter().filter(|(_, count)| **count > 0);
    let left_out = left_out.map(|(reason, count)| format!("Left out: {} {reason}.", counted(*count, "row")));
    let steps = "With no JobID, steps of jobs count as jobs, unless sacct was given --allocations.";
    let steps = layout.may_include_steps().then(|| steps.into());
    let sentences = [format!("{}.", layout.summary())].into_iter().chain(unused).chain(left_out).chain(steps);
    Vec::from_iter(sentences).join(" ")
}

struct RowReader<'a> {
    row: &'a [&'a str],
    layout: &'a Layout,
    cells: &'a CellParser,
    trace: &'a Trace,
}

impl RowReader<'_> {
    fn job(&self, filter: &mut RowFilter, route: Router) -> Result<Row, Reject> {
        let Layout { submit, id, time_limit, priority, .. } = self.layout;
        if let Some(reason) = filter.skip_reason(self.row) {
            return Err(Reject::Skipped(reason));
        }
        let duration = self.duration()?;
        if duration == 0 && self.text(&self.layout.state).is_some_and(|state| state.starts_with("CANCEL")) {
            return Err(Reject::Skipped(UNFINISHED));
        }
        if let Some(id) = id {
            self.read(id, |text| if filter.is_truncated(text) { Err(TRUNCATED) } else { Ok(()) })?;
        }
        if self.row.get(submit.index).copied().is_some_and(cells::is_never) {
            return Err(Reject::Skipped("with no time of submission"));
        }
        let pods = self.pods()?;
        let submitted = self.read(submit, |text| self.cells.time(text))?;
        let time_limit = time_limit.as_ref().map(|column| self.time_limit(column)).transpose()?.flatten();
        let queue = self.queue(route)?;
        let priority = priority.as_ref().map(|column| self.read(column, |text| self.cells.whole(text)));
        let user = self.text(&self.layout.user).filter(|user| !user.is_empty()).map(Name::from);
        Ok(Row { submitted, duration, time_limit, pods, queue, user, priority: priority.transpose()? })
    }

    fn pods(&self) -> Result<u32, Reject> {
        let count = match &self.layout.pods {
            // `AllocGRES` is Slurm's list of a job's devices from before it had `AllocTRES`.
            Some(column) if normalize(&column.title) == "allocgres" => {
                self.read(column, |text| self.cells.gpus(text))?
            }
            Some(column) => self.read(column, |text| self.cells.count(text, self.layout.tres_entry))?,
            None => 1,
        };
        Some(count).filter(|count| *count > 0).ok_or(Reject::Skipped("for jobs of size 0"))
    }

    fn queue(&self, route: Router) -> Result<Key, Reject> {
        let Some(column) = &self.layout.queue else {
            return route(None).ok_or(Reject::Skipped("with no queue"));
        };
        self.read(column, |text| {
            if text.ends_with('+') && !self.trace.queues.contains_key(text) {
                return Err(TRUNCATED);
            }
            route(Some(text)).ok_or(
                "which is not a LocalQueue: list it under trace.queues, or set a queue for all such jobs",
            )
        })
    }

    fn duration(&self) -> Result<i64, Reject> {
        let Layout { duration, start, end, .. } = self.layout;
        let is_unset = |column| {
            self.text(column)
                .is_some_and(|text| cells::is_never(text) || text.is_empty() && duration.is_none())
        };
        if is_unset(start) || is_unset(duration) || is_unset(end) {
            return Err(Reject::Skipped(UNFINISHED));
        }
        match (duration, start.as_ref().zip(end.as_ref())) {
            (Some(column), _) => self.read(column, |text| self.cells.span(text)),
            (None, Some((start, end))) => {
                let started = self.read(start, |text| self.cells.time(text))?;
                self.read(end, |text| match self.cells.time(text)? - started {
                    length @ 0..=MAX_SPAN => Ok(length),
                    _ => Err("which is before its start"),
                })
            }
            (None, None) => Err(Reject::Skipped("with no duration")),
        }
    }

    fn time_limit(&self, column: &Column) -> Result<Option<i64>, Reject> {
        let unit = if normalize(&column.title) == "timelimitraw" { MINUTE } else { self.cells.unit };
        let cells = CellParser { unit, ..*self.cells };
        self.read(column, |text| {
            if cells::is_unlimited(text) {
                Ok(None)
            } else {
                // At its default width, `sacct` cuts the seconds off a limit of ten days or more.
                Ok(Some(cells.span(text.strip_suffix(":+").unwrap_or(text))?).filter(|limit| *limit > 0))
            }
        })
    }

    fn text(&self, column: &Option<Column>) -> Option<&str> {
        self.row.get(column.as_ref()?.index).copied()
    }

    fn read<T>(&self, column: &Column, parse: impl Fn(&str) -> Result<T, &'static str>) -> Result<T, Reject> {
        let text = self.row.get(column.index).copied().unwrap_or_default();
        parse(text).map_err(|problem| {
            let found = if text.is_empty() { "nothing".into() } else { format!("{:?}", truncate(text, 60)) };
            let Column { index, title } = column;
            Reject::Unreadable(format!("column {} ({title}) has {found}, {problem}", index + 1))
        })
    }
}

/// A spreadsheet's serial numbers for the days from 1995 to 2063, when they are read as seconds.
const SERIAL_DATES: Range<i64> = 34_700 * SECOND..59_900 * SECOND;

/// Warns of submission times that are valid one by one, but look wrong together.
pub fn check_times(rows: &[Row]) -> Option<String> {
    let mut times: Vec<_> = rows.iter().map(|row| row.submitted).collect();
    times.sort_unstable();
    let (first, last) = (*times.first()?, *times.last()?);
    let has_fractions = times.iter().any(|time| time % SECOND != 0);
    if SERIAL_DATES.contains(&first) && last - first < 1000 * SECOND && has_fractions {
        let advice = "if they are a spreadsheet's days, save them as dates such as 2026-06-01 12:00:00";
        return Some(format!("its times of submission are read as seconds: {advice}"));
    }
    // A single time of 0 among dates would stretch the simulation over decades.
    let (gap, before) = times.windows(2).map(|pair| pair[1] - pair[0]).zip(1..).max()?;
    (gap > 30 * DAY && gap / 10 > last - first - gap).then(|| {
        let (gap, before) = (format_span(gap), counted(before, "job"));
        format!("nothing is submitted for {gap} after the earliest {before}: check those times")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_traces_are_read_or_refused() {
        let samples = [
            "submit_time,duration,pods\n2026-01-02 03:04:05,1h30m,2\n2026-01-02T04:00:00Z,90,1\n",
            "JobID|Submit|Elapsed|Timelimit|AllocTRES|State\n7|2026-01-02T03:04:05|1-02:03:04|UNLIMITED|cpu=4,gres/gpu=2,node=1|COMPLETED\n",
            "             Submit    Elapsed NNodes \n------------------- ---------- ------ \n2026-01-02T03:04:05   00:10:00      2 \n",
            "; Version: 2.2\n1 0 5 100 4 -1 -1 4 200 -1 1 1 1 1 1 1 -1 -1\n",
        ];
        let trace = serde_json::from_str(r#"{"file": "trace"}"#).unwrap();
        let rows = |text: &str| {
            let trace = read("trace", text.into(), &Source::default(), &trace, &|_| Some(Key::global("q")));
            trace.map(|trace| trace.rows.len())
        };
        assert_eq!(samples.map(rows), [Ok(2), Ok(1), Ok(1), Ok(1)]);
        proptest::proptest!(|(text in roadstead_model::fuzz::damaged(&samples))| drop(rows(&text)));
    }
}
