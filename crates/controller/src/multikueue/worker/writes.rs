//! Tracks which objects on a worker may need a write, and feeds them to the worker's writer.

use std::cell::RefCell;
use std::time::Duration;

use roadstead_engine::Name;
use roadstead_model::cluster::{Key, Kind, LANDING_TIME, Now, ObjectRef, Write, WriteFailure, Writer};

use super::{Rejections, View, Worker};
use crate::jobs::{Job, Jobs};
use crate::workloads::Workload;

/// The most by which a working watch is assumed to lag.
const MAX_WATCH_LAG: Duration = Duration::from_secs(7);

impl Worker {
    /// Enqueues a home Workload's offer and copies: those that exist, and with `has_attempt` those to be created.
    pub fn enqueue_objects_of(&mut self, workload: &Key, jobs: &Jobs, has_attempt: bool) {
        let view = self.objects.view(&self.connection.writer, &self.cache);
        if has_attempt || view.offer(workload).is_some() {
            self.work_queue.enqueue(workload.of(Kind::WORKLOAD));
        }
        self.work_queue.extend(view.copies_under(workload).map(Job::object));
        self.work_queue.extend(jobs.referring_to(workload).filter(|_| has_attempt).map(Job::object));
    }

    /// Enqueues and returns the objects whose writes have been seen or may be retried. Enqueues due dry runs too.
    pub fn enqueue_due(&mut self, now: Now) -> Vec<ObjectRef> {
        let released = self.connection.writer.take_released(now);
        self.work_queue.extend(released.iter().cloned());
        self.work_queue.extend(std::iter::from_fn(|| self.rejections.pop_due(now.steady)));
        released
    }

    /// Enqueues the lease and any liveness probes. `wanted` is the shortest lease of the fleets that use the worker.
    pub fn sync_lease(&mut self, wanted: Option<i64>, now: Now) {
        let seconds = self.objects.shortest_lease().into_iter().chain(wanted).min();
        let is_watched = self.is_live() && self.connection.can_list(Kind::MANAGER_LEASE);
        self.lease.set_duration(seconds, is_watched, now);
        self.work_queue.enqueue(self.lease.name.of(Kind::MANAGER_LEASE));
        self.work_queue.extend(self.other_managers.probes_due());
    }

    /// Calls [`Rejections::prune`] for a Workload. An object is pending if it exists at home and not on the worker.
    pub fn prune_rejections(
        &mut self,
        key: &Key,
        workload: Option<&Workload>,
        exists_at_home: impl Fn(&ObjectRef) -> bool,
    ) -> bool {
        let view = self.objects.view(&self.connection.writer, &self.cache);
        self.rejections.prune(key, workload, |object| exists_at_home(object) && !view.has(object))
    }

    /// True if an object that "already exists" may be ours, and not shown by the watch yet. It may come from a write
    /// that got no answer, or from an earlier leader's write.
    pub fn may_be_ours(&self, failure: &WriteFailure, now: Now) -> bool {
        let is_connection_new = now.steady < self.opened_at + 2 * LANDING_TIME && !failure.is_dry_run;
        failure.error.code() == Some(409)
            && (failure.in_doubt || is_connection_new && failure.failing_for < MAX_WATCH_LAG)
    }

    /// Writes the enqueued objects, if the worker is live. Without `next_write` only the lease is written. An object
    /// that may not be written now stays enqueued.
    pub fn flush(
        &mut self,
        now: Now,
        next_write: Option<impl Fn(View, &Rejections, &ObjectRef) -> Option<Write>>,
    ) {
        if !self.is_live() {
            return;
        }
        let (postponed, namespaces) = (RefCell::new(Vec::new()), self.namespaces());
        let is_usable = |key: &Key| {
            let is_in = |name: &Name| Some(&**name) == key.namespace();
            namespaces.as_ref().is_none_or(|usable| usable.iter().any(is_in))
        };
        let wanted = |object: &ObjectRef, writer: &Writer| match &next_write {
            _ if object.kind == Kind::MANAGER_LEASE => self.lease.next_write(now),
            Some(next_write) if is_usable(&object.key) => {
                let view = self.objects.view(writer, &self.cache);
                self.other_managers.probe(object).or_else(|| next_write(view, &self.rejections, object))
            }
            _ => {
                postponed.borrow_mut().push(object.clone());
                None
            }
        };
        for object in self.work_queue.take_enqueued() {
            self.connection.writer.schedule_if_needed(object, wanted);
        }
        self.connection.writer.flush(wanted);
        self.work_queue.extend(postponed.into_inner());
    }
}
