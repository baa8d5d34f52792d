//! Detects the fields of a Job or a pod that an API server drops silently, because they are newer than the server or
//! behind a feature gate that is off. For the kinds of a CRD, strict validation makes the server report such fields.

use std::collections::BTreeSet;

use serde_json::Value;

use super::ApiError;

/// Maps, whose keys are not fields, and fields that sites' own webhooks remove on purpose. Every Kubernetes has these.
const NOT_COMPARED: [&str; 19] = [
    "metadata",
    "nodeSelector",
    "matchLabels",
    "requests",
    "limits",
    "overhead",
    "options",
    "volumeAttributes",
    "userAnnotations",
    "nodeAffinity",
    "tolerations",
    "priorityClassName",
    "priority",
    "preemptionPolicy",
    "runtimeClassName",
    "imagePullSecrets",
    "env",
    "envFrom",
    "ttlSecondsAfterFinished",
];

/// Paths such as `spec.template.spec.containers[].image`. All items of a list share a path, since webhooks insert
/// items.
pub type Fields = BTreeSet<String>;

/// Returns the fields that are set in an object's spec.
pub fn fields_of(object: &Value) -> Fields {
    let mut fields = Fields::new();
    collect(&object["spec"], "spec", &mut fields);
    fields
}

fn collect(value: &Value, path: &str, fields: &mut Fields) {
    match value {
        Value::Object(members) => {
            // A pod's own `resources` contain only maps, but not every Kubernetes has the field.
            fields.extend((path.ends_with("spec.resources") && !members.is_empty()).then(|| path.into()));
            for (name, member) in members.iter().filter(|(name, _)| !NOT_COMPARED.contains(&name.as_str())) {
                collect(member, &format!("{path}.{name}"), fields);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| collect(item, &format!("{path}[]"), fields)),
        Value::Null => {}
        _ => fields.extend((value != "").then(|| path.into())),
    }
}

/// Returns a refusal if the object, as the server would store it, lacks any field that was sent.
pub fn check(sent: &Fields, stored: &Value) -> Result<(), ApiError> {
    let kept = fields_of(stored);
    sent.difference(&kept).next().map_or(Ok(()), |field| {
        let message = format!("its Kubernetes would drop the field {field}");
        Err(ApiError::Refused { code: 422, message })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_dropped_field_is_named_and_a_sites_own_changes_are_not() {
        let pod = |spec: Value| json!({"spec": spec});
        let containers = json!([{"name": "a", "lifecycle": {"stopSignal": "SIGUSR1"}}]);
        for (sent, stored, dropped) in [
            (json!({"hostUsers": false}), json!({}), Some("spec.hostUsers")),
            (json!({"resources": {"limits": {"cpu": "1"}}}), json!({}), Some("spec.resources")),
            (
                json!({"containers": containers}),
                json!({"containers": [{"name": "a"}]}),
                Some("lifecycle.stopSignal"),
            ),
            (
                json!({"containers": containers}),
                json!({"containers": [{"name": "proxy"}, containers[0]]}),
                None,
            ),
            (
                json!({"nodeSelector": {"a": "b"}, "priorityClassName": "high", "affinity": {}}),
                json!({}),
                None,
            ),
        ] {
            let refusal =
                check(&fields_of(&pod(sent.clone())), &pod(stored)).err().map(|error| error.to_string());
            assert_eq!(refusal.is_some(), dropped.is_some(), "{sent}");
            assert!(refusal.zip(dropped).is_none_or(|(refusal, field)| refusal.ends_with(field)), "{sent}");
        }
    }
}
