//! Decides what to do about one dependency, from the object in the home cluster and the object on the worker.

use roadstead_api::devices::ClaimSpec;
use roadstead_api::keys;
use roadstead_controller::multikueue::identity::Identity;
use roadstead_engine::FilterRejection;
use roadstead_model::cluster::{Kind, Meta, Object};
use roadstead_model::dependencies::{CLAIM_KINDS, ObjectReference, TOKEN_TYPE};
use roadstead_model::text::fingerprint;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// All that a pod can see of a ConfigMap or a Secret, or the spec of a claim, a claim template or a headless Service.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Content {
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<Value>,
    pub data: Map<String, Value>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub binary_data: Map<String, Value>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    type_: Option<String>,
}

/// A dependency, as the home cluster has it.
pub enum Original {
    Copied(Content),
    /// The object is not copied. The text says why, and follows the object's name in a message.
    NotCopied(&'static str),
}

pub enum Action<'a> {
    Nothing,
    Create(&'a Content),
    /// The worker has this manager's copy for another job. The content is set if that copy is out of date.
    Share(&'a Meta, Option<&'a Content>),
}

impl Content {
    fn read(kind: Kind, object: &Object) -> Option<Self> {
        let mut content: Self = object.read().ok()?;
        // Each cluster fills in a Service's other fields.
        if let Some(Value::Object(spec)) = content.spec.as_mut().filter(|_| kind == Kind::SERVICE) {
            spec.retain(|field, _| {
                ["clusterIP", "selector", "ports", "publishNotReadyAddresses"].contains(&&**field)
            });
        }
        Some(content)
    }

    /// Returns the fields of a manifest.
    pub fn fields(&self) -> Value {
        self.spec.as_ref().map_or_else(|| json!(self), |spec| json!({"spec": spec}))
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(&[&json!(self).to_string()], 32)
    }
}

impl Original {
    /// Returns what decides the charge for a claim or a claim template.
    pub fn claim_spec(&self, kind: Kind) -> Option<ClaimSpec> {
        let Self::Copied(Content { spec: Some(spec), .. }) = self else { return None };
        ClaimSpec::deserialize(if kind == Kind::CLAIM_TEMPLATE { &spec["spec"] } else { spec }).ok()
    }

    pub fn of(kind: Kind, found: Option<&Object>) -> Self {
        let Some((object, Some(content))) = found.map(|object| (object, Content::read(kind, object))) else {
            return Self::NotCopied("and neither has the manager: create it on the manager");
        };
        match (kind, object.meta.annotation(keys::FOLLOW)) {
            _ if content.type_.as_deref() == Some(TOKEN_TYPE) => {
                Self::NotCopied("and an account's token is never copied")
            }
            // The job is charged by its claims at home, so a worker must use those and no others.
            _ if CLAIM_KINDS.contains(&kind) => Self::Copied(content),
            (Kind::SERVICE, _) if content.fields()["spec"]["clusterIP"] != "None" => {
                Self::NotCopied("and only a headless Service is copied")
            }
            (_, Some("true")) | (Kind::CONFIG_MAP | Kind::SERVICE, None) => Self::Copied(content),
            _ => Self::NotCopied("which follows only with the annotation roadstead.dev/follow: \"true\""),
        }
    }
}

/// Returns a rejection of a worker that may clear up by itself.
pub fn transient(reason: String) -> FilterRejection {
    FilterRejection { reason: reason.into(), is_transient: true }
}

pub fn permanent(reason: String) -> FilterRejection {
    FilterRejection { reason: reason.into(), is_transient: false }
}

/// Returns the action for one dependency, or why the worker cannot run the job. Another manager's copy is never used,
/// because it is deleted with that manager's jobs. A copy that someone has edited counts as the worker's own object.
pub fn action_for<'a>(
    ObjectReference { kind, name, optional }: &ObjectReference,
    original: &'a Original,
    remote: Option<&'a Object>,
    identity: &Identity,
) -> Result<Action<'a>, FilterRejection> {
    let remote_content = remote.and_then(|found| Content::read(*kind, found));
    let annotation = |key| remote.and_then(|found| found.meta.annotation(key));
    let fingerprint = remote_content.as_ref().map(Content::fingerprint);
    let is_unedited = fingerprint.is_some() && annotation(keys::CONTENT) == fingerprint.as_deref();
    // `None` means that the object is not a manager's copy.
    let is_own_copy =
        annotation(keys::HOME_CLUSTER).filter(|_| is_unedited).map(|home| home == identity.home);
    let differs = |original: &Content| remote_content.as_ref() != Some(original);
    match (original, remote, is_own_copy) {
        (_, Some(found), _) if found.meta.deleting => {
            Err(transient(format!("is deleting its {kind} {name:?}")))
        }
        (_, _, Some(false)) => Err(transient(format!("has another manager's {kind} {name:?}"))),
        (Original::Copied(content), None, _) => Ok(Action::Create(content)),
        // The spec of a claim cannot be edited, and running pods depend on that of a Service.
        (Original::Copied(content), _, Some(true)) if content.spec.is_some() && differs(content) => {
            Err(transient(format!("runs jobs with an earlier version of {kind} {name:?}")))
        }
        (Original::Copied(content), Some(found), Some(true)) => {
            Ok(Action::Share(&found.meta, differs(content).then_some(content)))
        }
        (Original::Copied(content), Some(_), None) if differs(content) => {
            Err(permanent(format!("has a {kind} {name:?} of its own, which differs")))
        }
        (_, Some(_), None) => Ok(Action::Nothing),
        (Original::NotCopied(_), ..) if *optional => Ok(Action::Nothing),
        (Original::NotCopied(why), ..) => {
            // An operator may create a Service a moment after the pods.
            let rejection = if *kind == Kind::SERVICE { transient } else { permanent };
            Err(rejection(format!("has no {kind} {name:?}, {why}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::to_raw_value;

    use super::*;

    fn object(text: &str, manager: Option<&str>) -> Option<Object> {
        let metadata = match manager {
            Some(home) => {
                let data = Map::from_iter([("text".into(), text[..1].into())]);
                let sent = Content { data, ..Content::default() };
                json!({"annotations": {keys::HOME_CLUSTER: home, keys::CONTENT: sent.fingerprint()}})
            }
            None => json!({}),
        };
        Object::new(to_raw_value(&json!({"metadata": metadata, "data": {"text": text}})).unwrap()).ok()
    }

    #[test]
    fn only_this_managers_unedited_copies_are_written_to() {
        let identity = Identity { origin: "any".into(), home: "us".into() };
        for (kind, at_home, remote, optional, expected) in [
            (Kind::CONFIG_MAP, object("a", None), None, false, "create"),
            (Kind::CONFIG_MAP, object("a", None), object("a", None), false, "nothing"),
            (Kind::CONFIG_MAP, object("a", None), object("b", None), true, "which differs"),
            (Kind::CONFIG_MAP, object("a", None), object("a", Some("us")), false, "share"),
            (Kind::CONFIG_MAP, object("a", None), object("b", Some("us")), false, "update"),
            (Kind::CONFIG_MAP, object("a", None), object("a", Some("them")), false, "another manager's"),
            (Kind::CONFIG_MAP, object("a", None), object("a, edited", Some("us")), false, "which differs"),
            (Kind::CONFIG_MAP, None, object("b", None), false, "nothing"),
            (Kind::CONFIG_MAP, None, None, true, "nothing"),
            (Kind::CONFIG_MAP, None, None, false, "create it on the manager"),
            (Kind::SECRET, object("a", None), None, false, "only with the annotation"),
            (Kind::SECRET, object("a", None), object("a", Some("us")), false, "only with the annotation"),
            (Kind::SECRET, object("a", None), object("b", None), false, "nothing"),
        ] {
            let reference = ObjectReference { kind, name: "n".into(), optional };
            let original = Original::of(kind, at_home.as_ref());
            let actual = match action_for(&reference, &original, remote.as_ref(), &identity) {
                Ok(Action::Nothing) => "nothing".into(),
                Ok(Action::Create(_)) => "create".into(),
                Ok(Action::Share(_, None)) => "share".into(),
                Ok(Action::Share(_, Some(_))) => "update".into(),
                Err(rejection) => rejection.reason,
            };
            assert!(actual.contains(expected), "{actual:?} does not say {expected:?}");
        }
    }
}
