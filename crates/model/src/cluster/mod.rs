//! One API server as a state machine: its watches, and the writer. `roadstead-client` does the I/O.

mod agenda;
mod error;
mod kind;
mod lanes;
mod link;
mod note;
mod now;
mod object;
pub mod pruning;
mod reflector;
mod retries;
mod slots;
mod source;
mod write;
mod writer;

pub use agenda::Agenda;
pub use error::{ApiError, ErrorClass};
pub use kind::{Kind, escape, qualified};
pub use lanes::Lane;
pub use link::{Access, Health, Incomplete, Link, News, Order, Report, Signal};
pub use note::{Note, OWNERS_TOLD};
pub use now::Now;
pub use object::{Key, Meta, Object, ObjectRef, Owner, Store, Stored};
pub use pruning::{Fields, fields_of};
pub use reflector::Reflector;
pub use retries::LANDING_TIME;
pub use source::{Change, Source};
pub use write::{Action, Write};
pub use writer::{Failure, Flight, Receipt, RequestSort, Writer};
