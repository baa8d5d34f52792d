//! Caches the prefilter's results, and schedules their refreshes. Workloads with equal inputs share one entry.
//!
//! No watch announces that a result has changed, so an entry is refreshed for as long as a Workload needs a worker.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use roadstead_engine::{Backoff, Name};
use roadstead_model::cluster::Key;

use crate::multikueue::tasks::{PrefilterInput, PrefilterRequest, PrefilterResult};

/// A result that rules a worker out is refreshed soon at first. Any other result waits for the longest pause.
const REFRESH: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(25));
/// However many entries there are, their refreshes are this far apart on average, or more.
const REFRESH_SPACING: Duration = Duration::from_millis(20);
/// The limit for each fleet. Further requests wait in the fleet's queue, where a first request can overtake refreshes.
const MAX_IN_FLIGHT: usize = 64;

#[derive(Default)]
pub struct PrefilterCache {
    entries: HashMap<Arc<PrefilterInput>, Entry>,
    input_of: HashMap<Key, Arc<PrefilterInput>>,
    queues: BTreeMap<Name, FleetQueue>,
    last_id: u64,
}

#[derive(Default)]
struct FleetQueue {
    /// The inputs to send, by when they are due and by the ID of their entry.
    due: BTreeMap<(Due, u64), Arc<PrefilterInput>>,
    in_flight: usize,
}

#[derive(Default)]
struct Entry {
    id: u64,
    /// How many Workloads have this input.
    workloads: usize,
    /// The Workloads with this input that need a worker.
    waiting: HashSet<Key>,
    result: Option<PrefilterResult>,
    state: RequestState,
    /// How many times in a row the result has had the same rejections.
    repeats: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum RequestState {
    #[default]
    Idle,
    Queued(Due),
    InFlight,
}

/// First requests sort before all refreshes, since jobs are waiting for them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    First(Instant),
    Refresh(Instant),
}

impl FleetQueue {
    fn next_at(&self) -> Option<Instant> {
        let (Due::First(at) | Due::Refresh(at), _) = self.due.keys().next()?;
        (self.in_flight < MAX_IN_FLIGHT).then_some(*at)
    }
}

fn time_for_refreshes(count: usize) -> Duration {
    REFRESH_SPACING.saturating_mul(count.try_into().unwrap_or(u32::MAX))
}

impl PrefilterCache {
    /// Records a Workload's current input, if it has any, and whether the Workload needs a worker.
    pub fn set_input(&mut self, key: &Key, input: Option<PrefilterInput>, needs_worker: bool, now: Instant) {
        if self.input_of.get(key).map(Arc::as_ref) != input.as_ref() {
            self.remove(key);
            input.into_iter().for_each(|input| self.insert(key, input));
        }
        let Some(input) = self.input_of.get(key).cloned() else { return };
        let Some(entry) = self.entries.get_mut(&input) else { return };
        if !needs_worker {
            entry.waiting.remove(key);
        } else if entry.waiting.insert(key.clone()) && entry.state == RequestState::Idle {
            entry.result = None;
            self.set_state(&input, RequestState::Queued(Due::First(now)));
        }
    }

    fn insert(&mut self, workload: &Key, input: PrefilterInput) {
        let entry = self.entries.entry(input.into());
        self.input_of.insert(workload.clone(), entry.key().clone());
        self.last_id += 1;
        entry.or_insert_with(|| Entry { id: self.last_id, ..Entry::default() }).workloads += 1;
    }

    fn remove(&mut self, workload: &Key) {
        let Some(input) = self.input_of.remove(workload) else { return };
        let Some(entry) = self.entries.get_mut(&input) else { return };
        entry.waiting.remove(workload);
        entry.workloads -= 1;
        if entry.workloads == 0 {
            self.set_state(&input, RequestState::Idle);
            self.entries.remove(&input);
        }
    }

    fn set_state(&mut self, input: &Arc<PrefilterInput>, state: RequestState) {
        let Some(entry) = self.entries.get_mut(input) else { return };
        let queue = self.queues.entry(input.fleet.clone()).or_default();
        if let RequestState::Queued(due) = std::mem::replace(&mut entry.state, state) {
            queue.due.remove(&(due, entry.id));
        }
        if let RequestState::Queued(due) = state {
            queue.due.insert((due, entry.id), input.clone());
        }
    }

    fn entry_of(&self, workload: &Key) -> Option<&Entry> {
        self.entries.get(self.input_of.get(workload)?)
    }

    pub fn result(&self, workload: &Key) -> Option<&PrefilterResult> {
        self.entry_of(workload)?.result.as_ref()
    }

    pub fn is_awaited_by(&self, key: &Key) -> bool {
        self.entry_of(key).is_some_and(|entry| entry.result.is_none() && entry.waiting.contains(key))
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<PrefilterRequest> {
        let mut requests = Vec::new();
        for queue in self.queues.values_mut() {
            while queue.next_at().is_some_and(|at| at <= now)
                && let Some((_, input)) = queue.due.pop_first()
            {
                let Some(entry) = self.entries.get_mut(&input) else { continue };
                entry.state = RequestState::Idle;
                if !entry.waiting.is_empty() {
                    entry.state = RequestState::InFlight;
                    queue.in_flight += 1;
                    requests.push(PrefilterRequest { input, entry_id: entry.id });
                }
            }
        }
        self.queues.retain(|_, queue| queue.in_flight > 0 || !queue.due.is_empty());
        requests
    }

    /// Stores a result, and schedules its refresh. Returns the waiting Workloads if the result has changed.
    pub fn complete(&mut self, request: PrefilterRequest, result: PrefilterResult, now: Instant) -> Vec<Key> {
        let queue = self.queues.entry(request.input.fleet.clone()).or_default();
        queue.in_flight = queue.in_flight.saturating_sub(1);
        let entry = self.entries.get_mut(&request.input);
        let Some(entry) = entry.filter(|entry| entry.id == request.entry_id) else { return Vec::new() };
        entry.repeats = match &entry.result {
            _ if result.rejections.is_empty() => u32::MAX,
            Some(old) if old.rejections == result.rejections => entry.repeats.saturating_add(1),
            _ => 1,
        };
        let pause = REFRESH.pause(entry.repeats, entry.id).max(time_for_refreshes(queue.due.len()));
        let has_changed = entry.result.as_ref() != Some(&result);
        let affected = if has_changed { entry.waiting.iter().cloned().collect() } else { Vec::new() };
        entry.result = Some(result);
        self.set_state(&request.input, RequestState::Queued(Due::Refresh(now + pause)));
        affected
    }

    pub fn refresh_now(&mut self, workload: &Key, now: Instant) {
        if let Some(input) = self.input_of.get(workload).cloned() {
            self.refresh_by(&input, now);
        }
    }

    /// Brings forward the refresh of every result that rules a worker out for a transient reason.
    pub fn refresh_transient(&mut self, now: Instant) {
        let transient = BTreeMap::from_iter(self.entries.iter().filter_map(|(input, entry)| {
            let mut rejections = entry.result.as_ref()?.rejections.iter();
            rejections.any(|(_, rejection)| rejection.is_transient).then(|| (entry.id, input.clone()))
        }));
        for (position, input) in transient.values().enumerate() {
            self.refresh_by(input, now + time_for_refreshes(position));
        }
    }

    fn refresh_by(&mut self, input: &Arc<PrefilterInput>, deadline: Instant) {
        let state = self.entries.get(input).map(|entry| entry.state);
        if matches!(state, Some(RequestState::Queued(Due::Refresh(at))) if deadline < at) {
            self.set_state(input, RequestState::Queued(Due::Refresh(deadline)));
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.queues.values().filter_map(FleetQueue::next_at).min()
    }
}

#[cfg(test)]
mod tests {
    use roadstead_engine::FilterRejection;

    use super::*;

    const LONGEST_PAUSE: Duration = Duration::from_secs(30);

    fn add_waiting(cache: &mut PrefilterCache, name: &str, namespace: &str, now: Instant) {
        cache.set_input(&Key::global(name), input(namespace), true, now);
    }

    fn input(namespace: &str) -> Option<PrefilterInput> {
        let (fleet, namespace) = ("f".into(), namespace.into());
        Some(PrefilterInput { fleet, version: 1, namespace, dependencies: Vec::new(), pods: Vec::new() })
    }

    fn rejected() -> PrefilterResult {
        let rejections = vec![("east".into(), FilterRejection { reason: "no".into(), is_transient: false })];
        PrefilterResult { rejections, ..PrefilterResult::default() }
    }

    #[test]
    fn equal_jobs_share_an_entry_whose_refreshes_back_off() {
        let (mut cache, mut now) = (PrefilterCache::default(), Instant::now());
        ["a", "b"].iter().for_each(|name| add_waiting(&mut cache, name, "n", now));
        let rounds = [(); 6].map(|()| {
            let [request] = cache.take_due(now).try_into().ok().unwrap();
            let affected = cache.complete(request, rejected(), now).len();
            let pause = cache.wake_at().unwrap() - now;
            now += pause;
            (affected, pause.as_secs().ilog2())
        });
        assert_eq!(rounds, [(2, 1), (0, 2), (0, 3), (0, 4), (0, 4), (0, 4)]);
    }

    #[test]
    fn a_result_is_neither_refreshed_for_running_jobs_nor_given_stale_to_a_new_job() {
        let (mut cache, start) = (PrefilterCache::default(), Instant::now());
        let [old, new] = ["old", "new"].map(Key::global);
        cache.set_input(&old, input("n"), true, start);
        let request = cache.take_due(start).remove(0);
        cache.complete(request, PrefilterResult::default(), start);
        cache.set_input(&old, input("n"), false, start);
        assert!(cache.take_due(start + LONGEST_PAUSE).is_empty() && cache.wake_at().is_none());

        cache.set_input(&new, input("n"), true, start + LONGEST_PAUSE);
        assert_eq!((cache.is_awaited_by(&old), cache.is_awaited_by(&new)), (false, true));
        [old, new].iter().for_each(|job| cache.set_input(job, None, false, start));
        assert!(cache.entries.is_empty() && cache.wake_at().is_none());
    }

    #[test]
    fn requests_in_flight_are_limited_and_a_first_request_overtakes_refreshes() {
        let (mut cache, start) = (PrefilterCache::default(), Instant::now());
        for name in (0..100).map(|number| number.to_string()) {
            add_waiting(&mut cache, &name, &name, start);
        }
        for expected in [MAX_IN_FLIGHT, 100 - MAX_IN_FLIGHT] {
            let requests = cache.take_due(start);
            assert_eq!((requests.len(), cache.take_due(start).len()), (expected, 0));
            requests.into_iter().for_each(|request| drop(cache.complete(request, rejected(), start)));
        }
        add_waiting(&mut cache, "new", "new", start + LONGEST_PAUSE);
        assert_eq!(cache.take_due(start + LONGEST_PAUSE)[0].input.namespace, "new");
    }
}
