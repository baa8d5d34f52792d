//! Which Lease the replicas contend for, and under what name.

use std::time::Duration;

use roadstead_api::config::Configuration;
use roadstead_client::{Client, Elector, Holder, Timing};
use roadstead_model::cluster::Key;
use tokio::runtime::Handle;

use super::Error;

/// It is Kueue's, so that neither program leads while the other does.
const LEASE: &str = "c1f6bfd2.kueue.x-k8s.io";

/// With connections of its own on this `runtime`, so that no renewal waits behind other requests or a long pass.
pub fn elector(config: &Configuration, kube: &kube::Config, runtime: &Handle) -> Result<Elector, Error> {
    let (timing, _entered) = (timing(config)?, runtime.enter());
    Ok(elector_with(config, Client::new(kube, timing.renew_deadline / 2)?, timing))
}

/// One that is only asked who leads.
pub fn onlooker(config: &Configuration, client: Client) -> Elector {
    elector_with(config, client, Timing::default())
}

fn elector_with(config: &Configuration, client: Client, timing: Timing) -> Elector {
    let lease =
        Key::new(config.namespace(), config.leader_election.resource_name.as_deref().unwrap_or(LEASE));
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "roadstead".into());
    Elector::new(client, lease, format!("{host}_{:016x}", fastrand::u64(..)), timing)
}

fn timing(Configuration { leader_election: set, .. }: &Configuration) -> Result<Timing, Error> {
    let or = |set: Option<roadstead_api::time::Duration>, usual| set.map_or(usual, |it| it.0.unsigned_abs());
    let usual = Timing::default();
    let timing @ Timing { duration, renew_deadline, retry } = Timing {
        duration: Duration::from_secs(or(set.lease_duration, usual.duration).as_secs()),
        renew_deadline: or(set.renew_deadline, usual.renew_deadline),
        retry: or(set.retry_period, usual.retry),
    };
    let fix =
        "leaderElection: keep 0 < retryPeriod < renewDeadline < leaseDuration, which is in whole seconds";
    let is_sound = Duration::ZERO < retry && retry < renew_deadline && renew_deadline < duration;
    is_sound.then_some(timing).ok_or_else(|| Error::Setup(fix.into()))
}

/// For a controller that does not stand for election, and so shares its clock with the API server.
pub async fn until_vacant(elector: &Elector) -> Result<(), Error> {
    let mut told = None;
    while let Some(holder) = elector.holder().await.map_err(super::during("read the leader's Lease"))? {
        if told.replace(holder.clone()).as_ref() != Some(&holder) {
            tracing::info!(holder = holder.identity, "waiting until the lease is given up");
        }
        tokio::time::sleep(elector.timing.retry).await;
    }
    Ok(())
}

pub fn deposed(by: Option<Holder>) -> Error {
    Error::Setup(format!("the lease has gone to {}", by.as_ref().map_or("nobody", |it| &it.identity)))
}
