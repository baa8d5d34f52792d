//! The jobs on a worker of which home has no record, as after a restore or a rebuild.
//!
//! An offer or a copy is deleted only if home shows that its attempt is over. That home knows nothing of it proves
//! nothing, so such a job is a *stray*: it is reported, and left alone until it is adopted or an administrator has it
//! deleted. To keep strays rare, a Workload keeps its finalizer until its offer has been withdrawn.

use indexmap::IndexSet;
use roadstead_api::keys;
use roadstead_api::kueue::condition::FINISHED;
use roadstead_api::visibility::{JobName, Name, Stray};
use roadstead_model::cluster::{Key, Meta, Now};
use roadstead_model::fleet;
use roadstead_model::fleet::Cordon;

use super::MultiKueue;
use super::copies::Copies;
use super::identity::AttemptId;
use crate::jobs::Job;
use crate::workloads::{OWNER_GONE, Workload, job_name, job_state};

const MOST_DELETIONS_REMEMBERED: usize = 50_000;
const ID_LENGTH: usize = 13;

/// The Workloads that were deleted while a worker may still have had a copy. A copy that is not found here is left
/// as a stray.
#[derive(Default)]
pub struct DeletedWorkloads(IndexSet<Box<str>>);

/// What names the Workload of an offer. Kueue's offers have no UID.
fn workload_id(offer: &Meta) -> &str {
    AttemptId::on(offer).map_or(&offer.key.0, |id| id.uid)
}

fn stray_id(offer: &Meta) -> &str {
    &offer.uid[..offer.uid.floor_char_boundary(ID_LENGTH)]
}

/// Whether an administrator has asked for a stray to be deleted.
pub fn is_marked_for_deletion(offer: &Meta, cluster: &Meta) -> bool {
    let listed = cluster.annotation(keys::DELETE_STRAYS).unwrap_or_default();
    fleet::cordon(cluster) == Some(Cordon::Lost) || listed.split(',').any(|id| id.trim() == stray_id(offer))
}

/// Whether a job has taken the offer up, and is still there.
pub fn has_job(Workload { meta, status, .. }: &Workload) -> bool {
    let owner_is_gone = status.conditions.holding(FINISHED).is_some_and(|it| it.reason == OWNER_GONE);
    (meta.controller.is_some() || !meta.co_owners.is_empty()) && !owner_is_gone && !meta.deleting
}

/// Whether a Workload's status tells of the attempt that made a copy. A copy is made only after its placement is
/// stored, so one of an attempt that never got beyond its offer comes from a history that this cluster has lost.
pub fn records(workload @ Workload { meta, status, .. }: &Workload, copy: &Meta) -> bool {
    let Some(id) = AttemptId::on(copy) else { return true };
    let is_on_offer = status.placed_on().is_none() && status.destinations().next().is_some();
    let was_turned_down =
        status.placed_on().is_none() && status.reservation().is_none() && !status.is_evicted();
    id.uid == meta.uid && id.number < status.attempt()
        || id == AttemptId::latest_of(workload) && !is_on_offer && (!was_turned_down || status.is_finished())
}

impl Copies<'_, '_> {
    pub fn is_stray(&self, offer @ Workload { meta, .. }: &Workload) -> bool {
        let name = meta.annotation(keys::HOME_NAME).unwrap_or(meta.key.name().trim_end_matches('~'));
        let at_home =
            [meta.key.clone(), meta.key.sibling(name)].map(|key| self.home.scheduler.workload(&key));
        let is_accounted_for = at_home.into_iter().flatten().any(|workload| records(workload, meta))
            || self.deleted.0.contains(workload_id(meta))
            || self.cluster_meta.is_some_and(|cluster| is_marked_for_deletion(meta, cluster));
        let is_its_copy =
            |copy: &Job| !copy.meta.deleting && AttemptId::on(&copy.meta) == AttemptId::on(meta);
        !is_accounted_for
            && (has_job(offer) || !meta.deleting && self.worker.copies_under(&meta.key).any(is_its_copy))
    }

    /// For a copy that no Workload at home is placed with.
    pub(super) fn is_left_alone(&self, copy: &Job) -> bool {
        let offer = self
            .worker
            .offer(&copy.workload)
            .filter(|it| AttemptId::on(&it.meta) == AttemptId::on(&copy.meta));
        offer.map_or_else(|| self.has_unrecorded_result(copy), |offer| self.is_stray(offer))
    }

    /// Whether a copy has ended, and the home job that it was made for does not show that yet.
    pub(super) fn has_unrecorded_result(&self, copy: &Job) -> bool {
        let Some(job) =
            self.home.jobs.get(&copy.object()).filter(|it| it.ended.is_none() && !it.meta.deleting)
        else {
            return false;
        };
        let is_recorded =
            self.home.scheduler.workload(&job.workload).is_some_and(|it| records(it, &copy.meta));
        copy.ended.is_some() && copy.meta.annotation(keys::HOME_JOB) == Some(&job.meta.uid) && !is_recorded
    }
}

impl MultiKueue {
    /// A Workload that vanishes with its finalizer on, and unfinished, was not deleted: the store has lost it.
    pub fn workload_deleted(&mut self, workload @ Workload { meta, status, .. }: &Workload) {
        let is_deliberate = meta.deleting || status.is_finished() || !meta.has_finalizer(keys::IN_USE);
        let was_offered = status.attempt() > 0 || status.placed_on().is_some();
        let is_clear = |cluster| self.registry.live(cluster).is_some_and(|it| it.offer(&meta.key).is_none());
        let is_everywhere_clear =
            self.registry.clusters.keys().chain(&status.placed_on().map(Key::global)).all(is_clear);
        if is_deliberate && was_offered && !is_everywhere_clear {
            let deleted = &mut self.deleted.0;
            if deleted.len() >= MOST_DELETIONS_REMEMBERED {
                deleted.drain(..MOST_DELETIONS_REMEMBERED / 2);
            }
            let by_kueue = (status.attempt() == 0).then_some(&*meta.key.0);
            deleted.extend(
                [&meta.uid, AttemptId::latest_of(workload).uid].into_iter().chain(by_kueue).map(Box::from),
            );
        }
    }

    /// Those that this cluster once sent, and those of a manager that has not answered.
    pub fn strays(&self, cluster: &Key, now: Now) -> impl Iterator<Item = Stray> + use<'_> {
        self.registry.workers.get(cluster).into_iter().flat_map(move |worker| {
            let ours = worker
                .strays
                .iter()
                .filter_map(|key| worker.last_view().offer(key))
                .map(|it| describe(it, None));
            let theirs = worker.others.abandoned(now).filter(|(_, offer)| has_job(offer));
            ours.chain(theirs.map(|(manager, offer)| describe(offer, Some(manager))))
        })
    }
}

fn describe(offer @ Workload { meta, .. }: &Workload, manager: Option<&str>) -> Stray {
    let JobName { kind, name } = job_name(offer);
    Stray {
        metadata: Name {
            name,
            namespace: meta.key.namespace().map(String::from),
            creation_timestamp: Some(meta.created),
        },
        kind,
        id: stray_id(meta).into(),
        state: job_state::state_of(offer),
        manager: manager.map(String::from),
    }
}
