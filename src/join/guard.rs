//! What RBAC cannot say: that a manager may make only jobs that queue, and touch only what it has made.

use std::time::Duration;

use roadstead_api::keys;
use roadstead_controller::jobs::KindRef;
use roadstead_model::cluster::Kind;
use roadstead_model::dependencies::TOKEN_TYPE;
use serde_json::{Value, json};

pub struct Limits<'a> {
    pub user: &'a str,
    /// The manager's identity.
    pub home: &'a str,
    pub lease: &'a str,
    /// The only LocalQueue that it may use, if it may not use any.
    pub queue: Option<&'a str>,
    pub jobs: &'a [KindRef],
}

/// Text goes into its expressions as JSON, which CEL reads.
pub fn policy(name: &str, limits: &Limits) -> [(Kind, Value); 2] {
    let others = [Kind::WORKLOAD, Kind::CONFIG_MAP, Kind::SECRET, Kind::MANAGER_LEASE];
    let rules = limits.jobs.iter().map(|it| it.kind()).chain(others).map(|kind| {
        let operations = ["CREATE", "UPDATE", "DELETE"];
        json!({"apiGroups": [kind.group()], "apiVersions": ["*"], "resources": [kind.plural], "operations": operations})
    });
    let validations = validations(limits).map(|(expression, message)| {
        json!({"expression": expression, "message": format!("a manager {message}"), "reason": "Forbidden"})
    });
    let spec = json!({
        "matchConditions": [is_user(limits.user)],
        "matchConstraints": {"resourceRules": Value::from_iter(rules)},
        "variables": [
            {"name": "kind", "expression": "request.resource.group + '/' + request.resource.resource"},
            {"name": "objects", "expression": "[object, oldObject].filter(it, it != null)"},
        ],
        "validations": validations,
    });
    denying(name, spec)
}

/// Keeps the manager from giving itself a token that lives longer than the one that it has.
pub fn token_policy(name: &str, user: &str, lifetime: Duration) -> [(Kind, Value); 2] {
    let (seconds, resources) = (lifetime.as_secs(), ["serviceaccounts/token"]);
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": resources, "operations": ["CREATE"]});
    let validation = json!({
        "expression": format!("object.spec.?expirationSeconds.orValue(3600) <= {seconds}"),
        "message": format!("a manager may ask for tokens of {seconds} seconds at most"),
        "reason": "Forbidden",
    });
    let constraints = json!({"resourceRules": [rule]});
    denying(
        name,
        json!({"matchConditions": [is_user(user)], "matchConstraints": constraints, "validations": [validation]}),
    )
}

/// Whether a stored policy lets jobs be sent only to this LocalQueue.
pub fn allows_only(policy: &Value, queue: &str) -> bool {
    let validations = policy["spec"]["validations"].as_array().into_iter().flatten();
    validations
        .filter_map(|it| it["message"].as_str())
        .any(|it| it.ends_with(&format!(" LocalQueue {queue}")))
}

fn is_user(user: &str) -> Value {
    json!({"name": "manager", "expression": format!("request.userInfo.username == {}", json!(user))})
}

/// A ValidatingAdmissionPolicy and its binding.
pub fn denying(name: &str, mut spec: Value) -> [(Kind, Value); 2] {
    spec["failurePolicy"] = "Fail".into();
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    [(Kind::VALIDATING_POLICY, spec), (Kind::VALIDATING_POLICY_BINDING, binding)]
        .map(|(kind, spec)| (kind, json!({"metadata": {"name": name}, "spec": spec})))
}

fn validations(Limits { home, lease, queue, jobs, .. }: &Limits) -> [(String, String); 6] {
    let is = |kinds: &[Kind]| {
        let names = kinds.iter().map(|kind| format!("{}/{}", kind.group(), kind.plural));
        format!("variables.kind in {}", Value::from_iter(names))
    };
    let entry = |of: &str, map: &str, key: &str| format!("{of}.metadata.?{map}[?{}].orValue('')", json!(key));
    let is_ours = format!(
        "{} == {} && {} != ''",
        entry("it", "annotations", keys::HOME_CLUSTER),
        json!(home),
        entry("it", "labels", keys::ORIGIN)
    );
    let named = format!(
        "({} ? object.spec.?queueName.orValue('') : {})",
        is(&[Kind::WORKLOAD]),
        entry("object", "labels", keys::QUEUE_NAME)
    );
    let (is_queued, which) = match queue {
        Some(queue) => (format!("{named} == {}", json!(queue)), format!("LocalQueue {queue}")),
        None => (format!("{named} != ''"), "a LocalQueue".into()),
    };
    let each_is_held = jobs.iter().map(|it| format!("(!({}) || {})", is(&[it.kind()]), is_held(it)));
    let is_no_job = is(&[Kind::CONFIG_MAP, Kind::SECRET, Kind::MANAGER_LEASE]);
    [
        (
            format!("{} || variables.objects.all(it, {is_ours})", is(&[Kind::MANAGER_LEASE])),
            "may make only marked copies, and may change only its own".into(),
        ),
        (
            format!(
                "!({}) || variables.objects.all(it, it.metadata.name == {})",
                is(&[Kind::MANAGER_LEASE]),
                json!(lease)
            ),
            "may have only its own lease".into(),
        ),
        (format!("object == null || {is_no_job} || {is_queued}"), format!("must send its jobs to {which}")),
        (
            format!(
                "object == null || !({}) || object.?type.orValue('') != {}",
                is(&[Kind::SECRET]),
                json!(TOKEN_TYPE)
            ),
            "may not ask for an account's token".into(),
        ),
        (
            format!(
                "object == null || {is_no_job} || {} || {} != ''",
                is(&[Kind::WORKLOAD]),
                entry("object", "annotations", keys::PREBUILT_WORKLOAD)
            ),
            "must offer a job before it sends it".into(),
        ),
        // The worker's webhook holds only the kinds that it is set to queue.
        (
            format!("object == null || {}", each_is_held.collect::<Vec<_>>().join(" && ")),
            "must send its jobs held".into(),
        ),
    ]
}

fn is_held(kind: &KindRef) -> String {
    if kind.kind() == Kind::POD {
        return format!(
            "object.spec.?schedulingGates.orValue([]).exists(it, it.name == {})",
            json!(keys::ADMISSION_GATE)
        );
    }
    let fields =
        kind.description().suspend.split('/').skip(1).map(|it| it.replace("~1", "/").replace("~0", "~"));
    format!(
        "object{}.orValue(false) == true",
        fields.map(|it| format!("[?{}]", json!(it))).collect::<String>()
    )
}
