//! Refuses the queue label on kinds that would accept it, and would then run without being queued.
//!
//! Other kinds are left alone. Tools put one label on everything that they install, and many operators are queued
//! by passing the label on to their pods.

use roadstead_api::keys;
use roadstead_model::cluster::{Kind, Owner};

use super::label_field;
use crate::jobs::json::field_name;
use crate::jobs::{PARENTS, kinds};

pub struct Unsupported {
    pub kind: Kind,
    fix: Fix,
}

enum Fix {
    /// The Configuration leaves this framework out.
    Enable(&'static str),
    /// The objects that the kind creates are queued, if the template at this pointer has the label.
    LabelTemplate(&'static str),
    /// A JobKind could describe the kind.
    Declare,
}

const POD_TEMPLATE: Fix = Fix::LabelTemplate("/spec/template");
const NEVER_QUEUED: [(Kind, Fix); 5] = [
    (Kind::new("kubeflow.org/v1", "MPIJob", "mpijobs"), Fix::Declare),
    (Kind::CRON_JOB, Fix::LabelTemplate("/spec/jobTemplate")),
    (Kind::DAEMON_SET, POD_TEMPLATE),
    (Kind::REPLICATION_CONTROLLER, POD_TEMPLATE),
    (Kind::REPLICA_SET, POD_TEMPLATE),
];

impl Unsupported {
    /// Returns every kind that is unsupported under some Configuration.
    pub fn all() -> impl Iterator<Item = Self> {
        let built_in = kinds::built_in().iter().map(|it| (it.kind(), it.description().framework.as_str()));
        let optional = built_in.chain(PARENTS).map(|(kind, framework)| (kind, Fix::Enable(framework)));
        optional.chain(NEVER_QUEUED).map(|(kind, fix)| Self { kind, fix })
    }

    /// True if Kueue starts and stops the jobs of an owner's kind, and Roadstead does not.
    pub fn is_queued_by_kueue(owner: &Owner) -> bool {
        let mut built_in = kinds::built_in().iter().map(|kind| kind.kind());
        let is_built_in = built_in.any(|kind| kind.api_version == owner.api_version && owner.is_a(kind));
        !is_built_in
            && NEVER_QUEUED.iter().any(|(kind, fix)| matches!(fix, Fix::Declare) && owner.is_a(*kind))
    }

    /// Returns the pointer to the template whose label makes an object of this kind acceptable, if there is one.
    pub fn template(&self) -> Option<&'static str> {
        match self.fix {
            Fix::LabelTemplate(pointer) => Some(pointer),
            _ => None,
        }
    }

    /// Returns why an object of this kind may not have the queue label.
    pub fn refusal(&self) -> String {
        let Kind { name, api_version, .. } = self.kind;
        let fix = match self.fix {
            Fix::Enable(framework) => format!(
                "ask an administrator to add {framework} to integrations.frameworks, or remove the label"
            ),
            Fix::LabelTemplate(pointer) => format!("put the label on {}.metadata too", field_name(pointer)),
            Fix::Declare => {
                "submit a kind that is, such as a Job, JobSet or StatefulSet, or ask an administrator \
                             to describe this kind with a JobKind"
                    .into()
            }
        };
        let problem =
            format!("a {name} of {api_version} is not queued here, so its pods would run without quota");
        format!("{}: {problem}: {fix}", label_field(keys::QUEUE_NAME))
    }
}
