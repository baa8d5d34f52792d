//! The one way to write to an API server: bounded, pipelined, and in lanes.
//!
//! What waits in a lane is the name of an object, not a request. The request is worked out when its turn
//! comes, from the state at that moment, so changes coalesce and a write that is no longer needed is not
//! sent.
//!
//! An object is *busy* from the moment that a write is sent until the watch has shown its result, or until a
//! pause after a failure is over. So there is one write in flight for each object, every write is based on
//! the one before it, and the watch is the only source of what is stored.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::lanes::Lanes;
use super::note::{Recorded, Recorder};
use super::{Action, ApiError, Key, Kind, Lane, Note, Now, ObjectRef, Write};

const IN_FLIGHT: usize = 16;
/// Background writes share the API server's time with urgent ones, so they get few slots beside them.
const BACKGROUND_IN_FLIGHT: usize = 4;
const BACKGROUND_IN_FLIGHT_UNDER_LOAD: usize = 1;
/// One urgent write is often followed by another, so the load counts as over only after such a lull.
const LULL: Duration = Duration::from_millis(250);
/// Events are a courtesy. In a burst, only the newest are kept.
const EVENT_BACKLOG: usize = 1000;
/// A queue's status changes with every workload. It is written at most this often.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// A last resort, for a version that no watch will show. A stalled watch is noticed well within it.
const WATCH_PATIENCE: Duration = Duration::from_secs(300);
/// The reply to a deletion has no version to wait for.
const DELETION_PAUSE: Duration = Duration::from_millis(250);
const CONFLICT_PAUSE: Duration = Duration::from_millis(25);
const FAILURE_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Writer {
    now: Now,
    lanes: Lanes<Ticket>,
    states: HashMap<ObjectRef, State>,
    /// Failures in a row.
    strikes: HashMap<ObjectRef, u32>,
    flights: Flights,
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

#[derive(Default)]
struct Flights {
    departing: Vec<Flight>,
    urgent: usize,
    background: usize,
    /// When the lull after the last urgent write will be long enough.
    calm_from: Option<Instant>,
}

/// How far the watch of one kind has come, and who waits for it to come further.
#[derive(Default)]
struct Progress {
    reached: u64,
    is_listing: bool,
    awaited: BTreeSet<(u64, Key)>,
}

/// A request, ready to go.
pub struct Flight {
    pub action: Action,
    /// The object, by the name that it is stored under.
    pub target: ObjectRef,
    pub receipt: Receipt,
}

/// It comes back with the request's result.
pub struct Receipt {
    pub object: ObjectRef,
    pub lane: Lane,
    /// The version that the object must still have.
    pub based_on: Option<u64>,
    removes: bool,
    notes: Vec<Note>,
}

/// A write that failed for some other reason than being out of date.
#[derive(Clone, Debug)]
pub struct Failure {
    pub object: ObjectRef,
    pub error: ApiError,
    /// How many have failed in a row, counting this one.
    pub strikes: u32,
}

impl Flights {
    fn has_slot(&self, lane: Lane, now: Instant) -> bool {
        let is_calm = self.urgent == 0 && self.calm_from.is_none_or(|from| from <= now);
        let background_limit = if is_calm { BACKGROUND_IN_FLIGHT } else { BACKGROUND_IN_FLIGHT_UNDER_LOAD };
        self.urgent + self.background < IN_FLIGHT
            && (!lane.is_background() || self.background < background_limit)
    }

    fn count(&mut self, lane: Lane) -> &mut usize {
        if lane.is_background() { &mut self.background } else { &mut self.urgent }
    }

    fn land(&mut self, lane: Lane, now: Instant) {
        *self.count(lane) -= 1;
        if !lane.is_background() {
            self.calm_from = Some(now + LULL);
        }
    }
}

impl Writer {
    pub(super) fn new(now: Now) -> Self {
        Self {
            now,
            lanes: Lanes::default(),
            states: HashMap::new(),
            strikes: HashMap::new(),
            flights: Flights::default(),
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

    pub(super) fn take_flights(&mut self) -> Vec<Flight> {
        std::mem::take(&mut self.flights.departing)
    }

    /// Whether a write of ours may have changed the object in a way that has not been seen yet.
    pub fn is_busy(&self, object: &ObjectRef) -> bool {
        matches!(self.states.get(object), Some(State::Sending | State::Resting { .. }))
    }

    /// How many turns wait in each lane.
    pub fn backlog(&self) -> impl Iterator<Item = (Lane, usize)> {
        self.lanes.lengths()
    }

    pub fn in_flight(&self) -> usize {
        self.flights.urgent + self.flights.background
    }

    /// Gives an object a turn. A busy one is ignored, since it is looked at again on its release.
    pub fn schedule(&mut self, object: ObjectRef, lane: Lane) {
        if self
            .states
            .get(&object)
            .is_none_or(|state| matches!(state, State::Queued(current) if lane < *current))
        {
            self.states.insert(object.clone(), State::Queued(lane));
            self.lanes.push(lane, Ticket::Object(object));
        }
    }

    /// Gives an object a turn in the lane of what is `wanted` of it now, if anything is.
    pub fn consider(&mut self, object: ObjectRef, wanted: impl Fn(&ObjectRef, &Self) -> Option<Write>) {
        // Only a Workload's write can be more urgent. A group's pods would each be worked out on every
        // change.
        let most_urgent = if object.kind == Kind::WORKLOAD { Lane::Decision } else { Lane::Lifecycle };
        let has_turn = matches!(self.states.get(&object), Some(State::Queued(lane)) if *lane <= most_urgent);
        if !has_turn && !self.is_busy(&object) {
            match wanted(&object, self) {
                Some(write) => self.schedule(object, write.lane),
                None => drop(self.strikes.remove(&object)),
            }
        }
    }

    pub fn note(&mut self, note: Note) {
        self.note_in(Lane::Event, note);
        self.lanes.trim(Lane::Event, EVENT_BACKLOG);
    }

    /// For news that no condition also gives. In any other lane than that of events, it is never dropped.
    pub fn note_in(&mut self, lane: Lane, note: Note) {
        if let Some(event) = self.recorder.record(note, self.now.time) {
            self.lanes.push(lane, Ticket::Event(event.into()));
        }
    }

    /// Fills the free slots, asking `wanted` what to write to each object whose turn has come.
    pub fn flush(&mut self, wanted: impl Fn(&ObjectRef, &Self) -> Option<Write>) {
        while let Some((lane, ticket)) = self.lanes.pop(|lane| self.flights.has_slot(lane, self.now.steady)) {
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
                    match wanted(&object, self) {
                        Some(write) if write.lane > lane => self.schedule(object, write.lane),
                        Some(write) => self.send(object, write),
                        None => drop(self.strikes.remove(&object)),
                    }
                }
                Ticket::Object(_) => {}
            }
        }
    }

    fn send(&mut self, object: ObjectRef, write: Write) {
        tracing::debug!(%object, lane = write.lane.name(), "writing");
        self.states.insert(object.clone(), State::Sending);
        self.launch(object, write);
    }

    fn launch(
        &mut self,
        object: ObjectRef,
        Write { lane, based_on, notes, removes, action, address }: Write,
    ) {
        let target = address.map_or_else(|| object.clone(), |key| key.of(object.kind));
        *self.flights.count(lane) += 1;
        self.flights.departing.push(Flight {
            action,
            target,
            receipt: Receipt { object, lane, based_on, removes, notes },
        });
    }

    pub(super) fn land(&mut self, receipt: Receipt, result: Result<u64, ApiError>) -> Option<Failure> {
        let Receipt { object, lane, based_on, removes, notes } = receipt;
        self.flights.land(lane, self.now.steady);
        if object.kind == Kind::EVENT {
            return None;
        }
        let is_gone = |version| version == 0 || removes && based_on == Some(version);
        let error = match result.map(|version| Some(version).filter(|version| !is_gone(*version))) {
            Ok(version) if version.is_none() || version != based_on => {
                self.strikes.remove(&object);
                for note in notes {
                    self.note(note);
                }
                self.rest_after_success(object, lane, version);
                return None;
            }
            // Without a pause, a write that the server undoes would be repeated as fast as it can answer.
            Ok(_) => ApiError::Refused { code: 422, message: "the write changed nothing".into() },
            Err(error) => error,
        };
        let stale = based_on.is_some() && matches!(error.code(), Some(404 | 409));
        let strikes = *self.strikes.entry(object.clone()).and_modify(|strikes| *strikes += 1).or_insert(1);
        let first_pause = if stale { CONFLICT_PAUSE } else { FAILURE_PAUSE };
        self.rest(object.clone(), (first_pause * (1 << (strikes - 1).min(12))).min(LONGEST_PAUSE), None);
        (!stale).then_some(Failure { object, error, strikes })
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

    /// The objects that have ceased to be busy since the last call.
    pub fn take_released(&mut self, now: Now) -> Vec<ObjectRef> {
        self.now = now;
        while let Some((_, object)) =
            self.deadlines.first().filter(|(until, _)| *until <= now.steady).cloned()
        {
            self.release(object);
        }
        std::mem::take(&mut self.released)
    }

    /// When the next pause ends.
    pub fn wake_at(&self) -> Option<Instant> {
        self.deadlines.first().map(|(until, _)| *until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn background_writes_get_their_other_slots_back_only_after_a_lull() {
        let (mut flights, start) = (Flights::default(), Instant::now());
        *flights.count(Lane::Explanation) += BACKGROUND_IN_FLIGHT_UNDER_LOAD;
        assert!(flights.has_slot(Lane::Explanation, start));
        *flights.count(Lane::Decision) += 1;
        assert!(!flights.has_slot(Lane::Explanation, start + LULL));
        flights.land(Lane::Decision, start);
        assert!(flights.has_slot(Lane::Decision, start));
        assert!(!flights.has_slot(Lane::Explanation, start + LULL / 2));
        assert!(flights.has_slot(Lane::Explanation, start + LULL));
        flights.land(Lane::Explanation, start);
        assert!(flights.has_slot(Lane::Explanation, start), "they never starve");
    }
}
