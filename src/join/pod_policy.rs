//! A ValidatingAdmissionPolicy that stops a manager's pods from taking over a worker's nodes.
//!
//! A namespace that `join` creates gets the Pod Security level `baseline`. On an existing namespace, that level would
//! restrict the site's own pods too. So until someone sets a level there, this policy applies the same rules to
//! managers' pods alone.

use std::collections::BTreeSet;

use roadstead_api::keys;
use roadstead_model::cluster::Kind;
use serde_json::{Value, json};

use super::admission_policy::policy_and_binding;

pub const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";
pub const POD_POLICY_SUFFIX: &str = "-pods";

/// Each rule is a CEL expression, and a description of what it forbids.
const RULES: [(&str, &str); 8] = [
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

pub fn pod_policy(id: &str, namespaces: &BTreeSet<String>) -> [(Kind, Value); 2] {
    let validations = RULES.map(|(expression, what)| {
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
