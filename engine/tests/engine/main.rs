//! The engine through its public interface, in virtual time.

#![expect(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod properties;
mod queues;
mod workers;
mod world;
