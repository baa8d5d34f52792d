//! The kinds of `roadstead.dev/v1alpha1`. A policy has the name of the object that it extends.

#![expect(clippy::duplicated_attributes, reason = "two printer columns of one type are no duplicates")]

mod fleet;
mod lease;
mod plugin;
mod queue;
mod replicas;
mod travel;
mod usage;

pub use fleet::*;
pub use lease::*;
pub use plugin::*;
pub use queue::*;
pub use replicas::*;
pub use travel::*;
pub use usage::*;

/// The API group of these kinds.
pub const GROUP: &str = "roadstead.dev";
