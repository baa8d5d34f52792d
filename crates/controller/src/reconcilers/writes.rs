//! Which reconciler writes which object. The writer asks when an object's turn has come, so a write always follows from
//! the latest state.

use roadstead_model::cluster::{Kind, Now, ObjectRef, Write, Writer};

use super::Reconcilers;
use crate::coverage::Coverage;

impl Reconcilers<'_> {
    /// Returns the next write to an object in this cluster, if it needs one. If two reconcilers write one object, a write
    /// that is backing off does not delay the other reconciler's.
    pub(super) fn next_write(
        &self,
        object @ ObjectRef { kind, key }: &ObjectRef,
        writer: &Writer,
        now: Now,
    ) -> Option<Write> {
        let Self { jobs, multikueue, scheduler, .. } = self;
        let (home, is_due) = (self.home(), |write: &Write| writer.is_due(object, write));
        match *kind {
            Kind::WORKLOAD => jobs.workload_write(key, scheduler, writer).filter(is_due).or_else(|| {
                let reports = self.reports(scheduler.workload(key)?, writer, now.time);
                scheduler.reconciler(key, &reports, now.time)?.next_write()
            }),
            Kind::JOB_KIND => jobs.job_kind_write(key, now.time),
            Kind::POD_ON_NODE => self.topology.pod_write(key, now.time),
            Kind::MANAGER_LEASE => scheduler.cache().manager_leases.next_write(key, now.time),
            Kind::USAGE_RECORD => self.usage.next_write(key, now.time),
            _ if Coverage::watches(*kind) => self.coverage.next_write(object),
            _ if let Some(write) = self.pilots.next_write(object, home, now.time) => Some(write),
            _ if let Some(write) = self.provisioning.next_write(object, scheduler.cache(), now.time) => {
                Some(write)
            }
            _ if let Some(job) = jobs.get(object) => {
                let mut writes = jobs.job_writes(job, scheduler, multikueue.remote_copy(job, home), now.time);
                writes.find(is_due).or_else(|| multikueue.job_write(job, home))
            }
            _ => multikueue.config_write(object, home, now).filter(is_due).or_else(|| {
                let pending_reason = |workload: &_| self.pending_reason(workload, writer, now.time);
                self.queues.next_write(object, scheduler, &pending_reason, now.time)
            }),
        }
    }
}
