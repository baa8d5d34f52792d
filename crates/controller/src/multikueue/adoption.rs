//! Before a job is sent to a worker, the workers are searched for a copy of it that home has no record of.
//!
//! Such a copy is adopted if it was made for this very job, or for one of the same name and spec by a manager that
//! is gone. If it may be the same work but that cannot be shown, the job waits, and says why.

use std::time::{Duration, Instant};

use roadstead_api::keys;
use roadstead_api::kueue::AdoptedCopy;
use roadstead_model::cluster::{Key, Kind, Meta, Now, WorkQueue};
use roadstead_model::fleet::Cordon;
use roadstead_model::messages::Reason;

use super::identity::AttemptId;
use super::worker::{ManagerState, Worker};
use super::{ManagerView, MultiKueue};
use crate::jobs::Job;
use crate::workloads::{Adoption, Workload};

/// How long jobs wait for the first connection to a worker. A job that was created after the manager began to connect
/// can have a copy there only if the manager has been rebuilt, so it waits less.
const OLDER_JOBS_WAIT: Duration = Duration::from_secs(15);
const NEWER_JOBS_WAIT: Duration = Duration::from_secs(3);

pub enum Search {
    Found(Adoption),
    /// With when to look again, if time alone may settle it.
    InDoubt(Reason, Option<Instant>),
}

/// A job on a worker that has the name of one at home, and that no Workload there records.
struct SameNameCopy<'a> {
    copy: &'a Meta,
    /// The name that its Workload had at home.
    workload: &'a Key,
    offer: Option<&'a Workload>,
    /// Set if another manager sent it.
    sender: Option<ManagerState>,
}

fn in_doubt(message: String, until: Option<Instant>) -> Search {
    Search::InDoubt(Reason::new("PendingEvaluation", message), until)
}

impl MultiKueue {
    /// Searches for a touched Workload, and brings the workers' lists of strays up to date for its name.
    pub(super) fn review_copies(
        &mut self,
        key: &Key,
        home: ManagerView,
        now: Now,
        work_queue: &mut WorkQueue,
    ) {
        let workload = home.scheduler.workload(key);
        let adopted = workload.and_then(|it| it.status.adopted().zip(it.status.placed_on()));
        if let Some((copy, worker)) =
            adopted.and_then(|(copy, name)| Some((copy, self.registry.workers.get_mut(name)?)))
        {
            worker.bind(key, copy, now);
        }
        let is_stray = |(cluster, worker): (&Key, &Worker)| {
            let view = worker.last_view();
            view.offer(key).is_some_and(|offer| self.copies(cluster, view, home).is_stray(offer))
        };
        let strays = Vec::from_iter(self.registry.workers.iter().map(is_stray));
        for ((cluster, worker), is_stray) in self.registry.workers.iter_mut().zip(strays) {
            if worker.set_stray(key, is_stray, now) {
                work_queue.enqueue(cluster.of(Kind::MULTIKUEUE_CLUSTER));
            }
        }
        let search = workload.and_then(|it| self.search(it, home, now));
        if let Some(Search::InDoubt(_, Some(at))) = search {
            work_queue.requeue_at(key.of(Kind::WORKLOAD), now.time_at(at));
        }
        match search {
            Some(search) => self.searches.insert(key.clone(), search),
            None => self.searches.swap_remove(key),
        };
    }

    /// Why a Workload may not be offered yet, if it may not.
    pub fn blocker(&self, workload: &Workload) -> Option<Reason> {
        match self.searches.get(&workload.meta.key)? {
            Search::InDoubt(words, _) => Some(words.clone()),
            Search::Found(_) => None,
        }
    }

    fn search(
        &self,
        workload @ Workload { meta, spec, status }: &Workload,
        home: ManagerView,
        now: Now,
    ) -> Option<Search> {
        let is_open = spec.active && !meta.deleting && !status.is_finished() && status.placed_on().is_none();
        let cache = home.scheduler.cache();
        let fleet = cache.fleets.configs.get(is_open.then(|| cache.fleet_for(workload))??)?;
        let workers =
            fleet.spec.clusters.iter().filter_map(|name| self.registry.workers.get_key_value(name.as_str()));
        let workers = workers.filter(|(cluster, _)| self.registry.cordon(cluster) != Some(Cordon::Lost));
        // A backup may hold a job that had no Workload yet.
        let oldest =
            home.jobs.owners(workload).map(|job| &job.meta).min_by_key(|it| it.created).unwrap_or(meta);
        let each = workers.filter_map(|(cluster, worker)| {
            self.search_worker(workload, (cluster, worker), home, now)
                .or_else(|| self.await_worker(oldest, (cluster, worker), home, now))
        });
        // Of several, the latest attempt is the one that was wanted.
        each.max_by_key(|search| match search {
            Search::Found(adoption) => Some(adoption.copy.attempt),
            Search::InDoubt(..) => None,
        })
    }

    fn await_worker(
        &self,
        job: &Meta,
        (cluster, worker): (&Key, &Worker),
        home: ManagerView,
        now: Now,
    ) -> Option<Search> {
        let tried_at = worker.unseen_since?;
        let (name, is_older) = (cluster.name(), tried_at.time > job.created.into());
        let restored_at = self.restored_at.max(home.scheduler.cache().restored_at);
        let predates_restore = |meta: &Meta| restored_at.is_some_and(|at| at >= meta.created.into());
        if predates_restore(job)
            && self.registry.clusters.get(cluster).is_some_and(|it| predates_restore(&it.meta))
        {
            let message = format!(
                "This cluster has been restored, and the job may have started on worker cluster {name:?} since the \
                 backup. It waits until that worker can be reached, or is given up with `roadstead cordon {name} --lost`."
            );
            return Some(in_doubt(message, None));
        }
        let until = tried_at.steady + if is_older { OLDER_JOBS_WAIT } else { NEWER_JOBS_WAIT };
        let message = || format!("It waits for the first connection to worker cluster {name:?}.");
        (worker.is_connecting() && now.steady < until).then(|| in_doubt(message(), Some(until)))
    }

    fn search_worker(
        &self,
        workload: &Workload,
        (cluster, worker): (&Key, &Worker),
        home: ManagerView,
        now: Now,
    ) -> Option<Search> {
        let (copies, key) = (self.copies(cluster, worker.last_view(), home), &workload.meta.key);
        let own = |job: &Job| {
            let copy = copies
                .worker
                .copy(&job.object())
                .filter(|it| !it.meta.deleting && copies.is_left_alone(it))?;
            Some(SameNameCopy {
                copy: &copy.meta,
                workload: &copy.workload,
                offer: copies.worker.offer(&copy.workload),
                sender: None,
            })
        };
        let another_managers = |job: &Job| {
            let (liveness, copy, workload, offer) = worker.others.same_name_copy(&job.object(), now)?;
            Some(SameNameCopy { copy, workload, offer: Some(offer), sender: Some(liveness) })
        };
        let unfinished =
            home.jobs.owners(workload).filter(|it| it.shares_workload() && it.ended.is_none()).count();
        let found = home.jobs.owners(workload).filter_map(|job| {
            let same_name_copy = own(job).or_else(|| another_managers(job))?;
            let is_here = same_name_copy.copy.annotation(keys::WORKER).is_none_or(|it| it == cluster.name());
            is_here.then(|| same_name_copy.judge(job, (workload, unfinished), cluster))?
        });
        let found = found.min_by_key(|search| matches!(search, Search::Found(_)));
        let is_stopping = |job: &Job| {
            let copy = copies.worker.copy(&job.object()).filter(|it| it.meta.deleting && it.ended.is_none());
            copy.is_some_and(|it| it.meta.annotation(keys::HOME_JOB) == Some(&job.meta.uid))
        };
        let stopping = || {
            in_doubt(
                format!(
                    "It waits until its earlier copy on worker cluster {:?} has stopped.",
                    cluster.name()
                ),
                None,
            )
        };
        found
            .or_else(|| worker.strays.contains(key).then(|| stray_in_the_way(cluster)))
            .or_else(|| (worker.is_live() && home.jobs.owners(workload).any(is_stopping)).then(stopping))
    }
}

impl SameNameCopy<'_> {
    /// `unfinished` is how many pods of the job's group have yet to run, if it has one.
    fn judge(&self, job: &Job, (workload, unfinished): (&Workload, usize), cluster: &Key) -> Option<Search> {
        let is_same_job = self.copy.annotation(keys::HOME_JOB) == Some(&job.meta.uid);
        let is_same_spec =
            self.copy.annotation(keys::HOME_SPEC).map(|it| it == job.spec_fingerprint(workload));
        let is_same_workload = AttemptId::on(self.copy).is_some_and(|id| id.uid == workload.meta.uid);
        let is_same_work = is_same_workload && is_same_job || is_same_spec.unwrap_or(is_same_job);
        // An offer is for the pods that were left, and home may have forgotten that the others have finished.
        let offered =
            |offer: &Workload| offer.spec.pod_sets.iter().map(|it| i64::from(it.count)).sum::<i64>();
        let has_room =
            self.offer.is_none_or(|it| usize::try_from(offered(it)).is_ok_and(|it| it >= unfinished));
        match self.sender {
            None | Some(ManagerState::Gone) if is_same_work && has_room => {
                self.adoption(workload, cluster).map(Search::Found)
            }
            None | Some(ManagerState::Gone) => Some(stray_in_the_way(cluster)),
            Some(_) if is_same_spec == Some(false) => None,
            Some(_) => {
                let message = format!(
                    "Another manager has sent a job of this name to worker cluster {:?}, and may be the one that this \
                     cluster replaces. It waits until that manager answers, or is known to be gone. After a rebuild, \
                     an administrator can give this cluster the old one's ID in the annotation {}.",
                    cluster.name(),
                    keys::HOME_CLUSTER
                );
                Some(in_doubt(message, None))
            }
        }
    }

    fn adoption(
        &self,
        workload @ Workload { meta, status, .. }: &Workload,
        cluster: &Key,
    ) -> Option<Adoption> {
        let AttemptId { uid, number } = AttemptId::on(self.copy)?;
        // If this Workload has an offer of its own there, that goes first. It fails, since the job's name is taken.
        let has_own_offer =
            *self.workload != meta.key && status.destinations().any(|it| it == cluster.name());
        (!has_own_offer && !super::copies::is_leaving(workload)).then(|| Adoption {
            cluster: cluster.0.clone(),
            copy: AdoptedCopy { workload: self.workload.name().into(), uid: uid.into(), attempt: number },
            lease_seconds: self.offer.and_then(|it| it.meta.annotation(keys::LEASE_SECONDS)?.parse().ok()),
            assignments: self.offer.map(|it| it.status.assignments().to_vec()).unwrap_or_default(),
        })
    }
}

fn stray_in_the_way(cluster: &Key) -> Search {
    let message = format!(
        "Worker cluster {0:?} has a job of this name of which this cluster has no record, and which is not known to \
         be the same. Give this job another name, or ask an administrator to look at `roadstead strays {0}`.",
        cluster.name()
    );
    in_doubt(message, None)
}
