//! Which kinds of job are queued: the built-in ones that are turned on, and those that JobKinds declare.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::config::Configuration;
use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::kueue::{self, ActiveStatus};
use roadstead_api::policy;
use roadstead_api::validation::Validate;
use roadstead_model::cluster::{
    Access, Change, Invalidation, Key, Kind, Lane, Owner, Source, Stored, WorkQueue, Write,
};
use roadstead_model::messages::{Reason, excerpt};

use super::{KindRef, kinds};
use crate::conditions::{active_condition, in_use_finalizer};

pub struct Catalog {
    built_in: Vec<KindRef>,
    /// Those that other controllers queue, and that we copy to workers.
    external: Vec<KindRef>,
    declared: BTreeMap<Key, Declaration>,
    /// The names of the cluster's CRDs.
    definitions: HashSet<Key>,
    /// The kinds whose jobs are watched, as of the last `refresh`.
    followed: BTreeMap<Kind, KindRef>,
    access: BTreeMap<Kind, Access>,
}

struct Declaration {
    stored: Stored<JobKindSpec, ActiveStatus>,
    kind: Result<KindRef, Reason>,
}

/// A kind whose description has changed is in both lists.
#[derive(Default)]
pub struct WatchDiff {
    pub dropped: Vec<Kind>,
    pub added: Vec<KindRef>,
}

impl Catalog {
    pub const KINDS: [Kind; 2] = [Kind::JOB_KIND, Kind::CRD];

    /// Pods are always among them. Those that were gated before their framework was turned off would
    /// otherwise stay so, and could not be deleted.
    pub fn new(config: &Configuration) -> Self {
        let enabled =
            |kind: &&KindRef| kind.kind() == Kind::POD || config.enables(&kind.description().framework);
        let built_in = kinds::built_in().iter().filter(enabled).cloned().collect();
        let (declared, definitions, followed, access) = Default::default();
        let named = config.multi_kueue.external_frameworks.iter().filter_map(|it| it.name.as_ref());
        let external = named.filter_map(kinds::external::described).collect();
        Self { built_in, external, declared, definitions, followed, access }
    }

    pub fn sources() -> [Source; 2] {
        [Source::all(Kind::JOB_KIND), Source { metadata_only: true, ..Source::all(Kind::CRD) }]
    }

    pub fn observe(&mut self, kind: Kind, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        let key = change.key().clone();
        work_queue.invalidate(Invalidation::JobKinds);
        match (kind, change.into_object()) {
            (Kind::CRD, Some(_)) => drop(self.definitions.insert(key.clone())),
            (Kind::CRD, None) => drop(self.definitions.remove(&key)),
            (_, Some(object)) => self.declare(object.into_stored()?),
            (_, None) => drop(self.declared.remove(&key)),
        }
        work_queue.extend(self.declared.contains_key(&key).then(|| key.of(Kind::JOB_KIND)));
        Ok(())
    }

    fn declare(&mut self, stored: Stored<JobKindSpec, ActiveStatus>) {
        let key = stored.meta.key.clone();
        let unchanged = self.declared.remove(&key).filter(|old| old.stored.spec == stored.spec);
        let kind = unchanged.map_or_else(|| self.describe(&key, &stored.spec), |old| old.kind);
        self.declared.insert(key, Declaration { stored, kind });
    }

    fn describe(&self, key: &Key, spec: &JobKindSpec) -> Result<KindRef, Reason> {
        let invalid = |problem: String| Reason::new("InvalidSpec", format!("{}.", excerpt(&problem)));
        spec.validate().map_err(|errors| invalid(errors.to_string()))?;
        check_name(key.name()).map_err(|problem| invalid(format!("metadata.name: {problem}")))?;
        match self.built_in.iter().find(|kind| kind.kind().definition().as_ref() == Some(key)) {
            None => Ok(kinds::declared(key.name(), spec.clone())),
            Some(kind) => Err(Reason::new(
                "BuiltIn",
                format!(
                    "It has no effect unless integrations.frameworks leaves out {}.",
                    kind.description().framework
                ),
            )),
        }
    }

    pub fn declared(&self) -> impl Iterator<Item = &KindRef> {
        self.declared.values().filter_map(|declaration| declaration.kind.as_ref().ok())
    }

    /// Every kind that is queued if the cluster has it.
    pub fn kinds(&self) -> impl Iterator<Item = &KindRef> {
        self.built_in.iter().chain(self.declared())
    }

    /// What we describe ourselves is no other controller's.
    pub fn external(&self) -> impl Iterator<Item = &KindRef> {
        self.external
            .iter()
            .filter(|it| self.kinds().all(|own| own.kind().definition() != it.kind().definition()))
    }

    pub fn is_defined(&self, kind: Kind) -> bool {
        kind.definition().is_none_or(|name| self.definitions.contains(&name))
    }

    /// Whether it is of a kind that is queued and has no CRD, and so cannot exist.
    pub fn is_undefined(&self, job: &Owner) -> bool {
        self.kinds().any(|kind| job.is_a(kind.kind()) && !self.is_defined(kind.kind()))
    }

    /// Returns the watches that have to start or stop, for the kinds that there are now.
    pub fn refresh(&mut self) -> WatchDiff {
        let wanted: BTreeMap<_, _> = self
            .kinds()
            .chain(self.external())
            .filter(|kind| self.is_defined(kind.kind()))
            .map(|kind| (kind.kind(), kind.clone()))
            .collect();
        let lacking = |these: &BTreeMap<Kind, KindRef>, those: &BTreeMap<Kind, KindRef>| -> Vec<KindRef> {
            let is_there =
                |kind: &KindRef| those.get(&kind.kind()).is_some_and(|twin| Arc::ptr_eq(kind, twin));
            these.values().filter(|kind| !is_there(kind)).cloned().collect()
        };
        let dropped: Vec<_> = lacking(&self.followed, &wanted).iter().map(|kind| kind.kind()).collect();
        let added = lacking(&wanted, &self.followed);
        self.access.retain(|kind, _| !dropped.contains(kind));
        self.followed = wanted;
        WatchDiff { dropped, added }
    }

    pub fn watched(&self, kind: Kind) -> Option<&KindRef> {
        self.followed.get(&kind)
    }

    /// Says whether that is news.
    pub fn set_access(&mut self, kind: Kind, access: &Access, work_queue: &mut WorkQueue) -> bool {
        if !self.followed.contains_key(&kind) || self.access.get(&kind) == Some(access) {
            return false;
        }
        // A CRD is not served until a moment after its creation, and a link that is down says so itself.
        if let Some(error) = access.as_ref().err().filter(|it| it.code() != Some(404) && !it.is_overload()) {
            tracing::warn!(%kind, %error, "jobs of this kind stay held until they can be listed");
        }
        self.access.insert(kind, access.clone());
        work_queue.extend(kind.definition().map(|name| name.of(Kind::JOB_KIND)));
        true
    }

    /// For jobs that are read from files, where every job that there is has been listed.
    pub(super) fn assume_all_listed(&mut self) {
        self.access = self.kinds().map(|kind| (kind.kind(), Ok(()))).collect();
    }

    /// The kinds of which every job is known.
    pub fn listed(&self) -> impl Iterator<Item = Kind> {
        self.access.iter().filter(|(_, access)| access.is_ok()).map(|(kind, _)| *kind)
    }

    /// Why the jobs of a kind that is queued cannot be seen now, if they cannot.
    pub fn why_unlisted(&self, job: &Owner) -> Option<Reason> {
        let kind = self.followed.keys().find(|kind| job.is_a(**kind))?;
        let cause = match self.access.get(kind) {
            Some(access) => excerpt(&access.as_ref().err()?.to_string()),
            None => "the API server has not answered yet".into(),
        };
        let message = format!("It waits until the controller can list {}: {cause}.", kind.plural);
        Some(Reason::new("PendingEvaluation", message))
    }

    /// The JobKind that waits for the end of this kind's jobs, if one does.
    pub fn leaving(&self, kind: Kind) -> Option<&Key> {
        let is_of_kind =
            |declaration: &Declaration| declaration.kind.as_ref().is_ok_and(|own| own.kind() == kind);
        self.declared
            .iter()
            .find(|(_, each)| each.stored.meta.deleting && is_of_kind(each))
            .map(|(key, _)| key)
    }

    /// A JobKind cannot be deleted from under unfinished jobs, whose quota would never be freed.
    pub fn job_kind_write(
        &self,
        key: &Key,
        has_jobs: impl Fn(Kind) -> bool,
        now: Timestamp,
    ) -> Option<Write> {
        let Declaration { stored: Stored { meta, status: stored, .. }, kind } = self.declared.get(key)?;
        let state =
            kind.as_ref().map_or_else(|words| Some(Err(words.clone())), |kind| self.state(kind, key))?;
        if let Some(write) = in_use_finalizer(meta, || kind.as_ref().is_ok_and(|kind| has_jobs(kind.kind())))
        {
            return Some(write);
        }
        let leaving = Reason::new("Terminating", "It is deleted once no job of its kind is unfinished.");
        let mut status = stored.clone();
        active_condition(&mut status.conditions, if meta.deleting { Err(leaving) } else { state }, meta, now);
        (status != *stored).then(|| Write::replace_status(Lane::Status, meta, status))
    }

    /// `None` while its jobs are being listed.
    fn state(&self, kind: &KindRef, name: &Key) -> Option<Result<Reason, Reason>> {
        if !self.definitions.contains(name) {
            let message =
                format!("No CustomResourceDefinition is named {name}. Waiting for it to be created.");
            return Some(Err(Reason::new("DefinitionNotFound", message)));
        }
        let places =
            if kind.description().managed_by.is_some() { "here and on workers" } else { "in this cluster" };
        Some(match self.access.get(&kind.kind())? {
            Ok(()) => Ok(Reason::new("Ready", format!("Its jobs are queued, and can run {places}."))),
            Err(error) if error.code() == Some(403) => Err(Reason::new(
                "Forbidden",
                format!(
                    "Give the controller get, list, watch and patch on {name}, patch on its status, and \
                     update on its finalizers."
                ),
            )),
            Err(error) if error.code().is_none() => Err(Reason::new(
                "NotServed",
                format!("Its jobs cannot be listed: {}.", excerpt(&error.to_string())),
            )),
            Err(error) => Err(Reason::new(
                "NotServed",
                format!(
                    "The CRD has to be namespaced, and serve spec.version: {}.",
                    excerpt(&error.to_string())
                ),
            )),
        })
    }
}

/// A JobKind has the name of a CRD, and not of one of ours.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    match name.split_once('.').map(|(_, group)| group).filter(|group| group.contains('.')) {
        None => Err("must be the name of a CustomResourceDefinition, such as simulations.example.org"),
        Some(kueue::GROUP | policy::GROUP) => Err("must not be the name of one of Roadstead's own kinds"),
        Some(_) => Ok(()),
    }
}
