//! How many writes may be in flight, and whose.
//!
//! A webhook or a policy concerns some kinds in some namespaces, so that is where writes hang or fail together. The
//! writes of one kind in one namespace are a *flow*. A write that takes long gives its slot back, and counts only
//! against its own flow from then on. Slow flows and retries share half of the slots, so the rest are always free for
//! writes that work.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use super::{Kind, Lane};

const SLOTS: usize = 16;
const SLOTS_FOR_SUSPECTS: usize = SLOTS / 2;
/// Background writes share the API server's time with urgent ones, so they get few slots beside them.
const BACKGROUND_SLOTS: usize = 4;
const BACKGROUND_SLOTS_UNDER_LOAD: usize = 1;
/// One urgent write is often followed by another, so the load counts as over only after such a lull.
const LULL: Duration = Duration::from_millis(250);
/// After this, a write is slow.
const SLOW: Duration = Duration::from_secs(1);
/// How long an idle flow is remembered as slow.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    /// A hash of the kind and the namespace.
    id: u64,
    /// Objects whose last write failed wait apart, so that they hold up no other of their flow.
    is_retry: bool,
}

impl Flow {
    pub fn new(kind: Kind, namespace: Option<&str>, is_retry: bool) -> Self {
        Self {
            id: BuildHasherDefault::<DefaultHasher>::default().hash_one((kind.plural, namespace)),
            is_retry,
        }
    }
}

/// What a write holds while it is in flight.
#[derive(Clone, Copy)]
pub struct Slot {
    number: u64,
    flow: u64,
    is_background: bool,
    is_suspect: bool,
    pub taken_at: Instant,
}

#[derive(Default)]
pub struct Slots {
    /// The writes in flight that are not slow yet, from the oldest.
    taken: VecDeque<Slot>,
    sent: u64,
    flows: HashMap<u64, FlowState>,
    /// When the lull after the last urgent write will be long enough.
    calm_from: Option<Instant>,
}

#[derive(Default)]
struct FlowState {
    in_flight: usize,
    slow_in_flight: usize,
    /// When its latest write was answered, if that one was slow.
    slow_at: Option<Instant>,
    /// The server has asked for a pause.
    paused_until: Option<Instant>,
}

impl FlowState {
    fn is_slow(&self) -> bool {
        self.slow_in_flight > 0 || self.slow_at.is_some()
    }

    fn is_idle(&self) -> bool {
        self.in_flight == 0 && self.slow_at.is_none() && self.paused_until.is_none()
    }
}

impl Slots {
    /// Frees the slots of the writes that have become slow, and ends the pauses that are over.
    pub fn advance(&mut self, now: Instant) {
        while let Some(slot) = self.taken.pop_front_if(|slot| slot.taken_at + SLOW <= now) {
            self.flows.entry(slot.flow).or_default().slow_in_flight += 1;
        }
        self.flows.retain(|_, flow| {
            flow.paused_until.take_if(|until| *until <= now);
            flow.slow_at.take_if(|at| *at + MEMORY <= now);
            !flow.is_idle()
        });
    }

    pub fn is_full(&self) -> bool {
        self.taken.len() >= SLOTS
    }

    /// Returns a test of whether a write of some lane and flow may be sent now.
    pub fn openings(&self, now: Instant) -> impl Fn(Lane, Flow) -> bool {
        let count = |test: fn(&Slot) -> bool| self.taken.iter().filter(|slot| test(slot)).count();
        let is_calm = count(|it| !it.is_background && !it.is_suspect) == 0 && self.calm_from <= Some(now);
        let background_slots = if is_calm { BACKGROUND_SLOTS } else { BACKGROUND_SLOTS_UNDER_LOAD };
        let for_background = count(|it| it.is_background && !it.is_suspect) < background_slots;
        let for_suspects = count(|it| it.is_suspect) < SLOTS_FOR_SUSPECTS;
        move |lane, flow| match self.flows.get(&flow.id) {
            _ if self.is_full() => false,
            Some(state) if state.in_flight >= SLOTS || state.paused_until.is_some() => false,
            _ if self.is_suspect(flow) => for_suspects,
            _ => for_background || !lane.is_background(),
        }
    }

    fn is_suspect(&self, flow: Flow) -> bool {
        flow.is_retry || self.flows.get(&flow.id).is_some_and(FlowState::is_slow)
    }

    pub fn take(&mut self, lane: Lane, flow: Flow, now: Instant) -> Slot {
        self.sent += 1;
        let (is_background, is_suspect) = (lane.is_background(), self.is_suspect(flow));
        let slot = Slot { number: self.sent, flow: flow.id, is_background, is_suspect, taken_at: now };
        self.flows.entry(flow.id).or_default().in_flight += 1;
        self.taken.push_back(slot);
        slot
    }

    /// `retry_after` is how long the server has asked the flow to wait, if it has.
    pub fn give_back(&mut self, slot: Slot, retry_after: Option<Duration>, now: Instant) {
        let position = self.taken.iter().position(|each| each.number == slot.number);
        let was_slow = position.and_then(|at| self.taken.remove(at)).is_none();
        let flow = self.flows.entry(slot.flow).or_default();
        flow.in_flight = flow.in_flight.saturating_sub(1);
        flow.slow_in_flight = flow.slow_in_flight.saturating_sub(was_slow.into());
        flow.slow_at = was_slow.then_some(now);
        flow.paused_until = flow.paused_until.max(retry_after.map(|pause| now + pause));
        if !slot.is_background && !slot.is_suspect {
            self.calm_from = Some(now + LULL);
        }
    }

    pub fn in_flight(&self) -> usize {
        self.flows.values().map(|flow| flow.in_flight).sum()
    }

    /// When a slot or a flow comes free, though no write may have been answered.
    pub fn wake_at(&self) -> Option<Instant> {
        let pauses = self.flows.values().filter_map(|flow| flow.paused_until);
        pauses.chain(self.taken.front().map(|slot| slot.taken_at + SLOW)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flow(namespace: &str) -> Flow {
        Flow::new(Kind::JOB, Some(namespace), false)
    }

    /// Takes all the slots that a flow may have.
    fn fill(slots: &mut Slots, flow: Flow, now: Instant) -> Vec<Slot> {
        slots.advance(now);
        let is_open = |slots: &Slots| slots.openings(now)(Lane::Lifecycle, flow);
        std::iter::from_fn(|| is_open(slots).then(|| slots.take(Lane::Lifecycle, flow, now))).collect()
    }

    #[test]
    fn background_writes_get_their_other_slots_back_only_after_a_lull() {
        let (mut slots, start) = (Slots::default(), Instant::now());
        let has_slot = |slots: &Slots, at| slots.openings(at)(Lane::Explanation, flow("a"));
        let background = slots.take(Lane::Explanation, flow("a"), start);
        assert!(has_slot(&slots, start));
        let urgent = slots.take(Lane::Decision, flow("a"), start);
        assert!(!has_slot(&slots, start + LULL));
        slots.give_back(urgent, None, start);
        assert!(!has_slot(&slots, start + LULL / 2));
        assert!(has_slot(&slots, start + LULL));
        slots.give_back(background, None, start);
        assert!(has_slot(&slots, start), "they never starve");
    }

    #[test]
    fn flows_that_hang_keep_the_slots_for_a_second_once_and_never_more_than_half_again() {
        let (mut slots, start) = (Slots::default(), Instant::now());
        let hung = fill(&mut slots, flow("hung"), start);
        assert_eq!((hung.len(), fill(&mut slots, flow("healthy"), start).len()), (SLOTS, 0));
        assert_eq!(slots.wake_at(), Some(start + SLOW));
        assert_eq!(fill(&mut slots, flow("hung"), start + SLOW).len(), 0);

        let later = start + 10 * SLOW;
        hung.into_iter().for_each(|slot| slots.give_back(slot, None, later));
        assert_eq!(fill(&mut slots, flow("hung"), later).len(), SLOTS_FOR_SUSPECTS);
        assert_eq!(fill(&mut slots, Flow::new(Kind::JOB, Some("failing"), true), later).len(), 0);
        assert_eq!(fill(&mut slots, flow("healthy"), later).len(), SLOTS - SLOTS_FOR_SUSPECTS);
    }

    #[test]
    fn retry_after_pauses_the_whole_flow_and_no_other() {
        let (mut slots, start, pause) = (Slots::default(), Instant::now(), Duration::from_secs(7));
        let slot = slots.take(Lane::Lifecycle, flow("throttled"), start);
        slots.give_back(slot, Some(pause), start);
        assert!(slots.openings(start)(Lane::Lifecycle, flow("other")));
        assert_eq!(slots.wake_at(), Some(start + pause));
        assert_eq!(fill(&mut slots, flow("throttled"), start + pause / 2).len(), 0);
        assert_eq!(fill(&mut slots, flow("throttled"), start + pause).len(), SLOTS);
    }
}
