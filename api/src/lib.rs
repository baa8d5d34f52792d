//! The resource types that Roadstead serves, with their defaults and validation.
//!
//! The doc comment of each field is its description in the CRD, so it is written for the people who
//! run `kubectl explain`, and names fields as they appear in YAML.

pub mod admission_gates;
pub mod config;
pub mod crd;
pub mod job_kind;
pub mod keys;
pub mod kueue;
pub mod meta;
pub mod pilots;
pub mod pod;
pub mod pod_defaults;
pub mod policy;
pub mod quantity;
mod schema;
pub mod small_map;
pub mod time;
pub mod validation;
pub mod visibility;
