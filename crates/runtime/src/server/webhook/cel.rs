//! The CEL tests with which the API server decides whether to call a webhook. JSON strings and lists are CEL too.
//!
//! A request that fails its test is never sent, and so works while the controller is down.

use roadstead_api::keys;
use roadstead_model::cluster::Kind;
use serde_json::{Value, json};

/// A new object, or a change to one of these fields.
pub fn differs(fields: &[impl AsRef<str>]) -> String {
    let changes =
        fields.iter().map(AsRef::as_ref).map(|field| format!(" || object.{field} != oldObject.{field}"));
    changes.fold("oldObject == null".into(), |test, change| test + &change)
}

/// The optional field of a label, from the object or template down.
pub fn label(key: &str) -> String {
    format!("?metadata.?labels[?{}]", json!(key))
}

pub fn annotation(key: &str) -> String {
    format!("?metadata.?annotations[?{}]", json!(key))
}

/// Whether the pod `object` or `oldObject` has our quota gate.
pub fn has_quota_gate(pod: &str) -> String {
    format!("{pod}.spec.?schedulingGates.orValue([]).exists(g, g.name == {})", json!(keys::QUOTA_GATE))
}

/// A condition of the object may be invalid. The test matches some valid ones too, and the webhook decides.
pub fn has_odd_condition() -> String {
    let is_plain = "c.type.matches('^[A-Za-z]{1,63}$') && c.reason.matches('^[A-Za-z]+$') \
                    && c.?observedGeneration.orValue(0) >= 0";
    format!("!object.?status.?conditions.orValue([]).all(c, {is_plain})")
}

/// The controller of `object` or `oldObject` passes a test, in which it is `o`.
pub fn has_controller(object: &str, test: &str) -> String {
    format!(
        "{object}.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && {test})"
    )
}

/// The controller of `object` or `oldObject` is of one of these kinds, and the request comes from its operator.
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

/// The request comes from the operator of the object's own kind, or from the garbage collector.
pub const IS_BY_OWN_OPERATOR: &str =
    "authorizer.requestResource.subresource('status').check('update').allowed()";

/// A new pod may request more than its annotation of admitted requests says. In doubt, the webhook decides.
pub fn may_be_oversized(excluded_prefixes: &[String]) -> String {
    let admitted = format!("object.{}", annotation(keys::ADMITTED_REQUESTS));
    let (requests, of_pod) =
        ("c.?resources.?requests.orValue({})", "object.spec.?resources.?requests.orValue({})");
    let amount = |list: &str| format!("(r in {list} ? quantity({list}[r]).asApproximateFloat() : 0.0)");
    let amounts = |containers: &str| format!("([0.0] + {containers}.map(c, {}))", amount(requests));
    let (init, overhead) = ("object.spec.?initContainers.orValue([])", "object.spec.?overhead.orValue({})");
    let total = format!(
        "{} + [{}, {}.sum() + [{}.sum(), {}.max()].max()].max()",
        amount(overhead),
        amount(of_pod),
        amounts(&format!("{init}.filter(c, has(c.restartPolicy))")),
        amounts("object.spec.containers"),
        amounts(&format!("{init}.filter(c, !has(c.restartPolicy))")),
    );
    // A list of one binds the resource's name to `r`. The factor allows for the rounding of sums.
    let is_exceeded = format!(
        "{admitted}.value().split(',').exists(e, e != '' && !e.endsWith('=') && [e.split('=')[0]].exists(r, \
         {total} > quantity(e.split('=')[1]).asApproximateFloat() * 1.000000001))"
    );
    let is_charged =
        String::from_iter(excluded_prefixes.iter().map(|it| format!(" && !r.startsWith({})", json!(it))));
    let has_other = format!(
        "((object.spec.containers + {init}).map(c, {requests}) + [{overhead}, {of_pod}])\
         .exists(l, l.exists(r, !(',' + {admitted}.value()).contains(',' + r + '='){is_charged}))"
    );
    format!("{admitted}.hasValue() && (has(object.spec.resourceClaims) || {has_other} || {is_exceeded})")
}
