//! Converts a Configuration file from `v1beta1`.

use serde_json::{Value, json};

use crate::config::DISABLE_WAIT_FOR_PODS_READY;

/// The `apiVersion` of such a file.
pub const CONFIGURATION: &str = "config.kueue.x-k8s.io/v1beta1";

/// Converts a Configuration in place, and returns the paths of the settings that have no effect. In `v1beta1`,
/// `fairSharing` and `waitForPodsReady` are off unless they say `enable: true`, and the latter has other defaults.
pub fn convert_configuration(config: &mut Value) -> Vec<String> {
    let is_enabled = |block: &str| config[block]["enable"] == true || config[block]["enable"] == "true";
    let (shares, waits) = (is_enabled("fairSharing"), is_enabled("waitForPodsReady"));
    let mut ignored = Vec::new();
    for pointer in ["/queueVisibility", "/integrations/podOptions"] {
        ignored.extend(config.pointer(pointer).map(|_| pointer[1..].replace('/', ".")));
    }
    for block in ["fairSharing", "waitForPodsReady"] {
        if config[block]
            .as_object()
            .is_some_and(|fields| !fields.is_empty() && !fields.contains_key("enable"))
        {
            ignored.push(format!("{block} without enable: true"));
        }
    }
    let mut wait = json!({"timeout": "5m", "blockAdmission": true});
    json_patch::merge(&mut wait, &config["waitForPodsReady"]);
    json_patch::merge(config, &json!({"waitForPodsReady": wait}));
    let without_switch = json!({"enable": null});
    let changes = json!({
        "apiVersion": null,
        "fairSharing": shares.then_some(&without_switch),
        "waitForPodsReady": waits.then_some(&without_switch),
        "queueVisibility": null,
        "integrations": {"podOptions": null},
        "featureGates": {DISABLE_WAIT_FOR_PODS_READY: (!waits).then_some(true)},
    });
    json_patch::merge(config, &changes);
    ignored
}
