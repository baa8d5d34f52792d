//! Queues that can never admit, and workers and checks that cannot be used.

use std::collections::BTreeSet;

use roadstead_api::kueue::{ActiveStatus, ClusterQueueSpec, LocalQueueSpec};
use roadstead_api::meta::ACTIVE;
use roadstead_api::quantity::Quantity;
use roadstead_api::validation::Validate;
use roadstead_engine::Labels;
use roadstead_model::cluster::{ApiError, Kind, Source, Stored};
use roadstead_model::ignored;
use roadstead_model::ignored::Ignored;
use roadstead_model::messages::{counted, no_such_queue};
use roadstead_model::queues::{labels, selects};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Checked, Doctor, Level};
use crate::admin::each;

impl Doctor<'_> {
    pub(super) async fn check_queues(&mut self) -> Checked {
        let (queues, before) =
            (self.all::<ClusterQueueSpec>(Kind::CLUSTER_QUEUE).await?, self.findings.len());
        let namespaces: Vec<_> =
            self.all::<IgnoredAny>(Kind::NAMESPACE).await?.iter().map(|it| labels(&it.meta.labels)).collect();
        let flavors = self.all::<IgnoredAny>(Kind::FLAVOR).await?;
        let flavors = BTreeSet::from_iter(flavors.iter().map(|it| it.meta.key.name()));
        for Stored { meta, spec, status } in &queues {
            let subject = meta.key.of(Kind::CLUSTER_QUEUE);
            if let Some(sentence) = ignored::sentence(&spec.ignored()) {
                self.found(Level::Problem, &subject, sentence);
            }
            match status.conditions.get(ACTIVE).filter(|active| !active.holds()) {
                Some(it) if it.reason == "Stopped" => self.found(Level::Warning, &subject, &it.message),
                Some(it) => self.found(Level::Problem, &subject, &it.message),
                None => never_admits(spec, &namespaces, &flavors)
                    .into_iter()
                    .for_each(|why| self.found(Level::Problem, &subject, &why)),
            }
        }
        let names: BTreeSet<_> = queues.iter().map(|it| it.meta.key.name()).collect();
        for Stored { meta, spec, .. } in self.all::<LocalQueueSpec>(Kind::LOCAL_QUEUE).await? {
            if !names.contains(&*spec.cluster_queue) {
                self.found(
                    Level::Problem,
                    meta.key.of(Kind::LOCAL_QUEUE),
                    no_such_queue(&spec.cluster_queue).message,
                );
            }
        }
        if self.findings.len() == before {
            self.found(Level::Ok, "Queues", format!("{} can admit.", counted(queues.len(), "ClusterQueue")));
        }
        Ok(())
    }

    pub(super) async fn check_conditions(&mut self) -> Checked {
        for kind in [
            Kind::MULTIKUEUE_CLUSTER,
            Kind::ADMISSION_CHECK,
            Kind::FLEET_POLICY,
            Kind::QUEUE_POLICY,
            Kind::JOB_KIND,
        ] {
            for Stored { meta, spec, status } in self.all::<serde_json::Value>(kind).await? {
                let subject = meta.key.of(kind);
                match status.conditions.get(ACTIVE) {
                    _ if spec["clusterSource"]["clusterProfileRef"].is_object() => {
                        self.found(
                            Level::Problem,
                            subject,
                            "Roadstead does not act on clusterProfileRef: give it a kubeConfig.",
                        );
                    }
                    None => {
                        self.found(Level::Warning, subject, "No controller has said whether it is active.")
                    }
                    Some(active) if !active.holds() => self.found(Level::Problem, subject, &active.message),
                    Some(active) if kind == Kind::MULTIKUEUE_CLUSTER => {
                        self.found(Level::Ok, subject, &active.message)
                    }
                    Some(_) => {}
                }
            }
        }
        Ok(())
    }

    pub(super) async fn all<S: DeserializeOwned>(
        &mut self,
        kind: Kind,
    ) -> Result<Vec<Stored<S, ActiveStatus>>, ApiError> {
        let (client, mut all) = (self.client, Vec::new());
        each(client, Source::all(kind), |object| match object.stored() {
            Ok(stored) => all.push(stored),
            Err(problem) => {
                self.found(Level::Problem, object.meta.key.of(kind), format!("It cannot be read: {problem}."))
            }
        })
        .await?;
        Ok(all)
    }
}

fn never_admits(queue: &ClusterQueueSpec, namespaces: &[Labels], flavors: &BTreeSet<&str>) -> Option<String> {
    if let Some(missing) = queue.flavors().find(|flavor| !flavors.contains(flavor)) {
        return Some(format!("There is no ResourceFlavor {missing:?}: create it."));
    }
    let mut quotas = queue.resource_groups.iter().flat_map(|it| &it.flavors).flat_map(|it| &it.resources);
    let zero = Quantity::default();
    let has_any = quotas
        .any(|it| it.nominal_quota > zero || queue.cohort_name.is_some() && it.borrowing_limit != Some(zero));
    let selector = queue.namespace_selector.as_ref();
    match queue.validate() {
        Err(errors) => Some(format!("Its spec is invalid: {errors}.")),
        _ if selector.is_none() || !namespaces.iter().any(|labels| selects(selector, labels)) => {
            Some("Its spec.namespaceSelector selects no namespace. To select all, set it to {}.".into())
        }
        _ => (!has_any).then(|| "It has no quota, and can borrow none.".into()),
    }
}
