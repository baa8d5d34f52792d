//! One API server as a state machine that does no I/O. Start with [`Connection`], which has the watches and the
//! [`Writer`]. `roadstead-client` carries out its [`Command`]s, and reports back with [`IoEvent`]s.

mod connection;
mod error;
mod event;
mod kind;
mod now;
mod object;
pub mod pruning;
mod reflector;
mod work_queue;
mod write;
mod writer;

pub use connection::{Access, Command, Connection, Health, Incomplete, IoEvent, Notification, WatchEvent};
pub use error::{ApiError, ErrorClass};
pub use event::{KubeEvent, MAX_OWNERS_NOTIFIED};
pub use kind::{Kind, escape, qualified};
pub use now::Now;
pub use object::{Key, Meta, Object, ObjectRef, Owner, Store, Stored};
pub use pruning::{Fields, fields_of};
pub use reflector::{Change, Reflector, Source, put_part};
pub use work_queue::{Invalidation, NodeChange, WorkQueue};
pub use write::{Action, Write};
pub use writer::{LANDING_TIME, Lane, Request, RequestContext, RequestType, WriteFailure, Writer};
