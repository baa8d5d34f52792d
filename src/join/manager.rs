//! The objects that `join` creates on the manager for one worker: the MultiKueueCluster and its credentials.

use anyhow::{Context, Result};
use roadstead_api::keys;
use roadstead_api::time::Duration;
use roadstead_model::cluster::{Key, Kind};
use roadstead_model::rbac;
use roadstead_model::text::fingerprint;
use roadstead_runtime::server::tunnel::MANAGER_END;
use roadstead_runtime::{LOCAL_USER, SECRET_READER_ROLE};
use serde_json::{Value, json};

use super::credentials::Tunnel;
use super::desired::DesiredObject;
use super::{Join, Settings, manager_label, metadata};

impl Join {
    /// Returns all of the manager's objects. Without a `token`, the kubeconfig has a placeholder.
    pub async fn manager_objects(&self, token: Option<&str>) -> Result<Vec<DesiredObject>> {
        let Settings { namespaces, system_namespace, .. } = &self.settings;
        let mut desired =
            Vec::from_iter(namespaces.iter().map(|name| DesiredObject::namespace(name, json!({}))));
        let mut owned = Vec::new();
        if let Some(trust) = &self.trust {
            let account = json!({"metadata": {"name": keys::TOKEN_ACCOUNT, "namespace": system_namespace}});
            desired.push(DesiredObject::if_missing(Kind::SERVICE_ACCOUNT, account));
            owned.extend(trust.discovery_binding(&self.id));
        }
        owned.extend(self.secret_reader_bindings().await?);
        owned.extend(self.tunnel.as_ref().map(|tunnel| tunnel.secret(MANAGER_END)));
        let (secret, data) = (self.kubeconfig_secret(), json!({"kubeconfig": self.kubeconfig(token)}));
        owned.push((Kind::SECRET, json!({"metadata": metadata(&secret), "stringData": data})));
        owned.push((Kind::MULTIKUEUE_CLUSTER, self.multikueue_cluster(secret.name())));
        desired
            .extend(owned.into_iter().map(|object| DesiredObject::owned(object, &manager_label(&self.id))));
        desired.extend(self.fleet_objects().await?);
        Ok(desired)
    }

    fn multikueue_cluster(&self, secret: &str) -> Value {
        let Settings { name, namespaces, token_lifetime, .. } = &self.settings;
        let token_lifetime = Duration((*token_lifetime).try_into().unwrap_or_default());
        let annotations = json!({
            keys::NAMESPACES: Vec::from_iter(namespaces.iter().map(String::as_str)).join(","),
            keys::OWN_TOKENS: self.trust.as_ref().map(|_| "true"),
            keys::TOKEN_LIFETIME: self.trust.is_none().then_some(token_lifetime),
            keys::TUNNEL: self.tunnel.as_ref().map(Tunnel::name),
        });
        let spec = json!({"clusterSource": {"kubeConfig": {"locationType": "Secret", "location": secret}}});
        json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec})
    }

    /// Returns the key of the kubeconfig's Secret, whose name ends in hashes of the connection and the namespaces.
    /// A change to either thus changes the MultiKueueCluster's spec, and so the generation that its conditions observe.
    pub(super) fn kubeconfig_secret(&self) -> Key {
        let namespaces = Vec::from_iter(self.settings.namespaces.iter().map(String::as_str));
        self.system_key(&(self.connection_suffix() + &fingerprint(&namespaces, 4)))
    }

    /// Returns the part of that Secret's name that is a hash of how the worker is reached.
    pub(super) fn connection_suffix(&self) -> String {
        let tunnel = self.settings.tunnel.as_deref().unwrap_or_default();
        format!("-{}", fingerprint(&[&self.kubeconfig(None), tunnel], 4))
    }

    /// Returns the RoleBindings that let the manager's controller read the Secrets that it is to copy.
    async fn secret_reader_bindings(&self) -> Result<Vec<(Kind, Value)>> {
        if self.settings.secret_namespaces.is_empty() {
            return Ok(Vec::new());
        }
        let controller =
            self.manager.get_json(&Key::global(LOCAL_USER).of(Kind::CLUSTER_ROLE_BINDING)).await?;
        let missing = || {
            format!("{} has no ClusterRoleBinding {LOCAL_USER:?} to say who its controller is", self.manager)
        };
        let subjects = &controller.with_context(missing)?["subjects"];
        let bindings = self.settings.secret_namespaces.iter().map(|namespace| {
            let metadata = json!({"name": format!("{}-secrets", self.id), "namespace": namespace});
            rbac::binding(&metadata, Kind::CLUSTER_ROLE, &json!(SECRET_READER_ROLE), subjects.clone())
        });
        Ok(bindings.collect())
    }
}
