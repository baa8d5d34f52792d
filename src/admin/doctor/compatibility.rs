//! Finds Kueue settings and Workload features that are in use, and that Roadstead does not support.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use roadstead_api::job_kind::JobKindSpec;
use roadstead_controller::jobs::kinds;
use roadstead_controller::jobs::webhook::unsupported::Unsupported;
use roadstead_controller::workloads::{Workload, owning_set};
use roadstead_model::cluster::{Key, Kind, Object, Source, Stored};
use roadstead_model::config;
use roadstead_model::messages::{counted, excerpt};

use super::{CheckResult, Doctor};
use crate::admin::list_if_served;

impl Doctor<'_> {
    /// Checks each Kueue Configuration that a ConfigMap in the controller's namespace contains.
    pub(super) async fn check_kueue_config(&mut self) -> CheckResult {
        let source =
            Source { namespace: Some(self.config.namespace().into()), ..Source::all(Kind::CONFIG_MAP) };
        let config_file = |object: Object| {
            let text = object.read::<ConfigMap>().ok()?.data?.remove(config::KUEUE_KEY)?;
            Some((object.meta.key.of(Kind::CONFIG_MAP), text))
        };
        for (subject, text) in list_if_served(self.client, &source, config_file).await? {
            match config::parse(config::KUEUE_KEY, text.as_bytes()) {
                Err(error) => {
                    self.problem(&subject, format!("Roadstead would not start with it: {}.", excerpt(&error)))
                }
                Ok(loaded) => {
                    for setting in loaded.ignored {
                        self.warn(&subject, config::ignored_warning(&setting));
                    }
                    for name in kinds::unknown_frameworks(&loaded.config) {
                        self.warn(&subject, format!("Jobs of the framework {name} are not queued."));
                    }
                }
            }
        }
        Ok(())
    }

    /// Reports each problem once, with the first Workload that has it and the number of others.
    pub(super) async fn check_workloads(&mut self) -> CheckResult {
        let kind_name =
            |object: Object| object.into_stored().ok().map(|it: Stored<JobKindSpec>| it.spec.kind);
        let custom_kinds = list_if_served(self.client, &Source::all(Kind::JOB_KIND), kind_name).await?;
        let mut affected = BTreeMap::<String, Vec<Key>>::new();
        let check = |object: Object| {
            let problems = match object.stored() {
                Ok(workload) => unsupported_features(&workload, &custom_kinds),
                Err(error) => vec![format!("It cannot be read: {}", excerpt(&error))],
            };
            for problem in problems {
                affected.entry(problem).or_default().push(object.meta.key.clone());
            }
            Some(())
        };
        let count = list_if_served(self.client, &Source::all(Kind::WORKLOAD), check).await?.len();
        if affected.is_empty() {
            self.ok("Workloads", format!("Nothing is ignored in {}.", counted(count, "Workload")));
        }
        for (problem, workloads) in affected {
            let [first, others @ ..] = &workloads[..] else { continue };
            let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            self.problem(format!("Workload {first}{more}"), format!("{problem}."));
        }
        Ok(())
    }
}

/// Describes what Roadstead does not support in a Workload. `custom_kinds` are the kinds that JobKinds add.
fn unsupported_features(
    workload @ Workload { meta, status, .. }: &Workload,
    custom_kinds: &[String],
) -> Vec<String> {
    let mut problems = Vec::new();
    if status.is_finished() {
        return problems;
    }
    let is_copied_whole = status.attempt() == 0 && status.placed_on().is_some();
    if let Some(set) = owning_set(workload).filter(|_| is_copied_whole) {
        problems.push(format!(
            "Kueue has copied its whole {} to a worker, and Roadstead copies only pods",
            set.kind
        ));
    }
    for owner in meta.controller.iter().chain(meta.co_owners.values()) {
        // A kind that Kueue does not queue has its own controller, which goes on starting and stopping its jobs.
        if Unsupported::is_queued_by_kueue(owner) && !custom_kinds.contains(&owner.kind) {
            problems.push(format!(
                "Its {} is of a kind that Roadstead neither starts nor stops, unless a JobKind describes it",
                owner.kind
            ));
        }
    }
    problems
}
