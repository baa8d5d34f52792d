//! The kinds of job that are queued: the enabled built-in kinds, and the kinds that JobKind objects declare. This file
//! also reconciles each JobKind's validity, finalizer and `Active` condition.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::config::Configuration;
use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::kueue::ActiveStatus;
use roadstead_api::validation::Validate;
use roadstead_api::{kueue, policy};
use roadstead_model::cluster::{
    Access, Change, Invalidation, Key, Kind, Owner, Source, Stored, WorkQueue, Write,
};
use roadstead_model::messages::{Reason, excerpt};

use super::{KindRef, kinds};
use crate::conditions::{ConditionState, in_use_finalizer, write_active};
use crate::jobs::Jobs;

#[derive(Default)]
pub struct Catalog {
    built_in: Vec<KindRef>,
    /// The kinds that other controllers queue, and that Roadstead only copies to workers.
    external: Vec<KindRef>,
    declared: BTreeMap<Key, Declaration>,
    /// The names of the cluster's CRDs.
    crds: HashSet<Key>,
    /// The kinds whose jobs are watched, as of the last `refresh`.
    watched: BTreeMap<Kind, KindRef>,
    /// The result of listing each watched kind. A kind has no entry until the API server answers.
    access: BTreeMap<Kind, Access>,
}

/// The watches to stop and to start. A kind whose description has changed is in both lists.
pub struct WatchDiff {
    pub dropped: Vec<Kind>,
    pub added: Vec<KindRef>,
}

impl Catalog {
    pub const KINDS: [Kind; 2] = [Kind::JOB_KIND, Kind::CRD];

    pub fn new(config: &Configuration) -> Self {
        // Pods are always watched. Otherwise a pod that was gated before its framework was turned off would stay gated,
        // and its finalizer would block its deletion.
        let is_enabled =
            |kind: &&KindRef| kind.kind() == Kind::POD || config.enables(&kind.description().framework);
        let names = config.multi_kueue.external_frameworks.iter().filter_map(|it| it.name.as_ref());
        let external = Vec::from_iter(
            names.clone().chain(&config.integrations.external_frameworks).map(kinds::external_kind),
        );
        let is_replaced = |kind: Kind| {
            kinds::is_replaceable(kind) && external.iter().any(|it| it.crd_key() == kind.crd_key())
        };
        let built_in = kinds::built_in()
            .iter()
            .filter(is_enabled)
            .filter(|it| !is_replaced(it.kind()))
            .cloned()
            .collect();
        Self { built_in, external: names.filter_map(kinds::external).collect(), ..Self::default() }
    }

    pub fn sources() -> [Source; 2] {
        [Source::all(Kind::JOB_KIND), Source { metadata_only: true, ..Source::all(Kind::CRD) }]
    }

    pub fn observe(&mut self, kind: Kind, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        let key = change.key().clone();
        work_queue.invalidate(Invalidation::JobKinds);
        match (kind, change.into_object()) {
            (Kind::CRD, Some(_)) => drop(self.crds.insert(key.clone())),
            (Kind::CRD, None) => drop(self.crds.remove(&key)),
            (_, Some(object)) => self.declare(object.into_stored()?),
            (_, None) => drop(self.declared.remove(&key)),
        }
        work_queue.extend(self.declared.contains_key(&key).then(|| key.of(Kind::JOB_KIND)));
        Ok(())
    }

    /// Returns the kinds of the valid JobKind objects.
    pub fn declared(&self) -> impl Iterator<Item = &KindRef> {
        self.declared.values().filter_map(|declaration| declaration.kind.as_ref().ok())
    }

    /// Returns every kind that is queued, whether or not the cluster has its CRD.
    pub fn kinds(&self) -> impl Iterator<Item = &KindRef> {
        let is_declared = |kind: Kind| {
            kinds::is_replaceable(kind) && self.declared().any(|it| it.kind().crd_key() == kind.crd_key())
        };
        self.built_in.iter().filter(move |kind| !is_declared(kind.kind())).chain(self.declared())
    }

    /// Returns the kinds that other controllers queue. A kind that Roadstead queues itself is never among them.
    pub fn external(&self) -> impl Iterator<Item = &KindRef> {
        let is_queued = |kind: Kind| self.kinds().any(|own| own.kind().crd_key() == kind.crd_key());
        self.external.iter().filter(move |external| !is_queued(external.kind()))
    }

    pub(super) fn is_external(&self, job: &Owner) -> bool {
        self.external().any(|kind| job.is_a(kind.kind()))
    }

    /// True if the cluster has the kind's CRD, or the kind needs none.
    pub fn is_defined(&self, kind: Kind) -> bool {
        kind.crd_key().is_none_or(|name| self.crds.contains(&name))
    }

    /// True if the job is of a queued kind that has no CRD, and so cannot exist.
    pub(super) fn lacks_crd(&self, job: &Owner) -> bool {
        self.kinds().any(|kind| job.is_a(kind.kind()) && !self.is_defined(kind.kind()))
    }

    /// Works out which kinds to watch now, and returns the difference from before.
    pub fn refresh(&mut self) -> WatchDiff {
        let defined = self.kinds().chain(self.external()).filter(|kind| self.is_defined(kind.kind()));
        let wanted: BTreeMap<_, _> = defined.map(|kind| (kind.kind(), kind.clone())).collect();
        let dropped = Vec::from_iter(difference(&self.watched, &wanted).map(|kind| kind.kind()));
        let added = difference(&wanted, &self.watched).cloned().collect();
        self.access.retain(|kind, _| !dropped.contains(kind));
        self.watched = wanted;
        WatchDiff { dropped, added }
    }

    pub fn watched(&self, kind: Kind) -> Option<&KindRef> {
        self.watched.get(&kind)
    }

    /// Records the result of listing a kind. Returns true if the result has changed.
    pub fn set_access(&mut self, kind: Kind, access: &Access, work_queue: &mut WorkQueue) -> bool {
        if !self.watched.contains_key(&kind) || self.access.get(&kind) == Some(access) {
            return false;
        }
        // A CRD is not served until a moment after its creation, and a connection that is down logs that itself.
        if let Some(error) = access.as_ref().err().filter(|it| it.code() != Some(404) && !it.is_overload()) {
            tracing::warn!(%kind, %error, "jobs of this kind stay suspended until they can be listed");
        }
        self.access.insert(kind, access.clone());
        work_queue.extend(kind.crd_key().map(|name| name.of(Kind::JOB_KIND)));
        true
    }

    /// Treats every kind as listed, for jobs that are read from files.
    pub(super) fn assume_all_listed(&mut self) {
        self.access = self.kinds().map(|kind| (kind.kind(), Ok(()))).collect();
    }

    /// Returns the kinds of which every job is known.
    pub fn listed(&self) -> impl Iterator<Item = Kind> {
        self.access.iter().filter(|(_, access)| access.is_ok()).map(|(kind, _)| *kind)
    }

    pub(super) fn has_listed(&self, kind: Kind) -> bool {
        self.listed().any(|listed| listed == kind)
    }

    pub(super) fn is_listed(&self, job: &Owner) -> bool {
        self.listed().any(|kind| job.is_a(kind))
    }

    /// Returns why the jobs of a watched kind cannot be listed now, if they cannot.
    pub(super) fn unlisted_reason(&self, job: &Owner) -> Option<Reason> {
        let kind = self.watched.keys().find(|kind| job.is_a(**kind))?;
        let cause = match self.access.get(kind) {
            Some(access) => excerpt(&access.as_ref().err()?.to_string()),
            None => "the API server has not answered yet".into(),
        };
        let message = format!("The job waits until the controller can list {}: {cause}.", kind.plural);
        Some(Reason::new("PendingEvaluation", message))
    }

    fn declare(&mut self, stored: Stored<JobKindSpec, ActiveStatus>) {
        let key = stored.meta.key.clone();
        let unchanged = self.declared.remove(&key).filter(|old| old.stored.spec == stored.spec);
        let kind = unchanged.map_or_else(|| self.build_kind(&key, &stored.spec), |old| old.kind);
        self.declared.insert(key, Declaration { stored, kind });
    }

    fn build_kind(&self, key: &Key, spec: &JobKindSpec) -> Result<KindRef, Reason> {
        let invalid = |problem: String| Reason::new("InvalidSpec", format!("{}.", excerpt(&problem)));
        spec.validate().map_err(|errors| invalid(errors.to_string()))?;
        validate_job_kind_name(key.name()).map_err(|problem| invalid(format!("metadata.name: {problem}")))?;
        if let Some(kind) = self
            .built_in
            .iter()
            .find(|it| it.kind().crd_key().as_ref() == Some(key) && !kinds::is_replaceable(it.kind()))
        {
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
    fn active_state(&self, kind: &KindRef, name: &Key) -> Option<ConditionState> {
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

/// Returns the kinds of `left` that `right` lacks, or has with another description.
fn difference<'a>(
    left: &'a BTreeMap<Kind, KindRef>,
    right: &BTreeMap<Kind, KindRef>,
) -> impl Iterator<Item = &'a KindRef> {
    left.values().filter(|kind| right.get(&kind.kind()).is_none_or(|other| !Arc::ptr_eq(kind, other)))
}

struct Declaration {
    stored: Stored<JobKindSpec, ActiveStatus>,
    /// The declared kind, or why the JobKind has no effect.
    pub kind: Result<KindRef, Reason>,
}

impl Jobs {
    /// Returns the next write to a JobKind. A finalizer keeps the JobKind while it has unfinished jobs, since their
    /// quota would otherwise never be released.
    pub fn job_kind_write(&self, key: &Key, now: Timestamp) -> Option<Write> {
        let Declaration { stored: stored @ Stored { meta, .. }, kind } = self.catalog.declared.get(key)?;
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
        write_active(stored, state, now)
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
