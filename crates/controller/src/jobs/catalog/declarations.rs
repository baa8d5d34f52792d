//! Reconciles JobKind objects, which declare custom kinds of job: their validity, finalizer and `Active` condition.

use jiff::Timestamp;
use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::kueue::{self, ActiveStatus};
use roadstead_api::policy;
use roadstead_api::validation::Validate;
use roadstead_model::cluster::{Key, Kind, Lane, Stored, Write};
use roadstead_model::messages::{Reason, excerpt};

use super::Catalog;
use crate::conditions::{in_use_finalizer, set_active_condition};
use crate::jobs::{Jobs, KindRef, kinds};

pub(super) struct Declaration {
    stored: Stored<JobKindSpec, ActiveStatus>,
    /// The declared kind, or why the JobKind has no effect.
    pub kind: Result<KindRef, Reason>,
}

impl Catalog {
    pub(super) fn declare(&mut self, stored: Stored<JobKindSpec, ActiveStatus>) {
        let key = stored.meta.key.clone();
        let unchanged = self.declared.remove(&key).filter(|old| old.stored.spec == stored.spec);
        let kind = unchanged.map_or_else(|| self.build_kind(&key, &stored.spec), |old| old.kind);
        self.declared.insert(key, Declaration { stored, kind });
    }

    fn build_kind(&self, key: &Key, spec: &JobKindSpec) -> Result<KindRef, Reason> {
        let invalid = |problem: String| Reason::new("InvalidSpec", format!("{}.", excerpt(&problem)));
        spec.validate().map_err(|errors| invalid(errors.to_string()))?;
        validate_job_kind_name(key.name()).map_err(|problem| invalid(format!("metadata.name: {problem}")))?;
        if let Some(kind) = self.built_in.iter().find(|kind| kind.kind().crd_key().as_ref() == Some(key)) {
            let name = &kind.description().framework;
            let message =
                format!("This JobKind has no effect unless integrations.frameworks leaves out {name}.");
            return Err(Reason::new("BuiltIn", message));
        }
        Ok(kinds::declared(key.name(), spec.clone()))
    }

    /// Returns the JobKind of this kind, if it is being deleted and so waits for its jobs to end.
    pub fn terminating_job_kind(&self, kind: Kind) -> Option<&Key> {
        let mut terminating =
            self.declared.iter().filter(|(_, declaration)| declaration.stored.meta.deleting);
        Some(terminating.find(|(_, it)| it.kind.as_ref().is_ok_and(|declared| declared.kind() == kind))?.0)
    }

    /// Returns why a valid JobKind is active (`Ok`) or not (`Err`). Returns `None` while its jobs are being listed.
    fn active_state(&self, kind: &KindRef, name: &Key) -> Option<Result<Reason, Reason>> {
        let inactive = |reason, message: String| Some(Err(Reason::new(reason, message)));
        if !self.crds.contains(name) {
            let message =
                format!("No CustomResourceDefinition is named {name}. Waiting for it to be created.");
            return inactive("DefinitionNotFound", message);
        }
        let Err(error) = self.access.get(&kind.kind())? else {
            let clusters = if kind.can_run_on_workers() { "here and on workers" } else { "in this cluster" };
            let message = format!("Jobs of this kind are queued, and can run {clusters}.");
            return Some(Ok(Reason::new("Ready", message)));
        };
        let cause = excerpt(&error.to_string());
        let rights = format!("get, list, watch and patch on {name}, patch on its status");
        let message = match error.code() {
            Some(403) => format!("Give the controller {rights}, and update on its finalizers."),
            Some(_) => format!("The CRD has to be namespaced, and serve spec.version: {cause}."),
            None => format!("Jobs of this kind cannot be listed: {cause}."),
        };
        inactive(if error.code() == Some(403) { "Forbidden" } else { "NotServed" }, message)
    }
}

impl Jobs {
    /// Returns the next write to a JobKind. A finalizer keeps the JobKind while it has unfinished jobs, since their
    /// quota would otherwise never be released.
    pub fn job_kind_write(&self, key: &Key, now: Timestamp) -> Option<Write> {
        let Declaration { stored: Stored { meta, status: stored, .. }, kind } =
            self.catalog.declared.get(key)?;
        let mut state = match kind {
            Ok(kind) => self.catalog.active_state(kind, key)?,
            Err(reason) => Err(reason.clone()),
        };
        let has_jobs = |kind: &KindRef| self.store.of_kind(kind.kind()).any(|job| job.ended.is_none());
        if let Some(write) = in_use_finalizer(meta, || kind.as_ref().is_ok_and(has_jobs)) {
            return Some(write);
        } else if meta.deleting {
            state =
                Err(Reason::new("Terminating", "This JobKind is deleted once all its jobs have finished."));
        }
        let mut status = stored.clone();
        set_active_condition(&mut status.conditions, state, meta, now);
        (status != *stored).then(|| Write::replace_status(Lane::Status, meta, status))
    }
}

/// Checks that a JobKind has the name of a CRD, and not of one of Roadstead's own CRDs.
pub fn validate_job_kind_name(name: &str) -> Result<(), &'static str> {
    match name.split_once('.').map(|(_, group)| group).filter(|group| group.contains('.')) {
        None => Err("must be the name of a CustomResourceDefinition, such as simulations.example.org"),
        Some(kueue::GROUP | policy::GROUP) => Err("must not be the name of one of Roadstead's own kinds"),
        Some(_) => Ok(()),
    }
}
