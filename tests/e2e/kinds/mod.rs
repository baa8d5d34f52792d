//! The kinds of job other than a plain Job.

mod custom;
mod groups;
mod operators;
mod pods;
mod table;
mod unlabelled;
