//! Builds the CEL `matchConditions` with which the API server decides whether to call a webhook.
//!
//! A request that does not match is never sent, and so succeeds while the controller is down. JSON strings and lists
//! are valid CEL, so `json!` does the quoting.

use roadstead_api::keys;
use roadstead_controller::coverage::QUOTA_GATES;
use roadstead_model::cluster::Kind;
use serde_json::{Value, json};

/// Matches a new object, or a change to one of these fields.
pub fn differs(fields: &[impl AsRef<str>]) -> String {
    let changes =
        fields.iter().map(AsRef::as_ref).map(|field| format!(" || object.{field} != oldObject.{field}"));
    changes.fold("oldObject == null".into(), |test, change| test + &change)
}

/// Returns the optional path to a label, relative to an object or a template.
pub fn label(key: &str) -> String {
    format!("?metadata.?labels[?{}]", json!(key))
}

pub fn annotation(key: &str) -> String {
    format!("?metadata.?annotations[?{}]", json!(key))
}

/// Matches if `pod`, which is `object` or `oldObject`, has a scheduling gate that waits for quota.
pub fn has_quota_gate(pod: &str) -> String {
    format!("{pod}.spec.?schedulingGates.orValue([]).exists(g, g.name in {})", json!(QUOTA_GATES))
}

/// Matches if a status condition may be invalid. Some valid conditions match too, and the webhook decides.
pub fn may_have_invalid_condition() -> String {
    let is_plain = "c.type.matches('^[A-Za-z]{1,63}$') && c.reason.matches('^[A-Za-z]+$') \
                    && c.?observedGeneration.orValue(0) >= 0";
    format!("!object.?status.?conditions.orValue([]).all(c, {is_plain})")
}

/// Matches if the controller reference of `object` passes `test`, in which the reference is named `o`.
pub fn has_controller(object: &str, test: &str) -> String {
    format!(
        "{object}.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && {test})"
    )
}

/// Matches if the controller of `object` is of one of these kinds, and the request comes from that kind's operator.
pub fn is_by_owners_operator(object: &str, kinds: impl Iterator<Item = Kind>) -> String {
    let resources =
        Value::from_iter(kinds.map(|kind| (format!("{}/{}", kind.api_version, kind.name), kind.plural)));
    let test = format!(
        "o.apiVersion + '/' + o.kind in {resources} && authorizer.group(o.apiVersion.split('/')[0])\
         .resource({resources}[o.apiVersion + '/' + o.kind]).subresource('status')\
         .namespace(request.namespace).check('update').allowed()"
    );
    has_controller(object, &test)
}

/// Matches a request from the operator of the object's own kind, or from the garbage collector.
pub const IS_BY_OWN_OPERATOR: &str =
    "authorizer.requestResource.subresource('status').check('update').allowed()";

/// Matches a new pod that may request more than its annotation of admitted requests says. The webhook then decides.
pub fn may_be_oversized(excluded_prefixes: &[String]) -> String {
    let admitted = format!("object.{}", annotation(keys::ADMITTED_REQUESTS));
    let requests = "c.?resources.?requests.orValue({})";
    let pod_level = "object.spec.?resources.?requests.orValue({})";
    let amount = |list: &str| format!("(r in {list} ? quantity({list}[r]).asApproximateFloat() : 0.0)");
    let amounts = |containers: &str| format!("([0.0] + {containers}.map(c, {}))", amount(requests));
    let (init, overhead) = ("object.spec.?initContainers.orValue([])", "object.spec.?overhead.orValue({})");
    let total = format!(
        "{} + [{}, {}.sum() + [{}.sum(), {}.max()].max()].max()",
        amount(overhead),
        amount(pod_level),
        amounts(&format!("{init}.filter(c, has(c.restartPolicy))")),
        amounts("object.spec.containers"),
        amounts(&format!("{init}.filter(c, !has(c.restartPolicy))")),
    );
    // A list of one binds the resource's name to `r`. The factor allows for the rounding of sums.
    let is_exceeded = format!(
        "{admitted}.value().split(',').exists(e, e != '' && !e.endsWith('=') && [e.split('=')[0]].exists(r, \
         {total} > quantity(e.split('=')[1]).asApproximateFloat() * 1.000000001))"
    );
    let is_charged = String::from_iter(
        excluded_prefixes.iter().map(|prefix| format!(" && !r.startsWith({})", json!(prefix))),
    );
    let has_new_resource = format!(
        "((object.spec.containers + {init}).map(c, {requests}) + [{overhead}, {pod_level}])\
         .exists(l, l.exists(r, !(',' + {admitted}.value()).contains(',' + r + '='){is_charged}))"
    );
    format!(
        "{admitted}.hasValue() && (has(object.spec.resourceClaims) || {has_new_resource} || {is_exceeded})"
    )
}
