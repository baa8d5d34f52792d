//! Limits how many writes are in flight, and keeps slow or failing writes from using up that limit.
//!
//! A webhook or a policy applies to some kinds in some namespaces, so writes hang or fail together by kind and
//! namespace. The writes of one kind in one namespace are a *flow*. Each write needs a permit. A slow write gives its
//! permit back, and from then on counts only against its own flow. Slow flows and retries are *degraded*: they share
//! half of the permits, so the other half is always there for writes that work.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use super::Lane;
use crate::cluster::Kind;

const MAX_IN_FLIGHT: usize = 16;
const MAX_DEGRADED: usize = MAX_IN_FLIGHT / 2;
/// Background writes compete with urgent writes for the API server's time, so they get few permits.
const MAX_BACKGROUND: usize = 4;
const MAX_BACKGROUND_UNDER_LOAD: usize = 1;
/// One urgent write is often followed by another, so the load counts as over only after this long without any.
const QUIET_PERIOD: Duration = Duration::from_millis(250);
/// A write that has been in flight for this long is slow.
const SLOW: Duration = Duration::from_secs(1);
/// How long an idle flow is remembered as slow.
const SLOW_FLOW_TTL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    /// A hash of the kind and the namespace.
    id: u64,
    /// Objects whose last write failed queue separately, so that they delay no other object of their flow.
    is_retry: bool,
}

impl Flow {
    pub fn new(kind: Kind, namespace: Option<&str>, is_retry: bool) -> Self {
        let id = BuildHasherDefault::<DefaultHasher>::default().hash_one((kind.plural, namespace));
        Self { id, is_retry }
    }
}

#[derive(Clone, Copy)]
pub struct Permit {
    number: u64,
    flow: u64,
    is_background: bool,
    is_degraded: bool,
    pub acquired_at: Instant,
}

#[derive(Default)]
pub struct Permits {
    /// The permits of the writes in flight that are not slow yet, oldest first.
    acquired: VecDeque<Permit>,
    sent: u64,
    flows: HashMap<u64, FlowState>,
    /// When the quiet period after the last urgent write ends.
    quiet_from: Option<Instant>,
}

#[derive(Default)]
struct FlowState {
    in_flight: usize,
    slow_in_flight: usize,
    /// When the flow's latest write was answered, if that write was slow.
    slow_at: Option<Instant>,
    /// The end of the pause that the server asked for with `Retry-After`.
    paused_until: Option<Instant>,
}

impl FlowState {
    fn is_slow(&self) -> bool {
        self.slow_in_flight > 0 || self.slow_at.is_some()
    }
}

impl Permits {
    /// Frees the permits of the writes that have become slow, and ends the pauses that are over.
    pub fn advance(&mut self, now: Instant) {
        while let Some(permit) = self.acquired.pop_front_if(|permit| permit.acquired_at + SLOW <= now) {
            self.flows.entry(permit.flow).or_default().slow_in_flight += 1;
        }
        self.flows.retain(|_, flow| {
            flow.paused_until.take_if(|until| *until <= now);
            flow.slow_at.take_if(|at| *at + SLOW_FLOW_TTL <= now);
            flow.in_flight > 0 || flow.slow_at.is_some() || flow.paused_until.is_some()
        });
    }

    pub fn is_exhausted(&self) -> bool {
        self.acquired.len() >= MAX_IN_FLIGHT
    }

    /// Returns a test of whether a write of some lane and flow may be sent now.
    pub fn may_send(&self, now: Instant) -> impl Fn(Lane, Flow) -> bool {
        let count = |test: fn(&Permit) -> bool| self.acquired.iter().filter(|permit| test(permit)).count();
        let is_quiet =
            count(|permit| !permit.is_background && !permit.is_degraded) == 0 && self.quiet_from <= Some(now);
        let max_background = if is_quiet { MAX_BACKGROUND } else { MAX_BACKGROUND_UNDER_LOAD };
        let background_may_go = count(|permit| permit.is_background && !permit.is_degraded) < max_background;
        let degraded_may_go = count(|permit| permit.is_degraded) < MAX_DEGRADED;
        move |lane, flow| match self.flows.get(&flow.id) {
            _ if self.is_exhausted() => false,
            Some(state) if state.in_flight >= MAX_IN_FLIGHT || state.paused_until.is_some() => false,
            _ if self.is_degraded(flow) => degraded_may_go,
            _ => background_may_go || !lane.is_background(),
        }
    }

    fn is_degraded(&self, flow: Flow) -> bool {
        flow.is_retry || self.flows.get(&flow.id).is_some_and(FlowState::is_slow)
    }

    pub fn acquire(&mut self, lane: Lane, flow: Flow, now: Instant) -> Permit {
        self.sent += 1;
        let (is_background, is_degraded) = (lane.is_background(), self.is_degraded(flow));
        let permit =
            Permit { number: self.sent, flow: flow.id, is_background, is_degraded, acquired_at: now };
        self.flows.entry(flow.id).or_default().in_flight += 1;
        self.acquired.push_back(permit);
        permit
    }

    /// Takes back the permit of an answered write. `retry_after` is how long the server has asked the flow to wait.
    pub fn release(&mut self, permit: Permit, retry_after: Option<Duration>, now: Instant) {
        let position = self.acquired.iter().position(|other| other.number == permit.number);
        let was_slow = position.and_then(|at| self.acquired.remove(at)).is_none();
        let flow = self.flows.entry(permit.flow).or_default();
        flow.in_flight = flow.in_flight.saturating_sub(1);
        flow.slow_in_flight = flow.slow_in_flight.saturating_sub(was_slow.into());
        flow.slow_at = was_slow.then_some(now);
        flow.paused_until = flow.paused_until.max(retry_after.map(|pause| now + pause));
        if !permit.is_background && !permit.is_degraded {
            self.quiet_from = Some(now + QUIET_PERIOD);
        }
    }

    pub fn in_flight(&self) -> usize {
        self.flows.values().map(|flow| flow.in_flight).sum()
    }

    /// Returns when a permit or a flow next comes free, even if no write is answered.
    pub fn wake_at(&self) -> Option<Instant> {
        let pauses = self.flows.values().filter_map(|flow| flow.paused_until);
        pauses.chain(self.acquired.front().map(|permit| permit.acquired_at + SLOW)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flow(namespace: &str) -> Flow {
        Flow::new(Kind::JOB, Some(namespace), false)
    }

    /// Acquires all the permits that a flow may have.
    fn fill(permits: &mut Permits, flow: Flow, now: Instant) -> Vec<Permit> {
        permits.advance(now);
        let is_open = |permits: &Permits| permits.may_send(now)(Lane::Lifecycle, flow);
        std::iter::from_fn(|| is_open(permits).then(|| permits.acquire(Lane::Lifecycle, flow, now))).collect()
    }

    #[test]
    fn background_writes_get_more_permits_only_after_a_quiet_period() {
        let (mut permits, start) = (Permits::default(), Instant::now());
        let has_permit = |permits: &Permits, at| permits.may_send(at)(Lane::Explanation, flow("a"));
        let background = permits.acquire(Lane::Explanation, flow("a"), start);
        assert!(has_permit(&permits, start));
        let urgent = permits.acquire(Lane::Decision, flow("a"), start);
        assert!(!has_permit(&permits, start + QUIET_PERIOD));
        permits.release(urgent, None, start);
        assert!(!has_permit(&permits, start + QUIET_PERIOD / 2));
        assert!(has_permit(&permits, start + QUIET_PERIOD));
        permits.release(background, None, start);
        assert!(has_permit(&permits, start), "they never starve");
    }

    #[test]
    fn a_hung_flow_has_every_permit_for_one_second_and_then_at_most_half() {
        let (mut permits, start) = (Permits::default(), Instant::now());
        let hung = fill(&mut permits, flow("hung"), start);
        assert_eq!((hung.len(), fill(&mut permits, flow("healthy"), start).len()), (MAX_IN_FLIGHT, 0));
        assert_eq!(permits.wake_at(), Some(start + SLOW));
        assert_eq!(fill(&mut permits, flow("hung"), start + SLOW).len(), 0);

        let later = start + 10 * SLOW;
        hung.into_iter().for_each(|permit| permits.release(permit, None, later));
        assert_eq!(fill(&mut permits, flow("hung"), later).len(), MAX_DEGRADED);
        assert_eq!(fill(&mut permits, Flow::new(Kind::JOB, Some("failing"), true), later).len(), 0);
        assert_eq!(fill(&mut permits, flow("healthy"), later).len(), MAX_IN_FLIGHT - MAX_DEGRADED);
    }

    #[test]
    fn retry_after_pauses_the_whole_flow_and_no_other() {
        let (mut permits, start, pause) = (Permits::default(), Instant::now(), Duration::from_secs(7));
        let permit = permits.acquire(Lane::Lifecycle, flow("throttled"), start);
        permits.release(permit, Some(pause), start);
        assert!(permits.may_send(start)(Lane::Lifecycle, flow("other")));
        assert_eq!(permits.wake_at(), Some(start + pause));
        assert_eq!(fill(&mut permits, flow("throttled"), start + pause / 2).len(), 0);
        assert_eq!(fill(&mut permits, flow("throttled"), start + pause).len(), MAX_IN_FLIGHT);
    }
}
