//! Finds the meaning of each column from its title. Only a title's letters and digits count, and case is ignored.

use std::collections::BTreeSet;

use roadstead_model::messages::truncate;
use roadstead_model::spelling::suggestion;

use super::table::Table;
use crate::simulator::scenario::{Columns, Source, Trace};

/// The usual titles of each column, in order of preference.
const SUBMIT: &str =
    "submit submittime submitted submittedtime submittedat submissiontime arrival arrivaltime";
const DURATION: &str = "duration runtime elapsedraw elapsed durationseconds runtimeseconds";
const START: &str = "start starttime started startedat";
const END: &str = "end endtime ended endedat finishtime finished";
const TIME_LIMIT: &str = "timelimit timelimitraw limit wallclockreq requestedtime reqtime walltimereq";
const QUEUE: &str = "localqueue queue team tenant account project vc group user partition";
const PODS: &str = "pods size";
const GPUS: &str = "gpus gpu numgpu numgpus gpunum gpucount ngpus gpusreq alloctres reqtres allocgres";
const CPUS: &str = "cpus cpu numcpus cpucount ncpus alloccpus reqcpus processors processorsreq procs cores alloctres reqtres";
const NODES: &str = "nodes numnodes nodecount nnodes allocnodes reqnodes nodesreq alloctres reqtres";

pub struct Column {
    pub index: usize,
    pub title: String,
}

pub struct Layout {
    pub submit: Column,
    pub duration: Option<Column>,
    pub start: Option<Column>,
    pub end: Option<Column>,
    pub pods: Option<Column>,
    /// The entry to count, if the column of pods holds TRES lists.
    pub tres_entry: &'static str,
    pub queue: Option<Column>,
    pub time_limit: Option<Column>,
    pub priority: Option<Column>,
    pub user: Option<Column>,
    pub id: Option<Column>,
    pub state: Option<Column>,
    /// A column that Slurm leaves empty for job steps. It is used only if there is no ID column.
    pub blank_for_steps: Option<Column>,
    /// Whether the header is that of `sacct`.
    pub is_sacct: bool,
    pub is_swf: bool,
}

pub fn normalize(title: &str) -> String {
    title.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn join_titles<'a>(titles: impl Iterator<Item = &'a String>) -> String {
    let titles: Vec<_> = titles.filter(|title| !title.is_empty()).map(String::as_str).collect();
    truncate(&titles.join(", "), 300).to_string()
}

fn find(titles: &[String], named: Option<&String>, usual: &str) -> Option<Column> {
    let plain_titles: Vec<_> = titles.iter().map(|title| normalize(title)).collect();
    let position = |name: &str| plain_titles.iter().position(|title| title == name && !name.is_empty());
    let index =
        named.map_or_else(|| usual.split(' ').find_map(position), |name| position(&normalize(name)))?;
    Some(Column { index, title: titles[index].trim_start_matches(['#', ' ']).into() })
}

pub fn is_header(titles: &[String], named: &Columns) -> bool {
    let is_numeric = |title: &String| title.parse::<f64>().is_ok();
    let has = |name: &Option<String>, usual| {
        find(titles, name.as_ref(), usual).or_else(|| find(titles, None, usual)).is_some()
    };
    let known = [
        has(&named.submit, SUBMIT),
        has(&named.duration, DURATION),
        has(&named.start, START),
        has(&named.end, END),
    ];
    let sizes = [PODS, GPUS, CPUS, NODES].into_iter().any(|usual| has(&named.pods, usual));
    known.into_iter().chain([sizes]).filter(|found| *found).count() >= 2 && !titles.iter().any(is_numeric)
}

pub fn missing_header_error(text: &str, named: &Columns) -> String {
    if text.trim_start().starts_with(['{', '[']) {
        return "it is JSON, and a trace is a table: export it with sacct --parsable2 in place of --json"
            .into();
    }
    let [submit, duration] = [(&named.submit, "submit"), (&named.duration, "duration")]
        .map(|(name, usual)| name.as_deref().unwrap_or(usual));
    format!(
        "none of its first lines has titles such as {submit:?} and {duration:?}: export those columns too, \
         as with sacct --format, add a line of titles, or name its own in trace.columns"
    )
}

impl Layout {
    pub fn new(table: &Table, source: &Source, trace: &Trace) -> Result<Self, String> {
        let titles = &table.titles;
        let column = |field: &str, named: &Option<String>, usual: &str| {
            let found = find(titles, named.as_ref(), usual);
            if let (Some(name), None) = (named, &found) {
                let advice = suggestion(name, titles.iter().map(String::as_str)).unwrap_or_default();
                return Err(format!(
                    "there is no column {name:?}, which trace.columns.{field} names: {advice}"
                ));
            }
            Ok(found)
        };
        let named = &trace.columns;
        let asks_for = |part: &str| source.requests.keys().any(|resource| resource.contains(part));
        let (sizes, tres_entry) = match (asks_for("gpu"), asks_for("cpu")) {
            (true, _) => (GPUS, "gres/gpu"),
            (false, true) => (CPUS, "cpu"),
            (false, false) => (NODES, "node"),
        };
        let has_one_queue = source.queue.is_some() && trace.queues.is_empty();
        let id = find(titles, None, if table.is_swf() { "job" } else { "jobid jobidraw" });
        let has_title = |name: &str| titles.iter().any(|title| title.trim_end_matches("Raw") == name);
        let is_sacct = match &id {
            Some(id) => !table.is_swf() && !id.title.contains('_') && find(titles, None, "submit").is_some(),
            None => ["Submit", "Elapsed"].into_iter().all(has_title),
        };
        let layout = Self {
            submit: column("submit", &named.submit, SUBMIT)?
                .ok_or("no column says when jobs were submitted: name it in trace.columns.submit")?,
            duration: column("duration", &named.duration, if named.end.is_some() { "" } else { DURATION })?,
            start: column("start", &named.start, START)?,
            end: column("end", &named.end, END)?,
            pods: column("pods", &named.pods, &format!("{PODS} {sizes}"))?,
            tres_entry,
            queue: column("queue", &named.queue, if has_one_queue { "" } else { QUEUE })?,
            time_limit: column("timeLimit", &named.time_limit, TIME_LIMIT)?,
            priority: column("priority", &named.priority, "")?,
            user: column("user", &named.user, "")?,
            state: find(titles, None, if table.is_swf() { "status" } else { "state" }),
            blank_for_steps: find(titles, None, "user partition").filter(|_| is_sacct && id.is_none()),
            id,
            is_sacct,
            is_swf: table.is_swf(),
        };
        layout.validate(titles)
    }

    fn validate(self, titles: &[String]) -> Result<Self, String> {
        if self.duration.is_none() && (self.start.is_none() || self.end.is_none()) {
            return Err(format!(
                "no column says how long jobs ran: in trace.columns, name a duration, or a start and an end, among {}",
                join_titles(titles.iter())
            ));
        }
        match [GPUS, CPUS, NODES].into_iter().find_map(|usual| find(titles, None, usual)) {
            Some(Column { title, .. }) if self.pods.is_none() => Err(format!(
                "no column counts what the jobs request: to give each as many pods as {title:?} says, name that in trace.columns.pods"
            )),
            _ => Ok(self),
        }
    }

    /// Returns the indices of the columns that are read, without duplicates.
    pub fn used(&self) -> Vec<usize> {
        let Self {
            duration,
            start,
            end,
            pods,
            queue,
            time_limit,
            priority,
            user,
            id,
            state,
            blank_for_steps,
            ..
        } = self;
        let optional =
            [duration, start, end, pods, queue, time_limit, priority, user, id, state, blank_for_steps];
        let used: BTreeSet<_> =
            optional.into_iter().flatten().chain([&self.submit]).map(|column| column.index).collect();
        used.into_iter().collect()
    }

    pub fn may_include_steps(&self) -> bool {
        self.is_sacct && self.id.is_none() && self.blank_for_steps.is_none()
    }

    /// Lists the titles of the columns that are not read.
    pub fn unused(&self, titles: &[String]) -> String {
        let used = self.used();
        join_titles(
            titles.iter().enumerate().filter(|(index, _)| !used.contains(index)).map(|(_, title)| title),
        )
    }

    pub fn summary(&self) -> String {
        let ends =
            [("start", &self.start), ("end", &self.end)].into_iter().filter(|_| self.duration.is_none());
        let others = [
            ("duration", &self.duration),
            ("pods", &self.pods),
            ("queue", &self.queue),
            ("time limit", &self.time_limit),
            ("priority", &self.priority),
            ("user", &self.user),
        ];
        let used = ends
            .chain(others)
            .filter_map(|(what, column)| Some(format!(", {what} from {}", column.as_ref()?.title)));
        let one_pod = self.pods.is_none().then(|| ", and one pod each".into());
        [format!("submission from {}", self.submit.title)].into_iter().chain(used).chain(one_pod).collect()
    }
}
