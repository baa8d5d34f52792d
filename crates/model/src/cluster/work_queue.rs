//! The objects that an event loop has to look at, now or later.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexSet;
use jiff::Timestamp;

use super::ObjectRef;

#[derive(Default)]
pub struct WorkQueue {
    ready: IndexSet<ObjectRef>,
    timers: BTreeSet<(Timestamp, ObjectRef)>,
    /// Each object has one alarm, its earliest. Looking at it then sets the next.
    timer_of: HashMap<ObjectRef, Timestamp>,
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

    /// Drops its alarm. Looking at it sets another, if it still needs one.
    pub fn cancel(&mut self, object: ObjectRef) {
        if let Some(at) = self.timer_of.remove(&object) {
            self.timers.remove(&(at, object));
        }
    }

    /// What was touched or has come due, in order.
    pub fn take(&mut self, now: Timestamp) -> IndexSet<ObjectRef> {
        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            if let Some((_, object)) = self.timers.pop_first() {
                self.timer_of.remove(&object);
                self.ready.insert(object);
            }
        }
        self.take_ready()
    }

    pub fn take_ready(&mut self) -> IndexSet<ObjectRef> {
        std::mem::take(&mut self.ready)
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        if self.ready.is_empty() {
            self.timers.first().map(|(at, _)| *at)
        } else {
            Some(Timestamp::UNIX_EPOCH)
        }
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
    use crate::cluster::{Key, Kind};

    #[test]
    fn a_cancelled_alarm_leaves_nothing_behind_and_a_later_one_can_be_set() {
        let (mut work_queue, object) = (WorkQueue::default(), Key::new("team", "job").of(Kind::WORKLOAD));
        let [soon, later] = [1, 2].map(|second| Timestamp::from_second(second).unwrap());
        work_queue.requeue_at(object.clone(), soon);
        work_queue.cancel(object.clone());
        assert_eq!(work_queue.wake_at(), None);
        work_queue.requeue_at(object, later);
        assert_eq!(work_queue.wake_at(), Some(later));
    }
}
