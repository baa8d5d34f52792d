//! Finds and migrates the objects that an older Kueue stored as `v1beta1`. The conversion of one object is in
//! [`roadstead_api::v1beta1`], which the webhooks call.

use roadstead_client::Client;
use roadstead_model::cluster::{ApiError, Key, Kind, ObjectRef, Source};
use serde_json::{Value, json};

/// True if this is the CRD of Workloads, and Kueue may have stored or served Workloads as `v1beta1`.
pub fn has_old_workloads(crd: &Value) -> bool {
    crd["spec"]["names"]["kind"] == Kind::WORKLOAD.name
        && (crd["spec"]["conversion"]["strategy"] == "Webhook" || stores_v1beta1(crd))
}

fn stores_v1beta1(crd: &Value) -> bool {
    crd["status"]["storedVersions"].as_array().is_some_and(|versions| versions.contains(&"v1beta1".into()))
}

/// Returns the kinds of which an older Kueue may have stored objects as `v1beta1`. Only a running controller can
/// convert those objects.
pub async fn stored_as_v1beta1(client: &Client) -> Result<Vec<Kind>, ApiError> {
    let mut kinds = Vec::new();
    for kind in [Kind::CLUSTER_QUEUE, Kind::LOCAL_QUEUE, Kind::MULTIKUEUE_CLUSTER, Kind::WORKLOAD] {
        if stores_v1beta1(&client.get_json(&crd_of(kind)).await?) {
            kinds.push(kind);
        }
    }
    Ok(kinds)
}

/// Rewrites every object of those kinds in the current version. Any write does that, even an empty patch.
pub async fn migrate(client: &Client) -> Result<(), ApiError> {
    for kind in stored_as_v1beta1(client).await? {
        let mut keys = Vec::new();
        let source = Source { metadata_only: true, ..Source::all(kind) };
        client.list(&source, |object| keys.push(object.meta.key)).await?;
        for key in keys {
            match client.merge(&key.of(kind), None, json!({})).await {
                Err(error) if error.code() == Some(404) => {}
                result => result?,
            }
        }
        let set_versions = json!({"op": "add", "path": "/status/storedVersions", "value": [kind.version()]});
        client.patch_status(&crd_of(kind), vec![set_versions]).await?;
        tracing::info!(kind = kind.name, "stored every object as v1beta2");
    }
    Ok(())
}

fn crd_of(kind: Kind) -> ObjectRef {
    Key::global(&format!("{}.{}", kind.plural, kind.group())).of(Kind::CRD)
}
