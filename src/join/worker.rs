//! The objects that `join` creates on the worker: an account with few permissions, its limits, and a queue.

use anyhow::{Result, ensure};
use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::kueue::ActiveStatus;
use roadstead_api::meta::ACTIVE;
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_controller::jobs::{KindRef, kinds};
use roadstead_controller::multikueue::{lease_name, rbac};
use roadstead_model::cluster::{Key, Kind, Object, Stored};
use roadstead_model::dependencies::TOKEN_TYPE;
use roadstead_model::nodes::node;
use roadstead_model::rbac::{role_and_binding, rule, rule_for, rule_for_names, user};
use roadstead_model::resources::quantity;
use roadstead_runtime::server::tunnel::WORKER_END;
use serde_json::{Value, json};

use super::admission_policy::{POD_SECURITY_LABEL, manager_policy, pod_policy, token_policy};
use super::desired::DesiredObject;
use super::queues::Queues;
use super::{Cluster, Join, RemoteQueue, metadata, worker_label};

/// Most pods request these, so a queue that lacked one of them would admit few jobs.
pub const BASIC_RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
pub const TOKEN_SUFFIX: &str = "-token";

/// Returns the kinds of job that can be sent to a worker, whether built in or added by its active JobKinds.
pub async fn dispatchable_kinds(worker: &Cluster) -> Result<Vec<KindRef>> {
    let custom_kind = |object: Object| {
        let Stored::<JobKindSpec, ActiveStatus> { meta, spec, status } = object.into_stored().ok()?;
        status.conditions.is_true(ACTIVE).then(|| kinds::declared(meta.key.name(), spec))
    };
    let mut all = kinds::built_in().to_vec();
    all.extend(worker.list(Kind::JOB_KIND, "", custom_kind).await?);
    all.retain(|kind| kind.can_run_on_workers());
    Ok(all)
}

impl Join {
    pub async fn worker_objects(&self) -> Result<Vec<DesiredObject>> {
        let (name, label, namespaces) = (&self.id, &worker_label(&self.id), &self.settings.namespaces);
        let job_kinds = dispatchable_kinds(&self.worker).await?;
        let lease = lease_name(&self.manager.id, &Key::global(&self.settings.name));

        let mut owned = Vec::from(manager_policy(self, lease.name(), &job_kinds));
        owned.extend(pod_policy(name, namespaces));
        owned.extend(self.service_account());
        owned.extend(self.permissions(&job_kinds, &lease));
        owned.extend(self.tunnel.as_ref().map(|tunnel| tunnel.secret(WORKER_END)));
        let baseline = json!({"labels": {POD_SECURITY_LABEL: "baseline"}});
        let mut desired =
            Vec::from_iter(namespaces.iter().map(|it| DesiredObject::namespace(it, baseline.clone())));
        desired.extend(owned.into_iter().map(|object| DesiredObject::owned(object, label)));
        if let Some(RemoteQueue::New(given)) = &self.settings.remote_queue
            && let Some(quota) = self.new_queue_quota().await?
        {
            let queues =
                Queues { name, label, namespaces, quota, changes: given.clone(), extra_fields: json!({}) };
            desired.extend(queues.objects(&self.worker).await?);
        }
        Ok(desired)
    }

    /// Returns the manager's user name on the worker.
    pub(super) fn manager_user(&self) -> String {
        match &self.trust {
            Some(trust) => trust.user.clone(),
            None => format!("system:serviceaccount:{}:{}", self.settings.system_namespace, self.id),
        }
    }

    /// Returns the manager's ServiceAccount, with either a permanent token or the permission to renew an expiring one.
    fn service_account(&self) -> Vec<(Kind, Value)> {
        if self.trust.is_some() {
            return Vec::new();
        }
        let account =
            json!({"metadata": metadata(&self.system_key("")), "automountServiceAccountToken": false});
        let mut objects = vec![(Kind::SERVICE_ACCOUNT, account)];
        let token = self.system_key(TOKEN_SUFFIX);
        let mut metadata = metadata(&token);
        if self.settings.token_lifetime.is_zero() {
            metadata["annotations"] = json!({"kubernetes.io/service-account.name": self.id});
            objects.push((Kind::SECRET, json!({"metadata": metadata, "type": TOKEN_TYPE})));
            return objects;
        }
        let mut renewal = rule("", &["serviceaccounts/token"], "create");
        renewal["resourceNames"] = json!([self.id]);
        objects.extend(token_policy(token.name(), &self.manager_user(), self.settings.token_lifetime));
        objects.extend(role_and_binding(&metadata, &[renewal], &user(&self.manager_user())));
        objects
    }

    /// Returns the manager's ClusterRole, its Role in each namespace, and their bindings.
    fn permissions(&self, job_kinds: &[KindRef], lease: &Key) -> Vec<(Kind, Value)> {
        let subject = user(&self.manager_user());
        // RBAC cannot restrict `create` to one name, so the admission policy does that.
        let mut cluster_rules = vec![
            rule_for_names(Kind::MANAGER_LEASE, json!([lease.name()]), rbac::LEASE_VERBS),
            rule_for(Kind::MANAGER_LEASE, "create"),
        ];
        if !self.settings.hide_capacity {
            cluster_rules.extend(rbac::capacity_rules());
        }
        let mut objects =
            Vec::from_iter(role_and_binding(&json!({"name": self.id}), &cluster_rules, &subject));
        for namespace in &self.settings.namespaces {
            let with_secrets = self.settings.secret_namespaces.contains(namespace);
            let rules = rbac::dispatch_rules(job_kinds, with_secrets);
            let metadata = json!({"name": self.id, "namespace": namespace});
            objects.extend(role_and_binding(&metadata, &rules, &subject));
        }
        objects
    }

    /// Returns the quota of the queue that `join` is to create, if any. The nodes' totals fill in what `--quota` omits,
    /// except that a device is left out if `--quota` is given and does not name it.
    pub(super) async fn new_queue_quota(&self) -> Result<Option<ResourceList>> {
        let Some(RemoteQueue::New(given)) = &self.settings.remote_queue else { return Ok(None) };
        let nodes = self.worker.list(Kind::NODE, "", |object| Some(node(&object).ok()?.spec)).await?;
        let mut quota = ResourceList::new();
        for (resource, amount) in nodes.iter().flat_map(|node| &node.allocatable) {
            if BASIC_RESOURCES.contains(&&**resource) || given.is_empty() && resource.contains('/') {
                let sum: &mut Quantity = quota.entry(resource.to_string()).or_default();
                *sum = quantity(resource, *amount) + *sum;
            }
        }
        quota.extend(given.clone());
        let exists = self.worker.get(&Key::global(&self.id).of(Kind::CLUSTER_QUEUE)).await?.is_some();
        let (worker, is_usable) =
            (&self.worker, exists || quota.contains_key("cpu") && quota.contains_key("memory"));
        ensure!(is_usable, "{worker} has no nodes to take a quota from: give cpu and memory in --quota");
        Ok(Some(quota))
    }
}
