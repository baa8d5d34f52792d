//! The admission check that asks an autoscaler for a job's nodes, through a ProvisioningRequest.

mod request;
mod state;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::AdmissionCheckSpec;
use roadstead_model::cluster::{
    Access, Change, Connection, Key, Kind, ObjectRef, Source, WorkQueue, Write, WriteFailure,
};
use roadstead_model::messages::{Reason, excerpt};

use self::request::StoredObject;
use self::state::ProvisioningState;
use crate::conditions::{ConditionState, write_active};
use crate::config_cache::ConfigCache;
use crate::workloads::{CheckUpdate, Scheduler};

#[derive(Default)]
pub struct Provisioning {
    is_watching: bool,
    /// Whether requests and templates have been listed. It is `None` until the API server has answered.
    access: Option<Access>,
    workloads: HashMap<Key, ProvisioningState>,
    /// The Workload of each request and template that exists or is planned.
    workload_of: HashMap<ObjectRef, Key>,
}

impl Provisioning {
    pub const KINDS: [Kind; 2] = [Kind::PROVISIONING_REQUEST, Kind::POD_TEMPLATE];

    /// Starts to watch requests and templates once a check needs them, since many clusters do not serve the kind.
    pub fn sync_watches(
        &mut self,
        connection: &mut Connection,
        scheduler: &Scheduler,
        work_queue: &mut WorkQueue,
    ) {
        let checks = || scheduler.cache().checks.values().filter(|check| check.spec.is_provisioning());
        if !self.is_watching && checks().next().is_some() {
            self.is_watching = true;
            for kind in Self::KINDS {
                let (labels, metadata_only) = (keys::MANAGED.into(), kind == Kind::POD_TEMPLATE);
                connection.watch(Source { labels, metadata_only, optional: true, ..Source::all(kind) });
            }
        }
        let access_to = |kind| {
            if connection.has_synced(kind) { Some(Ok(())) } else { connection.access_to(kind).cloned() }
        };
        let access = Self::KINDS.into_iter().map(access_to).collect();
        if self.access != access {
            self.access = access;
            let affected = scheduler.workloads().filter(|it| !it.status.admission_checks.is_empty());
            work_queue.extend(affected.map(|workload| workload.meta.key.of(Kind::WORKLOAD)));
            work_queue.extend(self.workloads.keys().map(|workload| workload.of(Kind::WORKLOAD)));
            work_queue.extend(checks().map(|check| check.meta.key.of(Kind::ADMISSION_CHECK)));
        }
    }

    pub fn observe(&mut self, kind: Kind, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        let object = change.key().of(kind);
        let new: Option<StoredObject> =
            change.into_object().map(|object| object.into_stored()).transpose()?;
        if let Some(workload) = self.workload_of.remove(&object) {
            if let Entry::Occupied(mut state) = self.workloads.entry(workload.clone()) {
                state.get_mut().existing.remove(&object);
                if state.get().is_empty() {
                    state.remove();
                }
            }
            work_queue.enqueue(workload.of(Kind::WORKLOAD));
        }
        let owner = new.as_ref().and_then(|new| new.meta.controller.as_ref());
        let workload = owner.filter(|it| it.is_a(Kind::WORKLOAD)).map(|it| object.key.sibling(&it.name));
        if let Some((workload, new)) = workload.zip(new) {
            work_queue.enqueue(workload.of(Kind::WORKLOAD));
            self.workload_of.insert(object.clone(), workload.clone());
            self.workloads.entry(workload).or_default().existing.insert(object, new);
        }
        Ok(())
    }

    /// Reconciles a Workload's checks, and enqueues the requests and templates that may have to be created or deleted.
    pub fn reconcile(&mut self, key: &Key, scheduler: &Scheduler, work_queue: &mut WorkQueue) {
        if self.access != Some(Ok(())) {
            return;
        }
        let mut state = self.workloads.remove(key).unwrap_or_default();
        for object in state.planned.keys().filter(|object| !state.existing.contains_key(object)) {
            self.workload_of.remove(object);
        }
        state.reconcile(scheduler.workload(key), scheduler.cache());
        for object in state.existing.keys().chain(state.planned.keys()) {
            self.workload_of.entry(object.clone()).or_insert_with(|| key.clone());
            work_queue.enqueue(object.clone());
        }
        if !state.is_empty() {
            self.workloads.insert(key.clone(), state);
        }
    }

    pub fn has_objects_of(&self, workload: &Key) -> bool {
        self.workloads.contains_key(workload)
    }

    pub fn check_updates(&self, workload: &Key) -> Vec<CheckUpdate> {
        self.workloads.get(workload).map(|state| state.check_updates.clone()).unwrap_or_default()
    }

    /// Returns the next write to a ProvisioningRequest, a PodTemplate or an AdmissionCheck.
    pub fn next_write(&self, object: &ObjectRef, cache: &ConfigCache, now: Timestamp) -> Option<Write> {
        if object.kind != Kind::ADMISSION_CHECK {
            return self.workloads.get(self.workload_of.get(object)?)?.next_write(object);
        }
        let check = cache.checks.get(&object.key).filter(|check| check.spec.is_provisioning())?;
        write_active(check, self.active_state(&check.spec, cache)?, now)
    }

    /// Returns a check's `Active` condition, or `None` until the API server has said whether it serves the kinds.
    fn active_state(&self, check: &AdmissionCheckSpec, cache: &ConfigCache) -> Option<ConditionState> {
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
            (_, Ok(())) => Ok(Reason::new("Active", "The check asks the autoscaler for each job's nodes.")),
        })
    }

    /// Records that the API server refused a request or a template, so that the check's message can say why.
    pub fn write_failed(&mut self, failure: &WriteFailure, work_queue: &mut WorkQueue) {
        let WriteFailure { object, error, .. } = failure;
        if failure.is_final()
            && let Some(workload) = self.workload_of.get(object)
            && let Some(state) = self.workloads.get_mut(workload)
        {
            let (kind, name, error) = (object.kind, object.key.name(), excerpt(&error.to_string()));
            state.refusals.insert(object.clone(), format!("Cannot create {kind} {name:?}: {error}"));
            work_queue.enqueue(workload.of(Kind::WORKLOAD));
        }
    }
}
