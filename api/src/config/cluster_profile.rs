//! `multiKueue.clusterProfile`: the programs that get credentials for the workers that ClusterProfiles describe.

use serde::{Deserialize, Serialize};

/// The access providers, in order of preference.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct AccessProviders(pub Vec<AccessProvider>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Written {
    access_providers: Option<Vec<AccessProvider>>,
    credentials_providers: Option<Vec<AccessProvider>>,
}

/// The program for the ClusterProfiles that list a provider of this name.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AccessProvider {
    pub name: String,
    pub exec_config: ExecConfig,
}

/// A credential plug-in, as a kubeconfig's `exec` has it. The program never gets a terminal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ExecConfig {
    pub command: String,
    pub api_version: String,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<ExecVariable>>,
    pub provide_cluster_info: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecVariable {
    pub name: String,
    #[serde(default)]
    pub value: String,
}

impl TryFrom<Written> for AccessProviders {
    type Error = String;

    fn try_from(Written { access_providers, credentials_providers }: Written) -> Result<Self, String> {
        let [current, deprecated] = [access_providers, credentials_providers].map(Option::unwrap_or_default);
        if !current.is_empty() && !deprecated.is_empty() {
            return Err("move the credentialsProviders to accessProviders, since only one may be set".into());
        }
        let all = [current, deprecated].concat();
        for AccessProvider { name, exec_config } in &all {
            if name.is_empty() || exec_config.command.is_empty() || exec_config.api_version.is_empty() {
                return Err(format!(
                    "provider {name:?} needs a name, execConfig.command and execConfig.apiVersion"
                ));
            }
        }
        Ok(Self(all))
    }
}
