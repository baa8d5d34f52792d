//! Configures leader election: the Lease's name, this replica's identity, and the timing.

use std::time::Duration;

use roadstead_api::config::Configuration;
use roadstead_client::{Client, LeaderElector, LeaseTiming};
use roadstead_model::cluster::Key;

use crate::{Controller, Error, failed_to};

/// The name of Kueue's Lease, so that Kueue and Roadstead never lead at the same time.
const DEFAULT_LEASE: &str = "c1f6bfd2.kueue.x-k8s.io";

/// Creates an elector with its own connections on the servers' runtime, so that no request or pass delays a renewal.
pub fn elector(
    Controller { config, kube, server_runtime: serving, .. }: &Controller,
) -> Result<LeaderElector, Error> {
    let timing = timing(config)?;
    let _entered = serving.enter();
    Ok(new_elector(config, Client::new(kube, timing.renew_deadline / 2)?, timing))
}

/// Creates an elector that is only used to read who holds the Lease.
pub fn lease_reader(config: &Configuration, client: Client) -> LeaderElector {
    new_elector(config, client, LeaseTiming::default())
}

fn new_elector(config: &Configuration, client: Client, timing: LeaseTiming) -> LeaderElector {
    let name = config.leader_election.resource_name.as_deref().unwrap_or(DEFAULT_LEASE);
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "roadstead".into());
    let identity = format!("{host}_{:016x}", fastrand::u64(..));
    LeaderElector::new(client, Key::new(config.namespace(), name), identity, timing)
}

fn timing(Configuration { leader_election: settings, .. }: &Configuration) -> Result<LeaseTiming, Error> {
    let to_std = |setting: roadstead_api::time::Duration| setting.0.unsigned_abs();
    let default = LeaseTiming::default();
    let duration = Duration::from_secs(settings.lease_duration.map_or(default.duration, to_std).as_secs());
    let renew_deadline = settings.renew_deadline.map_or(default.renew_deadline, to_std);
    let retry = settings.retry_period.map_or(default.retry, to_std);
    if Duration::ZERO < retry && retry < renew_deadline && renew_deadline < duration {
        return Ok(LeaseTiming { duration, renew_deadline, retry });
    }
    let rule = "keep 0 < retryPeriod < renewDeadline < leaseDuration, which is in whole seconds";
    Err(Error::Setup(format!("leaderElection: {rule}")))
}

/// Waits until nobody holds the Lease, by this machine's clock. This is for a controller that runs without leader
/// election, which is taken to share its clock with the API server.
pub async fn wait_until_unheld(elector: &LeaderElector) -> Result<(), Error> {
    let mut logged = None;
    while let Some(holder) = elector.holder().await.map_err(failed_to("read the leader's Lease"))? {
        if logged.replace(holder.clone()).as_ref() != Some(&holder) {
            tracing::info!(holder = holder.identity, "waiting until the lease is given up");
        }
        tokio::time::sleep(elector.timing.retry).await;
    }
    Ok(())
}
