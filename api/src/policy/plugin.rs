//! Plug-ins that filter and score workers.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;
use crate::time::Duration;
use crate::validation::FieldErrors;

const MAX_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

/// A plug-in. Set one of `extender` and `wasm`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plugin {
    /// The name of the plug-in in messages.
    #[schemars(transform = schema::pod_set_name)]
    pub name: String,
    /// The weight of the plug-in's score, relative to the weights in `spec.scoring`. The default is 1.
    #[schemars(range(max = 100))]
    pub weight: Option<u32>,
    /// If true, jobs are placed without the plug-in when its filter fails. Otherwise they wait.
    #[serde(default)]
    pub ignorable: bool,
    /// An HTTP server that speaks kube-scheduler's extender protocol. The fields are kube-scheduler's too.
    pub extender: Option<Extender>,
    /// A WebAssembly module.
    pub wasm: Option<WasmModule>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Extender {
    /// The extender's base URL, such as `http://extender.example:8888/scheduler`.
    pub url_prefix: String,
    /// The path after `urlPrefix` for filter calls. If this is unset, the extender does not filter.
    pub filter_verb: Option<String>,
    /// The path after `urlPrefix` for scoring calls. If this is unset, the extender does not score.
    pub prioritize_verb: Option<String>,
    /// If true, the extender is sent only the workers' names, and not a Node for each worker.
    #[serde(default)]
    pub node_cache_capable: bool,
    /// How long each call may take. The default is `5s`.
    pub http_timeout: Option<Duration>,
    /// The certificate authorities that the extender is verified with, as PEM. The default is the system's.
    pub ca_bundle: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WasmModule {
    /// A ConfigMap in the controller's namespace, whose only entry is the module, as binary or as text.
    #[schemars(transform = schema::object_name)]
    pub config_map: String,
    /// About how many instructions the module may run in each call. The default is 1,000,000.
    #[schemars(range(min = 1, max = 100_000_000))]
    pub fuel: Option<u32>,
    /// How many MiB of memory the module may use in each call. The default is 16.
    #[serde(rename = "memoryMiB")]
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
        if extender.http_timeout.is_some_and(|timeout| timeout.0.is_zero() || timeout.0 > MAX_TIMEOUT) {
            let fix = format!("must be above 0, and {MAX_TIMEOUT:#} at most");
            errors.add(format!("{field}.extender.httpTimeout"), fix);
        }
    }
}
