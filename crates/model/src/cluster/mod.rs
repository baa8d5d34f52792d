//! One API server as a state machine: its watches, and the writer. `roadstead-client` does the I/O.

mod connection;
mod error;
mod event;
mod kind;
mod lanes;
mod now;
mod object;
pub mod pruning;
mod reflector;
mod retries;
mod slots;
mod source;
mod work_queue;
mod write;
mod writer;

pub use connection::{Access, Command, Connection, Health, Incomplete, IoEvent, Notification, WatchEvent};
pub use error::{ApiError, ErrorClass};
pub use event::{KubeEvent, MAX_OWNERS_NOTIFIED};
pub use kind::{Kind, escape, qualified};
pub use lanes::Lane;
pub use now::Now;
pub use object::{Key, Meta, Object, ObjectRef, Owner, Store, Stored};
pub use pruning::{Fields, fields_of};
pub use reflector::Reflector;
pub use retries::LANDING_TIME;
pub use source::{Change, Source};
pub use work_queue::{Invalidation, NodeChange, WorkQueue};
pub use write::{Action, Write};
pub use writer::{Failure, Request, RequestContext, RequestSort, Writer};
