//! What has to be done about one object that a pod refers to, given what the two clusters have.

use roadstead_api::keys;
use roadstead_controller::multikueue::identity::Identity;
use roadstead_engine::Bar;
use roadstead_model::cluster::{Kind, Meta, Object};
use roadstead_model::dependencies::{ObjectReference, TOKEN_TYPE};
use roadstead_model::text::fingerprint;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// All that a pod can see of a ConfigMap or a Secret.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Content {
    pub data: Map<String, Value>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub binary_data: Map<String, Value>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    type_: Option<String>,
}

pub enum Original {
    Follows(Content),
    /// Why, to follow its name.
    Stays(&'static str),
}

pub enum Step<'a> {
    Nothing,
    Create(&'a Content),
    /// It is there for another job of ours, and may be out of date.
    Share(&'a Meta, Option<&'a Content>),
}

impl Content {
    pub fn fingerprint(&self) -> String {
        fingerprint(&[&json!(self).to_string()], 32)
    }
}

impl Original {
    pub fn of(kind: Kind, found: Option<&Object>) -> Self {
        let Some((object, content)) = found.and_then(|it| Some((it, it.read::<Content>().ok()?))) else {
            return Self::Stays("which is not at home either");
        };
        match (kind, object.meta.annotation(keys::FOLLOW)) {
            _ if content.type_.as_deref() == Some(TOKEN_TYPE) => {
                Self::Stays("and an account's token never follows")
            }
            (_, Some("true")) | (Kind::CONFIG_MAP, None) => Self::Follows(content),
            _ => Self::Stays("which follows only with the annotation roadstead.dev/follow: \"true\""),
        }
    }
}

pub fn bar(is_passing: bool, reason: String) -> Bar {
    Bar { reason: reason.into(), is_passing }
}

/// A follower of another manager's is never used, since it goes with that manager's jobs. One that someone
/// has edited there is the site's own.
pub fn next<'a>(
    ObjectReference { kind, name, optional }: &ObjectReference,
    original: &'a Original,
    there: Option<&'a Object>,
    identity: &Identity,
) -> Result<Step<'a>, Bar> {
    let is_as_sent = |found: &&Object| {
        found
            .read::<Content>()
            .is_ok_and(|it| found.meta.annotation(keys::CONTENT) == Some(&it.fingerprint()))
    };
    let sender = there.filter(is_as_sent);
    let is_ours =
        sender.and_then(|it| it.meta.annotation(keys::HOME_CLUSTER)).map(|home| home == identity.home);
    let is_same = |found: &Object, content: &Content| found.read::<Content>().is_ok_and(|it| it == *content);
    match (original, there, is_ours) {
        (_, Some(found), _) if found.meta.deleting => {
            Err(bar(true, format!("is deleting its {kind} {name:?}")))
        }
        (_, _, Some(false)) => Err(bar(true, format!("has another manager's {kind} {name:?}"))),
        (Original::Follows(content), None, _) => Ok(Step::Create(content)),
        (Original::Follows(content), Some(found), Some(true)) => {
            Ok(Step::Share(&found.meta, Some(content).filter(|it| !is_same(found, it))))
        }
        (Original::Follows(content), Some(found), None) if !is_same(found, content) => {
            Err(bar(false, format!("has a {kind} {name:?} of its own, which differs")))
        }
        (_, Some(_), None) => Ok(Step::Nothing),
        (Original::Stays(_), ..) if *optional => Ok(Step::Nothing),
        (Original::Stays(why), ..) => Err(bar(false, format!("has no {kind} {name:?}, {why}"))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::to_raw_value;

    use super::*;

    fn object(text: &str, sender: Option<&str>) -> Option<Object> {
        let metadata = match sender {
            Some(home) => {
                let sent = Content {
                    data: Map::from_iter([("text".into(), text[..1].into())]),
                    ..Content::default()
                };
                json!({"annotations": {keys::HOME_CLUSTER: home, keys::CONTENT: sent.fingerprint()}})
            }
            None => json!({}),
        };
        Object::new(to_raw_value(&json!({"metadata": metadata, "data": {"text": text}})).unwrap()).ok()
    }

    #[test]
    fn only_what_we_put_there_is_ever_written_to() {
        let identity = Identity { origin: "any".into(), home: "us".into() };
        for (kind, at_home, there, optional, expected) in [
            (Kind::CONFIG_MAP, object("a", None), None, false, "create"),
            (Kind::CONFIG_MAP, object("a", None), object("a", None), false, "nothing"),
            (Kind::CONFIG_MAP, object("a", None), object("b", None), true, "which differs"),
            (Kind::CONFIG_MAP, object("a", None), object("a", Some("us")), false, "share"),
            (Kind::CONFIG_MAP, object("a", None), object("b", Some("us")), false, "update"),
            (Kind::CONFIG_MAP, object("a", None), object("a", Some("them")), false, "another manager's"),
            (Kind::CONFIG_MAP, object("a", None), object("a, edited", Some("us")), false, "which differs"),
            (Kind::CONFIG_MAP, None, object("b", None), false, "nothing"),
            (Kind::CONFIG_MAP, None, None, true, "nothing"),
            (Kind::CONFIG_MAP, None, None, false, "not at home either"),
            (Kind::SECRET, object("a", None), None, false, "only with the annotation"),
            (Kind::SECRET, object("a", None), object("a", Some("us")), false, "only with the annotation"),
            (Kind::SECRET, object("a", None), object("b", None), false, "nothing"),
        ] {
            let (need, original) =
                (ObjectReference { kind, name: "n".into(), optional }, Original::of(kind, at_home.as_ref()));
            let said = match next(&need, &original, there.as_ref(), &identity) {
                Ok(Step::Nothing) => "nothing".into(),
                Ok(Step::Create(_)) => "create".into(),
                Ok(Step::Share(_, None)) => "share".into(),
                Ok(Step::Share(_, Some(_))) => "update".into(),
                Err(bar) => bar.reason,
            };
            assert!(said.contains(expected), "{said:?} does not say {expected:?}");
        }
    }
}
