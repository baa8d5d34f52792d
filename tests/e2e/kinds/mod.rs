//! The kinds of job other than a plain Job.

mod custom;
mod groups;
mod leader_worker_sets;
mod operators;
mod pods;
mod stages;
mod table;
mod unlabelled;
