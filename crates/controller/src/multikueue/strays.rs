//! Recognises *strays*: the jobs on a worker of which home has no record, as after a restore or a rebuild.
//!
//! An offer or a copy is deleted only if home shows that its attempt is over. A missing record proves nothing, so a
//! stray is reported, and left running until it is adopted or an administrator has it deleted. To keep strays rare, a
//! Workload keeps its finalizer until its offer has been withdrawn.

use indexmap::IndexSet;
use roadstead_api::keys;
use roadstead_api::kueue::condition::FINISHED;
use roadstead_api::visibility::{JobName, ObjectName, Stray};
use roadstead_model::cluster::{Key, Meta, Now};
use roadstead_model::fleet;
use roadstead_model::fleet::Cordon;

use super::MultiKueue;
use super::copies::Copies;
use super::identity::{AttemptId, was_created_for};
use crate::jobs::Job;
use crate::workloads::slices::chain_name;
use crate::workloads::{OWNER_NOT_FOUND, Workload, job_name, stored};

const MAX_DELETED_WORKLOADS: usize = 50_000;
const STRAY_ID_LENGTH: usize = 13;

/// The Workloads that were deleted while a worker may still have had their copies, which are therefore not strays.
/// Each is known by its UID, or by its key if Kueue created its offer.
#[derive(Default)]
pub struct DeletedWorkloads(IndexSet<Box<str>>);

impl DeletedWorkloads {
    fn has_workload_of(&self, offer: &Meta) -> bool {
        self.0.contains(AttemptId::on(offer).map_or(&*offer.key.0, |id| id.uid))
    }
}

fn stray_id(offer: &Meta) -> &str {
    &offer.uid[..offer.uid.floor_char_boundary(STRAY_ID_LENGTH)]
}

/// True if an administrator has asked for a stray to be deleted, or has given its worker up.
pub fn is_marked_for_deletion(offer: &Meta, cluster: &Meta) -> bool {
    let listed = cluster.annotation(keys::DELETE_STRAYS).unwrap_or_default();
    fleet::cordon(cluster) == Some(Cordon::Lost) || listed.split(',').any(|id| id.trim() == stray_id(offer))
}

/// True if a job on the worker owns the offer, and still exists.
pub fn has_job(Workload { meta, status, .. }: &Workload) -> bool {
    let is_owner_gone =
        status.conditions.get_if_true(FINISHED).is_some_and(|end| end.reason == OWNER_NOT_FOUND);
    (meta.controller.is_some() || !meta.co_owners.is_empty()) && !is_owner_gone && !meta.deleting
}

/// True if a home Workload's status records the attempt that created a copy. A copy is created only after the placement
/// is stored, so if home shows that attempt as only offered, or as refused, home has lost part of its history.
fn records_attempt(workload @ Workload { meta, status, .. }: &Workload, copy: &Meta) -> bool {
    let Some(id) = AttemptId::on(copy) else { return true };
    let is_offered = status.placed_on().is_none() && status.destinations().next().is_some();
    let was_refused = status.placed_on().is_none() && status.reservation().is_none() && !status.is_evicted();
    id.uid == meta.uid && id.number < status.attempt()
        || id == AttemptId::latest_of(workload) && !is_offered && (!was_refused || status.is_finished())
}

impl Copies<'_, '_> {
    pub fn is_stray(&self, offer @ Workload { meta, .. }: &Workload) -> bool {
        // A second offer for one Workload is known under its name with a `~` appended: see `Aliases`.
        let name = meta.annotation(keys::HOME_NAME).unwrap_or(meta.key.name().trim_end_matches('~'));
        let at_home = [&meta.key, &meta.key.sibling(name), &chain_name(offer)]
            .map(|key| self.home.scheduler.workload(key));
        let is_accounted_for = at_home.into_iter().flatten().any(|workload| records_attempt(workload, meta))
            || self.deleted.has_workload_of(meta)
            || self.cluster_meta.is_some_and(|cluster| is_marked_for_deletion(meta, cluster));
        let is_own_copy =
            |copy: &Job| !copy.meta.deleting && AttemptId::on(&copy.meta) == AttemptId::on(meta);
        !is_accounted_for
            && (has_job(offer) || !meta.deleting && self.worker.copies_under(&meta.key).any(is_own_copy))
    }

    /// True if a copy's offer is a stray, or if the copy has no offer and has a result that home has lost.
    pub(super) fn is_stray_copy(&self, copy: &Job) -> bool {
        match self.worker.offer(&copy.workload) {
            Some(offer) if AttemptId::on(&offer.meta) == AttemptId::on(&copy.meta) => self.is_stray(offer),
            _ => self.has_unrecorded_result(copy),
        }
    }

    /// True if a copy has ended, and neither its home job nor that job's Workload shows it.
    fn has_unrecorded_result(&self, copy: &Job) -> bool {
        let job = self.home.jobs.get(&copy.object());
        let Some(job) = job.filter(|job| job.ended.is_none() && !job.meta.deleting) else { return false };
        let workload = self.home.scheduler.workload(&job.workload);
        let is_recorded = workload.is_some_and(|workload| records_attempt(workload, &copy.meta));
        copy.ended.is_some() && was_created_for(&copy.meta, job) && !is_recorded
    }
}

impl MultiKueue {
    /// Remembers a deleted Workload, so that its copies are deleted too. An unfinished Workload that vanishes with its
    /// finalizer on was not deleted: the store has lost it.
    pub fn workload_deleted(&mut self, workload @ Workload { meta, status, .. }: &Workload) {
        let is_deliberate = meta.deleting || status.is_finished() || !meta.has_finalizer(keys::IN_USE);
        let was_offered = status.attempt() > 0 || status.placed_on().is_some();
        let may_have_offer =
            |cluster| self.registry.live(cluster).is_none_or(|view| view.offer(&meta.key).is_some());
        let placed_on = status.placed_on().map(Key::global);
        if is_deliberate && was_offered && self.registry.clusters.keys().chain(&placed_on).any(may_have_offer)
        {
            let deleted = &mut self.deleted.0;
            if deleted.len() >= MAX_DELETED_WORKLOADS {
                deleted.drain(..MAX_DELETED_WORKLOADS / 2);
            }
            deleted.extend([&meta.uid, AttemptId::latest_of(workload).uid].map(Box::from));
            deleted.extend((status.attempt() == 0).then(|| Box::from(&*meta.key.0)));
        }
    }

    /// Returns a worker's strays: those that this cluster once sent, and the jobs of managers that are gone.
    pub fn strays(&self, cluster: &Key, now: Now) -> impl Iterator<Item = Stray> + use<'_> {
        self.registry.workers.get(cluster).into_iter().flat_map(move |worker| {
            let ours =
                worker.strays.iter().filter_map(|key| Some(describe(worker.last_view().offer(key)?, None)));
            let theirs = worker.other_managers.abandoned_offers(now).filter(|(_, offer)| has_job(offer));
            ours.chain(theirs.map(|(manager, offer)| describe(offer, Some(manager))))
        })
    }
}

fn describe(offer @ Workload { meta, .. }: &Workload, manager: Option<&str>) -> Stray {
    let (JobName { kind, name }, namespace) = (job_name(offer), meta.key.namespace().map(String::from));
    Stray {
        metadata: ObjectName { name, namespace, creation_timestamp: Some(meta.created) },
        kind,
        id: stray_id(meta).into(),
        state: stored::state_of(offer),
        manager: manager.map(String::from),
    }
}
