//! The one way to write to an API server: bounded, pipelined, and in order of urgency.
//!
//! What waits in a lane is the name of an object, not a request. The request is built when the object's turn comes,
//! from the state at that moment. So changes coalesce, and a write that is no longer needed is not sent.
//!
//! An object is *busy* from the moment that a write is sent until the watch has shown the result, or until the wait
//! after a conflict or a lost reply is over. So each object has at most one write in flight, every write is based on
//! the one before it, and the watch is the only source of what is stored.
//!
//! This file picks the next object. `lanes` orders objects by urgency, `permits` limits the requests in flight, and
//! `request` sends a write and handles the reply.

mod lanes;
mod permits;
mod request;
mod retries;
#[cfg(test)]
mod tests;
mod watch_progress;

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

pub use self::lanes::Lane;
use self::lanes::Lanes;
use self::permits::{Flow, Permits};
pub use self::request::{Request, RequestContext, RequestType, WriteFailure};
pub use self::retries::LANDING_TIME;
use self::retries::Retries;
use self::watch_progress::WatchProgress;
use super::event::{Recorded, Recorder};
use super::{Kind, KubeEvent, Now, ObjectRef, Write};

/// Events are best effort. In a burst, only this many of the newest are kept.
const EVENT_BACKLOG: usize = 1000;

pub struct Writer {
    pub(super) now: Now,
    lanes: Lanes<LaneEntry>,
    states: HashMap<ObjectRef, State>,
    retries: Retries,
    permits: Permits,
    outbox: Vec<Request>,
    /// When each object in [`State::Waiting`] is released at the latest.
    deadlines: BTreeSet<(Instant, ObjectRef)>,
    pub(super) progress: WatchProgress,
    released: Vec<ObjectRef>,
    recorder: Recorder,
}

enum LaneEntry {
    Object(ObjectRef),
    Event(Box<Recorded>),
}

#[derive(PartialEq)]
enum State {
    Queued(Lane),
    InFlight,
    Waiting { until: Instant, awaited_version: Option<u64> },
}

impl Writer {
    pub(super) fn new(now: Now) -> Self {
        Self {
            now,
            lanes: Lanes::default(),
            states: HashMap::new(),
            retries: Retries::default(),
            permits: Permits::default(),
            outbox: Vec::new(),
            deadlines: BTreeSet::new(),
            progress: WatchProgress::default(),
            released: Vec::new(),
            recorder: Recorder::default(),
        }
    }

    pub(super) fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.outbox)
    }

    /// True if a write of ours may have changed the object in a way that the watch has not shown yet.
    pub fn is_busy(&self, object: &ObjectRef) -> bool {
        matches!(self.states.get(object), Some(State::InFlight | State::Waiting { .. }))
    }

    /// True unless a write with the same purpose has failed and is still backing off. A caller with several writes for
    /// one object skips those that are not due, so that a write that always fails starves no other.
    pub fn is_due(&self, object: &ObjectRef, write: &Write) -> bool {
        self.retries.streak(object, write.purpose()).is_none_or(|streak| streak.retry_at <= self.now.steady)
    }

    /// True while a kind is being listed. A list shows new objects first, and deletions only at its end. The writer
    /// knows this because it tracks the progress of each watch.
    pub fn is_listing(&self, kind: Kind) -> bool {
        self.progress.is_listing(kind)
    }

    /// Returns the length of each lane.
    pub fn backlog(&self) -> impl Iterator<Item = (Lane, usize)> {
        self.lanes.lengths()
    }

    pub fn in_flight(&self) -> usize {
        self.permits.in_flight()
    }

    /// Queues an object in a lane, or moves it to a more urgent lane. A busy object is left alone, since it is
    /// reconciled again when it is released.
    pub fn schedule(&mut self, object: ObjectRef, lane: Lane) {
        let state = self.states.get(&object);
        if state.is_none_or(|state| matches!(state, State::Queued(current) if lane.precedes(*current))) {
            self.states.insert(object.clone(), State::Queued(lane));
            self.lanes.push(lane, self.flow_of(&object), LaneEntry::Object(object));
        }
    }

    /// Queues an object in the lane of the write that `next_write` returns for it, if there is such a write.
    pub fn schedule_if_needed(
        &mut self,
        object: ObjectRef,
        next_write: impl Fn(&ObjectRef, &Self) -> Option<Write>,
    ) {
        // Only a Workload's write can become more urgent than `Lifecycle`. Without this shortcut, each pod of a group
        // would have its write built again on every change.
        let most_urgent = if object.kind == Kind::WORKLOAD { Lane::Decision } else { Lane::Lifecycle };
        let is_queued = matches!(self.states.get(&object), Some(State::Queued(lane)) if *lane <= most_urgent);
        if !is_queued && !self.is_busy(&object) {
            match next_write(&object, self).filter(|write| self.is_due(&object, write)) {
                Some(write) => self.schedule(object, write.lane),
                None => self.retries.forget_unless_backing_off(&object, self.now.steady),
            }
        }
    }

    fn flow_of(&self, object: &ObjectRef) -> Flow {
        Flow::new(object.kind, object.key.namespace(), self.retries.has_failed(object))
    }

    pub fn record_event(&mut self, event: KubeEvent) {
        self.record_event_in(Lane::Event, event);
        self.lanes.trim(Lane::Event, EVENT_BACKLOG);
    }

    /// Records an event in this lane. Use this if the event is the only record: only [`Lane::Event`] drops events.
    pub fn record_event_in(&mut self, lane: Lane, event: KubeEvent) {
        let flow = Flow::new(Kind::EVENT, event.namespace(), false);
        if let Some(event) = self.recorder.record(event, self.now.time) {
            self.lanes.push(lane, flow, LaneEntry::Event(event.into()));
        }
    }

    /// Sends as many writes as there are permits for. `next_write` builds the write of each object in its turn.
    pub fn flush(&mut self, next_write: impl Fn(&ObjectRef, &Self) -> Option<Write>) {
        self.permits.advance(self.now.steady);
        while !self.permits.is_exhausted()
            && let Some((lane, entry)) = self.lanes.pop(self.permits.may_send(self.now.steady))
        {
            match entry {
                LaneEntry::Event(event) => {
                    let (event, write) = event.into_write();
                    self.start_request(RequestType::Write, event, write);
                }
                // An object that has moved to a more urgent lane leaves a stale entry behind.
                LaneEntry::Object(object) if self.states.get(&object) != Some(&State::Queued(lane)) => {}
                LaneEntry::Object(object) => {
                    self.states.remove(&object);
                    match next_write(&object, self).filter(|write| self.is_due(&object, write)) {
                        Some(write) if lane.precedes(write.lane) => self.schedule(object, write.lane),
                        Some(write) => self.send(object, write),
                        None => self.retries.forget_unless_backing_off(&object, self.now.steady),
                    }
                }
            }
        }
    }

    /// Ends every backoff, so that failed writes are retried at once. The connection calls this when it recovers.
    pub(super) fn resume(&mut self) {
        for object in self.retries.end_backoffs() {
            match self.states.get(&object) {
                Some(State::Waiting { awaited_version: None, .. }) => self.release(object),
                _ => self.released.push(object),
            }
        }
    }

    /// Keeps an object busy for `length`, or until its watch shows `awaited_version` if that comes first.
    fn keep_busy(&mut self, object: ObjectRef, length: Duration, awaited_version: Option<u64>) {
        let until = self.now.steady + length;
        self.progress.of(&object).waiters.extend(awaited_version.zip(Some(object.key.clone())));
        self.deadlines.insert((until, object.clone()));
        self.states.insert(object, State::Waiting { until, awaited_version });
    }

    fn release(&mut self, object: ObjectRef) {
        if let Some(State::Waiting { until, awaited_version }) = self.states.remove(&object) {
            self.deadlines.remove(&(until, object.clone()));
            if let Some(version) = awaited_version {
                self.progress.of(&object).waiters.remove(&(version, object.key.clone()));
            }
        }
        self.released.push(object);
    }

    /// Records that a watch has shown every change up to `version`, and releases the objects that waited for that.
    pub(super) fn observe_version(&mut self, kind: Kind, namespace: Option<String>, version: u64) {
        for object in self.progress.advance(kind, namespace, version) {
            self.release(object);
        }
    }

    /// Returns the objects that have ceased to be busy since the last call, or whose failed write may be retried.
    pub fn take_released(&mut self, now: Now) -> Vec<ObjectRef> {
        self.now = now;
        while let Some((_, object)) = self.deadlines.first().filter(|(until, _)| *until <= now.steady) {
            self.release(object.clone());
        }
        self.released.extend(std::iter::from_fn(|| self.retries.pop_due(now.steady)));
        std::mem::take(&mut self.released)
    }

    /// Returns when the next wait or backoff ends, or when a permit comes free for a queued write.
    pub fn wake_at(&self) -> Option<Instant> {
        let has_backlog = self.backlog().any(|(_, length)| length > 0);
        let permit = has_backlog.then(|| self.permits.wake_at()).flatten();
        let deadline = self.deadlines.first().map(|(until, _)| *until);
        [deadline, self.retries.wake_at(), permit].into_iter().flatten().min()
    }
}
