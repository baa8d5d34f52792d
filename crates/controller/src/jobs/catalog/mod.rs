//! The kinds of job that are queued: the enabled built-in kinds, and the kinds that JobKind objects declare.

mod declarations;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use roadstead_api::config::Configuration;
use roadstead_model::cluster::{Access, Change, Invalidation, Key, Kind, Owner, Source, WorkQueue};
use roadstead_model::messages::{Reason, excerpt};

use self::declarations::Declaration;
pub use self::declarations::validate_job_kind_name;
use super::{KindRef, kinds};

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
        let built_in = kinds::built_in().iter().filter(is_enabled).cloned().collect();
        let names = config.multi_kueue.external_frameworks.iter().filter_map(|it| it.name.as_ref());
        Self { built_in, external: names.filter_map(kinds::external::job_kind).collect(), ..Self::default() }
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
        self.built_in.iter().chain(self.declared())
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
}

/// Returns the kinds of `left` that `right` lacks, or has with another description.
fn difference<'a>(
    left: &'a BTreeMap<Kind, KindRef>,
    right: &BTreeMap<Kind, KindRef>,
) -> impl Iterator<Item = &'a KindRef> {
    left.values().filter(|kind| right.get(&kind.kind()).is_none_or(|other| !Arc::ptr_eq(kind, other)))
}
