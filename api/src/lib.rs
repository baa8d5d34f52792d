//! The resource types that Roadstead serves, with their defaults and validation.
//!
//! Kueue's kinds are in [`kueue`], and Roadstead's own are in [`policy`], [`job_kind`] and [`pilots`]. [`keys`] has
//! every label and annotation, [`config`] the Configuration file, and [`visibility`] the answers of the visibility API.
//!
//! The doc comment of a field becomes its description in the CRD. So it is written for the people who run `kubectl
//! explain`, and names fields as they appear in YAML.

pub mod admission_gates;
pub mod config;
pub mod crd;
pub mod devices;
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
pub mod v1beta1;
pub mod validation;
pub mod visibility;
