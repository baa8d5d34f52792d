//! Which rows are jobs that ran to an end, and which are steps, parts, repeats or unfinished.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::columns::{Column, Layout};

pub const UNFINISHED: &str = "for jobs that never ran, or had not ended";
const STEPS: &str = "for steps of jobs";

/// What the ids of a whole trace show about each one.
#[derive(Default)]
pub struct Ids {
    has_named_steps: bool,
    /// A data frame writes the id 7 as `7.0`, which is also Slurm's name for that job's first step.
    has_other_than_floats: bool,
}

impl Ids {
    pub fn add(&mut self, id: &str) {
        self.has_named_steps |= id.split_once('.').is_some_and(|(_, step)| is_a_steps_name(step));
        self.has_other_than_floats |= !id.ends_with(".0") && !["", "NaN", "nan"].contains(&id);
    }
}

fn is_a_steps_name(name: &str) -> bool {
    ["batch", "extern", "interactive"].contains(&name)
}

pub struct Screen<'a> {
    layout: &'a Layout,
    /// Other systems put a server's name or a task's number after the dot, and may give a job several rows.
    has_slurms_ids: bool,
    /// A hash of each job so far.
    seen: BTreeSet<u64>,
    /// The last job of which SWF gave a line for the whole.
    summarised: String,
}

impl<'a> Screen<'a> {
    pub fn new(layout: &'a Layout, ids: &Ids) -> Self {
        let has_slurms_ids = ids.has_named_steps || layout.is_slurms && ids.has_other_than_floats;
        Self { layout, has_slurms_ids, seen: BTreeSet::new(), summarised: String::new() }
    }

    /// Returns the description of the rows like this one, if it is no job.
    pub fn set_aside(&mut self, row: &[&str]) -> Option<&'static str> {
        let layout = self.layout;
        let text = |column: &Option<Column>| row.get(column.as_ref()?.index).copied();
        let (id, state) = (text(&layout.id).unwrap_or_default(), text(&layout.state).unwrap_or_default());
        if self.is_a_step(id) || text(&layout.blank_for_steps) == Some("") {
            return Some(STEPS);
        }
        if ["PENDING", "RUNNING", "SUSPENDED"].iter().any(|it| it.eq_ignore_ascii_case(state)) {
            return Some(UNFINISHED);
        }
        if layout.is_swf && self.is_a_summarised_part(id, state) {
            return Some("for parts of jobs");
        }
        // Exports of adjacent months both have the jobs that ran at the turn.
        let job = (id, row.get(layout.submit.index), text(&layout.start), text(&layout.duration));
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(job);
        (self.has_slurms_ids && !self.is_cut_short(id) && !self.seen.insert(hash))
            .then_some("for jobs given twice")
    }

    /// Whether so much of the id is missing that it might be a step's.
    pub fn is_cut_short(&self, id: &str) -> bool {
        self.has_slurms_ids && id.ends_with('+')
    }

    fn is_a_step(&self, id: &str) -> bool {
        let is_its_name = |step: &str| {
            is_a_steps_name(step) || step.starts_with(|it: char| it.is_ascii_digit()) || step.ends_with('+')
        };
        self.has_slurms_ids && id.split_once('.').is_some_and(|(_, step)| is_its_name(step))
    }

    /// In SWF, the statuses 2 to 4 mark the parts of a job that was preempted. A line for the whole may come first.
    fn is_a_summarised_part(&mut self, id: &str, status: &str) -> bool {
        let is_a_part = ["2", "3", "4"].contains(&status);
        if !is_a_part {
            id.clone_into(&mut self.summarised);
        }
        is_a_part && self.summarised == id
    }
}
