//! The engine through its public interface, in virtual time.

#![expect(clippy::unwrap_used, clippy::panic, reason = "in a test, a panic is the report")]

mod across;
mod backfill;
mod bookings;
mod cluster;
mod fair_share;
mod fleets;
mod forecasts;
mod gates;
mod guests;
mod history;
mod holds;
mod preemption;
mod properties;
mod queues;
mod racks;
mod reference;
mod reports;
mod seats;
mod spread;
mod terminating;
mod turns;
mod verdicts;
mod workers;
mod world;
