//! Plays a history against the engine and the reference model together, and checks each decision as it is stored.

use proptest::sample::Index;
use roadstead_engine::Preempts::{Any, LowerOrNewer, LowerPriority, Never};
use roadstead_engine::*;

use crate::history::{History, Job, Step};
use crate::reference::*;
use crate::world::{as_reserved, ranked};

/// An engine, and the model of a cluster whose controller it is.
pub struct Harness {
    pub engine: Engine,
    pub model: Model,
    pub clock: i64,
}

pub fn loaded(settings: &Settings, events: impl IntoIterator<Item = Event>) -> Engine {
    let mut engine = Engine::new(settings.clone());
    events.into_iter().for_each(|event| engine.apply(event));
    engine
}

impl Harness {
    /// Plays a history, and calls `check` after each decision.
    pub fn play(History { settings, vertices, batches }: History, check: impl Fn(&Self)) -> Self {
        let model = Model { vertices: vertices.into_iter().enumerate().collect(), ..Model::default() };
        let engine = loaded(&settings, model.events());
        let mut harness = Self { engine, model, clock: 0 };
        for batch in batches {
            batch.into_iter().for_each(|step| harness.take(step));
            harness.decide();
            check(&harness);
        }
        harness
    }

    pub fn take(&mut self, step: Step) {
        self.clock += 1;
        let Model { vertices, workloads, running, .. } = &mut self.model;
        let pick = |index: Index, names: Vec<&Name>| {
            (!names.is_empty()).then(|| names[index.index(names.len())].clone())
        };
        let changed = match step {
            Step::Edit(id, vertex) => {
                vertices.remove(&id);
                vertices.extend(vertex.or((id < COHORTS).then(Vertex::default)).map(|vertex| (id, vertex)));
                return self.engine.apply(self.model.declaration(id));
            }
            Step::Restart => return self.engine = loaded(self.engine.settings(), self.model.events()),
            Step::Submit(Job { queue, pods, min_count, priority }) => {
                let (name, mut shape) =
                    (Name::from(format!("w{}", self.clock)), ranked(&queue.to_string(), 1, priority));
                (shape.pod_sets[0].count, shape.pod_sets[0].min_count) =
                    (pods, min_count.map(|min_count| min_count.min(pods)));
                let pending = PendingWorkload {
                    shape,
                    queued_at: Instant(self.clock),
                    time_limit: None,
                    submission: Submission::default(),
                };
                workloads.insert(name.clone(), pending);
                Some(name)
            }
            Step::End(index) => pick(index, workloads.keys().collect()).inspect(|name| {
                workloads.remove(name);
                running.remove(name);
            }),
            Step::Reprioritise(index, priority) => pick(index, workloads.keys().collect()).inspect(|name| {
                workloads.get_mut(name).unwrap().shape.priority = priority;
                running.entry(name.clone()).and_modify(|reserved| reserved.state.priority = priority);
            }),
            Step::Resize(index, pods) => {
                let pending = workloads.keys().filter(|name| !running.contains_key(*name));
                pick(index, pending.collect()).inspect(|name| {
                    let pod_set = &mut workloads.get_mut(name).unwrap().shape.pod_sets[0];
                    (pod_set.count, pod_set.min_count) = (pods, None);
                })
            }
            Step::Evict(index) => pick(index, running.keys().collect())
                .inspect(|name| running.get_mut(name).unwrap().state.evicted = true),
            Step::Stop(index) => {
                let evicted =
                    running.iter().filter(|(_, reserved)| reserved.state.evicted).map(|(name, _)| name);
                pick(index, evicted.collect()).inspect(|name| drop(running.remove(name)))
            }
        };
        changed.into_iter().for_each(|name| self.engine.apply(self.model.description(&name)));
    }

    /// Decides, and returns the preemptions. Each admitted workload is ready at once, which may unblock the next.
    pub fn decide(&mut self) -> Vec<Preemption> {
        let mut all = Vec::new();
        loop {
            let Outcome { reservations, preemptions, .. } = self.decide_once();
            all.extend(preemptions);
            if reservations.is_empty() || !self.engine.settings().block_admission {
                return all;
            }
            assert_eq!(reservations.len(), 1);
        }
    }

    /// Stores each decision, having checked that it is allowed.
    fn decide_once(&mut self) -> Outcome {
        let (model, now) = (&mut self.model, Instant(self.clock));
        let outcome = self.engine.decide(now);
        for each in &outcome.reservations {
            let (name, charge) = (&each.workload, Charge::of(&each.queue, &each.pod_sets));
            assert!(model.fits(charge, &model.charges()), "{name} was admitted past a limit");
            let asked = &model.workloads[name].shape.pod_sets[0];
            assert!(
                (asked.min_count.unwrap_or(asked.count).into()..=asked.count.into()).contains(&charge.cpu)
            );
            let before =
                model.running.insert(name.clone(), as_reserved(each.clone(), &model.workloads[name], now));
            assert_eq!(before, None, "{name} was admitted twice");
            model.preempted_by.remove(name);
            self.engine.apply(model.description(name));
        }
        for each @ Preemption { victim, preemptor, .. } in &outcome.preemptions {
            assert_allowed(model, each, now);
            model.preempted_by.insert(victim.clone(), preemptor.clone());
            let evicted = &mut model.running.get_mut(victim).unwrap().state.evicted;
            assert!(!std::mem::replace(evicted, true), "{victim} was evicted twice");
            self.engine.apply(model.description(victim));
        }
        outcome
    }

    /// Lets every victim stop, again and again, and returns how many evictions that took.
    pub fn settle(&mut self) -> usize {
        let mut evictions = 0;
        loop {
            let evicted = self.model.running.extract_if(.., |_, reserved| reserved.state.evicted);
            let stopped: Vec<_> = evicted.map(|(name, _)| name).collect();
            if stopped.is_empty() {
                return evictions;
            }
            stopped.iter().for_each(|name| self.engine.apply(self.model.description(name)));
            evictions += self.decide().len();
            assert!(evictions < 1000, "evictions do not stop");
        }
    }
}

fn assert_allowed(model: &Model, preemption: &Preemption, now: Instant) {
    let Preemption { victim, preemptor, queue, reason, .. } = preemption;
    let (victim, PendingWorkload { shape, queued_at, .. }) =
        (&model.running[victim], &model.workloads[preemptor]);
    let [ours, theirs]: [usize; 2] = [queue, &victim.queue].map(|name| name.parse().unwrap());
    assert_eq!((model.root(ours), queue), (model.root(theirs), &shape.local_queue.name));
    assert_eq!(*reason == PreemptionReason::InClusterQueue, ours == theirs);
    assert!(now.0 - victim.state.reserved_at.0 >= model.vertices[&theirs].preemption.min_runtime_millis);
    let policy = model.vertices[&ours].preemption;
    assert!(match if ours == theirs { policy.within_queue } else { policy.reclaim } {
        Never => false,
        LowerPriority => victim.state.priority < shape.priority,
        LowerOrNewer => (victim.state.priority, queued_at) < (shape.priority, &victim.state.queued_at),
        Any => true,
    });
}
