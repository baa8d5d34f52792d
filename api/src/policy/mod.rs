//! The kinds of `roadstead.dev/v1alpha1`. A policy has the name of the object that it extends.

mod fleet;
mod lease;
mod overrides;
mod plugin;
mod queue;
mod replicas;
mod usage;

pub use fleet::*;
pub use lease::*;
pub use overrides::*;
pub use plugin::*;
pub use queue::*;
pub use replicas::*;
pub use usage::*;

/// The API group of these kinds.
pub const GROUP: &str = "roadstead.dev";
