//! An external framework: a kind whose own controller creates the Workloads, and starts and stops the jobs. Only
//! `spec.managedBy` is known, so Roadstead only copies a job to its worker, and the copy's status back.

use std::sync::Arc;

use roadstead_api::config::ExternalKind;
use roadstead_model::cluster::Kind;
use serde_json::{Value, json};

use crate::jobs::KindRef;
use crate::jobs::description::Description;
use crate::jobs::kind::JobKind;

struct External(Description);

impl JobKind for External {
    fn description(&self) -> &Description {
        &self.0
    }

    fn is_external(&self) -> bool {
        true
    }

    fn is_suspended(&self, _: &Value) -> bool {
        true
    }

    fn set_suspended(&self, _: &mut Value, _: bool) {}
}

/// Parses `Kind.version.group`. The plural is guessed by Kubebuilder's rules.
pub fn kind_of(ExternalKind(written): &ExternalKind) -> Kind {
    let mut parts = written.splitn(3, '.');
    let [name, version, group] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let singular = name.to_lowercase();
    let plural = match singular.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "ch", "sh"].iter().any(|end| singular.ends_with(end)) => format!("{singular}es"),
        _ => format!("{singular}s"),
    };
    Kind::dynamic(&format!("{group}/{version}"), name, &plural)
}

pub fn job_kind(written: &ExternalKind) -> Option<KindRef> {
    let kind = kind_of(written);
    let spec = json!({
        "kind": kind.name,
        "version": kind.version(),
        "suspend": {"path": "spec.suspend"},
        "managedBy": {"path": "spec.managedBy"},
        "podSets": [],
    });
    let resource = format!("{}.{}", kind.plural, kind.group());
    Some(Arc::new(External(Description::new(&resource, None, serde_json::from_value(spec).ok()?))))
}
