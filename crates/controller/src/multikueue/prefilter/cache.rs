//! The open questions: who asks each, what its answer is, and when to ask it again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use roadstead_engine::{Backoff, Name};
use roadstead_model::cluster::Key;

use crate::multikueue::tasks::{PrefilterInput, PrefilterRequest, PrefilterResult};

/// Nothing announces that an answer has changed. One that rules out a worker is doubted sooner at first.
const RECHECK: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(25));
/// However many questions there are, they are not asked again faster than one in so long.
const PACE: Duration = Duration::from_millis(20);
/// For each fleet. The others wait here, where a new one can pass them.
const MOST_UNDERWAY: usize = 64;

#[derive(Default)]
pub struct PrefilterCache {
    cases: HashMap<Arc<PrefilterInput>, Case>,
    asked_by: HashMap<Key, Arc<PrefilterInput>>,
    /// By fleet.
    lines: BTreeMap<Name, Line>,
    opened: u64,
}

#[derive(Default)]
struct Line {
    due: BTreeMap<(Due, u64), Arc<PrefilterInput>>,
    underway: usize,
}

#[derive(Default)]
struct Case {
    number: u64,
    askers: usize,
    /// Those of them that are looking for a worker. The answer is kept fresh only while there are any.
    seekers: HashSet<Key>,
    answer: Option<PrefilterResult>,
    next: Next,
    /// How often in a row it has had this answer.
    repeats: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Next {
    #[default]
    OnDemand,
    InLine(Due),
    Underway,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    /// Jobs are waiting for it.
    First(Instant),
    Again(Instant),
}

impl Line {
    fn next_at(&self) -> Option<Instant> {
        let (Due::First(at) | Due::Again(at), _) = self.due.keys().next()?;
        (self.underway < MOST_UNDERWAY).then_some(*at)
    }
}

fn paced(count: usize) -> Duration {
    PACE.saturating_mul(count.try_into().unwrap_or(u32::MAX))
}

impl PrefilterCache {
    /// Hears what a Workload asks now, if anything, and whether it is looking for a worker.
    pub fn review(
        &mut self,
        workload: &Key,
        question: Option<PrefilterInput>,
        is_seeking: bool,
        now: Instant,
    ) {
        if self.asked_by.get(workload).map(Arc::as_ref) != question.as_ref() {
            self.leave(workload);
            question.into_iter().for_each(|question| self.join(workload, question));
        }
        let Some(question) = self.asked_by.get(workload).cloned() else { return };
        let Some(case) = self.cases.get_mut(&question) else { return };
        if !is_seeking {
            case.seekers.remove(workload);
        } else if case.seekers.insert(workload.clone()) && case.next == Next::OnDemand {
            case.answer = None;
            self.plan(&question, Next::InLine(Due::First(now)));
        }
    }

    fn join(&mut self, workload: &Key, question: PrefilterInput) {
        let entry = self.cases.entry(question.into());
        self.asked_by.insert(workload.clone(), entry.key().clone());
        self.opened += 1;
        entry.or_insert_with(|| Case { number: self.opened, ..Case::default() }).askers += 1;
    }

    fn leave(&mut self, workload: &Key) {
        let Some(question) = self.asked_by.remove(workload) else { return };
        let Some(case) = self.cases.get_mut(&question) else { return };
        case.seekers.remove(workload);
        case.askers -= 1;
        if case.askers == 0 {
            self.plan(&question, Next::OnDemand);
            self.cases.remove(&question);
        }
    }

    fn plan(&mut self, question: &Arc<PrefilterInput>, next: Next) {
        let Some(case) = self.cases.get_mut(question) else { return };
        let line = self.lines.entry(question.fleet.clone()).or_default();
        if let Next::InLine(due) = std::mem::replace(&mut case.next, next) {
            line.due.remove(&(due, case.number));
        }
        if let Next::InLine(due) = next {
            line.due.insert((due, case.number), question.clone());
        }
    }

    fn case_of(&self, workload: &Key) -> Option<&Case> {
        self.cases.get(self.asked_by.get(workload)?)
    }

    pub fn answer(&self, workload: &Key) -> Option<&PrefilterResult> {
        self.case_of(workload)?.answer.as_ref()
    }

    pub fn awaits(&self, workload: &Key) -> bool {
        self.case_of(workload).is_some_and(|case| case.answer.is_none() && case.seekers.contains(workload))
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<PrefilterRequest> {
        let mut queries = Vec::new();
        for line in self.lines.values_mut() {
            while let Some((_, question)) =
                line.next_at().filter(|at| *at <= now).and_then(|_| line.due.pop_first())
            {
                let Some(case) = self.cases.get_mut(&question) else { continue };
                case.next = if case.seekers.is_empty() { Next::OnDemand } else { Next::Underway };
                if case.next == Next::Underway {
                    line.underway += 1;
                    queries.push(PrefilterRequest { input: question, number: case.number });
                }
            }
        }
        self.lines.retain(|_, line| line.underway > 0 || !line.due.is_empty());
        queries
    }

    /// Returns the Workloads to which it is news.
    pub fn hear(
        &mut self,
        PrefilterRequest { input: question, number }: PrefilterRequest,
        answer: PrefilterResult,
        now: Instant,
    ) -> Vec<Key> {
        let line = self.lines.entry(question.fleet.clone()).or_default();
        line.underway = line.underway.saturating_sub(1);
        let Some(case) = self.cases.get_mut(&question).filter(|case| case.number == number) else {
            return Vec::new();
        };
        case.repeats = match &case.answer {
            _ if answer.rejections.is_empty() => u32::MAX,
            Some(earlier) if earlier.rejections == answer.rejections => case.repeats.saturating_add(1),
            _ => 1,
        };
        let pause = RECHECK.pause(case.repeats, number);
        let (is_news, at) = (case.answer.as_ref() != Some(&answer), now + pause.max(paced(line.due.len())));
        let told = case.seekers.iter().take_while(|_| is_news).cloned().collect();
        case.answer = Some(answer);
        self.plan(&question, Next::InLine(Due::Again(at)));
        told
    }

    /// Asks a Workload's question again at once.
    pub fn doubt(&mut self, workload: &Key, now: Instant) {
        if let Some(question) = self.asked_by.get(workload).cloned() {
            self.advance(&question, now);
        }
    }

    /// Asks again soon wherever a worker is ruled out by what may have passed.
    pub fn hasten(&mut self, now: Instant) {
        let may_pass =
            |case: &Case| case.answer.iter().flat_map(|it| &it.rejections).any(|(_, bar)| bar.is_passing);
        let doubted = self.cases.iter().filter(|(_, case)| may_pass(case));
        let doubted: BTreeMap<_, _> =
            doubted.map(|(question, case)| (case.number, question.clone())).collect();
        for (place, question) in doubted.values().enumerate() {
            self.advance(question, now + paced(place));
        }
    }

    fn advance(&mut self, question: &Arc<PrefilterInput>, to: Instant) {
        if matches!(self.cases.get(question), Some(Case { next: Next::InLine(Due::Again(at)), .. }) if to < *at)
        {
            self.plan(question, Next::InLine(Due::Again(to)));
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.lines.values().filter_map(Line::next_at).min()
    }
}

#[cfg(test)]
mod tests {
    use roadstead_engine::Bar;

    use super::*;

    const LONGEST_PAUSE: Duration = Duration::from_secs(30);

    fn question() -> Option<PrefilterInput> {
        Some(PrefilterInput {
            fleet: "f".into(),
            version: 1,
            namespace: "n".into(),
            dependencies: Vec::new(),
            pods: Vec::new(),
        })
    }

    fn barred() -> PrefilterResult {
        PrefilterResult {
            rejections: vec![("east".into(), Bar { reason: "no".into(), is_passing: false })],
            ..PrefilterResult::default()
        }
    }

    #[test]
    fn jobs_that_are_alike_share_a_question_which_is_asked_ever_more_rarely() {
        let (mut cases, mut now) = (PrefilterCache::default(), Instant::now());
        ["a", "b"].iter().for_each(|name| cases.review(&Key::global(name), question(), true, now));
        let rounds = [(); 6].map(|()| {
            let [query] = cases.take_due(now).try_into().ok().unwrap();
            let told = cases.hear(query, barred(), now).len();
            let pause = cases.wake_at().unwrap() - now;
            now += pause;
            (told, pause.as_secs().ilog2())
        });
        assert_eq!(rounds, [(2, 1), (0, 2), (0, 3), (0, 4), (0, 4), (0, 4)]);
    }

    #[test]
    fn an_answer_is_not_kept_fresh_for_jobs_that_run_nor_given_stale_to_a_new_one() {
        let (mut cases, start) = (PrefilterCache::default(), Instant::now());
        let [old, new] = ["old", "new"].map(Key::global);
        cases.review(&old, question(), true, start);
        let query = cases.take_due(start).remove(0);
        cases.hear(query, PrefilterResult::default(), start);
        cases.review(&old, question(), false, start);
        assert!(cases.take_due(start + LONGEST_PAUSE).is_empty() && cases.wake_at().is_none());

        cases.review(&new, question(), true, start + LONGEST_PAUSE);
        assert_eq!((cases.awaits(&old), cases.awaits(&new)), (false, true));
        [old, new].iter().for_each(|job| cases.review(job, None, false, start));
        assert!(cases.cases.is_empty() && cases.wake_at().is_none());
    }

    #[test]
    fn few_are_asked_at_once_and_a_new_one_passes_those_that_are_asked_again() {
        let (mut cases, start) = (PrefilterCache::default(), Instant::now());
        let ask = |cases: &mut PrefilterCache, name: String, at| {
            cases.review(
                &Key::global(&name),
                question().map(|it| PrefilterInput { namespace: name, ..it }),
                true,
                at,
            );
        };
        (0..100).for_each(|number| ask(&mut cases, number.to_string(), start));
        for expected in [MOST_UNDERWAY, 100 - MOST_UNDERWAY] {
            let queries = cases.take_due(start);
            assert_eq!((queries.len(), cases.take_due(start).len()), (expected, 0));
            queries.into_iter().for_each(|query| drop(cases.hear(query, barred(), start)));
        }
        ask(&mut cases, "new".into(), start + LONGEST_PAUSE);
        assert_eq!(cases.take_due(start + LONGEST_PAUSE)[0].input.namespace, "new");
    }
}
