//! Filters out the rows that are not finished jobs: job steps, parts of jobs, duplicates and unfinished jobs.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::columns::{Column, Layout};

pub const UNFINISHED: &str = "for jobs that never ran, or had not ended";
const STEPS: &str = "for steps of jobs";

/// What the IDs of a whole trace reveal about the meaning of a dot in an ID.
#[derive(Default)]
pub struct IdStyle {
    has_named_steps: bool,
    /// A data frame writes the ID 7 as `7.0`, which is also Slurm's name for the first step of job 7.
    has_non_float: bool,
}

impl IdStyle {
    pub fn add(&mut self, id: &str) {
        self.has_named_steps |= id.split_once('.').is_some_and(|(_, step)| is_step_name(step));
        self.has_non_float |= !id.ends_with(".0") && !["", "NaN", "nan"].contains(&id);
    }
}

fn is_step_name(name: &str) -> bool {
    ["batch", "extern", "interactive"].contains(&name)
}

pub struct RowFilter<'a> {
    layout: &'a Layout,
    /// Other systems put a server's name or a task's number after the dot, and may give a job several rows.
    has_slurm_ids: bool,
    /// A hash of each job so far.
    seen: BTreeSet<u64>,
    /// The last job for which an SWF trace had a summary line.
    summarised: String,
}

impl<'a> RowFilter<'a> {
    pub fn new(layout: &'a Layout, id_style: &IdStyle) -> Self {
        let has_slurm_ids = id_style.has_named_steps || layout.is_sacct && id_style.has_non_float;
        Self { layout, has_slurm_ids, seen: BTreeSet::new(), summarised: String::new() }
    }

    /// Returns why a row is left out, if it is.
    pub fn skip_reason(&mut self, row: &[&str]) -> Option<&'static str> {
        let layout = self.layout;
        let text = |column: &Option<Column>| row.get(column.as_ref()?.index).copied();
        let (id, state) = (text(&layout.id).unwrap_or_default(), text(&layout.state).unwrap_or_default());
        if self.is_step(id) || text(&layout.blank_for_steps) == Some("") {
            return Some(STEPS);
        }
        if ["PENDING", "RUNNING", "SUSPENDED"].iter().any(|name| name.eq_ignore_ascii_case(state)) {
            return Some(UNFINISHED);
        }
        if layout.is_swf && self.is_summarised_part(id, state) {
            return Some("for parts of jobs");
        }
        // Exports of adjacent months both have the jobs that ran across the boundary.
        let job = (id, row.get(layout.submit.index), text(&layout.start), text(&layout.duration));
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(job);
        (self.has_slurm_ids && !self.is_truncated(id) && !self.seen.insert(hash))
            .then_some("for jobs given twice")
    }

    /// Whether the ID is truncated, so that it might be that of a step.
    pub fn is_truncated(&self, id: &str) -> bool {
        self.has_slurm_ids && id.ends_with('+')
    }

    fn is_step(&self, id: &str) -> bool {
        let is_valid_step = |step: &str| {
            is_step_name(step)
                || step.starts_with(|first: char| first.is_ascii_digit())
                || step.ends_with('+')
        };
        self.has_slurm_ids && id.split_once('.').is_some_and(|(_, step)| is_valid_step(step))
    }

    /// In SWF, the statuses 2 to 4 mark the parts of a preempted job. A summary line for the whole job may come first.
    fn is_summarised_part(&mut self, id: &str, status: &str) -> bool {
        let is_part = ["2", "3", "4"].contains(&status);
        if !is_part {
            id.clone_into(&mut self.summarised);
        }
        is_part && self.summarised == id
    }
}
