//! The kinds of `roadstead.dev/v1alpha1`. A policy has the name of the object that it extends.

mod fleet;
mod lease;
mod overrides;
mod plugin;
mod queue;
mod usage;

pub use fleet::*;
pub use lease::*;
pub use overrides::*;
pub use plugin::*;
pub use queue::*;
pub use usage::*;

pub const GROUP: &str = "roadstead.dev";
