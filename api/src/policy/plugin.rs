//! Plug-ins that filter and score workers.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;
use crate::time::Duration;
use crate::validation::FieldErrors;

const LONGEST_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

/// A plug-in. Set one of `extender` and `wasm`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Plugin {
    /// What messages call it.
    #[schemars(transform = schema::pod_set_name)]
    pub name: String,
    /// The weight of its score, beside those of `spec.scoring`. Unset is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub weight: Option<u32>,
    /// Whether jobs go on without it when its filter fails. Otherwise they wait.
    #[serde(default)]
    pub ignorable: bool,
    /// An HTTP server that speaks kube-scheduler's extender protocol.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extender: Option<Extender>,
    /// A WebAssembly module.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wasm: Option<WasmModule>,
}

/// The fields are kube-scheduler's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Extender {
    /// Where it is, such as `http://extender.example:8888/scheduler`.
    pub url_prefix: String,
    /// What follows that for a filter. Unset is no filter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter_verb: Option<String>,
    /// What follows that for scores. Unset is no scores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prioritize_verb: Option<String>,
    /// Send only the workers' names, and not a Node for each.
    #[serde(default)]
    pub node_cache_capable: bool,
    /// How long each call may take. Unset is `5s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_timeout: Option<Duration>,
    /// The authorities that vouch for it, as PEM. Unset is the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_bundle: Option<String>,
}

/// Where a module is, and what it may use each time that it is run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WasmModule {
    /// A ConfigMap in the controller's namespace, whose only entry is the module, as binary or as text.
    #[schemars(transform = schema::object_name)]
    pub config_map: String,
    /// About how many instructions it may run. Unset is 1,000,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100_000_000))]
    pub fuel: Option<u32>,
    /// How much memory it may have. Unset is 16.
    #[serde(rename = "memoryMiB", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 64))]
    pub memory_mib: Option<u32>,
}

impl Plugin {
    pub(super) fn check(&self, errors: &mut FieldErrors, field: &str) {
        if self.extender.is_some() == self.wasm.is_some() {
            errors.add(field, "set exactly one of extender and wasm");
        }
        let Some(extender) = &self.extender else { return };
        if !["http://", "https://"].iter().any(|scheme| extender.url_prefix.starts_with(scheme)) {
            errors.add(format!("{field}.extender.urlPrefix"), "must begin with http:// or https://");
        }
        if [&extender.filter_verb, &extender.prioritize_verb].into_iter().flatten().all(String::is_empty) {
            errors.add(format!("{field}.extender"), "set filterVerb, prioritizeVerb or both");
        }
        if extender.http_timeout.is_some_and(|it| it.0.is_zero() || it.0 > LONGEST_TIMEOUT) {
            let fix = format!("must be above 0, and {LONGEST_TIMEOUT:#} at most");
            errors.add(format!("{field}.extender.httpTimeout"), fix);
        }
    }
}
