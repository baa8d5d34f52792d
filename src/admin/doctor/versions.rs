//! Whether Kubernetes and the operators are new enough for what the cluster is to do.

use roadstead_controller::jobs::versions::Role;
use roadstead_model::cluster::Kind;
use serde::de::IgnoredAny;

use super::{Checked, Doctor, Level};
use crate::versions::{check_kubernetes, check_operators};

impl Doctor<'_> {
    pub(super) async fn check_versions(&mut self) -> Checked {
        let has_fleet = !self.all::<IgnoredAny>(Kind::MULTIKUEUE_CONFIG).await?.is_empty();
        let role = if has_fleet { Role::Manager } else { Role::Worker };
        let as_manager = check_kubernetes(self.client, Role::Manager).await?;
        match (check_kubernetes(self.client, role).await?, as_manager) {
            (Err(problem), _) => self.found(Level::Problem, "Kubernetes", format!("{problem}.")),
            (_, Err(limit)) => {
                self.found(Level::Warning, "Kubernetes", format!("It can be a worker. {limit}."))
            }
            (Ok(version), _) => self.found(Level::Ok, "Kubernetes", format!("Version {version} works.")),
        }
        for (kind, problem) in check_operators(self.client, role).await? {
            self.found(Level::Problem, kind, problem);
        }
        Ok(())
    }
}
