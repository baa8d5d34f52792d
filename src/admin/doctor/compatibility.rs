//! What is in use under Kueue that Roadstead does not honour.

use std::collections::BTreeMap;

use roadstead_api::job_kind::JobKindSpec;
use roadstead_controller::jobs::kinds;
use roadstead_controller::jobs::webhook::unsupported::Unsupported;
use roadstead_controller::workloads::Workload;
use roadstead_model::cluster::{Key, Kind, Object, Owner, Source, Stored};
use roadstead_model::config;
use roadstead_model::messages::{counted, excerpt};
use serde_json::Value;

use super::{Checked, Doctor, Level};
use crate::admin::each;

const ELASTIC_JOB: &str = "kueue.x-k8s.io/elastic-job";

impl Doctor<'_> {
    pub(super) async fn check_kueues_settings(&mut self) -> Checked {
        let mut files = Vec::new();
        let source =
            Source { namespace: Some(self.config.namespace().into()), ..Source::all(Kind::CONFIG_MAP) };
        let settings = |it: Object| {
            Some((it.read::<Value>().ok()?["data"][config::KUEUES_KEY].as_str()?.to_owned(), it.meta.key))
        };
        each(self.client, source, |it| files.extend(settings(it))).await?;
        for (text, key) in files {
            let subject = key.of(Kind::CONFIG_MAP);
            match config::parse(config::KUEUES_KEY, text.as_bytes()) {
                Err(problem) => self.found(
                    Level::Problem,
                    &subject,
                    format!("Roadstead would not start with it: {}.", excerpt(&problem)),
                ),
                Ok(loaded) => {
                    for setting in loaded.ignored {
                        self.found(Level::Warning, &subject, config::ignoring(&setting));
                    }
                    for name in kinds::unknown_frameworks(&loaded.config) {
                        self.found(
                            Level::Warning,
                            &subject,
                            format!("Jobs of the framework {name} are not queued."),
                        );
                    }
                }
            }
        }
        Ok(())
    }

    /// Each fault is told once, with the first Workload that has it.
    pub(super) async fn check_workloads(&mut self) -> Checked {
        let (mut declared, mut faults, mut count) = (Vec::new(), BTreeMap::<String, (Key, usize)>::new(), 0);
        each(self.client, Source::all(Kind::JOB_KIND), |it| {
            declared.extend(it.into_stored().map(|it: Stored<JobKindSpec>| it.spec.kind))
        })
        .await?;
        each(self.client, Source::all(Kind::WORKLOAD), |object| {
            let key = object.meta.key.clone();
            let found = match object.into_stored() {
                Ok(workload) => faults_of(&workload, &declared),
                Err(problem) => vec![format!("It cannot be read: {}", excerpt(&problem))],
            };
            found.into_iter().for_each(|fault| faults.entry(fault).or_insert((key.clone(), 0)).1 += 1);
            count += 1;
        })
        .await?;
        if faults.is_empty() {
            self.found(
                Level::Ok,
                "Workloads",
                format!("Nothing is ignored in {}.", counted(count, "Workload")),
            );
        }
        for (fault, (first, count)) in faults {
            let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            self.found(Level::Problem, format!("Workload {first}{more}"), format!("{fault}."));
        }
        Ok(())
    }
}

/// `declared` has the kinds that JobKinds add.
fn faults_of(Workload { meta, spec, status }: &Workload, declared: &[String]) -> Vec<String> {
    if status.is_finished() {
        return Vec::new();
    }
    let is_elastic = meta.annotation(ELASTIC_JOB).is_some();
    let has_claims = spec.pod_sets.iter().any(|it| it.template.has_resource_claims());
    let unsupported = [
        is_elastic.then(|| format!("Roadstead does not act on {ELASTIC_JOB}")),
        has_claims
            .then(|| "Roadstead admits no job that has resourceClaims, and lets one that runs go on".into()),
    ];
    // The controller of any other kind makes its own Workloads, and goes on starting and stopping its jobs.
    let is_only_kueues =
        |owner: &&Owner| Unsupported::is_queued_by_kueue(owner) && !declared.contains(&owner.kind);
    let unqueued = meta.controller.iter().chain(meta.co_owners.values()).filter(is_only_kueues).map(|it| {
        format!(
            "Its {} is of a kind that Roadstead neither starts nor stops, unless a JobKind describes it",
            it.kind
        )
    });
    unsupported.into_iter().flatten().chain(unqueued).collect()
}
