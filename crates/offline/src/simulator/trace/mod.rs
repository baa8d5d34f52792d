//! Traces of jobs. Each format is read as a `table`, whose `columns` are found by their titles.

mod alignment;
mod cells;
mod columns;
mod fixed_width;
mod sanity;
mod screening;
mod table;

use std::collections::BTreeMap;

use roadstead_model::cluster::Key;
use roadstead_model::messages::{counted, cut};
use roadstead_model::text;

use self::alignment::Alignment;
use self::cells::{CUT_SHORT, Cells};
use self::columns::{Column, Layout};
pub use self::sanity::doubt;
use self::screening::{Ids, Screen, UNFINISHED};
use self::table::Table;
use super::scenario::{Source, Trace};
use super::span::{LONGEST, MINUTE, SECOND};

/// Times are in milliseconds.
pub struct Row {
    pub submitted: i64,
    pub duration: i64,
    pub time_limit: Option<i64>,
    pub pods: u32,
    pub queue: Key,
    pub priority: Option<i32>,
}

pub struct Reading {
    pub rows: Vec<Row>,
    /// Each names its line, and its column.
    pub unreadable: Vec<String>,
    /// What was read from which column, and how many rows were left out.
    pub note: String,
}

/// Why a row is not a job.
enum Reject {
    /// It is sound, and is one of those described so.
    Aside(&'static str),
    Unreadable(String),
}

/// Gives the LocalQueue for a value of the queue column.
type Router<'a> = &'a dyn Fn(Option<&str>) -> Option<Key>;

pub fn read(
    name: &str,
    bytes: Vec<u8>,
    (source, trace): (&Source, &Trace),
    route: Router,
) -> Result<Reading, String> {
    let text = text::decode(&bytes).map_err(|problem| format!("{name}: {problem}"))?;
    drop(bytes);
    let text = if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text };
    let table = Table::find(&text, |titles| columns::is_header(titles, &trace.columns))
        .ok_or_else(|| format!("{name}: {}", columns::no_header(&text, &trace.columns)))?;
    let layout =
        Layout::new(&table, source, trace).map_err(|problem| format!("{name}:{}: {problem}", table.line))?;
    if layout.queue.is_none() && route(None).is_none() {
        return Err(format!(
            "{name}:{}: no column names a queue: set columns.queue, or a queue for all its jobs",
            table.line
        ));
    }
    let cells = Cells {
        unit: trace.unit.map_or(SECOND, |unit| unit.0),
        has_decimal_commas: table.has_decimal_commas(),
    };
    let (mut rows, mut unreadable, mut aside) = (Vec::new(), Vec::new(), BTreeMap::<_, usize>::new());
    let alignment = Alignment::new(&table.titles, layout.used(), table.raggedness());
    let mut screen = Screen::new(&layout, &ids(&table, &layout, &alignment));
    table.for_each(|line, row| {
        let row = row.and_then(|row| alignment.align(row)).map_err(Reject::Unreadable);
        match row.and_then(|row| {
            Reader { row: &row, layout: &layout, cells: &cells, trace }.job(&mut screen, route)
        }) {
            Ok(job) => rows.push(job),
            Err(Reject::Aside(which)) => *aside.entry(which).or_default() += 1,
            Err(Reject::Unreadable(problem)) => unreadable.push(format!("{name}:{line}: {problem}")),
        }
    });
    aside.extend([("that cannot be read", unreadable.len()), ("beginning with #", table.rows_in_comments())]);
    let file = name.rsplit('/').next().unwrap_or(name);
    let note = format!("{file} has {}: {}", counted(rows.len(), "job"), describe(&table, &layout, &aside));
    Ok(Reading { note, rows, unreadable })
}

fn ids(table: &Table, layout: &Layout, alignment: &Alignment) -> Ids {
    let mut ids = Ids::default();
    if let Some(column) = &layout.id {
        table.for_each(|_, row| {
            let row = row.and_then(|row| alignment.align(row)).unwrap_or_default();
            row.get(column.index).inspect(|id| ids.add(id));
        });
    }
    ids
}

/// Says what was read from which column, and how many rows of each sort were left out.
fn describe(table: &Table, layout: &Layout, aside: &BTreeMap<&str, usize>) -> String {
    let unused = Some(layout.unused(&table.titles)).filter(|titles| !titles.is_empty());
    let unused = unused.map(|titles| format!("Not read: {titles}."));
    let left_out = aside.iter().filter(|(_, count)| **count > 0);
    let left_out = left_out.map(|(which, count)| format!("Left out: {} {which}.", counted(*count, "row")));
    let steps = "With no JobID, steps of jobs count as jobs, unless sacct was given --allocations.";
    let steps = layout.may_take_steps_for_jobs().then(|| steps.into());
    let sentences = [format!("{}.", layout.summary())].into_iter().chain(unused).chain(left_out).chain(steps);
    Vec::from_iter(sentences).join(" ")
}

struct Reader<'a> {
    row: &'a [&'a str],
    layout: &'a Layout,
    cells: &'a Cells,
    trace: &'a Trace,
}

impl Reader<'_> {
    fn job(&self, screen: &mut Screen, route: Router) -> Result<Row, Reject> {
        let Layout { submit, id, time_limit, priority, .. } = self.layout;
        if let Some(which) = screen.set_aside(self.row) {
            return Err(Reject::Aside(which));
        }
        let duration = self.duration()?;
        if duration == 0 && self.text(&self.layout.state).is_some_and(|it| it.starts_with("CANCEL")) {
            return Err(Reject::Aside(UNFINISHED));
        }
        if let Some(id) = id {
            self.read(id, |text| if screen.is_cut_short(text) { Err(CUT_SHORT) } else { Ok(()) })?;
        }
        if self.row.get(submit.index).copied().is_some_and(cells::says_never) {
            return Err(Reject::Aside("with no time of submission"));
        }
        let pods = self.pods()?;
        Ok(Row {
            submitted: self.read(submit, |text| self.cells.time(text))?,
            duration,
            time_limit: time_limit.as_ref().map(|it| self.time_limit(it)).transpose()?.flatten(),
            pods,
            queue: self.queue(route)?,
            priority: priority.as_ref().map(|it| self.read(it, |text| self.cells.whole(text))).transpose()?,
        })
    }

    fn pods(&self) -> Result<u32, Reject> {
        let count = match &self.layout.pods {
            Some(column) if column.lists_devices() => self.read(column, |text| self.cells.gpus(text))?,
            Some(column) => self.read(column, |text| self.cells.count(text, self.layout.counted))?,
            None => 1,
        };
        Some(count).filter(|count| *count > 0).ok_or(Reject::Aside("for jobs of size 0"))
    }

    fn queue(&self, route: Router) -> Result<Key, Reject> {
        let Some(column) = &self.layout.queue else {
            return route(None).ok_or(Reject::Aside("with no queue"));
        };
        self.read(column, |text| {
            if text.ends_with('+') && !self.trace.queues.contains_key(text) {
                return Err(CUT_SHORT);
            }
            route(Some(text))
                .ok_or("which is no LocalQueue: list it under trace.queues, or set a queue for all such jobs")
        })
    }

    fn duration(&self) -> Result<i64, Reject> {
        let Layout { duration, start, end, .. } = self.layout;
        let is_unset = |column| {
            self.text(column).is_some_and(|it| cells::says_never(it) || it.is_empty() && duration.is_none())
        };
        if is_unset(start) || is_unset(duration) || is_unset(end) {
            return Err(Reject::Aside(UNFINISHED));
        }
        match (duration, start.as_ref().zip(end.as_ref())) {
            (Some(column), _) => self.read(column, |text| self.cells.span(text)),
            (None, Some((start, end))) => {
                let started = self.read(start, |text| self.cells.time(text))?;
                let length = |text: &str| {
                    Some(self.cells.time(text)? - started)
                        .filter(|it| (0..=LONGEST).contains(it))
                        .ok_or("which is before its start")
                };
                self.read(end, length)
            }
            (None, None) => Err(Reject::Aside("with no duration")),
        }
    }

    fn time_limit(&self, column: &Column) -> Result<Option<i64>, Reject> {
        let cells =
            Cells { unit: if column.is_in_minutes() { MINUTE } else { self.cells.unit }, ..*self.cells };
        self.read(column, |text| {
            if cells::says_unlimited(text) {
                Ok(None)
            } else {
                // At its default width, `sacct` cuts the seconds off a limit of ten days or more.
                Ok(Some(cells.span(text.strip_suffix(":+").unwrap_or(text))?).filter(|it| *it > 0))
            }
        })
    }

    fn text(&self, column: &Option<Column>) -> Option<&str> {
        self.row.get(column.as_ref()?.index).copied()
    }

    fn read<T>(&self, column: &Column, parse: impl Fn(&str) -> Result<T, &'static str>) -> Result<T, Reject> {
        let text = self.row.get(column.index).copied().unwrap_or_default();
        parse(text).map_err(|problem| {
            let found = if text.is_empty() { "nothing".into() } else { format!("{:?}", cut(text, 60)) };
            Reject::Unreadable(format!(
                "column {} ({}) has {found}, {problem}",
                column.index + 1,
                column.title
            ))
        })
    }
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
            read("trace", text.into(), (&Source::default(), &trace), &|_| Some(Key::global("q")))
                .map(|it| it.rows.len())
        };
        assert_eq!(samples.map(rows), [Ok(2), Ok(1), Ok(1), Ok(1)]);
        proptest::proptest!(|(text in roadstead_model::fuzz::damaged(&samples))| drop(rows(&text)));
    }
}
