//! The objects that an event loop has to look at, now or later.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexSet;
use jiff::Timestamp;

use super::ObjectRef;

#[derive(Default)]
pub struct Agenda {
    touched: IndexSet<ObjectRef>,
    alarms: BTreeSet<(Timestamp, ObjectRef)>,
    /// Each object has one alarm, its earliest. Looking at it then sets the next.
    alarm_of: HashMap<ObjectRef, Timestamp>,
}

impl Agenda {
    pub fn touch(&mut self, object: ObjectRef) {
        self.touched.insert(object);
    }

    pub fn touch_at(&mut self, object: ObjectRef, at: Timestamp) {
        if self.alarm_of.get(&object).is_none_or(|set| at < *set) {
            if let Some(later) = self.alarm_of.insert(object.clone(), at) {
                self.alarms.remove(&(later, object.clone()));
            }
            self.alarms.insert((at, object));
        }
    }

    /// Drops its alarm. Looking at it sets another, if it still needs one.
    pub fn cancel(&mut self, object: ObjectRef) {
        if let Some(at) = self.alarm_of.remove(&object) {
            self.alarms.remove(&(at, object));
        }
    }

    /// What was touched or has come due, in order.
    pub fn take(&mut self, now: Timestamp) -> IndexSet<ObjectRef> {
        while self.alarms.first().is_some_and(|(at, _)| *at <= now) {
            if let Some((_, object)) = self.alarms.pop_first() {
                self.alarm_of.remove(&object);
                self.touched.insert(object);
            }
        }
        self.take_touched()
    }

    pub fn take_touched(&mut self) -> IndexSet<ObjectRef> {
        std::mem::take(&mut self.touched)
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        if self.touched.is_empty() {
            self.alarms.first().map(|(at, _)| *at)
        } else {
            Some(Timestamp::UNIX_EPOCH)
        }
    }
}

impl Extend<ObjectRef> for Agenda {
    fn extend<I: IntoIterator<Item = ObjectRef>>(&mut self, objects: I) {
        self.touched.extend(objects);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::{Key, Kind};

    #[test]
    fn a_cancelled_alarm_leaves_nothing_behind_and_a_later_one_can_be_set() {
        let (mut agenda, object) = (Agenda::default(), Key::new("team", "job").of(Kind::WORKLOAD));
        let [soon, later] = [1, 2].map(|second| Timestamp::from_second(second).unwrap());
        agenda.touch_at(object.clone(), soon);
        agenda.cancel(object.clone());
        assert_eq!(agenda.wake_at(), None);
        agenda.touch_at(object, later);
        assert_eq!(agenda.wake_at(), Some(later));
    }
}
