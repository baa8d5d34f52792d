//! What a joining puts on the worker: an account with few rights, and the queue that it lends.

use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::kueue::ActiveStatus;
use roadstead_api::meta::ACTIVE;
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_controller::jobs::{KindRef, kinds};
use roadstead_controller::multikueue::{lease_name, rbac};
use roadstead_model::cluster::{Key, Kind, Object, Stored};
use roadstead_model::dependencies::TOKEN_TYPE;
use roadstead_model::nodes::node;
use roadstead_model::rbac::{granted, only, over, rule, user};
use roadstead_model::resources::quantity;
use serde_json::{Value, json};

use super::queues::Queues;
use super::{Entrance, Joining, Outcome, Side, Wanted, abroad, guard, pod_guard};

/// Most pods ask for these, so a queue that lacked one would admit few.
pub const BASICS: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
pub const TOKEN_SUFFIX: &str = "-token";

/// Those that a cluster queues and can be sent: of the built-in ones, and of its JobKinds.
pub async fn kinds_of_job(side: &Side) -> Outcome<Vec<KindRef>> {
    let mut all = kinds::built_in().to_vec();
    let declared = |declaration: Object| {
        let Stored::<JobKindSpec, ActiveStatus> { meta, spec, status } = declaration.into_stored().ok()?;
        status.conditions.holds(ACTIVE).then(|| kinds::declared(meta.key.name(), spec))
    };
    side.list(Kind::JOB_KIND, "", |it| all.extend(declared(it))).await?;
    all.retain(|kind| kind.can_run_on_workers());
    Ok(all)
}

impl Joining {
    pub async fn on_worker(&self) -> Outcome<Vec<Wanted>> {
        let (terms, jobs) = (&self.terms, kinds_of_job(&self.worker).await?);
        let lease = lease_name(&self.manager.id, &Key::global(&terms.name));
        let limits = guard::Limits {
            user: &self.user(),
            home: &self.manager.id,
            lease: lease.name(),
            queue: self.entrance(),
            jobs: &jobs,
        };
        let mut own = Vec::from(guard::policy(&self.id, &limits));
        own.extend(pod_guard::policy(&self.id, &terms.namespaces));
        own.extend(self.account());
        own.extend(self.rights(&jobs, &lease));
        own.extend(self.tunnel.as_ref().map(|tunnel| tunnel.end(true)));
        let (label, level) = (abroad(&self.id), json!({"labels": {pod_guard::LEVEL: "baseline"}}));
        let namespaces = terms.namespaces.iter().map(|name| Wanted::namespace(name, level.clone()));
        let mut wanted = Vec::from_iter(namespaces.chain(own.into_iter().map(|it| Wanted::own(it, &label))));
        if let Some((quota, Entrance::New(asked))) = self.quota().await?.zip(terms.entrance.as_ref()) {
            let (namespaces, changes) = (&terms.namespaces, asked.clone());
            let queues =
                Queues { name: &self.id, label: &label, namespaces, quota, changes, extras: json!({}) };
            wanted.extend(queues.wanted(&self.worker).await?);
        }
        Ok(wanted)
    }

    /// Who the manager is on the worker.
    pub(super) fn user(&self) -> String {
        match &self.trust {
            Some(trust) => trust.user.clone(),
            None => format!("system:serviceaccount:{}:{}", self.terms.system_namespace, self.id),
        }
    }

    /// With a token that never expires, or with the right to renew one that does.
    fn account(&self) -> Vec<(Kind, Value)> {
        if self.trust.is_some() {
            return Vec::new();
        }
        let account = json!({"metadata": self.in_system(""), "automountServiceAccountToken": false});
        let (mut objects, mut metadata) =
            (vec![(Kind::SERVICE_ACCOUNT, account)], self.in_system(TOKEN_SUFFIX));
        if self.terms.token_lifetime.is_zero() {
            metadata["annotations"] = json!({"kubernetes.io/service-account.name": self.id});
            objects.push((Kind::SECRET, json!({"metadata": metadata, "type": TOKEN_TYPE})));
            return objects;
        }
        let mut renewal = rule("", &["serviceaccounts/token"], "create");
        renewal["resourceNames"] = json!([self.id]);
        objects.extend(guard::token_policy(
            self.system_key(TOKEN_SUFFIX).name(),
            &self.user(),
            self.terms.token_lifetime,
        ));
        objects.extend(granted(&metadata, &[renewal], &user(&self.user())));
        objects
    }

    fn rights(&self, jobs: &[KindRef], lease: &Key) -> Vec<(Kind, Value)> {
        let subject = user(&self.user());
        // No name can be asked of what is being created. The guard sees to that.
        let mut global = vec![
            only(Kind::MANAGER_LEASE, json!([lease.name()]), rbac::OVER_LEASES),
            over(Kind::MANAGER_LEASE, "create"),
        ];
        global.extend(rbac::to_see_room().into_iter().filter(|_| !self.terms.hide_room));
        let each = self.terms.namespaces.iter();
        let each = each.flat_map(|namespace| {
            let local =
                rbac::to_dispatch(jobs.iter().map(|it| it.kind()), self.terms.secrets.contains(namespace));
            granted(&json!({"name": self.id, "namespace": namespace}), &local, &subject)
        });
        granted(&json!({"name": self.id}), &global, &subject).into_iter().chain(each).collect()
    }

    /// That of the queue to be made, if one is. A device that a quota leaves out is not lent.
    pub(super) async fn quota(&self) -> Outcome<Option<ResourceList>> {
        let Some(Entrance::New(asked)) = &self.terms.entrance else { return Ok(None) };
        let mut nodes = Vec::new();
        self.worker.list(Kind::NODE, "", |object| nodes.extend(node(&object).map(|it| it.spec))).await?;
        let is_lent = |name: &str| BASICS.contains(&name) || asked.is_empty() && name.contains('/');
        let mut quota = ResourceList::new();
        for (name, amount) in
            nodes.iter().flat_map(|node| &node.allocatable).filter(|(name, _)| is_lent(name))
        {
            let sum: &mut Quantity = quota.entry(name.to_string()).or_default();
            *sum = quantity(name, *amount) + *sum;
        }
        quota.extend(asked.clone());
        let exists = self.worker.get(&Key::global(&self.id).of(Kind::CLUSTER_QUEUE)).await?.is_some();
        match exists || BASICS[..2].iter().all(|name| quota.contains_key(*name)) {
            true => Ok(Some(quota)),
            false => Err(format!("{} has no nodes to go by: give cpu and memory in --quota", self.worker)),
        }
    }
}
