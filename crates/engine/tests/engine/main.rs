//! The engine through its public interface, in virtual time.

#![expect(clippy::unwrap_used, clippy::panic, reason = "in a test, a panic is the report")]

mod admission_fair_sharing;
mod backfill;
mod backfill_properties;
mod deferred_admissions;
mod elastic;
mod elastic_properties;
mod fair_sharing;
mod fleet_helpers;
mod forecasts;
mod gates;
mod harness;
mod history;
mod opportunistic;
mod preemption;
mod properties;
mod queues;
mod reference;
mod reports;
mod rule_properties;
mod rules;
mod spread;
mod stages;
mod tas;
mod tas_properties;
mod terminating;
mod worker_preemption;
mod workers;
mod world;
