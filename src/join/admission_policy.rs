//! ValidatingAdmissionPolicies that enforce what RBAC cannot: on a worker, a manager may create only jobs that are
//! queued, may change only the objects that it created, and may not run privileged pods.

use std::collections::BTreeSet;
use std::time::Duration;

use roadstead_api::keys;
use roadstead_controller::jobs::KindRef;
use roadstead_model::cluster::Kind;
use roadstead_model::dependencies::TOKEN_TYPE;
use serde_json::{Value, json};

use super::Join;
use super::desired::items;

/// What a manager writes besides Workloads and jobs.
const NOT_JOBS: [Kind; 6] = [
    Kind::CONFIG_MAP,
    Kind::SECRET,
    Kind::SERVICE,
    Kind::CLAIM_TEMPLATE,
    Kind::RESOURCE_CLAIM,
    Kind::MANAGER_LEASE,
];

/// True for a Service that only gives names to the pods of a LeaderWorkerSet.
const IS_HEADLESS: &str = "object.spec.?clusterIP.orValue('') == 'None' && !has(object.spec.externalIPs) \
    && 'leaderworkerset.sigs.k8s.io/name' in object.spec.?selector.orValue({})";
/// True unless an AppWrapper has a component that the manager may not create, and that its operator would create.
const WRAPS_NOTHING_FORBIDDEN: &str = "request.resource.resource != 'appwrappers' || object.spec.components.all(it, \
    it.template.kind != 'Service' && it.template.?type.orValue('') != 'kubernetes.io/service-account-token')";

/// Returns the policy that limits a manager's writes. Strings enter its CEL expressions as JSON, which quotes them.
pub fn manager_policy(join: &Join, lease: &str, job_kinds: &[KindRef]) -> [(Kind, Value); 2] {
    let others = [Kind::WORKLOAD].into_iter().chain(NOT_JOBS);
    let rules = job_kinds.iter().map(|job| job.kind()).chain(others).map(|kind| {
        let operations = ["CREATE", "UPDATE", "DELETE"];
        json!({"apiGroups": [kind.group()], "apiVersions": ["*"], "resources": [kind.plural], "operations": operations})
    });
    let validations = validations(join, lease, job_kinds).map(|(expression, message)| {
        json!({"expression": expression, "message": format!("a manager {message}"), "reason": "Forbidden"})
    });
    let spec = json!({
        "matchConditions": [is_user(&join.manager_user())],
        "matchConstraints": {"resourceRules": Value::from_iter(rules)},
        "variables": [
            {"name": "kind", "expression": "request.resource.group + '/' + request.resource.resource"},
            {"name": "objects", "expression": "[object, oldObject].filter(it, it != null)"},
        ],
        "validations": validations,
    });
    policy_and_binding(&join.id, spec)
}

/// Returns a policy that stops the manager from requesting a token that lives longer than `lifetime`.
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
    let spec = json!({"matchConditions": [is_user(user)], "matchConstraints": constraints, "validations": [validation]});
    policy_and_binding(name, spec)
}

/// Returns whether a stored policy allows jobs only in this LocalQueue.
pub fn allows_only(policy: &Value, queue: &str) -> bool {
    let rules = items(&policy["spec"]["validations"]);
    rules
        .iter()
        .filter_map(|rule| rule["expression"].as_str())
        .any(|rule| rule.ends_with(&queue_comparison(queue)))
}

/// Returns the end of the rule that compares a job's LocalQueue with `queue`. No other rule ends with a comparison to
/// a name.
fn queue_comparison(queue: &str) -> String {
    format!(" == {}", json!(queue))
}

fn is_user(user: &str) -> Value {
    json!({"name": "manager", "expression": format!("request.userInfo.username == {}", json!(user))})
}

/// Returns a ValidatingAdmissionPolicy with this spec, and a binding that denies what fails it.
fn policy_and_binding(name: &str, mut spec: Value) -> [(Kind, Value); 2] {
    spec["failurePolicy"] = "Fail".into();
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    [(Kind::VALIDATING_POLICY, spec), (Kind::VALIDATING_POLICY_BINDING, binding)]
        .map(|(kind, spec)| (kind, json!({"metadata": {"name": name}, "spec": spec})))
}

/// Returns each rule as a CEL expression, with the end of its message.
fn validations(join: &Join, lease: &str, job_kinds: &[KindRef]) -> [(String, String); 9] {
    let is_kind = |kinds: &[Kind]| {
        let names = kinds.iter().map(|kind| format!("{}/{}", kind.group(), kind.plural));
        format!("variables.kind in {}", Value::from_iter(names))
    };
    let metadata_value =
        |of: &str, map: &str, key: &str| format!("{of}.metadata.?{map}[?{}].orValue('')", json!(key));
    let is_ours = format!(
        "{} == {} && {} != ''",
        metadata_value("it", "annotations", keys::HOME_CLUSTER),
        json!(join.manager.id),
        metadata_value("it", "labels", keys::ORIGIN)
    );
    let is_workload = is_kind(&[Kind::WORKLOAD]);
    let queue_label = metadata_value("object", "labels", keys::QUEUE_NAME);
    let queue_name = format!("({is_workload} ? object.spec.?queueName.orValue('') : {queue_label})");
    let (is_queued, queue_description) = match join.remote_queue() {
        Some(queue) => (format!("{queue_name}{}", queue_comparison(queue)), format!("LocalQueue {queue}")),
        None => (format!("{queue_name} != ''"), "a LocalQueue".into()),
    };
    let suspended_rules = job_kinds.iter().map(|job| {
        let [is_held, was_held] = ["object", "oldObject"].map(|object| is_suspended(job, object));
        format!("(!({}) || {is_held} || oldObject != null && !({was_held}))", is_kind(&[job.kind()]))
    });
    let is_not_job = is_kind(&NOT_JOBS);
    let (is_lease, is_secret) = (is_kind(&[Kind::MANAGER_LEASE]), is_kind(&[Kind::SECRET]));
    let prebuilt_workload = metadata_value("object", "annotations", keys::PREBUILT_WORKLOAD);
    [
        (
            format!("{is_lease} || variables.objects.all(it, {is_ours})"),
            "may make only marked copies, and may change only its own".into(),
        ),
        (
            format!("!({is_lease}) || variables.objects.all(it, it.metadata.name == {})", json!(lease)),
            "may have only its own lease".into(),
        ),
        (
            format!("object == null || {is_not_job} || {is_queued}"),
            format!("must send its jobs to {queue_description}"),
        ),
        (
            format!("object == null || !({is_secret}) || object.?type.orValue('') != {}", json!(TOKEN_TYPE)),
            "may not ask for an account's token".into(),
        ),
        (
            format!("object == null || !({}) || {IS_HEADLESS}", is_kind(&[Kind::SERVICE])),
            "may make only the headless Services of LeaderWorkerSets".into(),
        ),
        (
            format!("object == null || {WRAPS_NOTHING_FORBIDDEN}"),
            "may not wrap a Service or a token in an AppWrapper".into(),
        ),
        (keeps_pod_label(), format!("may not remove the label {} from a job's pods", keys::WORKER_POD)),
        (
            format!("object == null || {is_not_job} || {is_workload} || {prebuilt_workload} != ''"),
            "must offer a job before it sends it".into(),
        ),
        // The worker's webhook suspends only the kinds that the worker is configured to queue. A job that the worker
        // has started may be resized.
        (
            format!("object == null || {}", suspended_rules.collect::<Vec<_>>().join(" && ")),
            "must send its jobs held".into(),
        ),
    ]
}

/// Returns a CEL expression for whether an edit of a started Ray job keeps the label by which `pod_policy` knows its pods.
/// Kubernetes itself refuses edits of a started Job's template.
fn keeps_pod_label() -> String {
    let cluster =
        |job| format!("{job}.spec.?rayClusterSpec.orValue({job}.spec.?rayClusterConfig.orValue({job}.spec))");
    let has_label =
        |template: &str| format!("{} in {template}.?metadata.?labels.orValue({{}})", json!(keys::WORKER_POD));
    let (old, new) = (cluster("oldObject"), cluster("object"));
    let groups = format!("[{new}.headGroupSpec] + {new}.?workerGroupSpecs.orValue([])");
    let submitter = "has(object.spec.submitterPodTemplate) ? [object.spec.submitterPodTemplate] : []";
    format!(
        "request.operation != 'UPDATE' || request.resource.group != 'ray.io' || !({}) \
         || (({groups}).map(it, it.template) + ({submitter})).all(it, {})",
        has_label(&format!("{old}.headGroupSpec.template")),
        has_label("it"),
    )
}

/// Returns a CEL expression for whether a job is suspended, or a pod gated.
fn is_suspended(kind: &KindRef, object: &str) -> String {
    if kind.kind() == Kind::POD {
        let gate = json!(keys::ADMISSION_GATE);
        return format!("{object}.spec.?schedulingGates.orValue([]).exists(it, it.name == {gate})");
    }
    let pointer = kind.description().suspend.split('/').skip(1);
    let fields = pointer.map(|field| format!("[?{}]", json!(field.replace("~1", "/").replace("~0", "~"))));
    format!("{object}{}.orValue(false) == true", fields.collect::<String>())
}

pub const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";
pub const POD_POLICY_SUFFIX: &str = "-pods";

/// Each rule is a CEL expression, and a description of what it forbids.
const POD_RULES: [(&str, &str); 8] = [
    (
        "![object.spec.?hostNetwork, object.spec.?hostPID, object.spec.?hostIPC].exists(it, it.orValue(false))",
        "the node's network, processes or IPC",
    ),
    ("!object.spec.?volumes.orValue([]).exists(it, has(it.hostPath))", "a hostPath volume"),
    (
        "variables.containers.all(it, it.?ports.orValue([]).all(port, port.?hostPort.orValue(0) == 0))",
        "a hostPort",
    ),
    (
        "variables.contexts.all(it, !it.?privileged.orValue(false) && !it.?windowsOptions.?hostProcess.orValue(false) \
         && it.?procMount.orValue('Default') == 'Default')",
        "a privileged container",
    ),
    (
        "variables.contexts.all(it, it.?capabilities.?add.orValue([]).all(name, name in ['AUDIT_WRITE', 'CHOWN', \
         'DAC_OVERRIDE', 'FOWNER', 'FSETID', 'KILL', 'MKNOD', 'NET_BIND_SERVICE', 'SETFCAP', 'SETGID', 'SETPCAP', \
         'SETUID', 'SYS_CHROOT']))",
        "capabilities beyond a container's usual ones",
    ),
    (
        "variables.contexts.all(it, it.?seccompProfile.?type.orValue('') != 'Unconfined' \
         && it.?appArmorProfile.?type.orValue('') != 'Unconfined') \
         && object.metadata.?annotations.orValue({}).all(key, \
         !key.startsWith('container.apparmor.') || object.metadata.annotations[key] != 'unconfined')",
        "an unconfined seccomp or AppArmor profile",
    ),
    (
        "variables.contexts.all(it, it.?seLinuxOptions.?user.orValue('') + it.?seLinuxOptions.?role.orValue('') == '' \
         && it.?seLinuxOptions.?type.orValue('') in ['', 'container_t', 'container_init_t', 'container_kvm_t', \
         'container_engine_t'])",
        "an SELinux user, role or type of its own",
    ),
    (
        "object.spec.?securityContext.?sysctls.orValue([]).all(it, it.name == 'kernel.shm_rmid_forced' \
         || it.name.startsWith('net.ipv4.'))",
        "a sysctl that concerns the node",
    ),
];

/// Returns a policy that stops a manager's pods from taking over a worker's nodes. A namespace that `join` creates gets
/// the Pod Security level `baseline`. On an existing namespace, that level would restrict the site's own pods too. So
/// until someone sets a level there, this policy applies the same rules to managers' pods alone.
pub fn pod_policy(id: &str, namespaces: &BTreeSet<String>) -> [(Kind, Value); 2] {
    let validations = POD_RULES.map(|(expression, what)| {
        let message = format!(
            "a manager's pod may not have {what}, unless its namespace has the label {POD_SECURITY_LABEL}=privileged"
        );
        json!({"expression": expression, "message": message, "reason": "Forbidden"})
    });
    let without_level = json!([
        {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces},
        {"key": POD_SECURITY_LABEL, "operator": "DoesNotExist"},
    ]);
    let pods =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
    let is_from_manager = format!(
        "{}.exists(it, it in object.metadata.?labels.orValue({{}}))",
        json!([keys::WORKER_POD, keys::ORIGIN])
    );
    let spec = json!({
        "matchConstraints": {"resourceRules": [pods], "namespaceSelector": {"matchExpressions": without_level}},
        "matchConditions": [{"name": "sent-by-a-manager", "expression": is_from_manager}],
        "variables": [
            {"name": "containers", "expression": "object.spec.containers + object.spec.?initContainers.orValue([])"},
            {
                "name": "contexts",
                "expression": "(variables.containers + [object.spec]).map(it, dyn(it.?securityContext.orValue({})))",
            },
        ],
        "validations": validations,
    });
    policy_and_binding(&format!("{id}{POD_POLICY_SUFFIX}"), spec)
}
