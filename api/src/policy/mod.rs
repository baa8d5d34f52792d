//! The kinds of `roadstead.dev/v1alpha1`. A policy has the name of the object that it extends.

mod budget;
mod calendar;
mod fleet;
mod lease;
mod overrides;
mod plugin;
mod queue;
mod queue_rules;
mod reservation;
mod usage;

pub use budget::*;
pub use calendar::{Period, Repeat, time_zone};
pub use fleet::*;
pub use lease::*;
pub use overrides::*;
pub use plugin::*;
pub use queue::*;
pub use queue_rules::*;
pub use reservation::*;
pub use usage::*;

pub const GROUP: &str = "roadstead.dev";
