//! The values of settings. Each is checked as it is read, so that an error has its position in the file.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use serde::Deserialize;

use super::Transformation;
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

/// What one unit of a resource counts for in a LocalQueue's usage.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct ResourceWeight(pub f64);

impl TryFrom<f64> for ResourceWeight {
    type Error = &'static str;

    fn try_from(weight: f64) -> Result<Self, Self::Error> {
        (weight.is_finite() && weight >= 0.0).then_some(Self(weight)).ok_or("must be a number, 0 or more")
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

/// At most one transformation for each input resource.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Vec<Transformation>")]
pub struct Transformations(pub Vec<Transformation>);

impl TryFrom<Vec<Transformation>> for Transformations {
    type Error = String;

    fn try_from(listed: Vec<Transformation>) -> Result<Self, String> {
        let mut inputs = BTreeSet::new();
        let mut names = listed.iter().map(|transformation| transformation.input.as_str());
        match names.find(|input| input.is_empty() || !inputs.insert(*input)) {
            Some("") => Err("give each transformation an input".into()),
            Some(input) => Err(format!("{input:?} is the input of two transformations: merge their outputs")),
            None => Ok(Self(listed)),
        }
    }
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

/// Declares text that is checked as it is read.
macro_rules! checked_text {
    ($($(#[$doc:meta])* $name:ident => $check:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(pub String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let check: fn(&str) -> Result<(), String> = $check;
                check(&text).map_err(|problem| format!("{text:?} is not {problem}")).map(|()| Self(text))
            }
        }
    )*};
}

checked_text! {
    /// The name of a kind of job that Kueue can queue, such as `batch/job`.
    Framework => no_misspelt_framework;
    /// A kind that another controller queues, as `Kind.version.group`.
    ExternalKind => |name| match name.splitn(3, '.').filter(|part| !part.is_empty()).count() {
        3 => Ok(()),
        _ => Err("a kind: write it as Kind.version.group, such as PipelineRun.v1.tekton.dev".into()),
    };
    /// The name of a namespace or a Service.
    DnsLabel => |name| allowed(is_dns_label(name), "lower-case letters, digits or '-'");
    /// The value of a label, not empty.
    LabelValue => |value| {
        allowed(!value.is_empty() && is_label_value(value), "letters, digits, '-', '_' or '.'")
    };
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
        Some(meant) => Err(format!("a known framework: did you mean {meant:?}?")),
        None => Ok(()),
    }
}

fn allowed(valid: bool, characters: &str) -> Result<(), String> {
    valid.then_some(()).ok_or_else(|| format!("allowed here: use 1 to 63 {characters}"))
}
