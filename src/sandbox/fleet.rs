//! Makes the other clusters the first one's workers, as an administrator would.

use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_api::kueue::{self, ActiveStatus};
use roadstead_api::meta::ACTIVE;
use serde::de::IgnoredAny;
use serde_json::json;

use super::plane::{DISPATCHER, Plane, kubeconfig};
use super::{Error, wait_until};
use crate::cluster::{Client, Key, Kind};
use crate::jobs::kinds;

/// The name of the AdmissionCheck, and of its MultiKueueConfig.
const FLEET: &str = "fleet";

pub async fn join(planes: &[Plane]) -> Result<(), Error> {
    let [manager, workers @ ..] = planes else { return Ok(()) };
    if workers.is_empty() {
        return Ok(());
    }
    for worker in workers {
        grant_dispatch(&worker.client).await?;
        register(&manager.client, worker).await?;
    }
    let clusters: Vec<_> = workers.iter().map(|worker| &worker.name).collect();
    manager
        .client
        .apply(Kind::FLEET, json!({"metadata": {"name": FLEET}, "spec": {"clusters": clusters}}))
        .await?;
    let parameters = json!({"apiGroup": kueue::GROUP, "kind": Kind::FLEET.name, "name": FLEET});
    let check = json!({"controllerName": keys::MULTIKUEUE, "parameters": parameters});
    manager.client.apply(Kind::ADMISSION_CHECK, json!({"metadata": {"name": FLEET}, "spec": check})).await?;

    let objects = workers.iter().map(|worker| Key::global(&worker.name).of(Kind::WORKER));
    for object in objects.chain([Key::global(FLEET).of(Kind::ADMISSION_CHECK)]) {
        let active = async || {
            let stored = manager
                .client
                .get(&object)
                .await
                .ok()
                .flatten()
                .map(|each| each.into_stored::<IgnoredAny, ActiveStatus>());
            stored.is_some_and(|stored| stored.is_ok_and(|stored| stored.status.conditions.holds(ACTIVE)))
        };
        wait_until(&format!("{object} is active"), active).await?;
    }
    Ok(())
}

/// The manager gets no more on a worker than it needs.
async fn grant_dispatch(worker: &Client) -> Result<(), Error> {
    let rule = |kind: Kind, verbs: &str| {
        let verbs: Vec<_> = verbs.split(' ').collect();
        json!({"apiGroups": [kind.group()], "resources": [kind.plural], "verbs": verbs})
    };
    let copied = kinds::built_in().iter().map(|job| job.kind()).chain([Kind::WORKLOAD]);
    let read = [Kind::LOCAL_QUEUE, Kind::CLUSTER_QUEUE, Kind::FLAVOR, Kind::NODE];
    let rules: Vec<_> = (copied.map(|kind| rule(kind, "create delete list watch")))
        .chain(read.map(|kind| rule(kind, "list watch")))
        .chain([rule(Kind::MANAGER_LEASE, "create delete list watch patch")])
        .chain([rule(Kind { plural: "pods/log", ..Kind::POD }, "get")])
        .collect();
    let metadata = json!({"name": DISPATCHER});
    worker.apply(Kind::CLUSTER_ROLE, json!({"metadata": metadata, "rules": rules})).await?;
    let binding = json!({
        "metadata": metadata,
        "roleRef": {
            "apiGroup": Kind::CLUSTER_ROLE.group(),
            "kind": Kind::CLUSTER_ROLE.name,
            "name": DISPATCHER,
        },
        "subjects": [{"kind": "User", "name": DISPATCHER}],
    });
    Ok(worker.apply(Kind::CLUSTER_ROLE_BINDING, binding).await?)
}

async fn register(manager: &Client, worker: &Plane) -> Result<(), Error> {
    let metadata = json!({"name": worker.name, "namespace": Configuration::default().namespace()});
    let data = json!({"kubeconfig": kubeconfig([worker], Plane::dispatcher_token)});
    manager.apply(Kind::SECRET, json!({"metadata": metadata, "stringData": data})).await?;
    let spec = json!({"clusterSource": {"kubeConfig": {"location": worker.name}}});
    Ok(manager.apply(Kind::WORKER, json!({"metadata": {"name": worker.name}, "spec": spec})).await?)
}
