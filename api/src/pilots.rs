//! PilotPool, in `roadstead.dev/v1alpha1`: lending idle capacity to an HTCondor pool.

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

/// The longest name of a PilotPool. Its pilots' names are longer, and have to fit in a label.
pub const MAX_NAME_LENGTH: usize = 40;
const MIN_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

/// The pilots to run, and the pool that they join.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "roadstead.dev", version = "v1alpha1", kind = "PilotPool", namespaced, shortname = "pp")]
#[kube(status = "PilotPoolStatus", doc = "Runs pilots that join an HTCondor pool, as Jobs in a LocalQueue.")]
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
    /// How the pool's idle jobs are counted, and how pilots are sized for them in the mode `Demand`.
    #[serde(default)]
    pub demand: DemandSettings,
    /// How many pilots there may be, and for how long.
    #[serde(default)]
    pub limits: Limits,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// The pool's collector, as `HOST` or `HOST:PORT`, or several with commas between them.
    #[schemars(length(min = 1, max = 1024))]
    pub address: String,
    /// The connection broker through which schedds reach a pilot, written like `address`. The default is the collector,
    /// and `""` means no broker. A pool that OSG's image knows has brokers of its own.
    #[schemars(length(max = 1024))]
    pub ccb: Option<String>,
    /// The Secret with the pool's IDTOKEN, in the PilotPool's namespace.
    pub token_secret: TokenSecret,
    /// The path at which the image expects the token. By default, the token is put where HTCondor itself looks.
    #[schemars(length(max = 1024))]
    pub token_path: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenSecret {
    /// The name of the Secret.
    #[schemars(transform = schema::object_name)]
    pub name: String,
    /// The key of the token in the Secret. The default is `token`.
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    /// A few pilots always wait in the queue, and take whatever capacity comes free.
    #[default]
    Backfill,
    /// Pilots are started for the pool's idle jobs, and sized to fit those jobs.
    Demand,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DemandSettings {
    /// A ClassAd expression. Only the idle jobs for which it is true are counted.
    #[schemars(length(max = 4096))]
    pub constraint: Option<String>,
    /// The time between two queries of the pool. The default is `1m`, or `10m` with `Backfill`.
    pub interval: Option<Duration>,
    /// How long a running pilot may take to get a job. Until then it counts as meeting demand. The default is `3m`.
    pub startup_time: Option<Duration>,
    /// The resource that stands for a GPU. The default is `nvidia.com/gpu`.
    pub gpu_resource: Option<String>,
    /// The most that one pilot may request. The defaults are 64 `cpu`, `512Gi` of `memory` and 8 GPUs.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub largest: ResourceList,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Limits {
    /// The most pilots in total. With 0, running pilots go on and no others start. The default is 100.
    #[schemars(range(max = 10_000))]
    pub pilots: Option<u32>,
    /// The most pilots of each size that wait in the queue at once. The default is 5.
    #[schemars(range(min = 1, max = 1000))]
    pub waiting: Option<u32>,
    /// A pilot exits after this long without a job. The default is `10m`.
    pub idle_timeout: Option<Duration>,
}

/// How the pilots are doing.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PilotPoolStatus {
    /// `Active` says whether pilots are being started. `PoolReachable` says whether demand can be read.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The pool's idle jobs, when the pool was last queried.
    pub demand: Option<Demand>,
    /// How many pilots wait in the queue, or for their pod to start.
    pub waiting: u32,
    /// How many pilots have a running pod.
    pub running: u32,
    /// How many running pilots had a job when the pool was last queried.
    pub claimed: u32,
    /// The CPU-hours for which the pool's jobs have claimed the pilots.
    pub cpu_hours: f64,
    /// The GPU-hours for which the pool's jobs have claimed the pilots.
    pub gpu_hours: f64,
    /// The time up to which `cpuHours` and `gpuHours` are counted.
    pub counted_until: Option<Time>,
    /// The pilots that have failed since the last healthy pilot, if any have.
    pub failures: Option<Failures>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Demand {
    /// When the pool was queried.
    pub read_at: Time,
    /// How many jobs were idle.
    pub idle_jobs: u32,
    /// How many idle jobs request more than `spec.demand.largest`.
    pub too_large: u32,
    /// The sizes of pilot that most of the other idle jobs need.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shapes: Vec<ShapeDemand>,
}

/// The idle jobs that need one size of pilot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ShapeDemand {
    /// The pilot's CPUs.
    pub cpus: u32,
    /// The pilot's memory, in MiB.
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u32,
    /// The pilot's GPUs.
    pub gpus: u32,
    /// How many idle jobs need this size.
    pub idle_jobs: u32,
    /// How many such pilots would run all those jobs at once.
    pub pilots: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Failures {
    /// How many pilots have failed in a row.
    pub count: u32,
    /// When the latest failure was counted.
    pub last_at: Time,
    /// How the latest pilot failed.
    pub message: String,
}

impl Validate for PilotPoolSpec {
    fn check(&self, errors: &mut FieldErrors) {
        if !is_label_value(&self.queue_name) {
            errors.add("spec.queueName", "must be the name of a LocalQueue, of 63 characters at most");
        }
        let ccb = self.pool.ccb.as_ref().filter(|ccb| !ccb.is_empty());
        for (field, list) in [("spec.pool.address", Some(&self.pool.address)), ("spec.pool.ccb", ccb)] {
            if list.is_some_and(|list| !list.split(',').all(|address| is_collector(address.trim()))) {
                let fix = "write each as HOST, HOST:PORT or HOST:PORT?sock=NAME, with commas between them";
                errors.add(field, fix);
            }
        }
        if self.pool.token_path.as_ref().is_some_and(|path| !path.starts_with('/') || path.ends_with('/')) {
            errors.add("spec.pool.tokenPath", "must be the whole path of a file, from /");
        }
        let gpu = self.gpu_resource();
        if !is_qualified_name(gpu) || !gpu.contains('/') {
            errors.add("spec.demand.gpuResource", "must be an extended resource, such as amd.com/gpu");
        }
        let known = ["cpu", "memory", gpu];
        for name in self.demand.largest.keys().filter(|name| !known.contains(&name.as_str())) {
            errors.add(format!("spec.demand.largest[{name}]"), format!("must be cpu, memory or {gpu}"));
        }
        for (field, pause) in [
            ("spec.demand.interval", self.demand.interval),
            ("spec.limits.idleTimeout", self.limits.idle_timeout),
        ] {
            if pause.is_some_and(|pause| pause.0 < MIN_INTERVAL) {
                errors.add(field, format!("must be {MIN_INTERVAL:#} or more"));
            }
        }
    }
}

/// True for a valid collector address. An image's start-up script may put the address in a file or a command, so only
/// names and a number are allowed.
fn is_collector(text: &str) -> bool {
    let (address, socket) = text.split_once("?sock=").unwrap_or((text, "collector"));
    let is_port = |port: &str| port.parse::<u16>().is_ok() && !port.starts_with('+');
    let (host, _) = address.rsplit_once(':').filter(|(_, port)| is_port(port)).unwrap_or((address, ""));
    let in_brackets = host.strip_prefix('[').and_then(|ip| ip.strip_suffix(']'));
    let is_host =
        in_brackets.map_or(is_dns_subdomain(&host.to_ascii_lowercase()), |ip| ip.parse::<Ipv6Addr>().is_ok());
    is_host && !socket.is_empty() && is_label_value(socket)
}

impl PilotPoolSpec {
    pub fn gpu_resource(&self) -> &str {
        self.demand.gpu_resource.as_deref().unwrap_or("nvidia.com/gpu")
    }

    pub fn startup_time(&self) -> SignedDuration {
        self.demand.startup_time.map_or(SignedDuration::from_mins(3), |duration| duration.0)
    }

    pub fn idle_timeout(&self) -> SignedDuration {
        self.limits.idle_timeout.map_or(SignedDuration::from_mins(10), |duration| duration.0)
    }
}
