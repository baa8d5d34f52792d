//! Before a job is offered, searches the workers for a copy of the job that home has no record of.
//!
//! Such a copy is left by a restore or a rebuild of the home cluster, and to offer the job would run it twice. The copy
//! is *adopted*, and becomes the Workload's placement, if it was created for this very job, or for a job with the same
//! name and spec by a manager that is gone. If the copy may be the same work, but that cannot be shown, the job waits.

use std::time::{Duration, Instant};

use roadstead_api::keys;
use roadstead_api::kueue::AdoptedCopy;
use roadstead_model::cluster::{Key, Kind, Meta, Now};
use roadstead_model::fleet::Cordon;
use roadstead_model::messages::Reason;

use super::MultiKueue;
use super::copies::{Copies, is_leaving};
use super::identity::{AttemptId, is_addressed_to, lease_seconds, was_created_for};
use super::worker::{ManagerState, SameNameCopy, Worker};
use crate::jobs::Job;
use crate::reconcilers::{Context, ManagerView};
use crate::workloads::slices::is_superseded;
use crate::workloads::{Adoption, Workload};

/// How long jobs wait for the first connection to a worker. A job that was created after the manager began to connect
/// can have a copy there only if the manager has been rebuilt, so it waits less.
const OLDER_JOBS_WAIT: Duration = Duration::from_secs(15);
const NEWER_JOBS_WAIT: Duration = Duration::from_secs(3);

pub enum Search {
    Found(Adoption),
    /// The job has to wait. The instant is when to search again, if time alone may end the wait.
    Blocked(Reason, Option<Instant>),
}

impl MultiKueue {
    /// Searches the workers for a Workload's copies, and updates each worker's set of strays for the Workload's name.
    pub(super) fn reconcile_adoption(&mut self, key: &Key, context: &mut Context) {
        let Context { home, now, ref mut work_queue } = *context;
        let workload =
            home.scheduler.workload(key).filter(|it| home.scheduler.is_current(key) && !is_superseded(it));
        if let Some(workload) = workload
            && let Some(worker) =
                workload.status.placed_on().and_then(|name| self.registry.workers.get_mut(name))
        {
            worker.adopt(workload, now);
        }
        let has_stray = |(cluster, worker): (&Key, &Worker)| {
            let view = worker.last_view();
            view.offer(key).is_some_and(|offer| self.copies(cluster, view, home).is_stray(offer))
        };
        let strays = Vec::from_iter(self.registry.workers.iter().map(has_stray));
        for ((cluster, worker), is_stray) in self.registry.workers.iter_mut().zip(strays) {
            if worker.set_stray(key, is_stray, now) {
                work_queue.enqueue(cluster.of(Kind::MULTIKUEUE_CLUSTER));
            }
        }
        let search = workload.and_then(|workload| self.search(workload, home, now));
        if let Some(Search::Blocked(_, Some(at))) = search {
            work_queue.requeue_at(key.of(Kind::WORKLOAD), now.time_at(at));
        }
        match search {
            Some(search) => self.searches.insert(key.clone(), search),
            None => self.searches.swap_remove(key),
        };
    }

    /// Returns why a Workload may not be offered yet, if it may not.
    pub fn blocker(&self, workload: &Workload) -> Option<Reason> {
        match self.searches.get(&workload.meta.key)? {
            Search::Blocked(reason, _) => Some(reason.clone()),
            Search::Found(_) => None,
        }
    }

    fn search(&self, workload: &Workload, home: ManagerView, now: Now) -> Option<Search> {
        let (Workload { meta, spec, status }, cache) = (workload, home.scheduler.cache());
        if !spec.active || meta.deleting || status.is_finished() || status.placed_on().is_some() {
            return None;
        }
        let fleet = cache.fleets.configs.get(cache.fleet_of_workload(workload)?)?;
        // A backup may contain a job that had no Workload yet, so the job's age counts.
        let owners = home.jobs.owners(workload).map(|job| &job.meta);
        let oldest = owners.min_by_key(|job| job.created).unwrap_or(meta);
        let searches = fleet.spec.clusters.iter().filter_map(|name| {
            let (cluster, worker) = self.registry.workers.get_key_value(name.as_str())?;
            if self.registry.cordon(cluster) == Some(Cordon::Lost) {
                return None;
            }
            let copies = self.copies(cluster, worker.last_view(), home);
            search_worker(workload, worker, &copies, now)
                .or_else(|| self.await_connection(oldest, worker, &copies, now))
        });
        // Among several copies, the copy of the latest attempt is the one that was wanted.
        searches.max_by_key(|search| match search {
            Search::Found(adoption) => Some(adoption.copy.attempt),
            Search::Blocked(..) => None,
        })
    }

    /// Blocks a job while a worker that this process has never seen may have a copy of it.
    fn await_connection(&self, job: &Meta, worker: &Worker, copies: &Copies, now: Now) -> Option<Search> {
        let Copies { cluster, home, .. } = *copies;
        let (first_try, name) = (worker.never_seen_since?, cluster.name());
        let restored_at = self.restored_at.max(home.scheduler.cache().restored_at);
        let predates_restore = |meta: &Meta| restored_at.is_some_and(|at| at >= meta.created.into());
        let stored = self.registry.clusters.get(cluster);
        if predates_restore(job) && stored.is_some_and(|stored| predates_restore(&stored.meta)) {
            let message = format!(
                "This cluster has been restored, and the job may have started on worker cluster {name:?} since the \
                 backup. The job waits until that worker can be reached, or is given up with `roadstead cordon \
                 {name} --lost`."
            );
            return Some(blocked(message, None));
        }
        let is_older = first_try.time > job.created.into();
        let until = first_try.steady + if is_older { OLDER_JOBS_WAIT } else { NEWER_JOBS_WAIT };
        let message = || format!("The job waits for the first connection to worker cluster {name:?}.");
        (worker.is_connecting() && now.steady < until).then(|| blocked(message(), Some(until)))
    }
}

fn search_worker(workload: &Workload, worker: &Worker, copies: &Copies, now: Now) -> Option<Search> {
    let (cluster, view, jobs) = (copies.cluster, copies.worker, || copies.home.jobs.owners(workload));
    let our_stray = |job: &Job| {
        let copy =
            view.copy(&job.object()).filter(|copy| !copy.meta.deleting && copies.is_stray_copy(copy))?;
        let offer = view.offer(&copy.workload);
        Some(SameNameCopy { copy: &copy.meta, workload: &copy.workload, offer, other_manager: None })
    };
    let unfinished = jobs().filter(|job| job.shares_workload() && job.ended.is_none()).count();
    let searches = jobs().filter_map(|job| {
        let found = our_stray(job).or_else(|| worker.other_managers.same_name_copy(&job.object(), now))?;
        is_addressed_to(found.copy, cluster).then(|| found.compare(job, workload, unfinished, cluster))?
    });
    let is_stopping = |job: &Job| {
        let copy = view.copy(&job.object()).filter(|copy| copy.meta.deleting && copy.ended.is_none());
        copy.is_some_and(|copy| was_created_for(&copy.meta, job))
    };
    let name = cluster.name();
    let stopping = || format!("The job waits until its earlier copy on worker cluster {name:?} has stopped.");
    // One blocked pod blocks its whole group.
    searches
        .min_by_key(|search| matches!(search, Search::Found(_)))
        .or_else(|| worker.strays.contains(&workload.meta.key).then(|| blocked_by_stray(cluster)))
        .or_else(|| (worker.is_live() && jobs().any(is_stopping)).then(|| blocked(stopping(), None)))
}

impl SameNameCopy<'_> {
    /// Decides whether a job adopts this copy, waits or ignores it. `unfinished` counts the pods of the job's group.
    fn compare(&self, job: &Job, workload: &Workload, unfinished: usize, cluster: &Key) -> Option<Search> {
        let is_same_job = was_created_for(self.copy, job);
        let fingerprint = self.copy.annotation(keys::HOME_SPEC);
        let is_same_spec = fingerprint.map(|fingerprint| fingerprint == job.spec_fingerprint(workload));
        let is_same_workload = AttemptId::on(self.copy).is_some_and(|id| id.uid == workload.meta.uid);
        let is_same_work = is_same_workload && is_same_job || is_same_spec.unwrap_or(is_same_job);
        // An offer is for the pods that were left to run, and home may have forgotten that the others have finished.
        let covers_group = self.offer.is_none_or(|offer| {
            let offered: i64 = offer.spec.pod_sets.iter().map(|pod_set| i64::from(pod_set.count)).sum();
            usize::try_from(offered).is_ok_and(|offered| offered >= unfinished)
        });
        match self.other_manager {
            Some(ManagerState::Unknown) if is_same_spec == Some(false) => None,
            Some(ManagerState::Unknown) => Some(blocked_by_other_manager(cluster)),
            _ if is_same_work && covers_group => self.adoption(workload, cluster).map(Search::Found),
            _ => Some(blocked_by_stray(cluster)),
        }
    }

    fn adoption(&self, workload: &Workload, cluster: &Key) -> Option<Adoption> {
        let Workload { meta, status, .. } = workload;
        let AttemptId { uid, number } = AttemptId::on(self.copy)?;
        // An offer that this Workload already has on the worker goes first. It fails, since the job's name is taken.
        let has_own_offer =
            *self.workload != meta.key && status.destinations().any(|name| name == cluster.name());
        (!has_own_offer && !is_leaving(workload)).then(|| Adoption {
            cluster: cluster.0.clone(),
            copy: AdoptedCopy { workload: self.workload.name().into(), uid: uid.into(), attempt: number },
            lease_seconds: self.offer.and_then(|offer| lease_seconds(&offer.meta)),
            assignments: self.offer.map(|offer| offer.status.assignments().to_vec()).unwrap_or_default(),
        })
    }
}

fn blocked(message: String, until: Option<Instant>) -> Search {
    Search::Blocked(Reason::new("PendingEvaluation", message), until)
}

fn blocked_by_stray(cluster: &Key) -> Search {
    let message = format!(
        "Worker cluster {0:?} has a job of this name of which this cluster has no record, and which is not known to \
         be the same. Give this job another name, or ask an administrator to look at `roadstead strays {0}`.",
        cluster.name()
    );
    blocked(message, None)
}

fn blocked_by_other_manager(cluster: &Key) -> Search {
    let (name, annotation) = (cluster.name(), keys::HOME_CLUSTER);
    let message = format!(
        "Another manager has sent a job of this name to worker cluster {name:?}, and may be the one that this cluster \
         replaces. The job waits until that manager answers, or is known to be gone. After a rebuild, an \
         administrator can give this cluster the old one's ID in the annotation {annotation}."
    );
    blocked(message, None)
}
