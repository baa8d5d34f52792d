//! Talking to one API server: requests, watches, and the writer.

mod agenda;
mod client;
mod kind;
mod lanes;
mod lease;
mod link;
mod note;
mod now;
mod object;
mod pace;
mod watch;
mod wire;
mod write;
mod writer;

pub use agenda::Agenda;
pub use client::{ApiError, Client, ConnectError, MANAGER, Opener, describe, provider};
pub use kind::{Kind, escape, qualified};
pub use lanes::Lane;
pub use lease::{Elector, Holder, Mandate, Timing};
pub use link::{Access, Health, Link, News, Order, Report, Signal};
pub use note::{Note, OWNERS_TOLD};
pub use now::Now;
pub use object::{Key, Meta, Object, ObjectRef, Owner, Store, Stored};
pub use pace::Pace;
pub use watch::{Change, Source};
pub use wire::{Sink, Wire, WriteMetrics};
pub use write::{Action, Write};
pub use writer::{Failure, Flight, Receipt, Writer};
