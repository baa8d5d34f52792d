//! The values of settings. Each is checked as it is read, so that an error has its position in the file.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Deserializer, de};

use super::{CustomLabel, DeviceClassMapping, Transformation, custom_labels, device_mappings};
use crate::validation::{is_dns_label, is_label_value};

/// The time by which a job that timed out is ordered in its queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum RequeuingTimestamp {
    #[default]
    Eviction,
    Creation,
}

/// A test of whether one queue may preempt another under fair sharing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum PreemptionStrategy {
    LessThanOrEqualToFinalShare,
    LessThanInitialShare,
}

/// One strategy, or both in the order in which they are declared.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<PreemptionStrategy>")]
pub struct PreemptionStrategies(pub Vec<PreemptionStrategy>);

impl Default for PreemptionStrategies {
    fn default() -> Self {
        Self(vec![PreemptionStrategy::LessThanOrEqualToFinalShare, PreemptionStrategy::LessThanInitialShare])
    }
}

impl TryFrom<Vec<PreemptionStrategy>> for PreemptionStrategies {
    type Error = &'static str;

    fn try_from(listed: Vec<PreemptionStrategy>) -> Result<Self, Self::Error> {
        match listed.len() {
            1 => Ok(Self(listed)),
            _ if listed.is_empty() || listed == Self::default().0 => Ok(Self::default()),
            _ => Err("list one strategy, or LessThanOrEqualToFinalShare and then LessThanInitialShare"),
        }
    }
}

/// Whether a transformed resource is also charged as itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum TransformationStrategy {
    #[default]
    Retain,
    Replace,
}

/// What becomes of a job that requests a resource which its ClusterQueue does not cover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum QuotaCheckStrategy {
    /// The job waits.
    #[default]
    BlockUndeclared,
    /// The job is not charged for that resource.
    IgnoreUndeclared,
}

/// The version of the file, once an older one has been converted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum ApiVersion {
    #[serde(rename = "config.kueue.x-k8s.io/v1beta2")]
    V1Beta2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum ConfigurationKind {
    Configuration,
}

/// An address to listen on, such as `:8081` or `127.0.0.1:8081`. `0` turns the listener off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum BindAddress {
    Off,
    On { host: Option<IpAddr>, port: u16 },
}

impl TryFrom<String> for BindAddress {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let (host, port) = text.rsplit_once(':')?;
            let host = match host.trim_matches(['[', ']']) {
                "" => None,
                "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
                address => Some(address.parse().ok()?),
            };
            Some(Self::On { host, port: port.parse().ok()? })
        };
        let address = if text == "0" { Some(Self::Off) } else { parse() };
        address.ok_or_else(|| format!("{text:?} is not an address: write it as :8081 or 127.0.0.1:8081"))
    }
}

/// The oldest TLS version that a server accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum TlsVersion {
    /// Older versions are never used, even if the setting names one.
    #[default]
    #[serde(alias = "", alias = "VersionTLS10", alias = "VersionTLS11")]
    VersionTLS12,
    VersionTLS13,
}

/// The cipher suites of TLS 1.2 that may be used, read by Go's names and kept by number. As in Go, the suites of
/// TLS 1.3 cannot be limited.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct CipherSuites(Option<Vec<u16>>);

/// The supported suites of TLS 1.2. Go also knows the last two without `_SHA256`.
const SUITES: [(&str, u16); 6] = [
    ("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", 0xc02b),
    ("TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", 0xc02c),
    ("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", 0xc02f),
    ("TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", 0xc030),
    ("TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca8),
    ("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca9),
];
const SUITES_OF_TLS_13: [&str; 3] =
    ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"];
/// Parts of the names of weak suites. Go still has those suites, and Roadstead never offers them.
const WEAK: [&str; 3] = ["_CBC_", "_RC4_", "TLS_RSA_WITH_"];

impl TryFrom<Vec<String>> for CipherSuites {
    type Error = String;

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        let mut numbers = Vec::new();
        for name in &names {
            let is_named = |known: &str| {
                known == name || known.ends_with("1305_SHA256") && known.strip_suffix("_SHA256") == Some(name)
            };
            let is_weak = WEAK.iter().any(|marker| name.contains(marker));
            if let Some((_, number)) = SUITES.iter().find(|(known, _)| is_named(known)) {
                numbers.push(*number);
            } else if !is_weak && !SUITES_OF_TLS_13.contains(&name.as_str()) {
                let (example, _) = SUITES[0];
                return Err(format!("{name:?} is not a cipher suite: use Go's names, such as {example}"));
            }
        }
        Ok(Self((!names.is_empty()).then_some(numbers)))
    }
}

impl CipherSuites {
    pub fn allow(&self, suite: u16) -> bool {
        self.0.as_ref().is_none_or(|listed| listed.contains(&suite))
    }
}

impl Curves {
    pub fn allow(&self, curve: u16) -> bool {
        self.0.is_empty() || self.0.contains(&curve)
    }
}

/// Declares newtypes whose values are checked as they are read.
macro_rules! checked {
    ($($(#[$attribute:meta])* $name:ident($inner:ty) => $check:expr;)*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name(pub $inner);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let check: fn(&$inner) -> Result<(), String> = $check;
                let value: $inner = Deserialize::deserialize(deserializer)?;
                check(&value).map(|()| Self(value)).map_err(de::Error::custom)
            }
        }
    )*};
}

checked! {
    /// The name of a kind of job that Kueue can queue, such as `batch/job`.
    Framework(String) => |name| no_misspelt_framework(name);
    /// A kind that another controller queues, as `Kind.version.group`.
    ExternalKind(String) => |name| match name.splitn(3, '.').filter(|part| !part.is_empty()).count() {
        3 => Ok(()),
        _ => Err(format!("{name:?} is not a kind: write it as Kind.version.group, such as PipelineRun.v1.tekton.dev")),
    };
    /// The name of a namespace or a Service.
    DnsLabel(String) => |name| allowed(name, is_dns_label(name), "lower-case letters, digits or '-'");
    /// The value of a label, not empty.
    LabelValue(String) => |value| {
        allowed(value, !value.is_empty() && is_label_value(value), "letters, digits, '-', '_' or '.'")
    };
    /// What one unit of a resource counts for in a LocalQueue's usage.
    ResourceWeight(f64) => |weight| require(weight.is_finite() && *weight >= 0.0, "must be a number, 0 or more");
    Transformations(Vec<Transformation>) => |listed| one_for_each_input(listed);
    DeviceClassMappings(Vec<DeviceClassMapping>) => |mappings| device_mappings::check(mappings);
    CustomLabels(Vec<CustomLabel>) => |labels| custom_labels::check(labels);
    /// The key exchanges that TLS may use.
    Curves(Vec<u16>) => |numbers| {
        let is_usable = numbers.is_empty() || numbers.iter().any(|number| [23, 24, 29].contains(number));
        require(is_usable, "list at least one of 23 (P-256), 24 (P-384) and 29 (X25519)")
    };
}

fn one_for_each_input(listed: &[Transformation]) -> Result<(), String> {
    let mut inputs = BTreeSet::new();
    let mut names = listed.iter().map(|transformation| transformation.input.as_str());
    match names.find(|input| input.is_empty() || !inputs.insert(*input)) {
        Some("") => Err("give each transformation an input".into()),
        Some(input) => Err(format!("{input:?} is the input of two transformations: merge their outputs")),
        None => Ok(()),
    }
}

const FRAMEWORKS: &str = "batch/job pod deployment statefulset jobset.x-k8s.io/jobset \
    ray.io/rayjob ray.io/raycluster ray.io/rayservice kubeflow.org/mpijob kubeflow.org/pytorchjob \
    kubeflow.org/tfjob kubeflow.org/xgboostjob kubeflow.org/paddlejob kubeflow.org/jaxjob kubeflow.org/mxjob \
    trainer.kubeflow.org/trainjob workload.codeflare.dev/appwrapper \
    leaderworkerset.x-k8s.io/leaderworkerset sparkoperator.k8s.io/sparkapplication";

/// Refuses a name that is close to a known one. Any other may be a newer Kueue's framework, and is only reported.
fn no_misspelt_framework(name: &str) -> Result<(), String> {
    let distance = |known: &str| strsim::levenshtein(known, &name.to_lowercase());
    let nearest = FRAMEWORKS.split_whitespace().min_by_key(|known| distance(known));
    match nearest.filter(|known| *known != name && distance(known) <= 2) {
        Some(meant) => Err(format!("{name:?} is not a known framework: did you mean {meant:?}?")),
        None => Ok(()),
    }
}

fn allowed(text: &str, is_valid: bool, characters: &str) -> Result<(), String> {
    require(is_valid, &format!("{text:?} is not allowed here: use 1 to 63 {characters}"))
}

fn require(is_met: bool, problem: &str) -> Result<(), String> {
    if is_met { Ok(()) } else { Err(problem.into()) }
}
