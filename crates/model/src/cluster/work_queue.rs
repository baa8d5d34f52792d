//! All that an event loop has yet to do: objects to reconcile, now or later, and derived state to rebuild.
//!
//! No reconciler keeps a dirty set of its own. A reconciler enqueues the objects that a change affects. If finding them
//! needs a scan, or another reconciler's state, it records an [`Invalidation`], which is handled once for each pass.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexSet;
use jiff::Timestamp;
use roadstead_engine::Name;

use super::{Key, ObjectRef};

#[derive(Default)]
pub struct WorkQueue {
    ready: IndexSet<ObjectRef>,
    timers: BTreeSet<(Timestamp, ObjectRef)>,
    /// An object has only its earliest timer. Reconciling the object then sets the next.
    timer_of: HashMap<ObjectRef, Timestamp>,
    invalidations: BTreeSet<Invalidation>,
}

/// A change from which other state is derived. Invalidations are handled in the order of these variants.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invalidation {
    /// A JobKind or a CRD has changed, so other kinds of job may have to be watched.
    JobKinds,
    /// A LocalQueue, its rules or where it runs its jobs has changed, or a priority class has.
    QueueRoutes,
    /// The kinds of job, or the namespaces that have a default LocalQueue, have changed.
    WebhookScope,
    /// The devices on nodes have changed, or the selections by which they are counted.
    NodeDevices,
    /// This node's pod usage, terminating pods or spec has changed.
    Node(NodeChange, Name),
    /// A queue has been edited, or a flavor, topology, admission check, fleet or policy that queues refer to.
    Queues,
    /// A LimitRange of this namespace has changed, and with it the requests that pods get by default.
    LimitRanges(String),
    /// A RuntimeClass has changed, and with it the overhead of pods.
    RuntimeClasses,
    /// A DeviceClass has changed, and with it the charge for claims and for extended resources.
    DeviceClasses,
    /// The devices of this cluster or of a worker have changed.
    Devices,
    /// A ResourceClaimTemplate or a shared ResourceClaim of this namespace has changed.
    Claims(String),
    /// A ResourceClaim that this pod owns has changed.
    PodClaims(Key),
    /// This WorkloadPriorityClass has a new value.
    PriorityClass(Key),
    /// The queues or the nodes of this worker cluster have changed.
    WorkerCapacity(Key),
    /// A queue, cohort or worker that has series in the metrics may be gone.
    MetricSeries,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeChange {
    Usage,
    TerminatingPods,
    Spec,
}

impl WorkQueue {
    pub fn enqueue(&mut self, object: ObjectRef) {
        self.ready.insert(object);
    }

    pub fn requeue_at(&mut self, object: ObjectRef, at: Timestamp) {
        if self.timer_of.get(&object).is_none_or(|set| at < *set) {
            if let Some(later) = self.timer_of.insert(object.clone(), at) {
                self.timers.remove(&(later, object.clone()));
            }
            self.timers.insert((at, object));
        }
    }

    /// Cancels an object's timer, but leaves the object enqueued. Reconciling the object sets a new timer if needed.
    pub fn cancel_timer(&mut self, object: ObjectRef) {
        if let Some(at) = self.timer_of.remove(&object) {
            self.timers.remove(&(at, object));
        }
    }

    /// Takes the objects that were enqueued, and then those whose timers have expired.
    pub fn take_due(&mut self, now: Timestamp) -> IndexSet<ObjectRef> {
        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            if let Some((_, object)) = self.timers.pop_first() {
                self.timer_of.remove(&object);
                self.ready.insert(object);
            }
        }
        self.take_enqueued()
    }

    pub fn take_enqueued(&mut self) -> IndexSet<ObjectRef> {
        std::mem::take(&mut self.ready)
    }

    pub fn invalidate(&mut self, invalidation: Invalidation) {
        self.invalidations.insert(invalidation);
    }

    pub fn take_invalidations(
        &mut self,
        is_due: impl FnMut(&Invalidation) -> bool,
    ) -> BTreeSet<Invalidation> {
        self.invalidations.extract_if(.., is_due).collect()
    }

    /// Returns when the next timer expires, or a time in the past if there is work now.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let has_work = !self.ready.is_empty() || !self.invalidations.is_empty();
        if has_work { Some(Timestamp::UNIX_EPOCH) } else { self.timers.first().map(|(at, _)| *at) }
    }
}

impl Extend<ObjectRef> for WorkQueue {
    fn extend<I: IntoIterator<Item = ObjectRef>>(&mut self, objects: I) {
        self.ready.extend(objects);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Kind;

    #[test]
    fn a_cancelled_timer_leaves_nothing_behind_and_a_later_one_can_be_set() {
        let (mut work_queue, object) = (WorkQueue::default(), Key::new("team", "job").of(Kind::WORKLOAD));
        let [soon, later] = [1, 2].map(|second| Timestamp::from_second(second).unwrap());
        work_queue.requeue_at(object.clone(), soon);
        work_queue.cancel_timer(object.clone());
        assert_eq!(work_queue.wake_at(), None);
        work_queue.requeue_at(object, later);
        assert_eq!(work_queue.wake_at(), Some(later));
    }
}
