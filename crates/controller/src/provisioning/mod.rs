//! The admission check that has an autoscaler make a job's nodes, through a ProvisioningRequest.

mod check_status;
mod request;
mod state;

use std::collections::HashMap;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::AdmissionCheckSpec;
use roadstead_model::cluster::{
    Access, Change, Connection, Failure, Key, Kind, Lane, ObjectRef, Source, WorkQueue, Write,
};
use roadstead_model::messages::{Reason, excerpt};

use self::check_status::Made;
use self::state::Case;
use crate::conditions::active_condition;
use crate::config_cache::ConfigCache;
use crate::workloads::{CheckAnswer, Scheduler};

#[derive(Default)]
pub struct Provisioning {
    is_watching: bool,
    /// Whether requests and templates have been listed. It is `None` until the API server has answered.
    access: Option<Access>,
    /// By Workload.
    cases: HashMap<Key, Case>,
    /// For each object that is made or planned.
    workload_of: HashMap<ObjectRef, Key>,
}

impl Provisioning {
    pub const KINDS: [Kind; 2] = [Kind::PROVISIONING_REQUEST, Kind::POD_TEMPLATE];

    /// Has them watched once there is such a check. Many clusters have no autoscaler, and so no such kind.
    pub fn sync_watches(&mut self, link: &mut Connection, scheduler: &Scheduler, work_queue: &mut WorkQueue) {
        let checks = || scheduler.cache().checks.values().filter(|check| check.spec.provisions());
        if !self.is_watching && checks().next().is_some() {
            self.is_watching = true;
            for kind in Self::KINDS {
                let (labels, metadata_only) = (keys::MANAGED.into(), kind == Kind::POD_TEMPLATE);
                link.watch(Source { labels, metadata_only, optional: true, ..Source::all(kind) });
            }
        }
        let access_to = |kind| if link.knows(kind) { Some(Ok(())) } else { link.access_to(kind).cloned() };
        let access = Self::KINDS.into_iter().map(access_to).collect();
        if self.access != access {
            self.access = access;
            let concerned = scheduler.workloads().filter(|it| !it.status.admission_checks.is_empty());
            work_queue.extend(concerned.map(|it| it.meta.key.of(Kind::WORKLOAD)));
            work_queue.extend(self.cases.keys().map(|workload| workload.of(Kind::WORKLOAD)));
            work_queue.extend(checks().map(|check| check.meta.key.of(Kind::ADMISSION_CHECK)));
        }
    }

    pub fn observe(&mut self, kind: Kind, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        let object = change.key().of(kind);
        let new: Option<Made> = change.into_object().map(|it| it.into_stored()).transpose()?;
        if let Some(workload) = self.workload_of.remove(&object) {
            self.cases.get_mut(&workload).and_then(|case| case.made.remove(&object));
            if self.cases.get(&workload).is_some_and(Case::is_empty) {
                self.cases.remove(&workload);
            }
            work_queue.enqueue(workload.of(Kind::WORKLOAD));
        }
        let owner =
            new.as_ref().and_then(|it| it.meta.controller.as_ref()).filter(|it| it.is_a(Kind::WORKLOAD));
        if let Some((workload, new)) = owner.map(|it| object.key.sibling(&it.name)).zip(new) {
            work_queue.enqueue(workload.of(Kind::WORKLOAD));
            self.workload_of.insert(object.clone(), workload.clone());
            self.cases.entry(workload).or_default().made.insert(object, new);
        }
        Ok(())
    }

    /// Looks at a touched Workload, and touches what is to be created or deleted for it.
    pub fn review(&mut self, key: &Key, scheduler: &Scheduler, work_queue: &mut WorkQueue) {
        if self.access != Some(Ok(())) {
            return;
        }
        let mut case = self.cases.remove(key).unwrap_or_default();
        for object in case.planned.keys().filter(|it| !case.made.contains_key(it)) {
            self.workload_of.remove(object);
        }
        case.review(scheduler.workload(key), scheduler.cache());
        for object in case.made.keys().chain(case.planned.keys()) {
            self.workload_of.entry(object.clone()).or_insert_with(|| key.clone());
            work_queue.enqueue(object.clone());
        }
        if !case.is_empty() {
            self.cases.insert(key.clone(), case);
        }
    }

    pub fn has_objects_of(&self, workload: &Key) -> bool {
        self.cases.contains_key(workload)
    }

    pub fn answers(&self, workload: &Key) -> Vec<CheckAnswer> {
        self.cases.get(workload).map(|case| case.answers.clone()).unwrap_or_default()
    }

    /// The next write to a request, a template, or a check.
    pub fn next_write(&self, object: &ObjectRef, cache: &ConfigCache, now: Timestamp) -> Option<Write> {
        if object.kind != Kind::ADMISSION_CHECK {
            return self.cases.get(self.workload_of.get(object)?)?.next_write(object);
        }
        let check = cache.checks.get(&object.key).filter(|check| check.spec.provisions())?;
        let mut status = check.status.clone();
        active_condition(&mut status.conditions, self.state_of(&check.spec, cache)?, &check.meta, now);
        (status != check.status).then(|| Write::replace_status(Lane::Status, &check.meta, status))
    }

    fn state_of(&self, check: &AdmissionCheckSpec, cache: &ConfigCache) -> Option<Result<Reason, Reason>> {
        let bad = |message: &str| Err(Reason::new("BadParametersRef", message));
        Some(match (check.provisioning_config(), self.access.as_ref()?) {
            (None, _) => {
                bad("Set spec.parameters to a ProvisioningRequestConfig of apiGroup kueue.x-k8s.io.")
            }
            (Some(name), _) if !cache.provisioning_configs.contains_key(name) => {
                bad(&format!("ProvisioningRequestConfig {name:?} does not exist."))
            }
            (_, Err(error)) => {
                let (version, error) = (Kind::PROVISIONING_REQUEST.api_version, excerpt(&error.to_string()));
                let message =
                    format!("Install an autoscaler that serves ProvisioningRequests in {version}: {error}.");
                Err(Reason::new("NoAutoscaler", message))
            }
            (_, Ok(())) => Ok(Reason::new("Active", "It asks the autoscaler for each job's nodes.")),
        })
    }

    pub fn write_failed(
        &mut self,
        failure @ Failure { object, error, .. }: &Failure,
        work_queue: &mut WorkQueue,
    ) -> Option<()> {
        let workload = self.workload_of.get(object).filter(|_| failure.is_final())?;
        let problem =
            format!("Cannot create {} {:?}: {}", object.kind, object.key.name(), excerpt(&error.to_string()));
        self.cases.get_mut(workload)?.refusals.insert(object.clone(), problem);
        work_queue.enqueue(workload.of(Kind::WORKLOAD));
        Some(())
    }
}
