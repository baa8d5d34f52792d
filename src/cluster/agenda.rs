//! The objects that an event loop has to look at, now or later.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexSet;
use jiff::Timestamp;
use tokio::time::Instant;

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

    pub fn wake_at(&self) -> Option<Instant> {
        let next = if self.touched.is_empty() { self.alarms.first()?.0 } else { Timestamp::MIN };
        Some(Self::on_timer(next))
    }

    /// The moment on the runtime's clock at which the wall clock will show `time`.
    pub fn on_timer(time: Timestamp) -> Instant {
        let wait = std::time::Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
        // The wall clock can be reset, so a long wait is cut short and measured again.
        Instant::now() + wait.min(std::time::Duration::from_secs(60))
    }
}

impl Extend<ObjectRef> for Agenda {
    fn extend<I: IntoIterator<Item = ObjectRef>>(&mut self, objects: I) {
        self.touched.extend(objects);
    }
}
