//! Properties of random histories of elastic jobs with shared devices, in a cohort of two queues that preempt.

use proptest::collection::vec;
use proptest::prelude::{Just, Strategy, any};
use proptest::sample::Index;
use proptest::{option, prop_oneof};
use roadstead_engine::Preempts::{Any, LowerPriority};
use roadstead_engine::*;

use crate::elastic::sized;
use crate::properties::for_all;
use crate::world::*;

const QUEUES: [&str; 2] = ["q", "r"];
const NOMINAL: Amount = 10;

#[derive(Clone, Debug)]
enum Step {
    Submit {
        queue: usize,
        count: u32,
        priority: i32,
        min: Option<u32>,
        shared: Amount,
    },
    Resize(Index, u32),
    /// The job's controller catches up: it stops the job, removes pods, or makes a replacement current.
    Advance(Index),
    End(Index),
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let submit = (0..2usize, 1..9u32, 0..3, option::of(0..3u32), 0..3 as Amount);
    prop_oneof![
        3 => submit.prop_map(|(queue, count, priority, min, shared)| Step::Submit { queue, count, priority, min, shared }),
        5 => (any::<Index>(), 1..12u32).prop_map(|(job, count)| Step::Resize(job, count)),
        6 => any::<Index>().prop_map(Step::Advance),
        1 => any::<Index>().prop_map(Step::End),
        1 => Just(Step::Restart),
    ]
}

struct Job {
    slice: String,
    replacement: Option<String>,
    min: Option<u32>,
    shrinks_to: Option<u32>,
    shared: Amount,
}

#[derive(Default)]
struct Cluster {
    world: World,
    jobs: Vec<Job>,
    slices: usize,
    resizes: usize,
}

impl Cluster {
    fn restart(&mut self) {
        self.world.engine = Engine::default();
        QUEUES.iter().for_each(|name| _ = self.world.declare(name, preempting(NOMINAL, LowerPriority, Any)));
        (0..self.jobs.len()).for_each(|index| self.describe(index));
    }

    /// Tells the engine of a job's slices. The replacement goes first, since the order must not matter.
    fn describe(&mut self, index: usize) {
        let (Job { slice, replacement, min, shrinks_to, .. }, world) = (&self.jobs[index], &mut self.world);
        if let Some(name) = replacement.as_deref() {
            let replaces = slice.as_str().into();
            let described = match world.given.get(name).cloned() {
                Some(whole) => WorkloadSlice::Reserved { whole, replaces },
                None => WorkloadSlice::Pending { whole: world.submitted[name].clone(), replaces },
            };
            world.apply(Event::Workload(name.into(), Some(Workload::Slice(described.into()))));
        }
        match world.given.contains_key(slice.as_str()) {
            true => world.current(slice, *min, *shrinks_to),
            false => world.stop(slice),
        };
    }

    fn new_slice(&mut self) -> String {
        self.slices += 1;
        format!("s{}", self.slices)
    }

    fn remove(&mut self, slice: Option<String>) {
        slice.iter().for_each(|name| _ = self.world.finish(name).given.remove(name.as_str()));
    }

    fn set_count(&mut self, index: usize, count: u32) {
        let Job { slice, shared, .. } = &self.jobs[index];
        let given = self.world.shrink(slice, count).given.get_mut(slice.as_str()).unwrap();
        given.pod_sets[0].resources[0].amount += shared;
    }

    fn take(&mut self, step: Step) {
        let index = match step {
            Step::Restart => return self.restart(),
            Step::Submit { queue, count, priority, min, shared } => {
                let (slice, mut shape) = (self.new_slice(), sized(QUEUES[queue], count, priority));
                let devices =
                    DeviceClaims { shared: vec![("cpu".into(), shared)], ..DeviceClaims::default() };
                shape.pod_sets[0].devices = Some(devices.into());
                self.world.submit(&slice, shape);
                return self.jobs.push(Job { slice, replacement: None, min, shrinks_to: None, shared });
            }
            _ if self.jobs.is_empty() => return,
            Step::End(job) => {
                let job = self.jobs.remove(job.index(self.jobs.len()));
                return [job.replacement, Some(job.slice)].into_iter().for_each(|slice| self.remove(slice));
            }
            Step::Resize(job, _) | Step::Advance(job) => job.index(self.jobs.len()),
        };
        if let Step::Resize(_, count) = step {
            self.resize(index, count)
        } else {
            self.advance(index)
        }
        self.describe(index);
    }

    fn resize(&mut self, index: usize, count: u32) {
        let slice = self.jobs[index].slice.clone();
        let Some(running) = self.world.given.get(slice.as_str()).map(|it| it.pod_sets[0].count) else {
            return;
        };
        if count < running {
            self.set_count(index, count);
        } else if count > running && self.jobs[index].replacement.is_none() {
            let name = self.new_slice();
            self.world.grow(&slice, &name, count);
            self.jobs[index].replacement = Some(name);
        }
    }

    fn advance(&mut self, index: usize) {
        let (job, given) = (&mut self.jobs[index], &mut self.world.given);
        let is_evicted = |name: &str| given.get(name).map(|slice| slice.state.evicted);
        let replacement = job.replacement.as_deref().and_then(is_evicted);
        if is_evicted(&job.slice) == Some(true) {
            given.remove(job.slice.as_str());
            job.shrinks_to = None;
            let dropped = job.replacement.take();
            self.remove(dropped);
        } else if let Some(count) = job.shrinks_to.take() {
            let count = count.min(given[job.slice.as_str()].pod_sets[0].count);
            self.set_count(index, count);
        } else if replacement == Some(true) {
            given.remove(job.replacement.as_deref().unwrap());
        } else if let Some(new) = job.replacement.take_if(|_| replacement.is_some()) {
            let old = std::mem::replace(&mut job.slice, new);
            self.remove(Some(old));
        }
    }

    fn decide(&mut self) {
        let Outcome { reservations, preemptions, .. } = self.world.decide();
        for QuotaReservation { workload, pod_sets, .. } in &reservations {
            let is_its = |job: &&Job| job.slice == **workload || job.replacement.as_deref() == Some(workload);
            let job = self.jobs.iter().find(is_its).unwrap();
            let (count, used) =
                (self.world.submitted[workload].shape.pod_sets[0].count, &pod_sets[0].resources[0]);
            assert_eq!((pod_sets[0].count, used.shared), (count, job.shared));
            assert_eq!(used.amount, Amount::from(count) + job.shared);
            self.resizes += usize::from(job.slice != **workload);
        }
        for Preemption { victim, preemptor, shrinks_to, .. } in preemptions {
            let job = self.jobs.iter_mut().find(|job| job.slice == *victim);
            assert!(job.as_ref().is_none_or(|job| job.replacement.as_deref() != Some(&preemptor)));
            match shrinks_to.get("main") {
                None => self.world.given.get_mut(&victim).unwrap().state.evicted = true,
                Some(&count) => {
                    let job = job.unwrap();
                    assert!(job.min.unwrap() <= count && count < self.world.given[&victim].pod_sets[0].count);
                    job.shrinks_to = Some(count.min(job.shrinks_to.unwrap_or(count)));
                    self.resizes += 1;
                }
            }
        }
        (0..self.jobs.len()).for_each(|index| self.describe(index));
    }

    /// Returns what all jobs are owed: for each, the larger of its two slices.
    fn owed(&self) -> Amount {
        let amount =
            |name: &String| Some(self.world.given.get(name.as_str())?.pod_sets[0].resources[0].amount);
        self.jobs
            .iter()
            .filter_map(|job| job.replacement.iter().chain([&job.slice]).filter_map(amount).max())
            .sum()
    }
}

#[test]
fn each_job_is_charged_once_for_its_largest_slice_within_the_quota_and_keeps_its_minimum() {
    for_all(vec(vec(step(), 1..4), 1..40), |batches| {
        let mut cluster = Cluster::default();
        cluster.restart();
        for batch in batches {
            cluster.world.now += 1;
            batch.into_iter().for_each(|step| cluster.take(step));
            cluster.decide();
            let reserved: Amount = QUEUES.iter().map(|queue| cluster.world.reserved_in(queue)).sum();
            assert_eq!(reserved, cluster.owed());
            assert!(reserved <= 2 * NOMINAL);
        }
        cluster.resizes
    });
}
