//! A worker's side of fencing: the worker acknowledges its managers' leases, and stops their jobs when a lease lapses.
//!
//! Each renewal quotes a time that this controller wrote in an earlier acknowledgement. So a job's deadline is stored,
//! depends only on this cluster's clock, and is not extended by a renewal that was delayed on its way.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::policy::{ManagerLeaseSpec, ManagerLeaseStatus};
use roadstead_model::cluster::{Key, Lane, Store, Stored, Write};

use crate::workloads::{Workload, after};

pub const LEASE_LAPSED: &str = "ManagerLeaseLapsed";

#[derive(Default)]
pub struct ManagerLeases(pub(crate) Store<ManagerLeaseSpec, ManagerLeaseStatus>);

impl ManagerLeases {
    /// Returns when a fenced offer is to be stopped unless its lease is renewed. A missing lease has already lapsed.
    pub fn lease_deadline(&self, Workload { meta, .. }: &Workload) -> Option<Timestamp> {
        let renewed = self.0.get(meta.annotation(keys::LEASE)?).and_then(|lease| lease.spec.renew_time);
        let seconds = meta.annotation(keys::LEASE_SECONDS).and_then(|text| text.parse::<u32>().ok());
        let allowed = SignedDuration::from_secs(seconds.unwrap_or(0).into());
        Some(renewed.map_or(Timestamp::UNIX_EPOCH, |renewed| after(renewed, allowed)))
    }

    pub fn next_write(&self, lease: &Key, now: Timestamp) -> Option<Write> {
        let Stored { meta, spec, status } = self.0.get(lease)?;
        let new = ManagerLeaseStatus { time: Some(now.into()), renewals: Some(spec.renewals) };
        (status.renewals != new.renewals).then(|| Write::replace_status(Lane::Decision, meta, new))
    }
}
