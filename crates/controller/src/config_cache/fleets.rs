//! Fleets. A fleet is a MultiKueueConfig, which lists its worker clusters, and the FleetPolicy of the same name.

use roadstead_api::config::MultiKueue;
use roadstead_api::kueue::{ActiveStatus, AdmissionCheckSpec, MultiKueueConfigSpec};
use roadstead_api::policy::{ClusterSettings, FleetPolicySpec};
use roadstead_engine::FleetSpec;
use roadstead_model::cluster::Store;
use roadstead_model::fleet::{self, FleetSettings};

#[derive(Default)]
pub struct Fleets {
    pub configs: Store<MultiKueueConfigSpec>,
    pub policies: Store<FleetPolicySpec, ActiveStatus>,
    /// The Configuration's settings, which apply where a policy has none.
    pub defaults: MultiKueue,
}

impl Fleets {
    pub fn of_check(&self, check: &AdmissionCheckSpec) -> Option<&MultiKueueConfigSpec> {
        self.configs.get(check.multikueue_config()?).map(|fleet| &fleet.spec)
    }

    pub fn has_worker(&self, fleet: &str, cluster: &str) -> bool {
        self.configs.get(fleet).is_some_and(|fleet| fleet.spec.clusters.iter().any(|name| name == cluster))
    }

    pub fn policy(&self, fleet: &str) -> Option<&FleetPolicySpec> {
        self.policies.get(fleet).map(|policy| &policy.spec)
    }

    pub fn settings(&self, fleet: &str) -> FleetSettings {
        FleetSettings::new(self.policy(fleet), &self.defaults)
    }

    pub fn cluster_settings(&self, fleet: &str, cluster: &str) -> Option<&ClusterSettings> {
        self.policy(fleet)?.clusters.iter().find(|settings| settings.name == cluster)
    }

    /// Returns the shortest lease of the fleets that would fence a job that was placed on this worker now.
    pub fn lease_seconds(&self, cluster: &str) -> Option<i64> {
        let fleets = self.configs.keys().filter(|fleet| self.has_worker(fleet.name(), cluster));
        fleets.filter_map(|fleet| self.settings(fleet.name()).lease_seconds()).min()
    }

    pub(super) fn engine_spec(&self, check: &AdmissionCheckSpec) -> Option<FleetSpec> {
        let name = check.multikueue_config()?;
        Some(fleet::fleet(self.of_check(check)?, self.policy(name), &self.settings(name)))
    }
}
