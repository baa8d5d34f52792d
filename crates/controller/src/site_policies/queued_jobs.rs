//! Counts the jobs that wait, so that the webhook can refuse one beyond a limit's `queuedJobs`.
//!
//! The count follows the watches, and not the engine, since a standby has to answer too. A job that the webhook has
//! just allowed counts until the watch shows it.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_engine::{Name, Tenant};
use roadstead_model::cluster::Key;
use roadstead_model::messages::{counted, rules};
use roadstead_model::queues::local_queue_id;

use crate::reconcilers::ManagerView;
use crate::workloads::slices::is_growth;
use crate::workloads::{Workload, after, is_for_pod_group};

/// How long a job that was allowed, and was perhaps never stored, goes on counting.
const ASSUMED_FOR: SignedDuration = SignedDuration::from_secs(5);

/// A job that asks to join a LocalQueue.
#[derive(Clone)]
pub struct NewJob {
    pub workload: Key,
    pub local_queue: Key,
    pub user: Option<Name>,
    pub is_dry_run: bool,
}

#[derive(Default)]
pub struct QueuedJobs {
    /// Some policy has a `queuedJobs`. Otherwise nothing is counted.
    is_counting: bool,
    /// Whose limits each waiting job counts towards, by its Workload.
    waiting: HashMap<Key, Vec<Tenant>>,
    counts: HashMap<Tenant, u32>,
    /// When each job that has been allowed stops counting, unless the watch has shown it by then.
    assumed: HashMap<Key, Timestamp>,
}

impl QueuedJobs {
    /// Counts everything again, after a queue or a policy has changed.
    pub fn recount(&mut self, home: ManagerView) {
        let mut limits =
            home.scheduler.cache().queue_policies.values().flat_map(|policy| &policy.spec.limits);
        *self = Self { is_counting: limits.any(|limit| limit.queued_jobs.is_some()), ..Self::default() };
        if self.is_counting {
            let of_jobs = home.jobs.all().map(|job| &job.workload);
            home.scheduler
                .workloads()
                .map(|it| &it.meta.key)
                .chain(of_jobs)
                .for_each(|key| self.refresh(key, home));
        }
    }

    pub fn is_counting(&self) -> bool {
        self.is_counting
    }

    /// Counts the job of this Workload as it is now.
    pub fn refresh(&mut self, key: &Key, home: ManagerView) {
        let waits = |workload @ Workload { meta, status, .. }: &Workload| {
            let adds_pods = is_growth(workload) || !home.scheduler.is_current(key);
            // Its owner could not delete the Workload of a group that has lost all its pods.
            let is_empty_group = is_for_pod_group(meta) && home.jobs.referring_to(key).next().is_none();
            status.reservation().is_none()
                && !status.is_finished()
                && !meta.deleting
                && !adds_pods
                && !is_empty_group
        };
        let waiting = match (home.scheduler.workload(key), home.jobs.referring_to(key).next()) {
            (Some(workload), _) => {
                waits(workload).then_some((&workload.meta, workload.spec.queue_name.as_str()))
            }
            (None, Some(job)) => {
                (job.ended.is_none() && !job.meta.deleting).then(|| (&job.meta, job.queue_name()))
            }
            (None, None) => None,
        };
        let tenants = waiting.into_iter().flat_map(|(meta, queue)| {
            let user = meta.annotation(keys::USER).map(Name::from);
            home.scheduler.engine().queued_limits(&local_queue_id(&key.sibling(queue)), user.as_ref())
        });
        self.assumed.remove(key);
        self.set(key, tenants.map(|(tenant, _)| tenant).collect());
    }

    fn set(&mut self, key: &Key, tenants: Vec<Tenant>) {
        tenants.iter().for_each(|tenant| *self.counts.entry(tenant.clone()).or_default() += 1);
        for tenant in self.waiting.remove(key).unwrap_or_default() {
            let left = self.counts.remove(&tenant).unwrap_or(1) - 1;
            self.counts.extend((left > 0).then_some((tenant, left)));
        }
        self.waiting.extend((!tenants.is_empty()).then(|| (key.clone(), tenants)));
    }

    /// Counts a new job, or returns why it is refused. The later pods of a group are part of a job that counts already.
    pub fn admit(&mut self, job: NewJob, home: ManagerView, now: Timestamp) -> Result<(), String> {
        for expired in Vec::from_iter(
            self.assumed.iter().filter(|(_, until)| **until <= now).map(|(key, _)| key.clone()),
        ) {
            self.refresh(&expired, home);
        }
        let limits =
            home.scheduler.engine().queued_limits(&local_queue_id(&job.local_queue), job.user.as_ref());
        let counted_in = self.waiting.get(&job.workload).map_or(&[][..], Vec::as_slice);
        let has_quota =
            home.scheduler.workload(&job.workload).is_some_and(|it| it.status.reservation().is_some());
        let is_full = |(tenant, max): &&(Tenant, u32)| {
            !counted_in.contains(tenant) && self.counts.get(tenant).unwrap_or(&0) >= max
        };
        if let Some((tenant, max)) = limits.iter().find(is_full).filter(|_| !has_quota) {
            let (who, most) = (rules::tenant(tenant), counted(*max as usize, "waiting job"));
            return Err(format!(
                "this queue allows {most} for {who}: wait until one has started, or cancel one"
            ));
        }
        if !job.is_dry_run && !has_quota {
            self.set(&job.workload, limits.into_iter().map(|(tenant, _)| tenant).collect());
            self.assumed.insert(job.workload, after(now, ASSUMED_FOR));
        }
        Ok(())
    }
}
