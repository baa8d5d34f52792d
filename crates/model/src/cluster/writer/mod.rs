//! The one way to write to an API server: bounded, pipelined, and in lanes.
//!
//! What waits in a lane is the name of an object, not a request. The request is worked out when its turn
//! comes, from the state at that moment, so changes coalesce and a write that is no longer needed is not
//! sent.
//!
//! An object is *busy* from the moment that a write is sent until the watch has shown its result, or until a
//! pause after a conflict or a lost reply is over. So there is one write in flight for each object, every write is
//! based on the one before it, and the watch is the only source of what is stored.

mod failure;

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

pub use self::failure::Failure;
use super::event::{Recorded, Recorder};
use super::lanes::Lanes;
use super::retries::{Purpose, Retries};
use super::slots::{Flow, Slot, Slots};
use super::{Action, ApiError, ErrorClass, Key, Kind, KubeEvent, Lane, Notification, Now, ObjectRef, Write};

/// Events are a courtesy. In a burst, only the newest are kept.
const EVENT_BACKLOG: usize = 1000;
/// A queue's status changes with every workload. It is written at most this often.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// A last resort, for a version that no watch will show. A stalled watch is noticed well within it.
const WATCH_PATIENCE: Duration = Duration::from_secs(300);
/// The reply to a deletion has no version to wait for.
const DELETION_PAUSE: Duration = Duration::from_millis(250);
/// After so many unanswered tries of a write that commits quota, no more are sent until the doubt has been ended.
const MOST_UNANSWERED: u32 = 3;

pub struct Writer {
    now: Now,
    lanes: Lanes<Ticket>,
    states: HashMap<ObjectRef, State>,
    retries: Retries,
    slots: Slots,
    departing: Vec<Request>,
    deadlines: BTreeSet<(Instant, ObjectRef)>,
    /// By watch.
    progress: HashMap<(Kind, Option<String>), Progress>,
    /// The kinds that have a watch in each namespace.
    pub(super) split: BTreeSet<Kind>,
    released: Vec<ObjectRef>,
    recorder: Recorder,
}

enum Ticket {
    Object(ObjectRef),
    Event(Box<Recorded>),
}

enum State {
    Queued(Lane),
    Sending,
    Resting { until: Instant, awaited: Option<u64> },
}

/// How far the watch of one kind has come, and who waits for it to come further.
#[derive(Default)]
struct Progress {
    reached: u64,
    is_listing: bool,
    awaited: BTreeSet<(u64, Key)>,
}

/// A request, ready to go.
pub struct Request {
    pub action: Action,
    /// The object, by the name that it is stored under.
    pub target: ObjectRef,
    pub context: RequestContext,
}

/// It comes back with the request's result.
pub struct RequestContext {
    pub object: ObjectRef,
    pub lane: Lane,
    /// The version that the object must still have.
    pub based_on: Option<u64>,
    pub sort: RequestSort,
    purpose: Purpose,
    slot: Slot,
    /// How far the watch had come when the request was sent.
    watched_to: u64,
    removes: bool,
    commits_quota: bool,
    notes: Vec<KubeEvent>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RequestSort {
    Write,
    DryRun,
    Read,
}

impl Writer {
    pub(super) fn new(now: Now) -> Self {
        Self {
            now,
            lanes: Lanes::default(),
            states: HashMap::new(),
            retries: Retries::default(),
            slots: Slots::default(),
            departing: Vec::new(),
            deadlines: BTreeSet::new(),
            progress: HashMap::new(),
            split: BTreeSet::new(),
            released: Vec::new(),
            recorder: Recorder::default(),
        }
    }

    pub(super) fn set_clock(&mut self, now: Now) {
        self.now = now;
    }

    pub(super) fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.departing)
    }

    /// Whether a write of ours may have changed the object in a way that has not been seen yet.
    pub fn is_busy(&self, object: &ObjectRef) -> bool {
        matches!(self.states.get(object), Some(State::Sending | State::Resting { .. }))
    }

    /// Whether a write need not wait out the pause after a failure of one like it. A caller that has several writes
    /// for one object goes on to the next, so that a write that always fails starves no other.
    pub fn is_due(&self, object: &ObjectRef, write: &Write) -> bool {
        self.retries.streak(object, write.purpose()).is_none_or(|it| it.retry_at <= self.now.steady)
    }

    /// How many turns wait in each lane.
    pub fn backlog(&self) -> impl Iterator<Item = (Lane, usize)> {
        self.lanes.lengths()
    }

    pub fn in_flight(&self) -> usize {
        self.slots.in_flight()
    }

    /// Gives an object a turn. A busy one is ignored, since it is looked at again on its release.
    pub fn schedule(&mut self, object: ObjectRef, lane: Lane) {
        if self
            .states
            .get(&object)
            .is_none_or(|state| matches!(state, State::Queued(current) if lane < *current))
        {
            self.states.insert(object.clone(), State::Queued(lane));
            self.lanes.push(lane, self.flow_of(&object), Ticket::Object(object));
        }
    }

    /// Gives an object a turn in the lane of what is `wanted` of it now, if anything is.
    pub fn consider(&mut self, object: ObjectRef, wanted: impl Fn(&ObjectRef, &Self) -> Option<Write>) {
        // Only a Workload's write can be more urgent. A group's pods would each be worked out on every
        // change.
        let most_urgent = if object.kind == Kind::WORKLOAD { Lane::Decision } else { Lane::Lifecycle };
        let has_turn = matches!(self.states.get(&object), Some(State::Queued(lane)) if *lane <= most_urgent);
        if !has_turn && !self.is_busy(&object) {
            match wanted(&object, self).filter(|write| self.is_due(&object, write)) {
                Some(write) => self.schedule(object, write.lane),
                None => self.retries.nothing_is_due(&object, self.now.steady),
            }
        }
    }

    fn flow_of(&self, object: &ObjectRef) -> Flow {
        Flow::new(object.kind, object.key.namespace(), self.retries.has_failed(object))
    }

    pub fn record_event(&mut self, note: KubeEvent) {
        self.record_event_in(Lane::Event, note);
        self.lanes.trim(Lane::Event, EVENT_BACKLOG);
    }

    /// For news that no condition also gives. In any other lane than that of events, it is never dropped.
    pub fn record_event_in(&mut self, lane: Lane, note: KubeEvent) {
        let flow = Flow::new(Kind::EVENT, note.namespace(), false);
        if let Some(event) = self.recorder.record(note, self.now.time) {
            self.lanes.push(lane, flow, Ticket::Event(event.into()));
        }
    }

    /// Fills the free slots, asking `wanted` what to write to each object whose turn has come.
    pub fn flush(&mut self, wanted: impl Fn(&ObjectRef, &Self) -> Option<Write>) {
        self.slots.advance(self.now.steady);
        while !self.slots.is_full()
            && let Some((lane, ticket)) = self.lanes.pop(self.slots.openings(self.now.steady))
        {
            match ticket {
                Ticket::Event(event) => {
                    let (event, write) = event.into_write();
                    self.launch(event, write);
                }
                // A ticket is left behind when its object moves to a faster lane.
                Ticket::Object(object)
                    if matches!(
                        self.states.get(&object),
                        Some(State::Queued(l)) if *l == lane
                    ) =>
                {
                    self.states.remove(&object);
                    match wanted(&object, self).filter(|write| self.is_due(&object, write)) {
                        Some(write) if write.lane > lane => self.schedule(object, write.lane),
                        Some(write) => self.send(object, write),
                        None => self.retries.nothing_is_due(&object, self.now.steady),
                    }
                }
                Ticket::Object(_) => {}
            }
        }
    }

    fn send(&mut self, object: ObjectRef, write: Write) {
        tracing::debug!(%object, lane = write.lane.name(), "writing");
        match self.retries.doubt(&object) {
            // A newer version has been seen, so nothing that was based on the older one can land.
            Some(doubt) if doubt.based_on != write.based_on => drop(self.retries.end_doubt(&object)),
            Some(doubt) if write.commits_quota && doubt.settles_at <= self.now.steady => {
                return self.launch_as(RequestSort::Read, object, write);
            }
            _ => {}
        }
        self.launch(object, write);
    }

    fn launch(&mut self, object: ObjectRef, write: Write) {
        self.launch_as(
            if write.is_dry_run { RequestSort::DryRun } else { RequestSort::Write },
            object,
            write,
        );
    }

    fn launch_as(&mut self, sort: RequestSort, object: ObjectRef, write: Write) {
        let purpose = write.purpose();
        let Write { lane, based_on, events: notes, removes, action, address, commits_quota, .. } = write;
        let slot = self.slots.take(lane, self.flow_of(&object), self.now.steady);
        let mut watched_to = 0;
        if object.kind != Kind::EVENT {
            watched_to = self.progress_of(&object).reached;
            self.states.insert(object.clone(), State::Sending);
        }
        self.departing.push(Request {
            action: if sort == RequestSort::Read { Action::Read } else { action },
            target: address.unwrap_or_else(|| object.clone()),
            context: RequestContext {
                object,
                lane,
                based_on,
                sort,
                purpose,
                slot,
                watched_to,
                removes,
                commits_quota,
                notes,
            },
        });
    }

    pub(super) fn complete(
        &mut self,
        receipt: RequestContext,
        result: Result<u64, ApiError>,
    ) -> Option<Notification> {
        let retry_after = result.as_ref().err().and_then(ApiError::retry_after);
        self.slots.give_back(receipt.slot, retry_after, self.now.steady);
        match (receipt.sort, result) {
            _ if receipt.object.kind == Kind::EVENT => None,
            (_, Err(error)) if receipt.based_on.is_some() && error.is_conflict() => {
                let pause = self.retries.conflicted(&receipt.object);
                self.rest(receipt.object, pause, None);
                None
            }
            (_, Err(error)) => Some(Notification::Failed(self.fail(receipt, error))),
            (RequestSort::Write, Ok(version)) => self.succeed(receipt, version),
            (RequestSort::DryRun, Ok(_)) => {
                self.retries.succeeded(&receipt.object, receipt.purpose);
                self.release(receipt.object.clone());
                Some(Notification::DryRunPassed(receipt.object))
            }
            (RequestSort::Read, Ok(version)) => {
                let doubt = self.retries.end_doubt(&receipt.object);
                if receipt.based_on != Some(version) {
                    self.rest_after_success(receipt.object, receipt.lane, Some(version));
                    return None;
                }
                let error = ApiError::unavailable(doubt.map(|it| it.error.to_string()).unwrap_or_default());
                Some(Notification::Failed(self.fail(receipt, error)))
            }
        }
    }

    fn succeed(&mut self, receipt: RequestContext, version: u64) -> Option<Notification> {
        let is_unchanged = receipt.based_on == Some(version);
        // Without a pause, a write that the server undoes would be repeated as fast as it can answer.
        if is_unchanged && !receipt.removes {
            let error = ApiError::Refused { code: 422, message: "the write changed nothing".into() };
            return Some(Notification::Failed(self.fail(receipt, error)));
        }
        let RequestContext { object, lane, purpose, watched_to, removes, notes, .. } = receipt;
        let version = Some(version).filter(|version| *version != 0 && !is_unchanged);
        self.retries.end_doubt(&object);
        self.retries.succeeded(&object, purpose);
        for note in notes {
            self.record_event(note);
        }
        self.rest_after_success(object, lane, version);
        version.filter(|version| !removes && *version <= watched_to).map(|_| Notification::Rewound)
    }

    fn fail(&mut self, receipt: RequestContext, error: ApiError) -> Failure {
        let (RequestContext { object, based_on, sort, purpose, slot, commits_quota, .. }, now) =
            (receipt, self.now.steady);
        let streak = self.retries.failed(&object, purpose, &error, [slot.taken_at, now]);
        if sort == RequestSort::Write {
            self.retries.add_doubt(&object, based_on, &error, now);
        }
        let doubt = self.retries.doubt(&object);
        let (in_doubt, failing_for) = (doubt.is_some(), now.saturating_duration_since(streak.since));
        match doubt.filter(|_| error.class() == ErrorClass::MayHaveLanded) {
            Some(doubt) if commits_quota && doubt.unanswered >= MOST_UNANSWERED => {
                self.rest(object.clone(), doubt.settles_at.max(streak.retry_at) - now, None)
            }
            Some(_) => self.rest(object.clone(), streak.retry_at - now, None),
            None => self.release(object.clone()),
        }
        let is_dry_run = sort == RequestSort::DryRun;
        Failure { object, error, is_dry_run, commits_quota, in_doubt, failures: streak.failures, failing_for }
    }

    /// Has what failed tried again at once, now that the server is back.
    pub(super) fn resume(&mut self) {
        for object in self.retries.resume() {
            match self.states.get(&object) {
                Some(State::Resting { awaited: None, .. }) => self.release(object),
                _ => self.released.push(object),
            }
        }
    }

    fn rest_after_success(&mut self, object: ObjectRef, lane: Lane, version: Option<u64>) {
        match version {
            _ if lane == Lane::Status => self.rest(object, STATUS_INTERVAL, None),
            None => self.rest(object, DELETION_PAUSE, None),
            Some(version) if version <= self.progress_of(&object).reached => self.release(object),
            Some(version) => self.rest(object, WATCH_PATIENCE, Some(version)),
        }
    }

    fn rest(&mut self, object: ObjectRef, pause: Duration, awaited: Option<u64>) {
        let until = self.now.steady + pause;
        let waiting = &mut self.progress_of(&object).awaited;
        waiting.extend(awaited.map(|version| (version, object.key.clone())));
        self.deadlines.insert((until, object.clone()));
        self.states.insert(object, State::Resting { until, awaited });
    }

    fn release(&mut self, object: ObjectRef) {
        if let Some(State::Resting { until, awaited }) = self.states.remove(&object) {
            self.deadlines.remove(&(until, object.clone()));
            if let Some(version) = awaited {
                self.progress_of(&object).awaited.remove(&(version, object.key.clone()));
            }
        }
        self.released.push(object);
    }

    fn progress_of(&mut self, ObjectRef { kind, key }: &ObjectRef) -> &mut Progress {
        let namespace = key.namespace().filter(|_| self.split.contains(kind));
        self.progress.entry((*kind, namespace.map(String::from))).or_default()
    }

    /// Hears that one watch has shown every change up to this version.
    pub(super) fn reached(&mut self, kind: Kind, namespace: Option<String>, version: u64) {
        let progress = self.progress.entry((kind, namespace)).or_default();
        (progress.reached, progress.is_listing) = (version, false);
        let seen = progress.awaited.iter().take_while(|(awaited, _)| *awaited <= version);
        for object in seen.map(|(_, key)| key.of(kind)).collect::<Vec<_>>() {
            self.release(object);
        }
    }

    /// Hears that one watch is in the middle of a list.
    pub(super) fn listing(&mut self, kind: Kind, namespace: Option<String>) {
        self.progress.entry((kind, namespace)).or_default().is_listing = true;
    }

    /// Whether a kind is being listed. A list shows what is new first, and what has gone only at its end.
    pub fn is_listing(&self, kind: Kind) -> bool {
        self.progress.get(&(kind, None)).is_some_and(|progress| progress.is_listing)
    }

    /// Whether the watch of a kind has shown every change up to this version.
    pub fn has_seen(&self, kind: Kind, version: u64) -> bool {
        self.progress.get(&(kind, None)).is_some_and(|progress| progress.reached >= version)
    }

    /// The objects that have ceased to be busy since the last call, or whose failed write may be tried again.
    pub fn take_released(&mut self, now: Now) -> Vec<ObjectRef> {
        self.now = now;
        while let Some((_, object)) =
            self.deadlines.first().filter(|(until, _)| *until <= now.steady).cloned()
        {
            self.release(object);
        }
        self.released.extend(std::iter::from_fn(|| self.retries.pop_due(now.steady)));
        std::mem::take(&mut self.released)
    }

    /// When the next pause ends, or a slot comes free for a write that waits.
    pub fn wake_at(&self) -> Option<Instant> {
        let slot = self.backlog().any(|(_, length)| length > 0).then(|| self.slots.wake_at()).flatten();
        let pauses = [self.deadlines.first().map(|(until, _)| *until), self.retries.wake_at(), slot];
        pauses.into_iter().flatten().min()
    }
}

#[cfg(test)]
mod tests;
