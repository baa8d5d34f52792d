//! Registers the other clusters as workers of the first, as an administrator would.

use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_api::kueue::{self, ActiveStatus};
use roadstead_api::meta::ACTIVE;
use roadstead_client::Client;
use roadstead_controller::jobs::kinds;
use roadstead_controller::multikueue::rbac::{LEASE_VERBS, capacity_rules, dispatch_rules};
use roadstead_model::cluster::{Key, Kind};
use roadstead_model::rbac;
use serde::de::IgnoredAny;
use serde_json::json;

use super::control_plane::{ControlPlane, DISPATCHER, kubeconfig};
use super::{Error, wait_until};

/// The name of the AdmissionCheck, and of its MultiKueueConfig.
const FLEET: &str = "fleet";

pub async fn join(planes: &[ControlPlane]) -> Result<(), Error> {
    let Some((manager, workers @ [_, ..])) = planes.split_first() else { return Ok(()) };
    for worker in workers {
        grant_dispatch(&worker.client).await?;
        register(&manager.client, worker).await?;
    }
    let clusters: Vec<_> = workers.iter().map(|worker| &worker.name).collect();
    let config = json!({"metadata": {"name": FLEET}, "spec": {"clusters": clusters}});
    manager.client.apply(Kind::MULTIKUEUE_CONFIG, config).await?;
    let parameters = json!({"apiGroup": kueue::GROUP, "kind": Kind::MULTIKUEUE_CONFIG.name, "name": FLEET});
    let check = json!({"controllerName": keys::MULTIKUEUE, "parameters": parameters});
    manager.client.apply(Kind::ADMISSION_CHECK, json!({"metadata": {"name": FLEET}, "spec": check})).await?;

    let objects = workers.iter().map(|worker| Key::global(&worker.name).of(Kind::MULTIKUEUE_CLUSTER));
    for object in objects.chain([Key::global(FLEET).of(Kind::ADMISSION_CHECK)]) {
        let active = async || {
            let Ok(Some(stored)) = manager.client.get(&object).await else { return false };
            let stored = stored.into_stored::<IgnoredAny, ActiveStatus>();
            stored.is_ok_and(|stored| stored.status.conditions.is_true(ACTIVE))
        };
        wait_until(&format!("{object} is active"), active).await?;
    }
    Ok(())
}

/// Grants the manager the permissions that it needs on a worker, and no more.
async fn grant_dispatch(worker: &Client) -> Result<(), Error> {
    let mut rules = dispatch_rules(kinds::built_in(), true);
    rules.extend(capacity_rules().into_iter().chain([rbac::rule_for(Kind::MANAGER_LEASE, LEASE_VERBS)]));
    let objects = rbac::role_and_binding(&json!({"name": DISPATCHER}), &rules, &rbac::user(DISPATCHER));
    for (kind, manifest) in objects {
        worker.apply(kind, manifest).await?;
    }
    Ok(())
}

async fn register(manager: &Client, worker: &ControlPlane) -> Result<(), Error> {
    let metadata = json!({"name": worker.name, "namespace": Configuration::default().namespace()});
    let data = json!({"kubeconfig": kubeconfig([worker], |plane| &plane.dispatcher_token)});
    manager.apply(Kind::SECRET, json!({"metadata": metadata, "stringData": data})).await?;
    let spec = json!({"clusterSource": {"kubeConfig": {"location": worker.name}}});
    let cluster = json!({"metadata": {"name": worker.name}, "spec": spec});
    Ok(manager.apply(Kind::MULTIKUEUE_CLUSTER, cluster).await?)
}
