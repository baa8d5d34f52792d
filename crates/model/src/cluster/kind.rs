//! Kinds of object, and their paths on an API server.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use super::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub name: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
}

const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
const ROADSTEAD: &str = "roadstead.dev/v1alpha1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const DRA: &str = "resource.k8s.io/v1";
const WEBHOOKS: &str = "admissionregistration.k8s.io/v1";

impl Kind {
    pub const ADMISSION_CHECK: Self = Self::new(KUEUE, "AdmissionCheck", "admissionchecks");
    pub const CLUSTER_PROFILE: Self =
        Self::new("multicluster.x-k8s.io/v1alpha1", "ClusterProfile", "clusterprofiles");
    pub const CLUSTER_QUEUE: Self = Self::new(KUEUE, "ClusterQueue", "clusterqueues");
    pub const COHORT: Self = Self::new(KUEUE, "Cohort", "cohorts");
    pub const FLAVOR: Self = Self::new(KUEUE, "ResourceFlavor", "resourceflavors");
    pub const MULTIKUEUE_CONFIG: Self = Self::new(KUEUE, "MultiKueueConfig", "multikueueconfigs");
    pub const LOCAL_QUEUE: Self = Self::new(KUEUE, "LocalQueue", "localqueues");
    pub const PROVISIONING_CONFIG: Self =
        Self::new(KUEUE, "ProvisioningRequestConfig", "provisioningrequestconfigs");
    pub const TOPOLOGY: Self = Self::new(KUEUE, "Topology", "topologies");
    pub const MULTIKUEUE_CLUSTER: Self = Self::new(KUEUE, "MultiKueueCluster", "multikueueclusters");
    pub const WORKLOAD: Self = Self::new(KUEUE, "Workload", "workloads");
    pub const WORKLOAD_PRIORITY: Self = Self::new(KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses");

    pub const BUDGET: Self = Self::new(ROADSTEAD, "Budget", "budgets");
    pub const FLEET_POLICY: Self = Self::new(ROADSTEAD, "FleetPolicy", "fleetpolicies");
    pub const MANAGER_LEASE: Self = Self::new(ROADSTEAD, "ManagerLease", "managerleases");
    pub const JOB_KIND: Self = Self::new(ROADSTEAD, "JobKind", "jobkinds");
    pub const PILOT_POOL: Self = Self::new(ROADSTEAD, "PilotPool", "pilotpools");
    pub const QUEUE_POLICY: Self = Self::new(ROADSTEAD, "QueuePolicy", "queuepolicies");
    pub const RESERVATION: Self = Self::new(ROADSTEAD, "Reservation", "reservations");
    pub const USER_USAGE_RECORD: Self = Self::new(ROADSTEAD, "UserUsageRecord", "userusagerecords");
    pub const USAGE_RECORD: Self = Self::new(ROADSTEAD, "UsageRecord", "usagerecords");

    pub const ACCESS_REVIEW: Self =
        Self::new("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews");
    pub const API_SERVICE: Self = Self::new("apiregistration.k8s.io/v1", "APIService", "apiservices");
    pub const CLAIM_TEMPLATE: Self = Self::new(DRA, "ResourceClaimTemplate", "resourceclaimtemplates");
    pub const CONFIG_MAP: Self = Self::new("v1", "ConfigMap", "configmaps");
    pub const CLUSTER_ROLE: Self = Self::new(RBAC, "ClusterRole", "clusterroles");
    pub const CLUSTER_ROLE_BINDING: Self = Self::new(RBAC, "ClusterRoleBinding", "clusterrolebindings");
    pub const CRD: Self =
        Self::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
    pub const CRON_JOB: Self = Self::new("batch/v1", "CronJob", "cronjobs");
    pub const DAEMON_SET: Self = Self::new("apps/v1", "DaemonSet", "daemonsets");
    pub const DEPLOYMENT: Self = Self::new("apps/v1", "Deployment", "deployments");
    pub const DEVICE_CLASS: Self = Self::new(DRA, "DeviceClass", "deviceclasses");
    pub const EVENT: Self = Self::new("v1", "Event", "events");
    pub const JOB: Self = Self::new("batch/v1", "Job", "jobs");
    /// The pods of started jobs. A connection has one watch for each kind, so each watch of pods needs its own name.
    pub const JOB_POD: Self = Self::new("v1", "JobPod", "pods");
    pub const LEASE: Self = Self::new("coordination.k8s.io/v1", "Lease", "leases");
    pub const LIMIT_RANGE: Self = Self::new("v1", "LimitRange", "limitranges");
    pub const MUTATING_WEBHOOKS: Self =
        Self::new(WEBHOOKS, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
    pub const NAMESPACE: Self = Self::new("v1", "Namespace", "namespaces");
    pub const NODE: Self = Self::new("v1", "Node", "nodes");
    pub const POD: Self = Self::new("v1", "Pod", "pods");
    /// All the pods that use nodes. The watch of `POD` covers only the pods that are queued themselves.
    pub const POD_ON_NODE: Self = Self::new("v1", "PodOnNode", "pods");
    pub const POD_PRIORITY: Self = Self::new("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses");
    pub const POD_TEMPLATE: Self = Self::new("v1", "PodTemplate", "podtemplates");
    pub const PROVISIONING_REQUEST: Self =
        Self::new("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests");
    pub const REPLICA_SET: Self = Self::new("apps/v1", "ReplicaSet", "replicasets");
    pub const REPLICATION_CONTROLLER: Self =
        Self::new("v1", "ReplicationController", "replicationcontrollers");
    pub const RESOURCE_CLAIM: Self = Self::new(DRA, "ResourceClaim", "resourceclaims");
    pub const RESOURCE_SLICE: Self = Self::new(DRA, "ResourceSlice", "resourceslices");
    pub const ROLE: Self = Self::new(RBAC, "Role", "roles");
    pub const ROLE_BINDING: Self = Self::new(RBAC, "RoleBinding", "rolebindings");
    pub const RUNTIME_CLASS: Self = Self::new("node.k8s.io/v1", "RuntimeClass", "runtimeclasses");
    pub const SECRET: Self = Self::new("v1", "Secret", "secrets");
    pub const SELF_REVIEW: Self =
        Self::new("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews");
    pub const SERVICE: Self = Self::new("v1", "Service", "services");
    pub const SERVICE_ACCOUNT: Self = Self::new("v1", "ServiceAccount", "serviceaccounts");
    pub const LEADER_WORKER_SET: Self =
        Self::new("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets");
    pub const STATEFUL_SET: Self = Self::new("apps/v1", "StatefulSet", "statefulsets");
    pub const TOKEN_REVIEW: Self = Self::new("authentication.k8s.io/v1", "TokenReview", "tokenreviews");
    pub const VALIDATING_POLICY: Self =
        Self::new(WEBHOOKS, "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
    pub const VALIDATING_POLICY_BINDING: Self =
        Self::new(WEBHOOKS, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");
    pub const VOLUME_CLAIM: Self = Self::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
    pub const VALIDATING_WEBHOOKS: Self =
        Self::new(WEBHOOKS, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");

    pub const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { name, api_version, plural }
    }

    /// Returns a kind that is known only at run time. Its names are leaked, so that `Kind` stays `Copy`. The leak is
    /// small, since only administrators declare kinds.
    pub fn dynamic(api_version: &str, name: &str, plural: &str) -> Self {
        static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        let mut intern = |text: &str| {
            let interned = names.get(text).copied().unwrap_or_else(|| String::from(text).leak());
            names.insert(interned);
            interned
        };
        Self::new(intern(api_version), intern(name), intern(plural))
    }

    /// Returns the API group, which is empty for the core group.
    pub fn group(self) -> &'static str {
        group_of(self.api_version)
    }

    /// True if an `apiVersion` and a `kind` name this kind, in any of its versions.
    pub fn is(self, api_version: &str, name: &str) -> bool {
        self.name == name && self.group() == group_of(api_version)
    }

    pub fn is_built_in(self) -> bool {
        !self.group().contains('.') || self.group().ends_with(".k8s.io")
    }

    /// Returns the name of the kind's CustomResourceDefinition, if the kind can have one.
    pub fn crd_key(self) -> Option<Key> {
        self.group().contains('.').then(|| Key::global(&format!("{}.{}", self.plural, self.group())))
    }

    pub fn version(self) -> &'static str {
        self.api_version.split_once('/').map_or(self.api_version, |(_, version)| version)
    }

    pub fn collection_path(self, namespace: Option<&str>) -> String {
        let root = if self.group().is_empty() { "api" } else { "apis" };
        let scope =
            namespace.map(|namespace| format!("namespaces/{}/", escape(namespace))).unwrap_or_default();
        format!("/{root}/{}/{scope}{}", self.api_version, self.plural)
    }

    pub fn path(self, key: &Key) -> String {
        format!("{}/{}", self.collection_path(key.namespace()), escape(key.name()))
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Returns a name for a kind that is the same in all its versions, such as `Job.batch`.
pub fn qualified(api_version: &str, name: &str) -> String {
    format!("{name}.{}", group_of(api_version)).trim_end_matches('.').into()
}

/// Escapes one segment of a path. Names may come from users' annotations, and must not change a URL's meaning.
pub fn escape(text: &str) -> impl fmt::Display {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(text, RESERVED)
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment_of_the_path() {
        assert_eq!(Kind::NODE.path(&Key::global("node-1.a")), "/api/v1/nodes/node-1.a");
        assert_eq!(
            Kind::JOB.path(&Key::new("team", "../x?y")),
            "/apis/batch/v1/namespaces/team/jobs/..%2Fx%3Fy"
        );
    }
}
