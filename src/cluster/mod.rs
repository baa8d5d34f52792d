//! Talking to one API server: requests, watches, and the writer.

mod agenda;
mod client;
mod error;
mod kind;
mod lanes;
mod lease;
mod link;
mod note;
mod now;
mod object;
mod pace;
mod reflector;
mod retries;
mod slots;
mod watch;
mod wire;
mod write;
mod writer;

pub use agenda::Agenda;
pub use client::{Client, ConnectError, MANAGER, Opener, provider};
pub use error::{ApiError, ErrorClass, describe};
pub use kind::{Kind, escape, qualified};
pub use lanes::Lane;
pub use lease::{Elector, Holder, Mandate, Timing};
pub use link::{Access, Health, Incomplete, Link, News, Order, Report, Signal};
pub use note::{Note, OWNERS_TOLD};
pub use now::Now;
pub use object::{Key, Meta, Object, ObjectRef, Owner, Store, Stored};
pub use pace::Pace;
pub use reflector::Reflector;
pub use retries::LANDING_TIME;
pub use watch::{Change, RECONNECTION, Source};
pub use wire::{Sink, Wire, WriteMetrics};
pub use write::{Action, Write};
pub use writer::{Failure, Flight, Receipt, RequestSort, Writer};
