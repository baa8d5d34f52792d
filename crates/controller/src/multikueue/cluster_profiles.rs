//! Builds a worker's kubeconfig from its ClusterProfile. The profile gives the server, and the Configuration gives the
//! program that gets the credentials. Nothing in a profile reaches that program's arguments or environment.

use std::collections::HashMap;

use roadstead_api::config::{AccessProvider, Configuration};
use roadstead_model::cluster::{Change, Key, Kind, Source};
use roadstead_model::messages::{Reason, list};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Credentials;

/// The extension of a cluster that the program gets as `spec.cluster.config` of its input.
const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

#[derive(Default)]
pub struct ClusterProfiles {
    namespace: String,
    providers: Vec<AccessProvider>,
    /// The providers that each profile lists.
    listed: HashMap<Key, Vec<ListedProvider>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Profile {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    access_providers: Vec<ListedProvider>,
    credential_providers: Vec<ListedProvider>,
}

#[derive(Deserialize)]
struct ListedProvider {
    name: String,
    #[serde(default)]
    cluster: Value,
}

impl ClusterProfiles {
    pub fn new(config: &Configuration) -> Self {
        let providers = config.multi_kueue.cluster_profile.0.clone();
        Self { namespace: config.namespace().into(), providers, listed: HashMap::new() }
    }

    /// Returns the watch of ClusterProfiles, if the Configuration has any provider for them.
    pub fn source(config: &Configuration) -> Option<Source> {
        let source =
            Source { namespace: Some(config.namespace().into()), ..Source::all(Kind::CLUSTER_PROFILE) };
        config.multi_kueue.cluster_profile.0.first().map(|_| Source { optional: true, ..source })
    }

    pub fn observe(&mut self, change: Change) -> Result<(), String> {
        let key = change.key().clone();
        match change.into_object().map(|object| object.read::<Profile>()).transpose()? {
            Some(Profile { status }) => {
                let all = status.access_providers.into_iter().chain(status.credential_providers);
                self.listed.insert(key, all.collect())
            }
            None => self.listed.remove(&key),
        };
        Ok(())
    }

    /// Returns the credentials for a profile, from the first configured provider that the profile lists.
    pub fn credentials(&self, name: &str) -> Result<Credentials, Reason> {
        let bad = |problem: &str| {
            let message = format!("ClusterProfile {name:?} in namespace {:?} {problem}.", self.namespace);
            Reason::new("BadClusterProfile", message)
        };
        if self.providers.is_empty() {
            return Err(bad(
                "cannot be used until the Configuration has multiKueue.clusterProfile.accessProviders",
            ));
        }
        let listed = self
            .listed
            .get(&Key::new(&self.namespace, name))
            .ok_or_else(|| bad("does not exist, or the controller may not list it"))?;
        let cluster_for = |provider: &AccessProvider| listed.iter().find(|it| it.name == provider.name);
        let found =
            self.providers.iter().find_map(|provider| Some((provider, &cluster_for(provider)?.cluster)));
        let (provider, cluster) = found.ok_or_else(|| {
            let names = list(self.providers.iter().map(|provider| format!("{:?}", provider.name)), ", ");
            bad(&format!("lists none of the Configuration's providers, {names}, in status.accessProviders"))
        })?;
        Ok(Credentials::Profile(kubeconfig(provider, cluster).to_string()))
    }
}

fn kubeconfig(provider: &AccessProvider, cluster: &Value) -> Value {
    let extensions = cluster["extensions"].as_array().into_iter().flatten();
    let cluster = json!({
        "server": cluster["server"],
        "certificate-authority-data": cluster["certificate-authority-data"],
        "proxy-url": cluster["proxy-url"],
        "extensions": Vec::from_iter(extensions.filter(|extension| extension["name"] == EXEC_EXTENSION)),
    });
    json!({
        "current-context": "worker",
        "contexts": [{"name": "worker", "context": {"cluster": "worker", "user": "manager"}}],
        "clusters": [{"name": "worker", "cluster": cluster}],
        "users": [{"name": "manager", "user": {"exec": provider.exec_config}}],
    })
}
