//! PilotPool, in `roadstead.dev/v1alpha1`: lending idle capacity to an HTCondor pool.

#![expect(clippy::duplicated_attributes, reason = "two printer columns of one type are no duplicates")]

use std::net::Ipv6Addr;

use jiff::SignedDuration;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::meta::Conditions;
use crate::pod::PodTemplate;
use crate::quantity::ResourceList;
use crate::schema;
use crate::time::{Duration, Time};
use crate::validation::{FieldErrors, Validate, is_dns_subdomain, is_label_value, is_qualified_name};

/// Its pilots' names are longer, and have to fit in a label.
pub const LONGEST_NAME: usize = 40;
const SHORTEST_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

/// The pilots to run, and the pool that they join.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "roadstead.dev", version = "v1alpha1", kind = "PilotPool", namespaced, shortname = "pp")]
#[kube(status = "PilotPoolStatus", doc = "Runs pilots that join an HTCondor pool, as Jobs in a LocalQueue.")]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(name = "Demand", type_ = "integer", json_path = ".status.demand.idleJobs"))]
#[kube(printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.waiting"))]
#[kube(printcolumn(name = "Running", type_ = "integer", json_path = ".status.running"))]
#[kube(printcolumn(name = "Claimed", type_ = "integer", json_path = ".status.claimed"))]
#[kube(printcolumn(name = "CPU-Hours", type_ = "number", json_path = ".status.cpuHours"))]
#[kube(printcolumn(name = "GPU-Hours", type_ = "number", json_path = ".status.gpuHours"))]
#[kube(printcolumn(
    name = "State",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Active')].reason"
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct PilotPoolSpec {
    /// The LocalQueue of the pilots. Its ClusterQueue should be opportunistic.
    #[schemars(transform = schema::object_name)]
    pub queue_name: String,
    /// A pilot's pod. Its first container runs HTCondor, and must request `cpu` and `memory`.
    pub template: PodTemplate,
    /// The pool that the pilots join.
    pub pool: Pool,
    /// When pilots are started.
    #[serde(default)]
    pub mode: Mode,
    /// How the pool's idle jobs are read and served, with the mode `Demand`.
    #[serde(default)]
    pub demand: DemandSettings,
    /// How many pilots there may be, and for how long.
    #[serde(default)]
    pub limits: Limits,
}

/// An HTCondor pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// Its collector, as `HOST` or `HOST:PORT`, or several with commas between them.
    #[schemars(length(min = 1, max = 1024))]
    pub address: String,
    /// The connection broker through which schedds reach a pilot, written like `address`. Unset is the collector,
    /// and `""` is none. A pool that OSG's image knows has brokers of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub ccb: Option<String>,
    /// The Secret with its IDTOKEN, in the same namespace.
    pub token_secret: TokenSecret,
    /// Where the image expects to find the token. Unset puts it where HTCondor itself looks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub token_path: Option<String>,
}

/// One key of a Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenSecret {
    /// The Secret.
    #[schemars(transform = schema::object_name)]
    pub name: String,
    /// Unset is `token`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
}

/// When pilots are started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    /// A few always wait, and take whatever comes free.
    #[default]
    Backfill,
    /// They are started for the pool's idle jobs, and sized to them.
    Demand,
}

/// How the pool's idle jobs are read and served.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DemandSettings {
    /// A ClassAd expression. Only the jobs for which it holds count.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub constraint: Option<String>,
    /// The pause between two readings. Unset is `1m`, or `10m` with `Backfill`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Duration>,
    /// How long a pilot that runs may take to be given a job, during which it counts as supply. Unset is `3m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup_time: Option<Duration>,
    /// The resource that stands for a GPU. Unset is `nvidia.com/gpu`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_resource: Option<String>,
    /// The most that one pilot may ask for. Unset are 64 `cpu`, `512Gi` of `memory` and 8 GPUs.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub largest: ResourceList,
}

/// How many pilots there may be, and for how long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Limits {
    /// In all. With 0, those that run go on and no others start. Unset is 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 10_000))]
    pub pilots: Option<u32>,
    /// How many of each size wait for the queue at once. Unset is 5.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub waiting: Option<u32>,
    /// A pilot exits after this long without a job. Unset is `10m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_timeout: Option<Duration>,
}

/// How the pilots are doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PilotPoolStatus {
    /// `Active` says whether pilots are being started. `PoolReachable` says whether demand can be read.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// What the pool had waiting when it was last read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub demand: Option<Demand>,
    /// The pilots that wait for the queue, or for their pod to start.
    pub waiting: u32,
    /// Those whose pod runs.
    pub running: u32,
    /// Those of them that had a job when the pool was last read.
    pub claimed: u32,
    /// The time for which the pool's jobs have claimed its pilots' CPUs.
    pub cpu_hours: f64,
    /// The same of GPUs.
    pub gpu_hours: f64,
    /// Up to when those hours are counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counted_until: Option<Time>,
    /// It is set if the latest pilots have failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failures: Option<Failures>,
}

/// A pool's idle jobs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Demand {
    /// When they were read.
    pub read_at: Time,
    /// How many there were.
    pub idle_jobs: u32,
    /// How many of them ask for more than `spec.demand.largest`.
    pub too_large: u32,
    /// The sizes of pilot that most of the others need.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shapes: Vec<ShapeDemand>,
}

/// The idle jobs that need one size of pilot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ShapeDemand {
    /// The pilot's CPUs.
    pub cpus: u32,
    /// Its memory.
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u32,
    /// Its GPUs.
    pub gpus: u32,
    /// How many jobs there are.
    pub idle_jobs: u32,
    /// How many such pilots would run them all at once.
    pub pilots: u32,
}

/// Pilots that have failed, with no healthy one since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Failures {
    /// How many in a row.
    pub count: u32,
    /// When the latest was counted.
    pub last_at: Time,
    /// What became of that one.
    pub message: String,
}

impl Validate for PilotPoolSpec {
    fn check(&self, errors: &mut FieldErrors) {
        if !is_label_value(&self.queue_name) {
            errors.add("spec.queueName", "must be the name of a LocalQueue, of 63 characters at most");
        }
        let ccb = self.pool.ccb.as_ref().filter(|it| !it.is_empty());
        for (field, list) in [("spec.pool.address", Some(&self.pool.address)), ("spec.pool.ccb", ccb)] {
            if list.is_some_and(|list| !list.split(',').all(|each| is_collector(each.trim()))) {
                errors.add(
                    field,
                    "write each as HOST, HOST:PORT or HOST:PORT?sock=NAME, with commas between them",
                );
            }
        }
        if self.pool.token_path.as_ref().is_some_and(|path| !path.starts_with('/') || path.ends_with('/')) {
            errors.add("spec.pool.tokenPath", "must be the whole path of a file, from /");
        }
        if self
            .demand
            .gpu_resource
            .as_ref()
            .is_some_and(|name| !is_qualified_name(name) || !name.contains('/'))
        {
            errors.add("spec.demand.gpuResource", "must be an extended resource, such as amd.com/gpu");
        }
        let gpu = self.gpu_resource();
        for name in self.demand.largest.keys().filter(|name| !["cpu", "memory", gpu].contains(&name.as_str()))
        {
            errors.add(format!("spec.demand.largest[{name}]"), format!("must be cpu, memory or {gpu}"));
        }
        for (field, pause) in [
            ("spec.demand.interval", self.demand.interval),
            ("spec.limits.idleTimeout", self.limits.idle_timeout),
        ] {
            if pause.is_some_and(|pause| pause.0 < SHORTEST_INTERVAL) {
                errors.add(field, format!("must be {SHORTEST_INTERVAL:#} or more"));
            }
        }
    }
}

/// An image's start-up script may put it in a file or a command, so it is nothing but names and a number.
fn is_collector(text: &str) -> bool {
    let (address, socket) = text.split_once("?sock=").unwrap_or((text, "collector"));
    let is_port = |port: &str| port.parse::<u16>().is_ok() && !port.starts_with('+');
    let (host, _) = address.rsplit_once(':').filter(|(_, port)| is_port(port)).unwrap_or((address, ""));
    let in_brackets = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let is_host =
        in_brackets.map_or(is_dns_subdomain(&host.to_ascii_lowercase()), |it| it.parse::<Ipv6Addr>().is_ok());
    is_host && !socket.is_empty() && is_label_value(socket)
}

impl PilotPoolSpec {
    /// The resource that stands for a GPU.
    pub fn gpu_resource(&self) -> &str {
        self.demand.gpu_resource.as_deref().unwrap_or("nvidia.com/gpu")
    }

    /// How long a pilot that runs may take to be given a job.
    pub fn startup_time(&self) -> SignedDuration {
        self.demand.startup_time.map_or(SignedDuration::from_mins(3), |it| it.0)
    }

    /// How long a pilot goes without a job before it exits.
    pub fn idle_timeout(&self) -> SignedDuration {
        self.limits.idle_timeout.map_or(SignedDuration::from_mins(10), |it| it.0)
    }
}
